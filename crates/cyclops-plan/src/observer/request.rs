//! The request that replaces a NodeGroup's outdated nodes.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::{CycleNodeRequest, ObserverRequest, keys};

use super::{NODES_SHOWN, Settings, findings::Findings, hold::requests_of};
use crate::{
    Snapshot, Timestamp,
    model::{NodeGroup, OBSERVER},
    text,
    time::TimeExt,
};

/// Keeps a request small. The remaining nodes are left to the next request.
const MOST_NODES: usize = 2000;
const MOST_GOALS: usize = 50;
/// Leaves room for `observer-` and a suffix within the 63 characters of a request's name.
const LONGEST_GROUP_NAME: usize = 48;

pub(super) fn for_outdated(
    snapshot: &Snapshot,
    group: &NodeGroup,
    findings: &Findings<'_>,
    settings: &Settings,
    now: Timestamp,
) -> (CycleNodeRequest, ObserverRequest) {
    let due = findings.by_node().filter(|finding| !finding.difference.needs_opt_in);
    let due: Vec<_> = due.take(MOST_NODES).map(super::findings::Finding::describe).collect();
    let lines = due.iter().take(NODES_SHOWN).map(|node| format!("{}: {}", node.name, node.message));
    let rest = due.len().checked_sub(NODES_SHOWN).filter(|rest| *rest > 0);
    let reason: Vec<_> = lines.chain(rest.map(|rest| format!("and {rest} more"))).collect();

    // The name is stable until the request is seen, so a retry or a second observer makes no other.
    let earlier: String = requests_of(snapshot, group).map(|request| &*request.meta.uid).collect();
    let suffix = text::digest(&format!("{}{earlier}", group.meta.uid));
    let stem: String = group.meta.name.replace('.', "-").chars().take(LONGEST_GROUP_NAME).collect();
    let name = format!("observer-{stem}-{suffix:.5}");

    let mut request =
        group.object.to_request(reason.join("\n")).with_namespace(&settings.namespace);
    request.metadata.name = Some(name.clone());
    request.metadata.generate_name = Some(format!("observer-{stem}-"));
    request.metadata.labels =
        Some([(keys::REQUEST_NAME_LABEL.to_owned(), OBSERVER.to_owned())].into());
    request.spec.node_names = due.into_iter().map(|node| node.name).collect();
    request.spec.any_order = true;
    // A node that is scaled away meanwhile must not fail the request, which would lock the group.
    request.spec.validation_options.get_or_insert_default().skip_missing_named_nodes = true;

    let goals: BTreeSet<_> = findings.due().map(|finding| &finding.difference.wants).collect();
    let record = ObserverRequest::default().with_name(name).with_at(now.to_time());
    (request, record.with_goals(goals.into_iter().take(MOST_GOALS)))
}
