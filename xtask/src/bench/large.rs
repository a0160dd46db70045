//! Thousands of nodes: memory, processor time, and whether any cost grows with the group.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use cyclops_api::nodedisruption::v1alpha1::ApplicationDisruptionBudget;
use cyclops_lab::{Lab, Operator, Scoring, apps, aws::Instance, eventually};
use cyclops_plan::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::time::{interval, sleep};

use super::{
    figures, fleet,
    race::Rival,
    table::{Table, mebibytes, percentiles},
    world::{GROUP, World},
};

const CONTROLLERS: &str = "cycle,observer,budgets,pools,etcd";
const FOLLOWED_NODES: u32 = 200;
const QUIET_GRANTS: usize = 200;
const IDLE_FOR: Duration = Duration::from_secs(30);

/// How often a kubelet reports a status that has not changed.
const HEARTBEAT: Duration = Duration::from_mins(5);

pub(super) async fn run(
    binary: &Path,
    sizes: &[u32],
    (rivals, seed): (&[Rival], u64),
) -> Result<Table> {
    let mut table = Table::new("Large");
    let mut first_mean = None;
    for &nodes in sizes {
        let world = World { nodes, apps: Vec::new(), ..World::medium() };
        let (mut lab, names, pods) = load(&world, seed).await?;
        table.begin_column(format!("{nodes} nodes"));
        table.cell("Pods", pods.to_string());
        table.cell("Application budgets", (names.len() / fleet::NODES_A_BUDGET).to_string());

        lab.plane.grant(CONTROLLERS).await?;
        lab.plane.apply([json!(Lab::node_group(GROUP, 1))]).await?;
        eprintln!("Large: Cyclops");
        let began = Instant::now();
        // With no election, being ready means having listed everything.
        let controllers = format!("--controllers={CONTROLLERS}");
        let flags = ["--no-leader-elect", &controllers, "--now", "--report-only"];
        let mut operator = lab.start_operator(binary, &flags).await?;
        table.cell("Start-up", format!("{:.0} s", began.elapsed().as_secs_f64()));
        await_reports(&lab).await?;
        table.cell(
            "CPU while idle",
            format!("{:.2}%", 100.0 * idle_share(&lab, &operator, &names).await?),
        );

        table.cell(
            "Grant with no request, p50 / p99",
            percentiles(&quiet_grants(&lab, &names).await?),
        );
        let before = Passes::read(&operator).await?;
        let followed =
            figures::follow(&mut lab, &mut operator, &world, Some(FOLLOWED_NODES)).await?;
        let passes = Passes::read(&operator).await?;

        table.cell("Peak resident memory", mebibytes(operator.usage()?.peak_resident_bytes));
        table.cell(
            "The same of kube-scheduler",
            mebibytes(lab.plane.scheduler_usage()?.peak_resident_bytes),
        );
        let (mean, p99) = passes.since(&before).context("no pass was made")?;
        table.cell("CPU of a pass, mean / p99", format!("{mean:.2} / under {p99} ms"));
        table.cell(
            "Mean against the first column",
            format!("{:.1} ×", mean / *first_mean.get_or_insert(mean)),
        );
        // The request would go on, and leave the judge no core.
        drop(operator);
        let figures = figures::measure(&lab, followed).await?;
        table.cell(
            "Nodes replaced",
            format!("{} in {} s", figures.replaced, figures.took.as_secs()),
        );
        table.cell("Grant during the request, p50 / p99", percentiles(&figures.grants));
        table.add_costs(&world, &figures);
        drop(lab);

        for rival in rivals.iter().filter(|rival| **rival != Rival::Baseline) {
            let (mut lab, ..) = load(&world, seed).await?;
            let mut manager = rival.start_go(&mut lab).await?;
            figures::follow(&mut lab, &mut manager, &world, Some(world.concurrency)).await?;
            table.begin_column(rival.title());
            table.cell("Peak resident memory", mebibytes(manager.usage()?.peak_resident_bytes));
        }
    }
    Ok(table)
}

/// Returns the lab, the names of its nodes and the number of its pods.
async fn load(world: &World, seed: u64) -> Result<(Lab, Vec<String>, usize)> {
    eprintln!("Large: loading {} nodes", world.nodes);
    let mut lab = world.start_still(seed).await?;
    let names: Vec<_> = lab.cloud().members(GROUP).map(Instance::node_name).collect();
    let pods = fleet::load(&lab, &names, seed).await?;
    eprintln!("Large: starting the controllers");
    lab.set_in_motion(Scoring::default()).await?;
    fleet::await_controllers(&lab).await?;
    Ok((lab, names, pods))
}

/// The operator is not idle until it has given each budget its first status.
async fn await_reports(lab: &Lab) -> Result<()> {
    let budgets = Api::<ApplicationDisruptionBudget>::all(lab.plane.client());
    eventually("a status on every budget", async || {
        sleep(Duration::from_secs(2)).await;
        let all = budgets.list(&ListParams::default()).await?;
        Ok(all.iter().all(|budget| budget.status.is_some()).then_some(()))
    })
    .await?;
    Ok(())
}

/// The share of one core that the operator uses with no request, while the kubelets report.
async fn idle_share(lab: &Lab, operator: &Operator, nodes: &[String]) -> Result<f64> {
    let api = Api::<Node>::all(lab.plane.client());
    let (began, spent) = (Instant::now(), operator.usage()?.cpu);
    let mut beats = interval(HEARTBEAT / u32::try_from(nodes.len())?);
    for node in nodes.iter().take_while(|_| began.elapsed() < IDLE_FOR) {
        beats.tick().await;
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let status =
            json!({ "status": { "conditions": [{ "type": "Ready", "lastHeartbeatTime": now }] } });
        api.patch_status(node, &PatchParams::default(), &Patch::Strategic(status)).await?;
    }
    Ok(operator.usage()?.cpu.saturating_sub(spent).div_duration_f64(began.elapsed()))
}

/// Asks for one node after another, and returns how long the grants took.
async fn quiet_grants(lab: &Lab, nodes: &[String]) -> Result<Vec<Duration>> {
    let api = lab.disruptions();
    for node in nodes.iter().take(QUIET_GRANTS) {
        api.create(&PostParams::default(), &apps::disruption(node, node, false)).await?;
        eventually("a grant", async || {
            Ok(api.get(node).await?.state().is_terminal().then_some(()))
        })
        .await?;
        api.delete(node, &DeleteParams::default()).await?;
    }
    Ok(figures::grants(&lab.history().await, Timestamp::MIN))
}

/// The operator's own histogram.
struct Passes {
    seconds: f64,
    /// Upper bounds, each with the passes that took no longer.
    buckets: Vec<(f64, f64)>,
}

impl Passes {
    async fn read(operator: &Operator) -> Result<Self> {
        let mut passes = Self { seconds: 0.0, buckets: Vec::new() };
        let page = operator.get("/metrics").await?;
        for line in
            page.lines().filter_map(|line| line.strip_prefix("cyclops_decision_pass_cpu_seconds_"))
        {
            if let Some(sum) = line.strip_prefix("sum ") {
                passes.seconds = sum.parse()?;
            } else if let Some((bound, count)) =
                line.strip_prefix("bucket{le=\"").and_then(|rest| rest.split_once("\"} "))
            {
                passes.buckets.push((bound.parse()?, count.parse()?));
            }
        }
        Ok(passes)
    }

    /// The mean, and a bound on the 99th percentile, in milliseconds.
    fn since(&self, earlier: &Self) -> Option<(f64, f64)> {
        let mut buckets =
            self.buckets.iter().zip(&earlier.buckets).map(|(now, then)| (now.0, now.1 - then.1));
        let (_, count) = buckets.clone().next_back().filter(|(_, count)| *count > 0.0)?;
        let (p99, _) = buckets.find(|(_, within)| *within >= 0.99 * count)?;
        let mean = (self.seconds - earlier.seconds) / count;
        Some((mean * 1e3, p99 * 1e3))
    }
}
