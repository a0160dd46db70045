//! The `cyclops` operator: flags and wiring.

mod flags;

use std::{env, sync::Arc};

use anyhow::{Context, Result};
use cyclops_cloud_provider::aws::Aws;
use cyclops_controller::{admin, cycle, lease::Candidate, metrics::Metrics};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

use crate::flags::Flags;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let flags = Flags::read();
    start_logging(flags.debug);

    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let provider = Aws::from_env().await?.with_load_balancer_share(flags.load_balancer_share);
    let client = cyclops_controller::connect().await.context("cannot connect to Kubernetes")?;
    let metrics = Arc::new(Metrics::default());
    let listener = TcpListener::bind(&*flags.address)
        .await
        .with_context(|| format!("cannot listen on {:?}", flags.address))?;
    tokio::spawn(admin::serve(listener, metrics.clone()));

    let pod_name = env::var("POD_NAME").ok().filter(|name| !name.is_empty());
    let identity =
        format!("{}_{:016x}", pod_name.as_deref().unwrap_or("cyclops"), fastrand::u64(..));
    let mut candidate = (!flags.no_leader_elect)
        .then(|| Candidate::new(client.clone(), &flags.namespace, identity));

    let operate = async {
        cyclops_controller::await_crds(&client).await;
        let own_node = match &pod_name {
            Some(name) => cyclops_controller::node_of_pod(&client, name)
                .await
                .context("cannot read our own pod")?,
            None => None,
        };
        let controller =
            cycle::run(client.clone(), Arc::new(provider), flags.settings(own_node), &metrics);
        let Some(candidate) = &mut candidate else { match controller.await {} };
        metrics.set_ready(true);
        candidate.win().await;
        // The Lease comes first, so that a process that wakes from a freeze does nothing more.
        tokio::select! {
            biased;
            lost = candidate.lead() => Err(lost.into()),
            never = controller => match never {},
        }
    };
    tokio::select! {
        failed = operate => return failed,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    if let Some(candidate) = candidate {
        candidate.resign().await;
    }
    Ok(())
}

fn start_logging(debug: bool) {
    let default = if debug { "info,cyclops=debug" } else { "warn,cyclops=info" };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| default.into()))
        .with_writer(std::io::stderr);
    if debug { logs.init() } else { logs.json().flatten_event(true).init() }
}
