//! One check for each policy. Like a promise's, it sees a fact and the world just before it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cyclops_api::atlassian::v1::{CycleNodeStatusPhase, Step};

use crate::{
    Fact, Name, Promise, Timestamp,
    objects::{Cycle, Node, Request},
    promises::{Check, ending},
    world::World,
};

/// The time from a decision to the write that follows it.
const IN_TRANSIT: Duration = Duration::from_secs(2);

pub(crate) const CHECKS: [(Promise, Check); 6] = [
    (Promise::Pause, pause),
    (Promise::Schedule, schedule),
    (Promise::Canary, canary),
    (Promise::Topology, topology),
    (Promise::Overlap, overlap),
    (Promise::Cap, cap),
];

#[derive(Default)]
pub(crate) struct Policies {
    cap: Option<usize>,
    /// The Deployments that are owed an overlap, as `namespace/name`.
    overlapping: BTreeSet<Name>,
    /// Since when each request has been paused or cancelled.
    stopped: BTreeMap<Name, Timestamp>,
    /// When each node was done, by request.
    replaced: BTreeMap<Name, Vec<Timestamp>>,
    /// Each node's value of the topology key, kept after the node is gone.
    domains: BTreeMap<String, String>,
    /// The released pods whose ReplicaSet has had another one Ready.
    covered: BTreeSet<Name>,
}

fn is_replaced(cycle: &Cycle) -> bool {
    cycle.status.phase == CycleNodeStatusPhase::Successful
        && cycle.began(&Step::Terminating).or(cycle.began(&Step::Verifying)).is_some()
}

fn domain_of<'a>(world: &'a World, cycle: &Cycle) -> Option<&'a str> {
    let key = cycle.spec.cycle_settings.topology_key.as_ref()?;
    world.nodes.get(&*cycle.spec.node_name)?.meta.labels.get(key)
}

pub(crate) fn apply(world: &mut World, now: Timestamp, fact: &Fact) {
    match fact {
        Fact::Cap(cap) => world.policies.cap = Some(*cap),
        Fact::Deployment(it) if it.is_owed_overlap => {
            world.policies.overlapping.insert(it.meta.to_string().into());
        }
        Fact::Deployment(it) => drop(world.policies.overlapping.remove(&*it.meta.to_string())),
        Fact::DeploymentGone(key) => drop(world.policies.overlapping.remove(key)),
        Fact::Request(request) if request.is_paused_or_cancelled() => {
            world.policies.stopped.entry(request.meta.name.clone()).or_insert(now);
        }
        Fact::Request(request) => {
            world.policies.stopped.remove(&request.meta.name);
        }
        Fact::Cycle(cycle) => {
            let domain =
                domain_of(world, cycle).map(|it| (cycle.spec.node_name.clone(), it.to_owned()));
            world.policies.domains.extend(domain);
            if is_replaced(cycle)
                && !world.cycles.get(&cycle.meta.name).is_some_and(|it| is_replaced(it))
            {
                world
                    .policies
                    .replaced
                    .entry(cycle.request().into())
                    .or_default()
                    .extend(cycle.began(&Step::Done));
            }
        }
        Fact::Pod(pod) if !world.policies.overlapping.is_empty() => {
            let pods = || world.pods.values().filter(|it| it.meta.uid != pod.meta.uid).chain([pod]);
            let has_ready = |set| pods().any(|it| it.is_available() && it.is_owned_by(set));
            let covered = pods().filter(|it| it.released_from().is_some_and(has_ready));
            world.policies.covered.extend(covered.map(|it| it.meta.uid.clone()));
        }
        _ => {}
    }
}

/// The record that this fact creates, with its request.
fn started<'a>(world: &'a World, fact: &'a Fact) -> Option<(&'a Cycle, &'a Request)> {
    let Fact::Cycle(cycle) = fact else { return None };
    let is_new = !world.cycles.contains_key(&cycle.meta.name) && cycle.is_held();
    Some((cycle, &world.requests.get(cycle.request()).filter(|_| is_new)?.request))
}

/// The record that this fact creates, or with which it decides a node's cordon or drain.
fn touched<'a>(world: &'a World, fact: &'a Fact) -> Option<(&'a Cycle, &'a Request)> {
    let Fact::Cycle(cycle) = fact else { return None };
    let Some(old) = world.cycles.get(&cycle.meta.name) else { return started(world, fact) };
    let enters = |step| cycle.began(step).is_some() && old.began(step).is_none();
    let request = &world.requests.get(cycle.request())?.request;
    (enters(&Step::Waiting) || enters(&Step::Cordoning)).then_some((cycle, request))
}

fn siblings<'a>(world: &'a World, cycle: &'a Cycle) -> impl Iterator<Item = &'a Cycle> {
    world.records().filter(|other| other.owner() == cycle.owner())
}

fn pause(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let (cycle, request) = touched(world, fact)?;
    let since = world.policies.stopped.get(&request.meta.name)?;
    world
        .is_known(*since + IN_TRANSIT, now)
        .then(|| format!("{} was touched although its request was stopped", cycle.spec.node_name))
}

fn schedule(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let (cycle, request) = touched(world, fact)?;
    let opening = request.spec.cycle_settings.schedule.as_ref()?.next_opening(now - IN_TRANSIT)?;
    let is_overridden = request.overrides_schedule()
        && world.is_warned(&request.meta.uid, "ScheduleOverridden", &[]);
    (opening > now && !is_overridden)
        .then(|| format!("{} was touched before {opening}", cycle.spec.node_name))
}

fn canary(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let (cycle, request) = started(world, fact)?;
    let canary = request.spec.cycle_settings.canary.as_ref()?;
    let ahead = siblings(world, cycle).filter(|it| !it.has_ended() || is_replaced(it)).count();
    let last_done = world
        .policies
        .replaced
        .get(cycle.request())
        .and_then(|it| it.get(canary.nodes as usize - 1));
    let has_soaked =
        last_done.zip(canary.soak.to_std()).is_some_and(|(done, soak)| *done + soak <= now);
    (ahead >= canary.nodes as usize && !has_soaked)
        .then(|| format!("{} was started before the soak had ended", cycle.spec.node_name))
}

fn topology(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (cycle, request) = started(world, fact)?;
    let own = world
        .nodes
        .get(&*cycle.spec.node_name)?
        .meta
        .labels
        .get(request.spec.cycle_settings.topology_key.as_ref()?)?;
    let domain = |other: &Cycle| {
        world.policies.domains.get(&other.spec.node_name).map(String::as_str).or_else(|| {
            world
                .nodes
                .get(&*other.spec.node_name)?
                .meta
                .labels
                .get(request.spec.cycle_settings.topology_key.as_ref()?)
        })
    };
    let other = siblings(world, cycle)
        .find(|other| !other.has_ended() && domain(other).is_some_and(|it| it != own))?;
    Some(format!(
        "{} was started while {} was in flight elsewhere",
        cycle.spec.node_name, other.spec.node_name
    ))
}

fn cap(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (cycle, _) = started(world, fact)?;
    let in_flight = world.cycles.values().filter(|it| !it.has_ended()).count();
    (in_flight >= world.policies.cap?)
        .then(|| format!("{} was started beside {in_flight} others", cycle.spec.node_name))
}

fn overlap(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    if let Some((_, request)) = ending(world, fact) {
        let left = world.pods.values().find(|pod| {
            pod.released_from().is_some()
                && pod.meta.deleted.is_none()
                && pod.meta.marked_by() == Some(&request.meta.name)
        })?;
        let is_still_leaving = world.node_under(&left.meta.uid).is_some_and(Node::is_being_emptied);
        return (!is_still_leaving)
            .then(|| format!("{} was left out of its ReplicaSet", left.meta));
    }
    let Fact::Evicted(uid) = fact else { return None };
    let pod = world.pods.get(uid).filter(|pod| world.is_available(pod) && !pod.has_claims)?;
    let is_uncovered = if pod.released_from().is_some() {
        !world.policies.covered.contains(uid)
    } else {
        let hash = pod.meta.labels.get("pod-template-hash")?;
        let name = pod.owner()?.name.strip_suffix(hash)?.strip_suffix('-')?;
        // The operator may not have seen a new pod turn Ready yet.
        let is_settled =
            world.requests.values().all(|run| pod.meta.created < run.request.meta.created);
        world.policies.overlapping.contains(&*format!("{}/{name}", pod.meta.namespace))
            && is_settled
            && world.node_under(uid).is_some()
    };
    is_uncovered.then(|| format!("{} was evicted before a second pod was Ready", pod.meta))
}
