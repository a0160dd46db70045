//! What the probes answer. The engine's thread reports here, so a probe never waits for it.

use std::{
    convert::Infallible,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep};

const REPORT_EVERY: Duration = Duration::from_millis(200);
const LONGEST_STALL: Duration = Duration::from_mins(1);
/// A cluster of 5,000 nodes is listed in a minute or two.
const LONGEST_LIST: Duration = Duration::from_mins(15);

/// `None` until the engine has started.
#[derive(Default)]
pub struct Health(Mutex<Option<Report>>);

#[derive(Clone, Copy)]
struct Report {
    at: Instant,
    /// Since when some kind has not been listed, so that nothing could be decided.
    listing_since: Option<Instant>,
}

impl Health {
    fn last(&self) -> MutexGuard<'_, Option<Report>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Run it on the engine's thread.
    pub(crate) async fn follow(&self, has_listed: impl Fn() -> bool) -> Infallible {
        loop {
            self.report(has_listed(), Instant::now());
            sleep(REPORT_EVERY).await;
        }
    }

    fn report(&self, has_listed: bool, now: Instant) {
        let mut last = self.last();
        let since = last.and_then(|report| report.listing_since).unwrap_or(now);
        *last = Some(Report { at: now, listing_since: (!has_listed).then_some(since) });
    }

    /// A standby too is ready only once it has listed, so that a rollout keeps a warm cache.
    pub(crate) fn is_ready(&self) -> bool {
        self.last().is_some_and(|report| report.listing_since.is_none())
    }

    /// Why the process should be restarted, if it should.
    pub(crate) fn failure(&self, now: Instant) -> Option<&'static str> {
        let Report { at, listing_since } = (*self.last())?;
        if now > at + LONGEST_STALL {
            return Some("the engine has not run for a minute");
        }
        let is_blind = listing_since.is_some_and(|since| now > since + LONGEST_LIST);
        is_blind.then_some("the cluster has not been listed for 15 minutes")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_is_unhealthy_once_it_stalls_or_cannot_list() {
        let (health, start) = (Health::default(), Instant::now());
        let after = |minutes| start + Duration::from_mins(minutes);
        assert_eq!((health.is_ready(), health.failure(after(60))), (false, None));

        health.report(true, start);
        assert_eq!(health.failure(after(1)), None);
        assert!(health.failure(after(2)).unwrap().contains("has not run"));

        (2..=17).for_each(|minute| health.report(false, after(minute)));
        assert_eq!((health.is_ready(), health.failure(after(17))), (false, None));
        assert!(health.failure(after(18)).unwrap().contains("not been listed"));
        health.report(true, after(18));
        assert_eq!((health.is_ready(), health.failure(after(18))), (true, None));
    }
}
