//! The operator as a process: starting, stopping and standing in for another.

use cyclops_lab::ControlPlane;

use crate::support::*;

#[tokio::test]
async fn with_the_go_cyclops_definitions_it_says_so_and_does_nothing() -> Result<()> {
    let plane = ControlPlane::start_bare().await?;
    let mut definitions = cyclops_api::crds();
    for version in definitions.iter_mut().flat_map(|definition| &mut definition.spec.versions) {
        version.subresources = None;
    }
    plane.install_crds(definitions).await?;

    let mut operator = Operator::spawn(binary(), &plane, "http://127.0.0.1:1", &[])?;
    eventually("the complaint", async || {
        Ok(operator.log().find("is the Go Cyclops's: stop its programs"))
    })
    .await?;
    operator.check()?;
    assert!(operator.get("/healthz").await.is_ok() && operator.get("/readyz").await.is_err());
    assert!(plane.kubectl(&["get", "--namespace=kube-system", "lease/cyclops"]).await.is_err());
    Ok(())
}

#[tokio::test]
async fn only_the_leader_acts_and_a_successor_finishes_its_request() -> Result<()> {
    let lab = lab([Group::new("workers", 2)]).await?;
    let leader = lab.start_operator(binary(), &["--cnr-scale-up-wait=1h"]).await?;
    eventually("an election", async || Ok(leader.log().find("elected"))).await?;
    let successor = lab.start_operator(binary(), &[]).await?;

    lab.submit(&Lab::request("shared", "workers", 1)).await?;
    waits(
        &lab,
        "shared",
        cyclops_api::atlassian::v1::WaitReason::Replacement,
        "--cnr-scale-up-wait is 1h",
    )
    .await?;
    assert!(!successor.log().contains("elected"));

    assert!(leader.stop().await?.success());
    succeeds(&lab, "shared").await?;
    assert_eq!(kept_promises(&lab).await.terminated.len(), 2);
    Ok(())
}
