//! One cycle during one pass: its stored record, and the status that is to replace it.

use std::time::Duration;

use cyclops_api::{
    TimeLimit,
    atlassian::v1::{CycleNodeStatusStatus, CycleSettings, FailureReason},
};

use super::{Check, Pass, View, Waiting};
use crate::{
    Snapshot, Timestamp,
    model::{Cycle, InstanceState, Limit, Node, Request},
    task::{Action, ClusterCall, Event, Kind, Severity, Subject},
};

/// Why a step does not come to its end in this pass.
pub(super) enum Stop {
    Wait(Waiting),
    /// The status has changed, and must be stored before anything more is done.
    Save,
    RollBack(FailureReason, String),
    /// A failure that leaves nothing to undo.
    Fail(FailureReason, String),
}

impl From<Waiting> for Stop {
    fn from(waiting: Waiting) -> Self {
        Self::Wait(waiting)
    }
}

pub(super) type Attempt<T = ()> = Result<T, Stop>;

pub(super) struct Work<'a> {
    pub(super) cycle: &'a Cycle,
    pub(super) request: Option<&'a Request>,
    /// The old instance's Node, if it has one, or the Node that is maintained in place.
    pub(super) node: Option<&'a Node>,
    pub(super) status: CycleNodeStatusStatus,
    /// Calls that must succeed before the new status is written.
    pub(super) guards: Vec<Action>,
    events: Vec<Event>,
    now: Timestamp,
}

impl<'a> Work<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, cycle: &'a Cycle, now: Timestamp) -> Self {
        Self {
            cycle,
            request: snapshot.owner_of(cycle),
            node: snapshot.node_for(cycle),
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
    pub(super) fn last_node_name(&self, snapshot: &Snapshot) -> Option<&'a str> {
        Some(self.node_name()).filter(|name| snapshot.nodes.get(name).is_none())
    }

    pub(super) fn is_node_ready(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    /// Reads the state of the old instance, or of a replacement.
    pub(super) fn read_state(
        &self,
        pass: &mut Pass<'_>,
        instance: &str,
        since: Timestamp,
    ) -> Check<InstanceState> {
        pass.read_own_instance((instance, self.cycle.group()), since, self.cycle.meta.created)
    }

    /// Reads an instance's state only once its kubelet has fallen silent, or Karpenter is removing its Node.
    pub(super) fn read_if_silent(&self, pass: &mut Pass<'_>, id: &str) -> Option<InstanceState> {
        if self.cycle.is_in_place()
            || pass.snapshot.node_of(id).is_some_and(|it| self.shows_life(it))
        {
            return None;
        }
        self.read_state(pass, id, self.step_began()).ok()
    }

    /// Karpenter deletes a Node first, and it stays Ready for as long as its drain takes.
    pub(super) fn shows_life(&self, node: &Node) -> bool {
        node.ready && !(node.deleting && self.cycle.is_karpenters())
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.cycle.deleting || self.request.is_none_or(|request| request.deleting)
    }

    /// Why the node is no longer to be replaced, if it is not.
    pub(super) fn called_off(&self) -> Option<(FailureReason, &'static str)> {
        use FailureReason::{Cancelled, Deleted, Skipped, SpecChanged};
        match self.request.filter(|_| !self.is_abandoned()) {
            None => Some((Deleted, "the request, or this record of it, was deleted")),
            Some(it) if it.directives.cancelled => Some((Cancelled, "the request was cancelled")),
            // An invalid spec cannot tell whether the request is paused or its schedule closed.
            Some(it) if it.validated.is_err() && self.cycle.cordoned_at().is_none() => {
                Some((SpecChanged, "the request was edited, and is invalid"))
            }
            Some(it) => it.skips(self.node_name()).then_some((Skipped, "it was skipped")),
        }
    }

    /// When the stored step began.
    pub(super) fn step_began(&self) -> Timestamp {
        self.cycle.last_step_began().unwrap_or(self.cycle.meta.created)
    }

    pub(super) fn settings(&self) -> &'a CycleSettings {
        &self.cycle.spec.cycle_settings
    }

    pub(super) fn cycling_timeout(&self, view: &View<'_>) -> Duration {
        self.settings().cycling_timeout_or(view.settings.default_cycling_timeout)
    }

    /// Sets the deadline that the table gives the node's state. Returns its length once it has passed.
    pub(super) fn check_limit(&self, pass: &mut Pass<'_>) -> Option<Duration> {
        let cycling = self.cycling_timeout(pass);
        let limit = match self.cycle.meaning().limit {
            Limit::None => return None,
            Limit::Wait => {
                self.settings().wait_timeout.as_ref().map_or(Some(cycling), TimeLimit::duration)?
            }
            Limit::Cycling => cycling,
            Limit::ScaleUp => pass.settings.scale_up_limit,
            Limit::Equilibrium => pass.settings.equilibrium_limit,
            Limit::Recovery => pass.settings.recovery_limit,
            Limit::Work => self.cycle.in_place()?.work_limit(),
            Limit::Reboot => self.cycle.in_place()?.reboot_limit(),
        };
        pass.set_deadline(self.step_began(), limit).has_fired().then_some(limit)
    }

    /// Passes the wait on until the state's limit is over, and then returns that limit with what
    /// the wait says. A transient wait goes on for ever.
    pub(super) fn wait_out(
        &self,
        pass: &mut Pass<'_>,
        waiting: Waiting,
    ) -> Check<(Duration, String)> {
        match (!waiting.is_transient() && !waiting.is_brief)
            .then(|| self.check_limit(pass))
            .flatten()
        {
            Some(limit) => Ok((limit, waiting.message)),
            None => Err(waiting),
        }
    }

    /// Passes the wait on until it has lasted for the limit, and then returns what it says.
    pub(super) fn bear_with(
        &self,
        pass: &mut Pass<'_>,
        waiting: Waiting,
        limit: Duration,
    ) -> Check<String> {
        match self.waiting_since(&waiting).filter(|_| !waiting.is_brief && !waiting.is_transient())
        {
            Some(since) if pass.set_deadline(since, limit).has_fired() => Ok(waiting.message),
            _ => Err(waiting),
        }
    }

    /// Since when the stored wait has had this one's reason.
    pub(super) fn waiting_since(&self, waiting: &Waiting) -> Option<Timestamp> {
        let stored = self.cycle.status.wait.as_ref().filter(|it| it.reason == waiting.reason)?;
        Some(stored.since.as_ref()?.0)
    }

    pub(super) fn show_wait(&mut self, waiting: Waiting) {
        self.status.wait = Some(waiting.after(self.cycle.status.wait.as_ref(), self.now));
    }

    pub(super) fn emit(&mut self, reason: &'static str, message: &str) {
        self.events.push(self.event(Severity::Normal, reason, message));
    }

    pub(super) fn warn(&mut self, reason: &'static str, message: &str) {
        self.events.push(self.event(Severity::Warning, reason, message));
    }

    /// Stores a warning before the new status, for the use of an override.
    pub(super) fn announce(&mut self, reason: &'static str, message: &str) {
        self.guards.push(self.announcement(reason, message));
    }

    /// Announces that a load balancer loses its last target, if one does.
    pub(super) fn announce_last_target(&mut self, warning: Option<String>) {
        if let Some(message) = warning {
            self.announce("LastTargetTaken", &message);
        }
    }

    pub(super) fn announcement(&self, reason: &'static str, message: &str) -> Action {
        ClusterCall::Announce(self.event(Severity::Warning, reason, message)).into()
    }

    /// Events go on the request, where people look for them.
    fn event(&self, severity: Severity, reason: &'static str, message: &str) -> Event {
        let own = (Kind::Cycle, &self.cycle.meta);
        let (kind, object) = self.request.map_or(own, |request| (Kind::Request, &request.meta));
        let message = format!("{}: {message}", self.node_name());
        Event { kind, object: object.clone(), severity, reason, message }
    }

    pub(super) fn has_changed(&self) -> bool {
        self.status != self.cycle.status
    }

    pub(super) fn write(self, pass: &mut Pass<'_>) {
        let (subject, mut actions) = (self.record(), self.guards);
        let (from, to) = (Box::new(self.cycle.status.clone()), Box::new(self.status));
        let write = ClusterCall::WriteCycleStatus { cycle: self.cycle.meta.clone(), from, to };
        actions.push(write.into());
        pass.effects.run_with_events(subject, actions, self.events);
    }
}
