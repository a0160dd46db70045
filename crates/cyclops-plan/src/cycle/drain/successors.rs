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

/// The scheduler's own words, if it finds no node for the pod.
pub(super) fn quote(pod: &Pod) -> Option<String> {
    let said = pod.unschedulable.as_ref().filter(|_| pod.node.is_none())?;
    Some(format!("pod {pod} is Pending, and the scheduler says: {said}"))
}

/// The workloads whose successors are waited for. With `maxUnavailable`, the room for them comes
/// only of the node's end.
fn displaced<'a>(drain: &Drain<'a>) -> &'a [DisplacedWorkload] {
    let comes_later = drain.settings().drains_first() && !drain.settings().shrink;
    let is_skipped = drain.policy().is_some_and(|it| it.skip || it.skip_after.is_some());
    let could_return = drain.is_of_old_node() && drain.is_reachable();
    if could_return && !comes_later && !is_skipped { drain.cycle.moved() } else { &[] }
}

/// Waits while a displaced pod is `Unschedulable`. A rollback would give it its old node back.
pub(crate) fn check_placed(view: &View<'_>, drain: &Drain<'_>) -> Check {
    let snapshot = view.snapshot;
    if snapshot.unscheduled_pods().next().is_none() {
        return Ok(());
    }
    // A pod with a local volume waits for its claim's deletion, or for another node than this.
    let is_pinned = |pod: &Pod| {
        snapshot.volumes_of(pod).any(|(claim, it)| !claim.is_ephemeral && it.host.is_some())
    };
    let is_refused = |pod: &&Pod| {
        pod.unschedulable.is_some() && !is_pinned(pod) && room::needs_node(snapshot, pod)
    };
    let quoted = displaced(drain).iter().find_map(|workload| {
        let quoted = snapshot.pods_of(&workload.uid).filter(is_refused).find_map(quote)?;
        lacks_nodes(snapshot, workload).then_some(quoted)
    });
    quoted.map_or(Ok(()), |quoted| Err(Waiting::new(WaitReason::Unschedulable, quoted)))
}

/// Gives the scheduler a moment from `emptied` to answer. A StatefulSet makes its next pod only when
/// the last has gone, which is just when the instance could be terminated.
pub(crate) fn check_answered(pass: &mut Pass<'_>, drain: &Drain<'_>, emptied: Timestamp) -> Check {
    let (snapshot, end) = (pass.snapshot, emptied.plus(SCHEDULED_WITHIN));
    let is_unanswered = |workload: &&DisplacedWorkload| {
        let mut pods = snapshot.pods_of(&workload.uid);
        lacks_nodes(snapshot, workload) && pods.all(|pod| pod.unschedulable.is_none())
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
