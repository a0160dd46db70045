//! The `nodedisruption.criteo.com` API group: budgets with which applications say when a node may
//! be disturbed.

pub mod v1alpha1;
