//! Maintenance in place: the Jobs that patch and reboot a node, and when a node may be taken down.

pub(super) mod availability;
mod blueprint;
pub(super) mod jobs;
pub(super) mod templates;
