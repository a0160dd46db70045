//! The part of promise 3 that is about pods. An override needs the request's word, and a Warning
//! that names its own node or pod.

use std::sync::Arc;

use cyclops_api::atlassian::v1::Step;

use crate::{
    Actor, CloudFact, Fact, Timestamp,
    objects::{Cycle, Pod},
    world::{KNOWN_WITHIN, World},
};

pub(super) fn no_pod_harmed(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    match fact {
        Fact::Evicted(uid) => budget_overrun(world, world.pods.get(uid)?, now),
        // Without its labels a pod is as lost to its budget as if it had been evicted.
        Fact::Pod(pod)
            if pod.released_from().is_some() && pod.meta.labels.keys().next().is_none() =>
        {
            budget_overrun(world, world.pods.get(&pod.meta.uid)?, now)
        }
        Fact::CheckSkipped(call) => Some(format!("the operator went on before {call} had passed")),
        Fact::ClaimDeleted(claim) => Some(format!("{claim} was deleted while it had its data")),
        Fact::DataGoes { claim, instance, claim_allows } => {
            let has_leave = world.cycle_replacing(instance).is_some_and(|cycle| {
                (*claim_allows || world.allowed(cycle.request()).lose_volumes)
                    && world.is_warned_in(cycle, "LocalVolumeLost", &[claim])
            });
            (!has_leave).then(|| format!("the data of {claim} was destroyed without consent"))
        }
        Fact::Deleted(uid) => deleted_without_leave(world, world.pods.get(uid)?, now),
        Fact::Cloud(CloudFact::Terminating { instance, by }) => left_on(world, instance, *by, now),
        _ => None,
    }
}

fn budget_overrun(world: &World, pod: &Pod, now: Timestamp) -> Option<String> {
    let mut budgets =
        world.budgets.values().filter(|it| world.is_available(pod) && it.selects(pod));
    budgets.find_map(|budget| {
        let (left, needed) =
            (world.available(|pod| budget.selects(pod)).saturating_sub(1), budget.desired_healthy);
        // The API server counts on the budget's status, which lags behind the failure of its pods.
        let has_failed =
            |(at, pod): &(Timestamp, Arc<Pod>)| now < *at + KNOWN_WITHIN && budget.selects(pod);
        let may_lag = budget.current_healthy > needed && world.pod_failures.iter().any(has_failed);
        (left < needed && !may_lag).then(|| {
            format!(
                "evicting {} left {left} of the {needed} pods that {} needs",
                pod.meta, budget.meta
            )
        })
    })
}

fn deleted_without_leave(world: &World, pod: &Pod, now: Timestamp) -> Option<String> {
    pod.node.as_ref()?;
    let cycle = world.instance_under(&pod.meta.uid).and_then(|id| {
        (world.cycle_replacing(id).or_else(|| world.cycle_withdrawing(id)))
            .or_else(|| world.cycle_just_rolled_back(id, now))
    });
    let has_leave = cycle.is_some_and(|cycle| {
        let allowed = world.allowed(cycle.request());
        let is_stateful = pod.has_claims || pod.owner().is_some_and(|it| it.kind == "StatefulSet");
        let may_go_if_unready =
            match pod.meta.annotations.get("cyclops.atlassian.com/unhealthy-pod-termination") {
                None => !is_stateful || allowed.delete_stateful_pods,
                Some(value) => value == "allow",
            };
        (allowed.delete_pods && world.is_warned_in(cycle, "PodsDeleted", &[&cycle.spec.node_name]))
            || (!pod.is_ready
                && may_go_if_unready
                && world.is_warned_in(cycle, "UnhealthyPodDeleted", &[&pod.meta.to_string()]))
    });
    (!has_leave).then(|| format!("{} was deleted past its budget", pod.meta))
}

fn left_on(world: &World, id: &str, by: Actor, now: Timestamp) -> Option<String> {
    let instance = world.instances.get(id).filter(|instance| !instance.is_stopped)?;
    let is_our_doing = match by {
        Actor::Operator => true,
        Actor::ScaleIn => (world.groups.get(&instance.group))
            .is_some_and(|sizes| sizes.last_shrunk_by == Some(Actor::Operator) && !sizes.was_raced),
        Actor::Other => false,
    };
    let cycle = world.cycle_replacing(id).or_else(|| world.cycle_withdrawing(id));
    let is_waived = cycle.is_some_and(|cycle| {
        world.allowed(cycle.request()).leave_pods
            && world.is_warned_in(cycle, "TerminatedUndrained", &[&cycle.spec.node_name, id])
    });
    let node = instance.node.as_ref().filter(|_| is_our_doing && !is_waived)?;
    let has_kubelet = instance.up_since.is_some_and(|since| world.is_known(since, now));
    // No call can look and terminate at once, and a pod that never started on a deleted Node cannot
    // be told from one that names a node which never was.
    let is_unknowable = |pod: &Pod| {
        pod.is_pending
            && (now.as_second() - pod.meta.created.as_second() <= 1 || world.node_of(id).is_none())
    };
    let is_excused = |pod: &Pod| {
        pod.belongs_to_node()
            || cycle.is_some_and(|it| has_returned(world, it, pod, &[&it.spec.node_name, id]))
            || is_unknowable(pod)
    };
    let pod =
        world.pods_on(node).find(|pod| !is_excused(pod) && holds_node(pod, has_kubelet, now))?;
    Some(format!("{id} was terminated with {} on it", pod.meta))
}

/// A stateless pod that has come back may be cut short, once its budget has let it go. The Warning
/// must have these names.
pub(super) fn has_returned(world: &World, cycle: &Cycle, pod: &Pod, names: &[&str]) -> bool {
    let steps = [Step::Draining, Step::DrainingSurplus];
    let began = steps.iter().filter_map(|step| cycle.began(step)).min();
    world.allowed(cycle.request()).stop_returning_pods
        && began.is_some_and(|began| pod.meta.created.as_second() >= began.as_second())
        && !pod.has_claims
        && !world.is_available(pod)
        && world.is_warned_in(cycle, "ReturningPodsStopped", names)
}

/// Whether stopping its machine now would harm the pod.
pub(super) fn holds_node(pod: &Pod, has_kubelet: bool, now: Timestamp) -> bool {
    let is_in_grace = pod.meta.deleted.map(|deadline| now < deadline);
    if pod.has_finished {
        // A StatefulSet makes no other until the kubelet removes this one.
        has_kubelet && is_in_grace == Some(true) && pod.meta.finalizers.is_empty()
    } else {
        has_kubelet || is_in_grace != Some(false)
    }
}
