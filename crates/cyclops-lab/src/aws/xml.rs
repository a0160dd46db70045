//! The answers to calls, as AWS writes them.

use cyclops_plan::Timestamp;
use quick_xml::escape::escape;

use super::{
    Cloud, Group, Image, Instance, Lifecycle, NO_CAPACITY, Power, Refusal, TargetGroup,
    query::Params, require,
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

pub(super) fn set_tags(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    let is_deletion = params.text("Action") == "DeleteTags";
    cloud.admit(if is_deletion { "DeleteTags" } else { "CreateOrUpdateTags" })?;
    let field = |index, name| params.fields.get(&format!("Tags.member.{index}.{name}")).cloned();
    let count =
        (1..=params.fields.len()).take_while(|index| field(*index, "Key").is_some()).count();
    require(count <= 25, "at most 25 tags are allowed in a call")?;
    let mut values = (1..=count).filter_map(|index| field(index, "Value"));
    require(values.all(|it| it.chars().count() <= 256), "a tag's value is too long")?;
    for index in 1..=count {
        let [group, key, value, propagates] = ["ResourceId", "Key", "Value", "PropagateAtLaunch"]
            .map(|it| field(index, it).unwrap_or_default());
        cloud.edit_group(&group, |group| {
            group.tags.remove(&key);
            group.propagated.remove(&key);
            if !is_deletion {
                group.propagated.extend((propagates == "true").then(|| key.clone()));
                group.tags.insert(key, value);
            }
        });
    }
    Ok(String::new())
}

fn list(name: &str, members: impl IntoIterator<Item = String>) -> String {
    tag(name, &members.into_iter().map(|member| tag("member", &member)).collect::<String>())
}

fn names(name: &str, members: impl IntoIterator<Item = String>) -> String {
    list(name, members.into_iter().map(|member| escape(member).into_owned()))
}

fn member_xml(group: &Group, instance: &Instance) -> String {
    let lifecycle = match instance.lifecycle {
        Some(Lifecycle::Warmed) => "Warmed:Stopped".to_owned(),
        Some(Lifecycle::Pending) if instance.is_held => "Pending:Wait".to_owned(),
        Some(Lifecycle::Terminating) if instance.is_held => "Terminating:Retained".to_owned(),
        Some(Lifecycle::Terminating) if instance.is_alive() => "Terminating:Wait".to_owned(),
        other => other.map(|lifecycle| format!("{lifecycle:?}")).unwrap_or_default(),
    };
    let weight = instance.image.weight;
    [
        text("InstanceId", &instance.id),
        text("InstanceType", format!("lab.{weight}")),
        text("AvailabilityZone", &instance.zone),
        text("LifecycleState", lifecycle),
        if group.counts_vcpus { String::new() } else { text("WeightedCapacity", weight) },
        text("ProtectedFromScaleIn", instance.is_protected),
        template_xml(group, instance.image.version),
    ]
    .concat()
}

fn group_xml(cloud: &Cloud, group: &Group) -> String {
    let tags = group.tags.iter().map(|(key, value)| {
        text("Key", key)
            + &text("Value", value)
            + &text("PropagateAtLaunch", group.propagated.contains(key))
    });
    let warm_pool = group.has_warm_pool.then(|| tag("WarmPoolConfiguration", &text("MinSize", 1)));
    [
        text("AutoScalingGroupName", &group.name),
        text("DesiredCapacity", group.size),
        text("DesiredCapacityType", if group.counts_vcpus { "vcpu" } else { "units" }),
        text("MinSize", group.min_size),
        text("MaxSize", group.max_size),
        template_xml(group, &group.template_version),
        names("AvailabilityZones", group.zones.clone()),
        names("LoadBalancerNames", group.has_load_balancer.then(|| group.name.clone())),
        names("TargetGroupARNs", cloud.target_groups_of(&group.name).map(TargetGroup::arn)),
        list("Tags", tags),
        list("SuspendedProcesses", group.suspended.iter().map(|name| text("ProcessName", name))),
        warm_pool.unwrap_or_default(),
        list("Instances", cloud.members(&group.name).map(|it| member_xml(group, it))),
    ]
    .concat()
}

pub(super) fn describe_refreshes(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    cloud.admit("DescribeInstanceRefreshes")?;
    let running = cloud.groups.get(&params.text("AutoScalingGroupName")).and_then(|it| it.refresh);
    let describe =
        |it: Image| text("InstanceRefreshId", it.version) + &text("Status", "InProgress");
    Ok(list("InstanceRefreshes", running.map(describe)))
}

pub(super) fn describe_attribute(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    cloud.admit("DescribeInstanceAttribute")?;
    let (id, attribute) = (params.text("InstanceId"), params.text("Attribute"));
    let instance =
        cloud.instances.get(&id).ok_or(Refusal::new(400, "InvalidInstanceID.NotFound", id))?;
    Ok(tag(&attribute, &text("value", instance.image.protection == Some(&attribute))))
}

/// The type `lab.N` has N vCPUs.
pub(super) fn describe_type(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    cloud.admit("DescribeInstanceTypes")?;
    let vcpus = text("defaultVCpus", params.text("InstanceType.1").trim_start_matches("lab."));
    let fields = tag("vCpuInfo", &vcpus) + &tag("memoryInfo", &text("sizeInMiB", 4096));
    Ok(tag("instanceTypeSet", &tag("item", &fields)))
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
    let named = params.list("InstanceId");
    if let Some(id) = named.iter().find(|id| !cloud.instances.contains_key(*id)) {
        return Err(Refusal::new(400, "InvalidInstanceID.NotFound", id));
    }
    let is_filtered = params.text("Filter.1.Name") == "instance-id";
    require(is_filtered || !named.is_empty(), "the lab serves instances only by their IDs")?;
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
    if !is_filtered {
        let all = named.iter().filter_map(|id| cloud.instances.get(id)).map(reservation);
        return Ok(tag("reservationSet", &all.collect::<String>()));
    }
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
