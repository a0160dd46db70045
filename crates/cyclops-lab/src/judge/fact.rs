//! What the judge is told, by the lab or by a simulation.

use cyclops_plan::record::{Budget, Cycle, Name, Node, Pod, Request};
use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
use kube::{ResourceExt, api::DynamicObject};

use crate::aws::CloudFact;

#[derive(Clone, Debug)]
pub enum Fact {
    /// `residue` has the keys of ours that are on it, read without the engine's own code.
    Node {
        node: Box<Node>,
        residue: Vec<String>,
    },
    NodeGone(Name),
    Pod(Box<Pod>),
    /// Comes before the pod's own change. By UID.
    Evicted(Name),
    PodGone(Name),
    Budget(Box<Budget>),
    BudgetGone(Name),
    Request(Box<Request>),
    RequestGone(Name),
    /// The operator has written to this request's spec.
    SpecWritten(Name),
    Cycle(Box<Cycle>),
    CycleGone(Name),
    /// A Warning event, by its reason.
    Warning(String),
    Cloud(CloudFact),
    /// The next change to this node is a person's.
    Meddled(Name),
    /// An operator, or the API server, has come up or gone down.
    Available(bool),
}

impl Fact {
    pub(crate) fn of_node(node: core::Node, is_gone: bool) -> Vec<Self> {
        if is_gone {
            return vec![Self::NodeGone(node.name_any().into())];
        }
        let taints =
            node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).map(|taint| &taint.key);
        let keys = node
            .labels()
            .keys()
            .chain(node.annotations().keys())
            .chain(node.finalizers())
            .chain(taints);
        let residue =
            keys.filter(|key| key.starts_with("cyclops.atlassian.com/")).cloned().collect();
        vec![Self::Node { node: Box::new(node.into()), residue }]
    }

    pub(crate) fn of_pod(pod: core::Pod, is_gone: bool) -> Vec<Self> {
        let uid = Name::from(pod.uid().unwrap_or_default());
        let mut conditions =
            pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_evicted = conditions
            .any(|condition| condition.reason.as_deref() == Some("EvictionByEvictionAPI"));
        let evicted = is_evicted.then(|| Self::Evicted(uid.clone()));
        evicted
            .into_iter()
            .chain([if is_gone { Self::PodGone(uid) } else { Self::Pod(Box::new(pod.into())) }])
            .collect()
    }

    pub(crate) fn of_budget(budget: PodDisruptionBudget, is_gone: bool) -> Vec<Self> {
        let budget = Budget::from(budget);
        vec![if is_gone {
            Self::BudgetGone(budget.meta.uid)
        } else {
            Self::Budget(Box::new(budget))
        }]
    }

    pub(crate) fn of_event(event: core::Event, _is_gone: bool) -> Vec<Self> {
        event
            .reason
            .filter(|_| event.type_.as_deref() == Some("Warning"))
            .map(Self::Warning)
            .into_iter()
            .collect()
    }

    pub(crate) fn of_request(request: DynamicObject, is_gone: bool) -> Vec<Self> {
        let name = Name::from(request.name_any());
        let ours = request
            .managed_fields()
            .iter()
            .filter(|entry| entry.manager.as_deref() == Some("cyclops"));
        let owns_spec = ours
            .filter_map(|entry| entry.fields_v1.as_ref())
            .any(|fields| fields.0.get("f:spec").is_some());
        let written = owns_spec.then(|| Self::SpecWritten(name.clone()));
        written
            .into_iter()
            .chain([if is_gone {
                Self::RequestGone(name)
            } else {
                Self::Request(Box::new(request.into()))
            }])
            .collect()
    }

    pub(crate) fn of_cycle(cycle: DynamicObject, is_gone: bool) -> Vec<Self> {
        vec![if is_gone {
            Self::CycleGone(cycle.name_any().into())
        } else {
            Self::Cycle(Box::new(cycle.into()))
        }]
    }
}
