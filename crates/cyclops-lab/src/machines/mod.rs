//! What kubelets and a cloud's controllers would do for the simulated instances. A test holds the
//! order of their changes to [that of real ones](crate::lifecycle).

mod etcd_pod;
mod jobs;
mod nodes;
mod sandbox;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use cyclops_plan::Timestamp;
use futures::{StreamExt, future::join_all};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolumeClaim, Pod},
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

pub use self::jobs::{JobScript, MISSING_IMAGE};
pub(crate) use self::sandbox::Network;
use crate::{
    Machines, Result,
    aws::{CloudFact, Instance, Machine},
    lock,
    recorder::{Recorder, watch},
};

/// Each node has this label, with its group's name.
pub const GROUP_LABEL: &str = "node-group";

/// A pod with this annotation runs, but never turns Ready.
pub(crate) const NEVER_READY: &str = "lab.cyclops.atlassian.com/never-ready";

/// How long a cloud controller takes to delete the Node of a terminated instance.
const NODE_COLLECTED_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct PodTimes {
    pub start: Duration,
    pub stop: Duration,
    /// The time from a pod's end until its volumes are detached.
    pub detach: Duration,
}

impl Default for PodTimes {
    fn default() -> Self {
        Self {
            start: Duration::from_millis(300),
            stop: Duration::from_millis(300),
            detach: Duration::from_millis(300),
        }
    }
}

#[derive(Clone)]
pub struct SimulatedMachines {
    client: Client,
    times: PodTimes,
    /// The nodes whose kubelet works.
    alive: Arc<Mutex<BTreeSet<String>>>,
    /// Thousands of nodes join at once when a large lab starts.
    registrations: Arc<Semaphore>,
    pub(crate) network: Network,
    pub(crate) jobs: Arc<Mutex<JobScript>>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Duty {
    Start,
    Stop,
}

impl Duty {
    fn towards(pod: &Pod) -> Self {
        if pod.metadata.deletion_timestamp.is_some() { Self::Stop } else { Self::Start }
    }
}

impl Machines for SimulatedMachines {
    async fn react(self, fact: CloudFact, instance: Instance) {
        let name = instance.node_name();
        match fact {
            CloudFact::Booted { .. } if instance.image.machine != Machine::NeverJoins => {
                self.register(&instance).await
            }
            CloudFact::Stopped { .. } => self.fall_silent(&name).await,
            CloudFact::Terminating { .. } => drop(lock(&self.alive).remove(&name)),
            CloudFact::Terminated { .. } => {
                self.fall_silent(&name).await;
                collect_node(&self.client, &name).await;
            }
            _ => {}
        }
    }

    async fn cut_power(&self, node: &str) {
        self.fall_silent(node).await;
    }

    async fn power_on(&self, instance: &Instance) -> Result<()> {
        self.boot(&instance.node_name()).await;
        Ok(())
    }
}

/// What a cloud's controller does once an instance has been terminated.
pub(crate) async fn collect_node(client: &Client, name: &str) {
    sleep(NODE_COLLECTED_AFTER).await;
    let (nodes, params) = (Api::<Node>::all(client.clone()), DeleteParams::default());
    persist(|| nodes.delete(name, &params)).await;
}

impl SimulatedMachines {
    pub(crate) fn new(client: Client, times: PodTimes, folder: &Path) -> Self {
        Self {
            client,
            times,
            network: Network::new(folder.join("pods")),
            alive: Arc::default(),
            jobs: Arc::default(),
            registrations: Arc::new(Semaphore::new(32)),
        }
    }

    /// The kubelet reports a new boot ID, and then sees to the pods that it finds.
    async fn boot(&self, node: &str) {
        self.turn_ready(node, json!({ "bootID": nodes::boot_id() })).await;
        let pods = self.pods_on(node).await.into_iter().map(|pod| (Duty::towards(&pod), pod));
        let pods = pods.filter(|(duty, pod)| *duty == Duty::Stop || jobs::act_of(pod).is_none());
        join_all(pods.map(|(duty, pod)| self.clone().carry_out(duty, pod, node.to_owned()))).await;
    }

    /// Starts and stops the pods of every node, for ever.
    pub(crate) async fn run_pods(self, recorder: Recorder) {
        let mut duties = BTreeMap::new();
        let mut running = JoinSet::new();
        let mut etcd_pods = BTreeMap::new();
        let mut pods = watch(Api::<Pod>::all(self.client.clone()));
        while let Some((pod, is_gone)) = pods.next().await {
            while running.try_join_next().is_some() {}
            if etcd_pod::version(&pod).is_some() {
                let uid = pod.uid();
                if is_gone {
                    etcd_pods.remove(&uid);
                } else {
                    etcd_pods
                        .entry(uid)
                        .or_insert_with(|| {
                            let (sender, latest) = tokio::sync::watch::channel(pod.clone());
                            running.spawn(etcd_pod::run(self.clone(), latest));
                            sender
                        })
                        .send_replace(pod);
                }
                continue;
            }
            let duty = Duty::towards(&pod);
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            let is_done = duty == Duty::Start && phase == Some("Running");
            let node =
                pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).filter(|_| !is_done);
            match (pod.uid(), node) {
                (Some(uid), _) if is_gone => drop(duties.remove(&uid)),
                (Some(uid), Some(node)) if duties.insert(uid.clone(), duty) < Some(duty) => {
                    match jobs::act_of(&pod).filter(|_| duty == Duty::Start) {
                        Some(act) => {
                            running.spawn(self.clone().run_job(pod, act, recorder.clone()))
                        }
                        None => running.spawn(self.clone().carry_out(duty, pod, node)),
                    };
                }
                _ => {}
            }
        }
    }

    async fn carry_out(self, duty: Duty, pod: Pod, node: String) {
        // A kubelet reports that a pod has stopped some time before it removes the pod.
        let until_removed = self.times.stop / 3;
        sleep(if duty == Duty::Start { self.times.start } else { until_removed * 2 }).await;
        let is_alive = || lock(&self.alive).contains(&node);
        if !is_alive() {
            return;
        }
        let status = |phase, is_ready| {
            let ready = condition("Ready", if is_ready { "True" } else { "False" });
            let state = match duty {
                Duty::Start => json!({ "running": { "startedAt": ready["lastTransitionTime"] } }),
                Duty::Stop => json!({ "terminated": { "exitCode": 0 } }),
            };
            let containers = container_statuses(&pod, &state);
            json!({ "phase": phase, "conditions": [ready], "containerStatuses": containers })
        };
        if duty == Duty::Start {
            self.attach_volumes(&pod, &node).await;
            let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
            if containers.any(|container| container.readiness_probe.is_some()) {
                self.patch_status(&pod, status("Running", false)).await;
            }
            let is_ready = !pod.annotations().contains_key(NEVER_READY);
            return self.patch_status(&pod, status("Running", is_ready)).await;
        }
        self.patch_status(&pod, status("Succeeded", false)).await;
        sleep(until_removed).await;
        if !is_alive() {
            return;
        }
        let params = DeleteParams::default()
            .grace_period(0)
            .preconditions(Preconditions { uid: pod.uid(), resource_version: None });
        let (pods, name) = (self.pods_beside(&pod), pod.name_any());
        persist(|| pods.delete(&name, &params)).await;
        if claim_names(&pod).next().is_some() {
            sleep(self.times.detach).await;
            let (attachments, params) =
                (Api::<VolumeAttachment>::all(self.client.clone()), DeleteParams::default());
            let of_pod =
                ListParams::default().labels(&format!("pod={}", pod.uid().unwrap_or_default()));
            persist(|| attachments.delete_collection(&params, &of_pod)).await;
        }
    }

    async fn attach_volumes(&self, pod: &Pod, node: &str) {
        let claims = Api::<PersistentVolumeClaim>::namespaced(
            self.client.clone(),
            &pod.namespace().unwrap_or_default(),
        );
        let (attachments, params) =
            (Api::<VolumeAttachment>::all(self.client.clone()), PostParams::default());
        for name in claim_names(pod) {
            let volume =
                persist(|| claims.get(name)).await.and_then(|claim| claim.spec?.volume_name);
            let attachment = json!({
                "metadata": { "generateName": "attachment-", "labels": { "pod": pod.uid() } },
                "spec": { "attacher": "lab", "nodeName": node, "source": { "persistentVolumeName": volume } },
            });
            let attachment = serde_json::from_value(attachment).unwrap_or_default();
            persist(|| attachments.create(&params, &attachment)).await;
        }
    }

    async fn patch_status(&self, pod: &Pod, status: Value) {
        let patch = Patch::Strategic(json!({ "metadata": { "uid": pod.uid() }, "status": status }));
        let (pods, name, params) = (self.pods_beside(pod), pod.name_any(), PatchParams::default());
        persist(|| pods.patch_status(&name, &params, &patch)).await;
    }

    fn nodes(&self) -> Api<Node> {
        Api::all(self.client.clone())
    }

    fn pods_beside(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }
}

fn claim_names(pod: &Pod) -> impl Iterator<Item = &str> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
}

fn container_statuses(pod: &Pod, state: &Value) -> Vec<Value> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.map(|it| json!({ "name": it.name, "image": it.image, "state": state })).collect()
}

fn condition(r#type: &str, status: &str) -> Value {
    json!({ "type": r#type, "status": status, "lastTransitionTime": Timestamp::now().strftime("%FT%TZ").to_string() })
}

/// Repeats a call through a restart of the API server. `None` if its object has gone or changed.
async fn persist<T, F: Future<Output = kube::Result<T>>>(call: impl Fn() -> F) -> Option<T> {
    for _ in 0..300 {
        match call().await {
            Ok(reply) => return Some(reply),
            Err(kube::Error::Api(status))
                if matches!(status.code, 404 | 422) || status.is_already_exists() =>
            {
                break;
            }
            Err(kube::Error::Api(status)) if status.message.contains("UID") => break,
            Err(_) => sleep(Duration::from_millis(200)).await,
        }
    }
    None
}
