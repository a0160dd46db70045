//! The real binary in a NodePool, beside the lab's imitation of Karpenter.

use cyclops_lab::karpenter::{Karpenter::Imitation, PoolLab, trials};

use crate::support::*;

#[tokio::test]
async fn a_pool_is_cycled_and_then_again_for_its_drift() -> Result<()> {
    let mut pools = trials::start(Imitation, 2).await?;
    trials::a_cycle(&mut pools, binary()).await?;
    trials::a_drift(&mut pools, binary()).await
}

#[tokio::test]
async fn a_rollback_deletes_our_claim() -> Result<()> {
    trials::a_rollback(&mut trials::start(Imitation, 2).await?, binary()).await
}

#[tokio::test]
async fn without_karpenters_definitions_a_request_is_invalid() -> Result<()> {
    let lab = lab([Group::new("workers", 1)]).await?;
    lab.plane.grant_with("cycle", &["--set=cloudProvider=aws\\,karpenter"]).await?;
    let _operator =
        operator(&lab, &["--cloud-provider=aws,karpenter", "--cnr-node-equilibrium-wait-limit=2s"])
            .await?;
    let mut request = PoolLab::request("pool", 1);
    request.spec.selector = Lab::request("", "workers", 1).spec.selector;
    lab.submit(&request).await?;
    let status = fails(&lab, "pool", &["the cluster has no NodePool of karpenter.sh/v1"]).await?;
    assert_eq!(status.condition("Failed").unwrap().reason, "Invalid");
    lab.submit(&Lab::request("group", "workers", 1)).await?;
    succeeds(&lab, "group").await.map(drop)
}
