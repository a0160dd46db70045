//! What placement costs a decision pass, in the simulation. Only the oldest nodes have pods that
//! the simulation runs. The operator is merely told of the crowd: thirty pods on each of the others.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use cyclops_api::atlassian::v1::WaitReason;
use cyclops_plan::{
    model::{Meta, Name, Pod, PodPhase},
    snapshot::{Change, Observation},
};
use cyclops_sim::{
    aws::{Actor, Group},
    world::{App, World},
};
use serde_json::{Value, json};

use super::table::Table;

const GROUP: &str = "workers";
const BUSY_NODES: u32 = 120;
const PODS_A_NODE: u32 = 30;
const FOLLOWED_NODES: usize = 30;
const REPLICAS: [usize; 6] = [2, 3, 5, 10, 30, 100];
const WORKLOADS_A_NAMESPACE: usize = 24;
/// More than the engine puts last, so that some of their nodes start at once.
const GIANTS: u32 = 40;
const HOST: &str = "kubernetes.io/hostname";

#[derive(Clone, Copy, PartialEq)]
enum Rules {
    None,
    /// Every workload has an anti-affinity by node, or a spread by zone and by node.
    Everywhere,
    /// The same, and the pods of one workload fit nowhere, so that their nodes wait.
    Stuck,
}

pub(super) fn run(sizes: &[u32], seed: u64) -> Result<Table> {
    let mut table = Table::new("Placement: a pass, mean / p99 / longest");
    for &nodes in sizes {
        table.begin_column(format!("{nodes} nodes"));
        for (row, rules) in [
            ("Requests alone", Rules::None),
            ("Spreads and anti-affinities", Rules::Everywhere),
            ("The same, and pods with nowhere to go", Rules::Stuck),
        ] {
            let mut times = passes(nodes, rules, seed)?;
            times.sort();
            let mean = times.iter().sum::<Duration>() / u32::try_from(times.len())?;
            let figures = [mean, times[times.len() * 99 / 100], times[times.len() - 1]];
            let figures = figures.map(|time| format!("{:.1}", time.as_secs_f64() * 1e3));
            table.cell(row, format!("{} ms", figures.join(" / ")));
        }
    }
    Ok(table)
}

fn app(name: &str, replicas: u32, index: usize, rules: Rules) -> App {
    let term =
        |key| json!({ "labelSelector": { "matchLabels": { "app": name } }, "topologyKey": key });
    // The simulated scheduler disregards both, so the skew is one that it keeps to by chance.
    let spread = |key| {
        let mut spread: Value = term(key);
        (spread["maxSkew"], spread["whenUnsatisfiable"]) = (20.into(), "DoNotSchedule".into());
        spread
    };
    let spec = match index % 2 {
        _ if rules == Rules::None => json!({}),
        0 => {
            json!({ "topologySpreadConstraints": [spread("topology.kubernetes.io/zone"), spread(HOST)] })
        }
        _ => {
            json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term(HOST)] } } })
        }
    };
    App::deployment(name, replicas).asking(1, spec)
}

/// The time of each pass, from the start of a request for all nodes until some have been replaced.
fn passes(nodes: u32, rules: Rules, seed: u64) -> Result<Vec<Duration>> {
    let boot_time = Duration::from_secs(10)..=Duration::from_secs(30);
    let mut world = World::new(seed, [Group { boot_time, ..Group::new(GROUP, BUSY_NODES) }]);
    let apps = (0..PODS_A_NODE as usize).map(|it| app(&format!("app-{it}"), BUSY_NODES, it, rules));
    world.deploy(apps.map(|app| app.with_budget(30)));
    let is_stuck = rules == Rules::Stuck;
    if is_stuck {
        world.deploy([App::deployment("giant", GIANTS).asking(100, json!({}))]);
    }
    let busy: Vec<_> = world.cluster.nodes.keys().cloned().collect();
    world.cloud.resize(GROUP, nodes, nodes * 2, Actor::Other);
    world.run_for(Duration::from_mins(1));
    world.start_operator();
    world.run_for(Duration::from_secs(5));
    let mut crowd = fill(&mut world, &busy, rules);

    world.pass_times = Some(Vec::new());
    // The busy nodes are the oldest, so most of those that go are busy.
    world.submit("all", World::spec(GROUP, 20));
    let deadline = world.now() + Duration::from_hours(1);
    let mut has_waited = false;
    while world.verdict().terminated.len() < FOLLOWED_NODES || has_waited != is_stuck {
        ensure!(world.now() < deadline, "the request got no further");
        world.run_for(Duration::from_secs(1));
        move_off_cordoned(&mut world, &mut crowd);
        let mut waits = world.cluster.cycles.values().filter_map(|it| it.status.wait.as_ref());
        has_waited |= is_stuck && waits.any(|it| it.reason == WaitReason::Unschedulable);
    }
    ensure!(world.verdict().breaches.is_empty(), "{:#?}", world.verdict().breaches);
    Ok(world.pass_times.unwrap_or_default())
}

fn fill(world: &mut World, busy: &[Name], rules: Rules) -> Vec<Pod> {
    let mut crowd = Vec::new();
    let others: Vec<_> =
        world.cluster.nodes.keys().filter(|it| !busy.contains(it)).cloned().collect();
    let mut places = others.iter().cycle().take(others.len() * PODS_A_NODE as usize).peekable();
    for (index, replicas) in REPLICAS.into_iter().cycle().enumerate() {
        if places.peek().is_none() {
            break;
        }
        let name = format!("other-{index}");
        let app = app(&name, 0, index, rules).with_pods(|pod| {
            pod.namespace = format!("team-{}", index / WORKLOADS_A_NAMESPACE).into();
            (pod.phase, pod.ready) = (PodPhase::Running, true);
        });
        for node in places.by_ref().take(replicas) {
            let meta = Meta { version: 1, ..world.cluster.meta(&name) }.into();
            let pod = Pod { meta, node: Some(node.clone()), traits: app.template.clone().into() };
            world.observe(Observation::Pod(Change::Watched(pod.clone())));
            crowd.push(pod);
        }
    }
    crowd
}

/// Tells the operator that the crowd's pods have moved from the cordoned nodes to others.
fn move_off_cordoned(world: &mut World, crowd: &mut [Pod]) {
    let hosts: Vec<_> = crowd.iter().rev().take(1000).map(|pod| pod.node.clone()).collect();
    let cordoned = world.cluster.nodes.values().filter(|node| node.unschedulable);
    let cordoned: BTreeSet<_> = cordoned.map(|node| Some(node.meta.name.clone())).collect();
    for pod in crowd.iter_mut().filter(|pod| cordoned.contains(&pod.node)) {
        world.observe(Observation::Pod(Change::Deleted(pod.clone())));
        pod.meta = Meta { version: 1, ..world.cluster.meta(&pod.meta.name.to_string()) }.into();
        pod.node = world.rng.choice(&hosts).cloned().flatten();
        world.observe(Observation::Pod(Change::Watched(pod.clone())));
    }
}
