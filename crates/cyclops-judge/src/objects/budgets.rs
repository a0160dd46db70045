use cyclops_api::nodedisruption::v1alpha1::{
    ApplicationDisruptionBudget, NodeDisruption, NodeDisruptionBudget, NodeDisruptionState,
    NodeDisruptionStatus,
};
use k8s_openapi::{
    api::policy::v1::PodDisruptionBudget, apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{Meta, Node, Pod};

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct PodBudget {
    pub meta: Meta,
    selector: Option<LabelSelector>,
    pub disruptions_allowed: i32,
    pub(crate) current_healthy: usize,
    pub(crate) desired_healthy: usize,
}

impl From<PodDisruptionBudget> for PodBudget {
    fn from(budget: PodDisruptionBudget) -> Self {
        let status = budget.status.unwrap_or_default();
        Self {
            meta: budget.metadata.into(),
            selector: budget.spec.and_then(|spec| spec.selector),
            disruptions_allowed: status.disruptions_allowed,
            current_healthy: status.current_healthy.try_into().unwrap_or(0),
            desired_healthy: status.desired_healthy.try_into().unwrap_or(0),
        }
    }
}

impl PodBudget {
    pub fn selects(&self, pod: &Pod) -> bool {
        self.meta.namespace == pod.meta.namespace
            && self.selector.as_ref().is_some_and(|it| pod.meta.labels.satisfy(it))
    }
}

/// An ApplicationDisruptionBudget or a NodeDisruptionBudget.
#[derive(Clone, Debug)]
pub struct DisruptionBudget {
    pub meta: Meta,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// Selects pods for an application's budget, and otherwise nodes.
    selector: LabelSelector,
    /// Disruptions for an application, and otherwise nodes.
    pub(crate) most: i64,
    pub(crate) is_frozen: bool,
    types: Vec<String>,
}

impl From<ApplicationDisruptionBudget> for DisruptionBudget {
    fn from(
        ApplicationDisruptionBudget { metadata, spec, .. }: ApplicationDisruptionBudget,
    ) -> Self {
        let terms = Terms {
            selector: spec.pod_selector.unwrap_or_default(),
            most: spec.max_disruptions,
            is_frozen: spec.freeze.is_some_and(|freeze| freeze.enabled),
            types: spec.supported_node_disruption_types,
        };
        Self { meta: metadata.into(), terms }
    }
}

impl From<NodeDisruptionBudget> for DisruptionBudget {
    fn from(NodeDisruptionBudget { metadata, spec, .. }: NodeDisruptionBudget) -> Self {
        let terms = Terms {
            selector: spec.node_selector.unwrap_or_default(),
            most: spec.max_disrupted_nodes,
            is_frozen: spec.freeze.is_some_and(|freeze| freeze.enabled),
            types: spec.supported_node_disruption_types,
        };
        Self { meta: metadata.into(), terms }
    }
}

impl DisruptionBudget {
    pub(crate) fn is_of_nodes(&self) -> bool {
        self.meta.namespace.is_empty()
    }

    pub(crate) fn has_say_in(&self, disruption: &Disruption) -> bool {
        self.terms.types.is_empty() || self.terms.types.contains(&disruption.type_)
    }

    /// Unlike Kubernetes's own selectors, an empty one matches nothing.
    pub(crate) fn protects(&self, node: Option<&Node>, pods: &[&Pod]) -> bool {
        let LabelSelector { match_labels, match_expressions } = &self.terms.selector;
        let is_empty = match_labels.iter().flatten().next().is_none()
            && match_expressions.iter().flatten().next().is_none();
        let mut objects = node.map(|it| &it.meta).into_iter().chain(pods.iter().map(|it| &it.meta));
        !is_empty
            && objects.any(|it| {
                it.namespace == self.meta.namespace && it.labels.satisfy(&self.terms.selector)
            })
    }
}

/// A NodeDisruption.
#[derive(Clone, Debug)]
pub struct Disruption {
    pub meta: Meta,
    type_: String,
    pub status: NodeDisruptionStatus,
}

impl From<NodeDisruption> for Disruption {
    fn from(NodeDisruption { metadata, spec, status, .. }: NodeDisruption) -> Self {
        let type_ = spec.r#type.unwrap_or_default();
        Self { meta: metadata.into(), type_, status: status.unwrap_or_default() }
    }
}

impl Disruption {
    pub fn is_granted(&self) -> bool {
        self.status.state == Some(NodeDisruptionState::Granted)
    }

    pub(crate) fn overrides(&self, budget: &DisruptionBudget) -> bool {
        self.meta.lists("cyclops.atlassian.com/override-budgets", &budget.meta.to_string())
    }
}
