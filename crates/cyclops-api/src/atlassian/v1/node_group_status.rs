use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use crate::wire::{apply, object, open_enum, schema};

/// What the observer last found.
#[apply(object)]
pub struct NodeGroupStatus {
    /// Outdated, and Held.
    #[schemars(transform = schema::keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// How many nodes the selector matches.
    pub num_nodes: Option<i64>,
    /// How many of them are outdated.
    pub num_outdated_nodes: Option<i64>,
    /// The first 100 of those.
    pub outdated_nodes: Vec<OutdatedNode>,
    /// The observer's last request, recorded before it is made.
    pub last_request: Option<ObserverRequest>,
}

impl NodeGroupStatus {
    /// The condition of this type, if there is one. [`conditions`](super::conditions) has the types.
    pub fn condition(&self, r#type: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == r#type)
    }
}

open_enum! {
    /// The sort of thing that makes a node outdated.
    pub enum OutdatedReason {
        /// Its cloud group would now launch something else.
        Cloud = "Cloud",
        /// It runs an old pod of a DaemonSet with the OnDelete strategy.
        DaemonSet = "DaemonSet",
        /// It is older than `maxNodeAge`.
        Age = "Age",
        /// It has a label or an annotation of `maintainWhen`.
        Marked = "Marked",
        /// It reports another version than `cycleSettings.inPlace.expect`.
        Version = "Version",
        /// It expires within `replaceBeforeExpiry`.
        Expiry = "Expiry",
    }
}

/// A node that is outdated, and why.
#[apply(object)]
pub struct OutdatedNode {
    /// The node's name.
    pub name: String,
    /// Cloud, DaemonSet, Age, Marked, Version or Expiry.
    pub reason: OutdatedReason,
    /// What it has, and what it should have.
    pub message: String,
    /// It is not replaced for this unless `cycleOnAnyDrift` is set.
    pub needs_opt_in: bool,
}

/// A request that the observer decided on.
#[apply(object)]
pub struct ObserverRequest {
    /// The request's name.
    pub name: String,
    /// When it was decided on.
    pub at: Option<Time>,
    /// What its nodes lacked. If a later node lacks the same, replacing nodes does not help, and the
    /// observer stops.
    pub goals: Vec<String>,
}
