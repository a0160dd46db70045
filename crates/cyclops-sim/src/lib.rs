//! The engine's real decisions in a seeded, in-memory world on virtual time.
//!
//! The lab shares the model of [`aws`] and the [`judge`], so each promise is checked by the same
//! code in both. This crate is internal, and is never linked into the product.

#![allow(missing_docs, reason = "internal: items are documented where the name is not enough")]

pub mod aws;
pub mod scenario;
pub mod world;

pub use cyclops_judge as judge;
