//! Which NodeGroups have outdated nodes, and which of them get a request now.

mod findings;
mod hold;
mod request;

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::{
    CycleNodeRequest, NodeGroupStatus, ObserverRequest, OutdatedReason, conditions,
};

pub use self::findings::{Difference, Drift};
use self::{findings::Findings, hold::Hold};
use crate::{
    Snapshot, Timestamp, condition,
    model::{Meta, Name, NodeGroup},
    text,
};

const NODES_SHOWN: usize = 100;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Where requests are made.
    pub namespace: String,
    pub daemon_set_namespaces: Vec<String>,
    pub report_only: bool,
}

/// The drift that the cloud reported for each NodeGroup, or why it reported none.
pub type Drifts = BTreeMap<Name, Result<Drift, String>>;

/// What is to be written for one NodeGroup.
#[derive(Debug)]
pub struct Survey {
    pub group: Meta,
    pub stored: NodeGroupStatus,
    pub status: NodeGroupStatus,
    /// The request to create, and the record of it that must be in the status first.
    pub request: Option<(CycleNodeRequest, ObserverRequest)>,
    pub reasons: Vec<OutdatedReason>,
    /// The NodeGroup has a running request, or too many that failed.
    pub is_locked: bool,
}

/// Whether all that a survey reads has been listed.
pub fn can_survey(snapshot: &Snapshot) -> bool {
    snapshot.nodes.is_complete()
        && snapshot.pods.is_complete()
        && snapshot.daemon_sets.is_complete()
        && snapshot.revisions.is_complete()
        && snapshot.requests.is_complete()
        && snapshot.node_groups.is_complete()
}

pub fn survey(
    snapshot: &Snapshot,
    drifts: &Drifts,
    settings: &Settings,
    now: Timestamp,
) -> Vec<Survey> {
    let examine = |group| {
        let findings = Findings::of(snapshot, group, drifts, settings, now);
        let hold = Hold::of(snapshot, group, &findings, settings);
        (group, findings, hold)
    };
    let readable = snapshot.node_groups.iter().filter(|it| it.meta.unreadable.is_none());
    let groups: Vec<_> = readable.map(examine).collect();
    let priority = |group: &NodeGroup| group.object.spec.priority.unwrap_or(0);
    let first = (groups.iter())
        .filter(|(_, findings, hold)| {
            hold.as_ref().map_or(findings.may_be_due(), Hold::keeps_others_waiting)
        })
        .map(|(group, ..)| *group)
        .min_by_key(|group| priority(group));

    let conclude = |(group, findings, hold): (&NodeGroup, Findings<'_>, Option<Hold>)| {
        let is_due = findings.due().next().is_some();
        let ahead = first.filter(|first| is_due && priority(first) < priority(group));
        let hold = hold.or(ahead.map(|first| Hold::Priority(first.meta.name.clone())));
        Survey {
            group: group.meta.clone(),
            stored: group.status.clone(),
            status: status(group, &findings, hold.as_ref(), now),
            request: (is_due && hold.is_none())
                .then(|| request::for_outdated(snapshot, group, &findings, settings, now)),
            reasons: findings.outdated.iter().map(|finding| finding.reason.clone()).collect(),
            is_locked: matches!(hold, Some(Hold::RequestRunning(_) | Hold::TooManyFailures(_))),
        }
    };
    groups.into_iter().map(conclude).collect()
}

fn status(
    group: &NodeGroup,
    findings: &Findings<'_>,
    hold: Option<&Hold>,
    now: Timestamp,
) -> NodeGroupStatus {
    let mut status = group.status.clone();
    let outdated: Vec<_> = findings.by_node().collect();
    status.num_nodes = findings.nodes.try_into().ok();
    status.num_outdated_nodes = outdated.len().try_into().ok();
    status.outdated_nodes =
        outdated.iter().take(NODES_SHOWN).map(|finding| finding.describe()).collect();

    let (holds, reason) = match (outdated.is_empty(), findings.doubts.is_empty()) {
        (false, _) => (Some(true), "NodesOutdated"),
        (true, true) => (Some(false), "UpToDate"),
        (true, false) => (None, "NotCompared"),
    };
    let count = format!("{} of {} nodes are outdated", outdated.len(), findings.nodes);
    let message = text::some_of([&count].into_iter().chain(&findings.doubts), "; ");
    condition::set(&mut status.conditions, conditions::OUTDATED, holds, (reason, &message), now);

    let (reason, message) = hold.map_or(("Free", String::new()), Hold::explain);
    let is_held = Some(hold.is_some());
    condition::set(&mut status.conditions, conditions::HELD, is_held, (reason, &message), now);
    status
}

#[cfg(test)]
mod tests;
