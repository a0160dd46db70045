//! Only one process acts at a time, be it ours or a Go manager.

mod lease;
mod lock;

use std::{future::pending, time::Duration};

use cyclops_plan::Timestamp;
use tokio::{sync::watch, time::Instant};

pub(crate) use self::lock::NAME as LOCK_NAME;
pub use self::{lease::Candidate, lock::Lock};

const RETRY: Duration = Duration::from_secs(2);

/// The leader must stop acting at once.
#[derive(Debug, thiserror::Error)]
pub enum LeadershipLost {
    #[error("the Lease could not be renewed within {:?}", lease::RENEW_DEADLINE)]
    Lease,
    #[error("the ConfigMap {LOCK_NAME} has been taken by {0}")]
    Lock(String),
}

/// The time in which this process may act. The default is from now on, and for ever.
#[derive(Clone, Default)]
pub struct Term {
    start: Option<watch::Receiver<Option<Start>>>,
    ends: Option<watch::Receiver<Instant>>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Start {
    /// When the leader before this one last renewed its Lease.
    pub(crate) vacant_since: Option<Timestamp>,
}

impl Term {
    #[cfg(test)]
    pub(crate) fn until(ends: watch::Receiver<Instant>) -> Self {
        Self { ends: Some(ends), start: None }
    }

    #[cfg(test)]
    pub(crate) fn starting(start: watch::Receiver<Option<Start>>) -> Self {
        Self { start: Some(start), ends: None }
    }

    pub(crate) fn has_started(&self) -> bool {
        self.start.as_ref().is_none_or(|start| start.borrow().is_some())
    }

    /// Returns once this process holds its Leases and the lock.
    pub(crate) async fn await_start(&self) -> Start {
        let Some(mut start) = self.start.clone() else { return Start::default() };
        let start = start.wait_for(Option::is_some).await.ok().and_then(|start| *start);
        match start {
            Some(start) => start,
            None => pending().await,
        }
    }

    /// Never returns once the term has ended. A process that wakes from a freeze runs the tasks that
    /// were due before it notices, so each asks before each call.
    pub(crate) async fn confirm(&self) {
        if self.ends.as_ref().is_some_and(|ends| Instant::now() >= *ends.borrow()) {
            pending::<()>().await;
        }
    }
}

impl Candidate {
    /// Runs the work at once, so that it can prepare. Its term starts with the Lease and then the
    /// lock, and it is dropped if either is lost.
    pub async fn lead<T>(
        &mut self,
        lock: Option<Lock>,
        work: impl AsyncFnOnce(Term) -> T,
    ) -> Result<T, LeadershipLost> {
        let (announce, start) = watch::channel(None);
        let work = work(Term { start: Some(start), ends: Some(self.term_ends()) });
        let leadership = async {
            let start = self.win().await;
            let locked = async {
                if let Some(lock) = &lock {
                    lock.acquire().await;
                }
                announce.send_replace(Some(start));
                match &lock {
                    Some(lock) => lock.keep().await,
                    None => pending().await,
                }
            };
            tokio::select! {
                biased;
                lost = self.renew() => lost,
                lost = locked => lost,
            }
        };
        tokio::select! {
            biased;
            lost = leadership => Err(lost),
            done = work => Ok(done),
        }
    }
}
