//! A second pod for a Deployment that has only one, without writing the Deployment.
//!
//! The pod is released from its ReplicaSet, which makes another. It keeps the labels that its Service
//! and its budget select on, so it serves until the other does. Then it is withdrawn from its
//! Services, by taking those labels off too, and evicted once the proxies have followed.

use std::{collections::BTreeMap, time::Duration};

use cyclops_api::atlassian::v1::WaitReason;

use super::{drain::Drain, eviction};
use crate::{
    Snapshot, Timestamp,
    cycle::{
        marks::{self, Unsettled},
        pass::{Pass, Waiting},
    },
    record::{Membership, Pod, Release, TEMPLATE_HASH},
    task::{Action, ClusterCall, Subject},
    time::TimeExt,
};

/// From a change of a Service's pods until every proxy has it. No proxy says when that is.
const PROXIES_FOLLOW: Duration = Duration::from_secs(5);

/// In each namespace. Whoever owns pods can mark thousands as released.
const RETURNS_AT_ONCE: usize = 4;

/// `None` unless the pod's Deployment asks for an overlap. An error says why it cannot have one.
pub(super) fn eligibility(seen: &Snapshot, pod: &Pod) -> Option<Result<(), String>> {
    if seen.overlapping_deployment(pod)?.forbids_overlap {
        return Some(Err("its strategy forbids a second pod".to_owned()));
    }
    let is_exclusive =
        |key: &str| seen.claims.get(key).is_none_or(|it| !it.is_shared && !it.is_ephemeral);
    let exclusive = pod.claims.iter().find(|key| is_exclusive(key));
    Some(exclusive.map_or(Ok(()), |claim| Err(format!("its claim {claim} has a single writer"))))
}

/// A pod that is not Ready serves nobody, and just goes.
pub(in crate::cycle) fn overlaps(seen: &Snapshot, pod: &Pod) -> bool {
    pod.is_available() && eligibility(seen, pod) == Some(Ok(()))
}

/// From the second pod's turning Ready until the first is evicted.
pub(in crate::cycle) fn handover_time(seen: &Snapshot, pod: &Pod) -> Duration {
    settling_time(seen, pod) + if pod.has_pre_stop { Duration::ZERO } else { PROXIES_FOLLOW }
}

/// How long a pod must have been Ready to stand in for another.
fn settling_time(seen: &Snapshot, pod: &Pod) -> Duration {
    seen.overlapping_deployment(pod).map(|it| it.min_ready).unwrap_or_default().max(PROXIES_FOLLOW)
}

fn subject(pod: &Pod) -> Subject {
    Subject::Release(pod.meta.uid.clone())
}

fn call(pod: &Pod, release: Release, to: Membership) -> Action {
    ClusterCall::Release { namespace: pod.namespace.clone(), pod: pod.meta.clone(), release, to }
        .into()
}

fn write(pass: &mut Pass<'_>, pod: &Pod, release: Release, to: Membership) -> Waiting {
    let doing = match to {
        Membership::Owned => format!("returning pod {pod} to its ReplicaSet"),
        _ if release.is_withdrawn() => format!("returning pod {pod} to its Services"),
        _ => format!("taking pod {pod} out of its ReplicaSet"),
    };
    pass.run(subject(pod), vec![call(pod, release, to)]);
    pass.waiting_for(&subject(pod), WaitReason::ApiServer, doing)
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
fn stand_in_settles(seen: &Snapshot, pod: &Pod, release: &Release) -> Option<Timestamp> {
    let is_wanted = seen.replica_sets.get(&release.replica_set).is_some();
    let others = seen.pods_of(&release.replica_set).filter(|other| other.node != pod.node);
    others
        .filter(|other| other.is_available())
        .map(|other| seen.ready_since(other).plus(settling_time(seen, other)))
        .min()
        .or((!is_wanted).then_some(Timestamp::MIN))
}

/// For a pod that has been released.
fn await_handover(pass: &mut Pass<'_>, pod: &Pod, release: &Release) -> Result<(), Waiting> {
    let seen = pass.seen;
    let waiting =
        |until| Waiting::new(WaitReason::StandIn, format!("pod {pod} stays until {until}"));
    match stand_in_settles(seen, pod, release).filter(|_| !pass.is_busy(&subject(pod))) {
        None => Err(waiting("a second one is Ready on another node")),
        Some(at) if !pass.has_come(at) => Err(waiting("the second one has been Ready for a while")),
        // An earlier process may have withdrawn it just before this one began.
        Some(_)
            if release.is_withdrawn()
                && !(pass.has_rested(&eviction::subject(pod), PROXIES_FOLLOW)
                    && pass.has_come(seen.started.plus(PROXIES_FOLLOW))) =>
        {
            Err(waiting("it has left its Services"))
        }
        Some(_) => Ok(()),
    }
}

pub(super) fn await_stand_in(
    pass: &mut Pass<'_>,
    drain: &Drain<'_>,
    pod: &Pod,
) -> Result<(), Waiting> {
    let seen = pass.seen;
    if let Some(release) = &pod.release {
        return await_handover(pass, pod, release);
    }
    // The mark is what keeps the pod out, and a node that has gone has none.
    let is_marked = drain.node.is_some_and(|node| node.marks.leaving);
    let Some((owner, hash)) = pod
        .owner
        .as_ref()
        .zip(pod.labels.get(TEMPLATE_HASH))
        .filter(|_| is_marked && overlaps(seen, pod))
    else {
        return Ok(());
    };
    let request = marks::owner_named(pass, &drain.cycle.request);
    let (replica_set, labels) = (owner.uid.clone(), BTreeMap::new());
    let release = Release { replica_set, hash: hash.into(), request, labels };
    Err(write(pass, pod, release, Membership::Released))
}

/// Puts back each pod whose node is no longer being emptied. Its ReplicaSet then drops one of the two.
/// A withdrawn pod whose second has failed returns to its Services, whatever its drain waits for.
pub(in crate::cycle) fn return_pods(pass: &mut Pass<'_>, unsettled: &mut Unsettled) {
    let seen = pass.seen;
    let mut under_way = BTreeMap::new();
    let is_stray = |pod: &&Pod| !pod.is_terminating() && pod.meta.unreadable.is_none();
    for pod in seen.released_pods().filter(is_stray) {
        let may_return = |owner: &str| marks::is_ours(pass, owner) && !pass.frozen.has_owner(owner);
        let Some(release) = pod.release.as_ref().filter(|it| may_return(&it.request)) else {
            continue;
        };
        let under_way: &mut usize = under_way.entry(&pod.namespace).or_default();
        if *under_way >= RETURNS_AT_ONCE {
            continue;
        }
        if !pod
            .node
            .as_ref()
            .and_then(|node| seen.nodes.get(node))
            .is_some_and(|node| node.marks.leaving)
        {
            let waiting = write(pass, pod, (**release).clone(), Membership::Owned);
            // Whoever owns a pod can write these annotations, and must not be able to hold a request.
            if pass.refusal(&subject(pod), Timestamp::MIN).is_none() {
                unsettled.note(&release.request, || waiting);
            }
        } else if release.is_withdrawn() && stand_in_settles(seen, pod, release).is_none() {
            write(pass, pod, (**release).clone(), Membership::Released);
        }
        *under_way += usize::from(pass.is_running(&subject(pod)));
    }
}
