//! What one pass has read of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use cyclops_api::kube::core::{DynamicObject, ObjectMeta};
use cyclops_api::{etcd::v1beta2::keys, kube::ResourceExt};
use k8s_openapi::api::core::v1 as core;
use serde_json::Value;

use super::{Job, blueprint::CONTAINER};
use crate::model::{Claim, Etcd, Meta, Pod, PodPhase};

/// Stands for a pod's name in the answer from `bootMemberClientEndpoint`.
pub const BOOT_MEMBER: &str = "(boot member)";

/// The objects are from the API server itself, and are those that the cluster owns.
#[derive(Debug, Default)]
pub struct View {
    pub cluster: Etcd,
    pub pods: Vec<MemberPod>,
    pub claims: Vec<Claim>,
    /// Its Services and its PodDisruptionBudget.
    pub fixtures: Vec<Value>,
    /// Each object that has its name or its labels, and belongs to another, as `Kind name`.
    pub foreign: Vec<String>,
    /// Why the rest could not be read.
    pub obstacle: Option<String>,
    /// By the name of each pod that has an address.
    pub answers: BTreeMap<String, Result<Answer, String>>,
    /// Why the last step failed, if it did.
    pub failure: Option<String>,
    /// The last job that ended, with the snapshot's checksum.
    pub ended: Option<(Job, Result<String, String>)>,
}

#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about a pod")]
pub struct MemberPod {
    pub meta: Meta,
    pub node: Option<String>,
    pub address: Option<String>,
    pub ready: bool,
    pub terminating: bool,
    pub finished: bool,
    /// Its etcd has been started, whatever came of that.
    pub has_run: bool,
    pub version: String,
    /// CoreOS's operator wrote none.
    pub revision: Option<String>,
    /// The names in its `--initial-cluster`.
    pub expects: BTreeSet<String>,
    /// What Kubernetes says keeps it from running.
    pub problem: Option<String>,
}

/// What one member says.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub cluster_id: u64,
    pub member_id: u64,
    pub leader_id: u64,
    pub version: String,
    pub is_learner: bool,
    /// Present if it has served a linearizable read, after which this was read.
    pub members: Option<Vec<Listed>>,
    pub has_alarm: bool,
    pub certificate: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Listed {
    pub id: u64,
    /// Empty until it has run.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub is_learner: bool,
}

impl Answer {
    /// A learner serves no such read.
    pub(super) fn is_healthy(&self) -> bool {
        self.members.is_some() || (self.is_learner && self.leader_id != 0)
    }
}

impl View {
    pub(super) fn pod(&self, name: &str) -> Option<&MemberPod> {
        self.pods.iter().find(|pod| *pod.meta.name == *name)
    }

    /// Unless it is on its way out.
    pub(super) fn claim(&self, name: &str) -> Option<&Claim> {
        self.claims.iter().find(|claim| *claim.meta.name == *name && !claim.deleting)
    }

    pub(super) fn clash(&self) -> Option<String> {
        let others = crate::text::some_of(&self.foreign, ", ");
        (!others.is_empty()).then(|| {
            format!("these have the cluster's name or labels, and are not its own: {others}")
        })
    }

    /// Why the pod's etcd is not healthy.
    pub(super) fn health_problem(&self, name: &str) -> String {
        let pod = self.pod(name);
        match (pod.and_then(|pod| pod.problem.as_ref()), self.answers.get(name)) {
            _ if pod.is_some_and(|pod| pod.terminating) => "its pod is being deleted".to_owned(),
            (Some(problem), _) | (_, Some(Err(problem))) => problem.clone(),
            (_, Some(Ok(_))) => "it has no quorum, or is of another cluster".to_owned(),
            (_, None) if pod.is_some() => "its pod has not started".to_owned(),
            (_, None) => "it has no pod".to_owned(),
        }
    }
}

/// The boot member's URL, for as long as there may be one.
pub fn boot_endpoint(cluster: &Etcd) -> Option<&str> {
    let policy = cluster.object.spec.self_hosted.as_ref()?;
    let is_gone = cluster.object.status.as_ref().is_some_and(|status| {
        !status.roster.is_empty()
            && status
                .roster
                .iter()
                .all(|it| super::roster::own_name(cluster, &it.peer_urls).is_some())
    });
    policy.boot_member_client_endpoint.as_deref().filter(|url| !url.is_empty() && !is_gone)
}

impl From<core::Pod> for MemberPod {
    fn from(pod: core::Pod) -> Self {
        let annotation = |key| pod.annotations().get(key).cloned();
        let (version, revision) =
            (annotation(keys::VERSION).unwrap_or_default(), annotation(keys::REVISION));
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        let mut command = containers.flat_map(|it| it.command.iter().flatten());
        let initial = command.find_map(|flag| flag.strip_prefix("--initial-cluster="));
        let expects = initial
            .unwrap_or_default()
            .split(',')
            .filter_map(|it| Some(it.split_once('=')?.0.to_owned()))
            .collect();
        let status = pod.status.clone().unwrap_or_default();
        let record = Pod::from(pod);
        let etcd = status.container_statuses.iter().flatten().find(|it| it.name == CONTAINER);
        Self {
            node: record.node.as_deref().map(str::to_owned),
            ready: record.ready,
            terminating: record.is_terminating(),
            finished: record.phase == PodPhase::Finished,
            has_run: etcd.is_some_and(|it| {
                it.restart_count > 0
                    || it.state.as_ref().is_some_and(|state| state.waiting.is_none())
                    || it.last_state.as_ref().is_some_and(|state| state.terminated.is_some())
            }),
            problem: problem_of(&status),
            address: status.pod_ip,
            meta: record.meta,
            version,
            revision,
            expects,
        }
    }
}

fn problem_of(status: &core::PodStatus) -> Option<String> {
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let stuck = containers.flatten().find_map(|container| {
        let reason = container.state.as_ref()?.waiting.as_ref()?.reason.as_ref()?;
        (reason != "PodInitializing")
            .then(|| format!("its container {} waits: {reason}", container.name))
    });
    unscheduled.and_then(|it| it.message.clone()).or(stuck)
}

impl View {
    /// Keeps the objects that the cluster owns, and notes the names of the others.
    pub fn take_in<'a>(
        &mut self,
        pods: Vec<core::Pod>,
        claims: Vec<core::PersistentVolumeClaim>,
        fixtures: impl Iterator<Item = (&'a str, DynamicObject)>,
    ) {
        let mut is_own = |kind: &str, meta: &ObjectMeta| {
            let mut owners = meta.owner_references.iter().flatten();
            let is_own = owners.any(|owner| *owner.uid == *self.cluster.meta.uid);
            self.foreign
                .extend(meta.name.iter().filter(|_| !is_own).map(|name| format!("{kind} {name}")));
            is_own
        };
        self.pods =
            pods.into_iter().filter(|it| is_own("Pod", &it.metadata)).map(Into::into).collect();
        let claims = claims.into_iter().filter(|it| is_own("PersistentVolumeClaim", &it.metadata));
        self.claims = claims.map(Into::into).collect();
        let fixtures = fixtures.filter(|(kind, it)| is_own(kind, &it.metadata));
        self.fixtures = fixtures.map(|(_, it)| serde_json::json!(it)).collect();
    }
}
