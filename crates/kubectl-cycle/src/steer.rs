//! `pause`, `resume`, `cancel` and `skip`. Each sets an annotation, which a GitOps tool that puts the
//! spec back leaves alone.

use anyhow::{Context, Result, bail, ensure};
use cyclops_api::atlassian::v1::{CycleNodeRequest, keys};
use cyclops_plan::{json::JsonExt, model::Request};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, FIELD_MANAGER},
    flags::Which,
    output::{Exit, say, tell},
};

const TRIES: usize = 10;

pub(crate) async fn pause(cluster: &Cluster, which: &Which) -> Result<Exit> {
    steer(cluster, which, "paused: the nodes that are being drained will finish", |_| {
        Ok(json!({ keys::PAUSED: "true" }))
    })
    .await
}

pub(crate) async fn resume(
    cluster: &Cluster,
    which: &Which,
    override_schedule: Option<&str>,
) -> Result<Exit> {
    steer(cluster, which, "resumed", |request| {
        ensure!(
            !request.validated.as_ref().is_ok_and(|validated| validated.spec.paused),
            "its spec has paused: true. Change that where the spec is kept"
        );
        let mut annotations = json!({ keys::PAUSED: null });
        if let Some(reason) = override_schedule {
            *annotations.field(keys::OVERRIDE_SCHEDULE) = reason.into();
        }
        Ok(annotations)
    })
    .await
}

pub(crate) async fn cancel(cluster: &Cluster, which: &Which) -> Result<Exit> {
    steer(cluster, which, "cancelled: the nodes in flight will be rolled back", |_| {
        Ok(json!({ keys::CANCELLED: "true" }))
    })
    .await
}

/// One request that cannot be steered stops no other.
async fn steer(
    cluster: &Cluster,
    which: &Which,
    done: &str,
    annotations: impl Fn(&Request) -> Result<Value>,
) -> Result<Exit> {
    let mut names = which.names.clone();
    if which.all {
        let unfinished = cluster.requests().await?.into_iter().filter(|it| !it.has_ended());
        names.extend(unfinished.map(|request| request.meta.name.to_string()));
    }
    if names.is_empty() {
        tell(format_args!("Every request in the namespace {} has ended.", cluster.namespace));
    }
    let mut exit = Exit::Success;
    for name in names {
        match annotate(cluster, &name, &annotations).await {
            Ok(()) => say(format_args!("{name} {done}"))?,
            Err(error) => {
                tell(format_args!("error: {name}: {error:#}"));
                exit = Exit::Failure;
            }
        }
    }
    Ok(exit)
}

async fn annotate(
    cluster: &Cluster,
    name: &str,
    annotations: impl Fn(&Request) -> Result<Value>,
) -> Result<()> {
    let (api, params) = (
        cluster.served::<CycleNodeRequest>(),
        PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() },
    );
    for _ in 0..TRIES {
        let request = cluster.request(name).await?;
        ensure!(!request.has_ended(), "it has ended, as {}", request.status.phase);
        // Of two people who skip a node at once, neither may undo the other.
        let metadata = json!({ "resourceVersion": request.meta.version.to_string(), "annotations": annotations(&request)? });
        let write = async {
            match api.patch(name, &params, &Patch::Merge(json!({ "metadata": metadata }))).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
                written => written.map(|_| true),
            }
        };
        if cluster.call(write).await? {
            return Ok(());
        }
    }
    bail!("it kept changing: try again")
}

pub(crate) async fn skip(cluster: &Cluster, node: &str, only: Option<&str>) -> Result<Exit> {
    let requests = match only {
        Some(name) => vec![cluster.request(name).await?],
        None => cluster.requests().await?,
    };
    let mut names = Vec::new();
    for request in requests.iter().filter(|it| !it.has_ended()) {
        let Ok(validated) = &request.validated else { continue };
        let targets = cluster.targets_of(request, validated).await?;
        // In place, a node that is down holds the others whether or not it is a target.
        if targets.iter().any(|target| *target.meta.name == *node)
            || (request.is_in_place() && cluster.is_selected(node, validated).await?)
        {
            let cycles = cluster.cycles_of(request).await?;
            let is_too_late =
                cycles.iter().any(|it| it.spec.node_name == node && it.is_committed());
            ensure!(
                !is_too_late,
                "it is too late: request {} is {} {node}",
                request.meta.name,
                if request.is_in_place() { "maintaining" } else { "terminating" }
            );
            names.push(request.meta.name.to_string());
        }
    }
    names.first().with_context(|| {
        format!(
            "no unfinished request in the namespace {} would replace a node named {node}",
            cluster.namespace
        )
    })?;
    let which = Which { names, all: false };
    steer(cluster, &which, &format!("skips {node}"), |request| Ok(skipping(request, node))).await
}

pub(crate) async fn add_skip(cluster: &Cluster, name: &str, node: &str) -> Result<()> {
    let annotated = annotate(cluster, name, |request| Ok(skipping(request, node))).await;
    annotated.with_context(|| format!("cannot have request {name} skip {node}"))
}

fn skipping(request: &Request, node: &str) -> Value {
    let others = request.directives.skipped.iter().map(String::as_str).filter(|it| *it != node);
    json!({ keys::SKIP_NODES: others.chain([node]).collect::<Vec<_>>().join(",") })
}
