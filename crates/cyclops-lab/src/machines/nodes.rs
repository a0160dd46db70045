//! A simulated machine's Node, as its kubelet and the node lifecycle controller would keep it.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Taint};
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{GROUP_LABEL, SimulatedMachines, condition, persist};
use crate::{
    aws::{Instance, Machine, REGION},
    lock,
};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub(super) fn boot_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl SimulatedMachines {
    pub(super) async fn register(&self, instance: &Instance) {
        let (name, is_healthy) = (instance.node_name(), instance.image.machine == Machine::Healthy);
        // The nodes that a lab starts with have joined long ago.
        let is_ready = is_healthy && instance.boot_time.is_zero();
        let _turn = self.registrations.acquire().await;
        let resources = json!({ "cpu": "16", "memory": "64Gi", "pods": "110" });
        let [_, high, middle, low] = instance.number.to_be_bytes();
        let node = json!({
            "metadata": {
                "name": name,
                "labels": {
                    GROUP_LABEL: instance.group,
                    "image": format!("v{}", instance.image.version),
                    "kubernetes.io/hostname": name,
                    "beta.kubernetes.io/arch": "amd64",
                    "beta.kubernetes.io/instance-type": "m7i.4xlarge",
                    "beta.kubernetes.io/os": "linux",
                    "failure-domain.beta.kubernetes.io/region": REGION,
                    "failure-domain.beta.kubernetes.io/zone": instance.zone,
                    "kubernetes.io/arch": "amd64",
                    "kubernetes.io/os": "linux",
                    "node.kubernetes.io/instance-type": "m7i.4xlarge",
                    "topology.ebs.csi.aws.com/zone": instance.zone,
                    "topology.kubernetes.io/region": REGION,
                    "topology.kubernetes.io/zone": instance.zone,
                },
            },
            "spec": {
                "providerID": instance.provider_id(),
                "taints": (!is_ready).then(|| [json!({ "key": NOT_READY, "effect": "NoSchedule" })]),
            },
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "addresses": [{ "type": "InternalIP", "address": format!("127.{}.{middle}.{low}", high + 1) }],
                "nodeInfo": { "bootID": boot_id() },
                "conditions": [condition("Ready", if is_ready { "True" } else { "False" })],
            },
        });
        if is_ready {
            lock(&self.alive).insert(name.clone());
        }
        let (nodes, params, node) =
            (self.nodes(), PostParams::default(), serde_json::from_value(node).unwrap_or_default());
        persist(|| nodes.create(&params, &node)).await;
        if is_healthy && !is_ready {
            self.turn_ready(&name, json!({})).await;
        }
    }

    /// Starts the kubelet of a Node that someone else has made. The taint stands in for the one that
    /// admission gives every new Node.
    pub(crate) async fn adopt(&self, name: &str, boot_time: Duration) {
        self.set_unreachable(name, &["NoSchedule"]).await;
        sleep(boot_time).await;
        self.boot(name).await;
    }

    /// `info` has what is new in the status's `nodeInfo`.
    pub(super) async fn turn_ready(&self, name: &str, info: Value) {
        lock(&self.alive).insert(name.to_owned());
        self.report(name, json!({ "conditions": [condition("Ready", "True")], "nodeInfo": info }))
            .await;
        self.set_unreachable(name, &[]).await;
    }

    /// The node's kubelet stops answering, and the node lifecycle controller notices.
    pub(super) async fn fall_silent(&self, name: &str) {
        lock(&self.alive).remove(name);
        self.report(name, json!({ "conditions": [condition("Ready", "Unknown")] })).await;
        self.set_unreachable(name, &["NoSchedule", "NoExecute"]).await;
        for pod in self.pods_on(name).await {
            self.patch_status(&pod, json!({ "conditions": [condition("Ready", "False")] })).await;
        }
    }

    async fn report(&self, name: &str, status: Value) {
        let (nodes, params) = (self.nodes(), PatchParams::default());
        let patch = Patch::Strategic(json!({ "status": status }));
        persist(|| nodes.patch_status(name, &params, &patch)).await;
    }

    /// Replaces the taints that tell of the node's readiness by one for each of these effects.
    async fn set_unreachable(&self, name: &str, effects: &[&str]) {
        let nodes = self.nodes();
        persist(|| async {
            let mut node = nodes.get(name).await?;
            let taints = node.spec.get_or_insert_default().taints.get_or_insert_default();
            taints.retain(|taint| ![NOT_READY, UNREACHABLE].contains(&&*taint.key));
            taints.extend(effects.iter().map(|effect| Taint {
                key: UNREACHABLE.to_owned(),
                effect: (*effect).to_owned(),
                ..Taint::default()
            }));
            nodes.replace(name, &PostParams::default(), &node).await
        })
        .await;
    }

    /// Lists from the API server's cache, since any other list would read every pod from this etcd.
    pub(super) async fn pods_on(&self, node: &str) -> Vec<Pod> {
        let pods = Api::<Pod>::all(self.client.clone());
        let fields = format!("spec.nodeName={node},{}", crate::tenant::OTHERS);
        let on_node = ListParams::default().fields(&fields).match_any();
        persist(|| pods.list(&on_node)).await.into_iter().flatten().collect()
    }
}
