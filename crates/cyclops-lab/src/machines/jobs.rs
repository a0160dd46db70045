//! What the pods of maintenance Jobs do on a simulated machine. No command of theirs is run.

use std::{collections::VecDeque, time::Duration};

use cyclops_api::atlassian::v1::keys;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::SimulatedMachines;
use crate::{judge::Act, lock, recorder::Recorder};

/// No registry has this image.
pub const MISSING_IMAGE: &str = "missing";

/// How Jobs behave.
#[derive(Default)]
pub struct JobScript {
    pub work_time: Duration,
    /// How long each of the next reboots takes. Later ones take a second.
    pub reboot_times: VecDeque<Duration>,
    /// The node whose work fails, and the end of that log.
    pub failure: Option<(String, String)>,
}

pub(super) fn act_of(pod: &Pod) -> Option<Act> {
    let stage = pod.labels().get(keys::MAINTENANCE)?;
    Some(if stage == "work" { Act::Work } else { Act::Reboot })
}

fn variable(container: &Container, name: &str) -> String {
    let variable = container.env.iter().flatten().find(|it| it.name == name);
    variable.and_then(|it| it.value.clone()).unwrap_or_default()
}

impl SimulatedMachines {
    pub(super) async fn run_job(self, pod: Pod, act: Act, recorder: Recorder) {
        let Some(container) = pod.spec.as_ref().and_then(|it| it.containers.first()) else {
            return;
        };
        let node = variable(container, "CYCLOPS_NODE_NAME");
        let report = async |phase: &str, state: Value| {
            let containers = super::container_statuses(&pod, &state);
            self.patch_status(&pod, json!({ "phase": phase, "containerStatuses": containers }))
                .await;
        };
        sleep(self.times.start).await;
        if container.image.as_deref() == Some(MISSING_IMAGE) {
            let waiting = json!({ "reason": "ImagePullBackOff", "message": "image not found" });
            return report("Pending", json!({ "waiting": waiting })).await;
        }
        recorder.clone().note_act(self.client.clone(), &node, act).await;
        if act == Act::Reboot {
            // The machine is gone before its kubelet has reported anything of this pod.
            self.reboot(&node).await;
            return report("Failed", json!({ "terminated": { "exitCode": 255 } })).await;
        }
        let (time, failure) = {
            let script = lock(&self.jobs);
            (script.work_time, script.failure.clone().filter(|it| it.0 == node))
        };
        tokio::join!(report("Running", json!({ "running": {} })), sleep(time));
        match failure {
            Some((_, log)) => {
                report("Failed", json!({ "terminated": { "exitCode": 1, "message": log } })).await
            }
            None => report("Succeeded", json!({ "terminated": { "exitCode": 0 } })).await,
        }
    }

    /// The node stays Ready meanwhile, as one does that is back before it is missed.
    async fn reboot(&self, node: &str) {
        lock(&self.alive).remove(node);
        let time = lock(&self.jobs).reboot_times.pop_front();
        sleep(time.unwrap_or(Duration::from_secs(1))).await;
        self.boot(node).await;
    }
}
