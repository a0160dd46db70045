//! The Karpenter provider against a real API server, and the lab's imitation of Karpenter.

#![cfg(test)]

use std::time::{Duration, SystemTime};

use cyclops_cloud_provider::{
    CloudProvider, ErrorKind, Launch, conformance, karpenter::Karpenter, registry::Registry,
};
use cyclops_lab::{
    PodTimes,
    karpenter::{self, POOL, PoolLab},
};
use serde_json::json;

#[tokio::test]
async fn it_passes_the_conformance_suite_and_launches_nothing_past_a_limit() {
    let boots = Box::new(|| Duration::ZERO);
    let lab = PoolLab::start(karpenter::Karpenter::Imitation, PodTimes::default(), boots);
    let mut lab = Box::pin(lab).await.unwrap();
    let mut pool = karpenter::pool();
    pool["spec"]["template"]["spec"]["expireAfter"] = "24h".into();
    lab.fill(pool, 2).await.unwrap();
    lab.lab.plane.kubectl(&["delete", "deployments", "--all"]).await.unwrap();
    let provider = Karpenter::new(lab.lab.plane.client());
    let pause = async || tokio::time::sleep(Duration::from_millis(200)).await;
    conformance::run(&provider, POOL, pause).await.unwrap();

    let registry =
        Registry::default().with("karpenter", Box::new(Karpenter::new(lab.lab.plane.client())));
    let drift = registry.drift(&[karpenter::GROUP.to_owned()]).await.unwrap();
    let hours_left = drift
        .expiries
        .values()
        .map(|it| it.duration_since(SystemTime::now()).unwrap().as_secs() / 3600);
    assert_eq!(hours_left.collect::<Vec<_>>(), [23, 23]);

    lab.edit_pool(&json!({ "spec": { "limits": { "cpu": 24 } } })).await.unwrap();
    let [first, second] = ["first", "second"].map(|name| Launch::default().with_name(name));
    let (one, other) = tokio::join!(provider.launch(POOL, &first), provider.launch(POOL, &second));
    let refusals: Vec<_> = [one, other].into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 1, "{refusals:?}");
    assert_eq!(refusals[0].kind(), ErrorKind::Refused);
    assert!(refusals[0].to_string().contains("its limit for cpu is 24, it has 24"), "{refusals:?}");
}
