//! Promises 1 and 2: what stands in for a node, and how many go at once.

use std::{collections::BTreeSet, time::Duration};

use super::{disrupted, recovery};
use crate::{
    Actor, CloudFact, Fact, Timestamp,
    objects::{Cycle, Node},
    world::{Instance, World},
};

/// The longest that a call takes from its decision to the API server.
const IN_FLIGHT_FOR: Duration = Duration::from_secs(1);

pub(super) fn stands_in_first(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let id = disrupted(world, fact)?;
    // An instance that is ending already has no capacity to lose.
    let instance = world.instances.get(id).filter(|it| it.terminated_by.is_none())?;
    let (cycle, group) =
        (world.cycle_replacing(id).filter(|it| !it.is_in_place())?, &instance.group);
    if world.may_drain_first(cycle) {
        return (!world.is_warned_in(cycle, "DrainedWithoutReplacement", &[&cycle.spec.node_name]))
            .then(|| format!("{id} was drained first, with no warning of its own"));
    }
    let in_group = || world.instances.iter().filter(|(_, instance)| instance.group == *group);
    let is_credit = |id: &str| world.instances.get(id).is_some_and(|instance| instance.is_credit);
    // An eviction may be on its way while the record drops a replacement that has just been lost.
    let has_stand_in = cycle.replacements().any(is_credit)
        || instance.lost_stand_in.is_some_and(|lost| now < lost + IN_FLIGHT_FOR)
        || cycle.status.inherited
        || in_group().any(|(_, instance)| instance.weight != 1);
    // The engine's claims could be wrong, so the cloud's own count must agree with them.
    let drained: u32 = in_group()
        .filter(|(other, instance)| instance.is_drained || *other == id)
        .map(|(_, instance)| instance.weight)
        .sum();
    let added: u32 =
        in_group().filter(|(_, it)| it.is_credit).map(|(_, instance)| instance.weight).sum();
    (!has_stand_in || drained > added).then(|| {
        format!("with {id}, {drained} units of its group were drained, and it had gained {added}")
    })
}

/// A target that has no record yet, or is being rolled back, has nothing to stand in for it.
pub(super) fn drained_in_its_turn(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let id = disrupted(world, fact).filter(|_| !matches!(fact, Fact::Cloud(_)))?;
    world.requests.values().find(|run| !run.request.has_ended() && run.targets.contains(id))?;
    let has_turn = world.cycle_replacing(id).or_else(|| world.cycle_withdrawing(id)).is_some()
        || world.cycle_just_rolled_back(id, now).is_some()
        // A pod may be bound to a machine that we have terminated, and be evicted as its record ends.
        || world.instances.get(id).is_some_and(|it| it.terminated_by == Some(Actor::Operator));
    (!has_turn).then(|| format!("{id} lost a pod while it was not being replaced"))
}

/// Counts the nodes themselves, at each cordon and each eviction.
pub(super) fn nodes_at_once(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (node, is_drain) = match fact {
        Fact::Node(node)
            if node.has_our_cordon() && !world.nodes.get(&node.meta.name)?.is_cordoned =>
        {
            (&**node, false)
        }
        Fact::Evicted(_) | Fact::Deleted(_) => (world.node_of(disrupted(world, fact)?)?, true),
        _ => return None,
    };
    // A node whose instance is ending takes nothing from the cluster. Nor does the cordon of a
    // replacement that has been taken out of its group.
    let is_capacity = |node: &Node| {
        let id = &*node.provider_id;
        world.instances.get(id).is_some_and(|instance| {
            instance.terminated_by.is_none()
                && (is_drain || instance.is_member || world.cycle_withdrawing(id).is_none())
        })
    };
    let request = node.meta.marked_by().filter(|_| is_capacity(node))?;
    let counts = |other: &Node| {
        other.meta.marked_by() == Some(request)
            && other.meta.name != node.meta.name
            && is_capacity(other)
            && if is_drain {
                world.draining.contains(&other.meta.name)
            } else {
                other.has_our_cordon()
            }
    };
    let others = world.nodes.values().filter(|it| counts(it)).map(|it| &*it.provider_id);
    let mut instances: BTreeSet<_> = others.chain([&*node.provider_id]).collect();
    if is_drain && !world.draining.contains(&node.meta.name) {
        instances.extend(recovery::unrecovered(world, request));
    }
    let (count, allowed) = (instances.len(), world.allowed(request));
    let (most, what) = if is_drain {
        (allowed.draining, "being drained or recovered from")
    } else {
        (allowed.cordoned, "cordoned")
    };
    (count > most).then(|| format!("{request} has {count} nodes {what}, but allows {most}"))
}

/// Counts the instances themselves, at each launch.
pub(super) fn extra_instances(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let Fact::Cloud(CloudFact::Launched { group, weight: 1, .. }) = fact else { return None };
    let running =
        world.requests.values().filter(|run| run.request.is_admitted() && !run.request.has_ended());
    // A pool's repair runs beside its rollout, and launches nothing extra.
    let run = (running.filter(|run| run.groups.contains(group)))
        .min_by_key(|run| run.request.meta.created)?;
    let mut extra = 0;
    for (name, sizes) in world.groups.iter().filter(|(name, _)| run.groups.contains(*name)) {
        let instances = || world.instances.values().filter(|instance| instance.group == *name);
        if sizes.is_unsettled || sizes.was_raced || instances().any(|it| it.weight != 1) {
            return None;
        }
        let alive = instances().filter(|instance| instance.terminated_by.is_none()).count();
        extra += (alive + usize::from(name == group)).saturating_sub(sizes.owners.0 as usize);
    }
    let request = &run.request.meta.name;
    let most = world.allowed(request).extra_instances;
    (extra > most).then(|| format!("{request} runs {extra} extra instances, but allows {most}"))
}

/// Counts the machines that the request has claimed, less its targets that have gone.
pub(super) fn extra_claims(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let Fact::Cloud(CloudFact::Claimed { request, .. }) = fact else { return None };
    let is_alive = |instance: &Instance| instance.terminated_by.is_none();
    let claimed = world.instances.values().filter(|it| it.claimed_by.as_ref() == Some(request));
    let targets = world.requests.get(request)?.targets.iter();
    let gone =
        targets.filter(|id| world.instances.get(*id).is_some_and(|it| !is_alive(it))).count();
    let extra = (claimed.filter(|it| is_alive(it)).count() + 1).saturating_sub(gone);
    let most = world.allowed(request).extra_instances;
    (extra > most)
        .then(|| format!("{request} has claimed {extra} extra machines, but allows {most}"))
}

/// Karpenter would take away a replacement that is empty, or has only some of its pods yet.
pub(super) fn replacement_shielded(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let Fact::Node(node) = fact else { return None };
    let (name, id) = (&node.meta.name, &*node.provider_id);
    let is_lifted = world.nodes.get(name)?.has_mark("karpenter-shielded")
        && !node.has_mark("karpenter-shielded")
        && !world.meddled.contains(name);
    let instance = world.instances.get(id).filter(|it| is_lifted && it.terminated_by.is_none())?;
    let mut open = world.records().filter(|it| !it.has_ended() && it.is_held());
    let is_own = |it: &&Cycle| it.replacements().any(|new| new == id);
    let is_unrecorded = instance.claimed_by.is_some() && !world.ever_recorded.contains(id);
    let is_awaited = |it: &&Cycle| it.status.launch.is_some() && it.replacements().next().is_none();
    let cycle = open.find(|it| is_own(it) || (is_unrecorded && is_awaited(it)))?;
    Some(format!("{name} lost its shield before {} had ended", cycle.spec.node_name))
}

/// Each node that leaves its group has a record, and no node has two.
pub(super) fn records_agree(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let is_open = |cycle: &&Cycle| cycle.is_in_flight() && cycle.is_held();
    match fact {
        Fact::Cycle(cycle)
            if !cycle.has_ended() && !cycle.is_in_flight() && !cycle.is_in_place() =>
        {
            let instance = world.instances.get(cycle.instance())?;
            let name = &cycle.spec.node_name;
            (instance.terminated_by.is_none())
                .then(|| format!("{name} has given its slot back, and its instance still runs"))
        }
        Fact::Cycle(cycle) if is_open(&&**cycle) => {
            let others =
                || world.records().filter(is_open).filter(|it| it.meta.name != cycle.meta.name);
            let (node, request) = (&cycle.spec.node_name, cycle.request());
            // In place, a record that has no step waits for its node, and has not taken it.
            let has_node = |it: &Cycle| !it.is_in_place() || it.status.step.is_some();
            let is_rival = |other: &&Cycle| other.spec.node_name == *node && has_node(other);
            if let Some(rival) = others().find(is_rival).filter(|_| has_node(cycle)) {
                return Some(format!("{node} is in both {} and {request}", rival.request()));
            }
            let count = 1 + others().filter(|other| other.owner() == cycle.owner()).count();
            let most = world.requests.get(request).map(|_| world.allowed(request).in_flight)?;
            (count > most)
                .then(|| format!("{request} has {count} nodes in flight, but allows {most}"))
        }
        Fact::Cloud(CloudFact::Membership { instance, is_member: false }) => {
            let is_recorded =
                world.records().any(|it| it.instance() == instance && it.is_in_flight());
            (!is_recorded && world.cycle_withdrawing(instance).is_none())
                .then(|| format!("{instance} left its group without being in flight"))
        }
        _ => None,
    }
}
