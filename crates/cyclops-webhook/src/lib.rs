//! Validating admission for our kinds. It only tells users early what the operator would refuse
//! later, so nothing relies on it.
//!
//! This crate is internal. Its API may change in any release.

#![deny(clippy::indexing_slicing, clippy::string_slice)]

mod certificate;
mod review;
mod server;

pub use crate::{certificate::Source, server::serve};
