//! Machines that ask for a reboot and get it, with no cloud and no person.

use std::time::Duration;

use anyhow::{Result, ensure};
use cyclops_api::{
    atlassian::v1::{MaintainWhen, keys},
    etcd::v1beta2::EtcdCluster,
};
use cyclops_lab::{
    EtcdClient, Lab, apps, eventually,
    judge::Act,
    maintenance::{self, NAMESPACE},
    real::{ASK_FOR_REBOOT, BUSYBOX, ETCD_VERSION, REPORT_WORK, RealLab, Traffic},
};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Value, json};

use super::{
    stateful::await_members,
    support::{WORKERS, ensure_served, kept_promises, members, pods_of, succeeds, web},
};

/// A machine is back in about 5 seconds more, so some are missed meanwhile and some are not.
const DOWNTIME: Duration = Duration::from_secs(8);

pub(super) async fn machines_that_ask_are_rebooted_under_traffic_with_etcd_on_local_volumes(
    lab: &mut RealLab,
) -> Result<()> {
    let nodes = members(lab);
    install(lab).await?;
    let pod = json!({
        "persistentVolumeClaimSpec": lab.add_local_volumes(&nodes).await?,
        "busyboxImage": BUSYBOX,
        "ClusterDomain": ".cluster.local",
    });
    let spec = serde_json::from_value(json!({ "size": 3, "version": ETCD_VERSION, "pod": pod }))?;
    lab.plane.apply([json!(EtcdCluster::new("etcd", spec))]).await?;
    lab.deploy(web()).await?;
    await_members(lab).await?;
    let claims = async || lab.plane.kubectl(&["get", "pvc", "--output=jsonpath={..uid}"]).await;
    let claimed = claims().await?;

    for node in &nodes {
        let mut pod = apps::pod(&format!("update-{node}"), node);
        pod["spec"] = touching("/var/run/reboot-required");
        pod["spec"]["nodeName"] = json!(node);
        lab.plane.apply([pod]).await?;
    }
    await_labels(lab, nodes.len()).await?;
    let etcd = EtcdClient::of_service(lab.address_of("etcd-client").await?);
    let (writer, client) = (etcd.keep_writing(), Traffic::start(lab, "web").await?);
    let mut group = Lab::node_group(WORKERS, 1);
    group.spec.node_group_name.clear();
    group.spec.cycle_settings = maintenance::request("", WORKERS, 1).spec.cycle_settings;
    group.spec.maintain_when = Some(MaintainWhen::default().with_labels([keys::REBOOT_REQUIRED]));
    lab.plane.apply([json!(group)]).await?;
    let request = eventually("the observer's request", async || {
        Ok(lab.requests().list(&ListParams::default()).await?.items.pop())
    });
    succeeds(lab, &request.await?.name_any()).await?;

    let etcd_pods = pods_of(lab, ("etcd_cluster", "etcd")).await?;
    let ready = etcd_pods.iter().filter(|pod| pod.is_available()).count();
    ensure!(ready == 3, "the request has succeeded with {ready} of 3 members Ready");
    let record = writer.stop().await?;
    let (count, wait) = (record.acknowledged.len(), record.longest_wait);
    println!("  etcd: {count} writes, of which the longest waited {wait:.1?}");
    ensure!(count > 100 && record.acknowledged.is_subset(&etcd.keys().await?), "a write was lost");
    ensure!(claims().await? == claimed, "a member has lost its claim");
    ensure_served("web", &client.stop().await?, &[])?;
    for act in [Act::Work, Act::Reboot] {
        let mut had = lab.nodes_with(act).await;
        had.sort();
        ensure!(had == nodes, "these had a {act:?}: {had:?}");
    }
    await_labels(lab, 0).await?;
    ensure!(kept_promises(lab).await?.terminated.is_empty() && lab.cloud().calls.is_empty());
    Ok(())
}

/// The operator runs on the machines that it reboots. The chart's template gets the lab's command.
async fn install(lab: &mut RealLab) -> Result<()> {
    let maintenance = json!({
        "namespace": NAMESPACE,
        "reboot": { "image": BUSYBOX, "command": ["/usr/bin/touch", ASK_FOR_REBOOT] },
        "sentinel": { "enabled": true, "period": "1s" },
    });
    lab.install_operator(&[
        "--set=cloudProvider=none,nodeConditions=true,controllers={cycle,observer,etcd}",
        "--set=extraArgs={--check-interval=2s,--wait-interval=0s}",
        &format!("--set-json=maintenance={maintenance}"),
    ])
    .await?;
    let reboot =
        ["get", "podtemplate/reboot", "--namespace", NAMESPACE, "--output=jsonpath={..args}"];
    let command = lab.plane.kubectl(&reboot).await?;
    let args: Value = serde_json::from_str(&command)?;
    ensure!(args == maintenance["reboot"]["command"], "it would run {command}");
    let mut work = maintenance::template("work", BUSYBOX);
    work["template"]["spec"] = touching(REPORT_WORK);
    lab.plane.apply([work]).await?;
    lab.serve_reboots(DOWNTIME);
    Ok(())
}

/// The spec of a pod that makes this file on its node.
fn touching(file: &str) -> Value {
    let (folder, name) = file.rsplit_once('/').unwrap_or_default();
    json!({
        "restartPolicy": "Never",
        "volumes": [{ "name": "host", "hostPath": { "path": folder } }],
        "containers": [{
            "name": "touch",
            "image": BUSYBOX,
            "command": ["busybox", "touch", format!("/host/{name}")],
            "volumeMounts": [{ "name": "host", "mountPath": "/host" }],
        }],
    })
}

async fn await_labels(lab: &RealLab, count: usize) -> Result<()> {
    let labelled = ListParams::default().labels(keys::REBOOT_REQUIRED);
    let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(lab.plane.client());
    let what = format!("{count} nodes to ask for a reboot");
    Ok(eventually(&what, async || {
        Ok((nodes.list(&labelled).await?.items.len() == count).then_some(()))
    })
    .await?)
}
