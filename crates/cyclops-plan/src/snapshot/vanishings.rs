//! When each custom resource that lately lost its last pod did so.

use std::{collections::BTreeMap, time::Duration};

use crate::{Timestamp, model::Name, time::TimeExt};

/// An operator that has made no pod at all in this time is not going to.
pub(crate) const OWNER_REACTS_WITHIN: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub(crate) struct Vanishings {
    by_owner: BTreeMap<Name, Timestamp>,
    next_pruning: Timestamp,
}

impl Vanishings {
    pub(super) fn note(&mut self, owner: Name, now: Timestamp) {
        if now >= self.next_pruning {
            self.by_owner.retain(|_, vanished| now < vanished.plus(OWNER_REACTS_WITHIN));
            self.next_pruning = now.plus(OWNER_REACTS_WITHIN);
        }
        self.by_owner.insert(owner, now);
    }

    pub(crate) fn of(&self, owner: &str) -> Option<Timestamp> {
        self.by_owner.get(owner).copied()
    }
}
