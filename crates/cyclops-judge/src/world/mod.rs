//! The state of things, as the facts so far tell it.

mod cloud;
mod requests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use cyclops_api::atlassian::v1::Step;

pub(crate) use self::{
    cloud::{Instance, SHOWN_WITHIN, Sizes, TargetGroup},
    requests::{Allowed, Run},
};
use crate::{
    Actor, Fact, Name, Timestamp,
    objects::{Cycle, Node, Pod, PodBudget, Warning, has_word},
    policies::{self, Policies},
    promises::{
        grants::{self, Grants},
        in_place::{self, Maintenance},
        recovery::{self, Losses},
    },
};

/// What is older than this, the operator's watches must have shown it.
pub(crate) const KNOWN_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct World {
    pub(crate) nodes: BTreeMap<Name, Arc<Node>>,
    pub(crate) pods: BTreeMap<Name, Arc<Pod>>,
    /// By the UID of a controller: every pod that it has had. The large benchmark has 150,000.
    ever_owned: BTreeMap<Name, BTreeSet<Name>>,
    pub(crate) evicted: BTreeSet<Name>,
    /// By the UID of a node: the owners of the pods that were evicted from it, and when they first were.
    pub(crate) evicted_from: BTreeMap<Name, BTreeMap<String, Timestamp>>,
    /// By owner: the pods that were on a machine that someone else ended.
    pub(crate) lost_to_others: BTreeMap<Name, BTreeSet<Name>>,
    /// The nodes that have lost a pod to the operator since they were last cordoned.
    pub(crate) draining: BTreeSet<Name>,
    /// The pods that have lately ceased to be Ready without an eviction, and when.
    pub(crate) pod_failures: Vec<(Timestamp, Arc<Pod>)>,
    pub(crate) budgets: BTreeMap<Name, Arc<PodBudget>>,
    pub(crate) requests: BTreeMap<Name, Run>,
    /// What each request allows. A record may outlive its request, and so does this entry.
    allowed: BTreeMap<Name, Allowed>,
    pub(crate) cycles: BTreeMap<Name, Arc<Cycle>>,
    pub(crate) instances: BTreeMap<String, Instance>,
    pub(crate) groups: BTreeMap<String, Sizes>,
    pub(crate) target_groups: BTreeMap<String, TargetGroup>,
    /// The instances that began in a warm pool.
    pub(crate) warmed: BTreeSet<String>,
    /// The instances that some record has named as a replacement.
    pub(crate) ever_recorded: BTreeSet<String>,
    pub(crate) grants: Grants,
    pub(crate) policies: Policies,
    pub(crate) losses: Losses,
    pub(crate) maintenance: Maintenance,
    /// The Warning Events, by the UID of their object.
    warnings: BTreeMap<Name, Vec<Arc<Warning>>>,
    pub(crate) meddled: BTreeSet<Name>,
    /// By request: the bad things that are none of its business.
    pub(crate) culprits: BTreeMap<Name, Vec<Name>>,
    pooled: BTreeSet<String>,
    /// Since when the operator has been able to work, if it is.
    pub(crate) available_since: Option<Timestamp>,
    operators: i32,
    /// Whether the first nodes have joined.
    has_come_up: bool,
}

impl World {
    pub(crate) fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().map(Arc::as_ref).filter(move |pod| pod.node.as_deref() == Some(node))
    }

    /// A later machine may have taken over the name.
    pub(crate) fn node_of(&self, instance: &str) -> Option<&Node> {
        let node = self.nodes.get(self.instances.get(instance)?.node.as_ref()?)?;
        (node.provider_id == instance).then_some(node)
    }

    pub(crate) fn node_under(&self, pod: &str) -> Option<&Node> {
        self.nodes.get(self.pods.get(pod)?.node.as_ref()?).map(Arc::as_ref)
    }

    /// A pod outlives its Node for a while, and then belongs to the last machine of that name.
    pub(crate) fn instance_under(&self, pod: &str) -> Option<&str> {
        if let Some(node) = self.node_under(pod) {
            return Some(&node.provider_id);
        }
        let node = self.pods.get(pod)?.node.as_ref()?;
        let named = self.instances.iter().filter(|(_, it)| it.node.as_ref() == Some(node));
        named.max_by_key(|(_, instance)| instance.launched).map(|(id, _)| id.as_str())
    }

    pub(crate) fn is_on_machine_that_others_end(&self, pod: &str) -> bool {
        let instance = self.instance_under(pod).and_then(|id| self.instances.get(id));
        instance.is_some_and(|it| it.terminated_by == Some(Actor::Other))
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &Cycle> {
        self.cycles.values().map(Arc::as_ref)
    }

    /// The cycle that is replacing this instance, and has not given up.
    pub(crate) fn cycle_replacing(&self, instance: &str) -> Option<&Cycle> {
        self.records()
            .find(|it| it.instance() == instance && !it.is_rolling_back() && !it.has_ended())
    }

    /// A call that was sent before a rollback began may arrive after it.
    pub(crate) fn cycle_just_rolled_back(&self, instance: &str, now: Timestamp) -> Option<&Cycle> {
        let is_recent = |began: Timestamp| now < began + KNOWN_WITHIN;
        self.records().find(|cycle| {
            cycle.instance() == instance && cycle.began(&Step::RollingBack).is_some_and(is_recent)
        })
    }

    /// The cycle that is taking this replacement away again.
    pub(crate) fn cycle_withdrawing(&self, instance: &str) -> Option<&Cycle> {
        self.records().find(|it| it.is_rolling_back() && it.replacements().any(|id| id == instance))
    }

    /// The most that the request has ever allowed.
    pub(crate) fn allowed(&self, request: &str) -> Allowed {
        self.allowed.get(request).copied().unwrap_or_default()
    }

    /// Whether both the request and this node's record say that it goes before its replacement comes.
    pub(crate) fn may_drain_first(&self, cycle: &Cycle) -> bool {
        self.allowed(cycle.request()).drain_first
            && Allowed::by(&cycle.spec.cycle_settings).drain_first
    }

    /// Whether the object has a Warning with this reason, whose message has all of these names.
    pub(crate) fn is_warned(&self, object: &str, reason: &str, names: &[&str]) -> bool {
        let mut warnings = self.warnings.get(object).into_iter().flatten();
        warnings
            .any(|it| it.reason == reason && names.iter().all(|name| has_word(&it.message, name)))
    }

    /// Whether the record or its request has a Warning with this reason and all of these names.
    pub(crate) fn is_warned_in(&self, cycle: &Cycle, reason: &str, names: &[&str]) -> bool {
        let mut objects = cycle.owner().into_iter().chain([&*cycle.meta.uid]);
        objects.any(|object| self.is_warned(object, reason, names))
    }

    pub(crate) fn is_available(&self, pod: &Pod) -> bool {
        pod.is_available() && !self.evicted.contains(&pod.meta.uid)
    }

    pub(crate) fn pods_of<'a>(&'a self, owner: &'a str) -> impl Iterator<Item = &'a Pod> {
        let pods = self.ever_owned.get(owner).into_iter().flatten();
        pods.filter_map(|uid| Some(&**self.pods.get(uid)?)).filter(|pod| pod.is_owned_by(owner))
    }

    pub(crate) fn available(&self, counts: impl Fn(&Pod) -> bool) -> usize {
        self.pods.values().filter(|pod| counts(pod) && self.is_available(pod)).count()
    }

    /// Whether the operator must have seen what happened at `since`.
    pub(crate) fn is_known(&self, since: Timestamp, now: Timestamp) -> bool {
        since + KNOWN_WITHIN <= now
            || self.available_since.is_some_and(|start| since <= start && start <= now)
    }

    pub(crate) fn apply(&mut self, now: Timestamp, fact: &Fact) {
        grants::apply(self, now, fact);
        policies::apply(self, now, fact);
        recovery::apply(self, fact);
        in_place::apply(self, now, fact);
        match fact {
            Fact::Node(node) => self.apply_node(now, node),
            Fact::NodeGone(name) => {
                let node = self.nodes.remove(name);
                if let Some(instance) = node.and_then(|it| self.instances.get_mut(&*it.provider_id))
                {
                    instance.up_since = None;
                    instance.down_since.get_or_insert(now);
                }
                self.meddled.remove(name);
                self.draining.remove(name);
            }
            Fact::Pod(pod) => {
                if let Some(owner) = pod.owner() {
                    self.ever_owned
                        .entry(owner.uid.clone())
                        .or_default()
                        .insert(pod.meta.uid.clone());
                }
                let old = self.pods.insert(pod.meta.uid.clone(), pod.clone());
                self.note_failure(now, old.filter(|_| !pod.is_available()));
                if let Some(owner) = pod.owner()
                    && self.is_on_machine_that_others_end(&pod.meta.uid)
                {
                    let lost = self.lost_to_others.entry(owner.uid.clone()).or_default();
                    lost.insert(pod.meta.uid.clone());
                }
            }
            Fact::Evicted(uid) => {
                self.note_drain(uid);
                self.evicted.insert(uid.clone());
                let owner = self.pods.get(uid).and_then(|pod| Some(pod.owner()?.uid.to_string()));
                if let Some((node, owner)) =
                    self.node_under(uid).map(|it| it.meta.uid.clone()).zip(owner)
                {
                    self.evicted_from.entry(node).or_default().entry(owner).or_insert(now);
                }
            }
            Fact::Deleted(uid) => self.note_drain(uid),
            Fact::PodGone(uid) => {
                let old = self.pods.remove(uid);
                self.note_failure(now, old);
            }
            Fact::Budget(budget) => {
                drop(self.budgets.insert(budget.meta.uid.clone(), budget.clone()))
            }
            Fact::BudgetGone(uid) => drop(self.budgets.remove(uid)),
            Fact::Request(request) => self.apply_request(now, request),
            Fact::RequestGone(name) => drop(self.requests.remove(name)),
            Fact::Cycle(cycle) => {
                // The node has been open to the pods of an earlier drain since that was rolled back.
                if !self.cycles.contains_key(&cycle.meta.name)
                    && let Some(node) = self.nodes.get(&*cycle.spec.node_name)
                {
                    self.evicted_from.remove(&node.meta.uid);
                }
                self.note_lost_stand_in(now, cycle);
                self.apply_cycle(now, cycle);
            }
            Fact::CycleGone(name) => drop(self.cycles.remove(name)),
            Fact::Cloud(fact) => self.apply_cloud(now, fact),
            Fact::Pooled(group) => drop(self.pooled.insert(group.clone())),
            Fact::Meddled(name) => drop(self.meddled.insert(name.clone())),
            Fact::Bad { culprit, bystander } => {
                self.culprits.entry(bystander.clone()).or_default().push(culprit.clone())
            }
            Fact::Available(is_up) => {
                self.operators += if *is_up { 1 } else { -1 };
                self.available_since = (self.operators > 0).then_some(now);
            }
            Fact::Warning(warning) => {
                self.warnings.entry(warning.object.clone()).or_default().push(warning.clone())
            }
            Fact::CheckSkipped(_)
            | Fact::ClaimDeleted(_)
            | Fact::DataGoes { .. }
            | Fact::Cap(_)
            | Fact::Maintained { .. }
            | Fact::Deployment(_)
            | Fact::DeploymentGone(_)
            | Fact::DisruptionBudget(_)
            | Fact::DisruptionBudgetGone(_)
            | Fact::Disruption(_)
            | Fact::DisruptionGone(_) => {}
        }
    }

    fn note_lost_stand_in(&mut self, now: Timestamp, cycle: &Cycle) {
        let is_credit = |id: &str| self.instances.get(id).is_some_and(|it| it.is_credit);
        let was_covered = |old: &Arc<Cycle>| old.replacements().any(is_credit);
        if self.cycles.get(&cycle.meta.name).is_some_and(was_covered)
            && !cycle.replacements().any(is_credit)
            && let Some(instance) = self.instances.get_mut(cycle.instance())
        {
            instance.lost_stand_in = Some(now);
        }
    }

    fn apply_node(&mut self, now: Timestamp, node: &Arc<Node>) {
        if let Some(instance) = self.instances.get_mut(&*node.provider_id) {
            instance.node = Some(node.meta.name.clone());
            instance.is_credit |= instance.is_new && node.is_ready;
            instance.up_since = instance.up_since.or(Some(now)).filter(|_| node.is_ready);
            instance.down_since = instance.down_since.or(Some(now)).filter(|_| !node.is_ready);
        }
        if !node.is_being_emptied() {
            self.draining.remove(&node.meta.name);
        }
        self.has_come_up = true;
        self.meddled.remove(&node.meta.name);
        self.nodes.insert(node.meta.name.clone(), node.clone());
    }

    fn apply_cycle(&mut self, now: Timestamp, cycle: &Arc<Cycle>) {
        if let Some(instance) =
            self.instances.get_mut(cycle.instance()).filter(|_| cycle.is_rolling_back())
        {
            instance.is_drained = false;
        }
        if cycle.status.ledger.as_ref().is_some_and(|it| it.surplus_kept) {
            for kept in cycle.replacements() {
                self.instances.entry(kept.to_owned()).and_modify(|it| it.claimed_by = None);
            }
        }
        if let Some(sizes) = self.groups.get_mut(cycle.group()) {
            sizes.is_unsettled |= cycle.has_leftover();
            // If the cycle's call is lost, a size that the owners just set can pass for ours.
            if cycle.pending_change().is_some_and(|it| it.to == i64::from(sizes.owners.0)) {
                sizes.note_our_change(now);
            }
        }
        self.ever_recorded.extend(cycle.replacements().map(str::to_owned));
        self.cycles.insert(cycle.meta.name.clone(), cycle.clone());
    }

    fn note_failure(&mut self, now: Timestamp, before: Option<Arc<Pod>>) {
        if let Some(pod) = before.filter(|pod| self.is_available(pod)) {
            self.pod_failures.retain(|(at, _)| now < *at + KNOWN_WITHIN);
            self.pod_failures.push((now, pod));
        }
    }

    fn note_drain(&mut self, pod: &str) {
        self.draining.extend(self.node_under(pod).map(|node| node.meta.name.clone()));
        let target = self.instance_under(pod).filter(|instance| {
            self.cycle_replacing(instance).is_some_and(|cycle| !self.may_drain_first(cycle))
        });
        if let Some(instance) = target.map(str::to_owned).and_then(|id| self.instances.get_mut(&id))
        {
            instance.is_drained |= instance.terminated_by.is_none();
        }
    }
}
