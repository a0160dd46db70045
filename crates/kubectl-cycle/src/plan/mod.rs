//! `kubectl cycle plan`.

mod cloud;
mod survey;
mod text;

use anyhow::{Result, anyhow};
use cyclops_api::atlassian::v1::CycleNodeRequest;
use cyclops_plan::{
    Settings, Timestamp,
    model::Request,
    preview::{self, Premises, Preview, Times},
};
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;
use serde_json::json;

use crate::{
    cluster::Cluster,
    create,
    flags::{Create, Plan},
    manifest,
    output::{Exit, say},
    request,
};

/// The plan of one request, as it is printed.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Outcome {
    name: String,
    blocked: bool,
    #[serde(flatten)]
    preview: Preview,
    /// Why the cloud was not asked, or not all of it.
    cloud_unchecked: Option<String>,
}

pub(crate) async fn run(cluster: &Cluster, flags: &Plan) -> Result<Exit> {
    let requests = requests(cluster, flags).await?;
    let (mut seen, usual_start) = survey::take(cluster).await?;
    let pod_start = flags.pod_start_time.unwrap_or(usual_start);
    let times = Times {
        boot: flags.boot_time,
        pod_start,
        pod_stop: flags.pod_stop_time.unwrap_or(pod_start),
        shutdown: flags.shutdown_time.unwrap_or(flags.boot_time / 10),
    };
    let settings =
        Settings { disruption_type: flags.cycle_disruption_type.clone(), ..Settings::default() };

    let mut outcomes = Vec::new();
    for (name, request) in requests {
        let (cloud, cloud_unchecked) = if flags.no_cloud {
            (Vec::new(), Some("--no-cloud was given".to_owned()))
        } else {
            cloud::read(&request.groups).await
        };
        let preview = preview::of(
            &mut seen,
            request,
            &Premises { settings: &settings, times, cloud: &cloud, now: Timestamp::now() },
        );
        outcomes.push(Outcome {
            name,
            blocked: preview.findings.iter().any(|it| it.blocks),
            preview,
            cloud_unchecked,
        });
    }
    let blocked = outcomes.iter().any(|outcome| outcome.blocked);
    if flags.output.is_some() {
        let assumptions = json!({
            "bootSeconds": times.boot.as_secs_f64(),
            "podStartSeconds": times.pod_start.as_secs_f64(),
            "podStopSeconds": times.pod_stop.as_secs_f64(),
            "shutdownSeconds": times.shutdown.as_secs_f64(),
        });
        say(format_args!(
            "{:#}",
            json!({ "blocked": blocked, "assumptions": assumptions, "plans": outcomes })
        ))?;
    } else {
        say(outcomes.iter().map(|it| text::of(it, times)).collect::<Vec<_>>().join("\n\n"))?;
    }
    Ok(Exit::of(!blocked))
}

/// Each request under the name that the user knows it by, and as the operator would read it.
async fn requests(cluster: &Cluster, flags: &Plan) -> Result<Vec<(String, Request)>> {
    let mut requests =
        flags.filename.as_deref().map(manifest::read).transpose()?.unwrap_or_default();
    if flags.filename.is_none() {
        let create = Create {
            groups: flags.groups.clone(),
            nodes: flags.nodes.clone(),
            concurrency: flags.concurrency,
            ..Create::default()
        };
        for (group, nodes) in create::read_groups(cluster, &create).await? {
            let name = group.meta.name.clone();
            requests.push(
                request::make(group, &nodes, &create)
                    .map_err(|cause| anyhow!("NodeGroup {name} cannot be cycled: {cause}"))?,
            );
        }
    }
    let read = |mut request: CycleNodeRequest| {
        let name = request.name_any().trim_end_matches('-').to_owned();
        request.metadata.name.get_or_insert("generated".to_owned());
        let spec = &mut request.spec;
        spec.cycle_settings.concurrency = flags.concurrency.or(spec.cycle_settings.concurrency);
        if !flags.nodes.is_empty() {
            spec.node_names = flags.nodes.iter().map(|name| name.trim().to_owned()).collect();
        }
        Ok((name, serde_json::from_value::<DynamicObject>(json!(request))?.into()))
    };
    requests.into_iter().map(read).collect()
}
