//! The control for the figures of delay: what the control plane takes with no operator involved.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use cyclops_lab::Lab;
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;
use tokio::{sync::oneshot, task::JoinHandle, time::sleep};

const NAME: &str = "control";
const PAUSE: Duration = Duration::from_millis(500);

/// Writes to a ConfigMap again and again, and times each write until a watch shows it. A grant
/// takes that much too, beside the operator's own work.
pub(super) struct Control {
    running: oneshot::Receiver<()>,
    delays: JoinHandle<Result<Vec<Duration>>>,
}

impl Control {
    pub(super) async fn start(lab: &Lab) -> Result<Self> {
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": NAME } });
        lab.plane.apply([map]).await?;
        let (stopper, running) = oneshot::channel();
        let api = Api::default_namespaced(lab.plane.client());
        Ok(Self { running, delays: tokio::spawn(time_writes(api, stopper)) })
    }

    /// Returns the sorted delays.
    pub(super) async fn stop(self) -> Result<Vec<Duration>> {
        drop(self.running);
        self.delays.await?
    }
}

async fn time_writes(api: Api<ConfigMap>, stopper: oneshot::Sender<()>) -> Result<Vec<Duration>> {
    let only = watcher::Config::default().fields(&format!("metadata.name={NAME}"));
    let mut news = pin!(watcher(api.clone(), only).applied_objects());
    let (mut delays, mut seen) = (Vec::new(), news.try_next().await?.context("no ConfigMap")?);
    while !stopper.is_closed() {
        let change = Patch::Merge(json!({ "data": { "count": delays.len().to_string() } }));
        let began = Instant::now();
        let written = api.patch(NAME, &PatchParams::default(), &change).await?;
        while seen.data != written.data {
            seen = news.try_next().await?.context("the watch has ended")?;
        }
        delays.push(began.elapsed());
        sleep(PAUSE).await;
    }
    delays.sort();
    Ok(delays)
}
