//! What a stored entry says of its `/prepare`. Criteo's entry has only a flag and a reason, so the
//! start of the reason is part of the stored format, and this is the only code that reads it.

use crate::model::Entry;

pub(super) const CANNOT_PREPARE: &str = "cannot prepare disruption: ";
/// Follows [`CANNOT_PREPARE`] if the hook may have acted. The hook's own words always come later.
pub(super) const NO_ANSWER: &str = "no answer";
pub(super) const INTENT: &str = "cannot prepare disruption: no answer yet";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Preparation {
    Unasked,
    /// Stored before the call.
    Intended,
    Unanswered,
    Refused,
    Accepted,
}

impl Preparation {
    pub(super) fn of(entry: &Entry) -> Self {
        match entry.reason.strip_prefix(CANNOT_PREPARE) {
            _ if entry.preparing => Self::Accepted,
            _ if entry.reason == INTENT => Self::Intended,
            Some(cause) if cause.starts_with(NO_ANSWER) => Self::Unanswered,
            Some(_) => Self::Refused,
            None => Self::Unasked,
        }
    }
}

/// Whether the application has prepared for the disruption, or may have.
pub(crate) fn is_owed_terminate(entry: &Entry) -> bool {
    !matches!(Preparation::of(entry), Preparation::Unasked | Preparation::Refused)
}

pub fn is_from_v2_hook(entry: &Entry) -> bool {
    Preparation::of(entry) != Preparation::Unasked
}
