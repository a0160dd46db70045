//! `sentinel`: labels its node for as long as a file says that it needs a reboot.

#![deny(clippy::indexing_slicing, clippy::string_slice)]

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use cyclops_api::atlassian::v1::keys::REBOOT_REQUIRED;
use cyclops_operator::{process, values::parse_duration};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

/// A label that has not changed is written this often, in case someone has removed it.
const REFRESH: Duration = Duration::from_hours(1);

const CALL_LIMIT: Duration = Duration::from_secs(30);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

/// Gives a node the label cyclops.atlassian.com/reboot-required=true while a file exists
#[derive(Parser)]
#[command(name = "sentinel", version)]
struct Flags {
    /// The node that this runs on
    #[arg(long, value_name = "NAME")]
    node: String,
    /// The file that the node's updates leave
    #[arg(long, value_name = "PATH", default_value = "/var/run/reboot-required")]
    file: PathBuf,
    /// How often to look for the file, at least 1s
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    period: Duration,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let flags: Flags = process::read_flags(Flags::command());
    process::start_logging(false);
    process::exit(process::until_stopped(run(&flags)).await);
}

async fn run(flags: &Flags) -> Result<()> {
    let client = cyclops_controller::connect().await.context("cannot connect to Kubernetes")?;
    let (nodes, file) = (Api::<Node>::all(client), flags.file.display());
    let mut written: Option<(bool, Instant)> = None;
    loop {
        let exists = flags.file.try_exists().with_context(|| format!("cannot look for {file}"))?;
        if written.is_none_or(|(existed, at)| existed != exists || at.elapsed() >= REFRESH) {
            let outcome = label(&nodes, &flags.node, exists).await;
            written = outcome.as_ref().ok().map(|()| (exists, Instant::now()));
            match outcome {
                Ok(()) => tracing::info!(%file, exists, "the node's label is up to date"),
                Err(error) => tracing::error!("cannot label node {}: {error:#}", flags.node),
            }
        }
        sleep(flags.period.max(SHORTEST_PERIOD)).await;
    }
}

async fn label(nodes: &Api<Node>, name: &str, is_required: bool) -> Result<()> {
    let labels = json!({ REBOOT_REQUIRED: is_required.then_some("true") });
    let patch = Patch::Merge(json!({ "metadata": { "labels": labels } }));
    timeout(CALL_LIMIT, nodes.patch_metadata(name, &PatchParams::default(), &patch)).await??;
    Ok(())
}
