//! The pods on one node, as the API server itself has them now.
//!
//! Before Kubernetes 1.31, or with an etcd before 3.4.31 or 3.5.13, a consistent list reads every
//! pod from etcd whatever it selects. At 150,000 pods, a few at once exhaust the API server's memory.

use cyclops_plan::model;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client, Resource,
    api::{ListParams, VersionMatch},
};
use tokio::sync::Mutex;

use crate::{
    client::scan,
    listing::{Listing, current_version},
};

/// With up to this many pods in the cluster, reading them all is cheap.
const FEW_PODS: usize = 2000;

/// The API server waits three seconds for its cache each time.
const TRIES_OF_THE_CACHE: usize = 10;

pub(super) struct LivePods {
    client: Client,
    /// The URL of the pods of one namespace. Any namespace would do.
    some: String,
    scanning: Mutex<()>,
}

impl LivePods {
    pub(super) fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            some: Pod::url_path(&(), Some(namespace)),
            scanning: Mutex::default(),
        }
    }

    pub(super) async fn of(&self, node: &str, pods_in_all: usize) -> kube::Result<Vec<model::Pod>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let url = &Pod::url_path(&(), None);
        let list = |params| scan::<Pod, _>(Listing::new(&self.client, url, params), |_| true);
        if pods_in_all <= FEW_PODS {
            return list(on_node).await;
        }
        // The cache has an index by node, and answers once it has come as far as etcd is now.
        if let Some(version) = current_version(&self.client, &self.some).await? {
            let from_cache = on_node.at(&version).matching(VersionMatch::NotOlderThan);
            for _ in 0..TRIES_OF_THE_CACHE {
                match list(from_cache.clone()).await {
                    Err(kube::Error::Api(status)) if status.code == 504 => {}
                    pods => return pods,
                }
            }
        }
        // With an old etcd, the cache moves on only when some pod changes.
        let _alone = self.scanning.lock().await;
        let all = Listing::paged(&self.client, url, ListParams::default());
        scan::<Pod, _>(all, |pod: &model::Pod| pod.node.as_deref() == Some(node)).await
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::mpsc};

    use kube::client::Body;
    use serde_json::json;

    use super::*;

    /// The names that are found on the node `a`, and the queries that it took.
    async fn ask(pods_in_all: usize, cache_is_stuck: bool) -> (Vec<String>, Vec<String>) {
        let (asked, queries) = mpsc::channel();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let query = request.uri().query().unwrap().to_owned();
            let pod =
                |name, node| json!({ "metadata": { "name": name }, "spec": { "nodeName": node } });
            let list = |items, next| {
                (
                    200,
                    json!({ "metadata": { "resourceVersion": "7", "continue": next }, "items": items }),
                )
            };
            let (code, body) = match &query {
                _ if query.contains("NotOlderThan") && cache_is_stuck => {
                    (504, json!({ "status": "Failure", "code": 504 }))
                }
                _ if query.contains("fieldSelector") => list(vec![pod("selected", "a")], ""),
                _ if query.contains("continue") => list(vec![pod("second", "a")], ""),
                _ => list(vec![pod("first", "a"), pod("other", "b")], "more"),
            };
            asked.send(query).unwrap();
            let response = http::Response::builder()
                .status(code)
                .body(Body::from(body.to_string().into_bytes()));
            std::future::ready(Ok::<_, Infallible>(response.unwrap()))
        });
        let pods =
            LivePods::new(&Client::new(server, "ns"), "ns").of("a", pods_in_all).await.unwrap();
        (pods.iter().map(|pod| pod.meta.name.to_string()).collect(), queries.try_iter().collect())
    }

    #[tokio::test]
    async fn a_small_cluster_is_asked_once_and_past_the_cache() {
        let (found, queries) = ask(FEW_PODS, false).await;
        assert_eq!(found, ["selected"]);
        assert!(queries.len() == 1 && !queries[0].contains("resourceVersion"), "{queries:?}");
    }

    #[tokio::test]
    async fn a_large_cluster_is_asked_for_a_cache_that_is_as_new_as_etcd() {
        let (found, queries) = ask(FEW_PODS + 1, false).await;
        assert_eq!(found, ["selected"]);
        assert!(queries.len() == 2 && queries[1].contains("resourceVersion=7"), "{queries:?}");
    }

    #[tokio::test]
    async fn a_cache_that_stays_behind_is_not_believed() {
        assert_eq!(ask(FEW_PODS + 1, true).await.0, ["first", "second"]);
    }
}
