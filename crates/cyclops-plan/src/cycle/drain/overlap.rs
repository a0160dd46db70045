//! A second pod for a Deployment that has only one, without writing the Deployment.
//!
//! The pod is released from its ReplicaSet, which makes another. It keeps the labels that its Service
//! and its budget select on, so it serves until the other does. Then it is withdrawn from its
//! Services, by taking those labels off too, and evicted once the proxies have followed.

use std::{collections::BTreeMap, time::Duration};

use cyclops_api::atlassian::v1::WaitReason;

use super::node::Drain;
use crate::{
    Snapshot, Timestamp,
    cycle::{Check, Pass, Waiting},
    model::{Membership, Name, Pod, Release, TEMPLATE_HASH},
    task::{Action, ClusterCall, Subject},
    time::TimeExt,
};

/// The time for every proxy to learn of a change to a Service's pods. No proxy reports that.
const PROXIES_FOLLOW: Duration = Duration::from_secs(5);

/// `None` unless the pod's Deployment asks for an overlap. An error says why it cannot have one.
pub(crate) fn eligibility(snapshot: &Snapshot, pod: &Pod) -> Option<Result<(), String>> {
    if snapshot.overlapping_deployment(pod)?.forbids_overlap {
        return Some(Err("its strategy forbids a second pod".to_owned()));
    }
    let exclusive = exclusive_claim(snapshot, pod);
    Some(exclusive.map_or(Ok(()), |claim| Err(format!("its claim {claim} has a single writer"))))
}

/// A claim of the pod's that a second pod could not use.
pub(crate) fn exclusive_claim<'a>(snapshot: &Snapshot, pod: &'a Pod) -> Option<&'a Name> {
    let is_exclusive =
        |key: &str| snapshot.claims.get(key).is_none_or(|it| !it.is_shared && !it.is_ephemeral);
    pod.claims.iter().find(|key| is_exclusive(key))
}

/// A pod that is not Ready serves nobody, and just goes.
pub(crate) fn overlaps(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.is_available() && eligibility(snapshot, pod) == Some(Ok(()))
}

/// The time from the second pod's turning Ready until the first is evicted.
pub(crate) fn handover_time(snapshot: &Snapshot, pod: &Pod) -> Duration {
    settling_time(snapshot, pod) + if pod.has_pre_stop { Duration::ZERO } else { PROXIES_FOLLOW }
}

/// How long a pod must have been Ready to stand in for another.
fn settling_time(snapshot: &Snapshot, pod: &Pod) -> Duration {
    snapshot
        .overlapping_deployment(pod)
        .map_or(PROXIES_FOLLOW, |it| it.min_ready.max(PROXIES_FOLLOW))
}

pub(crate) fn subject(pod: &Pod) -> Subject {
    Subject::Release(pod.meta.uid.text())
}

fn call(pod: &Pod, release: Release, to: Membership) -> Action {
    ClusterCall::Release { namespace: pod.namespace.clone(), pod: (&pod.meta).into(), release, to }
        .into()
}

pub(crate) fn write(pass: &mut Pass<'_>, pod: &Pod, release: Release, to: Membership) -> Waiting {
    let doing = match to {
        Membership::Owned => format!("returning pod {pod} to its ReplicaSet"),
        _ if release.is_withdrawn() => format!("returning pod {pod} to its Services"),
        _ => format!("taking pod {pod} out of its ReplicaSet"),
    };
    pass.run(subject(pod), vec![call(pod, release, to)]);
    pass.waiting_for_api(&subject(pod), doing)
}

/// The call that takes a released pod out of its Services, if one is due before its eviction.
///
/// A pod with a preStop sees to that delay itself. It keeps its labels, and so its NetworkPolicies.
pub(super) fn withdrawal(pod: &Pod) -> Option<Action> {
    let release = pod.release.as_deref().filter(|_| pod.ready && !pod.has_pre_stop)?;
    let labels = pod.labels.iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    let withdrawn = Release { labels: labels.collect(), ..release.clone() };
    (withdrawn.is_withdrawn() && !release.is_withdrawn())
        .then(|| call(pod, withdrawn, Membership::Withdrawn))
}

/// When the released pod is no longer needed. `None` while no second pod is Ready.
pub(crate) fn stand_in_settles(
    snapshot: &Snapshot,
    pod: &Pod,
    release: &Release,
) -> Option<Timestamp> {
    let is_wanted = snapshot.replica_sets.get(&release.replica_set).is_some();
    let others = snapshot.pods_of(&release.replica_set).filter(|other| other.node != pod.node);
    let settles = |other| snapshot.ready_since(other).plus(settling_time(snapshot, other));
    let soonest = others.filter(|other| other.is_available()).map(settles).min();
    soonest.or((!is_wanted).then_some(Timestamp::MIN))
}

/// Waits until a released pod has been relieved by the second one.
fn check_handover(pass: &mut Pass<'_>, pod: &Pod, release: &Release) -> Check {
    let (snapshot, eviction) = (pass.snapshot, Subject::Pod(pod.meta.uid.text()));
    let waiting =
        |until: &str| Waiting::new(WaitReason::StandIn, format!("pod {pod} stays until {until}"));
    match stand_in_settles(snapshot, pod, release).filter(|_| !pass.is_busy(&subject(pod))) {
        None => {
            let cause = snapshot.pods_of(&release.replica_set).find_map(Pod::quote_scheduler);
            let cause = cause.map(|quoted| format!("; {quoted}")).unwrap_or_default();
            Err(waiting(&format!("a second one is Ready on another node{cause}")))
        }
        Some(at) if !pass.set_timer(at).has_fired() => {
            Err(waiting("the second one has been Ready for a while"))
        }
        // An earlier process may have withdrawn it just before this one began.
        Some(_)
            if release.is_withdrawn()
                && !(pass.effects.set_cooldown(&eviction, PROXIES_FOLLOW).has_fired()
                    && pass.set_timer(snapshot.started.plus(PROXIES_FOLLOW)).has_fired()) =>
        {
            Err(waiting("it has left its Services"))
        }
        Some(_) => Ok(()),
    }
}

pub(super) fn check_stand_in<'a>(
    pass: &mut Pass<'a>,
    drain: &Drain<'a>,
    pod: &'a Pod,
    check_room: impl FnOnce(&mut Pass<'a>) -> Check,
) -> Check {
    let snapshot = pass.snapshot;
    if let Some(release) = &pod.release {
        return check_handover(pass, pod, release);
    }
    // The mark is what keeps the pod out, and a node that has gone has none.
    let is_marked = drain.node.is_some_and(|node| node.marks.is_emptying());
    let family = pod
        .owner
        .as_ref()
        .filter(|_| snapshot.workload_of(pod).is_some())
        .zip(pod.labels.get(TEMPLATE_HASH));
    let Some((owner, hash)) = family.filter(|_| is_marked && overlaps(snapshot, pod)) else {
        return Ok(());
    };
    check_room(pass)?;
    let request = pass.owner_named(&drain.cycle.request);
    let (replica_set, labels) = (owner.uid.clone(), BTreeMap::new());
    let release = Release {
        replica_set,
        hash: hash.into(),
        request,
        labels,
        sets_argo_options: !pod.has_argo_options,
    };
    Err(write(pass, pod, release, Membership::Released))
}
