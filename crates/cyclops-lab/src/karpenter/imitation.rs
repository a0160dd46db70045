//! What Karpenter and KWOK's cloud do to claims and Nodes. A [trial](super::trials) holds the order of
//! its changes to that of the real ones. It consolidates nothing.

use std::{collections::BTreeMap, time::Duration};

use cyclops_plan::{Timestamp, text};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject, EvictParams, ListParams, Patch, PatchParams, PostParams},
};
use serde_json::{Value, from_value, json};
use tokio::time::sleep;

use super::{POOL_LABEL, REGISTERS_AFTER, ZONE, ZONES, api, has_condition};
use crate::Result;

const FINALIZER: &str = "karpenter.sh/termination";
const HASH: &str = "karpenter.sh/nodepool-hash";
const UNREGISTERED: &str = "karpenter.sh/unregistered";
const DISRUPTED: &str = "karpenter.sh/disrupted";

/// Definitions that take any fields.
pub(super) fn definitions() -> Result<Vec<CustomResourceDefinition>> {
    let define = |kind: &str| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        from_value(json!({
            "metadata": { "name": format!("{plural}.karpenter.sh") },
            "spec": {
                "group": "karpenter.sh",
                "scope": "Cluster",
                "names": { "kind": kind, "plural": plural },
                "versions": [{
                    "name": "v1", "served": true, "storage": true,
                    "schema": { "openAPIV3Schema": schema }, "subresources": { "status": {} },
                }],
            },
        }))
    };
    Ok(["NodePool", "NodeClaim"].into_iter().map(define).collect::<Result<_, _>>()?)
}

pub(super) async fn run(client: Client) {
    let imitation = Imitation {
        pools: api(client.clone(), "NodePool"),
        claims: api(client.clone(), "NodeClaim"),
        nodes: Api::all(client.clone()),
        client,
    };
    loop {
        // A conflict is cured by the next round.
        Box::pin(imitation.reconcile()).await.ok();
        sleep(Duration::from_millis(150)).await;
    }
}

struct Imitation {
    client: Client,
    pools: Api<DynamicObject>,
    claims: Api<DynamicObject>,
    nodes: Api<Node>,
}

fn merge(object: &impl ResourceExt, mut patch: Value) -> Patch<Value> {
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    Patch::Merge(patch)
}

fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.iter().flat_map(|it| it.taints.iter().flatten()).any(|taint| taint.key == key)
}

impl Imitation {
    async fn reconcile(&self) -> Result<()> {
        let all = ListParams::default();
        let (pools, claims) =
            (self.pools.list(&all).await?.items, self.claims.list(&all).await?.items);
        let pods = Api::<Pod>::all(self.client.clone()).list(&all).await?.items;
        for pool in &pools {
            self.take_up(pool).await?;
            self.provision(pool, &claims, &pods).await?;
        }
        for claim in &claims {
            let pool =
                pools.iter().find(|it| claim.labels().get(POOL_LABEL) == it.metadata.name.as_ref());
            let node = self.nodes.get_opt(&format!("kwok-{}", claim.name_any())).await?;
            let outcome = match claim.metadata.deletion_timestamp {
                Some(_) => self.terminate(claim, node, &pods).await,
                None => Box::pin(self.bring_up(claim, node, pool)).await,
            };
            outcome.ok();
        }
        Ok(())
    }

    async fn take_up(&self, pool: &DynamicObject) -> Result<()> {
        let hash = text::digest(&pool.data["spec"]["template"]["metadata"].to_string());
        if pool.annotations().get(HASH) != Some(&hash) {
            let patch = merge(pool, json!({ "metadata": { "annotations": { HASH: hash } } }));
            self.pools.patch(&pool.name_any(), &PatchParams::default(), &patch).await?;
        } else if !has_condition(pool, "Ready") {
            set_condition(&self.pools, pool, "Ready", json!({})).await?;
        }
        Ok(())
    }

    /// Launches one node at a time, for a pod that has no room or for a static pool's size.
    async fn provision(
        &self,
        pool: &DynamicObject,
        claims: &[DynamicObject],
        pods: &[Pod],
    ) -> Result<()> {
        let staying = || claims.iter().filter(|it| it.metadata.deletion_timestamp.is_none());
        let is_homeless = |pod: &Pod| {
            let pod = cyclops_plan::model::Pod::from(pod.clone());
            pod.node.is_none() && pod.unschedulable.is_some()
        };
        let has_room = |claim: &DynamicObject| {
            let node = Some(format!("kwok-{}", claim.name_any()));
            !pods.iter().any(|pod| pod.spec.as_ref().is_some_and(|it| it.node_name == node))
        };
        let is_short = match pool.data["spec"]["replicas"].as_u64() {
            Some(replicas) => (staying().count() as u64) < replicas,
            None => pods.iter().any(is_homeless) && !staying().any(has_room),
        };
        if !is_short || !has_condition(pool, "Ready") {
            return Ok(());
        }
        let template = &pool.data["spec"]["template"];
        let mut labels = template["metadata"]["labels"].clone();
        (labels[POOL_LABEL], labels[ZONE]) =
            (pool.name_any().into(), ZONES[staying().count() % ZONES.len()].into());
        let metadata = json!({ "generateName": format!("{}-", pool.name_any()), "labels": labels, "annotations": { HASH: pool.annotations().get(HASH) } });
        let claim = json!({ "apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": template["spec"] });
        self.claims.create(&PostParams::default(), &from_value(claim)?).await?;
        Ok(())
    }

    /// Makes the next change on a claim's way to `Initialized`, or to `Drifted`.
    async fn bring_up(
        &self,
        claim: &DynamicObject,
        node: Option<Node>,
        pool: Option<&DynamicObject>,
    ) -> Result<()> {
        let (name, params) = (claim.name_any(), PatchParams::default());
        let resources = json!({ "cpu": "8", "memory": "32Gi", "pods": "110" });
        if claim.finalizers().is_empty() {
            let requirements = claim.data["spec"]["requirements"].as_array().into_iter().flatten();
            let chosen = requirements.filter_map(|it| {
                Some((it["key"].as_str()?.to_owned(), it["values"][0].as_str()?.to_owned()))
            });
            let labels: BTreeMap<_, _> = chosen.chain(claim.labels().clone()).collect();
            let patch = merge(
                claim,
                json!({ "metadata": { "finalizers": [FINALIZER], "labels": labels } }),
            );
            return Ok(self.claims.patch(&name, &params, &patch).await.map(drop)?);
        }
        if !has_condition(claim, "Launched") {
            let status =
                json!({ "providerID": format!("kwok://kwok-{name}"), "capacity": resources });
            return set_condition(&self.claims, claim, "Launched", status).await;
        }
        let Some(node) = node else {
            if claim
                .creation_timestamp()
                .is_some_and(|it| it.0 + REGISTERS_AFTER < Timestamp::now())
            {
                let mut labels = claim.labels().clone();
                labels.insert("kubernetes.io/hostname".into(), name.clone());
                let node = json!({
                    "metadata": { "name": format!("kwok-{name}"), "labels": labels, "annotations": claim.annotations() },
                    "spec": { "providerID": claim.data["status"]["providerID"], "taints": [{ "key": UNREGISTERED, "effect": "NoExecute" }] },
                    "status": { "capacity": resources, "allocatable": resources },
                });
                self.nodes.create(&PostParams::default(), &from_value(node)?).await?;
            }
            return Ok(());
        };
        let record = cyclops_plan::model::Node::from(node.clone());
        let node_patch = if record.deleting {
            return Ok(self.claims.delete(&name, &DeleteParams::default()).await.map(drop)?);
        } else if has_taint(&node, UNREGISTERED) {
            let taints: Vec<_> =
                record.stored_taints.iter().filter(|it| it.key != UNREGISTERED).collect();
            json!({ "metadata": { "finalizers": [FINALIZER], "annotations": claim.annotations() }, "spec": { "taints": taints } })
        } else if !has_condition(claim, "Registered") {
            return set_condition(&self.claims, claim, "Registered", json!({})).await;
        } else if record.labels.get("karpenter.sh/initialized").is_none() {
            if !record.ready || !record.taints.is_empty() {
                return Ok(());
            }
            json!({ "metadata": { "labels": { "karpenter.sh/initialized": "true" } } })
        } else {
            let is_drifted =
                pool.is_some_and(|it| it.annotations().get(HASH) != claim.annotations().get(HASH));
            let due = [("Initialized", true), ("Drifted", is_drifted)];
            return match due.into_iter().find(|(it, is_due)| *is_due && !has_condition(claim, it)) {
                Some((condition, _)) => {
                    set_condition(&self.claims, claim, condition, json!({})).await
                }
                None => Ok(()),
            };
        };
        Ok(self
            .nodes
            .patch(&node.name_any(), &params, &merge(&node, node_patch))
            .await
            .map(drop)?)
    }

    /// Makes the next change on a deleted claim's way out.
    async fn terminate(
        &self,
        claim: &DynamicObject,
        node: Option<Node>,
        pods: &[Pod],
    ) -> Result<()> {
        let (params, unheld) =
            (PatchParams::default(), json!({ "metadata": { "finalizers": null } }));
        let Some(node) = node else {
            return Ok(self
                .claims
                .patch(&claim.name_any(), &params, &merge(claim, unheld))
                .await
                .map(drop)?);
        };
        let name = node.name_any();
        if node.metadata.deletion_timestamp.is_none() {
            return Ok(self.nodes.delete(&name, &DeleteParams::default()).await.map(drop)?);
        }
        if !has_taint(&node, DISRUPTED) {
            let mut taints =
                json!(node.spec.as_ref().and_then(|it| it.taints.clone()).unwrap_or_default());
            taints
                .as_array_mut()
                .into_iter()
                .for_each(|it| it.push(json!({ "key": DISRUPTED, "effect": "NoSchedule" })));
            let patch = merge(&node, json!({ "spec": { "taints": taints } }));
            return Ok(self.nodes.patch(&name, &params, &patch).await.map(drop)?);
        }
        let pods = pods.iter().map(|pod| cyclops_plan::model::Pod::from(pod.clone()));
        let left: Vec<_> =
            pods.filter(|pod| pod.node.as_deref() == Some(&name) && pod.must_leave()).collect();
        for pod in &left {
            let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace);
            pods.evict(&pod.meta.name.to_string(), &EvictParams::default()).await.ok();
        }
        if left.is_empty() {
            self.nodes.patch(&name, &params, &merge(&node, unheld)).await?;
        }
        Ok(())
    }
}

/// Adds a condition that holds, and these other fields, to the object's status.
async fn set_condition(
    api: &Api<DynamicObject>,
    object: &DynamicObject,
    r#type: &str,
    mut status: Value,
) -> Result<()> {
    let mut conditions =
        object.data["status"]["conditions"].as_array().cloned().unwrap_or_default();
    let reason = if r#type == "Drifted" { "NodePoolDrifted" } else { r#type };
    conditions.push(json!({ "type": r#type, "status": "True", "reason": reason }));
    status["conditions"] = conditions.into();
    let patch = merge(object, json!({ "status": status }));
    Ok(api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await.map(drop)?)
}
