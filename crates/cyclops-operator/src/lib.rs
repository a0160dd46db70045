//! What the binaries `cyclops`, `observer` and `sentinel` share.
//!
//! This crate is internal. Its API may change in any release.

#![allow(missing_docs, reason = "internal: items are documented where the name is not enough")]
#![deny(clippy::indexing_slicing, clippy::string_slice)]

mod observer_flags;
pub mod process;
pub mod values;

pub use crate::observer_flags::ObserverFlags;
