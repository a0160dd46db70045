//! How many pods a workload that a drain has disturbed must have again.

use cyclops_api::atlassian::v1::DisplacedWorkload;

use crate::{
    Snapshot, Timestamp,
    model::{Owner, Pod, PodPhase},
    snapshot::OWNER_REACTS_WITHIN,
    time::TimeExt,
};

/// The controller whose recovery is waited for when the pod is evicted.
pub(crate) fn owner_of(pod: &Pod) -> Option<&Owner> {
    pod.owner.as_deref().filter(|owner| owner.kind != "Job" && !pod.may_be_unschedulable)
}

/// The pod's workload as it stands now.
pub(crate) fn describe(snapshot: &Snapshot, owner: &Owner, pod: &Pod) -> DisplacedWorkload {
    DisplacedWorkload::default()
        .with_uid(&*owner.uid)
        .with_name(format!("{} {}/{}", owner.kind, pod.namespace, owner.name))
        .with_ready(count(snapshot.pods_of(&owner.uid), Pod::is_available))
        .with_scale_unknown(pod.has_unknown_scale())
}

/// How many pods the workload has Ready, and how many it must have to be whole.
pub(crate) fn needed_pods(snapshot: &Snapshot, workload: &DisplacedWorkload) -> (u32, u32) {
    let uid = workload.uid.as_str();
    let wanted = match snapshot.workload(uid) {
        Some(known) => known.wanted,
        // An operator may take its time to make a pod anew, so a missing pod is no sign of a new size.
        None if workload.scale_unknown && !has_vanished(snapshot, workload) => {
            (snapshot.etcd_clusters.get(uid))
                .and_then(|cluster| cluster.object.spec.size.try_into().ok())
                .unwrap_or(u32::MAX)
        }
        // The workload was deleted or scaled to zero, or its pods run to completion.
        None => count(snapshot.pods_of(uid), |pod| {
            !pod.is_terminating() && pod.phase != PodPhase::Finished
        }),
    };
    (count(snapshot.pods_of(uid), Pod::is_available), workload.ready.min(wanted))
}

/// Whether a workload of unknown scale has no pod left. Some owners are deleted with their only pod.
pub(crate) fn has_vanished(snapshot: &Snapshot, workload: &DisplacedWorkload) -> bool {
    workload.scale_unknown
        && snapshot.pods_of(&workload.uid).next().is_none()
        && snapshot.etcd_clusters.get(&workload.uid).is_none()
}

/// Until when the owner of a workload that has vanished may yet make a pod. A pod that is slow to
/// stop, or that was not drained, goes long after the drain, and its owner reacts only then.
pub(crate) fn awaited_until(
    snapshot: &Snapshot,
    workload: &DisplacedWorkload,
    drained: Timestamp,
) -> Option<Timestamp> {
    let vanished = snapshot.vanishings.of(&workload.uid).unwrap_or(snapshot.started);
    (has_vanished(snapshot, workload) && workload.ready > 0)
        .then(|| drained.max(vanished).plus(OWNER_REACTS_WITHIN))
}

pub(crate) fn count<'a>(pods: impl Iterator<Item = &'a Pod>, wanted: impl Fn(&Pod) -> bool) -> u32 {
    pods.map(|pod| u32::from(wanted(pod))).sum()
}
