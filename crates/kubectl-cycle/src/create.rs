//! A request for each of the chosen NodeGroups.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cyclops_api::atlassian::v1 as api;
use cyclops_plan::model::NodeGroup;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};

use crate::{
    cluster::{Cluster, FIELD_MANAGER},
    flags::Create,
    output::{Exit, tell},
    request, status,
};

pub(crate) async fn run(cluster: &Cluster, flags: &Create) -> Result<Exit> {
    let requests = Api::namespaced(cluster.client.clone(), &cluster.namespace);
    let params =
        PostParams { dry_run: flags.dry == Some(true), field_manager: Some(FIELD_MANAGER.into()) };
    let verb = if params.dry_run { "[dry mode]" } else { "[applying]" };
    let (mut made, mut failed, mut names) = (0, 0, Vec::new());
    for (group, nodes) in read_groups(cluster, flags).await? {
        let name = request::name(&group, flags);
        match (
            request::make(group, &nodes, flags).map(|it| it.with_namespace(&cluster.namespace)),
            flags.output,
        ) {
            (Err(cause), _) => tell(format_args!("[skipping] {name} {cause}")),
            (Ok(request), Some(format)) => {
                format.print(&request, &name, made == 0)?;
                made += 1;
            }
            (Ok(request), None) => match cluster.call(requests.create(&params, &request)).await {
                Ok(created) => {
                    tell(format_args!(
                        "{verb} {} OK",
                        if params.dry_run { name } else { created.name_any() }
                    ));
                    made += 1;
                    names.push(created.name_any());
                }
                Err(error) => {
                    tell(format_args!("{verb} {name}\n[ failed ] {error:#}"));
                    failed += 1;
                }
            },
        }
    }
    if flags.output.is_none() {
        let done = if params.dry_run { "would be created" } else { "created" };
        tell(format_args!("DONE! {made} {done}, {failed} failed"));
        if let Some(name) = flags.name.as_ref().filter(|_| made > 0 && !params.dry_run) {
            tell(format_args!(
                "To follow them: kubectl get cnr -n {} -l name={}",
                cluster.namespace,
                name.to_lowercase()
            ));
        }
    }
    if flags.wait {
        // A pipeline must not take "nothing was started" for "all is replaced".
        return Ok(Exit::of(
            made > 0 && status::follow(cluster, names).await? == Exit::Success && failed == 0,
        ));
    }
    Ok(Exit::of(failed == 0))
}

/// Reads each group with its nodes. All are read first, so that a mistyped name leaves nothing
/// half done.
pub(crate) async fn read_groups(
    cluster: &Cluster,
    flags: &Create,
) -> Result<Vec<(NodeGroup, BTreeSet<String>)>> {
    let (api, mut groups) = (cluster.untyped::<api::NodeGroup>(), Vec::<NodeGroup>::new());
    for name in &flags.groups {
        if groups.iter().all(|group| *group.meta.name != **name) {
            cyclops_api::names::check_dns_subdomain(name)?;
            groups.push(
                cluster
                    .call(api.get(name))
                    .await
                    .with_context(|| format!("cannot read NodeGroup {name}"))?
                    .into(),
            );
        }
    }
    if flags.groups.is_empty() {
        let params = ListParams {
            label_selector: flags.selector.as_ref().map(ToString::to_string),
            ..ListParams::default()
        };
        groups = cluster
            .list(api, params, |group| Some(group.into()))
            .await
            .context("cannot list NodeGroups")?;
    }

    let mut found = Vec::new();
    for group in groups {
        let mut nodes = Vec::new();
        if let Ok(selector) = &group.selector {
            let (api, params) = (
                Api::<Node>::all(cluster.client.clone()),
                ListParams::default().labels(&selector.to_string()),
            );
            nodes = cluster
                .list(api, params, |node| node.metadata.name)
                .await
                .context("cannot list nodes")?;
        }
        found.push((group, nodes.into_iter().collect()));
    }
    Ok(found)
}
