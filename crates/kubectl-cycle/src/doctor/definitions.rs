//! Are the definitions installed, ours, and as new as this program?

use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, CycleNodeStatus, NodeGroup},
    cyclops::v1alpha1::MachinePoolSet,
    etcd::v1beta2::EtcdCluster,
    nodedisruption::v1alpha1::{ApplicationDisruptionBudget, NodeDisruption, NodeDisruptionBudget},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt, ResourceExt};
use serde_json::{Value, json};

use super::{Checks, Grade, Operator};
use crate::cluster::Cluster;

const REMEDY: &str = "Apply the chart's definition of it, with kubectl apply --server-side.";

pub(super) async fn check(cluster: &Cluster, operators: &[Operator], checks: &mut Checks) {
    let runs = |controller| operators.iter().any(|it| it.runs(controller));
    let cycles = operators.is_empty() || runs("cycle") || runs("observer");
    let definitions = [
        (cycles, CycleNodeRequest::crd()),
        (cycles, CycleNodeStatus::crd()),
        (cycles, NodeGroup::crd()),
        (runs("budgets"), ApplicationDisruptionBudget::crd()),
        (runs("budgets"), NodeDisruptionBudget::crd()),
        (runs("budgets"), NodeDisruption::crd()),
        (runs("pools"), MachinePoolSet::crd()),
        (runs("etcd"), EtcdCluster::crd()),
    ];
    let api = Api::<CustomResourceDefinition>::all(cluster.client.clone());
    for (_, ours) in definitions.into_iter().filter(|(is_needed, _)| *is_needed) {
        let subject = format!("Definition {}", ours.name_any());
        let stored = cluster.call(api.get_opt(&ours.name_any())).await;
        match checks.attempt(&subject, stored).map(|it| it.map(|it| flaw(&ours, &it))) {
            None => {}
            Some(None) => checks.add(Grade::Problem, &subject, "it is not installed", REMEDY),
            Some(Some(Some(flaw))) => checks.add(Grade::Problem, &subject, flaw, REMEDY),
            Some(Some(None)) => checks.pass(&subject, "it has every field of this version"),
        }
    }
}

fn flaw(ours: &CustomResourceDefinition, stored: &CustomResourceDefinition) -> Option<String> {
    let ours = ours.spec.versions.first()?;
    let version = stored.spec.versions.iter().find(|it| it.name == ours.name && it.served);
    let Some(stored) = version.filter(|it| it.subresources.iter().any(|it| it.status.is_some()))
    else {
        return Some("it is another operator's, which must be stopped first".to_owned());
    };
    let [ours, stored] =
        [ours, stored].map(|it| json!(it.schema.as_ref().map(|it| &it.open_api_v3_schema)));
    let field = missing_field(&ours, &stored)?;
    Some(format!("it is older than this program, and the API server would drop {field}"))
}

fn missing_field(ours: &Value, stored: &Value) -> Option<String> {
    let mut fields = ours.get("properties").and_then(Value::as_object).into_iter().flatten();
    let in_field = fields.find_map(|(name, ours)| {
        let rest = match stored.get("properties").and_then(|it| it.get(name)) {
            Some(stored) => missing_field(ours, stored)?,
            None => String::new(),
        };
        Some(format!(".{name}{rest}"))
    });
    let mut elements = ["items", "additionalProperties"].into_iter();
    in_field.or_else(|| elements.find_map(|it| missing_field(ours.get(it)?, stored.get(it)?)))
}
