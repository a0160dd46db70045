//! One NodePool with an edited template: cycled by Cyclops, and by Karpenter's own drift.

use std::{collections::BTreeSet, path::Path, sync::mpsc, time::Duration};

use anyhow::{Context, Result, ensure};
use cyclops_api::atlassian::v1::keys;
use cyclops_lab::{
    PodTimes, apps,
    judge::{CloudFact, Fact, Timestamp},
    karpenter::{self, Karpenter, PoolLab},
    real::Enclosure,
};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    bound::Draws,
    figures::PATIENCE,
    table::{Table, ratio},
    world::World,
};

/// Karpenter keeps a deleted node for this long, however empty it is.
const SHORTEST_DRAIN: Duration = Duration::from_secs(5);

/// The Deployment that has one replica, and asks for an overlap.
const SINGLE: &str = "single";

type History = [(Timestamp, Fact)];

pub(super) async fn run(binary: &Path, seed: u64) -> Result<Table> {
    Enclosure::raise_loopback().await?;
    let (world, mut table) = (World::karpenter(), Table::new("Karpenter"));
    for (title, operator) in [("Cyclops", Some(binary)), ("Karpenter's drift", None)] {
        eprintln!("Karpenter: {title}");
        table.begin_column(title);
        Box::pin(race(&world, operator, seed, &mut table)).await?;
    }
    Ok(table)
}

async fn race(world: &World, operator: Option<&Path>, seed: u64, table: &mut Table) -> Result<()> {
    let (mut pools, boots) = start(world, seed).await?;
    let old: BTreeSet<_> = pools.claims().await?.iter().map(ResourceExt::name_any).collect();
    let flags = ["--no-leader-elect", "--cloud-provider=karpenter"];
    let mut edit =
        json!({ "spec": { "template": { "metadata": { "labels": { "image": "v2" } } } } });
    let running = match operator {
        Some(binary) => Some(pools.lab.start_operator(binary, &flags).await?),
        None => None,
    };
    if running.is_none() {
        edit["spec"]["disruption"]["budgets"] = json!([{ "nodes": world.concurrency.to_string() }]);
    }
    pools.edit_pool(&edit).await?;
    let began = Timestamp::now();
    if running.is_some() {
        pools.lab.submit(&PoolLab::request("bench", world.concurrency.into())).await?;
    }
    let replaced = async {
        while pools.claims().await?.iter().any(|claim| old.contains(&claim.name_any())) {
            pools.lab.check()?;
            sleep(Duration::from_secs(1)).await;
        }
        anyhow::Ok(())
    };
    timeout(PATIENCE, replaced).await.context("the old nodes have not gone")??;
    if running.is_some() {
        pools.lab.outcome("bench").await?;
        let breaches = pools.verdict().await?.breaches;
        ensure!(breaches.is_empty(), "a promise was broken: {breaches:#?}");
    }

    let history = pools.lab.history().await;
    let is_end = |fact: &Fact| matches!(fact, Fact::Cloud(CloudFact::Terminated { .. }));
    let ended = history.iter().rfind(|(_, fact)| is_end(fact)).context("no node has gone")?.0;
    let spans = boots.try_iter().take(old.len());
    let spans = spans.map(|boot| karpenter::REGISTERS_AFTER + boot + world.pod_time * 2).collect();
    let draws = Draws { spans, shutdowns: vec![SHORTEST_DRAIN; old.len()] };
    let took = ended.duration_since(began).unsigned_abs();
    let movable = world.movable_pods() as usize + old.len() + 1;
    table.cell("Seconds", format!("{:.1}", took.as_secs_f64()));
    table.cell("Lower bound, in seconds", format!("{:.1}", draws.lower_bound(world).as_secs_f64()));
    table.cell(
        "Times the lower bound",
        format!("{:.2}", took.div_duration_f64(draws.lower_bound(world))),
    );
    table.cell(
        "Times the best schedule",
        format!("{:.2}", took.div_duration_f64(draws.best_schedule(world))),
    );
    table.cell("Moves a pod", format!("{:.2}", ratio(moves(&history), movable)));
    table.cell("Most extra nodes", most_nodes(&history).saturating_sub(old.len()).to_string());
    table.cell(
        "Seconds with the single replica down",
        format!("{:.1}", downtime(&history).as_secs_f64()),
    );
    Ok(())
}

/// Returns the lab, and the boot time of each node that comes from now on.
async fn start(world: &World, seed: u64) -> Result<(PoolLab, mpsc::Receiver<Duration>)> {
    let (mut rng, (drawn, boots)) = (fastrand::Rng::with_seed(seed), mpsc::channel());
    let (mut first, (shortest, longest)) = (0..world.nodes, world.boot_time.clone().into_inner());
    let draw = move || {
        if first.next().is_some() {
            return Duration::ZERO;
        }
        let boot = shortest + longest.saturating_sub(shortest).mul_f64(rng.f64());
        drawn.send(boot).ok();
        boot
    };
    let times = PodTimes { start: world.pod_time, stop: world.pod_time, ..PodTimes::default() };
    let mut pools = Box::pin(PoolLab::start(Karpenter::Real, times, Box::new(draw))).await?;
    let mut pool = karpenter::pool();
    pool["spec"]["disruption"]["consolidateAfter"] = "Never".into();
    pools.fill(pool, world.nodes).await?;
    let mut single = apps::deployment(SINGLE, 1);
    single["metadata"]["annotations"][keys::OVERLAP] = "true".into();
    pools.lab.deploy(world.manifests().chain([single])).await?;
    Ok((pools, boots))
}

/// How many pods that do not belong to their nodes have been deleted.
fn moves(history: &History) -> usize {
    let deleted = history.iter().filter_map(|(_, fact)| match fact {
        Fact::Pod(pod) if pod.meta.deleted.is_some() && !pod.belongs_to_node() => {
            Some(&pod.meta.uid)
        }
        _ => None,
    });
    deleted.collect::<BTreeSet<_>>().len()
}

/// The most machines at once. One counts until its claim has gone.
fn most_nodes(history: &History) -> usize {
    let counts = history.iter().scan(0_usize, |count, (_, fact)| {
        match fact {
            Fact::Cloud(CloudFact::Launched { .. }) => *count += 1,
            Fact::Cloud(CloudFact::Terminated { .. }) => *count = count.saturating_sub(1),
            _ => {}
        }
        Some(*count)
    });
    counts.max().unwrap_or(0)
}

/// For how long the single replica had no Ready pod, once it had had one.
fn downtime(history: &History) -> Duration {
    let (mut ready, mut down_since, mut total) = (BTreeSet::new(), None, Duration::ZERO);
    for (at, fact) in history {
        let Fact::Pod(pod) = fact else { continue };
        let serves = pod.meta.labels.get("app") == Some(SINGLE)
            && pod.is_ready
            && pod.meta.deleted.is_none();
        if serves {
            ready.insert(&pod.meta.uid);
            total += down_since
                .take()
                .map_or(Duration::ZERO, |since| at.duration_since(since).unsigned_abs());
        } else if ready.remove(&pod.meta.uid) && ready.is_empty() {
            down_since = Some(*at);
        }
    }
    total
}
