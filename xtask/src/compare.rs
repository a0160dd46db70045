//! `cargo xtask compare`: our rules beside kube-scheduler and `kubectl drain`, on generated clusters.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cyclops_lab::compare::{
    case::Case,
    drain::{self, Programs},
    scheduler,
};

use crate::workspace;

/// How many clusters share one control plane. More would be slower than their time limits allow.
const SIDE_BY_SIDE: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(value_enum)]
    with: Peer,

    /// How many seeds to run
    #[arg(long, default_value_t = 200)]
    seeds: u64,

    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Peer {
    /// The placement model beside kube-scheduler, with 40 pods a seed
    Scheduler,
    /// A cycle beside kubectl drain, and beside its own plan
    Drain,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    let seeds = options.from..options.from.saturating_add(options.seeds);
    if let Peer::Drain = options.with {
        return compare_drains(&seeds.map(Case::random).collect::<Vec<_>>()).await;
    }
    let tally = scheduler::compare(seeds).await?;
    println!("{tally}");
    ensure!(tally.false_refusals.is_empty() && tally.false_hopes.is_empty(), "the two differ");
    Ok(())
}

async fn compare_drains(cases: &[Case]) -> Result<()> {
    let operator = workspace::build_operator_and_plug_in().await?;
    let programs =
        Programs { operator: &operator, plug_in: &operator.with_file_name("kubectl-cycle") };
    let (mut counts, mut faults) = (BTreeMap::<_, usize>::new(), 0);
    for batch in cases.chunks(SIDE_BY_SIDE) {
        let (outcomes, verdict) = drain::compare(batch.to_vec(), programs).await?;
        for outcome in outcomes {
            println!("{outcome}");
            if let Some(fault) = outcome.fault() {
                println!("  FAULT: {fault}\n  {:?}", outcome.case);
                faults += 1;
            }
            let ours = match outcome.promise() {
                _ if outcome.has_succeeded() => "succeeded".to_owned(),
                Some(promise) => format!("was held by promise {promise}"),
                None => "failed".to_owned(),
            };
            *counts.entry((outcome.kubectl, ours)).or_default() += 1;
        }
        for breach in &verdict.breaches {
            println!("  FAULT: {breach}");
        }
        faults += verdict.breaches.len();
    }
    for ((kubectl, ours), count) in counts {
        println!("{count:>4}  kubectl drain: {kubectl:?}. The cycle {ours}");
    }
    ensure!(faults == 0, "{faults} faults: replay a seed with `--from N --seeds 1`");
    Ok(())
}
