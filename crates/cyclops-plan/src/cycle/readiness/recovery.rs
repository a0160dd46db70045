//! A node is done only when the workloads that it displaced are whole again.

use std::{collections::BTreeMap, time::Duration};

use cyclops_api::atlassian::v1::DisplacedWorkload;

use crate::{
    Timestamp,
    cycle::{View, Work},
    displaced::{self, count, needed_pods},
    model::{Cycle, Owner, Pod, PodPhase, Slot},
    task::Subject,
    text,
    time::TimeExt,
};

/// Kubernetes collects a deleted Node's pods after 40 seconds. Half of that allows for a lagging watch.
const SUCCESSOR_IS_LATE_AFTER: Duration = Duration::from_secs(20);

/// The scheduler backs off from a pod for at most ten seconds. The rest allows for a lagging watch.
const SCHEDULER_RETRIES_WITHIN: Duration = Duration::from_secs(15);

/// Records the workloads that a drain of the old node is about to disturb, and how they stand.
/// Returns whether it changed the status.
pub(crate) fn note_displaced(view: &View<'_>, work: &mut Work<'_>) -> bool {
    note_owners_of(view, work, Pod::must_leave)
}

/// An operator may react to the cordon by adding a pod, or by moving one. Where we cannot read the
/// size that it wants, its pods are counted before that.
pub(crate) fn note_before_cordon(view: &View<'_>, work: &mut Work<'_>) {
    note_owners_of(view, work, |pod| pod.must_leave() && pod.has_unknown_scale());
}

fn note_owners_of(view: &View<'_>, work: &mut Work<'_>, leaves: fn(&Pod) -> bool) -> bool {
    let is_known =
        |owner: &Owner| work.status.displaced.iter().any(|known| *known.uid == *owner.uid);
    let host = work.node.map(|node| &*node.meta.name).or(work.last_node_name(view.snapshot));
    let pods = host.into_iter().flat_map(|host| view.snapshot.pods_on(host));
    let owners: BTreeMap<_, _> = pods
        .filter(|pod| leaves(pod))
        .filter_map(|pod| Some((displaced::owner_of(pod).filter(|it| !is_known(it))?, pod)))
        .collect();
    let describe = |(owner, pod): (&Owner, &Pod)| {
        let seen = displaced::describe(view.snapshot, owner, pod);
        // An earlier drain may have it short at this moment, or its operator may have added a pod.
        let ready = match recorded_by_others(view, work, &owner.uid).max() {
            Some(recorded) if seen.scale_unknown => recorded,
            recorded => recorded.unwrap_or_default().max(seen.ready),
        };
        seen.with_ready(ready)
    };
    let displaced: Vec<_> = owners.into_iter().map(describe).collect();
    let has_changed = !displaced.is_empty();
    work.status.displaced.extend(displaced);
    has_changed
}

/// The displaced workloads that are not whole, if any.
pub(crate) fn shortages(view: &View<'_>, work: &Work<'_>) -> Option<String> {
    let short =
        work.cycle.status.displaced.iter().filter_map(|workload| shortage(view, work, workload));
    Some(text::some_of(short, "; ")).filter(|short| !short.is_empty())
}

/// When the workloads that have vanished are taken to have been deleted.
pub(crate) fn vanished_until(view: &View<'_>, work: &Work<'_>) -> Timestamp {
    let displaced = work.cycle.status.displaced.iter();
    displaced.filter_map(|it| awaited_until(view, work, it)).max().unwrap_or_default()
}

fn awaited_until(view: &View<'_>, work: &Work<'_>, it: &DisplacedWorkload) -> Option<Timestamp> {
    let drained = work.cycle.emptied_at().unwrap_or(work.step_began());
    displaced::awaited_until(view.snapshot, it, drained)
}

/// When the scheduler has tried the pending pods on a node that is back from its maintenance.
pub(crate) fn rescheduled_by(view: &View<'_>, work: &Work<'_>) -> Timestamp {
    let marked = view.snapshot.calls.ended(&Subject::Node(work.node_name().into()));
    let back = work.cycle.emptied_at().filter(|_| work.cycle.is_in_place());
    let uncordoned = back.map(|back| marked.unwrap_or(back).max(back));
    uncordoned.map(|at| at.plus(SCHEDULER_RETRIES_WITHIN)).unwrap_or_default()
}

fn shortage(view: &View<'_>, work: &Work<'_>, workload: &DisplacedWorkload) -> Option<String> {
    let (snapshot, uid) = (view.snapshot, workload.uid.as_str());
    if awaited_until(view, work, workload).is_some_and(|until| view.now < until) {
        return Some(format!("{} has no pod", workload.name));
    }
    let (ready, needed) = needed_pods(snapshot, workload);

    // A pod that was not drained stays Ready until Kubernetes collects it, though its machine is gone.
    let (namesake, is_in_place) = (snapshot.nodes.get(work.node_name()), work.cycle.is_in_place());
    let is_dead = |pod: &Pod| {
        pod.is_available()
            && pod.node.as_deref() == Some(work.node_name())
            && work.cycle.emptied_at().is_some()
            && namesake.is_none_or(|it| !is_in_place && it.provider_id == work.cycle.instance())
    };
    let ready = ready.saturating_sub(count(snapshot.pods_of(uid), is_dead));

    // Under a stream of drains a large workload is never whole. Pods that a later drain has set
    // moving are that drain's concern, and it will wait for them in its turn.
    let emptied = work.cycle.emptied_at().unwrap_or(work.step_began()).to_time().0;
    // A pod that tolerates the cordon may start on the other node, which has then not moved it.
    let is_let_in = |pod: &Pod| {
        let is_host = |other: &&Cycle| pod.node.as_deref() == Some(&other.spec.node_name);
        let mut hosts = view.cycles.iter().filter(|it| is_host(it) && !it.is_in_place());
        !pod.is_terminating() && hosts.any(|it| it.cordoned_at().is_some())
    };
    let is_moving_since =
        |pod: &Pod| !pod.is_available() && pod.meta.created() > emptied && !is_let_in(pod);
    let turn = |cycle: &Cycle| cycle.emptied_at().unwrap_or(Timestamp::MAX);
    // A late pod may also be the successor of one that went with its machine. So another request's
    // drain, which does not keep this request from succeeding, counts only once it has taken a pod.
    let has_taken_pod = |other: &Cycle| {
        let is_there = |pod: &&Pod| pod.node.as_deref() == Some(&other.spec.node_name);
        let left = || snapshot.pods_of(uid).filter(is_there);
        left().any(Pod::is_terminating) || left().next().is_none()
    };
    // An operator may make this node's successor late, long after it has answered an earlier drain.
    let may_be_its = |other: &&&Cycle| {
        !workload.scale_unknown || other.drain_began_at() > work.cycle.drain_began_at()
    };
    // Kubernetes collects the pods of a deleted Node late, and only then do their successors come.
    let gone = work.cycle.recovering_since();
    let may_be_late = gone.is_some_and(|gone| view.now >= gone.plus(SUCCESSOR_IS_LATE_AFTER));
    let is_shared = (view.cycles.iter())
        .filter(may_be_its)
        .filter(|other| !other.is_undoing() && turn(other) > turn(work.cycle))
        .filter(|other| other.moved().iter().any(|workload| workload.uid == uid))
        .any(|other| (other.owner == work.cycle.owner && !may_be_late) || has_taken_pod(other));
    // A pod that was stopped with the instance has a late successor too, which is this node's concern.
    let has_own_late_pod = snapshot.pods_of(uid).any(|pod| {
        let is_back = is_in_place && pod.is_available();
        pod.node.as_deref() == Some(work.node_name()) && pod.phase != PodPhase::Finished && !is_back
    });
    let moving = if is_shared && !has_own_late_pod {
        count(snapshot.pods_of(uid), is_moving_since)
    } else {
        0
    };
    let excused = moving.max(waiting_for_others(view, work, uid));

    (ready.saturating_add(excused) < needed)
        .then(|| format!("{} has {ready} of {needed} pods Ready", workload.name))
}

/// How many of the workload's pods wait for other nodes that are in maintenance: all whose data is
/// there, or else one for each such node. The cycles of those nodes wait for them in their turn.
fn waiting_for_others(view: &View<'_>, work: &Work<'_>, uid: &str) -> u32 {
    let is_away = |other: &&&Cycle| {
        let is_due_back =
            other.is_in_place() && !other.is_undoing() && other.emptied_at().is_none();
        is_due_back
            && other.meta.uid != work.cycle.meta.uid
            && other.moved().iter().any(|it| it.uid == uid)
    };
    let away: Vec<_> = view.cycles.iter().filter(is_away).collect();
    if away.is_empty() {
        return 0;
    }
    let has_data_on = |pod: &Pod, cycle: &Cycle| {
        let mut hosts = view.snapshot.volumes_of(pod).filter_map(|(_, it)| it.host.as_deref());
        hosts.any(|host| cycle.is_on_host(host))
    };
    let pending = || view.snapshot.pods_of(uid).filter(|pod| pod.unschedulable.is_some());
    let tied = count(pending(), |pod| away.iter().any(|other| has_data_on(pod, other)));
    // A pod may as well wait for this node, while that of the other has found a place.
    let is_tried = view.now >= rescheduled_by(view, work)
        || view.snapshot.pods_of(uid).any(|pod| pod.node.as_deref() == Some(work.node_name()));
    let others = if is_tried { away.len().try_into().unwrap_or(u32::MAX) } else { 0 };
    count(pending(), |pod| !has_data_on(pod, work.cycle)).min(tied.max(others))
}

fn recorded_by_others(view: &View<'_>, work: &Work<'_>, uid: &str) -> impl Iterator<Item = u32> {
    let is_other = |it: &&&Cycle| {
        it.meta.uid != work.cycle.meta.uid && !it.is_undoing() && !it.has_freed(Slot::Drain)
    };
    let others = view.cycles.iter().filter(is_other);
    let workloads = others.flat_map(|other| &other.status.displaced);
    workloads.filter(move |workload| workload.uid == uid).map(|workload| workload.ready)
}
