//! The step of each state. A step returns how it has ended, and never names the next state.

mod clearance;
pub(super) mod draining;
pub(super) mod halted;
pub(super) mod maintaining;
pub(super) mod proving;
pub(super) mod rollback;
mod room;
pub(super) mod start;
pub(super) mod terminating;
pub(super) mod waiting;
