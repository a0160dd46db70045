//! Emptying a node. Nothing here knows which step it serves.

pub(super) mod eviction;
mod last_checks;
mod node;
pub(super) mod overlap;
mod own_pod;
pub(super) mod policy;
pub(super) mod returning;
pub(super) mod room;
mod rounds;
pub(super) mod successors;
pub(super) mod traffic;
pub(super) mod volumes;

pub(super) use self::{
    eviction::PAUSE_BEFORE_ROUTINE,
    last_checks::{check_detached, last_checks},
    node::Drain,
    rounds::{CORDON_TAKES_HOLD, evict_pods},
};
