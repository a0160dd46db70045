//! The small world, alone and beside a hostile tenant whose pods are on a node of their own.

use std::{path::Path, time::Duration};

use anyhow::Result;
use cyclops_lab::{Lab, Operator, Scoring, TENANT, Tenant, apps, aws::Group, eventually};
use serde_json::json;
use tokio::{net::TcpListener, time::sleep};

use super::{
    figures,
    table::{Table, mebibytes},
    world::World,
};

const CONTROLLERS: &str = "cycle,observer,budgets,pools,etcd";

pub(super) async fn run(binary: &Path, seed: u64) -> Result<Table> {
    let (world, mut table) = (World::small(Scoring::default()), Table::new("Hostile"));
    let mut alone = None;
    for is_hostile in [false, true] {
        table.begin_column(if is_hostile { "Beside the tenant" } else { "Alone" });
        let mut lab = world.start(seed).await?;
        let node = add_cordoned_node(&lab).await?;
        lab.plane.grant(CONTROLLERS).await?;
        let controllers = format!("--controllers={CONTROLLERS}");
        let flags = [&*controllers, "--allow-http-cidr=127.0.0.1/32"];
        let mut operator = lab.start_operator(binary, &flags).await?;
        // The hook takes connections, and never answers.
        let hook = TcpListener::bind("127.0.0.1:0").await?;
        if is_hostile {
            let tenant = Tenant::admit(&lab.plane, &node).await?;
            tenant.write_long_lists().await?;
            await_rest(&operator).await?;
            table.cell("Peak memory with the long lists", peak(&operator)?);
            // The hooks come before the rest, since none is asked for a node that is held anyway.
            tenant.write_many_hooks(&format!("http://{}/", hook.local_addr()?)).await?;
            lab.plane.apply([json!(apps::disruption("theirs", &node, true))]).await?;
            await_rest(&operator).await?;
            table.cell("Peak memory with the hooks too", peak(&operator)?);
            tenant.write_unreadable_objects().await?;
            tenant.write_lost_claim().await?;
            tenant.write_many_etcd_clusters().await?;
            tenant.write_long_selectors().await?;
            lab.spare("bench", TENANT);
        }
        await_rest(&operator).await?;
        let followed = figures::follow(&mut lab, &mut operator, &world, None).await?;
        let took = figures::measure(&lab, followed).await?.took;
        table.cell("The cycle", format!("{:.1} s", took.as_secs_f64()));
        let against = took.div_duration_f64(*alone.get_or_insert(took));
        table.cell("Against the first column", format!("{against:.2} ×"));
        table.cell("Peak memory", peak(&operator)?);
        table.cell("CPU in all", format!("{:.1} s", operator.usage()?.cpu.as_secs_f64()));

        operator.stop().await?;
        let restarted =
            lab.start_operator(binary, &[&flags[..], &["--no-leader-elect"]].concat()).await?;
        await_rest(&restarted).await?;
        table.cell("Peak memory after a restart", peak(&restarted)?);
    }
    Ok(table)
}

/// Adds a node that is cordoned, so that none of the cycle's pods moves to it.
async fn add_cordoned_node(lab: &Lab) -> Result<String> {
    lab.cloud().add_group(Group::new("theirs", 1));
    let node = lab
        .cloud()
        .members("theirs")
        .map(cyclops_lab::aws::Instance::node_name)
        .collect::<String>();
    eventually("the tenant's node", async || Ok(lab.plane.kubectl(&["cordon", &node]).await.ok()))
        .await?;
    Ok(node)
}

pub(super) fn peak(operator: &Operator) -> Result<String> {
    Ok(mebibytes(operator.usage()?.peak_resident_bytes))
}

/// Returns once the operator has used under 1% of a core for three seconds.
async fn await_rest(operator: &Operator) -> Result<()> {
    Ok(eventually("the operator to rest", async || {
        let before = operator.usage()?.cpu;
        sleep(Duration::from_secs(3)).await;
        Ok((operator.usage()?.cpu.saturating_sub(before) < Duration::from_millis(30)).then_some(()))
    })
    .await?)
}
