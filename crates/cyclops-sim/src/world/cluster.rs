//! What the API server stores: Nodes whole, and of each other object the engine's record.

use std::{collections::BTreeMap, mem, sync::Arc};

use cyclops_plan::{
    Timestamp,
    model::{
        Attachment, Claim, Cycle, DaemonSet, Deployment, Disruption, DisruptionBudget, Exposure,
        Job, JobTemplate, Meta, Name, Node, Pdb, Pod, Request, Volume, Workload,
    },
    snapshot::{Change, Observation, Row},
};

use k8s_openapi::api::core::v1 as core;

use super::wire;
use crate::judge::Fact;

pub(super) const WATCHES: usize = 16;

#[derive(Default)]
pub struct Cluster {
    /// The engine's view of `whole_nodes`.
    pub nodes: BTreeMap<Name, Node>,
    pub whole_nodes: BTreeMap<Name, core::Node>,
    pub pods: BTreeMap<Name, Pod>,
    pub budgets: BTreeMap<Name, Pdb>,
    pub workloads: BTreeMap<Name, Workload>,
    pub deployments: BTreeMap<Name, Deployment>,
    pub daemon_sets: BTreeMap<Name, DaemonSet>,
    pub claims: BTreeMap<Name, Claim>,
    pub volumes: BTreeMap<Name, Volume>,
    pub attachments: BTreeMap<Name, Attachment>,
    pub services: BTreeMap<Name, Exposure>,
    pub jobs: BTreeMap<Name, Job>,
    pub job_templates: BTreeMap<Name, JobTemplate>,
    pub requests: BTreeMap<Name, Request>,
    pub cycles: BTreeMap<Name, Cycle>,
    /// The disruption budgets of both kinds.
    pub disruption_budgets: BTreeMap<Name, DisruptionBudget>,
    pub disruptions: BTreeMap<Name, Disruption>,
    pub(super) now: Timestamp,
    /// The observations to deliver, each with the index of its watch.
    pub(super) news: Vec<(usize, Observation)>,
    /// What the judge has yet to hear.
    pub facts: Vec<Fact>,
    version: u64,
    is_dirty: bool,
}

pub trait Stored: Row + Clone {
    const WATCH: usize;
    fn table(cluster: &mut Cluster) -> &mut BTreeMap<Name, Self>;
    fn set_version(&mut self, version: u64);
    fn observation(change: Change<Self>) -> Observation;
    fn fact(&self, _: &Cluster) -> Option<Fact> {
        None
    }
    fn gone(&self) -> Option<Fact> {
        None
    }
}

macro_rules! stored {
    ($watch:literal, $kind:ident in $table:ident, $observation:expr $(, $fact:expr, $gone:expr)?) => {
        impl Stored for $kind {
            const WATCH: usize = $watch;

            fn table(cluster: &mut Cluster) -> &mut BTreeMap<Name, Self> {
                &mut cluster.$table
            }

            fn set_version(&mut self, version: u64) {
                self.meta.version = version;
            }

            fn observation(change: Change<Self>) -> Observation {
                $observation(change.into())
            }

            $(
                fn fact(&self, cluster: &Cluster) -> Option<Fact> {
                    let fact: fn(&Self, &Cluster) -> Fact = $fact;
                    Some(fact(self, cluster))
                }

                fn gone(&self) -> Option<Fact> {
                    let gone: fn(&Self) -> Fact = $gone;
                    Some(gone(self))
                }
            )?
        }
    };
}

fn read<T>(object: impl Into<T>) -> Arc<T> {
    Arc::new(object.into())
}

stored!(0, Node in nodes, Observation::Node,
    |it, cluster| Fact::Node(read(cluster.whole_nodes[&it.meta.name].clone())),
    |it| Fact::NodeGone(it.meta.name.clone()));
stored!(1, Pod in pods, Observation::Pod,
    |it, _| Fact::Pod(read(wire::pod(it))),
    |it| Fact::PodGone(it.meta.uid.text()));
stored!(2, Pdb in budgets, Observation::Pdb,
    |it, _| Fact::Budget(read(wire::budget(it))),
    |it| Fact::BudgetGone(it.meta.uid.clone()));
stored!(3, Workload in workloads, Observation::ReplicaSet);
stored!(4, Claim in claims, Observation::Claim);
stored!(5, Volume in volumes, Observation::Volume);
stored!(6, Attachment in attachments, Observation::Attachment);
stored!(7, Request in requests, Observation::Request,
    |it, _| Fact::Request(read(wire::request(it))),
    |it| Fact::RequestGone(it.meta.name.clone()));
stored!(8, Cycle in cycles, Observation::Cycle,
    |it, _| Fact::Cycle(read(wire::cycle(it))),
    |it| Fact::CycleGone(it.meta.name.clone()));
stored!(9, DisruptionBudget in disruption_budgets, Observation::ApplicationBudget,
    |it, _| wire::disruption_budget(it),
    |it| Fact::DisruptionBudgetGone(it.meta.uid.clone()));
stored!(10, Disruption in disruptions, Observation::Disruption,
    |it, _| Fact::Disruption(read(wire::disruption(it))),
    |it| Fact::DisruptionGone(it.meta.name.clone()));
stored!(11, Deployment in deployments, Observation::Deployment,
    |it, _| Fact::Deployment(read(wire::deployment(it))),
    |it| Fact::DeploymentGone(it.key.clone()));
stored!(12, DaemonSet in daemon_sets, Observation::DaemonSet);
stored!(13, Exposure in services, Observation::Service);
stored!(14, Job in jobs, Observation::Job);
stored!(15, JobTemplate in job_templates, Observation::JobTemplate);

impl Cluster {
    /// The metadata for an object that is about to be created.
    pub fn meta(&mut self, name: &str) -> Meta {
        self.version += 1;
        let created = Timestamp::from_second(self.now.as_second()).unwrap_or_default();
        Meta {
            name: name.into(),
            uid: format!("{name}#{}", self.version).into(),
            version: 0,
            created,
            unreadable: None,
        }
    }

    /// Returns it as it is stored.
    pub fn put<T: Stored>(&mut self, mut record: T) -> T {
        self.version += 1;
        record.set_version(self.version);
        T::table(self).insert(record.key().clone().into(), record.clone());
        self.announce(record.fact(self), Change::Watched(record.clone()));
        record
    }

    pub fn put_node(&mut self, node: core::Node) -> Node {
        let record = Node::from(node.clone());
        self.whole_nodes.insert(record.meta.name.clone(), node);
        self.put(record)
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut core::Node)) -> Option<Node> {
        let mut node = self.whole_nodes.get(name)?.clone();
        edit(&mut node);
        Some(self.put_node(node))
    }

    /// A write that changes nothing but its version.
    pub fn touch<T: Stored>(&mut self, key: &str) {
        if let Some(record) = T::table(self).get(key).cloned() {
            self.put(record);
        }
    }

    pub fn edit<T: Stored>(&mut self, key: &str, edit: impl FnOnce(&mut T)) -> Option<T> {
        const { assert!(T::WATCH != Node::WATCH, "a Node is edited whole, by edit_node") };
        let mut record = T::table(self).get(key)?.clone();
        edit(&mut record);
        Some(self.put(record))
    }

    pub fn remove<T: Stored>(&mut self, key: &str) {
        if let Some(mut record) = T::table(self).remove(key) {
            self.version += 1;
            record.set_version(self.version);
            self.announce(record.gone(), Change::Deleted(record));
        }
    }

    fn announce<T: Stored>(&mut self, fact: Option<Fact>, change: Change<T>) {
        self.is_dirty = true;
        self.facts.extend(fact);
        self.news.push((T::WATCH, T::observation(change)));
    }

    pub(super) fn take_dirty(&mut self) -> bool {
        mem::take(&mut self.is_dirty)
    }

    pub(super) fn take_facts(&mut self) -> Vec<Fact> {
        mem::take(&mut self.facts)
    }

    /// Queues the list that a new watch of each kind begins with. Returns the news that they have
    /// begun, which cannot lag, since it is the operator that asks for them.
    pub(super) fn list_all(&mut self, with_maintenance: bool) -> Vec<Observation> {
        let other_kinds = [
            Observation::StatefulSet(Change::ListEnded),
            Observation::CsiNode(Change::ListEnded),
            Observation::Ingress(Box::new(Change::ListEnded)),
            Observation::TargetGroupBinding(Box::new(Change::ListEnded)),
            Observation::NodeGroup(Box::new(Change::ListEnded)),
            Observation::NodeBudget(Box::new(Change::ListEnded)),
        ];
        self.news.extend(other_kinds.map(|news| (0, news)));
        let mut began = vec![
            self.list::<Node>(),
            self.list::<Pod>(),
            self.list::<Pdb>(),
            self.list::<Workload>(),
            self.list::<Claim>(),
            self.list::<Volume>(),
            self.list::<Attachment>(),
            self.list::<Request>(),
            self.list::<Cycle>(),
            self.list::<DisruptionBudget>(),
            self.list::<Disruption>(),
            self.list::<Deployment>(),
            self.list::<DaemonSet>(),
            self.list::<Exposure>(),
        ];
        if with_maintenance {
            began.extend([self.list::<Job>(), self.list::<JobTemplate>()]);
        }
        began
    }

    fn list<T: Stored>(&mut self) -> Observation {
        let listed: Vec<_> = T::table(self).values().cloned().map(Change::Listed).collect();
        let changes = listed.into_iter().chain([Change::ListedAt(self.version), Change::ListEnded]);
        self.news.extend(changes.map(|change| (T::WATCH, T::observation(change))));
        T::observation(Change::ListBegan)
    }

    pub fn pods_of<'a>(&'a self, app: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods
            .values()
            .filter(move |pod| pod.owner.as_ref().is_some_and(|owner| owner.name == app))
    }

    pub fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().filter(move |pod| pod.node.as_deref() == Some(node))
    }
}
