//! A replicated store whose pods turn Ready long before they are in sync.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, http::StatusCode, routing::post};
use cyclops_plan::model::{self, Uid};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use crate::{Lab, Result, apps, eventually, lock, recorder::watch};

const NAME: &str = "store";
const REPLICAS: u32 = 3;

/// A store whose pods are real objects. Their catching up, and the store's hook, are simulated.
pub struct Store {
    replicas: Arc<Mutex<Replicas>>,
    url: String,
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Replicas {
    /// When each Ready pod is in sync, by UID.
    in_sync_at: BTreeMap<Uid, Instant>,
    most_behind: u32,
}

impl Replicas {
    fn behind(&self) -> u32 {
        let in_sync = self.in_sync_at.values().map(|at| u32::from(*at <= Instant::now()));
        REPLICAS.saturating_sub(in_sync.sum())
    }
}

impl Store {
    /// Deploys it with a PodDisruptionBudget of one, and returns once it is in sync.
    pub async fn deploy(lab: &mut Lab, sync_time: Duration) -> Result<Self> {
        lab.deploy([apps::stateful_set(NAME, REPLICAS), apps::budget(NAME, 1)]).await?;
        let (replicas, mut tasks) = (Arc::<Mutex<Replicas>>::default(), JoinSet::new());
        tasks.spawn(follow(
            Api::default_namespaced(lab.plane.client()),
            replicas.clone(),
            sync_time,
        ));

        let (listener, asked) = (TcpListener::bind("127.0.0.1:0").await?, replicas.clone());
        let url = format!("http://{}/in-sync", listener.local_addr()?);
        let hook = post(async move || match lock(&asked).behind() {
            0 => (StatusCode::OK, String::new()),
            behind => (
                StatusCode::SERVICE_UNAVAILABLE,
                format!("{behind} of {REPLICAS} replicas are not in sync"),
            ),
        });
        tasks.spawn(async move {
            drop(axum::serve(listener, Router::new().route("/in-sync", hook)).await)
        });

        eventually("the store to be in sync", async || {
            Ok((lock(&replicas).behind() == 0).then_some(()))
        })
        .await?;
        lock(&replicas).most_behind = 0;
        Ok(Self { replicas, url, _tasks: tasks })
    }

    /// An ApplicationDisruptionBudget of one, with its hook.
    pub fn budget(&self) -> Value {
        let mut budget = apps::application_budget(NAME, 1);
        budget["spec"]["healthHook"] = json!({ "url": self.url });
        budget
    }

    /// The most replicas that have been missing or catching up at once.
    pub fn most_out_of_sync(&self) -> u32 {
        lock(&self.replicas).most_behind
    }
}

async fn follow(pods: Api<Pod>, replicas: Arc<Mutex<Replicas>>, sync_time: Duration) {
    let mut pods = watch(pods);
    while let Some((pod, is_gone)) = pods.next().await {
        let (pod, mut replicas) = (model::Pod::from(pod), lock(&replicas));
        if pod.labels.get("app") == Some(NAME) && pod.is_available() && !is_gone {
            replicas.in_sync_at.entry(pod.meta.uid).or_insert(Instant::now() + sync_time);
        } else {
            replicas.in_sync_at.remove(&pod.meta.uid);
        }
        replicas.most_behind = replicas.most_behind.max(replicas.behind());
    }
}
