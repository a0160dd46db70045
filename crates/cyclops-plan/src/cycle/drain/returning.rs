//! Pods that tolerate the cordon. The emptier a node gets, the likelier the scheduler is to put such
//! a pod straight back, so a stateless one is left until the end, and evicted with the termination.

use std::collections::BTreeMap;

use super::{eviction, node::Drain};
use crate::{
    Snapshot, Timestamp,
    cycle::{Check, Pass, View, Work},
    model::{Pdb, Pod},
    task::{Action, Failure, Subject},
    time::TimeExt,
};

/// Whether the pod may be stopped with its node, should it come back.
pub(crate) fn may_stay_to_the_end(pod: &Pod) -> bool {
    pod.owner.is_some() && pod.is_stateless() && pod.constraints.tolerates_cordon()
}

fn has_returned(pod: &Pod, began: Option<Timestamp>) -> bool {
    pod.must_leave()
        && may_stay_to_the_end(pod)
        && began.is_some_and(|began| pod.meta.created() >= began.to_time().0)
}

/// `None` if the pod's eviction is refused whatever any count says.
fn pdbs_of<'a>(snapshot: &'a Snapshot, pod: &Pod) -> Option<Vec<&'a Pdb>> {
    snapshot.pdbs_of(pod).filter(|pdbs| pdbs.len() <= 1)
}

/// The pods that have come back and are left, as many as their PDBs can spare at once.
pub(crate) fn find_left<'a>(view: &View<'a>, drain: &Drain<'a>) -> Vec<&'a Pod> {
    if drain.settings().wait_for_returning_pods || !drain.is_reachable() {
        return Vec::new();
    }
    // The second pod of an overlap is of no use here, and the first waits for it.
    let is_stand_in = |pod: &Pod| {
        let mut released = drain.pods(view).filter_map(|other| other.release.as_ref());
        released.any(|it| pod.owner.as_ref().is_some_and(|owner| owner.uid == it.replica_set))
    };
    let is_refused = |pod: &Pod| {
        let failure = view.snapshot.calls.failure(&Subject::Pod(pod.meta.uid.text()));
        failure.is_some_and(Failure::is_denial)
    };
    let returned = drain.pods(view).filter(|pod| has_returned(pod, drain.began));
    let mut pods: Vec<_> = returned.filter(|pod| !is_stand_in(pod) && !is_refused(pod)).collect();
    pods.sort_by_key(|pod| (pod.meta.created(), &pod.meta.uid));
    let mut spared = BTreeMap::new();
    pods.retain(|pod| {
        let can_spare = |pdb: &&'a Pdb| {
            let spared = spared.entry(&pdb.meta.uid).or_insert(0);
            *spared += 1;
            *spared <= pdb.allowance()
        };
        pod.is_terminating()
            || pdbs_of(view.snapshot, pod).is_some_and(|it| it.iter().all(can_spare))
    });
    pods
}

/// Waits until the PDBs would let all the pods that are left go now.
pub(super) fn check_spared(view: &View<'_>, left: &[&Pod]) -> Check {
    let mut needed = BTreeMap::new();
    for pod in left.iter().filter(|pod| pod.is_available()) {
        for pdb in pdbs_of(view.snapshot, pod).into_iter().flatten() {
            let needed = needed.entry(&pdb.meta.uid).or_insert(0);
            *needed += 1;
            if *needed > pdb.disruptions_allowed {
                return Err(eviction::exhausted(view.snapshot, pdb, pod));
            }
        }
    }
    Ok(())
}

/// The evictions that go just before the termination. Each must be granted for that to be sent.
pub(crate) fn last_evictions(drain: &Drain<'_>, left: &[&Pod]) -> Vec<Action> {
    let running = left.iter().filter(|pod| !pod.is_terminating());
    running.map(|pod| eviction::evict_call(drain, pod, None, false)).collect()
}

/// Evicts the pods that came back after the last eviction, once their Node has been deleted.
/// Kubernetes would take a minute to collect them, and their owners make no others until then.
pub(crate) fn clear<'a>(pass: &mut Pass<'a>, work: &Work<'a>) {
    let snapshot = pass.snapshot;
    let pods = work.last_node_name(snapshot).into_iter().flat_map(|host| snapshot.pods_on(host));
    let began = work.cycle.drain_began_at();
    for pod in pods.filter(|pod| has_returned(pod, began) && !pod.is_terminating()) {
        let subject = Subject::Pod(pod.meta.uid.text());
        if pass.effects.set_cooldown(&subject, eviction::SOONEST_REPEAT).has_fired() {
            eviction::send(pass, pod, vec![eviction::plain_eviction(pod)]);
        }
    }
}
