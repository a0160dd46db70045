//! All that the engine reads in one pass.

use std::time::Duration;

use cyclops_api::atlassian::v1::WaitReason;

use super::{frozen::Frozen, waiting::Waiting};
use crate::{
    Settings, Snapshot, Timestamp,
    model::{Cycle, Name, Request},
    snapshot::Call,
    task::{FailureKind, Subject},
    time::TimeExt,
};

/// After downtime, a limit that ran out meanwhile gets this long before it fails anything.
const GRACE_AFTER_START: Duration = Duration::from_mins(1);

pub(crate) struct View<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Timestamp,
    /// The cycles that have work left, oldest first.
    pub(crate) cycles: Vec<&'a Cycle>,
    /// The cycles whose failure keeps their requests from starting more.
    pub(crate) halting: Vec<&'a Cycle>,
    pub(crate) frozen: Frozen<'a>,
    /// The request that is being worked on, whose pauses stop the clock of each limit.
    pub(crate) request: Option<&'a Request>,
    /// The name of the request for which the cloud is being read, which may itself have gone.
    pub(crate) reader: Name,
}

impl<'a> View<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, settings: &'a Settings, now: Timestamp) -> Self {
        let mut cycles: Vec<_> = snapshot.open_cycles().filter(|it| !it.is_done()).collect();
        cycles.sort_by_key(|cycle| (cycle.meta.created, &cycle.meta.name));
        let (halting, frozen, reader) = (Vec::new(), Frozen::of(snapshot), Name::new());
        Self { snapshot, settings, now, cycles, halting, frozen, request: None, reader }
    }

    /// The request's cycles that have work left.
    pub(crate) fn cycles_of(&self, request: &Request) -> impl Iterator<Item = &'a Cycle> {
        self.cycles.iter().copied().filter(|cycle| cycle.owner.as_ref() == Some(&request.meta.uid))
    }

    /// The group's cycles that have work left.
    pub(crate) fn cycles_in(&self, group: &str) -> impl Iterator<Item = &'a Cycle> {
        self.cycles.iter().copied().filter(move |cycle| cycle.group() == group)
    }

    /// The `namespace/name` by which marks and grants name a request.
    pub(crate) fn owner_named(&self, request: &str) -> Name {
        format!("{}/{request}", self.settings.namespace).into()
    }

    /// Whether such an owner is in our namespace. Another operator may serve another.
    pub(crate) fn is_ours(&self, owner: &str) -> bool {
        owner.strip_prefix(&self.settings.namespace).is_some_and(|rest| rest.starts_with('/'))
    }

    /// When a limit runs out. `None` while a pause or an outage stops its clock.
    pub(super) fn deadline(&self, since: Timestamp, limit: Duration) -> Option<Timestamp> {
        let Snapshot { outages, started, .. } = self.snapshot;
        let paused = self.request.map(|it| it.time_paused(since, self.now)).unwrap_or_default();
        let end = since.plus(limit).plus(paused).plus(outages.time_lost(since));
        let is_stopped = self.request.is_some_and(Request::is_paused) || outages.is_on();
        (!is_stopped).then(|| end.max(started.plus(limit.min(GRACE_AFTER_START))))
    }

    /// Why the subject's last task was refused, if that was at `since` or later.
    pub(crate) fn refusal(&self, subject: &Subject, since: Timestamp) -> Option<&'a str> {
        let call = self.snapshot.calls.get(subject).filter(|call| call.ended >= since)?;
        Some(&call.failure.as_ref().filter(|it| it.kind == FailureKind::Refused)?.message)
    }

    /// A wait for a call to the API server, which shows how the last attempt failed.
    pub(crate) fn waiting_for_api(&self, subject: &Subject, doing: impl Into<String>) -> Waiting {
        let is_refused =
            self.snapshot.calls.failure(subject).is_some_and(|it| it.kind == FailureKind::Refused);
        let reason = if is_refused { WaitReason::Refused } else { WaitReason::ApiServer };
        self.waiting_for(subject, reason, doing.into())
    }

    /// A wait for a call to the provider, which shows how the last attempt failed.
    pub(crate) fn waiting_for_cloud(&self, subject: &Subject, doing: impl Into<String>) -> Waiting {
        self.waiting_for(subject, WaitReason::Cloud, doing.into())
    }

    fn waiting_for(&self, subject: &Subject, reason: WaitReason, doing: String) -> Waiting {
        match self.snapshot.calls.get(subject).and_then(Call::failure_to_show) {
            Some(failure) => Waiting::new(reason, format!("{doing}: {}", failure.message)),
            None => Waiting::new(reason, doing).briefly(),
        }
    }
}
