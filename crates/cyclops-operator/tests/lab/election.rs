//! Two replicas, and a Go manager.

use std::time::Duration;

use cyclops_api::atlassian::v1::WaitReason;
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Resource,
    api::{DeleteParams, Patch, PatchParams},
};
use tokio::time::sleep;

use crate::support::*;

const LOCK: &str = "cyclops-lock";

/// With the pods `first`, `second` and `go`, on a node that is not replaced.
async fn lab_with_pods() -> Result<Lab> {
    let mut lab = lab([Group::new("system", 1), Group::new("workers", 2)]).await?;
    lab.deploy(["first", "second", "go"].map(|name| own_pod(name, "system-1"))).await?;
    Ok(lab)
}

async fn two_replicas() -> Result<(Lab, Operator, Operator)> {
    let lab = lab_with_pods().await?;
    let (leader, standby) = start_replicas(&lab).await?;
    Ok((lab, leader, standby))
}

/// A leader with a node in flight that it will take no further, and a standby that would.
async fn start_replicas(lab: &Lab) -> Result<(Operator, Operator)> {
    let mut leader =
        lab.start_operator(binary(), &["POD_NAME=first", "--cnr-scale-up-wait=1h"]).await?;
    leader.await_log("holding cyclops-lock").await?;
    let standby = lab.start_operator(binary(), &["POD_NAME=second"]).await?;
    lab.submit(&Lab::request("shared", "workers", 1)).await?;
    waits(lab, "shared", WaitReason::Replacement, "--cnr-scale-up-wait is 1h").await?;
    assert!(!standby.log().contains("elected"));
    assert_eq!(holder(lab).await?.as_deref(), Some("first"));
    Ok((leader, standby))
}

async fn holder(lab: &Lab) -> Result<Option<String>> {
    let lock = Api::<ConfigMap>::namespaced(lab.plane.client(), NAMESPACE).get_opt(LOCK).await?;
    Ok(lock.map(|lock| lock.owner_references()[0].name.clone()))
}

async fn assert_taken_over(lab: &Lab) -> Result<()> {
    succeeds(lab, "shared").await?;
    assert_eq!(kept_promises(lab).await.terminated.len(), 2);
    assert_eq!(holder(lab).await?.as_deref(), Some("second"));
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_told_to_stop_gives_up_its_lease_at_once() -> Result<()> {
    let (lab, leader, standby) = two_replicas().await?;
    standby.freeze()?;
    assert!(leader.stop().await?.success());
    let args = [
        "get",
        "--namespace",
        NAMESPACE,
        "lease/cyclops",
        "--output=jsonpath={.spec.holderIdentity}",
    ];
    assert_eq!(lab.plane.kubectl(&args).await?, "");
    standby.thaw()?;
    assert_taken_over(&lab).await
}

#[tokio::test]
async fn a_successor_does_not_list_again_a_large_kind_that_it_has_followed() -> Result<()> {
    let lab = lab_with_pods().await?;
    let budgets = (0..=1000).map(|number| apps::budget(&format!("idle-{number}"), 1));
    cyclops_lab::create_all(&lab.plane.client(), "default", budgets).await?;
    let (leader, _standby) = start_replicas(&lab).await?;
    let lists = |resource: &str| {
        let calls = lab.plane.operator_calls()?;
        let lists = calls.iter().filter(|it| it.verb == "list" && it.resource == resource);
        Ok::<_, cyclops_lab::Error>(lists.count())
    };
    let before = lists("poddisruptionbudgets")?;
    assert_eq!(lists("cyclenoderequests")?, 1, "a standby reads no request");

    // The lab's etcd is too old to tell the API server that a kind is at rest.
    let api = Api::<PodDisruptionBudget>::default_namespaced(lab.plane.client());
    let keep_changing = async {
        loop {
            let note = json!({ "metadata": { "annotations": { "at": cyclops_lab::judge::Timestamp::now() } } });
            api.patch("idle-0", &PatchParams::default(), &Patch::Merge(note)).await?;
            sleep(Duration::from_millis(200)).await;
        }
    };
    assert!(leader.stop().await?.success());
    tokio::select! {
        outcome = assert_taken_over(&lab) => outcome,
        failure = keep_changing => failure,
    }?;
    // That one asks only for the version. A whole list has two pages.
    assert_eq!((lists("poddisruptionbudgets")? - before, lists("cyclenoderequests")?), (1, 2));
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_killed_is_succeeded() -> Result<()> {
    let (lab, leader, _standby) = two_replicas().await?;
    drop(leader);
    assert_taken_over(&lab).await
}

#[tokio::test]
async fn a_successor_that_may_not_change_the_locks_owner_leads_all_the_same() -> Result<()> {
    let (lab, leader, _standby) = two_replicas().await?;
    let as_in_0_1_0 =
        r#"--patch=[{"op":"replace","path":"/rules/1/verbs","value":["get","update"]}]"#;
    let role = ["patch", "--namespace", NAMESPACE, "role/cyclops-lock", "--type=json", as_in_0_1_0];
    lab.plane.kubectl(&role).await?;
    drop(leader);
    succeeds(&lab, "shared").await?;
    assert_eq!(holder(&lab).await?.as_deref(), Some("first"));

    lab.plane.kubectl(&["delete", "--namespace", NAMESPACE, "pod/first"]).await?;
    eventually("the lock to be made anew", async || {
        Ok(holder(&lab).await?.filter(|holder| holder == "second").map(drop))
    })
    .await
}

#[tokio::test]
async fn a_frozen_leader_is_succeeded_and_writes_nothing_when_it_wakes() -> Result<()> {
    let (lab, mut leader, standby) = two_replicas().await?;
    leader.freeze()?;
    assert_taken_over(&lab).await?;

    // There is work for it to find, and nobody else to do it.
    drop(standby);
    lab.submit(&Lab::request("tempting", "workers", 1)).await?;
    let writes = || {
        Ok::<_, cyclops_lab::Error>(
            lab.plane.operator_calls()?.iter().filter(|it| it.is_work() && it.bytes > 0).count(),
        )
    };
    lab.history().await;
    let before = (writes()?, lab.cloud().calls.clone());
    leader.thaw()?;
    assert_eq!(leader.await_exit().await?.code(), Some(1));
    assert_mentions(&leader.log(), &["the Lease could not be renewed"]);
    assert_eq!((writes()?, lab.cloud().calls.clone()), before);
    Ok(())
}

#[tokio::test]
async fn the_lock_of_a_go_manager_is_waited_for_and_ends_a_leader_that_finds_it() -> Result<()> {
    let lab = lab_with_pods().await?;
    let pods = Api::<Pod>::namespaced(lab.plane.client(), NAMESPACE);
    let lock_of = async |pod| {
        let owner = pods.get(pod).await?.owner_ref(&());
        let metadata = json!({ "name": LOCK, "namespace": NAMESPACE, "ownerReferences": [owner] });
        Ok::<_, kube::Error>(
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata }),
        )
    };
    lab.plane.apply([lock_of("go").await?]).await?;
    let mut operator = lab.start_operator(binary(), &["POD_NAME=first"]).await?;
    lab.submit(&Lab::request("waiting", "workers", 2)).await?;
    operator.await_log("pod go").await?;
    lab.history().await;
    assert_eq!(
        (lab.requests().get("waiting").await?.status, holder(&lab).await?),
        (None, Some("go".into()))
    );

    pods.delete("go", &DeleteParams::default()).await?;
    succeeds(&lab, "waiting").await?;
    assert_eq!(holder(&lab).await?.as_deref(), Some("first"));

    lab.plane
        .kubectl_with_input(&["replace", "--filename=-"], &lock_of("second").await?.to_string())
        .await?;
    assert_eq!(operator.await_exit().await?.code(), Some(1));
    assert_mentions(&operator.log(), &["has been taken by pod second"]);
    Ok(())
}
