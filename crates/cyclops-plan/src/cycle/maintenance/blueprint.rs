//! The Job that a template becomes. Of the request, only its name gets into it, as an annotation.

use cyclops_api::atlassian::v1::keys;
use k8s_openapi::{
    api::{
        batch::v1::{Job, JobSpec},
        core::v1::{
            EnvVar, NodeSelectorRequirement, NodeSelectorTerm, PodSpec, PodTemplateSpec, Toleration,
        },
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use crate::model::{JobTemplate, Node, Stage};

const NODE_NAME: &str = "CYCLOPS_NODE_NAME";
const BOOT_ID: &str = "CYCLOPS_BOOT_ID";

pub(super) struct Order<'a> {
    /// The Job's `namespace/name`.
    pub(super) key: &'a str,
    /// The request's.
    pub(super) owner: &'a str,
    pub(super) stage: Stage,
    pub(super) node: &'a Node,
}

/// The Job is suspended, so that it can be recorded before it can run. It gets one pod and no TTL.
pub(super) fn job(template: &JobTemplate, order: &Order<'_>) -> Job {
    let (namespace, name) = order.key.split_once('/').unwrap_or_default();
    let annotations = [(keys::MARKED_BY, order.owner), (keys::BOOT_ID, &order.node.system.boot_id)];
    let label = (keys::MAINTENANCE.to_owned(), order.stage.to_string());
    let own = template.pod.metadata.clone().unwrap_or_default();
    let pod_metadata = ObjectMeta {
        labels: Some(own.labels.into_iter().flatten().chain([label.clone()]).collect()),
        annotations: own.annotations,
        ..ObjectMeta::default()
    };
    Job {
        metadata: ObjectMeta {
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            labels: Some([label].into()),
            annotations: Some(annotations.map(|(key, it)| (key.to_owned(), it.to_owned())).into()),
            ..ObjectMeta::default()
        },
        spec: Some(JobSpec {
            suspend: Some(true),
            backoff_limit: Some(0),
            template: PodTemplateSpec {
                metadata: Some(pod_metadata),
                spec: Some(pod_spec(template, order.node)),
            },
            ..JobSpec::default()
        }),
        status: None,
    }
}

fn pod_spec(template: &JobTemplate, node: &Node) -> PodSpec {
    let mut spec = template.pod.spec.clone().unwrap_or_default();
    spec.restart_policy = Some("Never".to_owned());
    let variables =
        [(NODE_NAME, &node.meta.name), (BOOT_ID, &node.system.boot_id)].map(|(name, value)| {
            EnvVar { name: name.to_owned(), value: Some(value.to_string()), value_from: None }
        });
    for container in spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten()) {
        let own = container.env.take().into_iter().flatten();
        let own = own.filter(|it| it.name != NODE_NAME && it.name != BOOT_ID);
        // A variable can refer only to those before it.
        container.env = Some(variables.clone().into_iter().chain(own).collect());
        // The kubelet then puts the end of the log in the pod's status.
        container.termination_message_policy = Some("FallbackToLogsOnError".to_owned());
    }
    if template.is_errand == Ok(true) {
        keep_off(&mut spec, node);
    } else {
        spec.node_name = Some(node.meta.name.to_string());
        // With a time limit on any taint, a slow boot would get the pod evicted.
        let all = Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() };
        spec.tolerations = Some(vec![all]);
    }
    spec
}

/// An errand keeps its own tolerations, so that it does not land on another node in maintenance.
fn keep_off(spec: &mut PodSpec, node: &Node) {
    spec.node_name = None;
    let affinity = spec.affinity.get_or_insert_default().node_affinity.get_or_insert_default();
    let required =
        affinity.required_during_scheduling_ignored_during_execution.get_or_insert_default();
    if required.node_selector_terms.is_empty() {
        required.node_selector_terms.push(NodeSelectorTerm::default());
    }
    for term in &mut required.node_selector_terms {
        term.match_fields.get_or_insert_default().push(NodeSelectorRequirement {
            key: "metadata.name".to_owned(),
            operator: "NotIn".to_owned(),
            values: Some(vec![node.meta.name.to_string()]),
        });
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::PodTemplate;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn job_of(runs_on: &str, spec: &Value) -> Value {
        let metadata = json!({ "annotations": { keys::RUNS_ON: runs_on } });
        let template = json!({ "metadata": metadata, "template": { "spec": spec } });
        let mut node = Node::default();
        (node.meta.name, node.system.boot_id) = ("a".into(), "boot-1".into());
        let order = Order { key: "ns/job", owner: "ns/request", stage: Stage::Reboot, node: &node };
        json!(job(&from_value::<PodTemplate>(template).unwrap().into(), &order))["spec"].take()
    }

    #[test]
    fn a_template_cannot_make_its_job_run_twice_elsewhere_or_with_another_boot_id() {
        let env = json!([{ "name": "HOST", "value": "$(CYCLOPS_NODE_NAME)" }, { "name": BOOT_ID, "value": "x" }]);
        let job = job_of(
            "node",
            &json!({
                "nodeName": "b",
                "restartPolicy": "Always",
                "tolerations": [{ "key": "node.kubernetes.io/unreachable", "tolerationSeconds": 300 }],
                "containers": [{ "name": "main", "env": env }],
            }),
        );
        let pod = &job["template"]["spec"];
        assert_eq!((&job["suspend"], &job["backoffLimit"]), (&json!(true), &json!(0)));
        assert_eq!(job.get("ttlSecondsAfterFinished"), None);
        assert_eq!((&pod["nodeName"], &pod["restartPolicy"]), (&json!("a"), &json!("Never")));
        assert_eq!(pod["tolerations"], json!([{ "operator": "Exists" }]));
        let expected = json!([{ "name": NODE_NAME, "value": "a" }, { "name": BOOT_ID, "value": "boot-1" }, env[0]]);
        assert_eq!(pod["containers"][0]["env"], expected);
    }

    #[test]
    fn no_term_of_an_errands_affinity_admits_the_node() {
        let term = |key| json!({ "matchExpressions": [{ "key": key, "operator": "Exists" }] });
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        for (terms, count) in [(json!([]), 1), (json!([term("x"), term("y")]), 2)] {
            let affinity = json!({ "nodeAffinity": { required: { "nodeSelectorTerms": terms } } });
            let job = job_of("other-node", &json!({ "nodeName": "a", "affinity": affinity }));
            let pod = &job["template"]["spec"];
            assert_eq!((pod.get("nodeName"), pod.get("tolerations")), (None, None));
            let terms = pod["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"].as_array();
            let fields: Vec<_> = terms.unwrap().iter().map(|it| &it["matchFields"]).collect();
            let off = json!([{ "key": "metadata.name", "operator": "NotIn", "values": ["a"] }]);
            assert_eq!(fields, vec![&off; count]);
        }
    }
}
