//! Promises 5 and 6: groups and nodes are left as they were found.

use std::collections::BTreeSet;

use super::ending;
use crate::{Actor, CloudFact, Fact, Timestamp, objects::Cycle, world::World};

pub(super) fn group_restored(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (run, request) = ending(world, fact)?;
    let with_leftovers = || world.records().filter(|cycle| cycle.has_leftover());
    let has_leftover =
        with_leftovers().any(|it| it.owner() == Some(&request.meta.uid) && !it.is_done());
    if has_leftover && !request.is_stranded() {
        return Some(format!(
            "{} has left something behind, and does not say so",
            request.meta.name
        ));
    }
    let is_whole = |group: &&String| with_leftovers().all(|cycle| cycle.group() != *group);
    // A pool's repair ends beside its rollout, which answers for its own nodes when it ends.
    let is_of_another = |id: &str| {
        let cycle = world.records().find(|it| it.instance() == id && !it.has_ended());
        cycle.and_then(|it| it.owner()).is_some_and(|owner| *owner != request.meta.uid)
    };
    run.groups.iter().filter(is_whole).find_map(|group| {
        let mut outside = (world.instances.iter())
            .filter(|(_, it)| it.group == *group && !it.is_member && it.terminated_by.is_none());
        if let Some((id, _)) = outside.find(|(id, _)| !is_of_another(id)) {
            return Some(format!("{id} runs outside {group}"));
        }
        let sizes = world.groups.get(group).filter(|sizes| !sizes.was_raced)?;
        let (actual, owners) = (sizes.actual, sizes.owners);
        (actual != owners)
            .then(|| format!("{group} has the sizes {actual:?}, but its owners set {owners:?}"))
    })
}

/// Of an old node and its replacement, the Ready one is not terminated while the other is dead.
pub(super) fn ready_node_kept(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let Fact::Cloud(CloudFact::Terminating { instance: id, by: Actor::Operator }) = fact else {
        return None;
    };
    world.instances.get(id)?.up_since.filter(|since| world.is_known(*since, now))?;
    let other = match world.cycle_replacing(id) {
        // Where weights differ, no one instance stands in for another.
        Some(_) if world.instances.values().any(|it| it.weight != 1) => return None,
        Some(cycle) => cycle.replacements().next()?,
        None => world.cycle_withdrawing(id)?.instance(),
    };
    let down_since =
        world.instances.get(other).filter(|it| it.terminated_by.is_none())?.down_since?;
    world
        .is_known(down_since, now)
        .then(|| format!("{id} was Ready, and was given up for {other}, which was not"))
}

pub(super) fn marks_of_others_kept(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let Fact::Node(node) = fact else { return None };
    let old =
        world.nodes.get(&node.meta.name).filter(|_| !world.meddled.contains(&node.meta.name))?;
    let mut changes = old.shared_marks().into_iter().zip(node.shared_marks());
    let ((mark, ..), _) = changes.find(|((_, was_on, was_ours), (_, is_on, is_ours))| {
        let is_lifted_from_another = *was_on && !was_ours && !is_on;
        let is_disowned = *was_ours && !is_ours && *is_on;
        is_lifted_from_another || is_disowned
    })?;
    Some(format!("{mark} on {} changed hands, or another's was removed", node.meta))
}

pub(super) fn our_marks_removed(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (_, request) = ending(world, fact)?;
    let name = &*request.meta.name;
    if let Some(left) = world.grants.left_by(name).filter(|_| !request.is_stranded()) {
        return Some(format!("NodeDisruption {left} has not been deleted"));
    }
    // A stranded node's rollback may end while the status that reports it is on its way.
    let is_stranded =
        |it: &&Cycle| it.has_leftover() || request.reports_as_stranded(&it.spec.node_name);
    let stranded: BTreeSet<_> = (world.records().filter(is_stranded))
        .flat_map(|cycle| cycle.replacements().chain([cycle.instance()]))
        .collect();
    let node = world.nodes.values().find(|node| {
        !stranded.contains(&*node.provider_id)
            && node.meta.marked_by().is_none_or(|owner| owner == name)
            && node.marks().next().is_some()
    })?;
    Some(format!("{} still has {:?}", node.meta, node.marks().collect::<Vec<_>>()))
}
