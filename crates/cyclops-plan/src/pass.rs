//! One pass of a controller: what it sees, and what it has decided so far.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
    time::Duration,
};

use crate::{
    Snapshot, Timestamp,
    task::{Action, Event, Plan, Subject, Task},
    time::TimeExt,
};

/// It dereferences to the controller's own state.
pub(crate) struct Pass<'a, State> {
    pub(crate) seen: &'a Snapshot,
    pub(crate) now: Timestamp,
    state: State,
    plan: Plan,
    planned: BTreeSet<Subject>,
}

impl<State> Deref for Pass<'_, State> {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl<State> DerefMut for Pass<'_, State> {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl<'a, State> Pass<'a, State> {
    pub(crate) fn new(seen: &'a Snapshot, now: Timestamp, state: State) -> Self {
        Self { seen, now, state, plan: Plan::default(), planned: BTreeSet::new() }
    }

    pub(crate) fn into_plan(self) -> Plan {
        self.plan
    }

    /// Reads back each object whose last write may or may not have landed.
    pub(crate) fn settle_doubts(&mut self) {
        for (subject, call) in self.seen.calls.open() {
            if let Some(reread) = call.doubt.as_ref().filter(|_| !call.is_running)
                && call.retry_at().is_none_or(|retry_at| self.has_come(retry_at))
            {
                self.push(subject.clone(), vec![reread.clone()], Vec::new());
            }
        }
    }

    /// Whether a task for this subject is running, or part of this plan.
    pub(crate) fn is_running(&self, subject: &Subject) -> bool {
        self.seen.calls.get(subject).is_some_and(|call| call.is_running)
            || self.planned.contains(subject)
    }

    /// The same, or in doubt.
    pub(crate) fn is_busy(&self, subject: &Subject) -> bool {
        self.seen.calls.is_busy(subject) || self.planned.contains(subject)
    }

    /// Whether the subject is neither busy nor backing off.
    pub(crate) fn may_run(&mut self, subject: &Subject) -> bool {
        let retry_at = self.seen.calls.get(subject).and_then(crate::snapshot::Call::retry_at);
        !self.is_busy(subject) && retry_at.is_none_or(|retry_at| self.has_come(retry_at))
    }

    /// Plans a task, unless its subject is busy or backing off. A later pass will ask again.
    pub(crate) fn run(&mut self, subject: Subject, actions: Vec<Action>) -> bool {
        self.run_and_tell(subject, actions, Vec::new())
    }

    pub(crate) fn run_and_tell(
        &mut self,
        subject: Subject,
        actions: Vec<Action>,
        events: Vec<Event>,
    ) -> bool {
        let may_run = self.may_run(&subject);
        if may_run {
            self.push(subject, actions, events);
        }
        may_run
    }

    fn push(&mut self, subject: Subject, actions: Vec<Action>, events: Vec<Event>) {
        self.planned.insert(subject.clone());
        self.plan.tasks.push(Task { subject, actions, events });
    }

    /// If it has not, the next pass comes no later than then.
    pub(crate) fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        time <= self.now
    }

    /// Whether the subject's last task ended at least `pause` ago.
    pub(crate) fn has_rested(&mut self, subject: &Subject, pause: Duration) -> bool {
        self.seen.calls.get(subject).is_none_or(|call| self.has_come(call.ended.plus(pause)))
    }
}
