//! The Jobs that maintain a node in place, and the templates that they are made from.

use std::fmt;

use cyclops_api::atlassian::v1::{InPlace, keys};
use k8s_openapi::api::{batch::v1 as batch, core::v1 as core};

use super::{Meta, Name, Record, annotation};
use crate::{Timestamp, text};

/// A status has room for this much of a log.
const LONGEST_TAIL: usize = 1024;

/// The reasons for which a kubelet keeps a container waiting until a person acts.
const OBSTACLES: [&str; 6] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Work,
    Reboot,
}

impl Stage {
    pub(crate) const ALL: [Self; 2] = [Self::Work, Self::Reboot];

    /// The name of this stage's PodTemplate, if there is such a stage.
    pub(crate) fn template(self, settings: &InPlace) -> Option<&str> {
        match self {
            Self::Work => settings.work.as_deref(),
            Self::Reboot => settings.reboot.as_deref(),
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Work => "work",
            Self::Reboot => "reboot",
        })
    }
}

/// A PodTemplate of the maintenance namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct JobTemplate {
    pub meta: Meta,
    pub pod: core::PodTemplateSpec,
    /// Whether its Job is an errand: one that runs on another node, as to call a BMC.
    pub is_errand: Result<bool, String>,
}

impl From<core::PodTemplate> for JobTemplate {
    fn from(template: core::PodTemplate) -> Self {
        let pod = template.template.unwrap_or_default();
        let runs_on = |meta| annotation(meta, keys::RUNS_ON);
        let is_errand = match runs_on(&template.metadata)
            .or(pod.metadata.as_ref().and_then(runs_on))
        {
            None | Some("node") => Ok(false),
            Some("other-node") => Ok(true),
            Some(_) => Err(format!("its annotation {} is not node or other-node", keys::RUNS_ON)),
        };
        Self { meta: (&template.metadata).into(), pod, is_errand }
    }
}

impl Record for JobTemplate {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// A Job of the maintenance namespace.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    /// Its name is `namespace/name`.
    pub meta: Meta,
    /// The `namespace/name` of the request, if the Job is ours.
    pub owner: Option<Name>,
    pub boot_id: Name,
    pub is_started: bool,
    pub is_errand: bool,
    pub deleting: bool,
    pub end: Option<JobEnd>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct JobEnd {
    pub at: Timestamp,
    /// What the Job controller says, if the Job has failed.
    pub failure: Option<String>,
}

impl From<batch::Job> for Job {
    fn from(job: batch::Job) -> Self {
        let (stored, meta) = (&job.metadata, Meta::from(&job.metadata));
        let conditions = job.status.and_then(|it| it.conditions).into_iter().flatten();
        let end = conditions.filter(|it| it.status == "True").find_map(|it| {
            let failure = match &*it.type_ {
                "Complete" => None,
                "Failed" => Some(text::clipped(it.message.unwrap_or_default())),
                _ => return None,
            };
            Some(JobEnd { at: it.last_transition_time.map(|it| it.0).unwrap_or_default(), failure })
        });
        let namespace = stored.namespace.as_deref().unwrap_or_default();
        Self {
            meta: Meta { name: format!("{namespace}/{}", meta.name).into(), ..meta },
            owner: annotation(stored, keys::MARKED_BY).map(Name::from),
            boot_id: annotation(stored, keys::BOOT_ID).unwrap_or_default().into(),
            is_started: annotation(stored, keys::STARTED).is_some(),
            is_errand: job.spec.and_then(|it| it.template.spec?.node_name).is_none(),
            deleting: stored.deletion_timestamp.is_some(),
            end,
        }
    }
}

impl Record for Job {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// How the one run of a Job stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Run {
    UnderWay,
    /// Holds what keeps it from starting.
    Stuck(String),
    Succeeded,
    /// Holds the cause, with the end of the log.
    Failed(String),
}

impl Run {
    pub(super) fn of_pod(status: &core::PodStatus) -> Self {
        let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
        let mut named = containers.flatten().filter_map(|it| Some((&it.name, it.state.as_ref()?)));
        let said = |reason: &Option<String>, message: &Option<String>| {
            text::clipped(text::some_of(reason.iter().chain(message), ": "))
        };
        match status.phase.as_deref() {
            Some("Succeeded") => Self::Succeeded,
            Some("Failed") => {
                let exit = named.find_map(|(name, state)| {
                    let end = state.terminated.as_ref().filter(|it| it.exit_code != 0)?;
                    let log =
                        end.message.as_deref().map(|it| format!(". Its log ends: {}", tail(it)));
                    let (code, log) = (end.exit_code, log.unwrap_or_default());
                    Some(format!("container {name} exited with code {code}{log}"))
                });
                Self::Failed(exit.unwrap_or_else(|| said(&status.reason, &status.message)))
            }
            _ => (named.filter_map(|(_, state)| state.waiting.as_ref()))
                .find(|it| it.reason.as_deref().is_some_and(|it| OBSTACLES.contains(&it)))
                .map_or(Self::UnderWay, |it| Self::Stuck(said(&it.reason, &it.message))),
        }
    }
}

fn tail(log: &str) -> String {
    let (cut, kept) = log.split_at(log.ceil_char_boundary(log.len().saturating_sub(LONGEST_TAIL)));
    let lines: Vec<_> = kept.lines().filter(|line| !line.trim().is_empty()).collect();
    format!("{}{}", if cut.is_empty() { "" } else { "…" }, text::one_line(&lines.join(" | ")))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_tells_why_it_cannot_start_or_how_its_log_ends() {
        let ended = |code, log: &str| json!({ "terminated": { "exitCode": code, "message": log } });
        let waiting = |reason| json!({ "waiting": { "reason": reason, "message": "no such tag" } });
        let failed =
            |log: &str| Run::Failed(format!("container a exited with code 2. Its log ends: {log}"));
        for (phase, state, expected) in [
            ("Pending", waiting("ContainerCreating"), Run::UnderWay),
            ("Pending", waiting("ErrImagePull"), Run::Stuck("ErrImagePull: no such tag".into())),
            ("Succeeded", ended(0, ""), Run::Succeeded),
            ("Failed", ended(2, "one\r\n\ntwo\x1b[2J\n"), failed("one | two [2J")),
            ("Failed", ended(2, &"€".repeat(2000)), failed(&format!("…{}", "€".repeat(341)))),
            ("Failed", json!({}), Run::Failed("OutOfcpu".into())),
        ] {
            let containers = json!([{ "name": "a", "state": state }]);
            let status =
                json!({ "phase": phase, "reason": "OutOfcpu", "containerStatuses": containers });
            assert_eq!(Run::of_pod(&from_value(status).unwrap()), expected);
        }
    }
}
