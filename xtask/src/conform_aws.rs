//! `cargo xtask conform-aws`: the provider's conformance suite, on a group that is there to be used up.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cyclops_cloud_provider::{CloudProvider, aws::Aws, conformance};

/// Only a group that its owner has marked is touched.
const SCRATCH_TAG: &str = "cyclops.atlassian.com/scratch";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// An Auto Scaling group of two or more instances, with room for two more. It must have the tag
    /// cyclops.atlassian.com/scratch=true
    #[arg(long, value_name = "GROUP")]
    terminate_instances_of: String,

    /// The time between two reads. A change gets 100 of them
    #[arg(long, value_name = "SECONDS", default_value_t = 5)]
    pause: u64,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let (aws, name) = (Aws::from_env().await?, &options.terminate_instances_of);
    let group = aws.groups(std::slice::from_ref(name)).await?.pop();
    let group = group.with_context(|| format!("this account and region have no group {name:?}"))?;
    ensure!(
        group.tags.get(SCRATCH_TAG).is_some_and(|value| value == "true"),
        "group {name} lacks the tag {SCRATCH_TAG}=true, so its instances are left alone"
    );
    let pause = async || tokio::time::sleep(Duration::from_secs(options.pause)).await;
    let unfinished = || format!("instances of {name} may be left running outside it");

    let mut broken = 0;
    let report = |assumption: conformance::Assumption| {
        println!("{assumption}");
        broken += usize::from(assumption.has_held == Some(false));
    };
    conformance::assumptions(&aws, name, pause, report).await.with_context(unfinished)?;
    conformance::run(&aws, name, pause).await.with_context(unfinished)?;
    println!("{:9}Every rule of the conformance suite", "held");
    ensure!(broken == 0, "assumptions that are broken: {broken}");
    Ok(())
}
