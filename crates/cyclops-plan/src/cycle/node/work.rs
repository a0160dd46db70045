//! One cycle during one pass: its stored record, and the status that is to replace it.

use std::time::Duration;

use cyclops_api::atlassian::v1::{
    CycleMethod, CycleNodeStatusPhase as Phase, CycleNodeStatusStatus, CycleSettings,
    FailureReason, GroupLedger, Step, StepRecord, WaitReason,
};

use super::Progress;
use crate::{
    Snapshot, Timestamp,
    cycle::pass::{Pass, Waiting},
    record::{Cycle, InstanceState, Node, Request, Stage},
    task::{Action, ClusterCall, Event, Kind, Severity, Subject},
    text,
    time::TimeExt,
};

/// From here on, a step that is entered again replaces its earlier records.
const LONGEST_TIMELINE: usize = 32;

pub(super) struct Work<'a> {
    pub(super) cycle: &'a Cycle,
    pub(super) request: Option<&'a Request>,
    /// The old instance's Node, if it has one.
    pub(super) node: Option<&'a Node>,
    pub(super) status: CycleNodeStatusStatus,
    /// Calls that must succeed before the new status is written.
    pub(super) guards: Vec<Action>,
    events: Vec<Event>,
    now: Timestamp,
}

#[expect(clippy::unnecessary_wraps, reason = "a step ends by returning one of these")]
impl<'a> Work<'a> {
    pub(super) fn new(seen: &'a Snapshot, cycle: &'a Cycle, now: Timestamp) -> Self {
        Self {
            cycle,
            request: seen.owner_of(cycle),
            node: seen.node_of(cycle.instance()),
            status: cycle.status.clone(),
            guards: Vec::new(),
            events: Vec::new(),
            now,
        }
    }

    pub(super) fn record(&self) -> Subject {
        Subject::Cycle(self.cycle.meta.name.clone())
    }

    pub(super) fn cloud_change(&self) -> Subject {
        Subject::CloudChange(self.cycle.meta.name.clone())
    }

    pub(super) fn node_name(&self) -> &'a str {
        &self.cycle.spec.node_name
    }

    /// Pods outlive a deleted Node for a while. Its name is theirs until another node takes it.
    pub(super) fn last_node_name(&self, seen: &Snapshot) -> Option<&'a str> {
        Some(self.node_name()).filter(|name| seen.nodes.get(name).is_none())
    }

    pub(super) fn is_node_ready(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    /// For the old instance, or a replacement.
    pub(super) fn state_of(
        &self,
        pass: &mut Pass<'_>,
        instance: &str,
        since: Timestamp,
    ) -> Result<InstanceState, Waiting> {
        pass.own_instance((instance, self.cycle.group()), since, self.cycle.meta.created)
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.cycle.deleting || self.request.is_none_or(|request| request.deleting)
    }

    /// Why the node is no longer to be replaced, if it is not.
    pub(super) fn called_off(&self) -> Option<(FailureReason, &'static str)> {
        match self.request.filter(|_| !self.is_abandoned()) {
            None => {
                Some((FailureReason::Deleted, "the request, or this record of it, was deleted"))
            }
            Some(request) if request.steering.cancelled => {
                Some((FailureReason::Cancelled, "the request was cancelled"))
            }
            // Whether it is paused, or its schedule closed, can no longer be told.
            Some(request)
                if request.order.is_err() && self.cycle.began(&Step::Cordoning).is_none() =>
            {
                Some((FailureReason::SpecChanged, "the request was edited, and is invalid"))
            }
            Some(request) => request
                .skips(self.node_name())
                .then_some((FailureReason::Skipped, "it was skipped")),
        }
    }

    /// When the stored step began.
    pub(super) fn step_began(&self) -> Timestamp {
        let step = self.cycle.status.step.as_ref();
        step.and_then(|step| self.cycle.began(step)).unwrap_or(self.cycle.meta.created)
    }

    pub(super) fn settings(&self) -> &'a CycleSettings {
        &self.cycle.spec.cycle_settings
    }

    /// Whether the node goes before its replacement comes.
    pub(super) fn is_unsurged(&self) -> bool {
        self.settings().drains_first() && !self.status.inherited
    }

    /// Read from the request itself, so that consent can be given, or taken back, in flight.
    pub(super) fn may_lose_volumes(&self) -> bool {
        let order = self.request.and_then(|request| request.order.as_ref().ok());
        order.is_some_and(|order| order.spec.cycle_settings.allow_local_volume_loss)
    }

    /// The stage that follows its wait.
    pub(super) fn first_stage(&self) -> Stage {
        if self.is_unsurged() { Stage::Draining } else { Stage::Surging }
    }

    pub(super) fn cycling_timeout(&self, pass: &Pass<'_>) -> Duration {
        self.settings().cycling_timeout_or(pass.settings.default_cycling_timeout)
    }

    pub(super) fn ledger(&mut self) -> &mut GroupLedger {
        self.status.ledger.get_or_insert_default()
    }

    pub(super) fn enter(&mut self, step: Step) -> Progress {
        if !self.status.phase.is_terminal() {
            self.status.phase = self.phase_at(&step);
        }
        self.status.wait = first_wait(&step).map(|waiting| waiting.after(None, self.now));
        if self.status.timeline.len() >= LONGEST_TIMELINE {
            self.status.timeline.retain(|record| record.step != step);
        }
        self.status
            .timeline
            .push(StepRecord::default().with_step(step.clone()).with_at(self.now.to_micro_time()));
        if step == Step::Done {
            self.status.bystanders.clear();
            // The soak of a canary still needs them.
            if self.settings().canary.is_none() {
                self.status.displaced.clear();
            }
            self.status.profile = None;
        }
        self.status.step = Some(step);
        Ok(())
    }

    fn phase_at(&self, step: &Step) -> Phase {
        match step {
            Step::Cordoning if self.cycle.spec.cycle_settings.method == CycleMethod::Wait => {
                Phase::WaitingPods
            }
            Step::Waiting => Phase::WaitingPods,
            Step::Surging | Step::Proving | Step::Queued | Step::Asking | Step::Cordoning => {
                Phase::Pending
            }
            Step::Draining => Phase::DrainingPods,
            Step::Terminating | Step::Replacing | Step::Recovering => Phase::TerminatingNode,
            Step::Done if self.status.reason.is_none() => Phase::Successful,
            Step::Done | Step::Stranded => Phase::Failed,
            _ => Phase::Healing,
        }
    }

    pub(super) fn roll_back(
        &mut self,
        reason: FailureReason,
        cause: impl Into<String>,
    ) -> Progress {
        self.blame(reason, cause.into(), "HealingNodes");
        self.enter(Step::RollingBack)
    }

    /// For a failure that leaves nothing to undo.
    pub(super) fn fail(&mut self, reason: FailureReason, cause: impl Into<String>) -> Progress {
        self.blame(reason, cause.into(), "NodeFailed");
        self.enter(Step::Done)
    }

    fn blame(&mut self, reason: FailureReason, cause: String, event: &'static str) {
        self.warn(event, &cause);
        self.status.reason = Some(reason);
        self.status.message = text::clipped(cause);
    }

    pub(super) fn wait(&mut self, waiting: Waiting) {
        self.status.wait = Some(waiting.after(self.cycle.status.wait.as_ref(), self.now));
    }

    pub(super) fn tell(&mut self, reason: &'static str, message: &str) {
        self.events.push(self.event(Severity::Normal, reason, message));
    }

    pub(super) fn warn(&mut self, reason: &'static str, message: &str) {
        self.events.push(self.event(Severity::Warning, reason, message));
    }

    /// A warning that is stored before the new status is, for the use of an override.
    pub(super) fn announce(&mut self, reason: &'static str, message: &str) {
        self.guards.push(self.announcement(reason, message));
    }

    pub(super) fn announcement(&self, reason: &'static str, message: &str) -> Action {
        ClusterCall::Announce(self.event(Severity::Warning, reason, message)).into()
    }

    /// Events go on the request, where people look for them.
    fn event(&self, severity: Severity, reason: &'static str, message: &str) -> Event {
        let (kind, object) = self
            .request
            .map_or((Kind::Cycle, &self.cycle.meta), |request| (Kind::Request, &request.meta));
        let message = format!("{}: {message}", self.node_name());
        Event { kind, object: object.clone(), severity, reason, message }
    }

    pub(super) fn has_changed(&self) -> bool {
        self.status != self.cycle.status
    }

    pub(super) fn write(self, pass: &mut Pass<'_>) {
        let (subject, mut actions) = (self.record(), self.guards);
        actions.push(
            ClusterCall::WriteCycleStatus {
                cycle: self.cycle.meta.clone(),
                from: Box::new(self.cycle.status.clone()),
                to: Box::new(self.status),
            }
            .into(),
        );
        pass.run_and_tell(subject, actions, self.events);
    }
}

/// What a step waits for, until something more exact is known.
fn first_wait(step: &Step) -> Option<Waiting> {
    let (reason, message) = match step {
        Step::Surging => (WaitReason::Cloud, "requesting a replacement"),
        Step::Proving | Step::Replacing => (WaitReason::Replacement, super::proof::NONE_HAS_JOINED),
        Step::Waiting | Step::Cordoning => (WaitReason::ApiServer, "cordoning the node"),
        Step::Asking => (WaitReason::ApiServer, "asking the disruption budgets"),
        Step::Queued => (WaitReason::Concurrency, "other nodes are being drained"),
        Step::Draining => (WaitReason::PodShutdown, "evicting the node's pods"),
        Step::Terminating => (WaitReason::Termination, super::terminate::TERMINATING),
        Step::Recovering => (WaitReason::Recovery, "checking the displaced workloads"),
        Step::RollingBack | Step::Restoring | Step::Stranded => {
            (WaitReason::Rollback, "putting the group back as it was")
        }
        Step::DrainingSurplus => (WaitReason::PodShutdown, "draining the surplus replacement"),
        Step::TerminatingSurplus => {
            (WaitReason::Termination, "terminating the surplus replacement")
        }
        _ => return None,
    };
    Some(Waiting::new(reason, message))
}
