//! What the engine keeps during one pass, and how it says that it must wait.

use std::time::Duration;

use cyclops_api::atlassian::v1::{Wait, WaitReason, keys};

use super::{
    cloud_reads::WantedReads,
    frozen::Frozen,
    node::{Charges, Newcomers},
};
use crate::{
    Settings, Snapshot, Timestamp,
    record::{Cycle, Meta, Name, Request},
    snapshot::Call,
    task::{ClusterCall, FailureKind, Kind, Subject},
    text,
    time::TimeExt,
};

/// After downtime, a limit that ran out meanwhile gets this long before it fails anything.
const GRACE_AFTER_START: Duration = Duration::from_mins(1);

pub(super) type Pass<'a> = crate::pass::Pass<'a, Engine<'a>>;

pub(super) struct Engine<'a> {
    pub(super) settings: &'a Settings,
    /// The cycles that have work left, oldest first.
    pub(super) cycles: Vec<&'a Cycle>,
    /// The cycles whose failure keeps their requests from starting more.
    pub(super) halting: Vec<&'a Cycle>,
    /// The one that is being worked on, whose pauses stop the clock of each limit.
    pub(super) request: Option<&'a Request>,
    /// The name of the request for which the cloud is being read, which may itself have gone.
    pub(super) reader: Name,
    pub(super) wanted: WantedReads,
    pub(super) frozen: Frozen<'a>,
    pub(super) charges: Charges<'a>,
    pub(super) newcomers: Newcomers<'a>,
}

/// Why nothing more can be done now.
#[derive(Debug)]
pub(super) struct Waiting {
    pub(super) reason: WaitReason,
    pub(super) message: String,
    /// For a call that should be answered in a moment, which is not worth a write to the status.
    pub(super) is_brief: bool,
    /// For what every drain waits for, which is worth a write only if it goes on for long.
    pub(super) is_routine: bool,
}

impl Waiting {
    pub(super) fn new(reason: WaitReason, message: impl Into<String>) -> Self {
        Self { reason, message: text::clipped(message.into()), is_brief: false, is_routine: false }
    }

    #[must_use]
    pub(super) fn briefly(self) -> Self {
        Self { is_brief: true, ..self }
    }

    /// Whether it is the API server or the cloud that keeps us waiting, which fails nothing.
    pub(super) fn is_passing(&self) -> bool {
        matches!(self.reason, WaitReason::Cloud | WaitReason::ApiServer)
    }

    /// A wait goes on for as long as its reason stays the same.
    pub(super) fn after(self, previous: Option<&Wait>, now: Timestamp) -> Wait {
        if let Some(previous) = previous.filter(|_| self.is_brief) {
            return previous.clone();
        }
        let since =
            previous.filter(|wait| wait.reason == self.reason).and_then(|wait| wait.since.clone());
        Wait::default()
            .with_reason(self.reason)
            .with_message(self.message)
            .with_since(since.unwrap_or(now.to_time()))
    }
}

impl<'a> Pass<'a> {
    pub(super) fn of_engine(seen: &'a Snapshot, settings: &'a Settings, now: Timestamp) -> Self {
        let mut cycles: Vec<_> = seen.open_cycles().filter(|cycle| !cycle.is_done()).collect();
        cycles.sort_by_key(|cycle| (cycle.meta.created, &cycle.meta.name));
        let engine = Engine {
            settings,
            cycles,
            halting: Vec::new(),
            request: None,
            reader: Name::new(),
            wanted: WantedReads::default(),
            frozen: Frozen::of(seen),
            charges: Charges::of(seen, now),
            newcomers: Newcomers::default(),
        };
        Self::new(seen, now, engine)
    }

    /// Those of its cycles that have work left.
    pub(super) fn cycles_of(&self, request: &Request) -> impl Iterator<Item = &'a Cycle> {
        self.cycles.iter().copied().filter(|cycle| cycle.owner.as_ref() == Some(&request.meta.uid))
    }

    /// Adds or removes our finalizer. Returns whether it is as wanted already.
    pub(super) fn hold(
        &mut self,
        kind: Kind,
        object: &Meta,
        finalizers: &[String],
        wanted: bool,
    ) -> bool {
        if finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER) == wanted {
            return true;
        }
        let others = finalizers.iter().filter(|finalizer| *finalizer != keys::FINALIZER).cloned();
        let finalizers = others.chain(wanted.then(|| keys::FINALIZER.to_owned())).collect();
        self.run(
            kind.subject(object.name.clone()),
            vec![ClusterCall::SetFinalizers { kind, object: object.clone(), finalizers }.into()],
        );
        false
    }

    /// For limits whose end fails something. Pauses and outages stop their clock.
    pub(super) fn has_expired(&mut self, since: Timestamp, limit: Duration) -> bool {
        let paused =
            self.request.map(|request| request.time_paused(since, self.now)).unwrap_or_default();
        let end = since
            .plus(limit)
            .plus(paused)
            .plus(self.seen.outages.time_lost(since))
            .max(self.seen.started.plus(limit.min(GRACE_AFTER_START)));
        let is_stopped = self.request.is_some_and(Request::is_paused) || self.seen.outages.is_on();
        !is_stopped && self.has_come(end)
    }

    /// Why the subject's last task was refused, if that was at `since` or later.
    pub(super) fn refusal(&self, subject: &Subject, since: Timestamp) -> Option<&'a str> {
        let failure =
            self.seen.calls.get(subject).filter(|call| call.ended >= since)?.failure.as_ref()?;
        (failure.kind == FailureKind::Refused).then_some(&failure.message)
    }

    /// A wait for a call of ours, which shows how the last attempt failed.
    pub(super) fn waiting_for(
        &self,
        subject: &Subject,
        reason: WaitReason,
        doing: impl Into<String>,
    ) -> Waiting {
        match self.seen.calls.get(subject).and_then(Call::failure_to_show) {
            Some(failure) => {
                let is_refused =
                    reason == WaitReason::ApiServer && failure.kind == FailureKind::Refused;
                Waiting::new(
                    if is_refused { WaitReason::Refused } else { reason },
                    format!("{}: {}", doing.into(), failure.message),
                )
            }
            None => Waiting::new(reason, doing).briefly(),
        }
    }
}
