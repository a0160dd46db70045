//! All that the engine knows. It is a cache: the API server and the cloud hold the truth, and a
//! new process rebuilds it from them.

mod calls;
mod classes;
mod cloud;
mod copies;
mod coverage;
mod disruptions;
mod inquiries;
mod loads;
mod outages;
mod overlaps;
mod pairs;
mod protection;
mod row;
mod selections;
mod shutdowns;
mod table;
mod vanishings;

use std::{collections::BTreeMap, mem, time::Duration};

pub(crate) use self::{
    calls::{CALLS_REMEMBERED_FOR, Call, Calls, Grant},
    cloud::Cloud,
    inquiries::Reply,
    loads::Load,
    vanishings::OWNER_REACTS_WITHIN,
};
use self::{
    classes::Classes, copies::Copies, coverage::Coverage, disruptions::DisruptionIndex,
    inquiries::Inquiries, loads::Loads, outages::Outages, selections::Selections,
    vanishings::Vanishings,
};
pub use self::{
    cloud::CLOUD_LAG,
    protection::{BudgetPolicy, BudgetUsage},
    row::Row,
    table::{Change, Table},
};
use crate::{
    Timestamp,
    inquiry::Answer,
    model::{
        Attachment, Claim, CsiNode, Cycle, DaemonSet, Deployment, Disruption, DisruptionBudget,
        Etcd, Exposure, Group, Index, Instance, Job, JobTemplate, Member, Meta, Name, Node,
        NodeGroup, Pdb, Pod, PodPhase, PodTraits, PoolSet, Request, Revision, Subset, Uid,
        ValidatedSpec, Versions, Volume, Workload,
    },
    task::{Action, CloudRead, FailureKind, Kind, Outcome, Subject, Task},
    time::TimeExt,
};

/// The most requirements of PodDisruptionBudget selectors that are compared for one pod. The API
/// server limits neither the number of selectors nor their length.
pub(crate) const MOST_REQUIREMENTS_COMPARED: usize = 5000;
const ARRIVALS_KEPT_FOR: Duration = Duration::from_mins(1);

/// The local volumes of a deleted Node name it for as long as a rollback may come to its instance.
const DEPARTURES_KEPT_FOR: Duration = Duration::from_hours(2);

#[derive(Debug, Default)]
pub struct Snapshot {
    pub nodes: Table<Node>,
    pub pods: Table<Pod>,
    pub pdbs: Table<Pdb>,
    pub replica_sets: Table<Workload>,
    pub stateful_sets: Table<Workload>,
    pub deployments: Table<Deployment>,
    pub claims: Table<Claim>,
    pub volumes: Table<Volume>,
    pub attachments: Table<Attachment>,
    pub csi_nodes: Table<CsiNode>,
    pub services: Table<Exposure>,
    pub ingresses: Table<Exposure>,
    pub target_group_bindings: Table<Exposure>,
    pub requests: Table<Request>,
    pub cycles: Table<Cycle>,
    pub node_groups: Table<NodeGroup>,
    pub daemon_sets: Table<DaemonSet>,
    pub revisions: Table<Revision>,
    pub application_budgets: Table<DisruptionBudget>,
    pub node_budgets: Table<DisruptionBudget>,
    pub disruptions: Table<Disruption>,
    pub etcd_clusters: Table<Etcd>,
    pub pool_sets: Table<PoolSet>,
    pub jobs: Table<Job>,
    pub job_templates: Table<JobTemplate>,
    policy: BudgetPolicy,
    coverage: Coverage,
    classes: Classes,
    loads: Loads,
    attachment_limits: Copies<[(Name, usize)]>,
    versions: Copies<Versions>,
    /// The nodes that each unfinished request selects, by the digest of its `ValidatedSpec`.
    targeted: Selections,
    disruption_index: DisruptionIndex,
    pub(crate) outages: Outages,
    pub(crate) cloud: Cloud,
    pub(crate) inquiries: Inquiries,
    pub(crate) calls: Calls,
    /// When the instances that joined lately did so, by our own clock.
    pub(crate) arrivals: BTreeMap<Name, Timestamp>,
    /// The name and deletion time of each lately deleted Node, by instance.
    departures: BTreeMap<Name, (Name, Timestamp)>,
    pub(crate) vanishings: Vanishings,
    /// By UID: when each pod of a Deployment with an overlap turned Ready, by our own clock.
    turned_ready: BTreeMap<Uid, Timestamp>,
    /// When this process began to act.
    pub(crate) started: Timestamp,
}

#[derive(Clone, Debug)]
pub enum Observation {
    Node(Change<Node>),
    Pod(Change<Pod>),
    Pdb(Change<Pdb>),
    ReplicaSet(Change<Workload>),
    StatefulSet(Change<Workload>),
    Deployment(Change<Deployment>),
    Claim(Change<Claim>),
    Volume(Change<Volume>),
    Attachment(Change<Attachment>),
    CsiNode(Change<CsiNode>),
    Service(Box<Change<Exposure>>),
    Ingress(Box<Change<Exposure>>),
    TargetGroupBinding(Box<Change<Exposure>>),
    Request(Box<Change<Request>>),
    Cycle(Box<Change<Cycle>>),
    NodeGroup(Box<Change<NodeGroup>>),
    DaemonSet(Change<DaemonSet>),
    Revision(Change<Revision>),
    ApplicationBudget(Box<Change<DisruptionBudget>>),
    NodeBudget(Box<Change<DisruptionBudget>>),
    Disruption(Box<Change<Disruption>>),
    Etcd(Box<Change<Etcd>>),
    PoolSet(Box<Change<PoolSet>>),
    Job(Change<Job>),
    JobTemplate(Box<Change<JobTemplate>>),
    Groups {
        groups: Vec<(String, Group)>,
        at: Timestamp,
    },
    LaunchFailure {
        group: String,
        cause: Option<String>,
        at: Timestamp,
    },
    Answer {
        topic: String,
        answer: Box<Answer>,
        at: Timestamp,
    },
    Instances {
        states: Vec<(String, Instance)>,
        at: Timestamp,
    },
    /// This process acts from now on. No operator has done so since `away_since`.
    TermBegan {
        away_since: Option<Timestamp>,
    },
    /// The cluster has been out of sight since then, because a watch is broken.
    OutageBegan(Timestamp),
    OutageEnded,
}

impl Observation {
    /// A reply has shown that this object no longer exists.
    pub fn gone(kind: Kind, key: Name, uid: Name) -> Self {
        match kind {
            Kind::Request => Self::Request(Box::new(Change::FoundGone { key, uid })),
            Kind::Cycle => Self::Cycle(Box::new(Change::FoundGone { key, uid })),
            Kind::Node => Self::Node(Change::FoundGone { key, uid }),
            Kind::Job => Self::Job(Change::FoundGone { key, uid }),
            Kind::Disruption => Self::Disruption(Box::new(Change::FoundGone { key, uid })),
            Kind::ApplicationBudget => {
                Self::ApplicationBudget(Box::new(Change::FoundGone { key, uid }))
            }
            Kind::NodeBudget => Self::NodeBudget(Box::new(Change::FoundGone { key, uid })),
        }
    }
}

impl Snapshot {
    pub fn new(started: Timestamp, policy: BudgetPolicy) -> Self {
        Self { policy, started, ..Self::default() }
    }

    /// Whether every kind that the engine reads has been listed. Nothing is decided on a part of the truth.
    pub fn is_complete(&self) -> bool {
        self.knows_budgets()
            && self.pdbs.is_complete()
            && self.replica_sets.is_complete()
            && self.stateful_sets.is_complete()
            && self.deployments.is_complete()
            && self.attachments.is_complete()
            && self.csi_nodes.is_complete()
            && self.daemon_sets.is_complete()
            && self.exposure_tables().into_iter().all(Table::is_complete)
            && self.requests.is_complete()
            && self.cycles.is_complete()
            && self.node_groups.is_complete()
    }

    pub fn knows_maintenance(&self) -> bool {
        self.jobs.is_complete() && self.job_templates.is_complete()
    }

    /// Whether only a node's version changes, as with a kubelet's report. That decides nothing.
    pub fn is_heartbeat(&self, observation: &Observation) -> bool {
        let Observation::Node(Change::Watched(node)) = observation else { return false };
        self.nodes.get(&node.meta.name).is_some_and(|known| {
            let meta = Meta { version: node.meta.version, ..known.meta.clone() };
            *node == Node { meta, ..known.clone() }
        })
    }

    pub fn observe(&mut self, observation: Observation, now: Timestamp) {
        let Some(observation) = self.policy.apply(observation) else { return };
        let before = coverage::Before::of(self, &observation);
        self.store(observation, now);
        let change = (before, self.disruption_index.take_changed());
        let mut coverage = mem::take(&mut self.coverage);
        coverage.follow(self, change, now);
        self.coverage = coverage;
    }

    fn store(&mut self, observation: Observation, now: Timestamp) {
        match observation {
            Observation::Node(change) => self.store_node(change, now),
            Observation::Pod(change) => self.store_pod(change, now),
            // A Deployment keeps ten old ReplicaSets, and one that wants no pods is as good as none.
            Observation::ReplicaSet(Change::Listed(set)) if set.wanted == 0 => {}
            Observation::ReplicaSet(Change::Watched(set)) if set.wanted == 0 => {
                self.replica_sets.apply(Change::Deleted(set))
            }
            Observation::Deployment(Change::Listed(it)) if !it.wants_overlap => {}
            Observation::Deployment(Change::Watched(it)) if !it.wants_overlap => {
                self.deployments.apply(Change::Deleted(it))
            }
            Observation::Deployment(change) => self.deployments.apply(change),
            Observation::Pdb(change) => self.pdbs.apply(change),
            Observation::ReplicaSet(change) => self.replica_sets.apply(change),
            Observation::StatefulSet(change) => self.stateful_sets.apply(change),
            Observation::Claim(change) => self.claims.apply(change),
            Observation::Volume(change) => self.volumes.apply(change),
            Observation::Attachment(change) => self.attachments.apply(change),
            Observation::CsiNode(change) => self.store_csi_node(change),
            Observation::Service(change) => store_exposure(&mut self.services, *change),
            Observation::Ingress(change) => store_exposure(&mut self.ingresses, *change),
            Observation::TargetGroupBinding(change) => {
                store_exposure(&mut self.target_group_bindings, *change)
            }
            Observation::Answer { topic, answer, at } => {
                self.inquiries.answer(topic, *answer, at, now)
            }
            Observation::LaunchFailure { group, cause, at } => {
                self.cloud.read_launch_failure(group, cause, at)
            }
            Observation::Request(change) => {
                self.requests.apply(*change);
                self.follow_requests();
            }
            Observation::Cycle(change) => self.cycles.apply(*change),
            Observation::NodeGroup(change) => self.node_groups.apply(*change),
            Observation::PoolSet(change) => self.pool_sets.apply(*change),
            Observation::Job(change) => self.jobs.apply(change),
            Observation::JobTemplate(change) => self.job_templates.apply(*change),
            Observation::Etcd(change) => self.etcd_clusters.apply(*change),
            Observation::DaemonSet(change) => self.daemon_sets.apply(change),
            Observation::Revision(Change::Listed(revision) | Change::Watched(revision))
                if revision.daemon_set.is_none() => {}
            Observation::Revision(change) => self.revisions.apply(change),
            Observation::ApplicationBudget(change) => self.application_budgets.apply(*change),
            Observation::NodeBudget(change) => self.node_budgets.apply(*change),
            Observation::Disruption(change) => {
                let name = change.key();
                self.disruptions.apply(*change);
                self.disruption_index.follow((&self.disruptions, &self.nodes), name.as_ref(), now);
            }
            Observation::Groups { groups, at } => self.cloud.read_groups(groups, at),
            Observation::Instances { states, at } => self.cloud.read_instances(states, at),
            Observation::TermBegan { away_since } => {
                (self.started, self.outages) = (now, Outages::after(away_since, now));
                // A standby's watch may have missed that a pod was unready in between.
                self.turned_ready.clear();
            }
            Observation::OutageBegan(since) => self.outages.begin(since),
            Observation::OutageEnded => self.outages.end(now),
        }
    }

    fn store_pod(&mut self, mut change: Change<Pod>, now: Timestamp) {
        if let Some(pod) = change.record_mut() {
            self.share_memory(pod);
        }
        let uid = change.key();
        let (is_listed, ends_list) =
            (matches!(change, Change::Listed(_)), matches!(change, Change::ListEnded));
        let node = |pods: &Table<Pod>| pods.get(uid.as_ref().filter(|_| !is_listed)?)?.node.clone();
        let before = node(&self.pods);
        let known = uid.as_ref().and_then(|uid| self.pods.get(uid));
        let owner = known.filter(|pod| pod.has_unknown_scale()).and_then(|pod| pod.owner.clone());
        self.pods.apply(change);
        if let Some(owner) = owner.filter(|it| self.pods_of(&it.uid).next().is_none()) {
            self.vanishings.note(owner.uid.clone(), now);
        }
        let after = node(&self.pods).filter(|after| before.as_ref() != Some(after));
        before.into_iter().chain(after).for_each(|node| self.loads.follow(&self.pods, node));
        if ends_list {
            self.loads.rebuild(&self.pods);
        }
        self.follow_readiness(uid, now);
    }

    /// `None` where the node has no pods, or too many to add up.
    pub(crate) fn load_of(&self, node: &str) -> Option<Load> {
        self.loads.get(node)
    }

    fn store_csi_node(&mut self, mut change: Change<CsiNode>) {
        if let Some(node) = change.record_mut() {
            self.attachment_limits.share(&mut node.limits);
        }
        self.csi_nodes.apply(change);
        self.attachment_limits.sweep();
    }

    fn store_node(&mut self, mut change: Change<Node>, now: Timestamp) {
        // Each pass reads the owner of every target, and one copy stays in the cache.
        if let Some(owner) = change.record_mut().and_then(|node| node.marks.owner.as_mut()) {
            self.nodes.share_key(Index::Owner, owner);
        }
        if let Some(node) = change.record_mut() {
            self.versions.sweep();
            self.versions.share(&mut node.system.versions);
        }
        if let Change::Watched(node) = &change
            && self.node_of(&node.provider_id).is_none()
        {
            self.arrivals.retain(|_, arrived| now < arrived.plus(ARRIVALS_KEPT_FOR));
            self.arrivals.insert(node.provider_id.clone(), now);
        }
        let name = change.key();
        let old = name.as_ref().and_then(|name| self.nodes.shared(name)).cloned();
        self.nodes.apply(change);
        self.targeted.follow_nodes(&self.nodes, name.as_ref());
        let new = name.as_ref().and_then(|name| self.nodes.get(name));
        if name.is_none() || old.as_ref().map(|it| &it.labels) != new.map(|it| &it.labels) {
            self.disruption_index.follow_node((&self.disruptions, &self.nodes), name.as_ref(), now);
        }
        if let Some(node) = new {
            self.calls.settle_mark(&node.meta);
        } else if let Some(node) = old {
            self.departures.retain(|_, (_, left)| now < left.plus(DEPARTURES_KEPT_FOR));
            self.departures.insert(node.provider_id.clone(), (node.meta.name.clone(), now));
        }
    }

    fn follow_requests(&mut self) {
        let unfinished = self.requests.iter().filter(|request| !request.has_ended());
        let specs: Vec<_> =
            unfinished.filter_map(|request| request.validated.as_ref().ok()).collect();
        self.targeted.retain(|digest| specs.iter().any(|validated| validated.digest == digest));
        for validated in specs {
            self.targeted.set(&validated.digest, Some(&validated.selector), &self.nodes);
        }
    }

    /// Call this for each task of a plan before planning again.
    pub fn begin(&mut self, task: &Task) {
        self.calls.begin(task);
        for action in &task.actions {
            if let Action::Cloud(change) = action {
                self.cloud.begin(change);
            }
        }
    }

    /// Call this after observing what the task's replies held.
    pub fn finish(&mut self, task: &Task, outcome: Outcome, now: Timestamp) {
        for (index, action) in task.actions.iter().enumerate() {
            let Action::Cloud(change) = action else { continue };
            let result = match &outcome {
                Err((failed, failure)) if *failed == index => Err(failure.kind),
                Err((failed, _)) if *failed < index => Err(FailureKind::Stale),
                _ => Ok(()),
            };
            self.cloud.finish(change, result, now);
        }
        if let ([Action::Read(CloudRead::Inquiry { inquiry, .. })], Err((_, failure))) =
            (&task.actions[..], &outcome)
        {
            self.inquiries.fail(inquiry.topic(), failure.clone(), now);
        }
        self.calls.finish(task, outcome, now);
        if let Subject::Node(name) = &task.subject
            && let Some(node) = self.nodes.get(name)
        {
            self.calls.settle_mark(&node.meta);
        }
    }

    fn exposure_tables(&self) -> [&Table<Exposure>; 3] {
        [&self.services, &self.ingresses, &self.target_group_bindings]
    }

    pub(crate) fn exposures(&self) -> impl Iterator<Item = &Exposure> {
        self.exposure_tables().into_iter().flat_map(Table::iter)
    }

    /// Whether there may be load balancers that nothing tells of.
    pub(crate) fn lacks_exposures(&self) -> bool {
        self.exposure_tables().into_iter().any(Table::is_forbidden)
    }

    /// The instance's Node. If a kubelet has registered under two names, the later one.
    pub fn node_of(&self, instance: &str) -> Option<&Node> {
        self.nodes.find(Index::Instance, instance).max_by_key(|node| node.meta.created)
    }

    /// The Node that a cycle has been bound to, if that still exists.
    pub fn node_for(&self, cycle: &Cycle) -> Option<&Node> {
        let Some(in_place) = &cycle.status.in_place else { return self.node_of(cycle.instance()) };
        self.nodes.get(&cycle.spec.node_name).filter(|node| node.meta.uid == in_place.node_uid)
    }

    /// The Node of each member of a group, at a fraction of the cost of looking each one up.
    pub(crate) fn nodes_of<'a>(
        &'a self,
        group: &'a Group,
    ) -> impl Iterator<Item = (&'a str, &'a Member, Option<&'a Node>)> {
        let mut find = self.nodes.finder(Index::Instance);
        group.members.iter().map(move |(instance, member)| {
            let nodes = find(instance).iter().map(AsRef::as_ref);
            (instance.as_str(), member, nodes.max_by_key(|node| node.meta.created))
        })
    }

    /// The nodes that the spec of an unfinished request selects.
    pub(crate) fn selected_by(
        &self,
        validated: &ValidatedSpec,
    ) -> impl Iterator<Item = &Node> + use<'_> {
        self.targeted.of(&validated.digest)
    }

    /// The nodes whose marks name a request of ours.
    pub fn marked_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.indexed(Index::Owner)
    }

    /// The nodes that may have conditions of ours.
    pub(crate) fn nodes_with_conditions(&self) -> impl Iterator<Item = &Node> {
        self.marked_nodes().chain(self.nodes.subset(Subset::WithConditions))
    }

    pub(crate) fn nodes_marked_by_go(&self) -> impl Iterator<Item = &Node> {
        self.nodes.subset(Subset::MarkedByGo)
    }

    pub(crate) fn latest_revision(&self, set: &DaemonSet) -> Option<&Revision> {
        self.revisions.find(Index::Owner, &set.meta.uid).max_by_key(|revision| revision.number)
    }

    pub(crate) fn pods_on(&self, node: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.pods.find(Index::Node, node)
    }

    pub fn pods_of(&self, owner_uid: &str) -> impl Iterator<Item = &Pod> + use<'_> {
        self.pods.find(Index::Owner, owner_uid)
    }

    /// The pods that we have taken out of their ReplicaSets.
    pub(crate) fn released_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.subset(Subset::Released)
    }

    pub(crate) fn unscheduled_pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.subset(Subset::Unscheduled)
    }

    /// Pods whose Node has been deleted. They may still run, until they are collected.
    pub(crate) fn orphaned_pods(&self) -> impl Iterator<Item = &Pod> {
        let hosts = self.pods.entries(Index::Node).map(|(host, _)| host);
        let hosts = hosts.filter(|host| self.nodes.get(host).is_none());
        // Anybody can name a node that never was, but only a kubelet starts a pod.
        hosts.flat_map(|host| self.pods_on(host)).filter(|pod| pod.phase != PodPhase::Pending)
    }

    /// The ReplicaSet or StatefulSet with this UID, if it wants any pod.
    pub(crate) fn workload(&self, uid: &str) -> Option<&Workload> {
        self.replica_sets.get(uid).or(self.stateful_sets.get(uid))
    }

    pub(crate) fn workload_of(&self, pod: &PodTraits) -> Option<&Workload> {
        self.workload(&pod.owner.as_ref()?.uid)
    }

    /// The pod's claims that are bound, each with its volume.
    pub(crate) fn volumes_of<'a>(
        &'a self,
        pod: &'a Pod,
    ) -> impl Iterator<Item = (&'a Claim, &'a Volume)> {
        let claims = pod.claims.iter().filter_map(|key| self.claims.get(key));
        claims.filter_map(|claim| Some((claim, self.volumes.get(claim.volume.as_ref()?)?)))
    }

    pub(crate) fn volumes_on(&self, host: &str) -> impl Iterator<Item = &Volume> + use<'_> {
        self.volumes.find(Index::Node, host)
    }

    pub(crate) fn attachments_on(&self, node: &str) -> impl Iterator<Item = &Attachment> + use<'_> {
        self.attachments.find(Index::Node, node)
    }

    /// The PodDisruptionBudgets that cover it. `None` if they are too many or too long to compare.
    pub(crate) fn pdbs_of<'a>(&'a self, pod: &Pod) -> Option<Vec<&'a Pdb>> {
        let (anchors, mut requirements) = (pod.labels.anchors(&pod.namespace), 0);
        let mut covering = Vec::new();
        for budget in anchors.flat_map(|anchor| self.pdbs.find(Index::Anchor, &anchor)) {
            requirements += budget.selector.as_ref().map_or(0, |it| it.keys().count()).max(1);
            if requirements > MOST_REQUIREMENTS_COMPARED {
                return None;
            }
            covering.extend(budget.covers(pod).then_some(budget));
        }
        Some(covering)
    }

    /// The name of the instance's deleted Node, which its pods keep until another node takes it.
    pub(crate) fn last_node_name(&self, instance: &str) -> Option<&str> {
        let (name, _) = self.departures.get(instance)?;
        self.nodes.get(name).is_none().then_some(name)
    }

    /// Whether the pod's owner takes it, and its data, off a node that is cordoned.
    pub(crate) fn moves_itself(&self, pod: &Pod) -> bool {
        self.pdbs_of(pod).into_iter().flatten().any(|budget| budget.resolves_itself)
    }

    /// Whether the pod moves itself, or has too many PDBs to tell. No drain policy may force it.
    pub(crate) fn may_move_itself(&self, pod: &Pod) -> bool {
        self.pdbs_of(pod).is_none_or(|all| all.iter().any(|budget| budget.resolves_itself))
    }

    pub(crate) fn cycles_of(&self, request: &Request) -> impl Iterator<Item = &Cycle> + use<'_> {
        self.cycles.find(Index::Owner, &request.meta.uid)
    }

    /// The cycles with work left or a finalizer. Finished requests may keep thousands of others.
    pub fn open_cycles(&self) -> impl Iterator<Item = &Cycle> {
        self.cycles.subset(Subset::Open)
    }

    /// The Nodes of a cycle's replacements, whether or not those are still in their group.
    pub(crate) fn replacement_nodes(&self, cycle: &Cycle) -> impl Iterator<Item = &Node> {
        cycle.status.replacements.iter().filter_map(|new| self.node_of(&new.provider_id))
    }

    pub(crate) fn owner_of(&self, cycle: &Cycle) -> Option<&Request> {
        self.requests.iter().find(|request| Some(&request.meta.uid) == cycle.owner.as_ref())
    }
}

fn store_exposure(table: &mut Table<Exposure>, change: Change<Exposure>) {
    match change {
        Change::Listed(it) if it.is_empty() => {}
        Change::Watched(it) if it.is_empty() => table.apply(Change::Deleted(it)),
        change => table.apply(change),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_node_or_any_change_but_of_its_version_is_no_heartbeat() {
        let report = |uid: &str, version, ready| {
            let meta = Meta { name: "a".into(), uid: uid.into(), version, ..Meta::default() };
            Observation::Node(Change::Watched(Node { meta, ready, ..Node::default() }))
        };
        let mut snapshot = Snapshot::default();
        assert!(!snapshot.is_heartbeat(&report("first", 1, true)));
        snapshot.observe(report("first", 1, true), Timestamp::UNIX_EPOCH);
        assert!(snapshot.is_heartbeat(&report("first", 2, true)));
        assert!(!snapshot.is_heartbeat(&report("first", 2, false)));
        assert!(!snapshot.is_heartbeat(&report("second", 2, true)));
    }
}
