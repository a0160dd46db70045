//! The pods of the Deployments that ask for an overlap.

use super::Snapshot;
use crate::{
    Timestamp,
    model::{Deployment, Pod, TEMPLATE_HASH, Uid},
};

impl Snapshot {
    /// The pod's Deployment, if that asks for an overlap.
    pub(crate) fn overlapping_deployment(&self, pod: &Pod) -> Option<&Deployment> {
        let owner = pod.owner.as_ref().filter(|owner| owner.kind == "ReplicaSet")?;
        let name = owner.name.strip_suffix(pod.labels.get(TEMPLATE_HASH)?)?.strip_suffix('-')?;
        self.deployments.get(&format!("{}/{name}", pod.namespace))
    }

    /// When a Ready pod of a Deployment with an overlap turned Ready. A pod that was Ready before
    /// this process began counts from then.
    pub(crate) fn ready_since(&self, pod: &Pod) -> Timestamp {
        self.turned_ready.get(&pod.meta.uid).copied().unwrap_or(self.started)
    }

    /// With no UID, any pod may have gone. A time in each pod's record would keep the pods of a
    /// workload from sharing their traits.
    pub(super) fn follow_readiness(&mut self, uid: Option<Uid>, now: Timestamp) {
        let Some(uid) = uid else {
            return self.turned_ready.retain(|uid, _| self.pods.get(uid).is_some());
        };
        let pod = self.pods.get(&uid).filter(|pod| pod.is_available());
        if pod.is_some_and(|pod| self.overlapping_deployment(pod).is_some()) {
            self.turned_ready.entry(uid).or_insert(now);
        } else {
            self.turned_ready.remove(&uid);
        }
    }
}
