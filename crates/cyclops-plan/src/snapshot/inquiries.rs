//! The last answer to each inquiry, or why there is none.

use std::{collections::BTreeMap, time::Duration};

use crate::{Timestamp, inquiry::Answer, task::Failure, time::TimeExt};

/// A node's protection is read when its request is admitted, and its turn may come hours later.
const KEPT_FOR: Duration = Duration::from_hours(12);

#[derive(Debug, Default)]
pub(crate) struct Inquiries(BTreeMap<String, Reply>);

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) answer: Result<Answer, Failure>,
    /// When the inquiry was made. For a failure, when the first of those in a row came.
    pub(crate) asked: Timestamp,
    pub(crate) ended: Timestamp,
}

impl Inquiries {
    pub(crate) fn get(&self, topic: &str) -> Option<&Reply> {
        self.0.get(topic)
    }

    pub(super) fn answer(
        &mut self,
        topic: String,
        answer: Answer,
        asked: Timestamp,
        now: Timestamp,
    ) {
        if !self.0.contains_key(&topic) {
            self.0.retain(|_, reply| now < reply.ended.plus(KEPT_FOR));
        }
        self.0.insert(topic, Reply { answer: Ok(answer), asked, ended: now });
    }

    /// A failure from before a long silence does not make this one lasting.
    pub(super) fn fail(&mut self, topic: String, failure: Failure, now: Timestamp) {
        let is_in_row = |last: &&Reply| {
            last.answer.is_err() && now < last.ended.plus(super::CALLS_REMEMBERED_FOR)
        };
        let asked = self.0.get(&topic).filter(is_in_row).map_or(now, |last| last.asked);
        self.0.insert(topic, Reply { answer: Err(failure), asked, ended: now });
    }
}
