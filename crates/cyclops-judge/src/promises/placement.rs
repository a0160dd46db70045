//! Promise 10. The judge has no model of the scheduler. It goes by node selectors, which need none,
//! and by what the scheduler itself has said.

use crate::{
    Actor, CloudFact, Fact, Timestamp,
    objects::{Cycle, Node, Pod},
    world::World,
};

pub(super) fn is_promised_a_node(pod: &Pod) -> bool {
    pod.owner().is_some()
        && pod.meta.annotations.get("cyclops.atlassian.com/allow-unschedulable") != Some("true")
}

/// The cycle of a live instance whose pods are to have nodes before it goes.
fn cycle_bound<'a>(world: &'a World, instance: &str) -> Option<&'a Cycle> {
    world.node_of(instance).filter(|node| node.is_ready)?;
    world.cycle_replacing(instance).filter(|cycle| {
        let allowed = world.allowed(cycle.request());
        (allowed.shrink || !allowed.drain_first) && !allowed.leave_pods
    })
}

pub(super) fn some_node_is_selected(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let Fact::Evicted(uid) = fact else { return None };
    let pod = world.pods.get(uid).filter(|pod| is_promised_a_node(pod) && !pod.has_claims)?;
    let cycle = cycle_bound(world, world.instance_under(uid)?)?;
    let is_selected = |node: &Node| {
        Some(&node.meta.name) != pod.node.as_ref()
            && pod.node_selector.iter().all(|(key, value)| node.meta.labels.get(key) == Some(value))
    };
    let is_kept = pod.node_selector.is_empty()
        || world.allowed(cycle.request()).strand_pods
        || world.nodes.values().any(|node| is_selected(node));
    (!is_kept).then(|| format!("{} was evicted, and no other node meets its selector", pod.meta))
}

pub(super) fn node_kept_for_pending_pod(
    world: &World,
    fact: &Fact,
    now: Timestamp,
) -> Option<String> {
    let Fact::Cloud(CloudFact::Terminating { instance, by: Actor::Operator }) = fact else {
        return None;
    };
    let cycle = cycle_bound(world, instance)?;
    let node = world.node_of(instance)?;
    let is_displaced = |pod: &Pod| {
        let mut evicted = world.evicted_from.get(&node.meta.uid).into_iter().flatten();
        evicted.any(|(owner, at)| {
            pod.is_owned_by(owner) && pod.meta.created.as_second() >= at.as_second()
        })
    };
    let loses_data = !cycle.status.lost_claims.is_empty();
    // Each pod that went with a machine that someone else ended explains one successor.
    let is_explained = |pod: &Pod| {
        let Some(owner) = pod.owner() else { return false };
        let pending = world.pods_of(&owner.uid).filter(|it| it.is_unschedulable).count();
        world.lost_to_others.get(&owner.uid).is_some_and(|lost| pending <= lost.len())
    };
    let pod = world.pods.values().find(|pod| {
        pod.is_unschedulable
            && !is_explained(pod)
            && world.is_known(pod.meta.created, now)
            && is_promised_a_node(pod)
            && !(pod.has_claims && loses_data)
            && is_displaced(pod)
    })?;
    Some(format!("{instance} was terminated while {} had no node", pod.meta))
}
