//! Whether what is new can take over: a replacement, a rebooted node, and the pods that a drain has displaced.

pub(super) mod checks;
pub(super) mod comeback;
pub(super) mod proof;
pub(super) mod recovery;
