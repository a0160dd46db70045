//! Machines that die in the middle of a cycle, while the cloud still says that they run.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cyclops_api::atlassian::v1::{CycleNodeRequestPhase::Failed, Step, conditions};
use cyclops_lab::{
    Lab, apps, eventually,
    real::{
        RealLab, Traffic,
        apps::{serving, with_pre_stop},
    },
};
use cyclops_plan::{Timestamp, model::Pod};
use serde_json::Value;

use super::support::{
    NO_PAUSE, WORKERS, await_step, cut_power, ends_as, ensure_served, install_apart, kept_promises,
    leaders_node, members, node_of, operator_pods, request_for, succeeds, web,
};

pub(super) async fn the_leaders_node_loses_power(lab: &mut RealLab) -> Result<()> {
    lab.install_operator(&[NO_PAUSE]).await?;
    lab.deploy(web()).await?;
    let (leader, client) = (leaders_node(lab).await?, Traffic::start(lab, "web").await?);
    let pods = operator_pods(lab).await?;
    ensure!(pods[0].node != pods[1].node, "both replicas are on one node");

    lab.submit(&Lab::request("all", WORKERS, 3)).await?;
    eventually("the surge", async || Ok((lab.cloud().instances.len() > 4).then_some(()))).await?;
    let outage = cut_power(lab, &leader).await?;
    succeeds(lab, "all").await?;
    ensure_served("web", &client.stop().await?, &[outage])?;
    ensure!(kept_promises(lab).await?.terminated.len() == 3);
    Ok(())
}

/// A pod on this node whose preStop outlasts its grace period.
fn slow_to_stop(node: &str, seconds: u32) -> Value {
    let [mut pod, _] = serving(with_pre_stop(apps::pod(&format!("slow-{node}"), node)));
    pod["spec"]["terminationGracePeriodSeconds"] = seconds.into();
    pod["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] = seconds.into();
    pod
}

async fn await_eviction(lab: &RealLab, node: &str) -> Result<()> {
    let is_leaving =
        |pod: Pod| pod.meta.name.to_string() == format!("slow-{node}") && pod.is_terminating();
    let evicted = eventually("an eviction", async || {
        Ok(lab.pods().await?.into_iter().map(Pod::from).any(is_leaving).then_some(()))
    });
    Ok(evicted.await?)
}

pub(super) async fn a_node_loses_power_in_mid_drain(lab: &mut RealLab) -> Result<()> {
    let (first, second) = ("workers-1", "workers-2");
    install_apart(lab, &[]).await?;
    lab.deploy(web().chain([slow_to_stop(first, 10), slow_to_stop(second, 600)])).await?;
    let client = Traffic::start(lab, "web").await?;

    // The grace periods end within the time limit, so the cycle finishes.
    lab.submit(&request_for(first)).await?;
    await_eviction(lab, first).await?;
    let mut outages = vec![cut_power(lab, first).await?];
    succeeds(lab, first).await?;

    // The grace periods outlast the time limit, so the cycle fails. The replacement stays for as
    // long as the node is dead.
    let mut request = request_for(second);
    request.spec.cycle_settings.cycling_timeout = Some(Duration::from_secs(25).into());
    lab.submit(&request).await?;
    let replacement = await_step(lab, second, &Step::Draining).await?;
    await_eviction(lab, second).await?;
    outages.push(cut_power(lab, second).await?);
    let message = ends_as(lab, second, &Failed).await?.message;
    ensure!(message.contains("not Ready"), "{message}");
    ensure!(members(lab).contains(&replacement) && node_of(lab, &replacement).await?.takes_pods());

    lab.power_on(second).await?;
    lab.await_request(second, "to be mended", |request| {
        let stranded = request.status.as_ref().and_then(|it| it.condition(conditions::STRANDED));
        stranded.is_some_and(|it| it.status == "False")
    })
    .await?;
    let members = members(lab);
    ensure!(members.len() == 3 && members.iter().any(|it| it == second), "{members:?}");
    ensure_served("web", &client.stop().await?, &outages)?;
    kept_promises(lab).await.map(drop)
}

pub(super) async fn a_replacement_loses_power_after_its_proof(lab: &mut RealLab) -> Result<()> {
    let (old, before, limit) = ("workers-1", members(lab), Duration::from_secs(30));
    install_apart(lab, &["--set=extraArgs[1]=--cnr-scale-up-limit=30s"]).await?;
    lab.deploy(web().chain([slow_to_stop(old, 30)])).await?;
    let client = Traffic::start(lab, "web").await?;

    lab.submit(&request_for(old)).await?;
    let replacement = await_step(lab, old, &Step::Draining).await?;
    let serves_there = |pod: Pod| pod.is_available() && pod.node.as_deref() == Some(&replacement);
    eventually("a pod to serve on the replacement", async || {
        Ok(lab.pods().await?.into_iter().map(Pod::from).any(serves_there).then_some(()))
    })
    .await?;
    let outage = cut_power(lab, &replacement).await?;
    eventually("the old node to be uncordoned", async || {
        Ok(node_of(lab, old).await?.takes_pods().then_some(()))
    })
    .await?;
    let cordoned_for = Timestamp::now().duration_since(outage.end).unsigned_abs();
    ensure!(cordoned_for < limit * 2, "the old node stayed cordoned for {cordoned_for:?}");

    let message = ends_as(lab, old, &Failed).await?.message;
    ensure!(message.contains(&format!("{replacement} is not Ready")), "{message}");
    ensure!(members(lab) == before);
    let lost = lab.cloud().instances.values().find(|it| it.node_name() == replacement).cloned();
    ensure!(!lost.context("the replacement has no instance")?.is_alive());
    ensure_served("web", &client.stop().await?, &[outage])?;
    kept_promises(lab).await.map(drop)
}
