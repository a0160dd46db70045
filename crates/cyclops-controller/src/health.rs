//! What the probes answer. The engine's thread reports here, so a probe never waits for it.

use std::{
    convert::Infallible,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use crate::{cache::Cache, watch::Needs};

const REPORT_EVERY: Duration = Duration::from_millis(200);
const LONGEST_STALL: Duration = Duration::from_mins(1);
/// A cluster of 5,000 nodes is listed in a minute or two.
const LONGEST_LIST: Duration = Duration::from_mins(15);

#[derive(Default)]
pub struct Health(Mutex<State>);

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Starting,
    StandingBy,
    Leading {
        reported: Instant,
        /// Since when some kind has not been listed, so that nothing is decided.
        listing_since: Option<Instant>,
    },
}

impl Health {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn stand_by(&self) {
        *self.state() = State::StandingBy;
    }

    /// Run it on the engine's thread.
    pub(crate) async fn follow(&self, cache: &Cache, needs: Needs) -> Infallible {
        loop {
            let has_listed = needs.are_met(&cache.lock());
            self.report(has_listed, Instant::now());
            sleep(REPORT_EVERY).await;
        }
    }

    fn report(&self, has_listed: bool, now: Instant) {
        let mut state = self.state();
        let since = match *state {
            State::Leading { listing_since: Some(since), .. } => since,
            _ => now,
        };
        *state = State::Leading { reported: now, listing_since: (!has_listed).then_some(since) };
    }

    /// A replica is ready when it could take over, and a leader once it has listed everything.
    pub(crate) fn is_ready(&self) -> bool {
        matches!(*self.state(), State::StandingBy | State::Leading { listing_since: None, .. })
    }

    /// Why the process should be restarted, if it should.
    pub(crate) fn failure(&self, now: Instant) -> Option<&'static str> {
        let State::Leading { reported, listing_since } = *self.state() else { return None };
        if now > reported + LONGEST_STALL {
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
    fn a_leader_is_unhealthy_once_it_stalls_or_cannot_list() {
        let (health, start) = (Health::default(), Instant::now());
        let after = |minutes| start + Duration::from_mins(minutes);
        health.stand_by();
        assert_eq!((health.is_ready(), health.failure(after(60))), (true, None));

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
