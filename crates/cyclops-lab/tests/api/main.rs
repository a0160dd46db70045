//! `cyclops-api` with a real API server as the judge.

#![cfg(test)]

mod definitions;
mod examples;
mod machines;
mod properties;
mod scheduler;
