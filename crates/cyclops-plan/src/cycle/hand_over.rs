//! Taking over from the Go manager.
//!
//! It keeps its state in lists that trail the cloud, so little of them is believed. They give the
//! targets. A node that it had begun with is then like any other whose instance was left outside its
//! group: its replacement is proven again before its drain goes on.

use cyclops_api::atlassian::v1::{
    CycleNode, CycleNodeRequestPhase, CycleNodeStatusPhase, HandOver, Scope,
};

use super::{Check, Pass, targets::cycle_name};
use crate::{
    Timestamp,
    model::{Cycle, Marks, Node, Request, State},
    task::{ClusterCall, Kind, Subject},
    time::TimeExt,
};

/// The scope, with a cut-off that leaves out the replacements that the Go manager has brought in.
pub(super) fn scope(pass: &Pass<'_>, request: &Request, scope: Scope) -> Scope {
    let (snapshot, status) = (pass.snapshot, &request.status);
    let targets = status.nodes_to_terminate.iter();
    let left = targets.clone().filter_map(|target| snapshot.node_of(&target.provider_id));
    let is_forgotten = |target: &&CycleNode| {
        snapshot.node_of(&target.provider_id).is_none()
            && snapshot.cycles.get(&cycle_name(request, &target.name)).is_none()
    };
    let mut hand_over = HandOver::default();
    hand_over.replaced = targets.filter(is_forgotten).count().try_into().unwrap_or(u32::MAX);
    hand_over.failure = (status.phase == CycleNodeRequestPhase::Healing).then(|| {
        crate::text::clipped(format!("the Go manager was giving it up: {}", status.message))
    });
    let cut_off = left.map(|node| node.meta.created).max().unwrap_or(Timestamp::UNIX_EPOCH);
    let mut scope = scope.with_cut_off(cut_off.to_time());
    scope.hand_over = Some(hand_over);
    scope
}

/// The Go manager fails a node over any passing error, and undoes nothing. It gets another try.
pub(super) fn forget_failed_nodes(pass: &mut Pass<'_>, request: &Request) -> Check {
    let has_failed = |cycle: &&Cycle| {
        cycle.state() == State::New && cycle.status.phase == CycleNodeStatusPhase::Failed
    };
    let Some(failed) = pass.snapshot.cycles_of(request).find(has_failed) else { return Ok(()) };
    let subject = Subject::Cycle(failed.meta.name.clone());
    if !failed.deleting {
        let deletion = ClusterCall::Delete { kind: Kind::Cycle, object: failed.meta.clone() };
        pass.run(subject.clone(), vec![deletion.into()]);
    }
    Err(pass.waiting_for_api(&subject, format!("deleting CycleNodeStatus {}", failed.meta.name)))
}

/// The target, if the Go manager has deleted its Node and has only its instance left to terminate.
pub(super) fn read_unterminated<'a>(
    pass: &mut Pass<'_>,
    request: &'a Request,
    node: &str,
) -> Check<Option<&'a CycleNode>> {
    let mut targets =
        request.status.nodes_to_terminate.iter().filter(|_| request.was_begun_by_go());
    let Some(target) = targets.find(|target| target.name == node) else { return Ok(None) };
    let is_unterminated = pass.snapshot.node_of(&target.provider_id).is_none()
        && !target.node_group_name.is_empty()
        && !pass.read_group(&target.node_group_name)?.counts(&target.provider_id);
    Ok(is_unterminated.then_some(target))
}

/// Takes the Go manager's finalizers and shields off, once they serve nothing.
pub(super) fn collect_marks(pass: &mut Pass<'_>) {
    let snapshot = pass.snapshot;
    let taken_over = pass.cycles.iter().filter_map(|cycle| snapshot.node_of(cycle.instance()));
    let dead = snapshot.nodes_marked_by_go().filter(|node| node.deleting && !node.ready);
    let released: Vec<_> =
        taken_over.filter(|node| node.marks.owner.is_some()).chain(dead).collect();
    for node in released.into_iter().filter(|node| node.meta.unreadable.is_none()) {
        pass.set_finalizer(Kind::Node, &node.meta, &node.finalizers, false);
    }

    let mut shielded = snapshot.nodes_marked_by_go().filter(|node| node.marks.shield).peekable();
    if shielded.peek().is_none() || needs_shields(pass) {
        return;
    }
    for node in shielded {
        let to = Marks { group: node.marks.group.clone(), ..Marks::default() };
        let from = Marks { shield: true, ..to.clone() };
        let unshield =
            ClusterCall::Mark { node: node.meta.clone(), from, to, taints: Box::default() };
        pass.run(Subject::Node(node.meta.name.clone()), vec![unshield.into()]);
    }
}

/// Whether some replacement may still be waiting, empty, for the pods of an old node.
fn needs_shields(pass: &Pass<'_>) -> bool {
    let snapshot = pass.snapshot;
    let is_undrained = |cycle: &&Cycle| {
        cycle.status.inherited && !cycle.has_ended() && cycle.emptied_at().is_none()
    };
    pass.cycles.iter().any(is_undrained)
        || (snapshot.nodes_marked_by_go().any(Node::is_held_by_go)
            && snapshot.requests.iter().any(|it| it.was_begun_by_go() && !it.has_ended()))
}
