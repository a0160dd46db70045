//! The simulated machines, against the record of real ones.

use cyclops_lab::{Lab, PodTimes, Result, aws::Group, lifecycle};

#[tokio::test]
async fn simulated_machines_change_nodes_and_pods_in_the_order_that_real_ones_do() -> Result<()> {
    let lab = Lab::start([Group::new("workers", 1)], PodTimes::default()).await?;
    let seen = Box::pin(lifecycle::record(&lab, "workers")).await?;
    assert_eq!(seen, lifecycle::OF_REAL_KUBELET);
    Ok(())
}
