//! What many budgets cost, and many NodeDisruptions. They are created while the operator runs.

use std::{path::Path, time::Duration};

use anyhow::Result;
use cyclops_lab::{Lab, Operator, apps, aws::Instance, create_all, eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    hostile::peak,
    table::Table,
    world::{GROUP, World},
};

const COUNTS: [u32; 3] = [100, 1000, 10_000];
const NODES: u32 = 50;
const BUDGETS_A_NAMESPACE: usize = 1000;

pub(super) async fn run(binary: &Path, seed: u64) -> Result<Table> {
    let mut table = Table::new("Numbers");
    let mut firsts = [None; 2];
    for count in COUNTS {
        table.begin_column(count.to_string());
        for (what, first) in ["Budgets", "NodeDisruptions"].into_iter().zip(&mut firsts) {
            let lab = World { nodes: NODES, ..World::medium() }.start_still(seed).await?;
            lab.plane.grant("cycle,budgets").await?;
            let flags = ["--no-leader-elect", "--controllers=cycle,budgets"];
            let operator = lab.start_operator(binary, &flags).await?;
            let nodes: Vec<_> = lab.cloud().members(GROUP).map(Instance::node_name).collect();
            let places: Vec<_> = (0..count).zip(nodes.iter().cycle()).collect();
            let cpu = if what == "Budgets" {
                budgets(&lab, &operator, &places).await?
            } else {
                disruptions(&lab, &operator, &places).await?
            };
            let each = cpu / count;
            let against = each.div_duration_f64(*first.get_or_insert(each));
            table.cell(
                &format!("{what}: CPU for each"),
                format!("{:.2} ms", each.as_secs_f64() * 1e3),
            );
            table.cell(&format!("{what}: against the first column"), format!("{against:.1} ×"));
            table.cell(&format!("{what}: peak memory"), peak(&operator)?);
        }
    }
    Ok(table)
}

/// Each budget has a pod of its own. Returns the processor time until each has its status.
async fn budgets(lab: &Lab, operator: &Operator, places: &[(u32, &String)]) -> Result<Duration> {
    let (client, before) = (lab.plane.client(), operator.usage()?.cpu);
    for (team, places) in places.chunks(BUDGETS_A_NAMESPACE).enumerate() {
        let namespace = format!("team-{team}");
        lab.plane.kubectl(&["create", "namespace", &namespace]).await?;
        let objects = places.iter().flat_map(|(index, node)| {
            let name = format!("app-{index}");
            [apps::pod(&name, node), apps::application_budget(&name, 1)]
        });
        create_all(&client, &namespace, objects).await?;
    }
    await_all(lab, "applicationdisruptionbudgets", "watchedNodes").await?;
    Ok(operator.usage()?.cpu.saturating_sub(before))
}

/// Each disruption asks for one node, under one budget that allows two. The rest retry. Returns the
/// processor time until each has its first answer.
async fn disruptions(
    lab: &Lab,
    operator: &Operator,
    places: &[(u32, &String)],
) -> Result<Duration> {
    let budget = json!({
        "apiVersion": "nodedisruption.criteo.com/v1alpha1", "kind": "NodeDisruptionBudget",
        "metadata": { "name": GROUP },
        "spec": {
            "maxDisruptedNodes": 2, "minUndisruptedNodes": 0,
            "nodeSelector": { "matchLabels": { cyclops_lab::GROUP_LABEL: GROUP } },
        },
    });
    lab.plane.apply([budget]).await?;
    let before = operator.usage()?.cpu;
    let asks = places
        .iter()
        .map(|(index, node)| json!(apps::disruption(&format!("d-{index}"), node, true)));
    create_all(&lab.plane.client(), "", asks).await?;
    await_all(lab, "nodedisruptions", "disruptedDisruptionBudgets").await?;
    Ok(operator.usage()?.cpu.saturating_sub(before))
}

async fn await_all(lab: &Lab, resource: &str, field: &str) -> Result<()> {
    let path = format!("--raw=/apis/nodedisruption.criteo.com/v1alpha1/{resource}");
    Ok(eventually(&format!("a status on all {resource}"), async || {
        sleep(Duration::from_secs(2)).await;
        let list: Value = serde_json::from_str(&lab.plane.kubectl(&["get", &path]).await?)?;
        let mut items = list["items"].as_array().into_iter().flatten();
        Ok(items.all(|it| it["status"][field].is_array()).then_some(()))
    })
    .await?)
}
