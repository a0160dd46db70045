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

/// How long this process may act. The default is for ever.
#[derive(Clone, Default)]
pub struct Term {
    ends: Option<watch::Receiver<Instant>>,
    vacant_since: Option<Timestamp>,
}

impl Term {
    #[cfg(test)]
    pub(crate) fn until(ends: watch::Receiver<Instant>) -> Self {
        Self { ends: Some(ends), vacant_since: None }
    }

    /// When the leader before this one last renewed its Lease.
    pub(crate) fn vacant_since(&self) -> Option<Timestamp> {
        self.vacant_since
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
    /// Starts the work once it has the Lease and then the lock, and drops it if it loses either.
    pub async fn lead<T>(
        &mut self,
        lock: Option<Lock>,
        work: impl AsyncFnOnce(Term) -> T,
    ) -> Result<T, LeadershipLost> {
        self.win().await;
        let work = work(self.term());
        let locked = async {
            let Some(lock) = lock else { return Ok(work.await) };
            lock.acquire().await;
            tokio::select! {
                biased;
                lost = lock.keep() => Err(lost),
                done = work => Ok(done),
            }
        };
        tokio::select! {
            biased;
            lost = self.renew() => Err(lost),
            outcome = locked => outcome,
        }
    }
}
