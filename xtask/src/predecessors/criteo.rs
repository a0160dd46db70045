//! A cycle that asks Criteo's controller for its grants, and then our controller in its place.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use cyclops_api::nodedisruption::v1alpha1::NodeDisruptionState::Granted;
use cyclops_lab::{
    Lab, PodTimes, Predecessor, Store, apps,
    aws::{Group, Instance},
    eventually,
};
use kube::api::{DeleteParams, ListParams, PostParams};
use serde_json::json;
use tokio::time::sleep;

use super::succeeds;

const GROUP: &str = "workers";
const RETRY: &str = "--retry-interval=1s";

pub(super) async fn run(operator: &Path) -> Result<()> {
    let controller = Predecessor::criteo()?;
    let mut lab = Lab::start([Group::new(GROUP, 3)], PodTimes::default()).await?;
    controller.install_definitions(&lab.plane).await?;
    let types =
        ["--node-disruption-types=maintenance", "--default-node-disruption-types=maintenance"];
    let theirs = lab.start_criteo(&controller, &[&[RETRY][..], &types].concat()).await?;
    let store = Store::deploy(&mut lab, Duration::from_secs(4)).await?;
    let of_nodes = json!({
        "apiVersion": "nodedisruption.criteo.com/v1alpha1",
        "kind": "NodeDisruptionBudget",
        "metadata": { "name": "nodes" },
        "spec": { "nodeSelector": {}, "maxDisruptedNodes": 1, "minUndisruptedNodes": 0 },
    });
    lab.plane.apply([store.budget(), of_nodes]).await?;

    let ours = lab.start_operator(operator, &["--cycle-disruption-type=maintenance"]).await?;
    lab.submit(&Lab::request("all", GROUP, 3)).await?;
    succeeds(&lab, "all").await?;
    let (behind, breaches) = (store.most_out_of_sync(), lab.verdict().await.breaches);
    ensure!(behind == 1, "{behind} replicas were out of sync at once");
    ensure!(breaches.is_empty(), "promises were broken: {breaches:#?}");
    await_none(&lab).await?;
    ours.stop().await?;
    println!("ok      A cycle asks Criteo's controller, and keeps its budgets and its hook");

    let nodes: Vec<_> = lab.cloud().members(GROUP).map(Instance::node_name).collect();
    let api = lab.disruptions();
    let is_granted =
        async |name: &str| Ok::<_, cyclops_lab::Error>(api.get(name).await?.state() == Granted);
    let await_grant = async |name| {
        eventually("a grant", async || Ok(is_granted(name).await?.then_some(()))).await
    };
    for (name, node) in ["first", "second"].into_iter().zip(&nodes) {
        let mut disruption = apps::disruption(name, node, true);
        disruption.spec.r#type = Some("maintenance".into());
        api.create(&PostParams::default(), &disruption).await?;
        await_grant("first").await?;
    }
    sleep(Duration::from_secs(3)).await;
    theirs.stop().await?;
    controller.overwrite_definitions(&lab.plane).await?;
    lab.plane.grant("cycle,budgets").await?;
    let flags = ["--controllers=cycle,budgets", "--allow-http-cidr=127.0.0.1/32", RETRY];
    let mut ours = lab.start_operator(operator, &[&flags[..], &types].concat()).await?;
    ours.await_log("elected").await?;
    sleep(Duration::from_secs(5)).await;
    ensure!(is_granted("first").await? && !is_granted("second").await?, "the grant does not count");
    api.delete("first", &DeleteParams::default()).await?;
    await_grant("second").await?;
    api.delete("second", &DeleteParams::default()).await?;
    await_none(&lab).await?;
    println!("ok      Its grant counts under ours, and the disruption that waited gets the next");
    Ok(())
}

async fn await_none(lab: &Lab) -> Result<()> {
    let gone = eventually("the NodeDisruptions to go", async || {
        Ok(lab.disruptions().list(&ListParams::default()).await?.items.is_empty().then_some(()))
    });
    Ok(gone.await?)
}
