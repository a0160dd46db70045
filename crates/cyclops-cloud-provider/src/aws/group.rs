//! An Auto Scaling group in the provider's own terms.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::types::{AutoScalingGroup, Instance};

use super::{provider_id, rolls::EKS_NODE_GROUP};
use crate::{Group, Member, MemberState};

/// `weights` has what each instance type counts for, where the group does not say.
pub(super) fn read(
    group: &AutoScalingGroup,
    weights: &BTreeMap<&str, u32>,
    share_percent: u8,
) -> Group {
    let unsigned = |size: Option<i32>| size.and_then(|size| u32::try_from(size).ok()).unwrap_or(0);
    let (size, tags) = (unsigned(group.desired_capacity()), tags_of(group));
    let sources = group.traffic_sources().iter().filter_map(|it| it.identifier());
    let named = group.target_group_arns().iter().chain(group.load_balancer_names());
    let balancers: BTreeSet<_> = sources.map(str::to_owned).chain(named.cloned()).collect();
    let has_balancers = !balancers.is_empty();
    let (target_groups, other_load_balancers) =
        balancers.into_iter().partition(|it| it.split(':').nth(2) == Some("elasticloadbalancing"));
    let suspension = |name| {
        let mut processes = group.suspended_processes().iter();
        (processes.any(|process| process.process_name() == Some(name)))
            .then(|| format!("the {name} process is suspended"))
    };
    let obstacle =
        suspension("Launch").or_else(|| suspension("AddToLoadBalancer").filter(|_| has_balancers));
    let zones = group.availability_zones();
    let rebalances = zones.len() > 1 && suspension("AZRebalance").is_none();
    let member = |instance: &Instance| {
        let (member, weight) = (read_member(instance)?, instance.instance_type());
        let weight = weight.and_then(|it| weights.get(it)).copied().unwrap_or(member.weight);
        Some(member.with_weight(weight))
    };
    Group {
        name: group.auto_scaling_group_name().unwrap_or_default().to_owned(),
        size,
        min_size: unsigned(group.min_size()),
        max_size: unsigned(group.max_size()),
        members: group.instances().iter().filter_map(member).collect(),
        max_awaiting_replacement: has_balancers
            .then(|| (size.saturating_mul(share_percent.into()) / 100).max(1)),
        obstacle,
        retirement_obstacle: suspension("Terminate"),
        reinstatement_obstacle: suspension("Launch"),
        balanced_zones: if rebalances { zones.to_vec() } else { Vec::new() },
        target_groups,
        other_load_balancers,
        manager: tags.get(EKS_NODE_GROUP).map(|name| format!("EKS, as the node group {name}")),
        has_reserve: group.warm_pool_configuration().is_some(),
        tags,
        ..Group::default()
    }
}

/// The unit of the group's size, and the instance types of the members that report no weight in it.
pub(super) fn unweighed(group: &AutoScalingGroup) -> Option<(&str, BTreeSet<&str>)> {
    let unit = group.desired_capacity_type().filter(|unit| *unit != "units")?;
    let members = group.instances().iter().filter(|it| it.weighted_capacity().is_none());
    Some((unit, members.filter_map(Instance::instance_type).collect()))
}

pub(super) fn tags_of(group: &AutoScalingGroup) -> BTreeMap<String, String> {
    let tags = group.tags().iter();
    tags.filter_map(|it| Some((it.key()?.into(), it.value().unwrap_or_default().into()))).collect()
}

pub(super) fn read_member(instance: &Instance) -> Option<Member> {
    let lifecycle = instance.lifecycle_state()?.as_str();
    let state = match lifecycle.split(':').next()? {
        "Warmed" | "Detached" => return None,
        "Detaching" => MemberState::Leaving,
        "InService" => MemberState::InService,
        "EnteringStandby" | "Standby" => MemberState::SetAside,
        "Terminating" | "Terminated" => MemberState::Terminating,
        // A member in a state that we do not know is there, but not to be relied on.
        _ => MemberState::Launching,
    };
    let zone = instance.availability_zone()?;
    let weight = instance.weighted_capacity().and_then(|weight| weight.parse().ok()).unwrap_or(1);
    let member = Member::new(provider_id::format(zone, instance.instance_id()?), state)
        .with_zone(zone)
        .with_weight(weight)
        .with_is_protected(instance.protected_from_scale_in() == Some(true))
        .with_is_held(matches!(lifecycle, "Pending:Wait" | "Terminating:Retained"));
    Some(member)
}
