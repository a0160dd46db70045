//! The placement model beside the real kube-scheduler.
//!
//! Each seed is a small cluster, to which random pods are added one at a time. The model gives its
//! verdict first. A pod that is placed stays, and is part of the next case.

use std::{collections::BTreeMap, fmt, ops::Range, time::Duration};

use cyclops_plan::{
    Snapshot, Timestamp, model,
    placement::{Placement, Reach, Scratchpad, Verdict},
    snapshot::{Change, Observation},
};
use fastrand::Rng;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::CSINode,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
    core::Request,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::specs::{self, HOST, NAMESPACES, PRIORITY_CLASSES, ZONE, pick, rarely};
use crate::{ControlPlane, Error, Result, Scoring, recorder::watch};

pub const CASES_A_SEED: usize = 40;
const CLAIMS: usize = 6;
const DRIVER: &str = "disks.example.com";
const BOUND_WITHIN: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Tally {
    pub placed: usize,
    /// Those of the placed pods that took the place of others.
    pub preempting: usize,
    pub refused: usize,
    pub unknown: usize,
    /// In how many refusals each kind of rule had a part.
    pub rules: BTreeMap<String, usize>,
    /// The model refused a pod, or a node for it, that the scheduler took.
    pub false_refusals: Vec<String>,
    /// The model found a node for a pod that the scheduler refused.
    pub false_hopes: Vec<String>,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { placed, preempting, refused, unknown, rules, .. } = self;
        for difference in self.false_refusals.iter().chain(&self.false_hopes) {
            writeln!(f, "{difference}\n")?;
        }
        writeln!(
            f,
            "{placed} pods placed, {preempting} by preemption; {refused} refused; {unknown} unknown"
        )?;
        writeln!(f, "Rules in the refusals: {rules:?}")?;
        let (refusals, hopes) = (self.false_refusals.len(), self.false_hopes.len());
        write!(f, "The model wrongly said no {refusals} times, and yes {hopes} times")
    }
}

/// What the scheduler did with a pod.
enum Outcome {
    Bound { node: String, has_preempted: bool },
    Refused(String),
}

struct Bench {
    client: Client,
    snapshot: Snapshot,
    pods: BoxStream<'static, (Pod, bool)>,
}

pub async fn compare(seeds: Range<u64>) -> Result<Tally> {
    let mut plane = ControlPlane::start_bare().await?;
    plane.start_scheduler(Scoring::default())?;
    let classes = PRIORITY_CLASSES.map(|(name, value, policy)| {
        json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": name }, "value": value, "preemptionPolicy": policy })
    });
    let heavy = json!({ "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": "heavy" }, "handler": "heavy", "overhead": { "podFixed": { "cpu": "600m" } } });
    plane.apply(classes.into_iter().chain([heavy])).await?;
    let (client, mut tally) = (plane.client(), Tally::default());
    let pods = watch(Api::all(client.clone()));
    let mut bench = Bench { client, snapshot: Snapshot::default(), pods };
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let (nodes, claims) = bench.build(rng, seed).await?;
        for case in 0..CASES_A_SEED {
            let pod = specs::pod(rng, &format!("seed-{seed}-case-{case}"), &nodes, &claims);
            let namespace = NAMESPACES[usize::from(rng.u8(..5) == 0)];
            bench.try_pod(namespace, &pod, &mut tally).await?;
        }
        bench.clear().await?;
    }
    Ok(tally)
}

fn node(rng: &mut Rng, name: &str) -> Value {
    let mut labels = json!({ HOST: name, "rank": rng.u8(..5).to_string() });
    for (key, value) in [
        (ZONE, pick(rng, &[Some("a"), Some("a"), Some("b"), Some("b"), Some("c"), None])),
        ("disk", pick(rng, &[Some("fast"), Some("slow"), Some(""), None])),
    ] {
        if let Some(value) = value {
            labels[key] = value.into();
        }
    }
    let is_cordoned = rng.u8(..8) == 0;
    let cordon = json!({ "key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule" });
    let taints = ["one", "two"].map(|key| rarely(rng, 6, |rng| specs::taint(rng, key)));
    let taints = taints.into_iter().filter(|it| !it.is_null()).chain(is_cordoned.then_some(cordon));
    let resources = json!({
        "cpu": pick(rng, &["2", "3910m", "8"]),
        "memory": pick(rng, &["4Gi", "16Gi"]),
        "ephemeral-storage": "10Gi",
        "pods": pick(rng, &["3", "6", "110"]),
        "example.com/gpu": pick(rng, &["0", "0", "2"]),
    });
    json!({
        "metadata": { "name": name, "labels": labels },
        "spec": { "unschedulable": is_cordoned, "taints": taints.collect::<Value>() },
        "status": { "allocatable": resources, "capacity": resources, "conditions": [{ "type": "Ready", "status": "True" }] },
    })
}

/// A volume, and the claim that is bound to it.
fn storage(namespace: &str, claim: &str, zone: Option<&str>) -> [Value; 2] {
    let (name, size) = (format!("{namespace}-{claim}"), json!({ "storage": "1Gi" }));
    let reach = zone.map(|zone| {
        json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": [{ "key": ZONE, "operator": "In", "values": [zone] }] }] } })
    });
    let modes = ["ReadWriteMany"];
    [
        json!({
            "metadata": { "name": name },
            "spec": { "accessModes": modes, "capacity": size, "csi": { "driver": DRIVER, "volumeHandle": name }, "nodeAffinity": reach },
        }),
        json!({
            "metadata": { "name": claim, "annotations": { "pv.kubernetes.io/bind-completed": "yes" } },
            "spec": { "accessModes": modes, "volumeName": name, "resources": { "requests": size } },
        }),
    ]
}

impl Bench {
    async fn create<K>(&self, namespace: Option<&str>, object: &Value) -> Result<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let request = Request::new(K::url_path(&(), namespace))
            .create(&PostParams::default(), serde_json::to_vec(object)?);
        Ok(self.client.request(request.map_err(kube::Error::BuildRequest)?).await?)
    }

    async fn add<K, R: From<K>>(
        &mut self,
        (namespace, object): (Option<&str>, &Value),
        observation: fn(Change<R>) -> Observation,
    ) -> Result<()>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let record = self.create::<K>(namespace, object).await?.into();
        self.snapshot.observe(observation(Change::Watched(record)), Timestamp::UNIX_EPOCH);
        Ok(())
    }

    /// Returns the names of the nodes, and of the claims that each namespace has.
    async fn build(&mut self, rng: &mut Rng, seed: u64) -> Result<(Vec<String>, Vec<String>)> {
        let nodes: Vec<_> = (0..rng.u8(2..=6)).map(|it| format!("seed-{seed}-node-{it}")).collect();
        let claims: Vec<_> = (0..CLAIMS).map(|it| format!("seed-{seed}-claim-{it}")).collect();
        for name in &nodes {
            let driver = json!({ "name": DRIVER, "nodeID": name, "allocatable": { "count": rng.u8(1..=3) } });
            let limits = json!({ "metadata": { "name": name }, "spec": { "drivers": [driver] } });
            self.add::<CSINode, _>((None, &limits), Observation::CsiNode).await?;
        }
        for namespace in NAMESPACES.into_iter().rev() {
            for (index, claim) in claims.iter().enumerate() {
                let [volume, claim] = storage(namespace, claim, ["a", "b"].get(index).copied());
                self.add::<PersistentVolume, _>((None, &volume), Observation::Volume).await?;
                self.add::<PersistentVolumeClaim, _>((Some(namespace), &claim), Observation::Claim)
                    .await?;
            }
        }
        for name in &nodes {
            self.add::<Node, _>((None, &node(rng, name)), Observation::Node).await?;
        }
        // Once it has placed this pod, the scheduler has heard of the last node and the last claim.
        let probe = json!({
            "metadata": { "name": format!("seed-{seed}-probe") },
            "spec": {
                "terminationGracePeriodSeconds": 0,
                "containers": [{ "name": "main", "image": "main" }],
                "tolerations": [{ "operator": "Exists" }],
                "nodeSelector": { HOST: nodes.last() },
                "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": claims.last() } }],
            },
        });
        let probe = self.create(Some(NAMESPACES[0]), &probe).await?;
        self.follow(&probe, |pod, _| pod.spec.as_ref()?.node_name.clone()).await?;
        self.delete(&probe).await?;
        Ok((nodes, claims))
    }

    /// Feeds the snapshot from the watch, until a version of the pod gives an answer.
    async fn follow<T>(
        &mut self,
        pod: &Pod,
        mut answer: impl FnMut(&Pod, bool) -> Option<T>,
    ) -> Result<T> {
        let mut last = None;
        while let Ok(Some((seen, is_gone))) = timeout(PATIENCE, self.pods.next()).await {
            let answer = (seen.uid() == pod.uid()).then(|| answer(&seen, is_gone)).flatten();
            if seen.uid() == pod.uid() {
                last.clone_from(&seen.status);
            }
            let change = if is_gone { Change::Deleted } else { Change::Watched };
            self.snapshot.observe(Observation::Pod(change(seen.into())), Timestamp::UNIX_EPOCH);
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        let what = format!("news of pod {}, whose status is {}", pod.name_any(), json!(last));
        Err(Error::TimedOut { what, limit: PATIENCE })
    }

    async fn delete(&mut self, pod: &Pod) -> Result<()> {
        let pods =
            Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        pods.delete(&pod.name_any(), &DeleteParams::default()).await?;
        self.follow(pod, |_, is_gone| is_gone.then_some(())).await
    }

    async fn try_pod(&mut self, namespace: &str, pod: &Value, tally: &mut Tally) -> Result<()> {
        let pod: Pod = match self.create(Some(namespace), pod).await {
            // Two containers may have drawn the same host port.
            Err(Error::Kube(error)) if error.to_string().contains("Duplicate value") => {
                return Ok(());
            }
            created => created?,
        };
        let (record, scratchpad) = (model::Pod::from(pod.clone()), Scratchpad::default());
        let placement = || Placement::new(&self.snapshot, &scratchpad, None);
        let fits =
            |node| matches!(placement().place(&record, Reach::Only(&[node])), Verdict::Fits(_));
        let fitting = self.snapshot.nodes.iter().filter(|node| fits(node));
        let fitting: Vec<_> = fitting.map(|node| node.meta.name.to_string()).collect();
        let verdict = match placement().place(&record, Reach::Any(&[])) {
            Verdict::Fits(node) => Some(format!("it fits on {}", node.meta.name)),
            Verdict::Nowhere(refusal) => {
                for rule in refusal.rules().map(|rule| format!("{rule:?}")) {
                    *tally.rules.entry(rule.split('(').take(1).collect()).or_default() += 1;
                }
                Some(refusal.to_string())
            }
            Verdict::Unknown(_) => None,
        };

        let outcome = self.await_outcome(&pod).await?;
        let report = |what: &str| {
            let said = verdict.as_deref().unwrap_or_default();
            format!("{record}: {what}, and the model said: {said}\n{}", json!(pod.spec))
        };
        match &outcome {
            _ if verdict.is_none() => tally.unknown += 1,
            Outcome::Bound { node, has_preempted } => {
                tally.placed += 1;
                tally.preempting += usize::from(*has_preempted);
                let is_false = !fitting.contains(node);
                tally.false_refusals.extend(is_false.then(|| report(&format!("it is on {node}"))));
            }
            Outcome::Refused(message) => {
                tally.refused += 1;
                tally.false_hopes.extend((!fitting.is_empty()).then(|| report(message)));
            }
        }
        if verdict.is_none() || matches!(outcome, Outcome::Refused(_)) {
            self.delete(&pod).await?;
        }
        Ok(())
    }

    async fn await_outcome(&mut self, pod: &Pod) -> Result<Outcome> {
        let host = |pod: &Pod| pod.spec.as_ref()?.node_name.clone();
        let first = self.follow(pod, |pod, _| {
            let status = pod.status.as_ref()?;
            let nominated = status.nominated_node_name.clone();
            let has_preempted = nominated.is_some();
            if let Some(node) = host(pod).or(nominated) {
                return Some((Outcome::Bound { node, has_preempted }, host(pod).is_some()));
            }
            let mut conditions = status.conditions.iter().flatten();
            let refusal = conditions.find(|it| it.reason.as_deref() == Some("Unschedulable"))?;
            Some((Outcome::Refused(refusal.message.clone().unwrap_or_default()), true))
        });
        let (outcome, is_final) = first.await?;
        // A victim that goes at once may go unnoticed, and the pod then sleeps for five minutes.
        if !is_final && timeout(BOUND_WITHIN, self.follow(pod, |pod, _| host(pod))).await.is_err() {
            self.delete(pod).await?;
        }
        Ok(outcome)
    }

    async fn clear(&mut self) -> Result<()> {
        let (params, all) = (DeleteParams::default(), ListParams::default());
        for pod in Api::<Pod>::all(self.client.clone()).list(&all).await? {
            self.delete(&pod).await?;
        }
        Api::<Node>::all(self.client.clone()).delete_collection(&params, &all).await?;
        self.snapshot = Snapshot::default();
        Ok(())
    }
}
