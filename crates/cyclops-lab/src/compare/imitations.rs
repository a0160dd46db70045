//! Imitations of operators, as far as their documents say that they bear on a drain. None of the
//! real programs runs here.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use cyclops_api::{
    atlassian::v1::keys,
    node::{NodeExt, NodeSpecExt},
};
use cyclops_plan::{Timestamp, model};
use futures::{
    StreamExt,
    future::{join_all, ready},
};
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::time::{Instant, interval};

use super::{
    applications::Site,
    case::{
        Controller::{Custom, Deployment, StatefulSet},
        Workload,
    },
    specs::HOST,
};
use crate::{GROUP_LABEL, create_all, lock, recorder::watch};

pub(super) const AGENT_NOT_READY: &str = "node.cilium.io/agent-not-ready";
const CORDON: &str = "node.kubernetes.io/unschedulable";
const GPU: &str = "nvidia.com/gpu";

const EVICTION_REMEMBERED_FOR: Duration = Duration::from_secs(4);

/// How long Cilium's taint stays on a new node.
const AGENT_STARTS_IN: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Imitation {
    Strimzi,
    CloudNativePg,
    Longhorn,
    Rook,
    KubeVirt,
    Cilium,
    Nvidia,
    JuiceFs,
}

#[derive(Default)]
pub(super) struct Seen {
    /// The nodes by name, each with the time at which it was first seen.
    pub(super) nodes: BTreeMap<String, (Node, Instant)>,
    /// By namespace and name.
    pub(super) pods: BTreeMap<[String; 2], Pod>,
    /// By UID: when the webhook was first asked to let each pod go.
    pub(super) asked: BTreeMap<String, Instant>,
}

pub(super) type Shared = Arc<Mutex<Seen>>;

enum Act {
    /// The object is to exist. One that an earlier round wanted, and this one does not, is deleted.
    Keep(Value),
    Create(Value),
    Delete(Value),
    /// Holds the path of an object or of its status.
    Patch(String, Value),
}

/// One site, as its operators see it.
pub(super) struct Scene<'a> {
    pub(super) site: &'a Site,
    pub(super) seen: &'a Seen,
}

pub(super) fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub(super) fn is_available(pod: &Pod) -> bool {
    model::Pod::from(pod.clone()).is_available()
}

impl<'a> Scene<'a> {
    pub(super) fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        let nodes = self.seen.nodes.values().map(|(node, _)| node);
        nodes.filter(|node| node.labels().get(GROUP_LABEL) == Some(&self.site.name))
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = &'a Pod> {
        let from = self.seen.pods.range([self.site.name.clone(), String::new()]..);
        from.take_while(|([namespace, _], _)| *namespace == self.site.name).map(|(_, pod)| pod)
    }

    fn pods_of(&self, app: &str) -> impl Iterator<Item = &'a Pod> {
        self.pods().filter(move |pod| pod.labels().get("app").is_some_and(|own| own == app))
    }

    fn runs(&self, app: &str, node: &Node) -> bool {
        self.pods_of(app).any(|pod| node_of(pod) == node.metadata.name.as_deref())
    }

    fn is_on_cordoned(&self, pod: &Pod) -> bool {
        node_of(pod).and_then(|name| self.seen.nodes.get(name)).is_some_and(|it| it.0.is_cordoned())
    }

    fn is_asked(&self, pod: &Pod) -> bool {
        pod.uid().is_some_and(|uid| self.seen.asked.contains_key(&uid))
    }

    fn create_unless_there(&self, workload: &Workload, name: &str) -> Option<Act> {
        let is_there = self.pods().any(|pod| pod.name_any() == name);
        (!is_there).then(|| Act::Create(self.site.pod(workload, name)))
    }

    /// Makes each missing pod again, under its old name.
    fn replenish(&self, workload: &Workload) -> Vec<Act> {
        let names = (0..workload.replicas).map(|index| format!("{}-{index}", workload.name));
        names.filter_map(|name| self.create_unless_there(workload, &name)).collect()
    }

    fn patch_pod(&self, pod: &Pod, part: &str, patch: Value) -> Act {
        Act::Patch(
            format!("/api/v1/namespaces/{}/pods/{}{part}", self.site.name, pod.name_any()),
            patch,
        )
    }
}

fn taint_patch(node: &Node, key: &str, is_wanted: bool) -> Option<Act> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let others = taints.clone().filter(|taint| taint.key != key).map(|taint| json!(taint));
    let wanted = is_wanted.then(|| json!({ "key": key, "effect": "NoSchedule" }));
    let patch = json!({
        "metadata": { "resourceVersion": node.resource_version() },
        "spec": { "taints": others.chain(wanted).collect::<Value>() },
    });
    (taints.clone().any(|taint| taint.key == key) != is_wanted)
        .then(|| Act::Patch(format!("/api/v1/nodes/{}", node.name_any()), patch))
}

fn tolerating_all(workload: Workload) -> Workload {
    workload.with_spec(&json!({ "tolerations": [{ "operator": "Exists" }] }))
}

fn launcher() -> Workload {
    let launcher = Workload::new("launcher", Custom, 1).guarded("migrate");
    launcher.with_spec(&json!({ "restartPolicy": "Never" }))
}

impl Imitation {
    pub const ALL: [Self; 8] = [
        Self::Strimzi,
        Self::CloudNativePg,
        Self::Longhorn,
        Self::Rook,
        Self::KubeVirt,
        Self::Cilium,
        Self::Nvidia,
        Self::JuiceFs,
    ];

    /// The workloads that are there whatever the nodes do.
    pub(super) fn workloads(self) -> Vec<Workload> {
        let one_down = json!({ "maxUnavailable": 1 });
        let gpu = json!({ "containers": [{ "name": "main", "image": "main", "resources": { "limits": { GPU: "1" } } }] });
        vec![match self {
            Self::Strimzi => Workload::new("kafka", Custom, 3)
                .with_pdb(json!({ "minAvailable": 3 }))
                .guarded("roll"),
            Self::CloudNativePg => Workload::new("postgres", Custom, 3),
            Self::Longhorn => Workload::new("consumer", StatefulSet, 2).with_pdb(one_down),
            Self::Rook => Workload::new("osd", Deployment, 2).with_pdb(one_down),
            Self::KubeVirt => launcher(),
            Self::Cilium => tolerating_all(Workload::new("cilium-operator", Deployment, 1)),
            Self::Nvidia => Workload::new("training", Deployment, 2).with_spec(&gpu),
            Self::JuiceFs => Workload::new("client", Deployment, 1)
                .with_spec(&json!({ "priorityClassName": "system-cluster-critical" })),
        }]
    }

    fn react(self, scene: &Scene<'_>) -> Vec<Act> {
        match self {
            Self::Strimzi => roll_brokers(scene),
            Self::CloudNativePg => switch_over(scene),
            Self::Longhorn => guard_engines(scene),
            Self::Rook => follow_daemons(scene),
            Self::KubeVirt => migrate(scene),
            Self::Cilium => start_agents(scene),
            Self::Nvidia => install_drivers(scene),
            Self::JuiceFs => follow_clients(scene),
        }
    }
}

/// Strimzi restarts, one at a time, the brokers whose evictions its webhook has refused.
fn roll_brokers(scene: &Scene<'_>) -> Vec<Act> {
    let is_whole = scene.pods_of("kafka").filter(|pod| is_available(pod)).count() == 3;
    let next = scene.pods_of("kafka").find(|pod| is_whole && scene.is_asked(pod));
    Vec::from_iter(next.map(|pod| Act::Delete(json!(pod))))
}

/// CloudNativePG's primary has a PDB of its own. At a cordon, it trades roles with a replica.
fn switch_over(scene: &Scene<'_>) -> Vec<Act> {
    let (site, roles) = (scene.site, ["primary", "replica"]);
    let pdb =
        |role| site.owned(site.pdb(role, &json!({ "role": role }), json!({ "minAvailable": 1 })));
    let mut acts = Vec::from(roles.map(pdb).map(Act::Keep));
    let pods: Vec<_> = scene.pods_of("postgres").collect();
    let has_role = |pod: &Pod, role| pod.labels().get("role").is_some_and(|own| own == role);
    let primaries = pods.iter().filter(|pod| has_role(pod, "primary"));
    let old = primaries.min_by_key(|pod| scene.is_on_cordoned(pod));
    let are_replicas_off = pods.len() == 3
        && pods.iter().all(|pod| is_available(pod))
        && pods.iter().filter(|pod| scene.is_on_cordoned(pod)).count() <= 1;
    let new = pods.iter().find(|pod| are_replicas_off && !scene.is_on_cordoned(pod));
    let primary = old.filter(|pod| !scene.is_on_cordoned(pod)).or(new).or(old);
    for pod in &pods {
        let role = roles[usize::from(primary != Some(pod))];
        let patch = json!({ "metadata": { "labels": { "role": role } } });
        acts.extend((!has_role(pod, role)).then(|| scene.patch_pod(pod, "", patch)));
    }
    acts
}

/// Longhorn has a pod on each node, and lifts its PDB at a cordon once no volume is in use there.
fn guard_engines(scene: &Scene<'_>) -> Vec<Act> {
    let mut acts = Vec::new();
    for node in scene.nodes() {
        let name = format!("instance-manager-{}", node.name_any());
        let spec = json!({ "nodeName": node.name_any(), "restartPolicy": "Never" });
        let manager = Workload::new(&name, Custom, 1).with_spec(&spec);
        acts.extend(scene.create_unless_there(&manager, &name).filter(|_| !node.is_cordoned()));
        if !node.is_cordoned() || scene.runs("consumer", node) {
            let pdb = scene.site.pdb(&name, &json!({ "app": name }), json!({ "minAvailable": 1 }));
            acts.push(Act::Keep(pdb));
        }
    }
    acts
}

/// Rook has a Deployment for each node that runs Ceph, which only that node can take.
fn follow_daemons(scene: &Scene<'_>) -> Vec<Act> {
    let collector = |node: &Node| {
        let template = json!({
            "metadata": { "annotations": { keys::ALLOW_UNSCHEDULABLE: "true" } },
            "spec": { "nodeSelector": { HOST: node.name_any() } },
        });
        let workload = Workload::new(&format!("crashcollector-{}", node.name_any()), Deployment, 1);
        Some(Act::Keep(
            scene.site.owned(scene.site.controller(&workload.with_template(&template))?),
        ))
    };
    scene.nodes().filter(|node| scene.runs("osd", node)).filter_map(collector).collect()
}

/// KubeVirt answers an eviction with a second launcher, and ends the first once that is Ready.
fn migrate(scene: &Scene<'_>) -> Vec<Act> {
    let running: Vec<_> = scene.pods_of("launcher").filter(|pod| is_available(pod)).collect();
    let Some(source) = running.iter().find(|pod| scene.is_asked(pod)) else { return Vec::new() };
    let completed = json!({ "status": { "phase": "Succeeded", "conditions": [] } });
    if running.len() > 1 {
        return vec![scene.patch_pod(source, "/status", completed)];
    }
    Vec::from_iter(scene.create_unless_there(&launcher(), &format!("{}x", source.name_any())))
}

/// Cilium's taint keeps pods off a new node until its agent is up.
fn start_agents(scene: &Scene<'_>) -> Vec<Act> {
    let agent = scene.site.daemon_set(&tolerating_all(Workload::new("cilium", Custom, 0)));
    let is_new = |node: &&Node| node.labels().get("image").is_some_and(|image| image != "v1");
    let taints = scene.nodes().filter(is_new).filter_map(|node| {
        let (_, seen) = scene.seen.nodes.get(&node.name_any())?;
        taint_patch(node, AGENT_NOT_READY, seen.elapsed() < AGENT_STARTS_IN)
    });
    taints.chain([Act::Keep(agent)]).collect()
}

/// NVIDIA's operator has a DaemonSet for each kernel. A node offers its GPUs once that runs.
fn install_drivers(scene: &Scene<'_>) -> Vec<Act> {
    let mut acts = Vec::new();
    for node in scene.nodes() {
        let kernel = node.labels().get("image").cloned().unwrap_or_default();
        let driver = Workload::new(&format!("driver-{kernel}"), Custom, 0)
            .with_spec(&json!({ "nodeSelector": { "image": kernel } }));
        let is_up = |pod: &Pod| node_of(pod) == node.metadata.name.as_deref() && is_available(pod);
        let offers =
            node.status.iter().flat_map(|it| &it.allocatable).any(|it| it.contains_key(GPU));
        if node.is_ready() && !offers && scene.pods_of(&driver.name).any(is_up) {
            let status =
                json!({ "status": { "capacity": { GPU: "2" }, "allocatable": { GPU: "2" } } });
            acts.push(Act::Patch(format!("/api/v1/nodes/{}/status", node.name_any()), status));
        }
        acts.push(Act::Keep(scene.site.daemon_set(&driver)));
    }
    acts
}

/// JuiceFS has a mount pod beside each client, which no eviction may take before the client has left.
fn follow_clients(scene: &Scene<'_>) -> Vec<Act> {
    let mounts = scene.nodes().filter(|node| scene.runs("client", node)).map(|node| {
        let mount =
            Workload::new("mount", Custom, 1).with_spec(&json!({ "nodeName": node.name_any() }));
        let mut pod = scene.site.pod(&mount, &format!("mount-{}", node.name_any()));
        pod["metadata"]["ownerReferences"] = Value::Null;
        pod
    });
    let pdb = scene.site.pdb("mount", &json!({ "app": "mount" }), json!({ "maxUnavailable": 0 }));
    mounts.chain([pdb]).map(Act::Keep).collect()
}

/// All that acts at one site, beside Kubernetes.
pub(super) struct Operators {
    pub(super) site: Site,
    pub(super) imitations: Vec<Imitation>,
    pub(super) workloads: Vec<Workload>,
}

impl Operators {
    fn react(&self, seen: &Seen) -> Vec<Act> {
        let scene = Scene { site: &self.site, seen };
        // The lab runs no node lifecycle controller, which turns a cordon into a taint.
        let cordons = scene.nodes().filter_map(|it| taint_patch(it, CORDON, it.is_cordoned()));
        let custom = self.workloads.iter().filter(|it| it.controller == Custom);
        // A virtual machine that has migrated has a pod of another name.
        let custom =
            custom.filter(|it| it.name != "launcher" || scene.pods_of("launcher").next().is_none());
        let pods = custom.flat_map(|workload| scene.replenish(workload));
        cordons.chain(pods).chain(self.imitations.iter().flat_map(|it| it.react(&scene))).collect()
    }
}

fn path_of(object: &Value) -> String {
    let [api_version, kind, namespace, name] =
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"]
            .map(|field| object.pointer(field).and_then(Value::as_str).unwrap_or_default());
    let root = if api_version == "v1" { "api" } else { "apis" };
    format!("/{root}/{api_version}/namespaces/{namespace}/{}s/{name}", kind.to_lowercase())
}

/// A call that fails is made again in the next round, if it is still due.
async fn carry_out(client: &Client, act: Act) {
    let request = |path: &str| {
        let (base, name) = path.rsplit_once('/').unwrap_or_default();
        (Request::new(base), name.to_owned())
    };
    let request = match act {
        Act::Keep(object) | Act::Create(object) => {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
            return drop(create_all(client, &namespace, [object]).await);
        }
        Act::Delete(object) => {
            let (request, name) = request(&path_of(&object));
            request.delete(&name, &DeleteParams::default())
        }
        Act::Patch(path, change) => {
            let (request, name) = request(&path);
            request.patch(&name, &PatchParams::default(), &Patch::Merge(change))
        }
    };
    if let Ok(request) = request {
        client.request_text(request).await.ok();
    }
}

pub(super) async fn follow(client: Client, seen: Shared) {
    let nodes = watch(Api::<Node>::all(client.clone())).for_each(|(node, is_gone)| {
        let nodes = &mut lock(&seen).nodes;
        let since = nodes.remove(&node.name_any()).map_or_else(Instant::now, |(_, since)| since);
        nodes.extend((!is_gone).then(|| (node.name_any(), (node, since))));
        ready(())
    });
    let pods = watch(Api::<Pod>::all(client)).for_each(|(pod, is_gone)| {
        let (pods, key) =
            (&mut lock(&seen).pods, [pod.namespace().unwrap_or_default(), pod.name_any()]);
        pods.remove(&key);
        pods.extend((!is_gone).then_some((key, pod)));
        ready(())
    });
    tokio::join!(nodes, pods);
}

pub(super) async fn run(client: Client, seen: Shared, all: Vec<Operators>) {
    let (mut rounds, mut kept) = (interval(Duration::from_millis(200)), BTreeMap::new());
    rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        let (mut before, mut acts) = (std::mem::take(&mut kept), Vec::new());
        for act in all.iter().flat_map(|it| it.react(&lock(&seen))) {
            if let Act::Keep(object) = &act {
                let was_kept = before.remove(&path_of(object)).is_some();
                if kept.insert(path_of(object), object.clone()).is_some() || was_kept {
                    continue;
                }
            }
            acts.push(act);
        }
        let acts = acts.into_iter().chain(before.into_values().map(Act::Delete));
        join_all(acts.map(|act| carry_out(&client, act))).await;
    }
}

/// A PDB counts an evicted pod as down until its controller has seen it go. If a busy one misses
/// that, the next pod of the same name is down for two minutes, which is longer than any limit here.
pub(super) async fn forget_evictions(client: Client) {
    let mut rounds = interval(EVICTION_REMEMBERED_FOR / 2);
    loop {
        rounds.tick().await;
        let pdbs = Api::<PodDisruptionBudget>::all(client.clone());
        for pdb in pdbs.list(&ListParams::default()).await.into_iter().flatten() {
            let evicted = pdb.status.iter().flat_map(|it| it.disrupted_pods.iter().flatten());
            let stale = evicted.filter(|(_, at)| at.0 + EVICTION_REMEMBERED_FOR < Timestamp::now());
            for (pod, _) in stale {
                let path = format!("{}/status", path_of(&json!(pdb)));
                let forgotten = json!({
                    "metadata": { "resourceVersion": pdb.resource_version() },
                    "status": { "disruptedPods": { pod: null } },
                });
                carry_out(&client, Act::Patch(path, forgotten)).await;
            }
        }
    }
}
