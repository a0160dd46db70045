//! What `cycleSettings.drain` changes. It is for the old node: a surplus replacement is drained as usual.

use cyclops_api::{
    GoDuration,
    atlassian::v1::{DrainPolicy, Step, WaitReason, keys},
};

use super::drain::Drain;
use crate::{
    cycle::pass::{Pass, Waiting},
    record::{Cycle, Gate, Pod, PodPhase, Residence},
    task::Subject,
    text,
    time::TimeExt,
};

/// The gate that is shut at the cycle's step, with its hooks.
pub(in crate::cycle) fn gate(cycle: &Cycle) -> Option<(Gate, &[String])> {
    let policy = cycle.spec.cycle_settings.drain.as_ref()?;
    let (key, hooks) = match cycle.status.step.as_ref()? {
        Step::Cordoning => (keys::PRE_DRAIN, &policy.pre_drain_hooks),
        Step::Terminating => (keys::POST_DRAIN, &policy.post_drain_hooks),
        _ => return None,
    };
    // No earlier answer opens it.
    let token = text::digest(&format!("{} {key}", cycle.meta.uid));
    (!hooks.is_empty()).then_some((Gate { key, token }, hooks))
}

impl<'a> Drain<'a> {
    pub(super) fn policy(&self) -> Option<&'a DrainPolicy> {
        self.settings().drain.as_ref().filter(|_| self.instance == self.cycle.instance())
    }

    pub(super) fn await_hooks(&self, pass: &Pass<'a>) -> Result<(), Waiting> {
        let Some((node, (gate, hooks))) = self.policy().and(self.node).zip(gate(self.cycle)) else {
            return Ok(());
        };
        if node.marks.gate.as_deref() != Some(&gate) {
            return Err(pass.waiting_for(
                &Subject::Node(node.meta.name.clone()),
                WaitReason::ApiServer,
                "asking the hooks",
            ));
        }
        let silent =
            text::some_of(hooks.iter().filter(|it| !node.hooks_answered.contains(it)), ", ");
        if silent.is_empty() {
            return Ok(());
        }
        Err(Waiting::new(
            WaitReason::Hook,
            format!(
                "these annotations of the Node do not have the value of {} yet: {silent}",
                gate.key
            ),
        ))
    }

    /// As with `kubectl drain`, one such pod keeps all from being evicted.
    pub(super) fn await_spared(&self, pass: &mut Pass<'a>) -> Result<(), Waiting> {
        let Some(policy) = self.policy().filter(|_| !self.is_skipped(pass)) else { return Ok(()) };
        let cause = |pod: &Pod| match pod.residence {
            Residence::Daemon => policy.spare_daemon_sets.then_some("is of a DaemonSet"),
            Residence::Mirror => None,
            Residence::Movable
                if policy.spare_bare_pods && pod.owner.is_none() && pod.release.is_none() =>
            {
                Some("has no controller")
            }
            Residence::Movable => {
                (policy.spare_empty_dirs && pod.has_empty_dir).then_some("has an emptyDir")
            }
        };
        let mut pods = self.pods(pass).filter(|pod| {
            pod.phase != PodPhase::Finished && !pod.is_terminating() && !pass.seen.moves_itself(pod)
        });
        let spared = pods
            .find_map(|pod| Some(format!("pod {pod} {}, and the drain spares those", cause(pod)?)));
        spared.map_or(Ok(()), |message| Err(Waiting::new(WaitReason::SparedPod, message)))
    }

    fn is_skipped(&self, pass: &mut Pass<'a>) -> bool {
        self.policy().is_some_and(|policy| {
            let limit = policy.skip_after.as_ref().and_then(GoDuration::positive);
            // The time that hooks take is not the drain's.
            let first =
                if policy.pre_drain_hooks.is_empty() { Step::Cordoning } else { Step::Draining };
            policy.skip
                || limit
                    .zip(self.cycle.began(&first))
                    .is_some_and(|(limit, began)| pass.has_expired(began, limit))
        })
    }

    /// The pods that would hold the node, and are left to end with its instance.
    pub(super) fn abandoned(&self, pass: &mut Pass<'a>) -> Vec<&'a Pod> {
        let Some(policy) = self.policy() else { return Vec::new() };
        let (is_skipped, patience) =
            (self.is_skipped(pass), policy.abandon_after.as_ref().and_then(GoDuration::positive));
        let now = pass.now;
        let pods = self.pods(pass).filter(|pod| pod.holds_node(true, now));
        pods.filter(|pod| {
            (is_skipped && !pass.seen.may_move_itself(pod))
                || patience
                    .zip(pod.deletion_deadline)
                    .is_some_and(|(patience, deadline)| pass.has_come(deadline.plus(patience)))
        })
        .collect()
    }
}
