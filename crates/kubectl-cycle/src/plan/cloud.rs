//! What the cloud says of a request's groups, where it can be asked.

use std::time::Duration;

use anyhow::{Context, Result};
use cyclops_cloud_provider::{
    CloudProvider, Drift, Group,
    registry::{self, Options, Registry},
};
use cyclops_plan::preview::CloudGroup;

const DEADLINE: Duration = Duration::from_secs(30);

/// The cloud's groups, with the reason if something could not be read. A plan is of use anyway.
pub(super) async fn read(names: &[String]) -> (Vec<CloudGroup>, Option<String>) {
    let answer = tokio::time::timeout(DEADLINE, ask(names))
        .await
        .context("the cloud did not answer in time");
    answer.flatten().unwrap_or_else(|error| (Vec::new(), Some(format!("{error:#}"))))
}

async fn ask(names: &[String]) -> Result<(Vec<CloudGroup>, Option<String>)> {
    let providers: Vec<_> = names.iter().map(|name| registry::split(name).0).collect();
    let cloud = Registry::connect(&providers, Options::default()).await?;
    let (groups, drift) = (cloud.groups(names).await?, cloud.drift(names).await);
    let doubt = drift
        .as_ref()
        .map_or_else(|error| Some(error.to_string()), |it| it.doubts.first().cloned());
    let drift = drift.ok().filter(|_| doubt.is_none());
    let describe = |name: &String| CloudGroup {
        resizes_only: !cloud.capabilities(name).can_detach,
        ..describe(name, groups.iter().find(|it| it.name == *name), drift.as_ref())
    };
    Ok((
        names.iter().map(describe).collect(),
        doubt.map(|doubt| format!("the images were not compared: {doubt}")),
    ))
}

fn describe(name: &str, group: Option<&Group>, drift: Option<&Drift>) -> CloudGroup {
    let members =
        group.iter().flat_map(|group| &group.members).map(|member| member.provider_id.clone());
    CloudGroup {
        name: name.to_owned(),
        obstacle: group
            .map_or(Some("this account and region have no such group".to_owned()), |it| {
                it.obstacle.clone()
            }),
        is_at_maximum: group.is_some_and(|it| it.size >= it.max_size),
        resizes_only: false,
        most_awaiting: group.and_then(|it| it.max_awaiting_replacement?.try_into().ok()),
        current: members
            .filter(|id| drift.is_some_and(|drift| !drift.outdated.contains_key(id)))
            .collect(),
    }
}
