//! The terms by which pods and volumes choose their nodes, and pods their neighbours.

use cyclops_api::Selector;
use k8s_openapi::{
    api::core::v1::{self as core, NodeSelectorRequirement, NodeSelectorTerm},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{HOSTNAME, Labels, Name, Node, node::ZONE};

/// The one label of a namespace that we know without reading the namespace.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// One term of a node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affinity {
    pub labels: Selector,
    /// Each list of names, and whether the node must be in it or must not.
    pub names: Box<[(Vec<String>, bool)]>,
}

impl Affinity {
    /// `None` for a term that matches no node, as an empty one does.
    pub(super) fn read(term: &NodeSelectorTerm) -> Option<Self> {
        let text = |NodeSelectorRequirement { key, operator, values }: &NodeSelectorRequirement| {
            let values = values.as_deref().unwrap_or_default().join(",");
            match operator.as_str() {
                "In" => format!("{key} in ({values})"),
                "NotIn" => format!("{key} notin ({values})"),
                "DoesNotExist" => format!("!{key}"),
                "Gt" => format!("{key}>{values}"),
                "Lt" => format!("{key}<{values}"),
                _ => key.clone(),
            }
        };
        let labels: Vec<_> = term.match_expressions.iter().flatten().map(text).collect();
        // The name is the one field that a term can ask for.
        let names = term.match_fields.iter().flatten();
        let names = names.map(|it| (it.values.clone().unwrap_or_default(), it.operator == "In"));
        let affinity = Self { labels: labels.join(",").parse().ok()?, names: names.collect() };
        (affinity != Self::default()).then_some(affinity)
    }

    pub fn matches(&self, node: &Node) -> bool {
        let is_in = |names: &[String]| names.iter().any(|name| **name == *node.meta.name);
        node.labels.satisfy(&self.labels)
            && self.names.iter().all(|(names, is_wanted)| is_in(names) == *is_wanted)
    }

    pub(super) fn names_nodes(&self) -> bool {
        !self.names.is_empty() || self.labels.keys().any(|key| key == HOSTNAME)
    }
}

/// One required term of a pod affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodTerm {
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub topology_key: Name,
    /// With neither these nor a selector of namespaces, the term is about its pod's own.
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<Selector>,
}

pub(super) fn read_selector(stored: Option<&LabelSelector>) -> Option<Selector> {
    stored?.try_into().ok()
}

/// Nearly every rule is by node or by zone, and a literal takes no memory.
fn read_topology_key(key: &str) -> Name {
    match key {
        HOSTNAME => arcstr::literal!(HOSTNAME),
        ZONE => arcstr::literal!(ZONE),
        other => other.into(),
    }
}

impl PodTerm {
    /// The API server has merged `matchLabelKeys` into the selector.
    pub(super) fn read(term: &core::PodAffinityTerm) -> Self {
        Self {
            selector: read_selector(term.label_selector.as_ref()),
            topology_key: read_topology_key(&term.topology_key),
            namespaces: term.namespaces.clone().unwrap_or_default(),
            namespace_selector: read_selector(term.namespace_selector.as_ref()),
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        self.namespaces.is_empty() && self.namespace_selector.is_none()
    }

    /// Whether the term asks for labels of namespaces, which are not watched.
    pub(crate) fn needs_namespace_labels(&self) -> bool {
        self.namespace_selector.iter().flat_map(Selector::keys).any(|key| key != NAMESPACE_NAME)
    }

    /// Whether the term of a pod in the namespace `own` is known to cover `namespace`.
    pub(crate) fn covers(&self, own: &str, namespace: &str) -> bool {
        let selects =
            |it: &Selector| !self.needs_namespace_labels() && it.matches_by(|_| Some(namespace));
        (self.is_local() && own == namespace)
            || self.namespaces.iter().any(|listed| listed == namespace)
            || self.namespace_selector.as_ref().is_some_and(selects)
    }

    pub(crate) fn selects(&self, own: &str, namespace: &str, labels: &Labels) -> bool {
        self.covers(own, namespace) && self.selector.as_ref().is_some_and(|it| labels.satisfy(it))
    }
}

/// A topology spread constraint with `DoNotSchedule`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    pub topology_key: Name,
    pub max_skew: i32,
    pub min_domains: usize,
    /// Only nodes that the pod's node affinity allows make up domains.
    pub honours_affinity: bool,
    /// Only nodes whose taints the pod tolerates make up domains.
    pub honours_taints: bool,
}

impl Spread {
    /// A pod's constraints mostly have the same selector, of which they keep one copy.
    pub(super) fn read_all(
        stored: Vec<&core::TopologySpreadConstraint>,
        labels: &Labels,
    ) -> Box<[Self]> {
        let mut all: Box<[_]> = stored.into_iter().map(|it| Self::read(it, labels)).collect();
        if let Some((first, others)) = all.split_first_mut() {
            for other in others.iter_mut().filter(|it| it.selector == first.selector) {
                other.selector.clone_from(&first.selector);
            }
        }
        all
    }

    /// Before Kubernetes 1.34 it is the scheduler that merges `matchLabelKeys` into the selector.
    fn read(stored: &core::TopologySpreadConstraint, labels: &Labels) -> Self {
        let mut selector = stored.label_selector.clone();
        for key in stored.match_label_keys.iter().flatten() {
            if let Some((selector, value)) = selector.as_mut().zip(labels.get(key)) {
                selector.match_labels.get_or_insert_default().insert(key.clone(), value.to_owned());
            }
        }
        Self {
            selector: read_selector(selector.as_ref()),
            topology_key: read_topology_key(&stored.topology_key),
            max_skew: stored.max_skew,
            min_domains: stored.min_domains.and_then(|it| it.try_into().ok()).unwrap_or(1),
            honours_affinity: stored.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: stored.node_taints_policy.as_deref() == Some("Honor"),
        }
    }

    pub(crate) fn selects(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| labels.satisfy(selector))
    }
}
