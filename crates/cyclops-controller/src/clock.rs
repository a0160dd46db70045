use std::time::{Duration, Instant};

use cyclops_plan::Timestamp;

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

    pub(crate) fn instant_of(self, time: Timestamp) -> Instant {
        let offset = Duration::try_from(time.duration_since(self.wall_origin)).unwrap_or_default();
        self.origin + offset
    }
}
