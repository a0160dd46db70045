//! Failed is final, so a retry is a new request with the old one's cut-off and skips.

use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, CycleNodeRequestPhase, keys},
    kube::ResourceExt,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::model::{Remembered, Request, ValidatedSpec};

const LONGEST_NAME: usize = 63;

/// The request that takes up what `failed` has left, with what it asks for. `others` are all the
/// requests beside it.
pub fn of<'a>(
    failed: &'a Request,
    others: &[Request],
) -> Result<(CycleNodeRequest, &'a ValidatedSpec), String> {
    let name = &*failed.meta.name;
    if failed.status.phase != CycleNodeRequestPhase::Failed {
        return Err(format!("{name} has not failed"));
    }
    let validated = failed.validated.as_ref().map_err(|problem| {
        format!("{name} is invalid, so make a corrected request instead: {problem}")
    })?;
    if let Some(running) =
        others.iter().find(|it| !it.has_ended() && stem(&it.meta.name) == stem(name))
    {
        return Err(format!("{} is a retry of it that has not ended", running.meta.name));
    }

    let name = next_name(name, others);
    let mut request = CycleNodeRequest::new(&name, validated.spec.clone().with_paused(false));
    request.cluster_name.clone_from(&failed.cluster_name);
    let annotations = request.annotations_mut();
    annotations.insert(keys::REASON.to_owned(), format!("retry of {}", failed.meta.name));
    if let Some(cut_off) = failed.cut_off() {
        let (cut_off, run) =
            (Some(Time(cut_off)), failed.is_in_place().then(|| failed.run().clone()));
        let record = Remembered { name: name.clone(), cut_off, outcome: None, run };
        annotations.insert(keys::RECORD.to_owned(), serde_json::json!(record).to_string());
    }
    if !failed.directives.skipped.is_empty() {
        annotations.insert(keys::SKIP_NODES.to_owned(), failed.directives.skipped.join(","));
    }
    Ok((request, validated))
}

/// The name without the suffix of a retry, and short enough to take one.
fn stem(name: &str) -> &str {
    let retried = name.rsplit_once("-retry-").filter(|(_, count)| count.parse::<u32>().is_ok());
    let stem = retried.map_or(name, |(stem, _)| stem);
    stem.split_at(stem.floor_char_boundary(LONGEST_NAME - "-retry-999".len())).0
}

fn next_name(name: &str, others: &[Request]) -> String {
    let prefix = format!("{}-retry-", stem(name));
    let counts =
        others.iter().filter_map(|it| it.meta.name.strip_prefix(&prefix)?.parse::<u32>().ok());
    format!("{prefix}{}", counts.max().unwrap_or(0).saturating_add(1))
}
