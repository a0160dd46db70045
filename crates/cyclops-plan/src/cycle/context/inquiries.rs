//! Inquiries are made while something waits for their answers, and given up when the cloud has none.

use std::time::Duration;

use super::{Check, Pass};
use crate::{
    Timestamp,
    inquiry::{Answer, Inquiry},
    snapshot::Reply,
    task::{Action, CloudRead, Failure, FailureKind, Subject},
    time::TimeExt,
};

/// An inquiry that has been given up is made again this often, in case it has been allowed since.
const RETRIED_AFTER: Duration = Duration::from_mins(1);

/// The answer, or why the cloud gives none.
pub(crate) type Answered<'a> = Result<&'a Answer, &'a str>;

/// Which answers will do.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    /// The inquiry was made then or later.
    pub(crate) since: Timestamp,
    /// The answer came no longer ago than this.
    pub(crate) age: Duration,
}

impl Freshness {
    pub(crate) const fn within(age: Duration) -> Self {
        Self { since: Timestamp::MIN, age }
    }
}

/// How long an inquiry may fail like this. Without the health of targets a node waits for minutes,
/// while the others only warn earlier of what would show anyway.
fn patience(inquiry: &Inquiry, failure: &Failure) -> Duration {
    match (&failure.kind, inquiry) {
        (FailureKind::Refused, _) => Duration::ZERO,
        (FailureKind::Throttled, _) => Duration::from_mins(5),
        (_, Inquiry::TargetGroups { .. } | Inquiry::Targets { .. }) => Duration::from_mins(1),
        _ => Duration::from_secs(2),
    }
}

impl<'a> Pass<'a> {
    pub(crate) fn inquire(&mut self, inquiry: &Inquiry, fresh: Freshness) -> Check<Answered<'a>> {
        let topic = inquiry.topic();
        let subject = Subject::Inquiry(topic.clone());
        let ask = |pass: &mut Self| {
            let read = CloudRead::Inquiry { inquiry: inquiry.clone(), since: pass.now };
            pass.run(subject.clone(), vec![Action::Read(read)]);
        };
        // A time from the API server's clock may be ahead of ours.
        let since = Some(fresh.since).filter(|since| *since <= self.now).unwrap_or_default();
        let reply = self.snapshot.inquiries.get(&topic);
        let is_forgotten = |it: &&Reply| self.now >= it.ended.plus(RETRIED_AFTER * 2);
        if let Some(reply) = reply.filter(|it| it.answer.is_ok() || !is_forgotten(it)) {
            match &reply.answer {
                Ok(answer) if reply.asked >= since => {
                    if !self.set_timer(reply.ended.plus(fresh.age)).has_fired() {
                        return Ok(Ok(answer));
                    }
                }
                Err(failure) if reply.ended >= reply.asked.plus(patience(inquiry, failure)) => {
                    if self.set_timer(reply.ended.plus(RETRIED_AFTER)).has_fired() {
                        ask(self);
                    }
                    return Ok(Err(&failure.message));
                }
                Ok(_) | Err(_) => {}
            }
        }
        ask(self);
        Err(self.waiting_for_cloud(&subject, format!("reading {topic}")))
    }
}
