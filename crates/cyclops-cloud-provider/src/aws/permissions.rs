//! Finds out what IAM allows, by calls that change nothing.
//!
//! EC2 has dry runs. Auto Scaling has none, so its calls name an instance that does not exist: AWS
//! asks IAM before it looks for that.

use serde::de::IgnoredAny;

use super::client::{AUTO_SCALING, CLOUDFORMATION, Client, EC2, EKS, ELB, Failure, Service};
use crate::{Access, Error, ErrorKind, Feature, Permission};

const NO_INSTANCE: &str = "i-00000000000000000";

/// The name of something that nobody has.
const NOTHING: &str = "cyclops-permission-check";

/// How an action is tried.
#[derive(Clone, Copy, PartialEq)]
enum Trial {
    /// On the group, and on no instance.
    Members,
    /// On the group, with nothing to change.
    Group,
    /// On a group that does not exist, since any call on the real one could change it.
    NoGroup,
    DeleteNoTag,
    TagNoGroup,
    DryRun,
    DryTermination,
    DryAttribute,
    FirstPage,
    NoTargetGroup,
    NoStack,
    NoNodeGroup,
}

/// The action, how it is tried, and whether the feature fails without it.
type Need = (Service, &'static str, Trial, bool);

fn needs(feature: Feature) -> &'static [Need] {
    match feature {
        Feature::Detach => &[
            (AUTO_SCALING, "DetachInstances", Trial::Members, true),
            (EC2, "TerminateInstances", Trial::DryTermination, true),
            // With an instance, even one that does not exist, moto grows the group before it looks.
            (AUTO_SCALING, "AttachInstances", Trial::Group, false),
        ],
        Feature::RollBack => &[
            (AUTO_SCALING, "SetInstanceProtection", Trial::Members, false),
            (AUTO_SCALING, "UpdateAutoScalingGroup", Trial::NoGroup, false),
        ],
        Feature::Retire => {
            &[(AUTO_SCALING, "TerminateInstanceInAutoScalingGroup", Trial::Members, true)]
        }
        Feature::Resize => &[(AUTO_SCALING, "SetDesiredCapacity", Trial::NoGroup, true)],
        Feature::LoadBalancers => &[
            (ELB, "DescribeLoadBalancers", Trial::FirstPage, false),
            (ELB, "DescribeTargetGroups", Trial::FirstPage, false),
            (ELB, "DescribeTargetHealth", Trial::NoTargetGroup, false),
        ],
        Feature::Preflight => &[
            (AUTO_SCALING, "DescribeInstanceRefreshes", Trial::Group, false),
            (AUTO_SCALING, "DescribeScalingActivities", Trial::Group, false),
            (EC2, "DescribeInstanceAttribute", Trial::DryAttribute, false),
            (EC2, "DescribeInstanceTypes", Trial::DryRun, false),
            (CLOUDFORMATION, "DescribeStackResource", Trial::NoStack, false),
            (EKS, "DescribeNodegroup", Trial::NoNodeGroup, false),
        ],
        Feature::Create => &[],
        Feature::Observe => &[(EC2, "DescribeLaunchTemplateVersions", Trial::DryRun, true)],
        Feature::Pools => &[
            (AUTO_SCALING, "CreateOrUpdateTags", Trial::TagNoGroup, true),
            (AUTO_SCALING, "DeleteTags", Trial::DeleteNoTag, true),
        ],
    }
}

pub(super) async fn try_all(
    client: &Client,
    (group, instance): (&str, Option<&str>),
    feature: Feature,
) -> Result<Vec<Permission>, Error> {
    let mut permissions = Vec::new();
    for &(service, action, trial, is_required) in needs(feature) {
        let outcome = match trial {
            Trial::NoNodeGroup => {
                client.get(service, action, &["clusters", NOTHING, "node-groups", NOTHING]).await
            }
            _ => client.query(service, action, &params(action, trial, group, instance)).await,
        };
        let is_on_nothing = match trial {
            Trial::DryTermination | Trial::DryAttribute => instance.is_none(),
            Trial::NoGroup | Trial::TagNoGroup | Trial::NoStack | Trial::NoNodeGroup => true,
            _ => false,
        };
        let (name, access) = (format!("{}:{action}", service.name), judge(outcome, is_on_nothing)?);
        permissions.push(Permission::new(name, access).with_is_required(is_required));
    }
    Ok(permissions)
}

fn params<'a>(
    action: &str,
    trial: Trial,
    group: &'a str,
    instance: Option<&'a str>,
) -> Vec<(&'static str, &'a str)> {
    let (own, dry) = (("AutoScalingGroupName", group), ("DryRun", "true"));
    let instance = instance.unwrap_or(NO_INSTANCE);
    let tag = |group| {
        vec![
            ("Tags.member.1.ResourceType", "auto-scaling-group"),
            ("Tags.member.1.ResourceId", group),
            ("Tags.member.1.Key", NOTHING),
            ("Tags.member.1.Value", ""),
            ("Tags.member.1.PropagateAtLaunch", "false"),
        ]
    };
    match trial {
        Trial::Members => {
            let flag = match action {
                "SetInstanceProtection" => ("ProtectedFromScaleIn", "true"),
                _ => ("ShouldDecrementDesiredCapacity", "false"),
            };
            vec![own, ("InstanceIds.member.1", NO_INSTANCE), flag]
        }
        Trial::Group => vec![own],
        Trial::NoGroup => vec![("AutoScalingGroupName", NOTHING), ("DesiredCapacity", "0")],
        Trial::DeleteNoTag => tag(group),
        Trial::TagNoGroup => tag(NOTHING),
        Trial::DryRun => vec![dry],
        Trial::DryTermination => vec![dry, ("InstanceId.1", instance)],
        Trial::DryAttribute => vec![dry, ("InstanceId", instance), ("Attribute", "disableApiStop")],
        Trial::FirstPage => vec![("PageSize", "1")],
        Trial::NoTargetGroup => vec![("TargetGroupArn", NOTHING)],
        Trial::NoStack => vec![("StackName", NOTHING), ("LogicalResourceId", "Nothing")],
        Trial::NoNodeGroup => Vec::new(),
    }
}

/// A policy that names its resources denies a call on one that does not exist, and that says nothing.
fn judge(outcome: Result<IgnoredAny, Failure>, is_on_nothing: bool) -> Result<Access, Error> {
    let Err(Failure { error, code }) = outcome else { return Ok(Access::Granted) };
    let has_passed_iam = matches!(&*code, "DryRunOperation" | "ValidationError")
        || code.contains("NotFound")
        || code == "MissingParameter";
    Ok(match error.kind() {
        ErrorKind::Throttled => return Err(error),
        _ if has_passed_iam => Access::Granted,
        ErrorKind::Denied if !is_on_nothing => Access::Denied(error.to_string()),
        ErrorKind::Denied => Access::Unknown(
            "it was denied on a resource that does not exist, and may be allowed on yours".into(),
        ),
        _ => Access::Unknown(error.to_string()),
    })
}
