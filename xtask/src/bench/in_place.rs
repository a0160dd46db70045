//! The small world's nodes, patched and rebooted.

use std::{path::Path, time::Duration};

use anyhow::Result;
use cyclops_lab::maintenance::{self, FLAGS};

use super::{
    bound::Draws,
    figures,
    race::Pace,
    table::Table,
    world::{GROUP, World},
};

const WORK_TIME: Duration = Duration::from_secs(10);

pub(super) async fn run(binary: &Path, world: &World, seeds: &[u64]) -> Result<Table> {
    let (mut table, mut runs, mut first) = (Table::new(world.title), Vec::new(), None);
    for &seed in seeds {
        eprintln!("{}: Cyclops, seed {seed}", world.title);
        let mut lab = world.start(seed).await?;
        lab.allow_maintenance().await?;
        let (mut rng, (least, most)) =
            (fastrand::Rng::with_seed(seed), world.boot_time.clone().into_inner());
        let draw = |_| least + most.saturating_sub(least).mul_f64(rng.f64());
        let reboots: Vec<_> = (0..world.nodes).map(draw).collect();
        lab.jobs().work_time = WORK_TIME;
        lab.jobs().reboot_times = reboots.clone().into();

        let mut operator = lab.start_operator(binary, &[world.flags, &FLAGS].concat()).await?;
        let request = maintenance::request("bench", GROUP, world.concurrency.into());
        let followed = figures::follow_request(&mut lab, &mut operator, &request, None).await?;
        let figures = figures::measure(&lab, followed).await?;
        // The node's pods stop, and those of its two Jobs and of its DaemonSet start.
        let spans = reboots.iter().map(|reboot| WORK_TIME + *reboot + world.pod_time * 4).collect();
        let draws = Draws { spans, shutdowns: vec![Duration::ZERO; reboots.len()] };
        runs.push(Pace::of(&lab, world, &draws, figures.took).await);
        first.get_or_insert(figures);
    }
    table.begin_column("Cyclops");
    Pace::add_to(&mut table, &runs);
    for (kind, count) in first.iter().flat_map(figures::Figures::api_calls_by_kind) {
        table.cell(&format!("· {kind}"), count.to_string());
    }
    Ok(table)
}
