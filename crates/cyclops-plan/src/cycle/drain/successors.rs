//! What the scheduler really does with the pods that replace the evicted ones. It overrules the model.

use std::time::Duration;

use cyclops_api::atlassian::v1::{DisplacedWorkload, WaitReason};

use super::{node::Drain, room};
use crate::{
    Snapshot, Timestamp,
    cycle::{Check, Pass, View, Waiting},
    model::{Pod, PodPhase},
    time::TimeExt,
};

/// The time for an owner to make the next pod, and for the scheduler to answer.
const SCHEDULED_WITHIN: Duration = Duration::from_secs(5);

/// Whether fewer of the workload's pods have nodes than were Ready before the drain. Pods that were
/// Pending before it hold nothing.
fn lacks_nodes(snapshot: &Snapshot, workload: &DisplacedWorkload) -> bool {
    let is_placed =
        |pod: &&Pod| pod.node.is_some() && !pod.is_terminating() && pod.phase != PodPhase::Finished;
    let wanted = match snapshot.workload(&workload.uid) {
        Some(known) => known.wanted,
        None if workload.scale_unknown => u32::MAX,
        None => 0,
    };
    snapshot.pods_of(&workload.uid).filter(is_placed).count() < workload.ready.min(wanted) as usize
}

/// The workloads whose successors are waited for. With `maxUnavailable`, the room for them comes
/// only of the node's end.
fn displaced<'a>(drain: &Drain<'a>) -> &'a [DisplacedWorkload] {
    let comes_later = drain.settings().drains_first() && !drain.settings().shrink;
    let is_skipped = drain.policy().is_some_and(|it| it.skip || it.skip_after.is_some());
    let could_return = drain.is_of_old_node() && drain.is_reachable();
    if could_return && !comes_later && !is_skipped { drain.cycle.moved() } else { &[] }
}

/// Whether the pod has a local volume on a node that is being replaced. It waits for its claim's
/// deletion, and so two such drains would wait for each other.
fn has_data_in_flight(view: &View<'_>, pod: &Pod) -> bool {
    let volumes = view.snapshot.volumes_of(pod).filter(|(claim, _)| !claim.is_ephemeral);
    let mut hosts = volumes.filter_map(|(_, volume)| volume.host.as_deref());
    hosts.any(|host| view.cycles.iter().any(|cycle| cycle.is_on_host(host)))
}

/// Waits while a displaced pod is `Unschedulable`. A rollback would give it its old node back.
pub(crate) fn check_placed(view: &View<'_>, drain: &Drain<'_>) -> Check {
    let snapshot = view.snapshot;
    if snapshot.unscheduled_pods().next().is_none() {
        return Ok(());
    }
    let is_refused = |pod: &&Pod| {
        pod.unschedulable.is_some()
            && !has_data_in_flight(view, pod)
            && room::needs_node(snapshot, pod)
    };
    let quoted = displaced(drain).iter().find_map(|workload| {
        let quoted =
            snapshot.pods_of(&workload.uid).filter(is_refused).find_map(Pod::quote_scheduler)?;
        lacks_nodes(snapshot, workload).then_some(quoted)
    });
    quoted.map_or(Ok(()), |quoted| Err(Waiting::new(WaitReason::Unschedulable, quoted)))
}

/// Gives the scheduler a moment from `emptied` to answer. A StatefulSet makes its next pod only when
/// the last has gone, which is just when the instance could be terminated.
pub(crate) fn check_answered(pass: &mut Pass<'_>, drain: &Drain<'_>, emptied: Timestamp) -> Check {
    let (snapshot, end) = (pass.snapshot, emptied.plus(SCHEDULED_WITHIN));
    let is_kept = |pod: &Pod| pod.is_terminating() && pod.finalizer.is_some();
    let is_unanswered = |workload: &&DisplacedWorkload| {
        let mut pods = snapshot.pods_of(&workload.uid);
        // No successor comes while a finalizer keeps the last pod.
        let is_silent = |pod: &Pod| pod.unschedulable.is_none() && !is_kept(pod);
        lacks_nodes(snapshot, workload) && pods.all(is_silent)
    };
    match displaced(drain).iter().filter(|_| pass.now < end).find(is_unanswered) {
        None => Ok(()),
        Some(workload) => {
            pass.set_timer(end);
            let message = format!("a pod of {} has yet to be given a node", workload.name);
            Err(Waiting::new(WaitReason::Termination, message).briefly())
        }
    }
}
