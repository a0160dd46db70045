//! `cargo xtask bench`: Cyclops in the lab, beside a careful script and a lower bound.

mod baseline;
mod bound;
mod figures;
mod fleet;
mod hostile;
mod large;
mod numbers;
mod placement;
mod race;
mod specimen;
mod table;
mod world;

use anyhow::Result;
use clap::ValueEnum;
use cyclops_lab::Scoring;

use self::world::World;
use crate::workspace;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The worlds to run. All of them take over an hour, and the large one 22 GiB of memory
    #[arg(value_enum)]
    worlds: Vec<Name>,

    /// Chooses the boot times
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// The sizes of the large and placement worlds, in nodes
    #[arg(long, value_delimiter = ',', default_value = "500,5000", value_parser = clap::value_parser!(u32).range(250..))]
    nodes: Vec<u32>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    Small,
    SmallPacked,
    Medium,
    RealTime,
    Hostile,
    Numbers,
    Placement,
    Large,
}

pub(crate) async fn run(options: &Options) -> Result<()> {
    // The lab shares the cores with what it measures, so it must be optimised too.
    if cfg!(debug_assertions) {
        return Err(workspace::rerun_optimised());
    }
    let operator = workspace::build_operator;
    let all = Name::value_variants();
    for name in if options.worlds.is_empty() { all } else { &options.worlds } {
        let race = async |world| race::run(&operator().await?, &world, options.seed).await;
        let table = match name {
            Name::Small => race(World::small(Scoring::LeastAllocated)).await?,
            Name::SmallPacked => race(World::small(Scoring::MostAllocated)).await?,
            Name::Medium => race(World::medium()).await?,
            Name::RealTime => race(World::real_time()).await?,
            Name::Hostile => hostile::run(&operator().await?, options.seed).await?,
            Name::Numbers => numbers::run(&operator().await?, options.seed).await?,
            Name::Placement => placement::run(&options.nodes, options.seed)?,
            Name::Large => large::run(&operator().await?, &options.nodes, options.seed).await?,
        };
        println!("{table}");
    }
    Ok(())
}
