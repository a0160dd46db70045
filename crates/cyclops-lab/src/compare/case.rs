//! The clusters that are drained: those of the manual's recipes, and random ones.

use cyclops_api::atlassian::v1::keys;
use fastrand::Rng;
use serde_json::{Value, json};

pub use super::imitations::Imitation;
use super::specs::{HOST, pick};

/// The label that somebody has put on the first node by hand.
pub(super) const HAND_SET: &str = "example.com/fast-disk";

#[derive(Clone, Debug)]
pub struct Case {
    pub name: String,
    pub nodes: u32,
    pub workloads: Vec<Workload>,
    pub imitations: Vec<Imitation>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Controller {
    Deployment,
    StatefulSet,
    /// An operator, whose kind has no scale.
    Custom,
    /// A Job with no retry.
    Job,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub name: String,
    pub controller: Controller,
    pub replicas: u32,
    /// The spec of each PodDisruptionBudget, but for its selector.
    pub pdbs: Vec<Value>,
    /// A merge patch for the pod template.
    pub template: Value,
}

impl Workload {
    pub fn new(name: &str, controller: Controller, replicas: u32) -> Self {
        Self { name: name.into(), controller, replicas, pdbs: Vec::new(), template: json!({}) }
    }

    #[must_use]
    pub fn with_pdb(mut self, spec: Value) -> Self {
        self.pdbs.push(spec);
        self
    }

    #[must_use]
    pub fn with_template(mut self, patch: &Value) -> Self {
        json_patch::merge(&mut self.template, patch);
        self
    }

    #[must_use]
    pub fn with_spec(self, spec: &Value) -> Self {
        self.with_template(&json!({ "spec": spec }))
    }

    /// Its pods need the label that only the first node has.
    #[must_use]
    pub fn picky(self) -> Self {
        self.with_spec(&json!({ "nodeSelector": { HAND_SET: "true" } }))
    }

    #[must_use]
    pub fn spread(self, taints_policy: &str) -> Self {
        let mut spread = term(&self.name);
        json_patch::merge(
            &mut spread,
            &json!({ "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "nodeTaintsPolicy": taints_policy }),
        );
        self.with_spec(&json!({ "topologySpreadConstraints": [spread] }))
    }

    #[must_use]
    pub fn preferring_apart(self) -> Self {
        let terms = json!([{ "weight": 100, "podAffinityTerm": term(&self.name) }]);
        self.with_spec(&json!({ "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": terms } } }))
    }

    /// The lab's webhook answers the evictions of its pods in this way.
    pub(super) fn guarded(self, way: &str) -> Self {
        self.with_template(&json!({ "metadata": { "labels": { super::webhook::WAY: way } } }))
    }

    fn requiring(self, affinity: &str, app: &str) -> Self {
        self.with_spec(&json!({ "affinity": { affinity: { "requiredDuringSchedulingIgnoredDuringExecution": [term(app)] } } }))
    }
}

fn term(app: &str) -> Value {
    json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": HOST })
}

fn random_pdb(rng: &mut Rng, replicas: u32) -> Value {
    match rng.u8(..20) {
        0 => json!({ "maxUnavailable": 0 }),
        1 => json!({ "minAvailable": "100%" }),
        2..=4 => json!({ "maxUnavailable": "34%" }),
        5..=7 => json!({ "minAvailable": "50%" }),
        8..=12 => json!({ "minAvailable": replicas - 1 }),
        13 => json!({ "maxUnavailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow" }),
        _ => json!({ "maxUnavailable": 1 }),
    }
}

fn random_workload(rng: &mut Rng, index: usize, nodes: u32) -> Workload {
    use Controller::{Custom, Deployment, Job, StatefulSet};
    let controller = pick(
        rng,
        &[Deployment, Deployment, Deployment, Deployment, StatefulSet, StatefulSet, Custom, Job],
    );
    let (name, replicas) =
        (format!("app-{index}"), if controller == Job { 1 } else { rng.u32(1..=4) });
    let mut workload = Workload::new(&name, controller, replicas);
    if controller != Job && rng.u8(..3) > 0 {
        workload = workload.with_pdb(random_pdb(rng, replicas));
    }
    if rng.u8(..40) == 0 {
        workload = workload.with_pdb(json!({ "minAvailable": 0 }));
    }
    if rng.u8(..4) == 0 {
        workload = workload.with_spec(&json!({ "priorityClassName": "system-cluster-critical" }));
    }
    let one_a_node = |workload: Workload| Workload { replicas: replicas.min(nodes), ..workload };
    let container = |extra: Value| {
        let mut container = json!({ "name": "main", "image": "main" });
        json_patch::merge(&mut container, &extra);
        json!({ "containers": [container] })
    };
    match rng.u8(..20) {
        0 | 1 => workload.with_spec(&json!({ "tolerations": [{ "operator": "Exists" }] })),
        2 | 3 => workload.spread("Honor"),
        4 | 5 => workload.spread("Ignore"),
        6 | 7 => one_a_node(workload).requiring("podAntiAffinity", &name),
        8 | 9 => workload.requiring("podAffinity", "app-0"),
        10 => workload.preferring_apart(),
        11 => workload.picky(),
        12 => one_a_node(workload).with_spec(&container(
            json!({ "ports": [{ "containerPort": 80, "hostPort": 8000 + index }] }),
        )),
        13 if index == 0 => one_a_node(workload)
            .with_spec(&container(json!({ "resources": { "requests": { "cpu": "9" } } }))),
        14 => workload.guarded(pick(rng, &["slow", "slow", "refuse"])),
        15 => workload
            .with_template(&json!({ "metadata": { "annotations": { keys::DRAIN_ORDER: "-1" } } })),
        _ => workload,
    }
}

impl Case {
    pub fn of(name: &str, workloads: impl IntoIterator<Item = Workload>) -> Self {
        Self {
            name: name.into(),
            nodes: 2,
            workloads: Vec::from_iter(workloads),
            imitations: Vec::new(),
        }
    }

    /// The imitation alone, set up as the manual says.
    pub fn recipe(imitation: Imitation) -> Self {
        let name = format!("{imitation:?}").to_lowercase();
        Self { imitations: vec![imitation], ..Self::of(&name, []) }
    }

    pub fn random(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes = pick(rng, &[2, 2, 3]);
        let workloads =
            (0..rng.usize(1..=3)).map(|index| random_workload(rng, index, nodes)).collect();
        let imitations = Vec::from_iter(rng.bool().then(|| pick(rng, &Imitation::ALL)));
        Self { name: format!("seed-{seed}"), nodes, workloads, imitations }
    }
}
