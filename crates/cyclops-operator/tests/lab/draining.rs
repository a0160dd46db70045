//! How pods leave a node.

use cyclops_api::{
    GoDuration,
    atlassian::v1::{CycleMethod, WaitReason, keys},
};
use serde_json::{Value, json};

use crate::support::*;

fn protected(name: &str, node: &str) -> Value {
    let mut pod = apps::pod(name, node);
    pod["metadata"]["annotations"] = json!({ keys::DO_NOT_DISRUPT: "true" });
    pod
}

#[tokio::test]
async fn the_wait_method_waits_for_protected_pods_but_not_for_ignored_ones() -> Result<()> {
    let mut lab = lab([Group::new("workers", 3)]).await?;
    let mut elsewhere = protected("sandboxed", "workers-3");
    elsewhere["metadata"]["namespace"] = "kube-public".into();
    lab.deploy([
        protected("job", "workers-1"),
        apps::pod("neighbour", "workers-1"),
        protected("preview", "workers-2"),
        elsewhere,
    ])
    .await?;
    let _operator = operator(&lab, &[]).await?;
    let mut request = Lab::request("patient", "workers", 3);
    request.spec.cycle_settings = (request.spec.cycle_settings.with_method(CycleMethod::Wait))
        .with_ignore_namespaces(["kube-public"])
        .with_ignore_pods_labels([("app", vec!["preview".into()])]);
    lab.submit(&request).await?;

    lab.await_request("patient", "to replace two nodes", |request| {
        request.status.as_ref().is_some_and(|status| status.num_nodes_cycled == Some(2))
    })
    .await?;
    let wait = waits(&lab, "patient", WaitReason::ProtectedPod, "default/job").await?;
    assert_eq!(wait.node.as_deref(), Some("workers-1"));
    assert!(is_cordoned(&node(&lab, "workers-1").await?));
    assert_eq!(
        lab.pods().await?.iter().map(ResourceExt::name_any).collect::<Vec<_>>(),
        ["job", "neighbour"]
    );

    lab.plane
        .kubectl(&[
            "patch",
            "pod/job",
            "--subresource=status",
            r#"--patch={"status":{"phase":"Succeeded"}}"#,
        ])
        .await?;
    succeeds(&lab, "patient").await?;
    assert_eq!(kept_promises(&lab).await.evictions, 3);
    Ok(())
}

#[tokio::test]
async fn labels_are_removed_only_from_pods_that_may_go() -> Result<()> {
    let mut lab = lab([Group::new("workers", 1)]).await?;
    let serving = |mut pod: Value| {
        pod["metadata"]["labels"]["example.com/serving"] = "yes".into();
        // Keeps it there to be looked at.
        pod["metadata"]["finalizers"] = json!(["example.com/hold"]);
        pod
    };
    let mut closed = apps::budget("guarded", 0);
    closed["spec"] = json!({ "selector": closed["spec"]["selector"], "minAvailable": 1 });
    lab.deploy([
        serving(protected("free", "workers-1")),
        serving(apps::pod("guarded", "workers-1")),
        closed,
    ])
    .await?;
    let _operator = operator(&lab, &[]).await?;
    let mut request = Lab::request("unlabel", "workers", 1);
    request.spec.cycle_settings.labels_to_remove = vec!["example.com/serving".into(), "app".into()];
    lab.submit(&request).await?;

    waits(&lab, "unlabel", WaitReason::DisruptionBudget, "default/guarded").await?;
    let labels = async || {
        Ok::<_, cyclops_lab::Error>(
            lab.pods().await?.iter().map(|pod| pod.labels().len()).collect::<Vec<_>>(),
        )
    };
    assert_eq!(labels().await?, [0, 2]);

    lab.plane.kubectl(&["patch", "pdb/guarded", r#"--patch={"spec":{"minAvailable":0}}"#]).await?;
    eventually("the labels to go", async || Ok((labels().await? == [0, 0]).then_some(()))).await?;
    assert_eq!(kept_promises(&lab).await.evictions, 2);
    Ok(())
}

#[tokio::test]
async fn a_blocked_node_is_rolled_back_alone_and_its_busy_replacement_is_drained() -> Result<()> {
    let mut lab = lab([Group::new("workers", 3).with_limits(0, 3)]).await?;
    let mut closed = apps::budget("pinned", 0);
    closed["spec"] = json!({ "selector": closed["spec"]["selector"], "minAvailable": 1 });
    lab.deploy([
        apps::pod("pinned", "workers-1"),
        closed,
        apps::deployment("web", 9),
        apps::budget("web", 2),
    ])
    .await?;
    lab.cloud().denied.insert("UpdateAutoScalingGroup");
    let _operator = operator(&lab, &[]).await?;
    let mut request = Lab::request("blocked", "workers", 1);
    request.spec.cycle_settings.cycling_timeout = "8s".parse::<GoDuration>().ok();
    lab.submit(&request).await?;

    fails(
        &lab,
        "blocked",
        &["workers-1: the node was not empty within 8s", "PodDisruptionBudget default/pinned"],
    )
    .await?;
    let state = state_of(&lab, "workers");
    assert_eq!(state.members, ["workers-1", "workers-5", "workers-6"].map(String::from).into());
    assert_eq!((state.size, state.outside.len()), (3, 0));
    assert!(!is_cordoned(&node(&lab, "workers-1").await?));
    assert!(kept_promises(&lab).await.apps["web"].lowest >= 7);
    Ok(())
}
