//! A whole run from one seed: a random cluster, a random request, and random trouble.

mod budgets;
mod policies;

use std::{num::NonZeroUsize, ops::Range, time::Duration};

use cyclops_api::atlassian::v1::{
    CycleMethod, CycleNodeRequestPhase, CycleNodeRequestSpec, SurgeStrategy,
};
use cyclops_plan::record::{Cycle, Name};

use crate::{
    aws::{Actor, Group, Machine},
    world::{App, Endpoints, Faults, Storage, World},
};

const GROUP: &str = "workers";
const FIRST: &str = "first";

/// Trouble begins within this time of the request, and faults stop at its end.
const TROUBLE: Duration = Duration::from_secs(150);

/// More than this means that the engine spins.
const MOST_ACTIONS: usize = 6000;

pub struct Run {
    pub world: World,
    /// Broken promises, a request that does not end, or one that fails over passing errors.
    pub problems: Vec<String>,
}

/// Runs the seeds on every core, and returns the problems of each that has any.
pub fn run_all(seeds: Range<u64>) -> Vec<(u64, Vec<String>)> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let share = |core| {
        let outcomes =
            seeds.clone().skip(core).step_by(cores).map(|seed| (seed, run(seed, false).problems));
        outcomes.filter(|(_, problems)| !problems.is_empty()).collect::<Vec<_>>()
    };
    let mut failed: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|core| scope.spawn(move || share(core))).collect();
        threads
            .into_iter()
            .flat_map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    });
    failed.sort();
    failed
}

pub fn run(seed: u64, is_traced: bool) -> Run {
    let mut world = cluster(seed);
    world.trace = is_traced.then(Vec::new);
    let mut spec = request(&mut world);
    if seed % 4 == 3 {
        spec = Endpoints::checked(spec, TROUBLE * 2);
    }
    // In half of the runs nothing goes wrong but what time will cure, so they must succeed.
    let is_benign = world.rng.bool();
    if !is_benign {
        for _ in 0..world.rng.u8(..2) {
            misfortune(&mut world);
        }
        for _ in 0..world.rng.u8(..4) {
            let (delay, spec) = (world.some_time(Duration::ZERO..=TROUBLE / 2), spec.clone());
            world.after(delay, move |world| meddle(world, spec));
        }
    }
    if seed % 5 == 4 {
        policies::set_up(&mut world, &mut spec, is_benign);
    }
    if seed % 3 == 2 {
        budgets::set_up(&mut world, is_benign);
    }
    unreliable_calls(&mut world);
    world.start_operator();
    world.submit(FIRST, spec);
    world.run_for(TROUBLE);

    let mut problems = Vec::new();
    if !world.run_to_end() {
        let waits = world.cluster.requests.values().map(|request| &request.status.waits);
        problems.push(format!("a request does not end: {:?}", waits.collect::<Vec<_>>()));
    }
    world.run_for(Duration::from_secs(90));
    problems.extend(world.verdict().breaches.iter().map(ToString::to_string));
    problems.extend(
        (world.actions > MOST_ACTIONS)
            .then(|| format!("the engine took {} actions", world.actions)),
    );
    let is_stranded = world.cluster.cycles.values().any(|cycle| cycle.leftover().is_some());
    if !is_stranded {
        problems.extend(budgets::leftovers(&world));
    }
    for request in world.cluster.requests.values() {
        if is_benign && request.status.phase != CycleNodeRequestPhase::Successful {
            problems.push(format!("passing errors failed the request: {}", request.status.message));
        }
        if !is_stranded && !request.finalizers.is_empty() {
            problems.push(format!("{} keeps its finalizer", request.meta.name));
        }
    }
    Run { world, problems }
}

fn cluster(seed: u64) -> World {
    let mut rng = fastrand::Rng::with_seed(seed);
    let size = rng.u32(2..=5);
    let mut group = Group::new(GROUP, size)
        .with_limits([0, 1, size][rng.usize(..3)], size + [0, 1, 5][rng.usize(..3)]);
    group.zones.truncate(rng.usize(1..=2));
    group.boot_time = Duration::from_secs(4)..=Duration::from_secs(20);
    group.reaction_time = Duration::from_secs(rng.u64(..8));
    group.has_load_balancer = rng.u8(..5) == 0;
    group.hook_time = Duration::from_secs([0, 0, 15][rng.usize(..3)]);

    let mut world = World::new(seed, [group]);
    let apps = [
        App::deployment("web", rng.u32(1..=5)).with_budget(rng.i32(1..=2)),
        App::deployment("batch", 2).with_pods(|pod| pod.drain_order = rng.i32(-1..=1)),
        App::stateful_set("db", rng.u32(1..=3), rng.bool().then_some(Storage::Zonal))
            .with_budget(1),
        App::daemon_set("agent"),
        App::custom("queue", 2).with_budget(1),
    ];
    world.deploy(apps.into_iter().filter(|_| rng.u8(..3) > 0));
    world.cloud.release_image(GROUP, Machine::Healthy);
    // Fewer, larger instances would leave some volume's zone without a node.
    if rng.u8(..12) == 0 && world.cluster.volumes.is_empty() {
        world.cloud.edit_group(GROUP, |group| group.image.weight = 2);
    }
    world
}

fn request(world: &mut World) -> CycleNodeRequestSpec {
    let mut spec = World::spec(GROUP, world.rng.i64(0..=3));
    let settings = &mut spec.cycle_settings;
    let Group { size, max_size, .. } = world.cloud.groups[GROUP];
    let has_volumes = !world.cluster.volumes.is_empty();
    match world.rng.u8(..6) {
        // With the old instance still in it, a group launches in whichever zone is emptiest.
        0 | 1
            if max_size > size && (!has_volumes || world.cloud.groups[GROUP].zones.len() == 1) =>
        {
            settings.surge_strategy = Some(SurgeStrategy::Resize)
        }
        2 if !has_volumes && world.cloud.groups[GROUP].image.weight == 1 => {
            settings.max_unavailable = Some(1)
        }
        _ => {}
    }
    if world.chance(0.2) {
        (settings.method, settings.wait_before_surge) = (CycleMethod::Wait, world.rng.bool());
        let node = some_node(world);
        let (job, runs_for) = (world.start_job(&node), world.some_time(Duration::ZERO..=TROUBLE));
        world.after(runs_for, move |world| world.finish_job(&job));
        settings.max_waiting = settings.wait_before_surge.then(|| world.rng.u32(..4));
    }
    settings.surge = world.chance(0.3).then(|| world.rng.u32(..=4));
    settings.disable_steering = world.chance(0.1);
    if world.chance(0.2) {
        spec.node_names = vec![some_node(world).to_string(), some_node(world).to_string()];
    }
    spec
}

fn some_node(world: &mut World) -> Name {
    world.rng.choice(world.cluster.nodes.keys()).cloned().unwrap_or_default()
}

fn unreliable_calls(world: &mut World) {
    let mut sometimes = |most: f64| if world.rng.bool() { most * world.rng.f64() } else { 0.0 };
    let faults = Faults {
        crash_share: sometimes(0.02),
        crash: None,
        outage: None,
        error_share: sometimes(0.15),
        lost_reply_share: sometimes(0.15),
        conflict_share: sometimes(0.2),
        watch_lag: Duration::from_secs_f64(sometimes(8.0)),
        cloud_lag: Duration::from_secs_f64(sometimes(4.0)),
    };
    (world.cloud.throttled_share, world.faults) = (sometimes(0.4), faults);
    let restart = world.some_time(Duration::ZERO..=TROUBLE);
    world.after(restart, World::restart_watches);
    world.after(TROUBLE, |world| {
        (world.faults, world.cloud.throttled_share) = (Faults::default(), 0.0)
    });
}

/// Something that is wrong from the start, and stays so.
fn misfortune(world: &mut World) {
    let node = some_node(world);
    match world.rng.u8(..11) {
        0 => world.cloud.release_image(GROUP, Machine::NeverJoins),
        1 => world.cloud.release_image(GROUP, Machine::NeverReady),
        2 => world.cloud.edit_group(GROUP, |group| group.can_launch = false),
        3 => {
            world.cloud.release_image(GROUP, Machine::NeverJoins);
            world.cloud.deleted_images.insert(1);
        }
        4 => {
            world.cloud.release_image(GROUP, Machine::NeverReady);
            world.cloud.denied.insert("UpdateAutoScalingGroup");
        }
        5 => world.deploy([App::deployment("stubborn", 1).with_budget(0).on(&node)]),
        6 => world
            .deploy([App { works_up_to_image: 1, ..App::deployment("fragile", 2).with_budget(1) }]),
        7 => world
            .deploy([App { works_up_to_image: 0, ..App::deployment("broken", 2).with_budget(1) }]),
        8 => {
            let may_lose_data = world.rng.bool();
            world.deploy([App {
                may_lose_data,
                ..App::stateful_set("cache", 1, Some(Storage::Local))
            }]);
        }
        9 => world.cloud.edit_group(GROUP, |group| group.zones = vec!["elsewhere".into()]),
        _ => world.silence(&node),
    }
}

/// Something that another actor does in flight.
fn meddle(world: &mut World, spec: CycleNodeRequestSpec) {
    let node = some_node(world);
    let Group { size, min_size, max_size, .. } = world.cloud.groups[GROUP];
    let instance = world.rng.choice(world.cloud.instances.keys()).cloned().unwrap_or_default();
    match world.rng.u8(..15) {
        13 | 14 => {
            world.cut_power(&node);
            if world.rng.bool() {
                let downtime = world.some_time(Duration::ZERO..=TROUBLE * 4);
                world.after(downtime, move |world| world.power_on(&node));
            }
        }
        12 if !world.cluster.requests.contains_key("malformed") => {
            world.submit("malformed", World::spec("", 1))
        }
        0 | 1 => world.cloud.terminate(&instance, Actor::Other),
        2 => world.cloud.resize(GROUP, (size + 1).min(max_size), max_size, Actor::Other),
        // As the cluster autoscaler shrinks a group: by an instance of its own choice.
        3 if size > min_size
            && world.cluster.nodes.get(&node).is_some_and(|node| !node.scale_down_disabled) =>
        {
            let instance = world
                .cloud
                .instance(&world.cluster.nodes[&node].provider_id)
                .map(|instance| instance.id.clone());
            let call = crate::aws::Call::TerminateInGroup {
                instance: instance.unwrap_or_default(),
                decrement: true,
            };
            world.cloud.apply(&call, Actor::Other).ok();
        }
        4 => {
            let cordons = world.rng.bool();
            world.meddle_with(&node, |node| node.unschedulable = cordons);
        }
        5 => world.delete_node(&node),
        6 | 7 => world.delete_request(FIRST),
        8 if !world.cluster.requests.contains_key("second") => world.submit("second", spec),
        9 => world.edit_request(FIRST, |spec| spec.node_names = vec![node.to_string()]),
        10 => {
            let concurrency = world.rng.i64(1..=4);
            world.edit_request(FIRST, |spec| spec.cycle_settings.concurrency = Some(concurrency));
        }
        _ => {
            let name = world.rng.choice(world.cluster.cycles.keys()).cloned().unwrap_or_default();
            world.cluster.edit(&name, |cycle: &mut Cycle| cycle.deleting = true);
        }
    }
}
