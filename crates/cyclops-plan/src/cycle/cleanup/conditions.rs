//! The conditions that tell other tools of a node's planned maintenance and its drain.

use std::collections::BTreeMap;

use super::{Unsettled, marks::WantedMarks};
use crate::{
    Timestamp,
    cycle::Pass,
    model::{Course, Cycle, Marking, Node, NodeConditions, State},
    task::{ClusterCall, Subject},
};

/// Thousands of targets get their conditions in the background, so that the nodes in flight never wait.
const PLANNED_AT_ONCE: usize = 4;

const NONE: [bool; 4] = [false; 4];
const PLANNED: [bool; 4] = [true, false, false, false];

/// Planned, being drained, drained, and in maintenance.
fn of_cycle(cycle: &Cycle) -> [bool; 4] {
    let meaning = cycle.meaning();
    let is_drained = meaning.marks == Marking::PostDrain;
    [
        cycle.state() == State::New || meaning.course == Course::Reversible,
        meaning.marks == Marking::Excluded,
        is_drained,
        is_drained && meaning.course == Course::Committed,
    ]
}

pub(super) fn publish<'a>(
    pass: &mut Pass<'a>,
    running: &[WantedMarks<'a>],
    unsettled: &mut Unsettled,
) {
    if !pass.settings.publishes_conditions {
        return;
    }
    let snapshot = pass.snapshot;
    // By node name: the conditions, and whether a cycle wants them.
    let mut wanted: BTreeMap<&str, (&Node, NodeConditions, bool)> = BTreeMap::new();
    let mut want = |node: &'a Node, owner, conditions, is_urgent| {
        let conditions = node.conditions.with(owner, conditions);
        if conditions == node.conditions {
            wanted.remove(&*node.meta.name);
        } else {
            wanted.insert(&node.meta.name, (node, conditions, is_urgent));
        }
    };
    for node in snapshot.nodes_with_conditions() {
        node.conditions.owner.iter().for_each(|owner| want(node, owner, NONE, false));
    }
    let owners: Vec<_> = running.iter().map(|it| pass.owner_named(&it.request.meta.name)).collect();
    for (wishes, owner) in running.iter().zip(&owners) {
        wishes.planned.iter().for_each(|node| want(node, owner, PLANNED, false));
    }
    let owners: Vec<_> = pass.cycles.iter().map(|it| pass.owner_named(&it.request)).collect();
    for (cycle, owner) in pass.cycles.iter().zip(&owners) {
        let is_new = cycle.state() == State::New;
        let node = if is_new {
            snapshot.nodes.get(&cycle.spec.node_name)
        } else {
            snapshot.node_for(cycle)
        };
        if let Some(node) = node.filter(|_| !is_new || snapshot.owner_of(cycle).is_some()) {
            want(node, owner, of_cycle(cycle), true);
        }
    }

    let open =
        snapshot.calls.open().filter(|(subject, _)| matches!(subject, Subject::Conditions(_)));
    let mut under_way = open.count();
    for (node, to, is_urgent) in wanted.into_values() {
        let (name, from) = (&node.meta.name, &node.conditions);
        let mut owners = from.owner.iter().chain(&to.owner);
        if node.meta.unreadable.is_some()
            || owners.any(|it| !pass.is_ours(it) || pass.frozen.has_owner(it))
        {
            continue;
        }
        let subject = Subject::Conditions(name.clone());
        // The conditions are only signals, so a refusal holds no request.
        if let Some(owner) =
            from.owner.as_ref().filter(|_| pass.refusal(&subject, Timestamp::MIN).is_none())
        {
            unsettled.note(owner, || {
                pass.waiting_for_api(&subject, format!("updating the conditions of {name}"))
            });
        }
        // A write of ours to the Node would fail over the new version.
        if (is_urgent || under_way < PLANNED_AT_ONCE) && !pass.is_busy(&Subject::Node(name.clone()))
        {
            let call = ClusterCall::SetConditions {
                node: node.meta.clone(),
                items: from.patch_to(&to, pass.now),
            };
            under_way += usize::from(pass.run(subject, vec![call.into()]));
        }
    }
}
