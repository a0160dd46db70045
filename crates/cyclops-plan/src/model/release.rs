use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Map, Value, json};

use super::{Name, annotation};
use crate::json::JsonExt;

/// The label by which a Deployment's ReplicaSet knows its pods.
pub const TEMPLATE_HASH: &str = "pod-template-hash";

/// Argo CD takes a pod that has an application's label and no owner for one of its own, and prunes it.
pub(super) const ARGO_OPTIONS: [(&str, &str); 2] = [
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("argocd.argoproj.io/compare-options", "IgnoreExtraneous"),
];

/// What a pod that we have taken out of its ReplicaSet says of that. It then has no owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Release {
    /// The UID of the ReplicaSet that the pod was taken out of.
    pub replica_set: Name,
    pub hash: Name,
    /// The `namespace/name` of the request.
    pub request: Name,
    /// The labels that a withdrawn pod had. Empty for any other.
    pub labels: BTreeMap<String, String>,
    /// The pod's options for Argo CD are ours.
    pub sets_argo_options: bool,
}

/// What selects the pod of an overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// The pod's ReplicaSet and its Services select it.
    Owned,
    /// Only the pod's Services select it.
    Released,
    /// Nothing selects the pod: it has no labels.
    Withdrawn,
}

impl Release {
    pub(super) fn read(meta: &ObjectMeta) -> Option<Self> {
        let (replica_set, hash) = annotation(meta, keys::RELEASED_FROM)?.split_once(' ')?;
        let labels = annotation(meta, keys::RELEASED_LABELS);
        Some(Self {
            replica_set: replica_set.into(),
            hash: hash.into(),
            request: annotation(meta, keys::MARKED_BY)?.into(),
            labels: labels.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default(),
            sets_argo_options: annotation(meta, keys::RELEASED_UNPRUNED).is_some(),
        })
    }

    pub fn is_withdrawn(&self) -> bool {
        !self.labels.is_empty()
    }

    /// A merge patch that gives the pod this membership. The notes of what to put back go on and off
    /// together with the labels, so no crash can leave one without the other.
    pub fn patch(&self, to: Membership) -> Value {
        let (is_out, is_withdrawn) = (to != Membership::Owned, to == Membership::Withdrawn);
        let mut labels: Map<_, _> = (self.labels.iter())
            .map(|(key, value)| (key.clone(), json!((!is_withdrawn).then_some(value))))
            .collect();
        labels.insert(TEMPLATE_HASH.to_owned(), json!((!is_out).then_some(&self.hash)));
        let mut annotations = json!({
            keys::RELEASED_FROM: is_out.then(|| format!("{} {}", self.replica_set, self.hash)),
            keys::RELEASED_LABELS: is_withdrawn.then(|| json!(self.labels).to_string()),
            keys::MARKED_BY: is_out.then_some(&self.request),
        });
        if self.sets_argo_options {
            for (key, value) in ARGO_OPTIONS.into_iter().chain([(keys::RELEASED_UNPRUNED, "true")])
            {
                *annotations.field(key) = json!(is_out.then_some(value));
            }
        }
        json!({ "metadata": { "labels": labels, "annotations": annotations } })
    }
}
