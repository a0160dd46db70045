//! Whether the workloads that a request has moved are whole when it succeeds. The counts are the
//! judge's own, and not those of the records.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::placement::is_promised_a_node;
use crate::{
    Fact, Name, Timestamp,
    objects::{Controller, Cycle, Pod, Request},
    world::World,
};

/// The workloads that have lost a Ready pod, by the UID of their controller.
#[derive(Default)]
pub(crate) struct Losses(BTreeMap<Name, Loss>);

enum Loss {
    /// Pods were lost only to this request's drains. `before` counts the Ready pods until then.
    /// `takers` are the instances that it has lost pods from since it was last whole.
    ToRequest { request: Name, workload: Controller, before: usize, takers: BTreeSet<String> },
    /// Pods were lost to something that no request answers for, or to several requests.
    Otherwise,
}

fn ready_pods(world: &World, owner: &str, created_by: Timestamp) -> usize {
    world
        .pods_of(owner)
        .filter(|pod| pod.meta.created <= created_by && world.is_available(pod))
        .count()
}

pub(crate) fn apply(world: &mut World, fact: &Fact) {
    let (uid, is_drain) = match fact {
        Fact::Evicted(uid) | Fact::Deleted(uid) => (uid, true),
        Fact::PodGone(uid) => (uid, false),
        Fact::Pod(pod) if !pod.is_available() || pod.owner().is_none() => (&pod.meta.uid, false),
        // Nothing waits for the workloads of a node that is rolled back.
        Fact::Cycle(cycle) if cycle.is_rolling_back() => {
            let is_its = |loss: &&mut Loss| matches!(loss, Loss::ToRequest { request, .. } if request == cycle.request());
            return world.losses.0.values_mut().filter(is_its).for_each(|it| *it = Loss::Otherwise);
        }
        _ => return,
    };
    // Another request's drain delays a recovery also if the pod that it takes was not Ready yet. So
    // does whoever ends the machine that such a pod is bound to.
    let is_short = |pod: &Pod| pod.owner().is_some_and(|it| world.losses.0.contains_key(&it.uid));
    let is_taken = || is_drain || world.is_on_machine_that_others_end(uid);
    let counts = |pod: &&Arc<Pod>| world.is_available(pod) || (is_short(pod) && is_taken());
    let pod = world.pods.get(uid).filter(counts);
    let Some((pod, owner)) = pod.and_then(|pod| Some((pod, pod.owner()?.clone()))) else { return };
    let cycle = world.instance_under(uid).and_then(|instance| world.cycle_replacing(instance));
    let request =
        cycle.filter(|_| is_drain && pod.is_service && is_promised_a_node(pod)).map(Cycle::request);
    let submitted =
        |name| world.requests.get(name).map_or(Timestamp::MIN, |run| run.request.meta.created);
    let taker = BTreeSet::from_iter(world.instance_under(uid).map(str::to_owned));
    let loss = match (world.losses.0.get(&owner.uid), request) {
        (None, Some(request)) => Loss::ToRequest {
            request: request.into(),
            workload: owner.clone(),
            // An operator may have added a pod to take over from this one.
            before: ready_pods(world, &owner.uid, submitted(request)),
            takers: taker,
        },
        (Some(Loss::ToRequest { request: first, before, takers, .. }), Some(request))
            if first == request =>
        {
            let is_whole = ready_pods(world, &owner.uid, Timestamp::MAX) >= *before;
            let takers = if is_whole { taker } else { takers | &taker };
            Loss::ToRequest {
                request: first.clone(),
                workload: owner.clone(),
                before: *before,
                takers,
            }
        }
        _ => Loss::Otherwise,
    };
    world.losses.0.insert(owner.uid, loss);
}

/// The instances that are beyond doubt being recovered from: a workload is short, and has lost pods to
/// nothing else.
pub(super) fn unrecovered<'a>(world: &'a World, of: &'a str) -> impl Iterator<Item = &'a str> {
    world.losses.0.iter().filter_map(move |(uid, loss)| {
        let Loss::ToRequest { request, before, takers, .. } = loss else { return None };
        let taker = takers.first().filter(|_| **request == *of && takers.len() == 1)?;
        let exists = world.pods_of(uid).next().is_some();
        (exists && ready_pods(world, uid, Timestamp::MAX) < *before).then_some(&**taker)
    })
}

pub(super) fn shortage(world: &World, of: &Request) -> Option<String> {
    world.losses.0.values().find_map(|loss| {
        let Loss::ToRequest { request, workload, before, .. } = loss else { return None };
        let Controller { kind, name, uid } = workload;
        let ready = ready_pods(world, uid, Timestamp::MAX);
        let is_gone = world.is_warned(&of.meta.uid, "WorkloadGone", &[name])
            && world.pods_of(uid).next().is_none();
        (*request == of.meta.name && ready < *before && !is_gone)
            .then(|| format!("{kind} {name} has {ready} of the {before} Ready pods that it had"))
    })
}
