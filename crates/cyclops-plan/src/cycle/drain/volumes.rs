//! Data that ties a pod to a zone or to one node.

use cyclops_api::atlassian::v1::{LostClaim, WaitReason};

use super::node::Drain;
use crate::{
    Snapshot,
    cycle::{Check, Pass, Waiting, Work, context::SHOWS_WITHIN},
    model::{Claim, Marking, Node, Pod, PodPhase, Resources, Volume},
    task::{ClusterCall, Subject},
};

/// Records the claims that will go with the old node. Returns whether it changed the status.
pub(crate) fn note_losses<'a>(pass: &Pass<'a>, work: &mut Work<'_>, drain: &Drain<'a>) -> bool {
    for claim in drain.local_claims(pass.snapshot).filter(|claim| drain.may_lose(claim)) {
        if !work.status.lost_claims.iter().any(|lost| *lost.uid == *claim.meta.uid) {
            let message = format!("the data of claim {claim} goes with the node, as was allowed");
            work.announce("LocalVolumeLost", &message);
            work.status
                .lost_claims
                .push(LostClaim::default().with_name(&*claim.key).with_uid(&*claim.meta.uid));
        }
    }
    work.status.lost_claims != work.cycle.status.lost_claims
}

/// Deletes the lost claims and the pods that are stuck on them, so that their workloads rebuild.
/// Returns why that has been refused, if it has.
pub(crate) fn clear_losses(pass: &mut Pass<'_>, work: &Work<'_>) -> Check<Option<String>> {
    let snapshot = pass.snapshot;
    let began = work.step_began();
    let mut deletions = Vec::new();
    for lost in &work.cycle.status.lost_claims {
        match snapshot.claims.get(&lost.name) {
            Some(claim) if *claim.meta.uid != *lost.uid => {}
            Some(claim) if !claim.deleting => {
                let namespace = claim.namespace.clone();
                let call = ClusterCall::DeleteClaim { namespace, claim: claim.meta.clone() };
                let subject = Subject::Claim(claim.meta.uid.clone());
                deletions.push((subject, format!("deleting claim {claim}"), call));
            }
            _ => {
                // Later pods are left alone: a Deployment would make them for ever, and no claim.
                let is_stuck = |pod: &&Pod| {
                    pod.meta.created <= began
                        && !pod.is_terminating()
                        && pod.claims.iter().any(|key| **key == *lost.name)
                };
                deletions.extend(snapshot.unscheduled_pods().filter(is_stuck).map(|pod| {
                    let (namespace, grace) = (pod.namespace.clone(), None);
                    let call = ClusterCall::DeletePod { namespace, pod: pod.meta.clone(), grace };
                    (Subject::Pod(pod.meta.uid.clone()), format!("deleting pod {pod}"), call)
                }));
            }
        }
    }
    let mut waiting = None;
    for (subject, doing, call) in deletions {
        if pass.snapshot.calls.failure(&subject).is_some()
            || pass.effects.set_cooldown(&subject, SHOWS_WITHIN).has_fired()
        {
            pass.run(subject.clone(), vec![call.into()]);
        }
        waiting.get_or_insert(pass.waiting_for_api(&subject, doing));
    }
    waiting.map(|it| if it.is_transient() { Err(it) } else { Ok(it.message) }).transpose()
}

fn volumes_of<'a>(
    snapshot: &'a Snapshot,
    pod: &'a Pod,
) -> impl Iterator<Item = (&'a Claim, &'a Volume)> + Clone {
    let claims = pod.claims.iter().filter_map(|key| snapshot.claims.get(key));
    claims.filter_map(|claim| Some((claim, snapshot.volumes.get(claim.volume.as_ref()?)?)))
}

/// A pod whose volume only some nodes can use is evicted only when one of them can take it.
pub(crate) fn check_room<'a>(pass: &Pass<'a>, drain: &Drain<'a>, pod: &'a Pod) -> Check {
    let snapshot = pass.snapshot;
    // Without a surge, the room is made by this very node's end.
    let Some(old) = drain.node.filter(|_| !drain.settings().drains_first()) else { return Ok(()) };
    let is_local =
        |volume: &Volume| volume.host.as_deref().is_some_and(|host| drain.aliases.contains(host));
    let zonal = |pod: &'a Pod| {
        volumes_of(snapshot, pod).filter(|(claim, volume)| {
            !volume.reach.is_empty() && !is_local(volume) && !claim.is_ephemeral
        })
    };
    let Some((claim, _)) = zonal(pod).next().filter(|_| !snapshot.moves_itself(pod)) else {
        return Ok(());
    };

    // A node of the same request stands in for all else that a pod may ask of one.
    let validated = snapshot.owner_of(drain.cycle).and_then(|it| it.validated.as_ref().ok());
    let is_candidate = |node: &&Node| {
        node.takes_pods()
            && node.meta.uid != old.meta.uid
            && zonal(pod).all(|(_, volume)| volume.reaches(node))
            && validated.is_none_or(|validated| node.labels.satisfy(&validated.selector))
            && node.taints.iter().all(|taint| old.taints.contains(taint))
    };
    let residents = |node: &Node| {
        let pods = snapshot.pods_on(&node.meta.name);
        pods.filter(|pod| pod.phase != PodPhase::Finished).collect::<Vec<_>>()
    };
    // Of thousands of nodes, only as many are looked at as it takes.
    let mut unopened =
        snapshot.nodes.iter().filter(is_candidate).map(|node| (node, residents(node)));
    let mut opened = Vec::new();
    let mut place = |pod: &'a Pod| {
        let fits = |(node, residents): &(&Node, Vec<&Pod>)| {
            zonal(pod).all(|(_, volume)| volume.reaches(node))
                && !(pod.shuns_siblings && residents.iter().any(|other| other.owner == pod.owner))
                && (residents.iter().chain([&pod]).map(|pod| pod.requests).sum::<Resources>())
                    .fits_in(node.allocatable)
        };
        let index = opened.iter().position(fits).or_else(|| {
            unopened.find_map(|candidate| {
                let has_room = fits(&candidate);
                opened.push(candidate);
                has_room.then(|| opened.len() - 1)
            })
        });
        let found = index.and_then(|index| opened.get_mut(index));
        found.map(|(_, residents)| residents.push(pod)).is_some()
    };
    // Pods that wait for a node, or are on their way to, have the first call on the room.
    let draining = pass.cycles.iter().filter(|cycle| {
        cycle.meaning().marks == Marking::Excluded && cycle.meta.uid != drain.cycle.meta.uid
    });
    let elsewhere = draining
        .flat_map(|cycle| snapshot.pods_on(&cycle.spec.node_name))
        .filter(|other| other.is_terminating());
    let here = drain.pods(pass).filter(|other| {
        other.must_leave() && (other.is_terminating() || other.meta.uid < pod.meta.uid)
    });
    let earlier = snapshot.unscheduled_pods().chain(elsewhere).chain(here);
    for earlier in earlier.filter(|other| zonal(other).any(|(_, volume)| volume.reaches(old))) {
        place(earlier);
    }
    if place(pod) {
        return Ok(());
    }
    let zone = &old.zone;
    let message = format!(
        "no other node in zone {zone} has room for pod {pod}, whose claim {claim} is there"
    );
    Err(Waiting::new(WaitReason::ZonalVolume, message))
}

/// The volumes that are still attached to the node, but for those of pods that stay on it.
pub(crate) fn attached<'a>(pass: &Pass<'a>, drain: &Drain<'a>) -> Vec<&'a str> {
    // Without a kubelet nothing is unmounted, and terminating is the quickest way to detach.
    let Some(host) = drain.host.as_ref().filter(|_| drain.is_reachable()) else {
        return Vec::new();
    };
    let staying = drain.pods(pass).filter(|pod| pod.phase != PodPhase::Finished);
    let in_use = staying.flat_map(|pod| volumes_of(pass.snapshot, pod));
    let in_use: Vec<_> = in_use.map(|(_, volume)| &volume.meta.name).collect();
    let attachments = pass.snapshot.attachments_on(host).filter(|it| !in_use.contains(&&it.volume));
    attachments.map(|attachment| &*attachment.volume).collect()
}
