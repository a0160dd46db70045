//! The `cyclops.atlassian.com` API group: the kinds that are Cyclops's own.

pub mod v1alpha1;
