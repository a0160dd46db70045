//! What a person decides for a node that is stranded in place: `kubectl cycle release`, and a part of
//! `retry`. Each sets an annotation on the node's record.

use anyhow::{Context, Result};
use cyclops_api::atlassian::v1::{CycleNodeStatus, keys};
use cyclops_plan::model::{Cycle, Request};
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;

use crate::{
    cluster::{Cluster, FIELD_MANAGER},
    output::{Exit, say},
    steer,
};

pub(crate) async fn list(cluster: &Cluster) -> Result<Vec<Cycle>> {
    let halted = |record| Some(Cycle::from(record)).filter(Cycle::is_halted);
    let listed = cluster.list(cluster.served::<CycleNodeStatus>(), ListParams::default(), halted);
    listed.await.context("cannot list the records of nodes")
}

pub(crate) async fn release(cluster: &Cluster, node: &str) -> Result<Exit> {
    let cycle = list(cluster).await?.into_iter().find(|it| it.spec.node_name == node);
    let cycle = cycle.with_context(|| {
        format!(
            "no request in the namespace {} has stranded a node named {node}",
            cluster.namespace
        )
    })?;
    // A retry that waits for the node would take it again as soon as it is released.
    let requests = cluster.requests().await?;
    let run =
        requests.iter().find(|it| Some(&it.meta.uid) == cycle.owner.as_ref()).map(Request::run);
    let retries = requests.iter().filter(|it| {
        Some(it.run()) == run && !it.has_ended() && Some(&it.meta.uid) != cycle.owner.as_ref()
    });
    for retry in retries {
        steer::add_skip(cluster, &retry.meta.name, node).await?;
        say(format_args!("{} skips {node}", retry.meta.name))?;
    }
    annotate(cluster, &cycle, keys::RELEASE, "true").await?;
    say(format_args!(
        "{node} released: its Jobs will be deleted, and it will be uncordoned as it is"
    ))?;
    Ok(Exit::Success)
}

pub(crate) async fn retry(cluster: &Cluster, cycle: &Cycle) -> Result<()> {
    annotate(cluster, cycle, keys::RETRY, &cycle.retries().saturating_add(1).to_string()).await?;
    say(format_args!("{} will be tried again", cycle.spec.node_name))
}

async fn annotate(cluster: &Cluster, cycle: &Cycle, key: &str, value: &str) -> Result<()> {
    let (api, name) = (cluster.served::<CycleNodeStatus>(), &cycle.meta.name);
    let params =
        PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let metadata = json!({ "uid": cycle.meta.uid, "annotations": { key: value } });
    let patch = Patch::Merge(json!({ "metadata": metadata }));
    let patched = cluster.call(api.patch(name, &params, &patch)).await;
    patched.map(drop).with_context(|| format!("cannot annotate CycleNodeStatus {name}"))
}
