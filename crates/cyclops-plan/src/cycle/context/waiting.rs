use cyclops_api::atlassian::v1::{Wait, WaitReason};

use crate::{Timestamp, text, time::TimeExt};

/// A value, or the reason to wait for it.
pub(crate) type Check<T = ()> = Result<T, Waiting>;

/// Why nothing more can be done now.
#[derive(Debug)]
pub(crate) struct Waiting {
    pub(crate) reason: WaitReason,
    pub(crate) message: String,
    /// A call should be answered in a moment, so the wait is not worth a write to the status.
    pub(crate) is_brief: bool,
    /// Every drain has this wait, so it is worth a write only if it goes on for long.
    pub(crate) is_routine: bool,
}

impl Waiting {
    pub(crate) fn new(reason: WaitReason, message: impl Into<String>) -> Self {
        Self { reason, message: text::clipped(message.into()), is_brief: false, is_routine: false }
    }

    #[must_use]
    pub(crate) fn briefly(self) -> Self {
        Self { is_brief: true, ..self }
    }

    /// Whether it is the API server or the cloud that keeps us waiting, which fails nothing.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self.reason, WaitReason::Cloud | WaitReason::ApiServer)
    }

    /// The wait to store. It keeps its start for as long as its reason stays the same.
    pub(crate) fn after(self, previous: Option<&Wait>, now: Timestamp) -> Wait {
        if let Some(previous) = previous.filter(|_| self.is_brief) {
            return previous.clone();
        }
        let since = previous.filter(|it| it.reason == self.reason).and_then(|it| it.since.clone());
        let wait = Wait::default().with_reason(self.reason).with_message(self.message);
        wait.with_since(since.unwrap_or(now.to_time()))
    }
}
