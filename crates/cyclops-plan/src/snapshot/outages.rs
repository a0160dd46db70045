//! The times when the operator could not see the cluster. They count against no limit.

use std::{collections::VecDeque, time::Duration};

use crate::{Timestamp, time::TimeExt};

const REMEMBERED: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct Outages {
    ended: VecDeque<(Timestamp, Timestamp)>,
    began: Option<Timestamp>,
}

impl Outages {
    /// A new leader's. What it could not see while it stood by, the last leader may have seen.
    pub(super) fn after(away_since: Option<Timestamp>, now: Timestamp) -> Self {
        Self { ended: away_since.map(|since| (since, now)).into_iter().collect(), began: None }
    }

    pub(super) fn begin(&mut self, since: Timestamp) {
        self.began.get_or_insert(since);
    }

    pub(super) fn end(&mut self, now: Timestamp) {
        self.ended.extend(self.began.take().map(|began| (began, now)));
        if self.ended.len() > REMEMBERED {
            self.ended.pop_front();
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.began.is_some()
    }

    /// How much of the time after `since` those that have ended took.
    pub(crate) fn time_lost(&self, since: Timestamp) -> Duration {
        self.ended.iter().map(|(began, ended)| ended.elapsed_since(since.max(*began))).sum()
    }
}
