//! Data that ties a pod to a zone or to one node.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::{LostClaim, Step, WaitReason};

use super::charges::SHOWS_WITHIN;
use super::{drain::Drain, work::Work};
use crate::{
    Snapshot,
    cycle::pass::{Pass, Waiting},
    record::{Claim, Node, Pod, PodPhase, Resources, Volume},
    task::{ClusterCall, Subject},
    text,
};

/// Which local volumes may go with a node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Consent {
    /// A rollback is no reason to lose data, whatever the claims allow.
    None,
    ByClaim,
    All,
}

impl Consent {
    pub(super) fn covers(self, claim: &Claim) -> bool {
        self == Self::All || (self == Self::ByClaim && claim.may_be_lost)
    }
}

/// The claims whose data is on the node, whether or not a pod is using it.
pub(super) fn local_claims<'a>(
    seen: &'a Snapshot,
    drain: &Drain<'_>,
) -> impl Iterator<Item = &'a Claim> {
    let volumes = drain
        .aliases
        .iter()
        .copied()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .flat_map(|host| seen.volumes_on(host));
    let bound = volumes.filter_map(|volume| {
        seen.claims
            .get(volume.claim.as_ref()?)
            .filter(|claim| claim.volume.as_ref() == Some(&volume.meta.name))
    });
    // Such a claim counts again if it outlasts its pod, so the node is not terminated with it.
    let pods = drain.host.iter().flat_map(|host| seen.pods_on(host));
    let movers = pods.filter(|pod| !pod.claims.is_empty() && seen.moves_itself(pod));
    let moving: Vec<_> = movers.flat_map(|pod| &pod.claims).collect();
    bound.filter(move |claim| {
        !claim.is_ephemeral && !claim.deleting && !moving.contains(&&claim.key)
    })
}

pub(super) fn await_consent(pass: &Pass<'_>, drain: &Drain<'_>) -> Result<(), Waiting> {
    let held = text::some_of(
        local_claims(pass.seen, drain).filter(|claim| !drain.consent.covers(claim)),
        ", ",
    );
    if held.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the node has the only copy of these claims: {held}. To let them go, annotate them with \
         cyclops.atlassian.com/allow-loss=true, or set cycleSettings.allowLocalVolumeLoss"
    );
    Err(Waiting::new(WaitReason::LocalVolume, message))
}

/// Records the claims that will go with the old node. Returns whether it changed the status.
pub(super) fn note_losses(pass: &Pass<'_>, work: &mut Work<'_>, drain: &Drain<'_>) -> bool {
    for claim in local_claims(pass.seen, drain).filter(|claim| drain.consent.covers(claim)) {
        if !work.status.lost_claims.iter().any(|lost| *lost.uid == *claim.meta.uid) {
            work.announce(
                "LocalVolumeLost",
                &format!("the data of claim {claim} goes with the node, as was allowed"),
            );
            work.status
                .lost_claims
                .push(LostClaim::default().with_name(&*claim.key).with_uid(&*claim.meta.uid));
        }
    }
    work.status.lost_claims != work.cycle.status.lost_claims
}

/// Deletes the lost claims and the pods that are stuck on them, so that their workloads rebuild.
pub(super) fn clear_losses(pass: &mut Pass<'_>, work: &Work<'_>) -> Result<(), Waiting> {
    let seen = pass.seen;
    let began = work.step_began();
    let mut deletions = Vec::new();
    for lost in &work.cycle.status.lost_claims {
        match seen.claims.get(&lost.name) {
            Some(claim) if *claim.meta.uid != *lost.uid => {}
            Some(claim) if !claim.deleting => {
                let call = ClusterCall::DeleteClaim {
                    namespace: claim.namespace.clone(),
                    claim: claim.meta.clone(),
                };
                deletions.push((
                    Subject::Claim(claim.meta.uid.clone()),
                    format!("deleting claim {claim}"),
                    call,
                ));
            }
            _ => {
                // Later pods are left alone: a Deployment would make them for ever, and no claim.
                let is_stuck = |pod: &&Pod| {
                    pod.meta.created <= began
                        && !pod.is_terminating()
                        && pod.claims.iter().any(|key| **key == *lost.name)
                };
                deletions.extend(seen.unscheduled_pods().filter(is_stuck).map(|pod| {
                    let call = ClusterCall::DeletePod {
                        namespace: pod.namespace.clone(),
                        pod: pod.meta.clone(),
                        grace: None,
                    };
                    (Subject::Pod(pod.meta.uid.clone()), format!("deleting pod {pod}"), call)
                }));
            }
        }
    }
    let mut waiting = None;
    for (subject, doing, call) in deletions {
        if pass.seen.calls.failure(&subject).is_some() || pass.has_rested(&subject, SHOWS_WITHIN) {
            pass.run(subject.clone(), vec![call.into()]);
        }
        waiting.get_or_insert(pass.waiting_for(&subject, WaitReason::ApiServer, doing));
    }
    waiting.map_or(Ok(()), Err)
}

fn volumes_of<'a>(
    seen: &'a Snapshot,
    pod: &'a Pod,
) -> impl Iterator<Item = (&'a Claim, &'a Volume)> + Clone {
    pod.claims
        .iter()
        .filter_map(|key| seen.claims.get(key))
        .filter_map(|claim| Some((claim, seen.volumes.get(claim.volume.as_ref()?)?)))
}

/// A pod whose volume only some nodes can use is evicted only when one of them can take it.
pub(super) fn await_room<'a>(
    pass: &Pass<'a>,
    drain: &Drain<'a>,
    pod: &'a Pod,
) -> Result<(), Waiting> {
    let seen = pass.seen;
    // Without a surge, the room is made by this very node's end.
    let Some(old) = drain.node.filter(|_| !drain.settings().drains_first()) else { return Ok(()) };
    let is_local =
        |volume: &Volume| volume.host.as_deref().is_some_and(|host| drain.aliases.contains(&host));
    let zonal = |pod: &'a Pod| {
        volumes_of(seen, pod).filter(|(claim, volume)| {
            !volume.reach.is_empty() && !is_local(volume) && !claim.is_ephemeral
        })
    };
    let Some((claim, _)) = zonal(pod).next().filter(|_| !seen.moves_itself(pod)) else {
        return Ok(());
    };

    // A node of the same request stands in for all else that a pod may ask of one.
    let order = seen.owner_of(drain.cycle).and_then(|request| request.order.as_ref().ok());
    let is_candidate = |node: &&Node| {
        node.takes_pods()
            && node.meta.uid != old.meta.uid
            && zonal(pod).all(|(_, volume)| volume.reaches(node))
            && order.is_none_or(|order| node.labels.satisfy(&order.selector))
            && node.taints.iter().all(|taint| old.taints.contains(taint))
    };
    let tenants = |node: &Node| {
        seen.pods_on(&node.meta.name)
            .filter(|other| other.phase != PodPhase::Finished)
            .collect::<Vec<_>>()
    };
    // Of thousands of nodes, only as many are looked at as it takes.
    let mut unopened = seen.nodes.iter().filter(is_candidate).map(|node| (node, tenants(node)));
    let mut opened = Vec::new();
    let mut place = |pod: &'a Pod| {
        let fits = |(node, tenants): &(&Node, Vec<&Pod>)| {
            zonal(pod).all(|(_, volume)| volume.reaches(node))
                && !(pod.shuns_siblings && tenants.iter().any(|other| other.owner == pod.owner))
                && tenants
                    .iter()
                    .chain([&pod])
                    .map(|pod| pod.requests)
                    .sum::<Resources>()
                    .fits_in(node.allocatable)
        };
        let index = opened.iter().position(fits).or_else(|| {
            unopened.find_map(|candidate| {
                let has_room = fits(&candidate);
                opened.push(candidate);
                has_room.then(|| opened.len() - 1)
            })
        });
        index
            .and_then(|index| opened.get_mut(index))
            .map(|(_, tenants)| tenants.push(pod))
            .is_some()
    };
    // Those that wait for a node, or are on their way to, have the first call on the room.
    let draining = pass
        .cycles
        .iter()
        .filter(|cycle| cycle.is_at(&Step::Draining) && cycle.meta.uid != drain.cycle.meta.uid);
    let elsewhere = draining
        .flat_map(|cycle| seen.pods_on(&cycle.spec.node_name))
        .filter(|other| other.is_terminating());
    let here = drain.pods(pass).filter(|other| {
        other.must_leave() && (other.is_terminating() || other.meta.uid < pod.meta.uid)
    });
    for earlier in seen
        .unscheduled_pods()
        .chain(elsewhere)
        .chain(here)
        .filter(|other| zonal(other).any(|(_, volume)| volume.reaches(old)))
    {
        place(earlier);
    }
    if place(pod) {
        return Ok(());
    }
    let message = format!(
        "no other node in zone {} has room for pod {pod}, whose claim {claim} is there",
        old.zone
    );
    Err(Waiting::new(WaitReason::ZonalVolume, message))
}

/// The volumes that are still attached to the node, but for those of pods that stay on it.
pub(super) fn attached<'a>(pass: &Pass<'a>, drain: &Drain<'a>) -> Vec<&'a str> {
    // Without a kubelet nothing is unmounted, and terminating is the quickest way to detach.
    let Some(host) = drain.host.as_ref().filter(|_| drain.is_reachable()) else {
        return Vec::new();
    };
    let staying = drain.pods(pass).filter(|pod| pod.phase != PodPhase::Finished);
    let in_use: Vec<_> = staying
        .flat_map(|pod| volumes_of(pass.seen, pod))
        .map(|(_, volume)| &volume.meta.name)
        .collect();
    let attachments =
        pass.seen.attachments_on(host).filter(|attachment| !in_use.contains(&&attachment.volume));
    attachments.map(|attachment| &*attachment.volume).collect()
}
