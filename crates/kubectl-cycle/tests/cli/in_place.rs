//! A NodeGroup in place, from its plan to its report.

use cyclops_lab::{
    Lab, PodTimes, Result, apps,
    aws::Group,
    eventually,
    judge::Act,
    maintenance::{self, FLAGS},
};
use serde_json::json;

use crate::support::{assert_ends, cycle, in_lab, operator_path};

const STEPS: &str =
    "--output=jsonpath={range .items[*]}{.spec.nodeName} {.status.step} {.status.retries};{end}";

#[tokio::test]
async fn a_failed_node_is_retried_and_another_released() -> Result<()> {
    let mut lab = Lab::start([Group::new("metal", 3)], PodTimes::default()).await?;
    let mut pinned = apps::deployment("pinned", 1);
    pinned["spec"]["template"]["spec"]["nodeSelector"] =
        json!({ "kubernetes.io/hostname": "metal-2" });
    lab.deploy([pinned]).await?;
    let mut group = Lab::node_group("metal", 1);
    group.spec.node_group_name.clear();
    group.spec.cycle_settings = maintenance::request("", "metal", 1).spec.cycle_settings;
    lab.plane.apply([json!(group)]).await?;

    let plan = "plan metal --maintenance-namespace=maintenance";
    assert_ends(&cycle(&lab.plane, plan), 1, &["has no PodTemplate work"]);
    lab.allow_maintenance().await?;
    assert_ends(
        &cycle(&lab.plane, plan),
        0,
        &["Nodes maintained 3", "pinned", "is down until its node is back"],
    );

    let _operator = lab.start_operator(&operator_path(), &FLAGS).await?;
    let fail_on =
        |node: &str| lab.jobs().failure = Some((node.into(), "E: <disk> is full\n".into()));
    fail_on("metal-1");
    lab.submit(&maintenance::request("all", "metal", 1)).await?;
    lab.outcome("all").await?;
    let remedy = [
        "Its log ends: E: <disk> is full",
        "kubectl cycle retry all",
        "kubectl cycle release metal-1",
    ];
    assert_ends(&in_lab(&lab, "status all").await, 1, &remedy);
    assert_ends(&in_lab(&lab, "release metal-2").await, 1, &["has stranded a node named metal-2"]);

    fail_on("metal-3");
    assert_ends(
        &in_lab(&lab, "retry all --wait").await,
        1,
        &["metal-1 will be tried again", "metal-3"],
    );
    let page = lab.plane.folder().join("report.html");
    assert_ends(&in_lab(&lab, &format!("report all --output {}", page.display())).await, 0, &[]);
    let page = std::fs::read_to_string(page)?;
    assert!(page.contains("Rebooting") && !page.contains("<disk>"), "{page}");

    // It fails again, and the retry that waits for it must not take it after the release.
    assert_ends(&in_lab(&lab, "retry all-retry-1").await, 0, &["metal-3 will be tried again"]);
    eventually("the second failure", async || {
        let records = lab.plane.kubectl(&["get", "cns", "--all-namespaces", STEPS]).await?;
        Ok(records.contains("metal-3 Stranded 1").then_some(()))
    })
    .await?;
    let released = ["all-retry-2 skips metal-3", "metal-3 released"];
    assert_ends(&in_lab(&lab, "release metal-3").await, 0, &released);
    lab.outcome("all-retry-2").await?;
    eventually("the nodes to be back in service", async || {
        let nodes = lab.plane.kubectl(&["get", "nodes"]).await?;
        Ok((!nodes.contains("SchedulingDisabled")).then_some(()))
    })
    .await?;
    assert_eq!(lab.nodes_with(Act::Reboot).await, ["metal-1", "metal-2"]);
    let verdict = lab.verdict().await;
    assert!(verdict.breaches.is_empty(), "{:#?}", verdict.breaches);
    Ok(())
}
