//! What keeps the observer from making a request for a NodeGroup.

use cyclops_api::atlassian::v1::{CycleNodeRequestPhase, OutdatedReason, conditions};

use super::{
    Settings,
    findings::{Finding, Findings, expiry},
};
use crate::{
    Snapshot,
    model::{Name, NodeGroup, Request},
    text,
};

pub(super) enum Hold {
    Unusable(String),
    ReportOnly,
    NotOptedIn,
    RequestRunning(Name),
    TooManyFailures(String),
    ReplacementOutdated(String),
    /// Behind this NodeGroup.
    Priority(Name),
}

pub(super) fn requests_of<'a>(
    snapshot: &'a Snapshot,
    group: &'a NodeGroup,
) -> impl Iterator<Item = &'a Request> {
    snapshot.requests.iter().filter(|it| it.is_for(&group.groups, group.selector.as_ref().ok()))
}

impl Hold {
    /// The hold on a group, if any. A priority hold depends on the other groups, so is left out.
    pub(super) fn of(
        snapshot: &Snapshot,
        group: &NodeGroup,
        findings: &Findings<'_>,
        settings: &Settings,
    ) -> Option<Self> {
        if let Err(problem) = group.cyclable() {
            return Some(Self::Unusable(problem));
        }
        if findings.nodes == 0 {
            return Some(Self::Unusable("its selector matches no node".to_owned()));
        }
        if let Some(running) = requests_of(snapshot, group).find(|request| !request.has_ended()) {
            return Some(Self::RequestRunning(running.meta.name.clone()));
        }
        if settings.report_only || group.object.spec.report_only {
            return Some(Self::ReportOnly);
        }
        let failed: Vec<_> = requests_of(snapshot, group)
            .filter(|request| request.status.phase == CycleNodeRequestPhase::Failed)
            .filter(|failed| {
                !requests_of(snapshot, group).any(|other| failed.is_made_good_by(other))
            })
            .map(|failed| &failed.meta.name)
            .collect();
        if failed.len() > group.object.spec.max_failed_cycle_node_requests.unwrap_or(0) as usize {
            return Some(Self::TooManyFailures(text::some_of(failed, ", ")));
        }
        if let Some(futile) = findings.due().find(|finding| is_futile(snapshot, group, finding)) {
            let node = futile.describe();
            return Some(Self::ReplacementOutdated(format!("{} ({})", node.name, node.message)));
        }
        (!findings.outdated.is_empty() && !findings.may_be_due()).then_some(Self::NotOptedIn)
    }

    /// Whether groups of a later priority wait for this one.
    pub(super) fn keeps_others_waiting(&self) -> bool {
        !matches!(self, Self::Unusable(_) | Self::ReportOnly | Self::NotOptedIn)
    }

    /// A condition's reason and message.
    pub(super) fn explain(&self) -> (&'static str, String) {
        match self {
            Self::Unusable(problem) => ("Unusable", problem.clone()),
            Self::ReportOnly => ("ReportOnly", "outdated nodes are only reported".to_owned()),
            Self::NotOptedIn => {
                ("NotOptedIn", "set cycleOnAnyDrift to have these nodes replaced".to_owned())
            }
            Self::RequestRunning(name) => {
                ("RequestRunning", format!("request {name} has not ended"))
            }
            Self::TooManyFailures(names) => (
                "TooManyFailures",
                format!(
                    "more requests have failed than maxFailedCycleNodeRequests allows. Delete \
                     them to go on: {names}"
                ),
            ),
            Self::ReplacementOutdated(node) => (
                "ReplacementOutdated",
                format!(
                    "a new node is outdated in the very way that the last request was to mend: \
                     {node}. Mend the cause, then replace that node with kubectl cycle"
                ),
            ),
            Self::Priority(first) => ("Priority", format!("NodeGroup {first} goes first")),
        }
    }
}

/// Whether the last request brought the node, and it lacks just what that was to bring.
fn is_futile(snapshot: &Snapshot, group: &NodeGroup, finding: &Finding<'_>) -> bool {
    let brings_nodes = group.object.spec.cycle_settings.in_place.is_none();
    let Some(last) = group.status.last_request.as_ref().filter(|_| brings_nodes) else {
        return false;
    };
    let complete =
        snapshot.requests.get(&last.name).and_then(|it| it.status.condition(conditions::COMPLETE));
    let ended = complete.filter(|it| it.status == "True").map(|it| it.last_transition_time.0);
    let created = finding.node.meta.created;
    last.at.as_ref().is_some_and(|at| created > at.0)
        && ended.is_none_or(|ended| created <= ended)
        && last.goals.contains(&finding.difference.wants)
        // Every node grows old. It is futile only if one does so before its request ends.
        && (finding.reason != OutdatedReason::Age || expiry(finding.node, group) <= ended)
}
