//! The fields of Karpenter's NodePool and NodeClaim that we read.

use std::collections::BTreeMap;

use cyclops_api::{GoDuration, atlassian::v1::keys, quantity};
use k8s_openapi::apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::ObjectMeta};
use kube::{ResourceExt, core::Object};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::requirements::Requirement;

pub(super) const POOL_HASH: &str = "karpenter.sh/nodepool-hash";

pub(super) type NodePool = Object<PoolSpec, Status>;
pub(super) type NodeClaim = Object<ClaimSpec, Status>;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct PoolSpec {
    pub(super) template: Template,
    #[serde(default)]
    pub(super) limits: Amounts,
    /// Set on a static pool, which keeps exactly this many nodes.
    pub(super) replicas: Option<u32>,
    #[serde(default)]
    disruption: Disruption,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Template {
    #[serde(default)]
    pub(super) metadata: ObjectMeta,
    pub(super) spec: TemplateSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TemplateSpec {
    pub(super) node_class_ref: NodeClass,
    pub(super) requirements: Vec<Requirement>,
    /// Passed on as they are, so that the fields of a later Karpenter reach the claim.
    #[serde(flatten)]
    pub(super) others: Map<String, Value>,
}

#[derive(Clone, Debug, Deserialize, serde::Serialize)]
pub(super) struct NodeClass {
    pub(super) group: String,
    pub(super) kind: String,
    pub(super) name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Disruption {
    budgets: Vec<Budget>,
}

#[derive(Clone, Debug, Deserialize)]
struct Budget {
    nodes: String,
    /// Absent means all.
    reasons: Option<Vec<String>>,
    schedule: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    expire_after: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    conditions: Vec<Condition>,
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "imageID")]
    pub(super) image_id: String,
    pub(super) capacity: Amounts,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    r#type: String,
    status: String,
    pub(super) reason: String,
    pub(super) message: String,
}

/// Amounts by the name of their resource, in thousandths.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Quantity>")]
pub(super) struct Amounts(pub(super) BTreeMap<String, i64>);

impl From<BTreeMap<String, Quantity>> for Amounts {
    fn from(quantities: BTreeMap<String, Quantity>) -> Self {
        let read = |(name, it): (String, Quantity)| Some((name, quantity::thousandths(&it.0)?));
        Self(quantities.into_iter().filter_map(read).collect())
    }
}

impl Condition {
    pub(super) fn holds(&self) -> bool {
        self.status == "True"
    }
}

pub(super) fn condition<'a, S: Clone>(
    object: &'a Object<S, Status>,
    r#type: &str,
) -> Option<&'a Condition> {
    object.status.as_ref()?.conditions.iter().find(|it| it.r#type == r#type)
}

pub(super) fn is_deleted<S: Clone>(object: &Object<S, Status>) -> bool {
    object.metadata.deletion_timestamp.is_some()
}

pub(super) fn instance_of(claim: &NodeClaim) -> Option<&str> {
    Some(&*claim.status.as_ref()?.provider_id).filter(|id| !id.is_empty())
}

/// Whether we have made the claim, and not released it yet.
pub(super) fn is_ours(claim: &NodeClaim) -> bool {
    claim.annotations().contains_key(keys::MARKED_BY)
}

/// The reason for which Karpenter calls the claim drifted, if it does.
pub(super) fn drift_of(claim: &NodeClaim) -> Option<&str> {
    condition(claim, "Drifted").filter(|it| it.holds()).map(|it| &*it.reason)
}

/// When Karpenter deletes the claim for its age, unless that is `Never`.
pub(super) fn expiry_of(claim: &NodeClaim) -> Option<std::time::SystemTime> {
    let lifetime = claim.spec.expire_after.as_ref()?.parse::<GoDuration>().ok()?.positive()?;
    Some(claim.metadata.creation_timestamp.as_ref()?.0.checked_add(lifetime).ok()?.into())
}

/// Why Karpenter would launch nothing for the pool, or nothing that it could later find drifted.
pub(super) fn obstacle_of(pool: &NodePool) -> Option<String> {
    match condition(pool, "Ready") {
        _ if is_deleted(pool) => Some("the NodePool is being deleted".to_owned()),
        Some(ready) if !ready.holds() => {
            Some(format!("the NodePool is not Ready: {}", ready.message))
        }
        Some(_) if pool.annotations().contains_key(POOL_HASH) => None,
        _ => Some("Karpenter has not taken up the NodePool".to_owned()),
    }
}

/// Whether some time of day has no budget that keeps Karpenter from replacing drifted nodes.
pub(super) fn rolls_on_drift(pool: &NodePool) -> bool {
    !pool.spec.disruption.budgets.iter().any(|budget| {
        budget.nodes.trim_end_matches('%').parse() == Ok(0_u32)
            && budget.schedule.is_none()
            && budget.reasons.as_ref().is_none_or(|all| all.iter().any(|it| it == "Drifted"))
    })
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// A Ready pool of an AWS class, with these fields in its spec.
    pub(in crate::karpenter) fn pool(mut spec: Value) -> NodePool {
        let template = &mut spec["template"]["spec"];
        template["nodeClassRef"] =
            json!({ "group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default" });
        if template["requirements"].is_null() {
            template["requirements"] = json!([]);
        }
        let annotations = json!({ POOL_HASH: "17", "karpenter.sh/nodepool-hash-version": "v3" });
        let metadata = json!({ "name": "general", "uid": "pool-uid", "annotations": annotations });
        let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
        from_value(json!({ "metadata": metadata, "spec": spec, "status": status })).unwrap()
    }

    #[test]
    fn only_a_lasting_budget_of_zero_keeps_karpenter_from_rolling() {
        for (budgets, rolls) in [
            (json!([]), true),
            (json!([{ "nodes": "10%" }]), true),
            (json!([{ "nodes": "10%" }, { "nodes": "0", "reasons": ["Drifted"] }]), false),
            (json!([{ "nodes": "0%" }]), false),
            (json!([{ "nodes": "0", "reasons": ["Empty"] }]), true),
            (json!([{ "nodes": "0", "schedule": "@daily", "duration": "8h" }]), true),
        ] {
            let pool = pool(json!({ "disruption": { "budgets": budgets } }));
            assert_eq!(rolls_on_drift(&pool), rolls, "{budgets}");
        }
    }
}
