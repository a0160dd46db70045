//! Comparisons with the real thing, on clusters that are generated from seeds.

mod applications;
pub mod case;
pub mod drain;
mod imitations;
pub mod scheduler;
mod specs;
mod webhook;
