//! A cluster's two Services and its PodDisruptionBudget.

use std::collections::{BTreeMap, BTreeSet};

use cyclops_api::{
    atlassian::v1::keys::SELF_RESOLVING,
    etcd::v1beta2::{ClusterStatus, EtcdCluster},
};
use k8s_openapi::Resource;
use serde_json::{Value, json};

use super::{CLIENT_PORT, Situation, blueprint::PEER_PORT, bootstrap};
use crate::{json::JsonExt, model::Etcd};

/// On a pod: its own name.
pub(super) const MEMBER_LABEL: &str = "etcd_node";

/// What is put right if someone changes it.
const KEPT: [&str; 4] = [
    "/metadata/annotations/cyclops.atlassian.com~1self-resolving",
    "/spec/minAvailable",
    "/spec/publishNotReadyAddresses",
    "/spec/selector",
];

/// Those of every object of the cluster.
pub fn labels(cluster: &Etcd) -> BTreeMap<&'static str, &str> {
    [("app", "etcd"), ("etcd_cluster", &cluster.meta.name)].into()
}

pub fn client_service(cluster: &Etcd) -> String {
    format!("{}-client", cluster.meta.name)
}

/// An object that goes when the cluster does.
pub(super) fn owned(
    cluster: &Etcd,
    (api_version, kind): (&str, &str),
    name: &str,
    spec: Value,
) -> Value {
    let owner = json!({
        "apiVersion": EtcdCluster::API_VERSION,
        "kind": EtcdCluster::KIND,
        "name": cluster.meta.name,
        "uid": cluster.meta.uid,
        "controller": true,
    });
    let metadata = json!({ "name": name, "labels": labels(cluster), "ownerReferences": [owner] });
    let mut object = json!({ "apiVersion": api_version, "kind": kind, "metadata": metadata });
    *object.field("spec") = spec;
    object
}

/// The first that is missing, or not as it should be.
pub(super) fn outdated(at: &Situation<'_>, status: &ClusterStatus) -> Option<Value> {
    let is_stored = |wanted: &Value| {
        let fields = ["/kind", "/metadata/name"].iter().chain(&KEPT);
        (at.view.fixtures.iter())
            .any(|stored| fields.clone().all(|it| stored.pointer(it) == wanted.pointer(it)))
    };
    let fixtures = [budget(at, status), Some(peers(&at.view.cluster)), Some(clients(at, status))];
    let is_taken = |it: &Value| {
        it["kind"]
            .as_str()
            .zip(it.pointer("/metadata/name").and_then(Value::as_str))
            .is_some_and(|(kind, name)| at.view.foreign.contains(&format!("{kind} {name}")))
    };
    fixtures.into_iter().flatten().find(|it| !is_stored(it) && !is_taken(it))
}

fn port(name: &str, number: u16) -> Value {
    json!({ "name": name, "port": number, "targetPort": number, "protocol": "TCP" })
}

fn peers(cluster: &Etcd) -> Value {
    let spec = json!({
        "clusterIP": "None",
        "publishNotReadyAddresses": true,
        "selector": labels(cluster),
        "ports": [port("client", CLIENT_PORT), port("peer", PEER_PORT)],
    });
    owned(cluster, ("v1", "Service"), &cluster.meta.name, spec)
}

/// While a restored cluster runs beside the old one, it leads only to a member of the new.
fn clients(at: &Situation<'_>, status: &ClusterStatus) -> Value {
    let (cluster, mut selector) = (&at.view.cluster, labels(&at.view.cluster));
    if bootstrap::is_restoring(status) {
        selector.insert(MEMBER_LABEL, status.joining.as_deref().unwrap_or_default());
    } else if status
        .superseded
        .iter()
        .any(|name| at.view.pod(name).is_some_and(|pod| !pod.terminating))
    {
        selector.extend(status.roster.first().map(|it| (MEMBER_LABEL, &*it.name)));
    }
    let spec = json!({ "selector": selector, "ports": [port("client", CLIENT_PORT)] });
    owned(cluster, ("v1", "Service"), &client_service(cluster), spec)
}

/// It names its pods and needs them all, so it can let exactly one go by leaving that one out.
fn budget(at: &Situation<'_>, status: &ClusterStatus) -> Option<Value> {
    let cluster = &at.view.cluster;
    let members =
        at.roster.ours().map(super::roster::Member::name).chain(status.joining.as_deref());
    let is_held = |name: &&str| {
        !status.roster.iter().any(|it| it.name == *name && it.released_since.is_some())
    };
    let held: BTreeSet<_> = members.filter(is_held).collect();
    let named = json!({ "key": MEMBER_LABEL, "operator": "In", "values": held });
    let spec = json!({
        "minAvailable": held.len(),
        "selector": { "matchLabels": labels(cluster), "matchExpressions": [named] },
    });
    let mut budget = owned(cluster, ("policy/v1", "PodDisruptionBudget"), &cluster.meta.name, spec);
    *budget.field("metadata").field("annotations") = json!({ SELF_RESOLVING: "true" });
    (!held.is_empty()).then_some(budget)
}
