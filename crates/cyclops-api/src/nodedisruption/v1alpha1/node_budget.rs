use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{DisruptionBudgetStatus, Freeze, budget};
use crate::{
    FieldError, FieldErrors, Selector, Validate, validation,
    wire::{apply, crd::Column, kind, object, schema},
};

kind! {
    /// Limits how many nodes of a set are disrupted at once.
    pub struct NodeDisruptionBudget {
        spec: NodeDisruptionBudgetSpec,
        status: DisruptionBudgetStatus,
    }
    list: NodeDisruptionBudgetList,
    api: "nodedisruption.criteo.com" / "v1alpha1" / "nodedisruptionbudgets",
    scope: ClusterResourceScope,
    short_names: ["ndb"],
    columns: [
        Column::integer("Max Disrupted Nodes", ".spec.maxDisruptedNodes"),
        Column::integer("Min Undisrupted Nodes", ".spec.minUndisruptedNodes"),
        Column::integer("Disruptions Allowed", ".status.disruptionsAllowed"),
        Column::integer("Current Disruptions", ".status.currentDisruptions"),
    ],
}

/// A set of nodes, and how many of them can be spared.
#[apply(object)]
pub struct NodeDisruptionBudgetSpec {
    /// The most nodes that may be disrupted at once.
    pub max_disrupted_nodes: i64,
    /// The fewest nodes that must be left alone.
    pub min_undisrupted_nodes: i64,
    /// The protected nodes. Absent or empty selects none.
    #[schemars(transform = schema::checked_selector)]
    pub node_selector: Option<LabelSelector>,
    /// Closes the budget for the time being.
    pub freeze: Option<Freeze>,
    /// The types of disruption that the budget applies to. Empty means all.
    pub supported_node_disruption_types: Vec<String>,
}

impl NodeDisruptionBudgetSpec {
    /// The selector for nodes, unless it matches nothing.
    pub fn node_selector(&self) -> Result<Option<Selector>, FieldErrors> {
        budget::read_selector(self.node_selector.as_ref(), "spec.nodeSelector")
    }

    /// Whether the budget refuses every disruption for now.
    pub fn is_frozen(&self) -> bool {
        budget::is_frozen(self.freeze.as_ref())
    }

    /// Whether it has a say in a disruption of this type. One that lists no types has a say in all,
    /// unless the operator runs with `--default-node-disruption-types`, which this cannot see.
    pub fn applies_to(&self, disruption_type: &str) -> bool {
        budget::applies_to(&self.supported_node_disruption_types, disruption_type)
    }

    /// How many more nodes may be disrupted while `disrupted` of its `watched` nodes are. It can be
    /// negative.
    ///
    /// ```
    /// # use cyclops_api::nodedisruption::v1alpha1::NodeDisruptionBudgetSpec;
    /// let budget = NodeDisruptionBudgetSpec::default().with_max_disrupted_nodes(10).with_min_undisrupted_nodes(10);
    /// assert_eq!(budget.disruptions_allowed(34, 1), 9);
    /// assert_eq!(budget.disruptions_allowed(12, 1), 1);
    /// assert_eq!(budget.disruptions_allowed(5, 1), -6);
    /// ```
    pub fn disruptions_allowed(&self, watched: i64, disrupted: i64) -> i64 {
        self.max_disrupted_nodes
            .min(watched.saturating_sub(self.min_undisrupted_nodes))
            .saturating_sub(disrupted)
    }
}

impl Validate for NodeDisruptionBudget {
    fn validate(&self) -> Result<(), FieldErrors> {
        self.spec.node_selector().map(drop)
    }

    fn warnings(&self) -> Vec<FieldError> {
        validation::list(|at| {
            at.field("spec.nodeSelector").require(
                self.spec.node_selector() != Ok(None),
                "is empty, so the budget protects nothing",
            );
        })
    }
}
