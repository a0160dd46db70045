//! What `cycleSettings.drain` changes.

use cyclops_api::{
    GoDuration,
    atlassian::v1::{WaitReason, keys},
};

use super::node::Drain;
use crate::{
    cycle::{Check, Pass, View, Waiting},
    model::{Cycle, Gate, Marking, Pod, PodPhase, Residence},
    task::Subject,
    text,
    time::TimeExt,
};

/// The gate that the cycle's marks shut, with its hooks.
pub(crate) fn gate(cycle: &Cycle) -> Option<(Gate, &[String])> {
    let policy = cycle.spec.cycle_settings.drain.as_ref()?;
    let (key, hooks) = match cycle.meaning().marks {
        Marking::PreDrain => (keys::PRE_DRAIN, &policy.pre_drain_hooks),
        Marking::PostDrain => (keys::POST_DRAIN, &policy.post_drain_hooks),
        Marking::None | Marking::Group | Marking::IfWaited | Marking::Excluded => return None,
    };
    // No earlier answer opens it.
    let token = text::digest(&format!("{} {key}", cycle.meta.uid));
    (!hooks.is_empty()).then_some((Gate { key, token }, hooks))
}

pub(crate) fn check_hooks(view: &View<'_>, drain: &Drain<'_>) -> Check {
    let Some((node, (gate, hooks))) = drain.policy().and(drain.node).zip(gate(drain.cycle)) else {
        return Ok(());
    };
    if node.marks.gate.as_deref() != Some(&gate) {
        return Err(
            view.waiting_for_api(&Subject::Node(node.meta.name.clone()), "asking the hooks")
        );
    }
    let silent = text::some_of(hooks.iter().filter(|it| !node.hooks_answered.contains(it)), ", ");
    if silent.is_empty() {
        return Ok(());
    }
    let key = gate.key;
    let message =
        format!("these annotations of the Node do not have the value of {key} yet: {silent}");
    Err(Waiting::new(WaitReason::Hook, message))
}

/// As with `kubectl drain`, one pod that the policy spares keeps all from being evicted.
pub(crate) fn check_spared<'a>(pass: &mut Pass<'a>, drain: &Drain<'a>) -> Check {
    let Some(policy) = drain.policy().filter(|_| !check_skip(pass, drain)) else { return Ok(()) };
    let is_bare = |pod: &Pod| pod.owner.is_none() && pod.release.is_none();
    let cause = |pod: &Pod| match pod.residence {
        Residence::Daemon => policy.spare_daemon_sets.then_some("is of a DaemonSet"),
        Residence::Mirror => None,
        Residence::Movable if policy.spare_bare_pods && is_bare(pod) => Some("has no controller"),
        Residence::Movable => {
            (policy.spare_empty_dirs && pod.has_empty_dir).then_some("has an emptyDir")
        }
    };
    let mut pods = drain.pods(pass).filter(|pod| {
        pod.phase != PodPhase::Finished && !pod.is_terminating() && !pass.snapshot.moves_itself(pod)
    });
    let spared =
        pods.find_map(|pod| Some(format!("pod {pod} {}, and the drain spares those", cause(pod)?)));
    spared.map_or(Ok(()), |message| Err(Waiting::new(WaitReason::SparedPod, message)))
}

/// Sets the deadline of `skipAfter`, and says whether the drain is skipped by now.
fn check_skip(pass: &mut Pass<'_>, drain: &Drain<'_>) -> bool {
    let Some(policy) = drain.policy() else { return false };
    // The time that hooks take is not the drain's.
    let began =
        if policy.pre_drain_hooks.is_empty() { drain.cycle.cordoned_at() } else { drain.began };
    let limit = policy.skip_after.as_ref().and_then(GoDuration::positive);
    policy.skip
        || began
            .zip(limit)
            .is_some_and(|(began, limit)| pass.set_deadline(began, limit).has_fired())
}

/// The pods that would hold the node, and are left to end with its instance.
pub(crate) fn find_abandoned<'a>(pass: &mut Pass<'a>, drain: &Drain<'a>) -> Vec<&'a Pod> {
    let Some(policy) = drain.policy() else { return Vec::new() };
    let (is_skipped, now) = (check_skip(pass, drain), pass.now);
    let patience = policy.abandon_after.as_ref().and_then(GoDuration::positive);
    let pods = drain.pods(pass).filter(|pod| pod.holds_node(true, now));
    let is_abandoned = |pod: &&Pod| {
        let end = pod.deletion_deadline.zip(patience).map(|(end, patience)| end.plus(patience));
        (is_skipped && !pass.snapshot.may_move_itself(pod))
            || end.is_some_and(|end| pass.set_timer(end).has_fired())
    };
    pods.filter(is_abandoned).collect()
}
