use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, CycleNodeStatus},
    nodedisruption::v1alpha1::{
        ApplicationDisruptionBudget, BudgetReference, NodeDisruption, NodeDisruptionBudget,
    },
};
use cyclops_plan::{
    model::DisruptionBudget,
    task::{Event, Kind, Notice},
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{Node, ObjectReference},
};
use kube::{CustomResourceExt, api::ApiResource};

/// Where the API server has an object that a plan names.
pub(super) struct Location {
    pub(super) resource: ApiResource,
    pub(super) namespace: Option<String>,
    pub(super) name: String,
}

impl Location {
    /// `served` is the namespace of the requests.
    pub(super) fn of(kind: Kind, key: &str, served: &str) -> Self {
        let at = |resource, namespace: Option<&str>, name: &str| Self {
            resource,
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
        };
        match kind {
            Kind::Request => at(CycleNodeRequest::api_resource(), Some(served), key),
            Kind::Cycle => at(CycleNodeStatus::api_resource(), Some(served), key),
            Kind::Node => at(ApiResource::erase::<Node>(&()), None, key),
            Kind::Disruption => at(NodeDisruption::api_resource(), None, key),
            Kind::NodeBudget => at(NodeDisruptionBudget::api_resource(), None, key),
            Kind::Job => {
                let (namespace, name) = key.split_once('/').unwrap_or_default();
                at(ApiResource::erase::<Job>(&()), Some(namespace), name)
            }
            Kind::ApplicationBudget => {
                let BudgetReference { namespace, name, .. } = DisruptionBudget::reference(key);
                at(ApplicationDisruptionBudget::api_resource(), Some(&namespace), &name)
            }
        }
    }
}

/// What the Event is about, and what it says.
pub(super) fn address(event: &Event, served: &str) -> (ObjectReference, Notice) {
    let Event { kind, object, severity, reason, message } = event.clone();
    let Location { resource, namespace, name } = Location::of(kind, &object.name, served);
    let reference = ObjectReference {
        api_version: Some(resource.api_version),
        kind: Some(resource.kind),
        namespace,
        name: Some(name),
        uid: Some(object.uid.to_string()),
        ..ObjectReference::default()
    };
    (reference, Notice { severity, reason, message })
}
