//! Which nodes a member's pod may go to.

use serde_json::{Value, json};

use super::{Blueprint, Origin};
use crate::{Snapshot, json::JsonExt, model::Node};

impl Blueprint<'_> {
    /// The nodes that its `nodeSelector` matches.
    pub(in crate::etcd) fn homes<'s>(
        &self,
        snapshot: &'s Snapshot,
    ) -> impl Iterator<Item = &'s Node> {
        let wanted = &self.policy.node_selector;
        snapshot
            .nodes
            .iter()
            .filter(|node| wanted.iter().all(|(key, value)| node.labels.get(key) == Some(value)))
    }

    pub(in crate::etcd) fn may_shun_siblings(&self) -> bool {
        self.policy.affinity.as_ref().map_or(self.policy.anti_affinity, |it| {
            it.pod_anti_affinity
                .as_ref()
                .is_some_and(|it| it.required_during_scheduling_ignored_during_execution.is_some())
        })
    }

    pub(super) fn place(&self, spec: &mut Value, origin: &Origin<'_>, avoid: &[&str]) {
        *spec.field("nodeSelector") = json!(self.policy.node_selector);
        *spec.field("tolerations") = json!(self.policy.tolerations);
        *spec.field("affinity") = json!(self.policy.affinity);
        if let Some(spread) = self.spread() {
            *spec.field("affinity").field("podAntiAffinity") = spread;
        }
        if self.is_self_hosted() {
            *spec.field("hostNetwork") = true.into();
            *spec.field("dnsPolicy") = "ClusterFirstWithHostNet".into();
            if let Origin::Own { node } = origin {
                *spec.field("nodeName") = json!(node);
            }
        }
        if !avoid.is_empty() {
            keep_off(spec.field("affinity").field("nodeAffinity"), avoid);
        }
    }

    /// Unless the spec's own affinity stands.
    fn spread(&self) -> Option<Value> {
        let apart = |labels| json!({ "labelSelector": { "matchLabels": labels }, "topologyKey": "kubernetes.io/hostname" });
        let required =
            |labels| json!({ "requiredDuringSchedulingIgnoredDuringExecution": [apart(labels)] });
        let siblings = json!({ "etcd_cluster": self.cluster.meta.name });
        if self.is_self_hosted() {
            // Any two would want the same ports of the host.
            Some(required(json!({ "app": "etcd" })))
        } else if self.policy.affinity.is_some() {
            None
        } else if self.policy.anti_affinity {
            Some(required(siblings))
        } else {
            let preference = json!({ "weight": 100, "podAffinityTerm": apart(siblings) });
            Some(json!({ "preferredDuringSchedulingIgnoredDuringExecution": [preference] }))
        }
    }
}

/// A node need match only one term, so each gets the condition.
fn keep_off(affinity: &mut Value, nodes: &[&str]) {
    let terms =
        affinity.field("requiredDuringSchedulingIgnoredDuringExecution").field("nodeSelectorTerms");
    if terms.is_null() {
        *terms = json!([{}]);
    }
    for term in terms.as_array_mut().into_iter().flatten() {
        let others = nodes
            .iter()
            .map(|node| json!({ "key": "metadata.name", "operator": "NotIn", "values": [node] }));
        let own = term["matchFields"].as_array().into_iter().flatten().cloned();
        *term.field("matchFields") = own.chain(others).collect();
    }
}
