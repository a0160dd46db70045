//! The manifests of a case, at one site.

use serde_json::{Value, json};

use super::case::{Controller, Workload};
use crate::GROUP_LABEL;

/// A namespace, and the group of the same name that its pods keep to. Many share a control plane.
#[derive(Clone)]
pub(super) struct Site {
    pub(super) name: String,
    /// The reference to the object that stands for every custom resource there.
    pub(super) owner: Value,
}

impl Site {
    pub(super) fn object(&self, api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
        json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "namespace": self.name }, "spec": spec })
    }

    pub(super) fn owned(&self, mut object: Value) -> Value {
        object["metadata"]["ownerReferences"] = json!([self.owner]);
        object
    }

    fn template(&self, workload: &Workload) -> Value {
        let mut template = json!({
            "metadata": { "labels": { "app": workload.name } },
            "spec": {
                "terminationGracePeriodSeconds": 3,
                "nodeSelector": { GROUP_LABEL: self.name },
                "containers": [{ "name": "main", "image": "main", "resources": { "requests": { "cpu": "250m" } } }],
            },
        });
        json_patch::merge(&mut template, &workload.template);
        template
    }

    /// A pod that an operator makes.
    pub(super) fn pod(&self, workload: &Workload, name: &str) -> Value {
        let mut pod = self.template(workload);
        json_patch::merge(&mut pod, &self.owned(self.object("v1", "Pod", name, &json!({}))));
        pod
    }

    pub(super) fn pdb(&self, name: &str, labels: &Value, mut spec: Value) -> Value {
        spec["selector"] = json!({ "matchLabels": labels });
        self.object("policy/v1", "PodDisruptionBudget", name, &spec)
    }

    pub(super) fn daemon_set(&self, workload: &Workload) -> Value {
        let selector = json!({ "matchLabels": { "app": workload.name } });
        let spec = json!({ "selector": selector, "template": self.template(workload) });
        self.object("apps/v1", "DaemonSet", &workload.name, &spec)
    }

    /// `None` for a workload whose pods an operator makes.
    pub(super) fn controller(&self, workload: &Workload) -> Option<Value> {
        let (name, mut template) = (&workload.name, self.template(workload));
        let selector = json!({ "matchLabels": { "app": name } });
        let spec =
            json!({ "replicas": workload.replicas, "selector": selector, "template": template });
        Some(match workload.controller {
            Controller::Deployment => self.object("apps/v1", "Deployment", name, &spec),
            Controller::StatefulSet => self.object("apps/v1", "StatefulSet", name, &spec),
            Controller::Job => {
                template["spec"]["restartPolicy"] = "Never".into();
                self.object(
                    "batch/v1",
                    "Job",
                    name,
                    &json!({ "backoffLimit": 0, "template": template }),
                )
            }
            Controller::Custom => return None,
        })
    }

    pub(super) fn pdbs(&self, workload: &Workload) -> impl Iterator<Item = Value> {
        let (name, labels) = (&workload.name, json!({ "app": workload.name }));
        let specs = workload.pdbs.iter().cloned().enumerate();
        specs.map(move |(index, spec)| self.pdb(&format!("{name}-{index}"), &labels, spec))
    }
}
