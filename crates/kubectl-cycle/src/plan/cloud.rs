//! What the cloud says of a request's groups, where it can be asked.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cyclops_cloud_provider::{
    CloudProvider, karpenter,
    registry::{self, Options, Registry},
};
use cyclops_controller::cloud;
use cyclops_plan::{
    Settings, Snapshot, Timestamp,
    model::Request,
    preview::{self, CloudGroup},
    snapshot::Observation,
    task::{Action, CloudRead, Failure, FailureKind, Task},
};
use futures::future::join_all;

use crate::cluster::Cluster;

const DEADLINE: Duration = Duration::from_mins(1);

/// Karpenter is asked in the cluster that the command line names, whatever the environment does.
pub(crate) async fn connect(cluster: &Cluster, groups: &[String]) -> Result<Registry> {
    let providers = groups.iter().map(|name| registry::split(name).0);
    let others: Vec<_> = providers.filter(|name| *name != karpenter::NAME).collect();
    let pools = karpenter::Karpenter::new(cluster.client.clone());
    Ok(Registry::connect(&others, Options::default()).await?.with(karpenter::NAME, Box::new(pools)))
}

/// The cloud's groups, with the reason if something could not be read. A plan is of use anyway.
pub(super) async fn read(
    cluster: &Cluster,
    snapshot: &mut Snapshot,
    request: &Request,
    premises: (&Settings, Timestamp),
) -> (Vec<CloudGroup>, Option<String>) {
    let ask = async {
        let provider = connect(cluster, &request.groups).await?;
        let mut groups = read_groups(&provider, snapshot, request, premises).await?;
        let doubt = note_current(&provider, &mut groups).await.err();
        Ok((groups, doubt.map(|doubt| format!("the images were not compared: {doubt}"))))
    };
    let answer = tokio::time::timeout(DEADLINE, ask).await;
    let answer = answer.context("the cloud did not answer in time");
    answer.flatten().unwrap_or_else(|error| (Vec::new(), Some(format!("{error:#}"))))
}

/// Also puts into the snapshot all that the operator would ask before it touched a node.
pub(crate) async fn read_groups(
    provider: &impl CloudProvider,
    snapshot: &mut Snapshot,
    request: &Request,
    (settings, now): (&Settings, Timestamp),
) -> Result<Vec<CloudGroup>> {
    let read = CloudRead::Groups { names: request.groups.clone(), since: now };
    let read = cloud::read(provider, &read).await.map_err(|failure| anyhow!(failure.message))?;
    let groups = match &read {
        Observation::Groups { groups, .. } => {
            groups.iter().map(|(name, it)| CloudGroup::of(name, it)).collect()
        }
        _ => Vec::new(),
    };
    snapshot.observe(read, now);
    loop {
        let tasks = preview::inquiries(snapshot, request.clone(), settings, now);
        if tasks.is_empty() {
            return Ok(groups);
        }
        let answers = join_all(tasks.iter().map(|task| answer(provider, task))).await;
        for (task, answer) in tasks.iter().zip(answers) {
            // Whatever the cause of a failure, nothing is asked twice.
            let outcome = answer.map(|answer| snapshot.observe(answer, now));
            let outcome = outcome.map_err(|it| (0, Failure::new(FailureKind::Refused, it.message)));
            snapshot.finish(task, outcome, now);
        }
    }
}

async fn answer(provider: &impl CloudProvider, task: &Task) -> Result<Observation, Failure> {
    match &task.actions[..] {
        [Action::Read(read)] => cloud::read(provider, read).await,
        _ => Err(Failure::new(FailureKind::Refused, "a plan only reads")),
    }
}

async fn note_current(provider: &impl CloudProvider, groups: &mut [CloudGroup]) -> Result<()> {
    let names: Vec<_> = groups.iter().map(|group| group.name.clone()).collect();
    let drift = provider.drift(&names).await?;
    if let Some(doubt) = drift.doubts.first() {
        anyhow::bail!("{doubt}");
    }
    for group in groups {
        let members = group.members.iter().filter(|id| !drift.outdated.contains_key(*id));
        group.current = members.cloned().collect();
    }
    Ok(())
}
