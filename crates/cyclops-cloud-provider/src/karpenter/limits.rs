//! A pool's limits. Karpenter checks them only for the claims that it makes itself.

use super::objects::{NodeClaim, NodePool, instance_of, is_deleted};

/// The resource that counts the claims themselves.
const NODES: &str = "nodes";

/// The first limit that one more machine like `instance` would pass, in words for a status. A claim that
/// has not launched has no capacity yet, and is taken to be as large as the pool's largest.
pub(super) fn excess(pool: &NodePool, claims: &[NodeClaim], instance: &str) -> Option<String> {
    pool.spec.limits.0.iter().find_map(|(resource, limit)| {
        let capacity = |claim: &NodeClaim| match &**resource {
            NODES => Some(1000),
            _ => instance_of(claim).and(claim.status.as_ref()).map(|status| {
                status.capacity.0.get(resource).copied().unwrap_or(0)
            }),
        };
        let largest = claims.iter().filter_map(capacity).max().unwrap_or(0);
        let staying = claims.iter().filter(|claim| !is_deleted(claim));
        let used = staying.map(|it| capacity(it).unwrap_or(largest)).fold(0, i64::saturating_add);
        let old = claims.iter().find(|claim| instance_of(claim) == Some(instance));
        let needed = old.and_then(capacity).unwrap_or(largest);
        (needed > 0 && used.saturating_add(needed) > *limit).then(|| {
            let [limit, used, needed] = [*limit, used, needed].map(|amount| amount / 1000);
            format!("its limit for {resource} is {limit}, it has {used}, and one more node needs {needed}")
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{super::objects::tests::pool, *};

    #[test]
    fn a_launch_counts_at_once_and_a_deleted_claim_no_longer() {
        let claim = |kind| {
            let deleted = (kind == "deleted").then_some("2030-01-01T00:00:00Z");
            let cpu = if kind == "large" { "16" } else { "4" };
            let status = json!({ "providerID": kind, "capacity": { "cpu": cpu, "memory": "1Gi" } });
            let status = (kind != "unlaunched").then_some(status);
            let metadata = json!({ "deletionTimestamp": deleted });
            from_value(json!({ "metadata": metadata, "spec": {}, "status": status })).unwrap()
        };
        for (limits, claims, expected) in [
            (json!({ "cpu": 8 }), "old", None),
            (json!({ "cpu": "7" }), "old", Some("cpu is 7, it has 4, and one more node needs 4")),
            (json!({ "cpu": 8 }), "old deleted", None),
            (json!({ "cpu": 39 }), "old large unlaunched", Some("cpu is 39, it has 36")),
            (json!({ "memory": "1.5Gi" }), "old", Some("memory is 1610612736")),
            (json!({ "nodes": 2 }), "old unlaunched", Some("nodes is 2, it has 2")),
            (json!({ "nvidia.com/gpu": 0 }), "old", None),
        ] {
            let claims: Vec<_> = claims.split(' ').map(claim).collect();
            let found = excess(&pool(json!({ "limits": limits })), &claims, "old");
            let agrees = found.as_ref().zip(expected).map(|(found, part)| found.contains(part));
            assert!(agrees.unwrap_or(found.as_deref() == expected), "{limits}: {found:?}");
        }
    }
}
