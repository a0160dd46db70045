//! The `atlassian.com` API group: requests to replace nodes, and their records.

pub mod v1;
