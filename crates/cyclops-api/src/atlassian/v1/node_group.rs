use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use super::{
    CycleNodeRequest, CycleNodeRequestSpec, CycleSettings, HealthCheck, MaintainWhen,
    NodeGroupStatus, PreTerminationCheck, ValidationOptions,
    checks::MAX_CHECKS,
    keys,
    request::{GROUPLESS_IN_PLACE, NO_GROUP, check_group_names, group_names, read_node_selector},
};
use crate::{
    FieldError, FieldErrors, GoDuration, Selector, Validate,
    validation::{self, Field},
    wire::{apply, crd::Column, kind, object, schema},
};

kind! {
    /// A named set of nodes, with the settings for requests that replace or maintain them.
    pub struct NodeGroup {
        spec: NodeGroupSpec,
        status: NodeGroupStatus,
    }
    list: NodeGroupList,
    api: "atlassian.com" / "v1" / "nodegroups",
    scope: ClusterResourceScope,
    short_names: ["ng"],
    columns: [
        Column::string("Node Group Name", ".spec.nodeGroupName"),
        Column::string("Method", ".spec.cycleSettings.method"),
        Column::integer("Concurrency", ".spec.cycleSettings.concurrency"),
        Column::integer("Outdated", ".status.numOutdatedNodes").wide(),
        Column::string("Held", ".status.conditions[?(@.type==\"Held\")].message").wide(),
    ],
}

/// The nodes of a NodeGroup, and the template for its requests.
#[apply(object)]
#[schemars(transform = schema::rule(GROUPLESS_IN_PLACE, NO_GROUP))]
pub struct NodeGroupSpec {
    /// The name of a cloud group, such as an Auto Scaling group. It may be empty if
    /// `nodeGroupsList` is not. With `cycleSettings.inPlace` both must be.
    #[serde(default, deserialize_with = "crate::wire::null::as_default")]
    pub node_group_name: String,
    /// The names of more cloud groups.
    #[schemars(length(max = super::MAX_GROUPS))]
    pub node_groups_list: Vec<String>,
    /// Must select exactly the nodes of the cloud groups.
    #[schemars(transform = schema::checked_selector)]
    pub node_selector: LabelSelector,
    /// How the nodes are replaced.
    pub cycle_settings: CycleSettings,
    /// Copied into the group's requests.
    pub validation_options: Option<ValidationOptions>,
    /// Copied into the group's requests.
    #[schemars(length(max = MAX_CHECKS))]
    pub health_checks: Vec<HealthCheck>,
    /// Copied into the group's requests.
    #[schemars(length(max = MAX_CHECKS))]
    pub pre_termination_checks: Vec<PreTerminationCheck>,
    /// Copied into the group's requests.
    pub skip_initial_health_checks: bool,
    /// Copied into the group's requests.
    pub skip_pre_termination_checks: bool,
    /// With more Failed requests than this, no new one is made for the group. The default is 0.
    pub max_failed_cycle_node_requests: Option<u32>,
    /// Groups with a smaller number are cycled first. The default is 0.
    pub priority: Option<i32>,
    /// Nodes older than this, such as `720h`, are outdated. Absent, zero or negative means no limit.
    /// In place, a node's age counts from its last maintenance.
    pub max_node_age: Option<GoDuration>,
    /// In a Karpenter pool: a node is outdated this long before Karpenter would delete it for its
    /// `expireAfter`, such as `48h`, but not before half of its life is over.
    pub replace_before_expiry: Option<GoDuration>,
    /// Also replace nodes for drift that the Go observer cannot see: another launch template with the
    /// same version number, an override's template, or another image. Otherwise that is only reported.
    pub cycle_on_any_drift: bool,
    /// The observer reports the group's outdated nodes, and makes no request for them.
    pub report_only: bool,
    /// With `cycleSettings.inPlace`: the labels and annotations that make a node outdated.
    pub maintain_when: Option<MaintainWhen>,
}

impl NodeGroup {
    /// A request for all of its nodes, which has yet to be given a name. `reason` is for people.
    pub fn to_request(&self, reason: impl Into<String>) -> CycleNodeRequest {
        let spec = &self.spec;
        let mut request = CycleNodeRequest::default();
        request.spec = CycleNodeRequestSpec {
            node_groups_list: spec.group_names().into_iter().map(str::to_owned).collect(),
            selector: spec.node_selector.clone(),
            cycle_settings: spec.cycle_settings.clone(),
            validation_options: spec.validation_options.clone(),
            health_checks: spec.health_checks.clone(),
            pre_termination_checks: spec.pre_termination_checks.clone(),
            skip_initial_health_checks: spec.skip_initial_health_checks,
            skip_pre_termination_checks: spec.skip_pre_termination_checks,
            ..CycleNodeRequestSpec::default()
        };
        let annotations =
            [(keys::REASON, reason.into()), (keys::CLIENT_API_VERSION, "1.0.0".into())];
        request.metadata.annotations =
            Some(annotations.map(|(key, value)| (key.to_owned(), value)).into());
        request
    }
}

impl NodeGroupSpec {
    /// `nodeGroupName` and `nodeGroupsList` together, without blanks or repeats.
    pub fn group_names(&self) -> BTreeSet<&str> {
        group_names(&self.node_group_name, &self.node_groups_list)
    }

    /// The selector, if it is valid and not empty.
    pub fn node_selector(&self) -> Result<Selector, FieldErrors> {
        let mut selector = Selector::default();
        validation::collect(|at| selector = self.read_selector(&mut at.field("spec")))?;
        Ok(selector)
    }

    fn read_selector(&self, at: &mut Field<'_>) -> Selector {
        read_node_selector(&self.node_selector, &mut at.field("nodeSelector"))
    }
}

impl Validate for NodeGroup {
    fn validate(&self) -> Result<(), FieldErrors> {
        validation::collect(|root| {
            let (spec, at) = (&self.spec, &mut root.field("spec"));
            check_group_names(&spec.group_names(), &spec.cycle_settings, at);
            spec.read_selector(at);
            at.check("cycleSettings", &spec.cycle_settings);
            at.check("maintainWhen", &spec.maintain_when);
            at.field("maintainWhen").require(
                spec.maintain_when.is_none() || spec.cycle_settings.in_place.is_some(),
                "needs cycleSettings.inPlace",
            );
            at.check("healthChecks", &spec.health_checks);
            at.check("preTerminationChecks", &spec.pre_termination_checks);
        })
    }

    fn warnings(&self) -> Vec<FieldError> {
        validation::list(|at| {
            at.field("spec.cycleSettings.concurrency").require(
                self.spec.cycle_settings.lets_group_cycle(),
                "is not set, so the observer and kubectl cycle pass this group over",
            );
        })
    }
}
