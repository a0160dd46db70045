//! Whether what is new can take over: a replacement, and the pods that a drain has displaced.

pub(super) mod checks;
pub(super) mod proof;
pub(super) mod recovery;
