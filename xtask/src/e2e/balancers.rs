//! A cycle behind load balancers, which are slow to take a node in and to let one go.

use std::time::Duration;

use anyhow::{Result, ensure};
use cyclops_lab::{
    Lab,
    aws::TargetGroup,
    real::{Balancer, RealLab, Traffic},
};
use serde_json::json;

use super::support::{
    WORKERS, ensure_served, install_apart, kept_promises, members, request_for, succeeds, web,
};

pub(super) async fn no_request_through_a_load_balancer_fails(lab: &mut RealLab) -> Result<()> {
    let slow = |name, groups| TargetGroup {
        registration_time: Duration::from_secs(8),
        deregistration_time: Duration::from_secs(24),
        ..TargetGroup::new(name, groups)
    };
    let (own, managed) = (slow("of-the-group", &[WORKERS]), slow("of-the-service", &[]));
    install_apart(lab, &[]).await?;
    lab.deploy(web().map(|mut manifest| {
        if manifest["kind"] == "Service" {
            manifest["spec"]["type"] = "LoadBalancer".into();
            manifest["spec"]["ports"][0]["nodePort"] = managed.port.into();
        }
        manifest
    }))
    .await?;
    let status =
        json!({ "status": { "loadBalancer": { "ingress": [{ "hostname": managed.address() }] } } });
    let patch = format!("--patch={status}");
    lab.plane
        .kubectl(&["patch", "service/web", "--subresource=status", "--type=merge", &patch])
        .await?;
    let (own, managed) =
        tokio::try_join!(Balancer::start(lab, own, 2), Balancer::start(lab, managed, 2))?;

    let clients =
        tokio::try_join!(Traffic::start_at(own.address), Traffic::start_at(managed.address))?;
    lab.submit(&Lab::request("all", WORKERS, 2)).await?;
    succeeds(lab, "all").await?;
    ensure_served("through the group's target group", &clients.0.stop().await?, &[])?;
    ensure_served("through the Service's target group", &clients.1.stop().await?, &[])?;
    ensure!(kept_promises(lab).await?.terminated.len() == 2);
    println!("  calls to AWS: {:?}", lab.cloud().calls);

    // The same client notices a node that ends too soon. Its group's target group would still hold it.
    drop(own);
    lab.cloud().target_groups.remove("of-the-group");
    let (node, client) = (members(lab).remove(0), Traffic::start_at(managed.address).await?);
    let mut hasty = request_for(&node);
    hasty.spec.cycle_settings.load_balancer_delay = Some(Duration::ZERO.into());
    lab.submit(&hasty).await?;
    succeeds(lab, &node).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let tally = client.stop().await?;
    println!("  with loadBalancerDelay: 0s: {tally} requests failed");
    ensure!(!tally.failed.is_empty(), "the client notices no outage");
    Ok(())
}
