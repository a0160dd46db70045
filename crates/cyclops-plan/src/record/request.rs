//! Our own kinds. They are read from untyped objects, so that a malformed one harms only itself.

use std::{collections::BTreeSet, sync::Arc};

use cyclops_api::{
    Selector, Validate,
    atlassian::v1::{
        CycleNodeRequest, CycleNodeRequestPhase, CycleNodeRequestSpec, CycleNodeRequestStatus,
        CycleNodeStatusSpec, CycleNodeStatusStatus, NodeGroupSpec, Scope, Step, keys,
    },
    kube::core::DynamicObject,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Meta, Name, Record, annotation};
use crate::{Timestamp, text};

/// A CycleNodeRequest.
#[derive(Clone, Debug)]
pub struct Request {
    pub meta: Meta,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// Or what is wrong with it.
    pub order: Result<Arc<Order>, String>,
    pub status: CycleNodeRequestStatus,
}

/// A valid spec, with what is derived from it.
#[derive(Debug)]
pub struct Order {
    pub spec: CycleNodeRequestSpec,
    pub selector: Selector,
    pub groups: Vec<String>,
    pub names: BTreeSet<String>,
    /// Of all that decides which nodes are targets.
    pub digest: String,
}

impl Order {
    pub fn new(name: &str, spec: CycleNodeRequestSpec) -> Result<Self, String> {
        let request = CycleNodeRequest::new(name, spec);
        request.validate().map_err(|errors| errors.to_string())?;
        let spec = request.spec;
        // Running the request without them would drop a safeguard that its author relies on.
        let has_triggers =
            !spec.pre_termination_checks.is_empty() && !spec.skip_pre_termination_checks;
        if has_triggers || !spec.health_checks.is_empty() {
            return Err(
                "this version cannot run spec.healthChecks or spec.preTerminationChecks".into()
            );
        }
        let selector = spec.node_selector().map_err(|errors| errors.to_string())?;
        let groups: Vec<_> = spec.group_names().into_iter().map(str::to_owned).collect();
        let names: BTreeSet<_> = spec.node_names.iter().cloned().collect();
        let digest =
            text::digest(&serde_json::json!([groups, selector.to_string(), names]).to_string());
        Ok(Self { spec, selector, groups, names, digest })
    }
}

impl Request {
    pub fn has_ended(&self) -> bool {
        self.status.phase.is_terminal()
    }

    /// Its scope, from the moment that it may touch nodes.
    pub fn admitted_scope(&self) -> Option<&Scope> {
        let is_waiting = matches!(
            self.status.phase,
            CycleNodeRequestPhase::New | CycleNodeRequestPhase::Pending
        );
        self.status.scope.as_ref().filter(|_| !is_waiting)
    }

    /// Whether it works on this group, or waits to.
    pub(crate) fn wants_group(&self, group: &str) -> bool {
        !self.has_ended()
            && self
                .status
                .scope
                .as_ref()
                .is_some_and(|scope| scope.groups.iter().any(|g| g == group))
    }
}

impl From<DynamicObject> for Request {
    fn from(object: DynamicObject) -> Self {
        let meta = Meta::from(&object.metadata);
        let mut order =
            part(&object, "spec").and_then(|spec| Order::new(&meta.name, spec)).map(Arc::new);
        let status = part(&object, "status").unwrap_or_else(|problem| {
            order = Err(problem);
            // An ended request must stay ended.
            let phase = object.data["status"]["phase"].as_str().map(CycleNodeRequestPhase::from);
            CycleNodeRequestStatus::default()
                .with_phase(phase.filter(CycleNodeRequestPhase::is_terminal).unwrap_or_default())
        });
        Self {
            meta,
            deleting: object.metadata.deletion_timestamp.is_some(),
            finalizers: object.metadata.finalizers.unwrap_or_default(),
            order,
            status,
        }
    }
}

impl Record for Request {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A CycleNodeStatus: one node's way through its replacement.
#[derive(Clone, Debug, Default)]
pub struct Cycle {
    pub meta: Meta,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// The name of the request that made it.
    pub request: Name,
    /// The UID of the request that owns it, unless it has been orphaned or was made by hand.
    pub owner: Option<Name>,
    pub spec: CycleNodeStatusSpec,
    pub status: CycleNodeStatusStatus,
    /// What could not be read of it.
    pub malformed: Option<String>,
}

impl Cycle {
    pub fn is_at(&self, step: &Step) -> bool {
        self.status.step.as_ref() == Some(step)
    }

    /// Whether it takes up a place in its request's window.
    pub fn is_in_flight(&self) -> bool {
        !self.has_ended() && !self.is_at(&Step::Recovering)
    }

    /// Whether its outcome is known. If it is stranded, there is still work to do.
    pub fn has_ended(&self) -> bool {
        self.status.phase.is_terminal()
    }

    pub fn is_done(&self) -> bool {
        self.has_ended() && self.status.step.as_ref().is_none_or(|step| *step == Step::Done)
    }

    pub fn instance(&self) -> &str {
        &self.status.current_node.provider_id
    }

    pub fn group(&self) -> &str {
        &self.status.current_node.node_group_name
    }

    /// What its rollback could not put back.
    pub fn leftover(&self) -> Option<&str> {
        self.status.ledger.as_ref()?.leftover.as_deref().filter(|_| !self.is_done())
    }

    /// When it last began this step.
    pub fn began(&self, step: &Step) -> Option<Timestamp> {
        Some(self.status.timeline.iter().find(|record| record.step == *step)?.at.as_ref()?.0)
    }
}

impl From<DynamicObject> for Cycle {
    fn from(object: DynamicObject) -> Self {
        let (spec, status) = (part(&object, "spec"), part(&object, "status"));
        let meta = object.metadata;
        let owner = meta
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true) && owner.kind == "CycleNodeRequest");
        Self {
            meta: (&meta).into(),
            deleting: meta.deletion_timestamp.is_some(),
            request: super::name(
                meta.labels.as_ref().and_then(|labels| labels.get(keys::REQUEST_NAME_LABEL)),
            ),
            owner: owner.map(|owner| owner.uid.as_str().into()),
            malformed: spec.as_ref().err().or(status.as_ref().err()).cloned(),
            spec: spec.unwrap_or_default(),
            status: status.unwrap_or_default(),
            finalizers: meta.finalizers.unwrap_or_default(),
        }
    }
}

impl Record for Cycle {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn index_keys(&self) -> [Option<&Name>; 2] {
        [self.owner.as_ref(), None]
    }
}

#[derive(Clone, Debug, Default)]
pub struct NodeGroup {
    pub meta: Meta,
    pub groups: Vec<String>,
    pub wants_shields: bool,
}

impl From<DynamicObject> for NodeGroup {
    fn from(object: DynamicObject) -> Self {
        let spec: NodeGroupSpec = part(&object, "spec").unwrap_or_default();
        Self {
            meta: (&object.metadata).into(),
            groups: spec.group_names().into_iter().map(str::to_owned).collect(),
            wants_shields: annotation(&object.metadata, keys::DISABLE_ANNOTATION_MANAGEMENT)
                != Some("true"),
        }
    }
}

impl Record for NodeGroup {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

fn part<T: DeserializeOwned + Default>(object: &DynamicObject, field: &str) -> Result<T, String> {
    match &object.data[field] {
        Value::Null => Ok(T::default()),
        value => serde_path_to_error::deserialize(value).map_err(|error| {
            let path = format!("{field}.{}", error.path());
            format!("{}: {}", path.trim_end_matches('.'), error.inner())
        }),
    }
}
