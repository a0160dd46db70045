//! `kubectl cycle plan`.

use std::time::Duration;

use cyclops_api::atlassian::v1::{SurgeStrategy, keys};
use cyclops_lab::{
    Lab, PodTimes, Result, apps,
    aws::{Group, Image, Machine, TargetGroup},
    eventually,
};
use serde_json::{Value, json};

use crate::support::{assert_ends, assert_only_read, cycle, in_lab, operator};

/// A bound claim, on a volume that only nodes with this label can use.
fn stored(name: &str, label: &str, value: &str) -> [Value; 2] {
    let term =
        json!({ "matchExpressions": [{ "key": label, "operator": "In", "values": [value] }] });
    let volume = json!({ "accessModes": ["ReadWriteOnce"], "capacity": { "storage": "1Gi" }, "local": { "path": "/mnt" }, "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } });
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "volumeName": name, "resources": { "requests": { "storage": "1Gi" } } });
    [("PersistentVolume", volume), ("PersistentVolumeClaim", claim)].map(|(kind, spec)| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name }, "spec": spec }))
}

#[tokio::test]
async fn it_names_each_hazard_changes_nothing_and_fails_on_a_blocker() -> Result<()> {
    let mut lab =
        Lab::start([Group::new("workers", 2).with_limits(0, 2)], PodTimes::default()).await?;
    let mut bare = apps::pod("bare", "workers-1");
    bare["metadata"]["annotations"] = json!({ keys::DO_NOT_DISRUPT: "true" });
    bare["spec"]["volumes"] = json!([{ "name": "host", "hostPath": { "path": "/data" } }, { "name": "disk", "persistentVolumeClaim": { "claimName": "zonal" } }]);
    let (mut second, mut frozen) = (apps::budget("twice", 1), apps::application_budget("bare", 1));
    second["metadata"]["name"] = "again".into();
    frozen["spec"]["freeze"] = json!({ "enabled": true, "reason": "sale\u{1b}[2J" });
    let mut group = Lab::node_group("workers", 1);
    group.spec.cycle_settings.surge_strategy = Some(SurgeStrategy::Resize);
    let volumes = [
        stored("zonal", "topology.kubernetes.io/zone", "us-east-1a"),
        stored("local", "kubernetes.io/hostname", "workers-2"),
    ];
    // It never allows either, but its own controller moves the pods, so it is no finding.
    let mut resolving = apps::budget("moved", 0);
    resolving["metadata"]["annotations"] = json!({ keys::SELF_RESOLVING: "true" });
    let workloads = [
        apps::deployment("moved", 2),
        resolving,
        apps::deployment("solo", 1),
        apps::budget("solo", 0),
        apps::deployment("twice", 2),
        apps::budget("twice", 1),
    ];
    lab.deploy(volumes.into_iter().flatten().chain(workloads).chain([bare, frozen, json!(group)]))
        .await?;
    // Later, since Kubernetes tells only one of a pod's budgets that it has turned Ready.
    lab.plane.apply([second]).await?;
    eventually("the claims to be bound", async || {
        Ok((!lab.plane.kubectl(&["get", "pvc"]).await?.contains("Pending")).then_some(()))
    })
    .await?;
    lab.cloud().edit_group("workers", |group| group.suspended.extend(["Launch"]));

    let run = in_lab(&lab, "plan workers -o json").await;
    assert_ends(&run, 1, &[]);
    let plan: Value = serde_json::from_str(&run.out)?;
    let findings = plan["plans"][0]["findings"].as_array().unwrap();
    for (hazard, object, blocks) in [
        ("BudgetNeverAllows", "PodDisruptionBudget default/solo", true),
        ("SeveralBudgets", "Deployment default/twice", true),
        ("BudgetClosed", "ApplicationDisruptionBudget default/bare", true),
        ("LocalVolume", "PersistentVolumeClaim default/local", true),
        ("CannotLaunch", "cloud group workers", true),
        ("NoHeadroom", "cloud group workers", true),
        ("NoController", "Pod default/bare", false),
        ("SingleReplica", "Deployment default/solo", false),
        ("HostPath", "Pod default/bare", false),
        ("ProtectedPod", "Pod default/bare", false),
        ("NoRoomInZone", "Pod default/bare", false),
        ("SameImage", "cloud group workers", false),
    ] {
        let found = findings
            .iter()
            .find(|it| it["hazard"] == hazard)
            .unwrap_or_else(|| panic!("{hazard}: {plan:#}"));
        assert!(
            found["object"].as_str().unwrap().starts_with(object) && found["blocks"] == blocks,
            "{found}"
        );
    }
    assert_eq!(findings.len(), 12, "{plan:#}");
    assert_only_read(&lab);

    let text = cycle(&lab.plane, "plan workers --no-cloud");
    assert_ends(
        &text,
        1,
        &[
            "held  workers-1",
            "BLOCKER  PodDisruptionBudget default/solo",
            "Add a replica",
            "Not checked",
            "Blockers: 4.",
        ],
    );
    assert!(
        !text.out.contains('\u{1b}')
            && lab.requests().list(&kube::api::ListParams::default()).await?.items.is_empty()
    );
    Ok(())
}

#[tokio::test]
async fn it_finds_trouble_in_the_cloud_and_load_balancers_that_must_be_waited_for() -> Result<()> {
    let groups = [
        Group { has_load_balancer: true, has_warm_pool: true, ..Group::new("workers", 2) },
        Group::new("alone", 1).with_limits(1, 1),
        Group::new("zonal", 3).suspending("Terminate"),
    ];
    let lab = Lab::start(groups, PodTimes::default()).await?;
    let mut node_groups = ["workers", "alone", "zonal"].map(|name| Lab::node_group(name, 1));
    node_groups[2].spec.cycle_settings.surge_strategy = Some(SurgeStrategy::Resize);
    lab.plane.apply(node_groups.map(|it| json!(it))).await?;
    lab.cloud().add_target_group(TargetGroup::new("web", &["alone"]));
    lab.cloud().edit_instance("workers-2", |it| it.image.protection = Some("disableApiStop"));

    let blocked = ["BLOCKER  Node alone-", "only healthy target"];
    assert_ends(&in_lab(&lab, "plan alone").await, 1, &blocked);
    let blocked = ["Terminate process is suspended", "AZRebalance", "Blockers: 2."];
    assert_ends(&in_lab(&lab, "plan zonal").await, 1, &blocked);
    lab.cloud().denied.insert("DetachInstances");
    let found = ["workers-2 has stop protection", "DetachInstances", "warm pool", "gets 5m0s"];
    assert_ends(&in_lab(&lab, "plan workers").await, 1, &found);
    assert!(!in_lab(&lab, "plan workers --load-balancer-delay 0s").await.out.contains("gets"));
    lab.cloud().edit_group("zonal", |it| it.refresh = Some(Image { version: 9, ..it.image }));
    assert_ends(&in_lab(&lab, "plan zonal").await, 1, &["group zonal is being rolled"]);
    assert_only_read(&lab);
    Ok(())
}

#[tokio::test]
async fn a_node_selector_needs_nothing_of_ours_in_the_cluster_and_only_the_right_to_read()
-> Result<()> {
    let mut lab = Lab::start([Group::new("workers", 2)], PodTimes::default()).await?;
    lab.plane.kubectl(&["label", "node", "workers-1", "disk=fast"]).await?;
    let mut picky = apps::deployment("picky", 2);
    picky["spec"]["template"]["spec"]["nodeSelector"] = json!({ "disk": "fast" });
    lab.deploy([picky]).await?;
    let kinds = "nodes,pods,pdb,deployments,replicasets,statefulsets,pvc,pv";
    for command in [
        "delete crd --all",
        &format!("create clusterrole reader --verb=list --resource={kinds}"),
        "create clusterrolebinding reader --clusterrole=reader --user=reader",
    ] {
        lab.plane.kubectl(&command.split(' ').collect::<Vec<_>>()).await?;
    }

    let plan = |flags: &str| cycle(&lab.plane, &format!("plan --as reader {flags}"));
    let blocked = ["BLOCKER  Deployment default/picky", "nodeSelector", "cannot list jobs"];
    assert_ends(&plan("--node-selector kubernetes.io/os"), 1, &blocked);
    assert_ends(&plan("--node-selector !disk"), 0, &["workers-2", "Blockers: 0. Warnings: 0."]);
    assert_ends(&plan("--node-selector disk=slow"), 1, &["no node matches"]);
    assert_ends(&plan("--node-selector="), 1, &["is empty"]);
    Ok(())
}

/// The estimate is printed beside the run, and not compared with it: a busy machine is slower.
#[tokio::test]
async fn the_engine_starts_with_the_nodes_that_the_plan_does() -> Result<()> {
    let (boot, pod_time) = (Duration::from_secs(6), Duration::from_secs(1));
    let group = Group { boot_time: boot..=boot, ..Group::new("workers", 6) };
    let mut lab =
        Lab::start([group], PodTimes { start: pod_time, stop: pod_time, detach: pod_time }).await?;
    let workloads = [
        apps::deployment("web", 8),
        apps::budget("web", 2),
        apps::stateful_set("db", 3),
        apps::budget("db", 1),
        apps::daemon_set("agent"),
    ];
    lab.deploy(workloads.into_iter().chain([json!(Lab::node_group("workers", 2))])).await?;
    lab.cloud().release_image("workers", Machine::Healthy);
    let file = lab.plane.folder().join("request.json");
    std::fs::write(&file, json!(Lab::request("all", "workers", 2)).to_string())?;
    let run = in_lab(&lab, &format!("plan -f {} --boot-time 6s -o json", file.display())).await;
    assert_ends(&run, 0, &[]);
    let plan = serde_json::from_str::<Value>(&run.out)?["plans"][0].take();
    assert_eq!(
        json!([plan["findings"], plan["extraInstances"], plan["cloudUnchecked"]]),
        json!([[], 2, null])
    );
    let nodes = plan["nodes"].as_array().unwrap();
    assert_eq!(
        (nodes.len(), nodes.iter().map(|it| it["pods"].as_array().unwrap().len()).sum()),
        (6, 11)
    );

    let (_operator, began) = (operator(&lab).await?, std::time::Instant::now());
    assert_ends(
        &in_lab(&lab, "workers --wait").await,
        0,
        &["waits for Replacement", "Successful, 6 of 6 nodes replaced"],
    );
    println!("estimated {} s, took {:?}", plan["seconds"], began.elapsed());
    let mut cycles = lab.cycles().await?;
    cycles.sort_by_key(|cycle| cycle.metadata.creation_timestamp.clone());
    assert!(
        nodes[..2]
            .iter()
            .all(|node| cycles[..2].iter().any(|cycle| node["name"] == cycle.spec.node_name)),
        "{plan:#}"
    );
    Ok(())
}
