//! `kubectl cycle retry`.

use anyhow::{Context, Error, Result};
use cyclops_plan::retry;
use kube::{Api, ResourceExt, api::PostParams};

use crate::{
    cluster::{Cluster, FIELD_MANAGER},
    output::{Exit, say},
    status,
};

pub(crate) async fn run(cluster: &Cluster, name: &str, waits: bool) -> Result<Exit> {
    let failed = cluster.request(name).await?;
    let (request, validated) =
        retry::of(&failed, &cluster.requests().await?).map_err(Error::msg)?;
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
