//! A request's next status, and when it is worth writing.

use std::time::Duration;

use cyclops_api::atlassian::v1::{
    CycleNodeRequestPhase as Phase, CycleNodeRequestStatus, FailureReason, Wait, conditions,
};

use crate::{
    Timestamp, condition,
    cycle::{Pass, Waiting},
    model::Request,
    task::{ClusterCall, Event, Kind, Severity, Subject},
    text,
    time::TimeExt,
};

/// Progress that no decision depends on is written at most this often.
const PAUSE_BETWEEN_REPORTS: Duration = Duration::from_secs(2);

/// A node's steps come in bursts, as when it ends and the next one starts. One write tells them all.
const BURST: Duration = Duration::from_secs(1);

/// A shield that goes up is no news by itself, and waits this long for some to go with.
const PAUSE_FOR_SHIELDS: Duration = Duration::from_mins(1);

const WAITS_SHOWN: usize = 20;

pub(super) struct Report<'a> {
    pub(super) request: &'a Request,
    pub(super) status: CycleNodeRequestStatus,
    /// Stored before the status is, for the use of an override.
    announcements: Vec<Event>,
    events: Vec<Event>,
    now: Timestamp,
}

impl<'a> Report<'a> {
    pub(super) fn new(request: &'a Request, now: Timestamp) -> Self {
        let status = request.status.clone();
        Self { request, status, announcements: Vec::new(), events: Vec::new(), now }
    }

    pub(super) fn set_condition(&mut self, type_: &str, holds: bool, reason: &str, message: &str) {
        let conditions = &mut self.status.conditions;
        condition::set(conditions, type_, Some(holds), (reason, message), self.now);
    }

    pub(super) fn progress(&mut self, phase: Phase, message: &str) {
        self.set_condition(conditions::PROGRESSING, !phase.is_terminal(), phase.as_str(), message);
        self.set_condition(conditions::COMPLETE, phase == Phase::Successful, phase.as_str(), "");
        if phase.is_terminal() {
            self.status.next_opening = None;
        }
        self.status.phase = phase;
    }

    pub(super) fn fail(&mut self, reason: &FailureReason, cause: &str, progress: &str) {
        self.progress(Phase::Failed, progress);
        self.set_condition(conditions::FAILED, true, reason.as_str(), cause);
        self.status.message = text::clipped(cause.to_owned());
        self.show_waits(Vec::new());
        self.warn("Failed", cause.to_owned());
    }

    pub(super) fn show_waits(&mut self, mut waits: Vec<Wait>) {
        let omitted = waits.len().checked_sub(WAITS_SHOWN).filter(|omitted| *omitted > 0);
        self.status.waits_omitted = omitted.and_then(|omitted| omitted.try_into().ok());
        waits.truncate(WAITS_SHOWN);
        self.status.waits = waits;
    }

    /// The stored wait of the request as a whole.
    pub(super) fn own_wait(&self) -> Option<&'a Wait> {
        self.request.status.waits.iter().find(|wait| wait.node.is_none())
    }

    pub(super) fn continued(&self, waiting: Waiting) -> Wait {
        waiting.after(self.own_wait(), self.now)
    }

    pub(super) fn emit(&mut self, reason: &'static str, message: impl Into<String>) {
        self.events.push(self.event(Severity::Normal, reason, message.into()));
    }

    pub(super) fn warn(&mut self, reason: &'static str, message: String) {
        self.events.push(self.event(Severity::Warning, reason, message));
    }

    pub(super) fn announce(&mut self, reason: &'static str, message: String) {
        self.announcements.push(self.event(Severity::Warning, reason, message));
    }

    fn event(&self, severity: Severity, reason: &'static str, message: String) -> Event {
        Event { kind: Kind::Request, object: self.request.meta.clone(), severity, reason, message }
    }

    pub(super) fn has_changed(&self) -> bool {
        self.status != self.request.status
    }

    fn check_due(&self, pass: &mut Pass<'_>, subject: &Subject) -> bool {
        let calls = &pass.snapshot.calls;
        let written = calls.get(subject).map(|call| call.ended);
        let records =
            pass.cycles_of(self.request).map(|cycle| Subject::Cycle(cycle.meta.name.clone()));
        let subjects = records.chain([Subject::Starts(self.request.meta.name.clone())]);
        let news = subjects.filter_map(|it| calls.get(&it)).filter(|call| call.failure.is_none());
        let news = news.map(|call| call.ended).filter(|ended| Some(*ended) > written);
        let burst_ends = news.min().map(|first| first.plus(BURST));

        let mut but_for_shields = self.status.clone();
        but_for_shields.annotated_nodes.clone_from(&self.request.status.annotated_nodes);
        let is_news = but_for_shields != self.request.status;
        let pause = if is_news { PAUSE_BETWEEN_REPORTS } else { PAUSE_FOR_SHIELDS };
        burst_ends.is_none_or(|end| pass.set_timer(end).has_fired())
            && pass.effects.set_cooldown(subject, pause).has_fired()
    }

    pub(super) fn write(self, pass: &mut Pass<'_>) {
        let (from, to) = (&self.request.status, &self.status);
        let subject = Subject::Request(self.request.meta.name.clone());
        let is_urgent = !self.events.is_empty()
            || !self.announcements.is_empty()
            || from.scope != to.scope
            || from.message != to.message;
        // Each write would hold up the next start, and the start will change the status anyway.
        let is_starting = pass.effects.is_running(&Subject::Starts(self.request.meta.name.clone()));
        if self.has_changed() && !is_starting && (is_urgent || self.check_due(pass, &subject)) {
            let write = ClusterCall::WriteRequestStatus {
                request: self.request.meta.clone(),
                from: Box::new(from.clone()),
                to: Box::new(self.status),
            }
            .into();
            let announcements =
                self.announcements.into_iter().map(|it| ClusterCall::Announce(it).into());
            let actions = announcements.chain([write]).collect();
            pass.effects.run_with_events(subject, actions, self.events);
        }
    }
}
