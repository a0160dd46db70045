//! The marks on nodes follow from the recorded steps, and from nothing else. So one rule puts them
//! on, takes them off, and collects those whose owner is gone.

use std::collections::{BTreeMap, BTreeSet};

use cyclops_api::atlassian::v1::{Replacement, Step};

use super::pass::Pass;
use crate::{
    record::{Cycle, Marks, Name, Node},
    task::{ClusterCall, Subject},
};

/// By request name: the nodes whose marks are not yet as they should be.
pub(super) type Unsettled = BTreeMap<String, BTreeSet<Name>>;

pub(super) fn plan(pass: &mut Pass<'_>) -> Unsettled {
    let prefix = format!("{}/", pass.settings.namespace);
    let mut wanted: BTreeMap<&str, (&Node, Marks)> = BTreeMap::new();
    for node in pass.seen.marked_nodes() {
        // Another operator may serve another namespace.
        if node.marks.owner.as_ref().is_some_and(|owner| owner.starts_with(&prefix)) {
            wanted.insert(&node.meta.name, (node, on_unowned_node(pass, node)));
        }
    }
    // Oldest first, so a request that has taken over a stranded instance has the last word.
    for cycle in &pass.cycles {
        let replacements = cycle.status.replacements.iter();
        let instances =
            replacements.map(|new| (new.provider_id.as_str(), on_replacement(pass, cycle, new)));
        for (instance, marks) in instances.chain([(cycle.instance(), on_old_node(cycle))]) {
            if let Some(node) = pass.seen.node_of(instance).filter(|_| marks != Marks::default()) {
                let owner = Some(format!("{prefix}{}", cycle.request).into());
                wanted.insert(&node.meta.name, (node, Marks { owner, ..marks }));
            }
        }
    }

    let mut unsettled = Unsettled::new();
    for (node, wanted) in wanted.into_values() {
        let to = Marks {
            cordon: wanted.cordon && (node.marks.cordon || !node.unschedulable),
            shield: wanted.shield && (node.marks.shield || !node.scale_down_disabled),
            exclusion: wanted.exclusion && (node.marks.exclusion || !node.is_excluded),
            ..wanted
        };
        let was_undone = (to.cordon && !node.unschedulable)
            || (to.exclusion && !node.is_excluded)
            || (to.shield && !node.scale_down_disabled);
        let subject = Subject::Node(node.meta.name.clone());
        if to != node.marks || was_undone || pass.is_busy(&subject) {
            for owner in [&node.marks.owner, &to.owner].into_iter().flatten() {
                let request = owner.strip_prefix(&prefix).unwrap_or(owner);
                unsettled.entry(request.to_owned()).or_default().insert(node.meta.name.clone());
            }
            pass.run(
                subject,
                vec![
                    ClusterCall::Mark { node: node.meta.clone(), from: node.marks.clone(), to }
                        .into(),
                ],
            );
        }
    }
    unsettled
}

/// If the record is lost while the instance is outside its group, the node's mark is all that says
/// where it belongs. That one stays, for a later request to find.
fn on_unowned_node(pass: &mut Pass<'_>, node: &Node) -> Marks {
    let has_record = || pass.seen.cycles.iter().any(|cycle| *cycle.instance() == *node.provider_id);
    let Some(name) = node.marks.group.as_ref().filter(|_| node.ready && !has_record()) else {
        return Marks::default();
    };
    let kept = Marks { group: Some(name.clone()), ..Marks::default() };
    match pass.group(name) {
        Ok(group) if group.members.contains_key(&*node.provider_id) => Marks::default(),
        Ok(_) => kept,
        Err(_) => Marks { owner: node.marks.owner.clone(), ..kept },
    }
}

fn on_old_node(cycle: &Cycle) -> Marks {
    let Some(step) = &cycle.status.step else { return Marks::default() };
    let exclusion = matches!(step, Step::Draining | Step::Terminating);
    let has_waited = cycle.began(&Step::Waiting).is_some()
        && matches!(step, Step::Waiting | Step::Surging | Step::Proving);
    let leaving = exclusion || has_waited || *step == Step::Cordoning;
    let may_be_outside = !matches!(step, Step::Replacing | Step::Recovering);
    let group = Some(cycle.group().to_owned()).filter(|group| may_be_outside && !group.is_empty());
    Marks { group, leaving, cordon: leaving, exclusion, ..Marks::default() }
}

fn on_replacement(pass: &Pass<'_>, cycle: &Cycle, replacement: &Replacement) -> Marks {
    let is_next =
        cycle.is_at(&Step::DrainingSurplus) && super::node::claimed(cycle) == Some(replacement);
    // It stays closed between its drain and its termination.
    let leaving = is_next || replacement.withdrawn || replacement.drained;
    let shield = !cycle.is_undoing() && wants_shields(pass, cycle);
    Marks { leaving, cordon: leaving, exclusion: leaving, shield, ..Marks::default() }
}

fn wants_shields(pass: &Pass<'_>, cycle: &Cycle) -> bool {
    let scope = pass.seen.owner_of(cycle).and_then(|request| request.status.scope.as_ref());
    let mut node_groups = pass.seen.node_groups.iter();
    !node_groups.any(|group| {
        !group.wants_shields && scope.is_some_and(|scope| scope.groups == group.groups)
    })
}
