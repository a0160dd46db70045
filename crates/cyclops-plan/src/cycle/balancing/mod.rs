//! Load balancers that send to nodes. None is left without a healthy target, a replacement takes over
//! in each, and an instance ends only once each has let go of it.
//!
//! Where the health of targets cannot be read, a node is taken to join or to leave within a set time.

mod balancer;
mod handover;
mod last_target;

pub(super) use self::{
    balancer::{describe, sources},
    handover::{
        Departure, check_deregistered, check_drained, check_pod, check_registered, healthy_in,
        set_delay, waiting_time,
    },
    last_target::{Exit, Hold, check_not_last, read_only_target},
};
