//! The volumes of a node that goes: those that are lost with it, and those that must detach.

use std::time::Duration;

use cyclops_api::atlassian::v1::{LostClaim, WaitReason};
use k8s_openapi::api::core::v1::Taint;

use super::node::Drain;
use crate::{
    Timestamp,
    cycle::{Check, Pass, Waiting, Work, context::SHOWS_WITHIN},
    model::{Node, Pod, PodPhase},
    task::{ClusterCall, Subject},
    time::TimeExt,
};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// Kubernetes detaches once the node's pods are gone, and collects those every 20 seconds.
const DETACHED_WITHIN: Duration = Duration::from_mins(1);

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
                    pod.meta.created() <= began
                        && !pod.is_terminating()
                        && pod.claims.iter().any(|key| **key == *lost.name)
                };
                deletions.extend(snapshot.unscheduled_pods().filter(is_stuck).map(|pod| {
                    let (namespace, grace) = (pod.namespace.clone(), None);
                    let call = ClusterCall::DeletePod { namespace, pod: (&pod.meta).into(), grace };
                    (Subject::Pod(pod.meta.uid.text()), format!("deleting pod {pod}"), call)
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

/// The volumes that are still attached to the node, but for those of pods that stay on it.
pub(crate) fn attached<'a>(pass: &Pass<'a>, drain: &Drain<'a>) -> Vec<&'a str> {
    // Without a kubelet nothing is unmounted, and terminating is the quickest way to detach.
    let Some(host) = drain.host.as_ref().filter(|_| drain.is_reachable()) else {
        return Vec::new();
    };
    let staying = drain.pods(pass).filter(|pod| pod.phase != PodPhase::Finished);
    let in_use = staying.flat_map(|pod| pass.snapshot.volumes_of(pod));
    let in_use: Vec<_> = in_use.map(|(_, volume)| &volume.meta.name).collect();
    let attachments = pass.snapshot.attachments_on(host).filter(|it| !in_use.contains(&&it.volume));
    attachments.map(|attachment| &*attachment.volume).collect()
}

/// Frees the volumes of a terminated instance, before its Node is deleted. No kubelet will report
/// them unmounted, and without the taint Kubernetes waits six minutes for that.
pub(crate) fn free_from_dead(pass: &mut Pass<'_>, node: &Node, since: Timestamp) -> Check {
    let (name, subject) = (&node.meta.name, Subject::Node(node.meta.name.clone()));
    if pass.snapshot.attachments_on(name).next().is_none()
        || pass.refusal(&subject, since).is_some()
    {
        return Ok(());
    }
    let Some(taint) = node.stored_taints.iter().find(|taint| taint.key == OUT_OF_SERVICE) else {
        let taint = Taint {
            key: OUT_OF_SERVICE.to_owned(),
            value: Some("nodeshutdown".to_owned()),
            effect: "NoExecute".to_owned(),
            time_added: Some(pass.now.to_time()),
        };
        let taints = node.stored_taints.iter().cloned().chain([taint]).collect();
        let call = ClusterCall::PutOutOfService { node: node.meta.clone(), taints };
        pass.run(subject.clone(), vec![call.into()]);
        return Err(pass.waiting_for_api(&subject, format!("putting {name} out of service")));
    };
    let added = taint.time_added.as_ref().map_or(since, |time| time.0);
    if pass.set_timer(added.plus(DETACHED_WITHIN)).has_fired() {
        return Ok(());
    }
    let message = "the instance has ended, and its volumes are being detached";
    Err(Waiting::new(WaitReason::VolumeDetachment, message))
}
