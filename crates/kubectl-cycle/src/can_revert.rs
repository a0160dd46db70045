//! `kubectl cycle can-revert`.

use anyhow::Result;
use cyclops_api::atlassian::v1::{CycleNodeRequest, CycleNodeStatus, NodeGroup};
use cyclops_plan::{downgrade, model::Cycle};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, api::ListParams};

use crate::{
    cluster::Cluster,
    output::{say, tell},
};

/// Prints each obstacle, and returns whether there is none.
pub(crate) async fn run(cluster: &Cluster) -> Result<bool> {
    let (client, all) = (|| cluster.client.clone(), ListParams::default);
    let cycles = cluster
        .list(cluster.untyped::<CycleNodeStatus>(), all(), |it| Some(Cycle::from(it)))
        .await?;
    let obstacles = [
        cluster
            .list(cluster.untyped::<CycleNodeRequest>(), all(), |it| {
                downgrade::of_request(&it.into(), &cycles)
            })
            .await?,
        cycles.iter().filter_map(downgrade::of_cycle).collect(),
        cluster
            .list(Api::<Node>::all(client()), all(), |it| downgrade::of_node(&it.into()))
            .await?,
        cluster
            .list(cluster.untyped::<NodeGroup>(), all(), |it| downgrade::of_node_group(&it))
            .await?,
        cluster.list(Api::<Pod>::all(client()), all(), |it| downgrade::of_pod(&it.into())).await?,
    ]
    .concat();
    for obstacle in &obstacles {
        say(obstacle)?;
    }
    if obstacles.is_empty() {
        tell(
            "Nothing is in flight, no mark is left, and no setting would be dropped. The Go \
             Cyclops can take over.",
        );
    }
    Ok(obstacles.is_empty())
}
