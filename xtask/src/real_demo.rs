//! `cargo xtask demo --real-nodes`: one request on real kubelets, and what its clients saw.

use std::time::Instant;

use anyhow::{Result, ensure};
use cyclops_lab::{
    Lab,
    aws::Machine,
    binaries::KUBERNETES_VERSION,
    real::{Enclosure, RealLab},
};

use crate::{
    demo::{self, REQUEST},
    e2e::{Clients, ImageOption, WORKERS, group, served_apps},
};

const NODES: u32 = 3;
const CONCURRENCY: i64 = 2;

pub(crate) async fn run(image: &ImageOption) -> Result<()> {
    if !Enclosure::is_inside() {
        let args = ["demo", "--real-nodes", &image.prepare().await?];
        ensure!(Enclosure::start(args)?.exit_status().await?.success(), "the demo has failed");
        return Ok(());
    }
    eprintln!("Starting Kubernetes {KUBERNETES_VERSION} with {NODES} real machines.");
    let mut lab = RealLab::start_real([group(NODES)], &[], &[image.path()?]).await?;
    eprintln!("Installing the chart, and six applications behind Services.");
    lab.install_operator(&["--set=extraArgs={--cnr-scale-up-wait=0s}"]).await?;
    let apps = served_apps();
    lab.deploy(apps.clone()).await?;
    lab.cloud().release_image(WORKERS, Machine::Healthy);
    let clients = Clients::start(&lab, &apps).await?;

    eprintln!("Replacing all {NODES} nodes, the operator's too, {CONCURRENCY} at a time.\n");
    let began = Instant::now();
    lab.submit(&Lab::request(REQUEST, WORKERS, CONCURRENCY)).await?;
    let request = demo::follow(&lab, NODES, || Ok(())).await?;
    let (took, tallies) = (began.elapsed(), clients.stop().await?);
    let verdict = lab.verdict().await;
    demo::print_summary(&verdict, NODES, took, 0);

    println!("\n  Service       Failed requests");
    for (service, tally) in &tallies {
        println!("  {service:<14}{tally:>15}");
    }
    println!(
        "\n  Pods named -abrupt have no preStop, and exit while the proxies still send to them.\n  \
         Both named solo have one replica and the overlap, which needs no preStop."
    );
    for (service, tally) in tallies.iter().filter(|(service, _)| !Clients::may_fail(service)) {
        ensure!(tally.failed.is_empty(), "requests to {service} failed: {:?}", tally.failed);
    }
    demo::ensure_success(&lab, &verdict, request)
}
