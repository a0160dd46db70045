use std::time::{Duration, Instant};

use cyclops_plan::Timestamp;
use rustix::time::{ClockId, clock_gettime};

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
}

/// Unlike wall time, it does not grow when the process is throttled or waits for a core.
pub(crate) fn with_cpu_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let spent = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = spent();
    let result = work();
    (result, spent().saturating_sub(before))
}
