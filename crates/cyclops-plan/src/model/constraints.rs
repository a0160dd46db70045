//! All that the scheduler reads of a pod's spec. Pods that ask for the same share one copy.

use std::sync::Arc;

use cyclops_api::{Selector, selector::match_labels};
use k8s_openapi::api::core::v1 as core;

use super::{
    Affinity, HOSTNAME, Labels, Node, PodTerm, Resources, Spread, affinity::read_selector,
    resources::is_sidecar,
};

/// The API server limits none of a pod's lists, and each entry is compared with thousands of objects.
const MOST_RULES: usize = 256;

pub(crate) const CORDON: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Constraints {
    pub requests: Resources,
    pub priority: i32,
    pub never_preempts: bool,
    pub tolerations: Arc<[Toleration]>,
    pub node_selector: Selector,
    /// The pod's node must match one of the terms.
    pub node_affinity: Option<Box<[Affinity]>>,
    pub host_ports: Box<[HostPort]>,
    pub affinity: Box<[PodTerm]>,
    pub anti_affinity: Box<[PodTerm]>,
    pub spread: Box<[Spread]>,
    /// The pod would rather not be beside its own kind, but does not insist.
    pub prefers_apart: bool,
    /// Why these are not all that decides where the pod can go.
    pub unmodelled: Option<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    /// Empty stands for any, as it does for the effect.
    pub key: String,
    pub effect: String,
    /// `None` stands for any.
    pub value: Option<String>,
    /// The toleration lasts only for some seconds.
    pub expires: bool,
}

impl Toleration {
    fn read(stored: &core::Toleration) -> Self {
        let text = |part: &Option<String>| part.clone().unwrap_or_default();
        Self {
            key: text(&stored.key),
            effect: text(&stored.effect),
            value: matches!(&*text(&stored.operator), "" | "Equal").then(|| text(&stored.value)),
            expires: stored.toleration_seconds.is_some(),
        }
    }

    fn covers(&self, key: &str, value: &str, effect: &str) -> bool {
        (self.key.is_empty() || self.key == key)
            && (self.effect.is_empty() || self.effect == effect)
            && self.value.as_ref().is_none_or(|own| own == value)
    }

    pub(crate) fn tolerates(&self, taint: &core::Taint) -> bool {
        self.covers(&taint.key, taint.value.as_deref().unwrap_or_default(), &taint.effect)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: i32,
    protocol: String,
    /// `None` is every address of the node.
    address: Option<String>,
}

impl HostPort {
    fn read(stored: &core::ContainerPort) -> Option<Self> {
        Some(Self {
            port: stored.host_port.filter(|port| *port > 0)?,
            protocol: stored.protocol.clone().unwrap_or_else(|| "TCP".to_owned()),
            address: stored.host_ip.clone().filter(|it| !it.is_empty() && it != "0.0.0.0"),
        })
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        let addresses = self.address.as_ref().zip(other.address.as_ref());
        (self.port, &self.protocol) == (other.port, &other.protocol)
            && addresses.is_none_or(|(own, other)| own == other)
    }
}

impl Constraints {
    /// `labels` are the pod's own.
    pub fn read(spec: &core::PodSpec, labels: &Labels) -> Self {
        let essentials = Self {
            requests: Resources::requested_by(spec),
            priority: spec.priority.unwrap_or(0),
            never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
            tolerations: spec.tolerations.iter().flatten().map(Toleration::read).collect(),
            ..Self::default()
        };
        let all = Self::read_rules(spec, labels, essentials.clone());
        if all.rules() > MOST_RULES {
            return Self { unmodelled: Some("it has too many scheduling rules"), ..essentials };
        }
        Self { unmodelled: all.gap(spec), ..all }
    }

    fn read_rules(spec: &core::PodSpec, labels: &Labels, essentials: Self) -> Self {
        let core::Affinity { node_affinity, pod_affinity, pod_anti_affinity } =
            spec.affinity.clone().unwrap_or_default();
        let (near, apart) =
            (pod_affinity.unwrap_or_default(), pod_anti_affinity.unwrap_or_default());
        let terms = |stored: Option<Vec<_>>| stored.iter().flatten().map(PodTerm::read).collect();
        let (hard, soft): (Vec<_>, Vec<_>) = (spec.topology_spread_constraints.iter().flatten())
            .partition(|it| it.when_unsatisfiable == "DoNotSchedule");
        let shunned = apart.preferred_during_scheduling_ignored_during_execution.iter().flatten();
        let shunned = shunned.map(|it| &it.pod_affinity_term.label_selector);
        let mut shunned = shunned.chain(soft.iter().map(|it| &it.label_selector));
        let sidecars = spec.init_containers.iter().flatten().filter(|it| is_sidecar(it));
        let ports = sidecars.chain(&spec.containers).flat_map(|it| it.ports.iter().flatten());
        let node_selector = match_labels(spec.node_selector.iter().flatten());
        Self {
            node_selector: read_selector(Some(&node_selector)).unwrap_or_default(),
            node_affinity: node_affinity
                .and_then(|it| it.required_during_scheduling_ignored_during_execution)
                .map(|it| it.node_selector_terms.iter().filter_map(Affinity::read).collect()),
            host_ports: ports.filter_map(HostPort::read).collect(),
            prefers_apart: shunned
                .any(|it| read_selector(it.as_ref()).is_some_and(|it| labels.satisfy(&it))),
            affinity: terms(near.required_during_scheduling_ignored_during_execution),
            anti_affinity: terms(apart.required_during_scheduling_ignored_during_execution),
            spread: Spread::read_all(hard, labels),
            ..essentials
        }
    }

    fn rules(&self) -> usize {
        let nodes = self.node_affinity.iter().flatten().map(|term| Some(&term.labels));
        let pods = self.affinity.iter().chain(&self.anti_affinity).map(|it| it.selector.as_ref());
        let selectors = nodes.chain(pods).chain(self.spread.iter().map(|it| it.selector.as_ref()));
        let sizes = selectors.map(|it| 1 + it.map_or(0, |it| it.keys().count()));
        sizes.sum::<usize>()
            + self.node_selector.keys().count()
            + self.host_ports.len()
            + self.tolerations.len()
            + self.requests.iter().count()
    }

    fn gap(&self, spec: &core::PodSpec) -> Option<&'static str> {
        if spec.scheduler_name.as_deref().is_some_and(|name| name != "default-scheduler") {
            Some("it has another scheduler")
        } else if spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()) {
            Some("it claims devices")
        } else {
            let mut terms = self.affinity.iter().chain(&self.anti_affinity);
            terms.any(PodTerm::needs_namespace_labels).then_some("it selects namespaces by label")
        }
    }

    /// Whether the node selector and the node affinity allow the node.
    pub fn selects(&self, node: &Node) -> bool {
        node.labels.satisfy(&self.node_selector)
            && self.node_affinity.as_ref().is_none_or(|all| all.iter().any(|it| it.matches(node)))
    }

    pub(crate) fn names_nodes(&self) -> bool {
        self.node_selector.keys().any(|key| key == HOSTNAME)
            || self.node_affinity.iter().flatten().any(Affinity::names_nodes)
    }

    /// Whether the pod tolerates the `NoSchedule` taint that has this key and no value.
    pub(crate) fn tolerates_key(&self, key: &str) -> bool {
        self.tolerations.iter().any(|it| it.covers(key, "", "NoSchedule"))
    }

    pub fn tolerates_cordon(&self) -> bool {
        self.tolerates_key(CORDON)
    }

    /// The node's taints that keep the pod away.
    pub(crate) fn untolerated<'n>(&self, node: &'n Node) -> impl Iterator<Item = &'n core::Taint> {
        let hard = node.stored_taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        hard.filter(|taint| !self.tolerations.iter().any(|it| it.tolerates(taint)))
    }
}
