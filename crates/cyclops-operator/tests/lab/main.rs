//! The real binary against a real control plane. Each test starts a lab of its own.

#![cfg(test)]

mod bad_input;
mod crashes;
mod draining;
mod process;
mod replacing;
mod rollback;
mod stateful;
mod support;
