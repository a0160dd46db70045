//! What one pass of a planner has decided so far: its tasks, and when to plan again.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    Snapshot, Timestamp,
    snapshot::Call,
    task::{Action, Event, Plan, Subject, Task},
    time::TimeExt,
};

pub(crate) struct Effects<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) now: Timestamp,
    plan: Plan,
    planned: BTreeSet<Subject>,
}

/// A timer that has been set. Until it has fired, the next pass comes no later than it does.
#[derive(Clone, Copy)]
pub(crate) enum Timer {
    Fired,
    Pending,
}

impl Timer {
    pub(crate) fn has_fired(self) -> bool {
        matches!(self, Self::Fired)
    }
}

impl<'a> Effects<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        Self { snapshot, now, plan: Plan::default(), planned: BTreeSet::new() }
    }

    pub(crate) fn into_plan(self) -> Plan {
        self.plan
    }

    /// Reads back each object whose last write may or may not have landed.
    pub(crate) fn resolve_unknown_outcomes(&mut self) {
        for (subject, call) in self.snapshot.calls.open() {
            if let Some(reread) = call.read_back.as_deref().filter(|_| !call.is_running)
                && self.set_backoff(subject).has_fired()
            {
                self.push(subject.clone(), vec![reread.clone()], Vec::new());
            }
        }
    }

    /// The number of tasks so far.
    pub(crate) fn planned(&self) -> usize {
        self.plan.tasks.len()
    }

    /// Whether a task for this subject is running, or is part of this plan.
    pub(crate) fn is_running(&self, subject: &Subject) -> bool {
        self.snapshot.calls.get(subject).is_some_and(|call| call.is_running)
            || self.planned.contains(subject)
    }

    /// Whether a task for this subject is running, is part of this plan, or has an unknown outcome.
    pub(crate) fn is_busy(&self, subject: &Subject) -> bool {
        self.snapshot.calls.is_busy(subject) || self.planned.contains(subject)
    }

    /// Plans a task, unless its subject is busy or backing off. Returns whether it has.
    pub(crate) fn run(&mut self, subject: Subject, actions: Vec<Action>) -> bool {
        self.run_with_events(subject, actions, Vec::new())
    }

    pub(crate) fn run_with_events(
        &mut self,
        subject: Subject,
        actions: Vec<Action>,
        events: Vec<Event>,
    ) -> bool {
        let may_run = !self.is_busy(&subject) && self.set_backoff(&subject).has_fired();
        if may_run {
            self.push(subject, actions, events);
        }
        may_run
    }

    fn push(&mut self, subject: Subject, actions: Vec<Action>, events: Vec<Event>) {
        self.planned.insert(subject.clone());
        self.plan.tasks.push(Task { subject, actions, events });
    }

    pub(crate) fn set_timer(&mut self, at: Timestamp) -> Timer {
        if at <= self.now {
            return Timer::Fired;
        }
        self.plan.wake_at = Some(self.plan.wake_at.map_or(at, |earlier| earlier.min(at)));
        Timer::Pending
    }

    /// Sets a timer for when the subject may be retried after a failure.
    pub(crate) fn set_backoff(&mut self, subject: &Subject) -> Timer {
        let retry_at = self.snapshot.calls.get(subject).and_then(Call::retry_at);
        retry_at.map_or(Timer::Fired, |retry_at| self.set_timer(retry_at))
    }

    /// Sets a timer for `pause` after the end of the subject's last task.
    pub(crate) fn set_cooldown(&mut self, subject: &Subject, pause: Duration) -> Timer {
        let call = self.snapshot.calls.get(subject);
        call.map_or(Timer::Fired, |call| self.set_timer(call.ended.plus(pause)))
    }
}
