//! `kubectl cycle plan`.

pub(crate) mod cloud;
pub(crate) mod survey;
mod text;

use anyhow::{Context, Result, anyhow, ensure};
use cyclops_api::{
    Selector,
    atlassian::v1::{CycleMethod, CycleNodeRequest, CycleNodeRequestSpec, CycleSettings},
};
use cyclops_plan::{
    Settings, Timestamp,
    model::Request,
    preview::{self, Premises, Preview, Times},
};
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;
use serde_json::json;

use self::survey::Survey;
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
    in_place: bool,
    #[serde(flatten)]
    preview: Preview,
    /// Why the cloud was not asked, or not all of it.
    cloud_unchecked: Option<String>,
    /// Why something that would sharpen the plan was not read.
    unchecked: Vec<String>,
}

pub(crate) async fn run(cluster: &Cluster, flags: &Plan) -> Result<Exit> {
    let requests = requests(cluster, flags).await?;
    let Survey { mut snapshot, surroundings, usual_start, unchecked } =
        survey::take(cluster).await?;
    if let Some(namespace) = &flags.maintenance_namespace {
        snapshot = survey::with_templates(cluster, snapshot, namespace).await?;
    }
    let pod_start = flags.pod_start_time.unwrap_or(usual_start);
    let times = Times {
        boot: flags.boot_time,
        pod_start,
        pod_stop: flags.pod_stop_time.unwrap_or(pod_start),
        shutdown: flags.shutdown_time.unwrap_or(flags.boot_time / 10),
        work: flags.work_time,
    };
    let settings = Settings {
        disruption_type: flags.cycle_disruption_type.clone(),
        load_balancer_delay: flags.load_balancer_delay,
        unread_load_balancer_delay: Settings::UNREAD_LOAD_BALANCER_DELAY,
        maintenance_namespace: flags.maintenance_namespace.clone(),
        ..Settings::default()
    };

    let mut outcomes = Vec::new();
    for (name, request) in requests {
        let now = Timestamp::now();
        let in_place = request.is_in_place();
        let templates = (in_place && flags.maintenance_namespace.is_none())
            .then(|| "the PodTemplates: --maintenance-namespace was not given".to_owned());
        let (cloud, cloud_unchecked) = if in_place {
            (Vec::new(), None)
        } else if flags.no_cloud {
            (Vec::new(), Some("--no-cloud was given".to_owned()))
        } else if flags.node_selector.is_some() {
            (Vec::new(), Some("--node-selector names no group".to_owned()))
        } else {
            cloud::read(cluster, &mut snapshot, &request, (&settings, now)).await
        };
        let preview = preview::of(
            &mut snapshot,
            request,
            &Premises {
                settings: &settings,
                times,
                cloud: &cloud,
                surroundings: &surroundings,
                now,
            },
        );
        outcomes.push(Outcome {
            name,
            blocked: preview.findings.iter().any(|it| it.blocks),
            unchecked: [&unchecked[..], &preview.unchecked, templates.as_slice()].concat(),
            in_place,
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
            "workSeconds": times.work.as_secs_f64(),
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

/// A request with default settings, which names a group only because each must.
fn request_for(selector: &Selector) -> Result<CycleNodeRequest> {
    ensure!(!selector.is_empty(), "--node-selector is empty: for every node, use kubernetes.io/os");
    let selector = selector.to_label_selector().context("--node-selector cannot use < or >")?;
    let spec = CycleNodeRequestSpec::default()
        .with_node_group_name("(none)")
        .with_selector(selector)
        .with_cycle_settings(CycleSettings::new(CycleMethod::Drain).with_concurrency(1));
    Ok(CycleNodeRequest::new("nodes", spec))
}

/// Each request under the name that the user knows it by, and as the operator would read it.
async fn requests(cluster: &Cluster, flags: &Plan) -> Result<Vec<(String, Request)>> {
    let mut requests =
        flags.filename.as_deref().map(manifest::read).transpose()?.unwrap_or_default();
    requests.extend(flags.node_selector.as_ref().map(request_for).transpose()?);
    if !flags.groups.is_empty() {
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
        let name = match &flags.node_selector {
            Some(selector) => format!("the nodes with {selector}"),
            None => request.name_any().trim_end_matches('-').to_owned(),
        };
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
