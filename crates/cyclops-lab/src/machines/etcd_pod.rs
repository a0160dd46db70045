//! A kubelet's work for a pod whose image is etcd's: it runs the pod's own commands.

use std::{convert::Infallible, time::Duration};

use k8s_openapi::api::core::v1::{Container, Pod};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Duty, SimulatedMachines, condition, sandbox::Sandbox};
use crate::{Error, Result, binaries, lock, process::Process};

const TICK: Duration = Duration::from_millis(50);
const BETWEEN_PROBES: Duration = Duration::from_millis(250);

/// A kubelet's is ten seconds, and grows.
const BACKOFF: Duration = Duration::from_millis(500);

const GRACE: Duration = Duration::from_secs(5);

pub(super) fn version(pod: &Pod) -> Option<&str> {
    Some(pod.spec.as_ref()?.containers.first()?.image.as_ref()?.split_once("/etcd:v")?.1)
}

struct Runner {
    machines: SimulatedMachines,
    /// The pod's latest version. The channel closes when the pod is gone.
    latest: watch::Receiver<Pod>,
    sandbox: Option<Sandbox>,
    etcd: Option<Process>,
    restarts: u32,
}

/// Ends when the pod is gone or its node dead, and its process is killed then.
pub(super) async fn run(machines: SimulatedMachines, mut latest: watch::Receiver<Pod>) {
    let node_of = |pod: &Pod| pod.spec.as_ref()?.node_name.clone();
    let Ok(Some(node)) =
        latest.wait_for(|pod| node_of(pod).is_some()).await.map(|pod| node_of(&pod))
    else {
        return;
    };
    let mut runner = Runner {
        machines: machines.clone(),
        latest: latest.clone(),
        sandbox: None,
        etcd: None,
        restarts: 0,
    };
    let death = async {
        while lock(&machines.alive).contains(&node) {
            sleep(TICK).await;
        }
    };
    let is_deleted = tokio::select! {
        never = runner.keep_running(&node) => match never {},
        () = death => false,
        deleted = async { latest.wait_for(|pod| pod.metadata.deletion_timestamp.is_some()).await.is_ok() } => deleted,
    };
    let pod = runner.pod();
    if is_deleted && pod.metadata.deletion_grace_period_seconds != Some(0) {
        runner.stop().await;
        drop(runner);
        machines.carry_out(Duty::Stop, pod, node).await;
    }
}

impl Runner {
    fn pod(&self) -> Pod {
        self.latest.borrow().clone()
    }

    async fn keep_running(&mut self, node: &str) -> Infallible {
        self.machines.attach_volumes(&self.pod(), node).await;
        loop {
            if let Err(error) = self.run_once().await {
                let waiting = json!({ "waiting": { "reason": "CrashLoopBackOff", "message": error.to_string() } });
                self.report(false, waiting).await;
                sleep(BACKOFF).await;
            }
        }
    }

    async fn initialise(&self, pod: &Pod, programs: &std::path::Path) -> Result<Sandbox> {
        let sandbox = Sandbox::new(&self.machines.client, &self.machines.network, pod).await?;
        for container in pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten()) {
            complete(sandbox.start(container, programs).await?).await?;
        }
        Ok(sandbox)
    }

    /// Returns when the image changes.
    async fn run_once(&mut self) -> Result<()> {
        let pod = self.pod();
        let (spec, programs) = (
            pod.spec.clone().unwrap_or_default(),
            binaries::etcd(version(&pod).unwrap_or_default()).await?,
        );
        let sandbox = match self.sandbox.take() {
            Some(sandbox) => sandbox,
            None => self.initialise(&pod, &programs).await?,
        };
        let (container, sandbox) = (&spec.containers[0], self.sandbox.insert(sandbox));
        let probe = probe_url(container, sandbox);
        self.etcd = Some(sandbox.start(container, &programs).await?);

        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(GRACE).build()?;
        let mut was_ready = None;
        while version(&self.latest.borrow()) == version(&pod) {
            if let Some(Err(death)) = self.etcd.as_mut().map(Process::check) {
                self.restarts += 1;
                return Err(death);
            }
            let is_ready = was_ready.is_some()
                && match &probe {
                    Some(url) => {
                        client.get(url).send().await.is_ok_and(|it| it.status().is_success())
                    }
                    None => true,
                };
            if was_ready.replace(is_ready) != Some(is_ready) {
                self.report(is_ready, json!({ "running": {} })).await;
            }
            sleep(BETWEEN_PROBES).await;
        }
        self.stop().await;
        self.restarts += 1;
        Ok(())
    }

    async fn stop(&mut self) {
        self.sandbox.iter().for_each(|it| drop(it.set_ready(false)));
        if let Some(etcd) = self.etcd.take().filter(|it| it.signal(Signal::TERM).is_ok()) {
            timeout(GRACE, complete(etcd)).await.ok();
        }
    }

    async fn report(&self, is_ready: bool, state: Value) {
        self.sandbox.iter().for_each(|it| drop(it.set_ready(is_ready)));
        let mut container = json!({ "name": "etcd", "image": "", "imageID": "", "ready": is_ready, "restartCount": self.restarts });
        container["state"] = state;
        let status = json!({
            "phase": if self.sandbox.is_some() { "Running" } else { "Pending" },
            "podIP": self.sandbox.as_ref().map(|it| it.address),
            "conditions": [condition("Ready", if is_ready { "True" } else { "False" })],
            "containerStatuses": [container],
        });
        self.machines.patch_status(&self.pod(), status).await;
    }
}

fn probe_url(container: &Container, sandbox: &Sandbox) -> Option<String> {
    let get = container.readiness_probe.as_ref()?.http_get.as_ref()?;
    Some(format!("http://{}:{}{}", sandbox.address, json!(get.port), get.path.as_ref()?))
}

async fn complete(mut process: Process) -> Result<(), Error> {
    loop {
        match process.exit_status() {
            None => sleep(TICK).await,
            Some(status) if status.success() => return Ok(()),
            Some(_) => return process.check(),
        }
    }
}
