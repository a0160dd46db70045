//! Maintenance in place, with the real Job controller, Pod Security and admission.

use std::{fs, process::Command, time::Duration};

use cyclops_api::atlassian::v1::{CycleNodeRequest, MaintainWhen, WaitReason, keys};
use cyclops_lab::{
    CHART, ControlPlane, MISSING_IMAGE,
    judge::{Act, Fact},
    maintenance::{self, FLAGS},
};
use k8s_openapi::api::core::v1::Node;
use kube::api::{Api, ListParams, Patch, PatchParams};

use crate::support::*;

async fn metal(size: u32) -> Result<Lab> {
    let mut lab = lab([Group::new("metal", size)]).await?;
    lab.allow_maintenance().await?;
    lab.deploy([apps::deployment("web", 2), apps::budget("web", 1), apps::daemon_set("agent")])
        .await?;
    Ok(lab)
}

async fn jobs(lab: &Lab) -> Result<String> {
    lab.plane.kubectl(&["get", "jobs", "--all-namespaces", "--output=name"]).await
}

async fn conditions(lab: &Lab, node: &str) -> Result<String> {
    lab.plane
        .kubectl(&["get", "node", node, "--output=jsonpath={.status.conditions[*].type}"])
        .await
}

#[tokio::test]
async fn each_node_is_rebooted_once_though_the_operator_dies_at_every_job() -> Result<()> {
    let lab = metal(2).await?;
    lab.plane.apply([apps::application_budget("web", 1)]).await?;
    lab.jobs().work_time = Duration::from_secs(2);
    let mut running = operator_with_budgets(&lab, &FLAGS).await?;
    let (tell, mut acts) = tokio::sync::mpsc::unbounded_channel();
    lab.witness(move |fact| {
        if let Fact::Maintained { node, .. } = fact {
            tell.send(node.to_string()).ok();
        }
    });
    lab.submit(&maintenance::request("all", "metal", 1)).await?;
    for _ in 0..4 {
        let node =
            tokio::time::timeout(Duration::from_mins(5), acts.recv()).await.unwrap().unwrap();
        drop(running);
        assert_mentions(&conditions(&lab, &node).await?, &["Ready", "Drained"]);
        running = operator(&lab, &[&["--controllers=cycle,budgets"][..], &FLAGS].concat()).await?;
    }
    succeeds(&lab, "all").await?;
    kept_promises(&lab).await;
    for act in [Act::Work, Act::Reboot] {
        assert_eq!(lab.nodes_with(act).await, ["metal-1", "metal-2"]);
    }
    for node in lab.nodes().await? {
        assert!(!is_cordoned(&node) && node.annotations().contains_key(keys::MAINTAINED_AT));
        assert_eq!(conditions(&lab, &node.name_any()).await?, "Ready");
    }
    assert_eq!(jobs(&lab).await?, "");
    assert!(lab.cloud().calls.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_missing_template_and_pod_security_hold_a_request_before_any_drain() -> Result<()> {
    let lab = metal(1).await?;
    let level = async |level: &str| {
        let label = format!("pod-security.kubernetes.io/enforce={level}");
        lab.plane
            .kubectl(&["label", "--overwrite", "namespace", maintenance::NAMESPACE, &label])
            .await
    };
    level("baseline").await?;
    let operator =
        operator(&lab, &[FLAGS[0], FLAGS[1], "--cnr-node-equilibrium-wait-limit=10s"]).await?;
    let mut request = maintenance::request("all", "metal", 1);
    request.spec.cycle_settings.in_place.as_mut().unwrap().work = Some("upgrade".into());
    lab.submit(&request).await?;
    waits(&lab, "all", WaitReason::Preflight, "has no PodTemplate upgrade").await?;
    lab.plane.apply([maintenance::template("upgrade", MISSING_IMAGE)]).await?;
    waits(&lab, "all", WaitReason::Preflight, "violates PodSecurity").await?;
    assert!(!is_cordoned(&node(&lab, "metal-1").await?) && jobs(&lab).await?.is_empty());

    // Only a kubelet can know that an image is missing.
    level("privileged").await?;
    lab.plane.kubectl(&["delete", "cnr", "all", "--namespace", NAMESPACE]).await?;
    lab.plane.kubectl(&["delete", "pdb", "web"]).await?;
    lab.submit(&request).await?;
    fails(&lab, "all", &["metal-1", "cannot start: ImagePullBackOff: image not found"]).await?;
    assert!(is_cordoned(&node(&lab, "metal-1").await?));
    assert_eq!(metric(&operator, "cyclops_stranded_nodes").await?, Some(1.0));
    kept_promises(&lab).await;
    Ok(())
}

/// A release that knows no `inPlace` reads such a request without it.
#[tokio::test]
async fn a_request_in_place_can_never_be_taken_for_one_that_replaces() -> Result<()> {
    let lab = lab([Group::new("metal", 1)]).await?;
    let _operator = operator(&lab, &[]).await?;
    let mut request = maintenance::request("off", "metal", 1);
    lab.submit(&request).await?;
    fails(&lab, "off", &["without --maintenance-namespace"]).await?;

    let mut unknown = CycleNodeRequest::new("unknown", request.spec.clone());
    unknown.spec.cycle_settings.in_place = None;
    lab.submit(&unknown).await?;
    fails(&lab, "unknown", &["name a cloud group"]).await?;

    (request.metadata.name, request.spec.node_groups_list) =
        (Some("both".into()), vec!["metal".into()]);
    assert_mentions(&lab.submit(&request).await.unwrap_err().to_string(), &["name no cloud group"]);
    assert_eq!(lab.cloud().instances.len(), 1);
    Ok(())
}

/// Kills the sentinel, however the test ends.
struct Sentinel(std::process::Child);

impl Drop for Sentinel {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

#[tokio::test]
async fn a_sentinel_can_label_only_its_own_node_which_the_observer_then_has_rebooted_once()
-> Result<()> {
    let lab = metal(2).await?;
    let plane = &lab.plane;
    let values = "--set=maintenance.namespace=maintenance,maintenance.sentinel.enabled=true";
    let chart = plane
        .helm(&["template", "cyclops", CHART, "--show-only=templates/sentinel.yaml", values])
        .await?;
    plane.kubectl_with_input(&["apply", "--filename=-"], &chart).await?;
    let pod = eventually("the sentinel's pod", async || {
        let on_first =
            ["--namespace=maintenance", "--field-selector=spec.nodeName=metal-1", "--output=name"];
        let name = plane.kubectl(&[&["get", "pods"][..], &on_first].concat()).await?;
        Ok(name.trim().strip_prefix("pod/").map(|it| format!("--bound-object-name={it}")))
    })
    .await?;
    let token = [
        "create",
        "token",
        "cyclops-sentinel",
        "--namespace=maintenance",
        "--bound-object-kind=Pod",
        &pod,
    ];
    let token = plane.kubectl(&token).await?;
    let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig())?).unwrap();
    config["users"][0]["user"]["token"] = token.trim().into();
    let (kubeconfig, file) =
        (plane.folder().join("sentinel"), plane.folder().join("reboot-required"));
    fs::write(&kubeconfig, config.to_string())?;

    let nodes = Api::<Node>::all(ControlPlane::client_from(&kubeconfig).await?);
    let label = json!({ "metadata": { "labels": { keys::REBOOT_REQUIRED: "true" } } });
    for (node, patch, refusal) in [
        ("metal-2", label, "only its own node"),
        ("metal-1", json!({ "spec": { "unschedulable": true } }), "only its label"),
        ("metal-1", json!({ "metadata": { "labels": { "image": null } } }), "only its label"),
        ("metal-1", json!({ "metadata": { "labels": { "image": "v9" } } }), "only its label"),
        ("metal-1", json!({ "metadata": { "annotations": { "a": "b" } } }), "only its label"),
    ] {
        // A new role and a new policy take a moment to come into force.
        eventually(refusal, async || {
            let trial = PatchParams::default().dry_run();
            let error = nodes.patch(node, &trial, &Patch::Merge(&patch)).await.err();
            Ok(error.filter(|it| it.to_string().contains(refusal)))
        })
        .await?;
    }

    fs::write(&file, "")?;
    let mut sentinel = Command::new(env!("CARGO_BIN_EXE_sentinel"));
    sentinel
        .env_clear()
        .env("KUBECONFIG", kubeconfig)
        .args(["--node=metal-1", "--period=1s", "--file"])
        .arg(&file);
    let _sentinel = Sentinel(sentinel.spawn()?);
    let mut group = Lab::node_group("metal", 1);
    group.spec.node_group_name.clear();
    group.spec.cycle_settings = maintenance::request("", "metal", 1).spec.cycle_settings;
    group.spec.maintain_when = Some(MaintainWhen::default().with_labels([keys::REBOOT_REQUIRED]));
    plane.apply([json!(group)]).await?;
    plane.grant("cycle,observer").await?;
    let _operator = operator(
        &lab,
        &[
            FLAGS[0],
            FLAGS[1],
            "--controllers=cycle,observer",
            "--check-interval=1s",
            "--wait-interval=0s",
        ],
    )
    .await?;
    let requests = async || lab.requests().list(&ListParams::default()).await.map(|it| it.items);
    let request = eventually("a request", async || Ok(requests().await?.pop())).await?;
    succeeds(&lab, &request.name_any()).await?;

    // The file has outlived the reboot, which must not cause another.
    tokio::time::sleep(Duration::from_secs(3)).await;
    assert_eq!(
        (requests().await?.len(), lab.nodes_with(Act::Reboot).await),
        (1, vec!["metal-1".to_owned()])
    );
    fs::remove_file(file)?;
    eventually("the label to go", async || {
        Ok((!node(&lab, "metal-1").await?.labels().contains_key(keys::REBOOT_REQUIRED))
            .then_some(()))
    })
    .await
}
