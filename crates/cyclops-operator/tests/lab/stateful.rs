//! Volumes and blocked pods, with Kubernetes's own controllers and its own refusals.

use std::time::Duration;

use cyclops_api::atlassian::v1::{WaitReason, keys};
use cyclops_lab::PodTimes;
use serde_json::{Value, json};

use crate::support::*;

/// A StatefulSet of one pod with one claim, and the class that binds it.
fn database() -> [Value; 2] {
    let mut set = apps::stateful_set("db", 1);
    let claim = json!({ "storageClassName": "disk", "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    set["spec"]["volumeClaimTemplates"] =
        json!([{ "metadata": { "name": "data" }, "spec": claim }]);
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": "disk" },
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    [class, set]
}

/// A volume that only nodes with this label can use.
fn volume(label: &str, value: &str) -> Value {
    let term =
        json!({ "matchExpressions": [{ "key": label, "operator": "In", "values": [value] }] });
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": { "name": format!("disk-{value}") },
        "spec": {
            "storageClassName": "disk",
            "accessModes": ["ReadWriteOnce"],
            "capacity": { "storage": "1Gi" },
            "local": { "path": "/mnt/disk" },
            "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } },
        },
    })
}

#[tokio::test]
async fn a_zonal_volume_gets_a_node_in_its_zone_and_detaches_before_termination() -> Result<()> {
    let mut lab = Lab::start(
        [Group::new("workers", 1)],
        PodTimes { detach: Duration::from_secs(8), ..PodTimes::default() },
    )
    .await?;
    lab.deploy([volume("topology.kubernetes.io/zone", "us-east-1a")].into_iter().chain(database()))
        .await?;
    lab.cloud().edit_group("workers", |group| group.zones = vec!["us-east-1b".into()]);
    let _operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("zonal", "workers", 1)).await?;

    eventually("a replacement in the wrong zone", async || {
        Ok(lab.cloud().instances.values().nth(1).map(|_| ()))
    })
    .await?;
    lab.cloud().edit_group("workers", |group| group.zones = vec!["us-east-1a".into()]);
    waits(&lab, "zonal", WaitReason::VolumeDetachment, "disk-us-east-1a").await?;
    assert_eq!(node_names(&lab).await?, ["workers-1", "workers-3"].map(String::from).into());
    succeeds(&lab, "zonal").await?;
    assert!(!kept_promises(&lab).await.warnings.contains("VolumesStillAttached"));
    Ok(())
}

#[tokio::test]
async fn a_local_volume_holds_its_node_until_its_loss_is_allowed_and_is_then_rebuilt() -> Result<()>
{
    let mut lab = lab([Group::new("workers", 1)]).await?;
    lab.deploy(
        ["workers-1", "workers-2"]
            .map(|node| volume("kubernetes.io/hostname", node))
            .into_iter()
            .chain(database()),
    )
    .await?;
    let _operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("local", "workers", 1)).await?;

    waits(&lab, "local", WaitReason::LocalVolume, "default/data-db-0").await?;
    assert_eq!(lab.cloud().instances.len(), 1);
    lab.plane
        .kubectl(&["annotate", "pvc/data-db-0", &format!("{}=true", keys::ALLOW_LOSS)])
        .await?;
    succeeds(&lab, "local").await?;
    assert_eq!(
        lab.plane
            .kubectl(&["get", "pvc/data-db-0", "--output=jsonpath={.spec.volumeName}"])
            .await?,
        "disk-workers-2"
    );
    assert!(kept_promises(&lab).await.warnings.contains("LocalVolumeLost"));
    Ok(())
}

#[tokio::test]
async fn each_blocked_node_is_named_while_the_others_go_on() -> Result<()> {
    let mut lab = lab([Group::new("workers", 5)]).await?;
    let mut twin = apps::budget("doubled", 1);
    twin["metadata"]["name"] = "twin".into();
    let mut held = apps::pod("held", "workers-2");
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"] });
    let admission = |kind: &str, spec: Value| json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": "guard" }, "spec": spec });
    let mut broken = apps::crash_looping(apps::deployment("broken", 2));
    broken["spec"]["template"]["spec"]["affinity"] = json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": {
        "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "kubernetes.io/hostname", "operator": "In", "values": ["workers-4"] }] }],
    }}});
    broken["spec"]["template"]["metadata"]["annotations"][keys::ALLOW_UNSCHEDULABLE] =
        "true".into();
    lab.deploy([
        apps::pod("doubled", "workers-1"),
        apps::budget("doubled", 1),
        twin,
        held,
        apps::pod("guarded", "workers-3"),
        admission("ValidatingAdmissionPolicy", json!({
            "matchConstraints": { "resourceRules": [rule] },
            "validations": [{ "expression": "request.name != 'guarded'", "message": "it is mid-backup" }],
        })),
        admission("ValidatingAdmissionPolicyBinding", json!({ "policyName": "guard", "validationActions": ["Deny"] })),
        broken,
        apps::budget("broken", 1),
    ])
    .await?;
    let _operator = operator(&lab, &["--unhealthy-pod-termination-after=5s"]).await?;
    lab.submit(&Lab::request("blocked", "workers", 5)).await?;

    waits(&lab, "blocked", WaitReason::DisruptionBudget, "several PodDisruptionBudgets").await?;
    waits(&lab, "blocked", WaitReason::PodFinalizer, "example.com/hold").await?;
    waits(&lab, "blocked", WaitReason::EvictionRefused, "it is mid-backup").await?;
    let three_are_done = |request: &cyclops_api::atlassian::v1::CycleNodeRequest| {
        request.status.as_ref().is_some_and(|status| status.num_nodes_cycled == Some(3))
    };
    lab.await_request(
        "blocked",
        "to replace the free node, and those of the broken pods and of the stopped one",
        three_are_done,
    )
    .await?;
    assert!(kept_promises(&lab).await.warnings.contains("UnhealthyPodDeleted"));
    Ok(())
}
