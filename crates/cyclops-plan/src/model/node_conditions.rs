//! The conditions by which Kubernetes tells of a node's maintenance and drain. They have no owner,
//! so ours are known by their reason, and name their request in their message.

use k8s_openapi::api::core::v1::NodeCondition;
use serde_json::{Value, json};

use super::Name;
use crate::{Timestamp, time::TimeExt};

const TYPES: [&str; 4] =
    ["MaintenancePlanned", "DrainInProgress", "Drained", "MaintenanceInProgress"];
const REASON: &str = "CycleNodeRequest";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeConditions {
    /// The `namespace/name` of the request, if any condition is ours.
    pub owner: Option<Name>,
    /// In the order of the types: planned, being drained, drained, in maintenance.
    ours: [bool; 4],
    /// Those that someone else has set, and that are left to them.
    foreign: [bool; 4],
}

impl NodeConditions {
    pub(super) fn read(stored: &[NodeCondition]) -> Self {
        let found = TYPES.map(|type_| stored.iter().find(|it| it.type_ == type_));
        let is_ours = |it: &&NodeCondition| it.reason.as_deref() == Some(REASON);
        let first = found.into_iter().flatten().find(is_ours);
        Self {
            owner: first.map(|it| it.message.as_deref().unwrap_or_default().into()),
            ours: found.map(|it| it.as_ref().is_some_and(is_ours)),
            foreign: found.map(|it| it.is_some_and(|it| !is_ours(&it))),
        }
    }

    /// These conditions, with ours as `wanted` where nobody else has set them.
    pub(crate) fn with(&self, owner: &Name, mut wanted: [bool; 4]) -> Self {
        wanted.iter_mut().zip(self.foreign).for_each(|(own, is_foreign)| *own &= !is_foreign);
        Self { owner: wanted.contains(&true).then(|| owner.clone()), ours: wanted, ..*self }
    }

    /// The items of a strategic merge patch of `status.conditions`, from these to `to`.
    pub fn patch_to(&self, to: &Self, now: Timestamp) -> Vec<Value> {
        let changes = TYPES.into_iter().zip(self.ours.into_iter().zip(to.ours));
        let item = |(type_, change)| match change {
            (true, false) => Some(json!({ "type": type_, "$patch": "delete" })),
            (was, true) if !was || self.owner != to.owner => Some(json!({
                "type": type_,
                "status": "True",
                "reason": REASON,
                "message": to.owner,
                "lastHeartbeatTime": now.to_time(),
                "lastTransitionTime": now.to_time(),
            })),
            _ => None,
        };
        changes.filter_map(item).collect()
    }
}
