//! The promises as they hold for maintenance in place. Nodes are known by name here: bare metal has no
//! provider ID.

use std::collections::{BTreeMap, BTreeSet};

use cyclops_api::atlassian::v1::{CycleNodeRequestPhase as Phase, Step};

use super::{ending, harm};
use crate::{
    Act, Fact, Name, Timestamp,
    objects::{Cycle, Node},
    world::{KNOWN_WITHIN, World},
};

#[derive(Default)]
pub(crate) struct Maintenance {
    /// What has been done to each node, with the record and the attempt for which it was.
    acts: BTreeSet<(Name, Act, Name, u32)>,
    /// The boot ID that each node reported when a Job last rebooted it, until it is uncordoned.
    boots: BTreeMap<Name, String>,
    /// The boot ID that a record has last noted for each node. A person may delete the record.
    noted_boots: BTreeMap<Name, String>,
    /// When each pod that came to a node in maintenance was bound, by UID.
    arrivals: BTreeMap<Name, Timestamp>,
    /// Since when each node that is not Ready has been so.
    down: BTreeMap<Name, Timestamp>,
    /// The provider ID of each Node that there has been, by UID.
    instances: BTreeMap<Name, Name>,
}

impl Maintenance {
    /// The record with its node's instance in it, as the checks of replacements expect.
    pub(crate) fn complete(&self, cycle: &Cycle) -> Option<Cycle> {
        let instance = self.instances.get(&*cycle.status.in_place.as_ref()?.node_uid)?;
        let mut cycle = cycle.clone();
        cycle.status.current_node.provider_id = instance.to_string();
        Some(cycle)
    }
}

fn cycle_at<'a>(world: &'a World, node: &str) -> Option<&'a Cycle> {
    world
        .records()
        .find(|it| it.spec.node_name == node && it.status.in_place.is_some() && !it.is_done())
}

fn key(node: &Name, act: Act, cycle: &Cycle) -> (Name, Act, Name, u32) {
    (node.clone(), act, cycle.meta.uid.clone(), cycle.status.retries.unwrap_or(0))
}

pub(crate) fn apply(world: &mut World, now: Timestamp, fact: &Fact) {
    match fact {
        Fact::Maintained { node, act } => {
            let done = cycle_at(world, node).map(|cycle| key(node, *act, cycle));
            world.maintenance.acts.extend(done);
            let before = world.nodes.get(node).filter(|_| *act == Act::Reboot);
            world.maintenance.boots.extend(before.map(|it| (node.clone(), it.boot_id.clone())));
        }
        Fact::Cycle(cycle) => {
            let noted = cycle.boot_id().map(|id| (cycle.spec.node_name.as_str().into(), id.into()));
            world.maintenance.noted_boots.extend(noted);
        }
        Fact::Pod(pod) => {
            let node = pod.node.as_ref().and_then(|it| world.nodes.get(it));
            let was_bound = world.pods.get(&pod.meta.uid).is_some_and(|it| it.node.is_some());
            if !was_bound && node.is_some_and(|it| it.has_mark("maintenance")) {
                world.maintenance.arrivals.insert(pod.meta.uid.clone(), now);
            }
        }
        Fact::Node(node) => {
            let (own, name) = (&mut world.maintenance, &node.meta.name);
            own.instances.insert(node.meta.uid.clone(), node.provider_id.clone());
            if node.is_ready {
                own.down.remove(name);
            } else {
                own.down.entry(name.clone()).or_insert(now);
            }
            if !node.has_mark("maintenance") {
                own.boots.remove(name);
            }
        }
        _ => {}
    }
}

/// A Job acts on a node only in its turn, once, and when it has been drained.
pub(super) fn acts_once_on_empty_node(
    world: &World,
    fact: &Fact,
    now: Timestamp,
) -> Option<String> {
    let Fact::Maintained { node: name, act } = fact else { return None };
    let Some(cycle) = cycle_at(world, name) else {
        return Some(format!("{name} had a {act:?} while it was not being maintained"));
    };
    if world.maintenance.acts.contains(&key(name, *act, cycle)) {
        return Some(format!("{name} had a second {act:?}"));
    }
    // Whatever comes after the Job was resumed is beyond the operator's reach.
    let resumed = cycle.began(if *act == Act::Work { &Step::Working } else { &Step::Rebooting })?;
    let is_waived = world.allowed(cycle.request()).leave_pods
        && world.is_warned_in(cycle, "TerminatedUndrained", &[name]);
    let has_kubelet = !world.maintenance.down.contains_key(name) && world.nodes.contains_key(name);
    let mut pods = world.pods_on(name).filter(|pod| {
        !pod.belongs_to_node()
            && !pod.meta.labels.has("cyclops.atlassian.com/maintenance")
            && pod.meta.created.as_second() < resumed.as_second()
            && world.maintenance.arrivals.get(&pod.meta.uid).is_none_or(|at| *at < resumed)
            && !harm::has_returned(world, cycle, pod, &[name])
            && !world.is_warned_in(cycle, "OperatorStays", &[&pod.meta.to_string()])
    });
    let pod = pods.find(|pod| !is_waived && harm::holds_node(pod, has_kubelet, now))?;
    Some(format!("{name} had its {act:?} with {} on it", pod.meta))
}

/// The Node that this fact takes into maintenance.
fn taken<'a>(world: &World, fact: &'a Fact) -> Option<&'a Node> {
    let Fact::Node(node) = fact else { return None };
    let is_new = !world.nodes.get(&node.meta.name)?.has_mark("maintenance");
    (is_new && node.has_mark("maintenance")).then_some(node)
}

/// Nodes that are down count against `concurrency`, and the control plane spares one node.
pub(super) fn few_enough_down(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let node = taken(world, fact)?;
    let cycle = cycle_at(world, &node.meta.name)?;
    let (request, decided) =
        (&world.requests.get(cycle.request())?.request, cycle.began(&Step::Cordoning)?);
    let was_down = |it: &Node| {
        world
            .maintenance
            .down
            .get(&it.meta.name)
            .is_some_and(|since| *since + KNOWN_WITHIN <= decided)
    };
    // A node that is down already takes nothing away. The operator may not know that it is back.
    if !node.is_ready || world.maintenance.down.contains_key(&node.meta.name) {
        return None;
    }
    let others = || world.nodes.values().filter(|it| it.meta.uid != node.meta.uid);
    let is_quorum = |it: &Node| it.meta.labels.has("node-role.kubernetes.io/control-plane");
    let is_taken = |it: &Node| {
        cycle_at(world, &it.meta.name).is_some_and(|other| {
            it.has_mark("maintenance") && other.began(&Step::RollingBack).is_none()
        })
    };
    if let Some(other) =
        others().find(|it| is_quorum(node) && is_quorum(it) && (is_taken(it) || was_down(it)))
    {
        return Some(format!(
            "{} was taken while {} was away from the control plane",
            node.meta, other.meta
        ));
    }
    let counts = |it: &Node| was_down(it) && !request.skips(&it.meta.name);
    let away = others().filter(|it| {
        it.meta.labels.satisfy(&request.spec.selector) && (is_taken(it) || counts(it))
    });
    let (count, most) = (away.count() + 1, world.allowed(cycle.request()).draining);
    (count > most).then(|| format!("with {}, {count} nodes are away, and {most} may be", node.meta))
}

/// A node that a Job has rebooted is uncordoned only in its next boot, or at a person's word.
pub(super) fn uncordoned_in_new_boot(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let Fact::Node(node) = fact else { return None };
    let (name, old) = (&node.meta.name, world.nodes.get(&node.meta.name)?);
    let before = world.maintenance.boots.get(name).filter(|_| !node.has_mark("maintenance"))?;
    let mut records = world.records().filter(|it| it.spec.node_name == **name);
    let is_released = records.any(|it| {
        world.is_warned_in(it, "Released", &[name]) || it.began(&Step::RollingBack).is_some()
    });
    (node.boot_id == *before && old.meta.uid == node.meta.uid && !is_released)
        .then(|| format!("{name} was uncordoned before it was back from its reboot"))
}

/// Each target of a Successful request has had its Jobs, unless it has gone or was skipped.
pub(super) fn success_is_whole(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (_, request) =
        ending(world, fact).filter(|(_, it)| it.status.phase == Phase::Successful)?;
    let settings = request.spec.cycle_settings.in_place.as_ref()?;
    let cut_off = request.status.scope.as_ref()?.cut_off.as_ref()?.0;
    let mut targets = world.nodes.values().filter(|node| {
        request.asks_for(node) && node.meta.created <= cut_off && !request.skips(&node.meta.name)
    });
    targets.find_map(|node| {
        let (name, own) = (&node.meta.name, &world.maintenance);
        let has_had = |act| own.acts.iter().any(|it| it.0 == *name && it.1 == act);
        // A node that reboots by itself at the right moment needs no other reboot.
        let has_rebooted =
            has_had(Act::Reboot) || own.noted_boots.get(name).is_some_and(|id| *id != node.boot_id);
        let lack = if settings.work.is_some() && !has_had(Act::Work) {
            "has not had its work"
        } else if settings.reboot.is_some() && !has_rebooted {
            "has not been rebooted"
        } else {
            return None;
        };
        Some(format!("{} is Successful, but {name} {lack}", request.meta.name))
    })
}
