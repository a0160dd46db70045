use std::{
    collections::BTreeMap,
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use cyclops_api::{GoDuration, atlassian::v1::keys};
use k8s_openapi::api::core::v1 as core;

use super::{
    Constraints, Labels, Meta, Name, PodMeta, PodTerm, Release, Run, annotation, name,
    release::ARGO_OPTIONS, volume::claim_key,
};
use crate::{Settings, Timestamp, text, time::TimeExt};

/// The API server does not limit the parts of an owner reference, and they go into our statuses.
const LONGEST_NAME: usize = 253;

const LONGEST_QUOTE: usize = 1024;

/// The priority of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// A kubelet removes a pod within seconds of its end. One that stays for this long past its grace
/// period is kept by a finalizer, or has a kubelet that has just died.
const REMOVED_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub meta: PodMeta,
    pub node: Option<Name>,
    pub traits: Arc<PodTraits>,
}

/// All but a pod's identity and place. The running pods of a workload mostly share one copy.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about a pod")]
pub struct PodTraits {
    pub namespace: Name,
    /// Why the record has only a part of the pod. Nothing is written to such a pod.
    pub unreadable: Option<Name>,
    pub labels: Labels,
    pub owner: Option<Arc<Owner>>,
    pub phase: PodPhase,
    pub residence: Residence,
    pub ready: bool,
    /// The end of the pod's grace period, once it is being deleted.
    pub deletion_deadline: Option<Timestamp>,
    /// The pod asks the Wait method to wait for it.
    pub protected: bool,
    /// Until when the pod asks Karpenter to leave its node alone.
    pub undisruptable_until: Option<Timestamp>,
    pub critical: bool,
    pub drain_order: i32,
    /// Since when the pod's Ready condition has been false.
    pub unready_since: Option<Timestamp>,
    pub removal: Removal,
    /// The first of the pod's finalizers.
    pub finalizer: Option<Name>,
    /// The keys of the pod's claims.
    pub claims: Box<[Name]>,
    pub constraints: Arc<Constraints>,
    /// What the scheduler says, while it finds no node for the pod.
    pub unschedulable: Option<Name>,
    /// The pod's owner allows its eviction when no node could take it.
    pub may_be_unschedulable: bool,
    /// The pod has options for Argo CD.
    pub has_argo_options: bool,
    /// The pod keeps files on its node, by a hostPath volume that it can write to.
    pub writes_to_host: bool,
    pub release: Option<Box<Release>>,
    pub has_empty_dir: bool,
    pub has_pre_stop: bool,
    /// The pod's containers are not restarted once they have done their work.
    pub runs_to_completion: bool,
    /// How the pod stands, if it has the label of a maintenance Job. Anyone may set that.
    pub run: Option<Box<Run>>,
}

impl PodTraits {
    /// Whether a term of this pod's affinity or anti-affinity selects the other pod.
    pub(crate) fn selects(&self, term: &PodTerm, other: &Self) -> bool {
        term.selects(&self.namespace, &other.namespace, &other.labels)
    }

    /// Whether this pod's affinity is to the other pod.
    pub(crate) fn follows(&self, other: &Self) -> bool {
        self.constraints.affinity.iter().all(|term| self.selects(term, other))
    }
}

/// Whether a pod may be deleted in spite of its budget, once it has been unready for too long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Removal {
    #[default]
    IfStateless,
    Allowed,
    Never,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Finished,
}

/// Whether a pod belongs to its node, and so stays through a drain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Residence {
    #[default]
    Movable,
    Daemon,
    Mirror,
}

/// A pod's controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub uid: Name,
    pub kind: String,
    pub name: String,
    /// The owner is not of the API group `apps`, so we do not know how many pods it wants.
    pub is_custom: bool,
}

impl Deref for Pod {
    type Target = PodTraits;

    fn deref(&self) -> &PodTraits {
        &self.traits
    }
}

impl DerefMut for Pod {
    fn deref_mut(&mut self) -> &mut PodTraits {
        Arc::make_mut(&mut self.traits)
    }
}

impl Pod {
    pub fn is_terminating(&self) -> bool {
        self.deletion_deadline.is_some()
    }

    pub fn is_available(&self) -> bool {
        self.ready && !self.is_terminating()
    }

    /// Whether the pod tolerates the taint for good, and not only for some seconds.
    pub(crate) fn tolerates(&self, taint: &core::Taint) -> bool {
        self.constraints.tolerations.iter().any(|it| !it.expires && it.tolerates(taint))
    }

    /// The scheduler's own words, if it finds no node for the pod.
    pub(crate) fn quote_scheduler(&self) -> Option<String> {
        let said = self.unschedulable.as_ref().filter(|_| self.node.is_none())?;
        Some(format!("pod {self} is Pending, and the scheduler says: {said}"))
    }

    pub(crate) fn is_of_maintenance(&self, settings: &Settings) -> bool {
        self.run.is_some() && settings.maintenance_namespace.as_deref() == Some(&self.namespace)
    }

    /// Whether its owner wants a number of pods that we cannot read. A pod that runs to completion, as
    /// of a workflow, may never be made again, so it is not waited for.
    pub(crate) fn has_unknown_scale(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.is_custom) && !self.runs_to_completion
    }

    /// Whether any other pod of its kind would do as well.
    pub(crate) fn is_stateless(&self) -> bool {
        self.claims.is_empty()
            && self.owner.as_ref().is_none_or(|owner| matches!(&*owner.kind, "ReplicaSet" | "Job"))
    }

    /// Whether a placement counts the pod. One that is shutting down is taken to have left.
    pub(crate) fn takes_room(&self) -> bool {
        self.phase != PodPhase::Finished && !self.is_terminating()
    }

    /// Whether a drain must move it.
    pub fn must_leave(&self) -> bool {
        self.residence == Residence::Movable && self.phase != PodPhase::Finished
    }

    /// Whether the pod still keeps its node's instance from being terminated.
    pub fn holds_node(&self, reachable: bool, now: Timestamp) -> bool {
        now < self.holds_node_until(reachable)
    }

    /// When the node's instance may be terminated, if the pod does not change before then.
    pub(crate) fn holds_node_until(&self, reachable: bool) -> Timestamp {
        match (self.phase, self.deletion_deadline) {
            _ if self.residence != Residence::Movable => Timestamp::MIN,
            // Only its kubelet removes an evicted pod, and a StatefulSet makes no other until then.
            (PodPhase::Finished, Some(deadline)) if reachable => deadline.plus(REMOVED_WITHIN),
            (PodPhase::Finished, _) => Timestamp::MIN,
            // Only a kubelet can confirm that a pod has stopped. With none to be reached, the end of
            // its grace period is as much as can be had, and the termination makes it certain.
            (_, Some(deadline)) if !reachable => deadline,
            _ => Timestamp::MAX,
        }
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.meta.name)
    }
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let (meta, spec, status) =
            (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        let release = Release::read(&meta).map(Box::new);
        let controller = super::controller(&meta).filter(|_| release.is_none());
        let is_mirror = annotation(&meta, "kubernetes.io/config.mirror").is_some()
            || annotation(&meta, "kubernetes.io/config.source") == Some("file");
        let namespace = name(meta.namespace.as_ref());
        let readiness =
            status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        let claim_of = |volume: &core::Volume| match &volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name.clone()),
            None => volume
                .ephemeral
                .as_ref()
                .and_then(|_| Some(format!("{}-{}", meta.name.as_ref()?, volume.name))),
        };
        let claims = spec.volumes.iter().flatten().filter_map(claim_of);
        let labels = meta.labels.iter().flatten().collect();
        let mut constraints = Constraints::read(&spec, &labels);
        // Each pod of a DaemonSet names its own node, which would keep them from sharing.
        if controller.is_some_and(|owner| owner.kind == "DaemonSet") {
            constraints.node_affinity = None;
        }
        let identity = Meta::from(&meta);
        let traits = PodTraits {
            unreadable: identity.unreadable.clone(),
            claims: claims.map(|claim| claim_key(&namespace, &claim)).collect(),
            namespace,
            constraints: constraints.into(),
            unschedulable: unschedulable(&status),
            may_be_unschedulable: annotation(&meta, keys::ALLOW_UNSCHEDULABLE) == Some("true"),
            has_argo_options: ARGO_OPTIONS.iter().any(|(key, _)| annotation(&meta, key).is_some()),
            writes_to_host: writes_to_host(&spec),
            has_pre_stop: has_pre_stop(&spec),
            undisruptable_until: annotation(&meta, keys::KARPENTER_DO_NOT_DISRUPT)
                .and_then(|value| undisruptable_until(value, &status)),
            runs_to_completion: spec.restart_policy.as_deref().is_some_and(|it| it != "Always"),
            has_empty_dir: spec.volumes.iter().flatten().any(|it| it.empty_dir.is_some()),
            release,
            run: super::label(&meta, keys::MAINTENANCE).map(|_| Run::of_pod(&status).into()),
            unready_since: readiness
                .filter(|ready| ready.status == "False")
                .and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)),
            removal: match annotation(&meta, keys::UNHEALTHY_POD_TERMINATION) {
                None => Removal::IfStateless,
                Some("allow") => Removal::Allowed,
                // A misspelt "never" must not be taken for consent.
                Some(_) => Removal::Never,
            },
            finalizer: meta.finalizers.iter().flatten().next().map(Name::from),

            owner: controller.map(|owner| {
                Arc::new(Owner {
                    uid: text::clipped_to(&owner.uid, LONGEST_NAME).into(),
                    kind: text::clipped_to(&owner.kind, LONGEST_NAME),
                    name: text::clipped_to(&owner.name, LONGEST_NAME),
                    is_custom: !owner.api_version.starts_with("apps/"),
                })
            }),
            phase: match status.phase.as_deref() {
                Some("Succeeded" | "Failed") => PodPhase::Finished,
                Some("Pending") | None => PodPhase::Pending,
                Some(_) => PodPhase::Running,
            },
            residence: match controller {
                _ if is_mirror => Residence::Mirror,
                Some(owner) if owner.kind == "DaemonSet" => Residence::Daemon,
                _ => Residence::Movable,
            },
            ready: readiness.is_some_and(|ready| ready.status == "True"),
            deletion_deadline: meta.deletion_timestamp.as_ref().map(|time| time.0),
            protected: annotation(&meta, keys::DO_NOT_DISRUPT) == Some("true"),
            critical: spec.priority.is_some_and(|priority| priority >= CRITICAL_PRIORITY),
            drain_order: annotation(&meta, keys::DRAIN_ORDER)
                .and_then(|order| order.trim().parse().ok())
                .unwrap_or(0),
            labels,
        };
        let node = spec.node_name.filter(|node| !node.is_empty()).map(Name::from);
        let meta = PodMeta::from(identity).started_at(started(&status));
        Self { meta, node, traits: Arc::new(traits) }
    }
}

fn started(status: &core::PodStatus) -> Option<Timestamp> {
    let containers = status.container_statuses.iter().flatten().filter_map(|it| it.state.as_ref());
    containers.filter_map(|it| Some(it.running.as_ref()?.started_at.as_ref()?.0)).min()
}

fn unschedulable(status: &core::PodStatus) -> Option<Name> {
    let scheduled = status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled")?;
    let message = scheduled.message.as_deref().unwrap_or_default();
    (scheduled.status == "False" && scheduled.reason.as_deref() == Some("Unschedulable"))
        .then(|| text::clipped_to(message, LONGEST_QUOTE).into())
}

/// As Karpenter reads it: a value that is neither `true` nor a positive duration protects nothing.
fn undisruptable_until(value: &str, status: &core::PodStatus) -> Option<Timestamp> {
    if value == "true" {
        return Some(Timestamp::MAX);
    }
    let lasts = value.parse::<GoDuration>().ok()?.positive()?;
    Some(status.start_time.as_ref().map_or(Timestamp::MAX, |start| start.0.plus(lasts)))
}

fn has_pre_stop(spec: &core::PodSpec) -> bool {
    spec.containers.iter().filter_map(|it| it.lifecycle.as_ref()).any(|it| it.pre_stop.is_some())
}

fn writes_to_host(spec: &core::PodSpec) -> bool {
    let mut is_writable = BTreeMap::new();
    for mount in spec.containers.iter().flat_map(|it| it.volume_mounts.iter().flatten()) {
        *is_writable.entry(&mount.name).or_default() |= mount.read_only != Some(true);
    }
    let mut paths = spec.volumes.iter().flatten().filter(|volume| volume.host_path.is_some());
    paths.any(|volume| is_writable.get(&volume.name).copied().unwrap_or(true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn do_not_disrupt_is_true_or_a_duration_from_the_pods_start() {
        let start = Timestamp::UNIX_EPOCH;
        let started = core::PodStatus { start_time: Some(start.to_time()), ..Default::default() };
        let later = start.plus(std::time::Duration::from_mins(90));
        for (value, expected) in
            [("true", Some(Timestamp::MAX)), ("1h30m", Some(later)), ("false", None), ("0s", None)]
        {
            assert_eq!(undisruptable_until(value, &started), expected, "{value}");
        }
        assert_eq!(undisruptable_until("1m", &core::PodStatus::default()), Some(Timestamp::MAX));
    }
}
