//! The answers to calls, as AWS writes them.

use cyclops_plan::Timestamp;
use quick_xml::escape::escape;

use super::{
    Cloud, Group, Image, Instance, Lifecycle, NO_CAPACITY, Power, Refusal, query::Params, require,
};

pub(super) fn describe_groups(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    let names = params.list("AutoScalingGroupNames.member");
    cloud.admit_read_of(&names)?;
    require(
        names.len() <= params.number("MaxRecords").unwrap_or(50).min(100),
        "too many group names",
    )?;
    let groups =
        cloud.groups.values().filter(|group| names.is_empty() || names.contains(&group.name));
    let (page, token) =
        params.page(groups.map(|group| tag("member", &group_xml(cloud, group))), "NextToken");
    Ok(tag("AutoScalingGroups", &page) + &token)
}

pub(super) fn set_tags(cloud: &mut Cloud, params: &Params) -> String {
    for index in 1..=params.fields.len() {
        let field = |name| params.fields.get(&format!("Tags.member.{index}.{name}")).cloned();
        let Some((group, key)) = field("ResourceId").zip(field("Key")) else { break };
        cloud.edit_group(&group, |group| {
            group.tags.remove(&key);
            group.tags.extend(field("Value").map(|value| (key, value)));
        });
    }
    String::new()
}

fn group_xml(cloud: &Cloud, group: &Group) -> String {
    let member = |instance: &Instance| {
        let lifecycle = match instance.lifecycle {
            Some(Lifecycle::Warmed) => "Warmed:Stopped".to_owned(),
            Some(Lifecycle::Terminating) if instance.is_alive() => "Terminating:Wait".to_owned(),
            other => other.map(|lifecycle| format!("{lifecycle:?}")).unwrap_or_default(),
        };
        let fields = [
            text("InstanceId", &instance.id),
            text("AvailabilityZone", &instance.zone),
            text("LifecycleState", lifecycle),
            text("WeightedCapacity", instance.image.weight),
            text("ProtectedFromScaleIn", instance.is_protected),
            template_xml(group, instance.image.version),
        ];
        tag("member", &fields.concat())
    };
    let load_balancers =
        if group.has_load_balancer { text("member", &group.name) } else { String::new() };
    [
        text("AutoScalingGroupName", &group.name),
        text("DesiredCapacity", group.size),
        text("MinSize", group.min_size),
        text("MaxSize", group.max_size),
        template_xml(group, &group.template_version),
        tag("LoadBalancerNames", &load_balancers),
        tag(
            "Tags",
            &group
                .tags
                .iter()
                .map(|(key, value)| tag("member", &(text("Key", key) + &text("Value", value))))
                .collect::<String>(),
        ),
        if group.is_suspended {
            tag("SuspendedProcesses", &tag("member", &text("ProcessName", "Launch")))
        } else {
            String::new()
        },
        if group.has_warm_pool {
            tag("WarmPoolConfiguration", &text("MinSize", 1))
        } else {
            String::new()
        },
        tag("Instances", &cloud.members(&group.name).map(member).collect::<String>()),
    ]
    .concat()
}

fn template_xml(group: &Group, version: impl ToString) -> String {
    tag(
        "LaunchTemplate",
        &(text("LaunchTemplateId", format!("lt-{}", group.name)) + &text("Version", version)),
    )
}

fn ami(image: Image) -> String {
    format!("ami-{}", image.parameter.unwrap_or(image.version))
}

pub(super) fn describe_template(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    cloud.admit("DescribeLaunchTemplateVersions")?;
    let id = params.text("LaunchTemplateId");
    let group = id.strip_prefix("lt-").and_then(|name| cloud.groups.get(name));
    let group = group.ok_or(Refusal::new(400, "InvalidLaunchTemplateId.NotFound", &id))?;
    let number = match params.text("LaunchTemplateVersion.1").as_str() {
        "$Latest" => (group.image.version + group.drafts).to_string(),
        "$Default" => group.image.version.to_string(),
        number => number.to_owned(),
    };
    let is_unresolved = group.image.parameter.is_some() && params.text("ResolveAlias") != "true";
    let image = if is_unresolved { "resolve:ssm:/image".to_owned() } else { ami(group.image) };
    let version =
        text("versionNumber", number) + &tag("launchTemplateData", &text("imageId", image));
    Ok(tag("launchTemplateVersionSet", &tag("item", &version)))
}

pub(super) fn describe_activities(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    cloud.admit("DescribeScalingActivities")?;
    let has_failed = cloud
        .groups
        .get(&params.text("AutoScalingGroupName"))
        .is_some_and(|group| !group.can_launch);
    let outcome = if has_failed {
        text("StatusCode", "Failed") + &text("StatusMessage", NO_CAPACITY)
    } else {
        text("StatusCode", "Successful")
    };
    Ok(tag(
        "Activities",
        &tag("member", &(text("Description", "Launching a new EC2 instance") + &outcome)),
    ))
}

pub(super) fn describe_instances(
    cloud: &mut Cloud,
    params: &Params,
    epoch: Timestamp,
) -> Result<String, Refusal> {
    cloud.admit("DescribeInstances")?;
    require(
        params.text("Filter.1.Name") == "instance-id",
        "the lab serves only the instance-id filter",
    )?;
    let ids = params.list("Filter.1.Value");
    if ids.len() > 200 {
        return Err(Refusal::new(
            400,
            "FilterLimitExceeded",
            "at most 200 filter values are allowed",
        ));
    }
    let reservation = |instance: &Instance| {
        let state = match instance.power {
            Power::Booting | Power::Running => "running",
            Power::Stopped => "stopped",
            Power::ShuttingDown => "shutting-down",
            Power::Terminated => "terminated",
        };
        let fields = text("instanceId", &instance.id)
            + &text("imageId", ami(instance.image))
            + &text("launchTime", (epoch + instance.launched).strftime("%FT%T.000Z"))
            + &tag("instanceState", &text("name", state));
        tag("item", &tag("instancesSet", &tag("item", &fields)))
    };
    let (page, token) = params
        .page(ids.iter().filter_map(|id| cloud.instances.get(id)).map(reservation), "nextToken");
    Ok(tag("reservationSet", &page) + &token)
}

pub(super) fn tag(name: &str, xml: &str) -> String {
    format!("<{name}>{xml}</{name}>")
}

#[expect(clippy::needless_pass_by_value, reason = "takes numbers and references alike")]
pub(super) fn text(name: &str, value: impl ToString) -> String {
    tag(name, &escape(value.to_string()))
}
