//! What the strategies share whose groups keep themselves at a size.

pub(super) mod binding;
pub(super) mod cover;
pub(super) mod ledger;
mod leftover;
pub(super) mod matching;
mod moves;
pub(crate) mod preflight;
pub(super) mod preview;
pub(super) mod removal;
pub(super) mod surge;
pub(crate) mod surplus;
pub(super) mod undo;
pub(crate) mod zones;
