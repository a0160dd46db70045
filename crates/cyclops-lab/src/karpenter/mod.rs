//! A lab whose nodes come from Karpenter: its real controllers over KWOK's cloud, or an imitation.
//!
//! Either makes the Nodes. The lab's simulated machines make them Ready, and run their pods.

mod imitation;
mod sightings;
pub mod trials;

use std::{
    collections::BTreeSet,
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, NodeGroup},
    selector::match_labels,
};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use self::sightings::Sightings;
use crate::{
    Lab, Operator, PodTimes, Predecessor, Result, SimulatedMachines, apps, eventually,
    judge::{Actor, CloudFact, Fact, Timestamp, Verdict},
    lock,
    process::Process,
    recorder::watch,
};

pub const POOL: &str = "general";

/// The pool's name in a request.
pub const GROUP: &str = "karpenter:general";

const POOL_LABEL: &str = "karpenter.sh/nodepool";
const ZONE: &str = "topology.kubernetes.io/zone";
const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const ZONES: [&str; 3] = ["test-zone-a", "test-zone-b", "test-zone-c"];

/// The time from a launch until its Node registers.
pub const REGISTERS_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Karpenter {
    /// The program that `CYCLOPS_LAB_KARPENTER` names. It listens on every address, so it may only run
    /// in an [enclosure](crate::real::Enclosure).
    Real,
    Imitation,
}

/// How long each Node takes from its registration to being Ready.
pub type Boots = Box<dyn FnMut() -> Duration + Send>;

pub struct PoolLab {
    controllers: Option<Process>,
    pub lab: Lab,
    sightings: Arc<Mutex<Sightings>>,
}

fn api(client: Client, kind: &str) -> Api<DynamicObject> {
    Api::all_with(
        client,
        &ApiResource::from_gvk(&GroupVersionKind::gvk("karpenter.sh", "v1", kind)),
    )
}

fn has_condition(object: &DynamicObject, r#type: &str) -> bool {
    let mut conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == r#type && it["status"] == "True")
}

/// A pool that consolidates as eagerly as it can, and leaves drift to us.
pub fn pool() -> Value {
    let one_of = |key, values: &[&str]| json!({ "key": key, "operator": "In", "values": values });
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": { "name": POOL },
        "spec": {
            "template": {
                "metadata": { "labels": { "image": "v1" } },
                "spec": {
                    "nodeClassRef": { "group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default" },
                    "requirements": [
                        one_of(ZONE, &ZONES),
                        one_of(INSTANCE_TYPE, &["s-8x-amd64-linux"]),
                        one_of("karpenter.sh/capacity-type", &["on-demand"]),
                        one_of("example.com/team", &["search", "ads"]),
                    ],
                },
            },
            "disruption": {
                "consolidationPolicy": "WhenEmptyOrUnderutilized",
                "consolidateAfter": "0s",
                "budgets": [{ "nodes": "0", "reasons": ["Drifted"] }, { "nodes": "100%" }],
            },
        },
    })
}

/// One pod for each node, which makes Karpenter launch that many, and keeps it from merging them.
pub fn anchors(nodes: u32) -> Value {
    let mut anchors = apps::deployment("anchor", nodes);
    let own = json!({ "matchLabels": { "app": "anchor" } });
    let apart = json!([{ "labelSelector": own, "topologyKey": "kubernetes.io/hostname" }]);
    anchors["spec"]["template"]["spec"]["affinity"] =
        json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": apart } });
    anchors
}

impl PoolLab {
    /// Starts with no pool, and so with no node.
    pub async fn start(karpenter: Karpenter, pod_times: PodTimes, boots: Boots) -> Result<Self> {
        let mut lab = Lab::start([], pod_times).await?;
        lab.plane.grant_with("cycle,observer,budgets", &["--set=cloudProvider=karpenter"]).await?;
        let client = lab.plane.client();
        let controllers = match karpenter {
            Karpenter::Real => Some(start_real(&lab).await?),
            Karpenter::Imitation => {
                lab.plane.install_crds(imitation::definitions()?).await?;
                lab.tasks().spawn(imitation::run(client.clone()));
                None
            }
        };
        let (sightings, machines) = (Arc::<Mutex<Sightings>>::default(), lab.machines.clone());
        let following = sightings::follow(sightings.clone(), lab.recorder.clone(), &client);
        lab.tasks().spawn(following);
        lab.tasks().spawn(boot_nodes(client, machines, boots));
        Ok(Self { controllers, lab, sightings })
    }

    /// Returns once the pool has this many nodes, each with its anchor and a DaemonSet's pod.
    pub async fn fill(&mut self, pool: Value, nodes: u32) -> Result<()> {
        self.lab.plane.apply([pool]).await?;
        self.lab.deploy([anchors(nodes)]).await?;
        self.lab.deploy([apps::daemon_set("agent")]).await?;
        eventually("the claims to be initialized", async || {
            self.controllers.iter_mut().try_for_each(Process::check)?;
            let claims = self.claims().await?;
            let are_up = claims.iter().all(|it| has_condition(it, "Initialized"));
            Ok((claims.len() == nodes as usize && are_up).then_some(()))
        })
        .await
    }

    pub async fn claims(&self) -> Result<Vec<DynamicObject>> {
        Ok(api(self.lab.plane.client(), "NodeClaim").list(&ListParams::default()).await?.items)
    }

    pub async fn edit_pool(&self, patch: &Value) -> Result<()> {
        let patch = patch.to_string();
        self.lab
            .plane
            .kubectl(&["patch", "nodepool", POOL, "--type=merge", "--patch", &patch])
            .await
            .map(drop)
    }

    /// Starts the operator with the provider `karpenter` alone, and returns before it can have done anything.
    pub fn launch_operator(&self, binary: &Path, flags: &[&str]) -> Result<Operator> {
        self.lab.launch_operator(
            binary,
            &[&["--no-leader-elect", "--cloud-provider=karpenter"], flags].concat(),
        )
    }

    /// A request for every node of the pool.
    pub fn request(name: &str, concurrency: i64) -> CycleNodeRequest {
        let mut request = Lab::request(name, GROUP, concurrency);
        request.spec.selector = match_labels([(POOL_LABEL, POOL)]);
        request
    }

    pub fn node_group(concurrency: i64) -> NodeGroup {
        let mut group = Lab::node_group(POOL, concurrency);
        (group.spec.node_group_name, group.spec.node_selector) =
            (GROUP.into(), match_labels([(POOL_LABEL, POOL)]));
        group
    }

    /// All that has happened. The audit log tells which deletions and evictions were the operator's.
    pub async fn history(&self) -> Result<Vec<(Timestamp, Fact)>> {
        let (mut history, calls) = (self.lab.history().await, self.lab.plane.operator_calls()?);
        let names_in = |verb: &str, resource: &str| -> BTreeSet<_> {
            let calls = calls.iter().filter(|it| it.verb == verb && it.resource == resource);
            calls.map(|call| &*call.name).collect()
        };
        let (deleted, evicted) =
            (names_in("delete", "nodeclaims"), names_in("create", "pods/eviction"));
        let (sightings, mut own) = (lock(&self.sightings), BTreeSet::new());
        for (_, fact) in &mut history {
            match fact {
                Fact::Cloud(CloudFact::Terminating { instance, by })
                    if sightings.claim_of(instance).is_some_and(|it| deleted.contains(it)) =>
                {
                    *by = Actor::Operator;
                }
                Fact::Pod(pod) if evicted.contains(&*pod.meta.name) => {
                    own.insert(pod.meta.uid.clone());
                }
                _ => {}
            }
        }
        history.retain(|(_, fact)| !matches!(fact, Fact::Evicted(pod) if !own.contains(pod)));
        Ok(history)
    }

    pub async fn verdict(&self) -> Result<Verdict> {
        Ok(Verdict::on(&self.history().await?))
    }

    /// The log of the real controllers.
    pub fn log(&self) -> String {
        self.controllers.as_ref().map(Process::log).unwrap_or_default()
    }
}

async fn start_real(lab: &Lab) -> Result<Process> {
    if !crate::real::Enclosure::is_inside() {
        return Err(crate::Error::Setup("the real Karpenter may only run in an enclosure".into()));
    }
    let (karpenter, plane) = (Predecessor::karpenter()?, &lab.plane);
    let folder = format!("--filename={}", karpenter.program().with_file_name("crds").display());
    plane.kubectl(&["create", &folder]).await?;
    plane.kubectl(&["wait", "--for=condition=Established", &folder]).await?;
    let delay = format!("{}s", REGISTERS_AFTER.as_secs());
    let class = json!({
        "apiVersion": "karpenter.kwok.sh/v1alpha1",
        "kind": "KWOKNodeClass",
        "metadata": { "name": "default" },
        "spec": { "nodeRegistrationDelay": delay },
    });
    plane.apply([class]).await?;
    let mut command = Process::command(karpenter.program());
    command.args(["--disable-leader-election", "--feature-gates=StaticCapacity=true"]);
    command.env("KUBECONFIG", plane.kubeconfig());
    Process::spawn(&mut command, plane.folder().join("karpenter.log"))
}

async fn boot_nodes(client: Client, machines: SimulatedMachines, mut boots: Boots) {
    let (mut nodes, mut known) = (watch(Api::<Node>::all(client)), BTreeSet::new());
    let mut booting = JoinSet::new();
    while let Some((node, _)) = nodes.next().await {
        if known.insert(node.uid()) {
            let (machines, boot) = (machines.clone(), boots());
            booting.spawn(async move { machines.adopt(&node.name_any(), boot).await });
        }
    }
}
