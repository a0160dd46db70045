//! Builds a request from a NodeGroup and the flags.

use std::collections::BTreeSet;

use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, keys},
    names::check_dns_1035_label,
};
use cyclops_plan::model::NodeGroup;

use crate::flags::Create;

fn prefix(flags: &Create) -> Option<String> {
    flags.name.as_ref().filter(|name| !name.is_empty()).map(|name| name.to_lowercase())
}

/// The request's name, with `xxxxx` for what the API server will generate.
pub(crate) fn name(group: &NodeGroup, flags: &Create) -> String {
    let group = &group.meta.name;
    prefix(flags).map_or(format!("{group}-xxxxx"), |prefix| format!("{prefix}-{group}"))
}

/// Makes a request, or says why the group is skipped. `nodes` are those that its selector matches.
pub(crate) fn make(
    mut group: NodeGroup,
    nodes: &BTreeSet<String>,
    flags: &Create,
) -> Result<CycleNodeRequest, String> {
    let spec = &mut group.object.spec;
    let settings = &mut spec.cycle_settings;
    settings.concurrency = flags.concurrency.filter(|count| *count != -1).or(settings.concurrency);
    let timeout =
        flags.cycling_timeout.clone().filter(|it| it.to_std().is_none_or(|it| !it.is_zero()));
    settings.cycling_timeout = timeout.or(settings.cycling_timeout.take());
    spec.skip_initial_health_checks =
        flags.skip_initial_health_checks.unwrap_or(spec.skip_initial_health_checks);
    spec.skip_pre_termination_checks =
        flags.skip_pre_termination_checks.unwrap_or(spec.skip_pre_termination_checks);

    let name = name(&group, flags);
    check_dns_1035_label(&name).map_err(|error| error.to_string())?;
    let selector = group.cyclable()?;
    if nodes.is_empty() {
        return Err(format!("no node matches its selector {selector}"));
    }
    let named: Vec<_> = flags.nodes.iter().map(|name| name.trim().to_owned()).collect();
    if let Some(stranger) = named.iter().find(|name| !nodes.contains(*name)) {
        return Err(format!("{stranger:?} is not one of its nodes"));
    }

    let mut request = group.object.to_request("cli");
    if let Some(reason) = &flags.override_schedule {
        request
            .metadata
            .annotations
            .get_or_insert_default()
            .insert(keys::OVERRIDE_SCHEDULE.to_owned(), reason.clone());
    }
    request.spec.node_names = named;
    match prefix(flags) {
        Some(prefix) => {
            request.metadata.name = Some(name);
            request.metadata.labels = Some([(keys::REQUEST_NAME_LABEL.to_owned(), prefix)].into());
        }
        None => request.metadata.generate_name = Some(format!("{}-", group.meta.name)),
    }
    Ok(request)
}
