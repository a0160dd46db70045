//! The cluster of the demo, and `cargo xtask lab`, which leaves it up.

use std::{
    fmt::Write,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use cyclops_lab::{
    Lab, Operator, PodTimes, Store, apps,
    aws::{self, Group, Machine},
    binaries::KUBERNETES_VERSION,
    guard::Webhook,
    maintenance,
};
use shlex::try_quote;

use crate::workspace;

pub(crate) const GROUP: &str = "workers";
pub(crate) const NODES: u32 = 12;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// Run this `cyclops` binary, and build none. The plug-in is looked for beside it
    #[arg(long, value_name = "PATH")]
    operator: Option<PathBuf>,

    /// Give it the roles of this chart, such as a packaged one
    #[arg(long, value_name = "PATH")]
    chart: Option<String>,

    /// Use no cloud, and patch and reboot the nodes where they stand
    #[arg(long)]
    pub(crate) in_place: bool,

    /// Turn the guard on. The demo then makes no request, and runs kubectl drain
    #[arg(long, conflicts_with = "in_place")]
    pub(crate) guard: bool,
}

pub(crate) struct Running {
    pub(crate) operator: Operator,
    pub(crate) store: Store,
    pub(crate) lab: Lab,
    binary: PathBuf,
    _webhook: Option<Webhook>,
}

/// Twelve nodes in three zones, with applications on them, and a newer image to move to.
pub(crate) async fn start(options: &Options) -> Result<Running> {
    let binary = match &options.operator {
        Some(path) => path.clone(),
        None => workspace::build_operator_and_plug_in().await?,
    };
    eprintln!("Starting Kubernetes {KUBERNETES_VERSION} with {NODES} simulated machines.");
    let group = Group {
        boot_time: Duration::from_secs(1)..=Duration::from_secs(3),
        ..Group::new(GROUP, NODES)
    };
    let mut lab = Lab::start([group], PodTimes::default()).await?;
    lab.deploy([
        apps::deployment("web", 12),
        apps::budget("web", 3),
        apps::deployment("api", 6),
        apps::budget("api", 1),
        apps::deployment("checkout", 2),
        apps::budget("checkout", 1),
        apps::daemon_set("log-agent"),
    ])
    .await?;
    let store = Store::deploy(&mut lab, Duration::from_secs(3)).await?;
    lab.plane.apply([store.budget()]).await?;
    lab.cloud().release_image(GROUP, Machine::Healthy);
    if let Some(chart) = &options.chart {
        lab.plane.chart.clone_from(chart);
    }
    let mut flags = vec!["--retry-interval=1s", "--allow-http-cidr=127.0.0.1/32"];
    if options.in_place {
        lab.allow_maintenance().await?;
        lab.jobs().work_time = Duration::from_secs(1);
        flags.extend(maintenance::FLAGS);
    }
    if options.guard {
        let webhook = Webhook::install(&lab.plane, "cycle,budgets,guard", &[]).await?;
        let operator = webhook.start(&lab, &binary, 0, &flags).await?;
        return Ok(Running { operator, store, lab, binary, _webhook: Some(webhook) });
    }
    lab.plane.grant("cycle,budgets").await?;
    flags.push("--controllers=cycle,budgets");
    let operator = lab.start_operator(&binary, &flags).await?;
    Ok(Running { operator, store, lab, binary, _webhook: None })
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let Running { lab, operator, binary, .. } = &mut start(options).await?;
    let script = lab.plane.folder().join("env.sh");
    fs::write(&script, environment(lab, binary)?)?;
    eprintln!("\nThe cluster is up, with the operator running. In another shell, run:\n");
    println!("    source {}", try_quote(&script.to_string_lossy())?);
    eprintln!(
        "
That points kubectl, kubectl cycle and the AWS variables at this lab. docs/tutorials has things to try.
The logs are in {}. Ctrl-C takes it all down.",
        lab.plane.folder().display(),
    );
    loop {
        operator.check()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// A script for a shell. With the lab's AWS variables, `kubectl cycle` cannot reach a real account.
fn environment(lab: &Lab, operator: &Path) -> Result<String> {
    let mut script = String::new();
    writeln!(
        script,
        "export KUBECONFIG={}",
        try_quote(&lab.plane.kubeconfig().to_string_lossy())?
    )?;
    for (name, value) in aws::environment(lab.aws().url()) {
        writeln!(script, "export {name}={}", try_quote(value)?)?;
    }
    // Version 1 of the AWS CLI does not read AWS_REGION.
    writeln!(script, "export AWS_DEFAULT_REGION={}", aws::REGION)?;
    for program in [&*lab.plane.kubectl_path(), &std::path::absolute(operator)?] {
        let folder = program.parent().context("a program has no folder")?;
        writeln!(script, "export PATH={}:\"$PATH\"", try_quote(&folder.to_string_lossy())?)?;
    }
    Ok(script)
}
