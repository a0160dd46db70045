//! What a careful person would script, with no sleeps of their own.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use cyclops_lab::{
    Lab,
    aws::{Call, Instance},
    judge::Fact,
};
use futures::future::try_join_all;
use tokio::{sync::watch, time::timeout};

use super::{
    figures::PATIENCE,
    world::{DAEMON, GROUP, World},
};

/// For each batch: detach it, wait for the replacements and their DaemonSet pods, run `kubectl
/// drain` on all of it at once, and terminate it.
pub(super) async fn run(lab: &Lab, world: &World) -> Result<()> {
    let (tell, mut ready_daemons) = watch::channel(BTreeSet::new());
    let old: Vec<Instance> = lab.cloud().members(GROUP).cloned().collect();
    let old_nodes: BTreeSet<_> = old.iter().map(Instance::node_name).collect();
    lab.witness(move |fact| {
        if let Fact::Pod(pod) = fact
            && pod.is_ready
            && pod.meta.labels.get("app") == Some(DAEMON)
            && let Some(node) = pod.node.clone().filter(|node| !old_nodes.contains(&**node))
        {
            tell.send_if_modified(|nodes| nodes.insert(node));
        }
    });

    let mut replaced = 0;
    for batch in old.chunks(world.concurrency as usize) {
        let call = |call| lab.cloud().call(&call).map_err(|refusal| anyhow!(refusal.message));
        let instances: Vec<_> = batch.iter().map(|instance| instance.id.clone()).collect();
        call(Call::Detach { group: GROUP.into(), instances: instances.clone(), decrement: false })?;
        replaced += batch.len();
        timeout(PATIENCE, ready_daemons.wait_for(|nodes| nodes.len() >= replaced))
            .await
            .context("the replacements did not come")??;
        try_join_all(batch.iter().map(async |instance| {
            lab.plane.kubectl(&["drain", "--ignore-daemonsets", &instance.node_name()]).await
        }))
        .await?;
        call(Call::Terminate { instances })?;
    }
    Ok(())
}
