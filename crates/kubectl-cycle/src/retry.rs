//! `kubectl cycle retry`.

use anyhow::{Context, Error, Result};
use cyclops_plan::retry;
use kube::{Api, ResourceExt, api::PostParams};

use crate::{
    cluster::{Cluster, FIELD_MANAGER},
    output::{Exit, say},
    status, stranded,
};

pub(crate) async fn run(cluster: &Cluster, name: &str, waits: bool) -> Result<Exit> {
    let failed = cluster.request(name).await?;
    let others = cluster.requests().await?;
    let mut halted = if failed.is_in_place() { stranded::list(cluster).await? } else { Vec::new() };
    halted.retain(|cycle| cycle.owner.as_ref() == Some(&failed.meta.uid) && failed.has_ended());
    for cycle in &halted {
        stranded::retry(cluster, cycle).await?;
    }
    // After a second failure of a stranded node, the first retry still waits for it.
    let waiting = others.iter().find(|it| !it.has_ended() && it.run() == failed.run());
    if let Some(name) = waiting.filter(|_| !halted.is_empty()).map(|it| it.meta.name.to_string()) {
        say(format_args!("{name} goes on after that"))?;
        return if waits { status::follow(cluster, vec![name]).await } else { Ok(Exit::Success) };
    }

    let (request, validated) = retry::of(&failed, &others).map_err(Error::msg)?;
    let mut left = cluster.targets_of(&failed, validated).await?;
    left.retain(|node| !failed.skips(&node.meta.name));
    if left.is_empty() {
        return say(format_args!("{name} has no nodes left")).map(|()| Exit::Success);
    }
    let name = request.name_any();
    let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
    let requests = Api::namespaced(cluster.client.clone(), &cluster.namespace);
    cluster
        .call(requests.create(&params, &request))
        .await
        .with_context(|| format!("cannot create {name}"))?;
    say(format_args!("{name} created, for the {} nodes that are left", left.len()))?;
    if waits { status::follow(cluster, vec![name]).await } else { Ok(Exit::Success) }
}
