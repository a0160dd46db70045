//! Cyclops 0.1.0 meets a request in place, as after a downgrade.

use std::time::Duration;

use anyhow::{Result, ensure};
use cyclops_api::atlassian::v1::CycleNodeRequestPhase as Phase;
use cyclops_lab::{Lab, PodTimes, Predecessor, aws::Group, maintenance};
use serde_json::json;

/// It is far longer than 0.1.0 takes to launch a replacement.
const WATCHED_FOR: Duration = Duration::from_secs(10);

pub(super) async fn run() -> Result<()> {
    let release = Predecessor::first_release()?;
    let lab = Lab::start([Group::new("workers", 2)], PodTimes::default()).await?;
    lab.cloud().calls.clear();
    let _operator = lab.start_operator(release.program(), &["--no-leader-elect"]).await?;
    for definitions in ["new", "own"] {
        if definitions == "own" {
            release.install_definitions(&lab.plane).await?;
        }
        for group in [json!(""), json!(null)] {
            let name =
                format!("{definitions}-{}", if group.is_null() { "absent" } else { "empty" });
            let mut request = json!(
                maintenance::request(&name, "workers", 1).with_namespace(cyclops_lab::NAMESPACE)
            );
            request["spec"]["nodeGroupName"] = group;
            // Without kubectl's own validation, the API server drops the fields that it does not know.
            let create = ["create", "--validate=false", "--filename=-"];
            let created = lab.plane.kubectl_with_input(&create, &request.to_string()).await;
            let outcome = if let Err(refusal) = created {
                refusal.to_string()
            } else {
                let status = lab.outcome(&name).await?.status.unwrap_or_default();
                ensure!(status.phase == Phase::Failed, "{name} is {}", status.phase);
                status.message
            };
            ensure!(outcome.contains("nodeGroupName"), "{name}: {outcome}");
            println!("{name}: {}", outcome.trim());
        }
    }
    tokio::time::sleep(WATCHED_FOR).await;
    let nodes = lab.plane.kubectl(&["get", "nodes"]).await?;
    ensure!(lab.cloud().instances.len() == 2 && !nodes.contains("SchedulingDisabled"), "{nodes}");
    println!("0.1.0 refused each request, and touched no node.");
    Ok(())
}
