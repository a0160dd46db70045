//! A world on real kubelets, with the operator as a pod.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use cyclops_lab::{
    Lab, apps,
    aws::Group,
    judge::{CloudFact, Fact, Timestamp},
    real::{
        RealLab,
        apps::{serving, with_pre_stop},
    },
};

use super::{
    bound::Draws,
    race::Pace,
    table::Table,
    world::{GROUP, World},
};
use crate::e2e::{install_apart, kept_promises, succeeds};

/// Call it inside an enclosure.
pub(super) async fn run(image: &Path, seed: u64) -> Result<Table> {
    let world = World::real_nodes();
    let group = Group { boot_time: world.boot_time.clone(), ..Group::new(GROUP, world.nodes) };
    let mut lab = RealLab::start_real([group], &[], &[image]).await?;
    install_apart(&lab, &[]).await?;
    let manifests = world.apps.iter().enumerate().flat_map(|(index, app)| {
        let name = format!("app-{index}");
        let [workload, _] = serving(with_pre_stop(apps::deployment(&name, app.replicas)));
        [workload, apps::budget(&name, app.max_unavailable)]
    });
    lab.deploy(manifests).await?;
    world.set_times(&mut lab.cloud(), seed);

    let (began, since) = (Instant::now(), Timestamp::now());
    lab.submit(&Lab::request("bench", GROUP, world.concurrency.into())).await?;
    succeeds(&lab, "bench").await?;
    let took = began.elapsed();
    kept_promises(&lab).await?;
    let boots = boots(&lab.history().await, since)?;
    ensure!(boots.len() == world.nodes as usize, "{} replacements were launched", boots.len());
    let spans = boots.into_iter().map(|boot| boot + world.pod_time).collect();
    let draws = Draws { spans, shutdowns: lab.cloud().shutdown_times.clone() };
    let mut table = Table::new(world.title);
    table.begin_column("Cyclops");
    Pace::add_to(&mut table, &[Pace::of(&lab, &world, &draws, took).await]);
    Ok(table)
}

/// How long each launch took until its Node was Ready.
fn boots(history: &[(Timestamp, Fact)], since: Timestamp) -> Result<Vec<Duration>> {
    let (mut launches, mut ready) = (Vec::new(), BTreeMap::new());
    for (at, fact) in history.iter().filter(|(at, _)| *at >= since) {
        match fact {
            Fact::Cloud(CloudFact::Launched { instance, .. }) => launches.push((instance, *at)),
            Fact::Node(node) if node.is_ready => {
                ready.entry(&*node.provider_id).or_insert(*at);
            }
            _ => {}
        }
    }
    let boot = |(instance, launched): (&String, Timestamp)| {
        let ready = ready.get(&**instance).context("a replacement never turned Ready")?;
        Ok(ready.duration_since(launched).unsigned_abs())
    };
    launches.into_iter().map(boot).collect()
}
