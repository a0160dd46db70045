//! A whole run from one seed: a random cluster, random requests, and random trouble.

mod aws;
mod budgets;
mod cluster;
mod guard;
mod in_place;
mod karpenter;
mod policies;
mod trouble;

use std::{num::NonZeroUsize, ops::Range, time::Duration};

use cyclops_api::atlassian::v1::CycleNodeRequestPhase;
pub use cyclops_cloud_provider::Capabilities;
use cyclops_plan::{
    model::{Name, Node},
    text,
};

use crate::world::{Endpoints, GROUP_LABEL, World};

const GROUP: &str = "workers";
const SECOND_GROUP: &str = "spot";
/// A group that the operator may not read.
const LOCKED: &str = "locked";

// The requests for those three.
const FIRST: &str = "first";
const BESIDE: &str = "beside";
const DOOMED: &str = "doomed";

/// Trouble begins within this time of the request, and faults stop at its end.
const TROUBLE: Duration = Duration::from_secs(150);

/// The time from the end of the last request until nothing may be left.
const SETTLING: Duration = Duration::from_secs(90);

/// More than this for each node, or for five, means that the engine spins.
const MOST_ACTIONS: usize = 1200;

pub struct Run {
    pub world: World,
    /// Broken promises, a request that does not end, or one that fails over passing errors.
    pub problems: Vec<String>,
}

/// What a run keeps of all that happens in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    Nothing,
    Trace,
    Transcript,
}

/// What a run does to its nodes.
#[derive(Clone, Copy)]
pub enum Kind {
    /// Requests replace them, with a provider that can do this.
    Replacing(Capabilities),
    InPlace,
    /// Other tools drain them, under the guard.
    Guarded,
}

impl Default for Kind {
    fn default() -> Self {
        Self::Replacing(Capabilities::default())
    }
}

/// Runs the seeds on every core, and returns the problems of each that has any.
pub fn run_all(seeds: Range<u64>, kind: Kind) -> Vec<(u64, Vec<String>)> {
    let mut outcomes = on_every_core(seeds, |seed| run(seed, kind, Keep::Nothing).problems);
    outcomes.retain(|(_, problems)| !problems.is_empty());
    outcomes
}

/// A digest of each seed's transcript. A change that is to alter no behaviour must alter none.
pub fn digests(seeds: Range<u64>, kind: Kind) -> Vec<(u64, String)> {
    let transcript = |seed| run(seed, kind, Keep::Transcript).world.transcript.unwrap_or_default();
    on_every_core(seeds, |seed| text::digest(&transcript(seed)))
}

fn on_every_core<T: Send>(seeds: Range<u64>, run: impl Fn(u64) -> T + Sync) -> Vec<(u64, T)> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let share = |core| {
        seeds.clone().skip(core).step_by(cores).map(|seed| (seed, run(seed))).collect::<Vec<_>>()
    };
    let mut outcomes: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|core| scope.spawn(move || share(core))).collect();
        threads
            .into_iter()
            .flat_map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    });
    outcomes.sort_by_key(|(seed, _)| *seed);
    outcomes
}

pub fn run(seed: u64, kind: Kind, keep: Keep) -> Run {
    match kind {
        Kind::Replacing(provider) => replace(seed, provider, keep),
        Kind::InPlace => in_place::run(seed, keep),
        Kind::Guarded => guard::run(seed, keep),
    }
}

fn replace(seed: u64, provider: Capabilities, keep: Keep) -> Run {
    // Karpenter gets the first request's groups, and any others stay Auto Scaling's.
    let others = if provider.can_create { Capabilities::default() } else { provider };
    let mut world = cluster::world(seed, others);
    world.trace = (keep == Keep::Trace).then(Vec::new);
    world.transcript = (keep == Keep::Transcript).then(String::new);
    let most_actions = MOST_ACTIONS * world.cluster.nodes.len().max(5);
    // In half of the runs nothing goes wrong but what time will cure, so they must succeed.
    let is_benign = world.rng.bool();
    let groups = share_out_groups(&mut world, is_benign);
    let mut spec = cluster::request(&mut world, groups);
    if provider.can_create {
        karpenter::set_up(&mut world, groups, &mut spec, is_benign);
    }
    if seed % 4 == 3 {
        spec = Endpoints::checked(spec, TROUBLE * 2);
    }
    if !is_benign {
        trouble::set_up(&mut world, &spec);
    }
    if seed % 5 == 4 {
        policies::set_up(&mut world, &mut spec, is_benign);
    }
    if seed % 3 == 2 {
        budgets::set_up(&mut world, is_benign);
    }
    // The other providers have none of these.
    if provider.can_detach {
        aws::set_up(&mut world, seed, is_benign);
    }
    trouble::unreliable_calls(&mut world);
    world.start_operator();
    world.submit(FIRST, spec);
    world.run_for(TROUBLE);
    world.run_until(TROUBLE * 2, |world| !world.is_cut_off);

    let mut problems = Vec::new();
    if !world.run_to_end() {
        let waits = world.cluster.requests.values().map(|request| &request.status.waits);
        problems.push(format!("a request does not end: {:?}", waits.collect::<Vec<_>>()));
    }
    // A stranded node's rollback outlives its request, and may end at any time.
    let done = |world: &World| world.cluster.cycles.values().filter(|it| it.is_done()).count();
    let before = done(&world);
    world.run_for(SETTLING);
    if done(&world) > before {
        world.run_for(SETTLING);
    }
    problems.extend(world.verdict().breaches.iter().map(ToString::to_string));
    problems.extend(
        (world.actions > most_actions)
            .then(|| format!("the engine took {} actions", world.actions)),
    );
    let is_stranded = world.cluster.cycles.values().any(|cycle| cycle.leftover().is_some());
    if !is_stranded {
        problems.extend(budgets::leftovers(&world));
        problems.extend(karpenter::leftovers(&world));
        // The judge excuses the marks of a stranded node, which must go once it has been mended.
        let marked = world.cluster.nodes.values().filter(|node| node.marks.owner.is_some());
        problems.extend(marked.map(|node| format!("{} keeps our marks", node.meta.name)));
    }
    for request in world.cluster.requests.values() {
        if is_benign
            && request.meta.name != DOOMED
            && request.status.phase != CycleNodeRequestPhase::Successful
        {
            problems.push(format!("passing errors failed the request: {}", request.status.message));
        }
        if !is_stranded && !request.finalizers.is_empty() {
            problems.push(format!("{} keeps its finalizer", request.meta.name));
        }
    }
    Run { world, problems }
}

/// Submits what else is asked of the other groups, and returns the groups of the first request.
fn share_out_groups(world: &mut World, is_benign: bool) -> &'static [&'static str] {
    let has_second = world.cloud.groups.contains_key(SECOND_GROUP);
    let is_joint = has_second && world.rng.bool();
    if has_second && !is_joint && world.chance(0.8) {
        let spec = cluster::request(world, &[SECOND_GROUP]);
        world.submit(BESIDE, spec);
    }
    if world.cloud.groups.contains_key(LOCKED) {
        world.cloud.locked.insert(LOCKED.to_owned());
        world.submit(DOOMED, World::spec(LOCKED, 1));
        let node = some_node_of(world, &[LOCKED]);
        world.start_unreadable_pod(&node);
        for request in [FIRST, BESIDE].into_iter().filter(|_| is_benign) {
            world.spare(request, LOCKED);
            world.spare(request, "tenant");
        }
    }
    if is_joint { &[GROUP, SECOND_GROUP] } else { &[GROUP] }
}

fn some_node(world: &mut World) -> Name {
    world.rng.choice(world.cluster.nodes.keys()).cloned().unwrap_or_default()
}

fn some_node_of(world: &mut World, groups: &[&str]) -> Name {
    let is_member =
        |node: &&Node| node.labels.get(GROUP_LABEL).is_some_and(|it| groups.contains(&it));
    let names: Vec<_> =
        world.cluster.nodes.values().filter(is_member).map(|it| &it.meta.name).collect();
    world.rng.choice(names).cloned().unwrap_or_default()
}
