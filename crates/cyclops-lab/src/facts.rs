//! What each version of an object tells the judge.

#![expect(clippy::needless_pass_by_value, reason = "the recorder hands over every kind alike")]

use std::sync::Arc;

use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, CycleNodeStatus},
    cyclops::v1alpha1::MachinePoolSet,
    nodedisruption::v1alpha1::{ApplicationDisruptionBudget, NodeDisruption, NodeDisruptionBudget},
};
use k8s_openapi::api::{apps::v1 as apps, core::v1 as core, policy::v1::PodDisruptionBudget};
use kube::{Resource, ResourceExt, api::DynamicObject};
use serde::de::DeserializeOwned;

use crate::judge::{Fact, Name, objects::Warning};

fn name(object: &impl Resource) -> Name {
    object.name_any().into()
}

fn uid(object: &impl Resource) -> Name {
    object.uid().unwrap_or_default().into()
}

fn read<T>(object: impl Into<T>) -> Arc<T> {
    Arc::new(object.into())
}

/// Some tests store malformed objects on purpose, and the judge does not hear of those.
fn typed<K: DeserializeOwned>(object: &DynamicObject) -> Option<K> {
    serde_json::to_value(object).and_then(serde_json::from_value).ok()
}

pub(super) fn of_node(node: core::Node, is_gone: bool) -> Vec<Fact> {
    vec![if is_gone { Fact::NodeGone(name(&node)) } else { Fact::Node(read(node)) }]
}

pub(super) fn of_pod(pod: core::Pod, is_gone: bool) -> Vec<Fact> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let is_evicted =
        conditions.any(|condition| condition.reason.as_deref() == Some("EvictionByEvictionAPI"));
    let evicted = is_evicted.then(|| Fact::Evicted(uid(&pod)));
    let change = if is_gone { Fact::PodGone(uid(&pod)) } else { Fact::Pod(read(pod)) };
    evicted.into_iter().chain([change]).collect()
}

pub(super) fn of_budget(budget: PodDisruptionBudget, is_gone: bool) -> Vec<Fact> {
    vec![if is_gone { Fact::BudgetGone(uid(&budget)) } else { Fact::Budget(read(budget)) }]
}

pub(super) fn of_event(event: core::Event, _is_gone: bool) -> Vec<Fact> {
    Warning::of(event).map(Arc::new).map(Fact::Warning).into_iter().collect()
}

pub(super) fn of_request(request: DynamicObject, is_gone: bool) -> Vec<Fact> {
    if is_gone {
        return vec![Fact::RequestGone(name(&request))];
    }
    // The API server notes who has written each field.
    let ours =
        request.managed_fields().iter().filter(|entry| entry.manager.as_deref() == Some("cyclops"));
    let owns_spec = ours
        .filter_map(|entry| entry.fields_v1.as_ref())
        .any(|fields| fields.0.get("f:spec").is_some());
    let is_peoples = (!owns_spec).then(|| Fact::Meddled(name(&request)));
    let change = typed::<CycleNodeRequest>(&request).map(read).map(Fact::Request);
    is_peoples.into_iter().chain(change).collect()
}

pub(super) fn of_cycle(cycle: DynamicObject, is_gone: bool) -> Vec<Fact> {
    if is_gone {
        return vec![Fact::CycleGone(name(&cycle))];
    }
    typed::<CycleNodeStatus>(&cycle).map(read).map(Fact::Cycle).into_iter().collect()
}

pub(super) fn of_disruption_budget(budget: DynamicObject, is_gone: bool) -> Vec<Fact> {
    let terms = match budget.namespace() {
        _ if is_gone => return vec![Fact::DisruptionBudgetGone(uid(&budget))],
        Some(_) => typed::<ApplicationDisruptionBudget>(&budget).map(read),
        None => typed::<NodeDisruptionBudget>(&budget).map(read),
    };
    terms.map(Fact::DisruptionBudget).into_iter().collect()
}

pub(super) fn of_disruption(disruption: DynamicObject, is_gone: bool) -> Vec<Fact> {
    if is_gone {
        return vec![Fact::DisruptionGone(name(&disruption))];
    }
    typed::<NodeDisruption>(&disruption).map(read).map(Fact::Disruption).into_iter().collect()
}

pub(super) fn of_pool_set(set: DynamicObject, _is_gone: bool) -> Vec<Fact> {
    let pools =
        typed::<MachinePoolSet>(&set).into_iter().flat_map(|it| it.spec.rke_config.machine_pools);
    pools.filter_map(|it| it.machine_config_ref.name).map(Fact::Pooled).collect()
}

pub(super) fn of_deployment(deployment: apps::Deployment, is_gone: bool) -> Vec<Fact> {
    let key = format!("{}/{}", deployment.namespace().unwrap_or_default(), name(&deployment));
    vec![if is_gone {
        Fact::DeploymentGone(key.into())
    } else {
        Fact::Deployment(read(deployment))
    }]
}
