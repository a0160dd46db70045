//! Reboots of real machines. A machine shares its kernel with the host, so none may reboot itself:
//! its Job leaves a file on its disk, and the lab cuts and restores its power.

use std::{fs, time::Duration};

use tokio::time::sleep;

use super::{RealLab, RealMachines};
use crate::{Machines, aws::Instance, judge::Act, lock, recorder::Recorder};

/// The file, on a machine, by which a Job asks for its reboot.
pub const ASK_FOR_REBOOT: &str = "/var/lib/lab-reboot";

/// The file by which a Job says that it has done its work.
pub const REPORT_WORK: &str = "/var/lib/lab-work";

const POLL: Duration = Duration::from_millis(50);

impl RealLab {
    /// From now on, a machine that asks is without power for this long, and then boots again.
    pub fn serve_reboots(&mut self, downtime: Duration) {
        let instances: Vec<_> = self.cloud().instances.values().cloned().collect();
        for instance in instances {
            let serve =
                self.machines.clone().serve_reboots(instance, downtime, self.recorder.clone());
            self.tasks().spawn(serve);
        }
    }
}

impl RealMachines {
    async fn serve_reboots(self, instance: Instance, downtime: Duration, recorder: Recorder) {
        let node = instance.node_name();
        let take = |file: &str| {
            fs::remove_file(self.folder.join(&node).join(file.trim_start_matches("/var/"))).is_ok()
        };
        loop {
            if take(REPORT_WORK) {
                recorder.clone().note_act(self.client.clone(), &node, Act::Work).await;
            }
            if take(ASK_FOR_REBOOT) {
                recorder.clone().note_act(self.client.clone(), &node, Act::Reboot).await;
                self.cut_power(&node).await;
                sleep(downtime).await;
                if let Err(error) = self.power_on(&instance).await {
                    *lock(&self.failure) = Some(error);
                }
            }
            sleep(POLL).await;
        }
    }
}
