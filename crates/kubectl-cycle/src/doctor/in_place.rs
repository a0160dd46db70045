//! Can each NodeGroup that is maintained in place get its Jobs?

use anyhow::{Context, Result};
use cyclops_api::atlassian::v1 as api;
use cyclops_plan::model::NodeGroup;
use k8s_openapi::api::core::v1::PodTemplate;
use kube::{Api, api::ListParams};

use super::{Checks, Grade, Operator};
use crate::cluster::Cluster;

pub(super) async fn check(
    cluster: &Cluster,
    operators: &[Operator],
    checks: &mut Checks,
) -> Result<()> {
    let is_engine = |it: &&Operator| it.runs("cycle") && it.namespace() == cluster.namespace;
    let Some(operator) = operators.iter().find(is_engine) else { return Ok(()) };
    let in_place = |object| {
        let NodeGroup { meta, object, .. } = NodeGroup::from(object);
        Some((meta.name, object.spec.cycle_settings.in_place.clone()?))
    };
    let groups = cluster.list(cluster.untyped::<api::NodeGroup>(), ListParams::default(), in_place);
    for (name, settings) in groups.await.context("cannot list NodeGroups")? {
        let subject = format!("NodeGroup {name}");
        let Some(namespace) = operator.flag("maintenance-namespace") else {
            let message = "it is in place, and the operator runs without --maintenance-namespace";
            checks.add(Grade::Problem, &subject, message, "Set the value maintenance.namespace.");
            continue;
        };
        let api = Api::<PodTemplate>::namespaced(cluster.client.clone(), namespace);
        let templates = cluster.list(api, ListParams::default(), |it| it.metadata.name).await;
        let templates = templates.context("cannot list PodTemplates")?;
        for name in [&settings.work, &settings.reboot].into_iter().flatten() {
            if templates.contains(name) {
                checks.pass(&subject, format!("its PodTemplate {name} exists"));
            } else {
                let message = format!("namespace {namespace} has no PodTemplate {name}");
                checks.add(Grade::Problem, &subject, message, "Make it, or correct the name.");
            }
        }
    }
    Ok(())
}
