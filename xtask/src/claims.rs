//! `cargo xtask claims`: our NodeClaims against Karpenter's own definitions.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use cyclops_cloud_provider::{CloudProvider, Launch, karpenter::Karpenter};
use cyclops_lab::{
    ControlPlane,
    karpenter::{POOL, pool},
};
use serde_json::{Value, json};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A folder with the definitions of NodePool and NodeClaim
    definitions: PathBuf,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let plane = ControlPlane::start().await?;
    let folder = format!("--filename={}", options.definitions.display());
    plane.kubectl(&["create", &folder]).await?;
    plane.kubectl(&["wait", "--for=condition=Established", &folder]).await?;
    let pool = full_pool();
    plane.apply([pool.clone()]).await?;
    let ready = json!({ "type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z" });
    let status = format!("--patch={}", json!({ "status": { "conditions": [ready] } }));
    plane
        .kubectl(&["patch", "nodepool", POOL, "--subresource=status", "--type=merge", &status])
        .await?;

    let labels = [
        ("topology.kubernetes.io/zone", "test-zone-a"),
        ("node.kubernetes.io/instance-type", "s-8x-amd64-linux"),
        ("karpenter.sh/capacity-type", "on-demand"),
        ("kubernetes.io/arch", "amd64"),
        ("example.com/generation", "7"),
    ];
    let requests = [("cpu", 1500), ("memory", 1 << 40), ("nvidia.com/gpu", 1000)];
    let launch = Launch::default()
        .with_owner("kube-system/weekly")
        .with_labels(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into())
        .with_requests(requests.map(|(name, amount)| (name.to_owned(), amount)).into());
    for (name, is_type_open) in [("of-the-old-type", false), ("of-any-type", true)] {
        let launch = launch.clone().with_name(name).with_is_type_open(is_type_open);
        Karpenter::new(plane.client()).launch(POOL, &launch).await?;
        let stored = plane.kubectl(&["get", "nodeclaim", name, "--output=json"]).await?;
        let spec = serde_json::from_str::<Value>(&stored)?["spec"].take();
        // An API server drops an unknown field without an error.
        let mut expected = pool["spec"]["template"]["spec"].clone();
        expected["requirements"] = spec["requirements"].clone();
        expected["resources"] = spec["resources"].clone();
        let has_own =
            spec["requirements"].is_array() && spec["resources"]["requests"]["cpu"] == "1500m";
        ensure!(has_own && spec == expected, "the claim {name} was stored as {spec:#}");
        println!("ok     a claim {}", name.replace('-', " "));
    }
    Ok(())
}

/// A pool with every field of a template, and each kind of requirement.
fn full_pool() -> Value {
    let mut pool = pool();
    pool["metadata"]["annotations"] = json!({ "karpenter.sh/nodepool-hash": "1" });
    let spec = &mut pool["spec"]["template"]["spec"];
    spec["taints"] = json!([{ "key": "dedicated", "value": "search", "effect": "NoSchedule" }]);
    spec["startupTaints"] = json!([{ "key": "example.com/booting", "effect": "NoExecute" }]);
    (spec["expireAfter"], spec["terminationGracePeriod"]) = ("720h".into(), "48h".into());
    spec["requirements"] = json!([
        { "key": "topology.kubernetes.io/zone", "operator": "Exists" },
        { "key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["s-8x-amd64-linux", "s-16x-amd64-linux"], "minValues": 2 },
        { "key": "karpenter.sh/capacity-type", "operator": "NotIn", "values": ["spot"] },
        { "key": "example.com/generation", "operator": "Gt", "values": ["5"] },
        { "key": "example.com/legacy", "operator": "DoesNotExist" },
    ]);
    pool
}
