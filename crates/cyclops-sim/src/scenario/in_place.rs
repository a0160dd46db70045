//! A random run of maintenance in place, with a person who retries or releases what it strands.

use std::time::Duration;

use cyclops_api::atlassian::v1::{
    CycleNodeRequestPhase as Phase, CycleNodeRequestSpec, NodeVersions,
};
use cyclops_plan::model::{Cycle, Name, Request};
use serde_json::json;

use super::{
    Capabilities, FIRST, GROUP, Keep, MOST_ACTIONS, Run, TROUBLE, budgets, cluster, policies,
    some_node, some_node_of, trouble,
};
use crate::{
    judge::Act,
    world::{App, Defect, Endpoints, RebootPod, Storage, World},
};

/// The time in which a request that has not ended needs a person.
const PATIENCE: Duration = Duration::from_hours(2);

pub(super) fn run(seed: u64, keep: Keep) -> Run {
    let mut world = cluster::world(seed, Capabilities::default());
    world.trace = (keep == Keep::Trace).then(Vec::new);
    world.transcript = (keep == Keep::Transcript).then(String::new);
    let is_benign = world.rng.bool();
    let mut spec = set_up(&mut world);
    if seed % 4 == 3 {
        spec = Endpoints::checked(spec, TROUBLE * 2);
    }
    if !is_benign {
        cause_trouble(&mut world, &spec);
    }
    if seed % 5 == 4 {
        policies::set_up(&mut world, &mut spec, is_benign);
    }
    if seed % 3 == 2 {
        budgets::set_up(&mut world, is_benign);
    }
    trouble::unreliable_calls(&mut world);
    let can_succeed = is_benign && !has_trap(&world);
    let cloud_calls = world.cloud.calls.clone();
    world.start_operator();
    world.submit(FIRST, spec);
    world.run_for(TROUBLE * 2);

    let mut problems = Vec::new();
    let has_ended = |world: &World| world.cluster.requests.values().all(Request::has_ended);
    let has_succeeded = world.run_until(PATIENCE * 4, has_ended)
        && world.cluster.requests.get(FIRST).is_some_and(|it| it.status.phase == Phase::Successful);
    if can_succeed && !has_succeeded {
        let status =
            world.cluster.requests.get(FIRST).map(|it| (&it.status.message, &it.status.waits));
        problems.push(format!("passing errors kept the request from succeeding: {status:?}"));
    }
    mend(&mut world);
    if !world.run_until(PATIENCE * 4, has_ended) {
        let waits = world.cluster.requests.values().map(|request| &request.status.waits);
        problems.push(format!("a request does not end: {:?}", waits.collect::<Vec<_>>()));
    }
    world.release_stranded();
    world.run_for(Duration::from_mins(15));
    problems.extend(world.verdict().breaches.iter().map(ToString::to_string));
    problems.extend(leftovers(&world));
    problems.extend((world.cloud.calls != cloud_calls).then(|| "the cloud was called".to_owned()));
    let most_actions = MOST_ACTIONS * world.cluster.nodes.len().max(5);
    problems.extend(
        (world.actions > most_actions)
            .then(|| format!("the engine took {} actions", world.actions)),
    );
    let mut rebooted = world.maintenance.nodes_with(Act::Reboot);
    rebooted.sort_unstable();
    let twice = rebooted.windows(2).find(|it| is_benign && it[0] == it[1]);
    problems.extend(twice.map(|it| format!("{} was rebooted twice", it[0])));
    Run { world, problems }
}

fn set_up(world: &mut World) -> CycleNodeRequestSpec {
    world.allow_maintenance();
    world.settings.publishes_conditions = world.rng.bool();
    let mut some_time = |most| world.some_time(Duration::ZERO..=Duration::from_secs(most));
    let times = (some_time(40), some_time(20), some_time(100));
    let own = &mut world.maintenance;
    (own.work_time, own.reboot_delay, own.boot_time) = times;
    own.reboot_pod =
        [RebootPod::Succeeds, RebootPod::Fails, RebootPod::RunsAgain][world.rng.usize(..3)];
    for _ in 0..world.rng.u8(..4) {
        let node = some_node(world);
        world.meddle_with(
            &node,
            &json!({ "metadata": { "labels": { "node-role.kubernetes.io/control-plane": "" } } }),
        );
    }
    let node = some_node(world).to_string();
    match world.rng.u8(..4) {
        0 => {
            (world.settings.own_node, world.maintenance.operator_on) =
                (Some(node.clone()), Some(node))
        }
        1 => world.maintenance.api_server_on = Some(node),
        _ => {}
    }
    if world.rng.bool() {
        let replicas = world.rng.u32(1..=3);
        world.deploy([App::stateful_set("ledger", replicas, Some(Storage::Local))]);
    }

    let mut spec = World::spec_in_place(GROUP, world.rng.i64(0..=3));
    let (has_others, in_place) =
        (world.cluster.nodes.len() > 3, spec.cycle_settings.in_place.get_or_insert_default());
    match world.rng.u8(..6) {
        0 => in_place.work = None,
        1 => in_place.reboot = None,
        2 if has_others => in_place.reboot = Some("bmc".to_owned()),
        3 => in_place.expect = Some(NodeVersions::default().with_kernel_version("6.2")),
        _ => {}
    }
    spec
}

/// Whether the only node of a zone has several pods of `db`. Their volumes keep them there, and their
/// budget spares one, so the node cannot be drained.
fn has_trap(world: &World) -> bool {
    let nodes = || world.cluster.nodes.values();
    nodes().any(|node| {
        let pods =
            world.cluster.pods_of("db").filter(|it| it.node.as_ref() == Some(&node.meta.name));
        pods.count() > 1 && nodes().filter(|it| it.zone == node.zone).count() == 1
    })
}

fn cause_trouble(world: &mut World, spec: &CycleNodeRequestSpec) {
    use Defect::{
        FallsBack, ImageMissing, NeverReturns, RebootFails, Reinstalled, WorkFails, WorkHangs,
    };
    let defects =
        [FallsBack, ImageMissing, NeverReturns, RebootFails, Reinstalled, WorkFails, WorkHangs];
    if world.rng.bool() {
        let (node, defect) =
            (some_node_of(world, &[GROUP]), defects[world.rng.usize(..defects.len())]);
        world.maintenance.defects.insert(node.to_string(), defect);
    }
    for _ in 0..world.rng.u8(..4) {
        let (delay, spec) = (world.some_time(Duration::ZERO..=TROUBLE * 2), spec.clone());
        world.after(delay, move |world| meddle(world, spec));
    }
}

fn meddle(world: &mut World, spec: CycleNodeRequestSpec) {
    let node = some_node(world);
    match world.rng.u8(..10) {
        0 => world.reboot(&node),
        1 => world.cut_power(&node),
        2 => {
            let cordons = world.rng.bool();
            world.meddle_with(&node, &json!({ "spec": { "unschedulable": cordons } }));
        }
        3 => world.delete_node(&node),
        4 => world.delete_request(FIRST),
        5 => world.steer(FIRST, |it| it.cancelled = true),
        6 if !world.cluster.requests.contains_key("second") => world.submit("second", spec),
        7 => {
            let job = world.rng.choice(world.cluster.jobs.keys()).cloned().unwrap_or_default();
            world.delete_job(&job);
        }
        8 => world.steer(FIRST, |it| it.skipped.push(node.to_string())),
        _ => {
            let name = world.rng.choice(world.cluster.cycles.keys()).cloned().unwrap_or_default();
            world.cluster.edit(&name, |cycle: &mut Cycle| cycle.deleting = true);
        }
    }
}

/// A person repairs the machines, and then retries or releases each node that is stranded.
fn mend(world: &mut World) {
    // A machine that has just lost power shows as down only after a while.
    world.run_for(Duration::from_mins(2));
    world.maintenance.defects.clear();
    let down = world.cluster.nodes.values().filter(|node| !node.ready);
    for node in down.map(|node| node.meta.name.clone()).collect::<Vec<Name>>() {
        world.boot(&node);
    }
    world.run_for(Duration::from_mins(1));
    let has_failed = world
        .cluster
        .requests
        .get(FIRST)
        .is_some_and(|it| it.status.phase == Phase::Failed && !it.deleting);
    if has_failed && world.rng.bool() && world.retry(FIRST).is_ok() {
        world.run_for(PATIENCE);
    }
    for _ in 0..2 {
        world.release_stranded();
        world.run_for(PATIENCE);
    }
}

fn leftovers(world: &World) -> Vec<String> {
    let cluster = &world.cluster;
    let jobs = cluster.jobs.keys().map(|key| format!("Job {key} is left"));
    let nodes = cluster
        .nodes
        .values()
        .filter(|it| it.marks.owner.is_some() || it.conditions.owner.is_some());
    let nodes = nodes.map(|it| format!("{} keeps marks or conditions", it.meta.name));
    let held = cluster.requests.values().filter(|it| !it.finalizers.is_empty());
    let held = held.map(|it| format!("{} keeps its finalizer", it.meta.name));
    jobs.chain(nodes).chain(held).chain(budgets::leftovers(world)).collect()
}
