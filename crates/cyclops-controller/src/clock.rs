use std::time::{Duration, Instant};

use cyclops_plan::Timestamp;
use k8s_openapi::jiff::SignedDuration;
use rustix::time::{ClockId, clock_gettime};

/// NTP slews the monotonic clock too, so the two part only by a step or a suspension.
const SMALLEST_STEP: Duration = Duration::from_secs(2);

/// Wall time that never steps, since plans compare the times of their own reads and writes.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    origin: Instant,
    wall_origin: Timestamp,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { origin: Instant::now(), wall_origin: Timestamp::now() }
    }

    pub(crate) fn now(self) -> Timestamp {
        self.wall_origin.checked_add(self.origin.elapsed()).unwrap_or(Timestamp::MAX)
    }

    /// Returns once the system's clock has left this one, and by how much.
    pub(crate) async fn await_step(self) -> SignedDuration {
        loop {
            tokio::time::sleep(SMALLEST_STEP / 2).await;
            // The process may be frozen between any two of these reads.
            let (earliest, system, latest) = (self.now(), Timestamp::now(), self.now());
            let step = system.duration_since(system.clamp(earliest, latest));
            if step.unsigned_abs() >= SMALLEST_STEP {
                return step;
            }
        }
    }
}

/// Unlike wall time, it does not grow when the process is throttled or waits for a core.
pub(crate) fn with_cpu_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = spent();
    let result = work();
    (result, spent().saturating_sub(before))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_step_either_way_is_noticed_and_a_steady_clock_is_not() {
        let step_of = async |hours| {
            let wall_origin = Timestamp::now() - SignedDuration::from_hours(hours);
            let clock = Clock { wall_origin, ..Clock::start() };
            let step = tokio::time::timeout(SMALLEST_STEP, clock.await_step()).await;
            step.ok().map(SignedDuration::signum)
        };
        assert_eq!(tokio::join!(step_of(1), step_of(-1), step_of(0)), (Some(1), Some(-1), None));
    }
}
