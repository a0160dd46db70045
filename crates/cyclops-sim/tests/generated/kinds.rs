//! Each kind that the operator watches: its schema, a sound object, and the way into a snapshot.

use std::sync::LazyLock;

use cyclops_api::{
    Validate,
    atlassian::v1::{CycleNodeRequest, CycleNodeStatus, NodeGroup},
    cyclops::v1alpha1::MachinePoolSet,
    etcd::v1beta2::EtcdCluster,
    kube::{CustomResourceExt, core::DynamicObject},
    nodedisruption::v1alpha1::{ApplicationDisruptionBudget, NodeDisruption, NodeDisruptionBudget},
};
use cyclops_plan::{
    model::{self, Name},
    snapshot::{Change, Observation, Row},
};
use k8s_openapi::{
    Resource,
    api::{apps::v1 as apps, core::v1 as core, policy::v1 as policy, storage::v1 as storage},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use schemars::{JsonSchema, schema_for};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Gives the record's UID, and whether it has a problem.
type Read = Box<dyn Fn(&str) -> serde_json::Result<(Observation, String, bool)> + Send + Sync>;

pub(crate) struct Kind {
    pub(crate) name: &'static str,
    pub(crate) api_version: &'static str,
    pub(crate) scope: Scope,
    pub(crate) schema: Value,
    pub(crate) sound: Value,
    pub(crate) read: Read,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Cluster,
    /// The namespace that the operator serves.
    Served,
    Tenant,
}

pub(crate) static KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    use Observation as O;
    use Scope::{Cluster, Served, Tenant};
    let (app, group) = (
        json!({ "matchLabels": { "app": "web" } }),
        json!({ "matchLabels": { "node-group": "other" } }),
    );
    let ready = json!([{ "type": "Ready", "status": "True", "lastTransitionTime": "2030-01-01T00:00:00Z" }]);
    let owner = |kind| json!([{ "apiVersion": "apps/v1", "kind": kind, "name": "odd-0", "uid": format!("{kind}/odd-0"), "controller": true }]);
    let workload = json!({ "spec": { "replicas": 2, "selector": app, "template": { "metadata": { "annotations": { "cyclops.atlassian.com/overlap": "true" } } } } });
    let schedule = json!({
        "timeZone": "Europe/Berlin",
        "windows": [{ "days": ["Mon"], "start": "22:00", "end": "05:00" }],
        "freezes": [{ "from": "2030-12-20", "to": "2031-01-06" }],
    });
    let settings = json!({ "method": "Drain", "concurrency": 1, "canary": { "nodes": 1, "soak": "30m" }, "schedule": schedule });
    let pool = json!({ "name": "other", "machineConfigRef": { "kind": "AutoScalingGroup", "name": "other" }, "workerRole": true, "quantity": 1 });
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [{ "key": "node-group", "operator": "In", "values": ["other"] }] }] });
    vec![
        built_in::<core::Node, _>(
            Cluster,
            O::Node,
            json!({
                "metadata": { "labels": { "node-group": "other" } },
                "spec": { "providerID": "aws:///us-east-1a/i-0" },
                "status": { "conditions": ready, "allocatable": { "cpu": "4" } },
            }),
        ),
        built_in::<core::Pod, _>(
            Tenant,
            O::Pod,
            json!({
                "metadata": { "labels": { "app": "web" }, "ownerReferences": owner("ReplicaSet") },
                "spec": { "nodeName": "other-3", "containers": [], "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "odd-0" } }] },
                "status": { "phase": "Running", "conditions": ready },
            }),
        ),
        built_in::<policy::PodDisruptionBudget, _>(
            Tenant,
            O::Pdb,
            json!({ "spec": { "selector": app, "maxUnavailable": 1 } }),
        ),
        built_in::<apps::ReplicaSet, _>(Tenant, O::ReplicaSet, workload.clone()),
        built_in::<apps::StatefulSet, _>(Tenant, O::StatefulSet, workload.clone()),
        built_in::<apps::Deployment, _>(Tenant, O::Deployment, workload.clone()),
        built_in::<apps::DaemonSet, _>(Tenant, O::DaemonSet, workload),
        built_in::<apps::ControllerRevision, _>(
            Tenant,
            O::Revision,
            json!({ "metadata": { "ownerReferences": owner("DaemonSet") }, "revision": 1 }),
        ),
        built_in::<core::PersistentVolumeClaim, _>(
            Tenant,
            O::Claim,
            json!({ "metadata": { "labels": { "app": "web" } }, "spec": { "volumeName": "odd-0" } }),
        ),
        built_in::<core::PersistentVolume, _>(
            Cluster,
            O::Volume,
            json!({
                "spec": { "claimRef": { "namespace": "tenant", "name": "odd-0" }, "nodeAffinity": { "required": terms } },
            }),
        ),
        built_in::<storage::VolumeAttachment, _>(
            Cluster,
            O::Attachment,
            json!({ "spec": { "nodeName": "other-3", "source": { "persistentVolumeName": "odd-0" } } }),
        ),
        custom::<CycleNodeRequest, _>(
            Served,
            O::Request,
            json!({ "spec": { "nodeGroupName": "other", "selector": group, "cycleSettings": settings }, "status": { "phase": "Initialised" } }),
        ),
        custom::<CycleNodeStatus, _>(
            Served,
            O::Cycle,
            json!({ "spec": { "nodeName": "other-3", "cycleSettings": settings } }),
        ),
        custom::<NodeGroup, _>(
            Cluster,
            O::NodeGroup,
            json!({ "spec": { "nodeGroupName": "other", "nodeSelector": group, "cycleSettings": settings } }),
        ),
        custom::<MachinePoolSet, _>(
            Served,
            O::PoolSet,
            json!({ "spec": { "rkeConfig": { "machinePools": [pool] } } }),
        ),
        custom::<EtcdCluster, _>(
            Tenant,
            O::Etcd,
            json!({ "spec": { "size": 3, "version": "3.4.16" } }),
        ),
        custom::<ApplicationDisruptionBudget, _>(
            Tenant,
            O::ApplicationBudget,
            json!({ "spec": { "maxDisruptions": 1, "podSelector": app, "pvcSelector": app } }),
        ),
        custom::<NodeDisruptionBudget, _>(
            Cluster,
            O::NodeBudget,
            json!({ "spec": { "maxDisruptedNodes": 1, "minUndisruptedNodes": 0, "nodeSelector": group } }),
        ),
        custom::<NodeDisruption, _>(
            Cluster,
            O::Disruption,
            json!({ "spec": { "nodeSelector": group, "retry": { "enabled": true } } }),
        ),
    ]
});

fn built_in<K, R>(scope: Scope, observe: fn(Change<R>) -> Observation, sound: Value) -> Kind
where
    K: Resource + JsonSchema + DeserializeOwned,
    R: From<K> + Row + 'static,
{
    let read = Box::new(move |json: &str| Ok(told(model::read::<K, R>(json)?, observe)));
    let schema = schema_for!(K).to_value();
    Kind { name: K::KIND, api_version: K::API_VERSION, scope, schema, sound, read }
}

/// It is also read as the webhook and `cyclops-api`'s users read it.
fn custom<K, R>(scope: Scope, observe: fn(Box<Change<R>>) -> Observation, sound: Value) -> Kind
where
    K: Resource + CustomResourceExt + Validate + DeserializeOwned,
    R: From<DynamicObject> + Row + 'static,
{
    let read = Box::new(move |json: &str| {
        if let Ok(object) = serde_json::from_str::<K>(json) {
            drop((object.validate(), object.validate_change(&object), object.warnings()));
        }
        Ok(told(model::read_custom(json)?, |change| observe(change.into())))
    });
    let mut schema = json!(K::crd().spec.versions[0].schema)["openAPIV3Schema"].take();
    let mut metadata = schema_for!(ObjectMeta).to_value();
    (schema["$defs"], schema["properties"]["metadata"]) = (metadata["$defs"].take(), metadata);
    Kind { name: K::KIND, api_version: K::API_VERSION, scope, schema, sound, read }
}

fn told<R: Row>(
    record: R,
    observe: impl Fn(Change<R>) -> Observation,
) -> (Observation, String, bool) {
    let (uid, has_problem) =
        (Into::<Name>::into(record.uid().clone()).to_string(), record.problem().is_some());
    (observe(Change::Watched(record)), uid, has_problem)
}
