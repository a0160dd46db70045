//! Whether the workloads that a request has moved are whole when it succeeds. The counts are the
//! judge's own, and not those of the records.

use std::collections::BTreeMap;

use cyclops_plan::{
    Timestamp,
    record::{Name, Pod},
};

use super::{Fact, world::World};

/// By the UID of their controller: the workloads that have lost a Ready pod.
#[derive(Default)]
pub(super) struct Losses(BTreeMap<Name, Loss>);

enum Loss {
    /// Only to this request's drains, and it had this many Ready pods before the first.
    ToRequest { request: Name, workload: String, before: usize },
    /// To something that no request answers for, or to several requests.
    Otherwise,
}

fn ready_pods(world: &World, owner: &Name, created_by: Timestamp) -> usize {
    let is_owned = |pod: &Pod| pod.owner.as_ref().is_some_and(|it| it.uid == *owner);
    world.available(|pod| is_owned(pod) && pod.meta.created <= created_by)
}

pub(super) fn apply(world: &mut World, fact: &Fact) {
    let (uid, is_evicted) = match fact {
        Fact::Evicted(uid) => (uid, true),
        Fact::PodGone(uid) => (uid, false),
        Fact::Pod(pod) if !pod.is_available() || pod.owner.is_none() => (&pod.meta.uid, false),
        // Nothing waits for the workloads of a node that is rolled back.
        Fact::Cycle(cycle) if cycle.is_undoing() => {
            let is_its = |loss: &&mut Loss| matches!(loss, Loss::ToRequest { request, .. } if *request == cycle.request);
            return world.losses.0.values_mut().filter(is_its).for_each(|it| *it = Loss::Otherwise);
        }
        _ => return,
    };
    let pod = world.pods.get(uid).filter(|pod| world.is_available(pod));
    let Some(owner) = pod.and_then(|pod| pod.owner.clone()) else { return };
    let is_service = |pod: &Pod| !pod.runs_to_completion;
    let cycle = world.instance_under(uid).and_then(|instance| world.cycle_replacing(instance));
    let request = cycle.filter(|_| is_evicted && pod.is_some_and(is_service)).map(|it| &it.request);
    let submitted =
        |name| world.requests.get(name).map_or(Timestamp::MIN, |run| run.request.meta.created);
    let loss = match (world.losses.0.get(&owner.uid), request) {
        (None, Some(request)) => Loss::ToRequest {
            request: request.clone(),
            workload: format!("{} {}", owner.kind, owner.name),
            // An operator may have added a pod to take over from this one.
            before: ready_pods(world, &owner.uid, submitted(request)),
        },
        (Some(Loss::ToRequest { request: first, .. }), Some(request)) if first == request => return,
        _ => Loss::Otherwise,
    };
    world.losses.0.insert(owner.uid.clone(), loss);
}

pub(super) fn shortage(world: &World, of_request: &Name) -> Option<String> {
    world.losses.0.iter().find_map(|(owner, loss)| {
        let Loss::ToRequest { request, workload, before } = loss else { return None };
        let ready = ready_pods(world, owner, Timestamp::MAX);
        let is_gone = world.warnings.contains("WorkloadGone")
            && world.pods.values().all(|pod| pod.owner.as_ref().is_none_or(|it| it.uid != *owner));
        (request == of_request && ready < *before && !is_gone)
            .then(|| format!("{workload} has {ready} of the {before} Ready pods that it had"))
    })
}
