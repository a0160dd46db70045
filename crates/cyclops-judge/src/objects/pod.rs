use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{Controller, Meta};
use crate::Name;

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about a pod")]
pub struct Pod {
    pub meta: Meta,
    pub node: Option<Name>,
    pub is_ready: bool,
    pub(crate) is_pending: bool,
    pub(crate) has_finished: bool,
    pub(crate) has_claims: bool,
    /// The pod's containers are restarted whenever they end.
    pub(crate) is_service: bool,
    /// The scheduler has found no node for it.
    pub(crate) is_unschedulable: bool,
    pub(crate) node_selector: Box<[(String, String)]>,
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let (spec, status) = (pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        let mut conditions = status.conditions.iter().flatten();
        let mut volumes = spec.volumes.iter().flatten();
        Self {
            meta: pod.metadata.into(),
            node: spec.node_name.map(Name::from),
            is_unschedulable: conditions
                .clone()
                .any(|it| it.status == "False" && it.reason.as_deref() == Some("Unschedulable")),
            node_selector: spec.node_selector.into_iter().flatten().collect(),
            is_ready: conditions.any(|it| it.type_ == "Ready" && it.status == "True"),
            is_pending: status.phase.as_deref() == Some("Pending"),
            has_finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            has_claims: volumes
                .any(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some()),
            is_service: matches!(spec.restart_policy.as_deref(), None | Some("Always")),
        }
    }
}

impl Pod {
    pub(crate) fn is_available(&self) -> bool {
        self.is_ready && self.meta.deleted.is_none()
    }

    /// Whether `kubectl drain --ignore-daemonsets` leaves it.
    pub fn belongs_to_node(&self) -> bool {
        self.meta.annotations.has("kubernetes.io/config.mirror")
            || self.owner().is_some_and(|owner| owner.kind == "DaemonSet")
    }

    /// The UID of the ReplicaSet that an overlap has taken it out of.
    pub(crate) fn released_from(&self) -> Option<&str> {
        self.meta.annotations.get("cyclops.atlassian.com/released-from")?.split(' ').next()
    }

    /// A released pod keeps its reference until its ReplicaSet has noticed.
    pub(crate) fn owner(&self) -> Option<&Controller> {
        self.meta.controller.as_ref().filter(|_| self.released_from().is_none())
    }

    pub(crate) fn is_owned_by(&self, uid: &str) -> bool {
        self.owner().is_some_and(|owner| owner.uid == uid)
    }
}

#[derive(Clone, Debug)]
pub struct Deployment {
    pub meta: Meta,
    /// The Deployment has one replica, asks for an overlap, and its strategy allows a second pod.
    pub(crate) is_owed_overlap: bool,
}

impl From<apps::Deployment> for Deployment {
    fn from(deployment: apps::Deployment) -> Self {
        let (meta, spec) = (Meta::from(deployment.metadata), deployment.spec.unwrap_or_default());
        let template = Meta::from(spec.template.metadata.unwrap_or_default());
        let asks = |it: &Meta| it.annotations.get("cyclops.atlassian.com/overlap") == Some("true");
        let strategy = spec.strategy.unwrap_or_default();
        let no_surge = [IntOrString::Int(0), IntOrString::String("0%".to_owned())];
        let surge = strategy.rolling_update.and_then(|it| it.max_surge);
        let is_owed_overlap = (asks(&meta) || asks(&template))
            && matches!(spec.replicas, None | Some(1))
            && strategy.type_.as_deref() != Some("Recreate")
            && surge.is_none_or(|surge| !no_surge.contains(&surge));
        Self { meta, is_owed_overlap }
    }
}
