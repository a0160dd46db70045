//! The state of things, as the facts so far tell it.

use std::collections::{BTreeMap, BTreeSet};

use cyclops_plan::{
    Timestamp,
    record::{Budget, Cycle, Name, Node, Pod, Request, Stage},
    snapshot::CLOUD_LAG,
};

use super::{
    Fact,
    grants::{self, Grants},
    policies::{self, Policies},
    recovery::{self, Losses},
};
use crate::aws::{Actor, CloudFact};

#[derive(Default)]
pub(super) struct World {
    pub(super) nodes: BTreeMap<Name, Node>,
    pub(super) residue: BTreeMap<Name, Vec<String>>,
    pub(super) pods: BTreeMap<Name, Pod>,
    pub(super) evicted: BTreeSet<Name>,
    pub(super) budgets: BTreeMap<Name, Budget>,
    pub(super) requests: BTreeMap<Name, Run>,
    pub(super) cycles: BTreeMap<Name, Cycle>,
    pub(super) instances: BTreeMap<String, Instance>,
    pub(super) groups: BTreeMap<String, Sizes>,
    pub(super) grants: Grants,
    pub(super) policies: Policies,
    pub(super) losses: Losses,
    pub(super) warnings: BTreeSet<String>,
    pub(super) meddled: BTreeSet<Name>,
    pooled: BTreeSet<String>,
    /// Since when the operator has been able to work, if it is.
    pub(super) available_since: Option<Timestamp>,
    operators: i32,
    /// Whether the first nodes have joined.
    has_come_up: bool,
}

/// A request, and what the judge has worked out about it.
pub(super) struct Run {
    pub(super) request: Request,
    /// The instances of the nodes that it selected when it was first taken up.
    pub(super) targets: BTreeSet<String>,
    /// For each stage: the most nodes that it has ever allowed to be there or further on.
    pub(super) limits: BTreeMap<Stage, usize>,
    /// Since when it has named no wait.
    pub(super) silent_since: Option<Timestamp>,
}

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about an instance")]
pub(super) struct Instance {
    pub(super) group: String,
    pub(super) node: Option<Name>,
    pub(super) weight: u32,
    pub(super) is_member: bool,
    pub(super) is_stopped: bool,
    pub(super) is_terminated: bool,
    pub(super) terminated_by: Option<Actor>,
    /// Launched after the cluster came up, and has been Ready: capacity that can stand in.
    pub(super) is_credit: bool,
    pub(super) is_new: bool,
    /// A target that has lost pods to its cycle, which has not been rolled back.
    pub(super) is_drained: bool,
    /// Since when its Node has not been Ready, or has been gone.
    pub(super) down_since: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Sizes {
    pub(super) actual: (u32, u32),
    /// As its owners last set them.
    pub(super) owners: (u32, u32),
    owners_set: Option<Timestamp>,
    pub(super) last_shrunk_by: Option<Actor>,
    /// The owners changed them while a change of ours stood.
    pub(super) was_raced: bool,
}

impl Sizes {
    /// The cloud has no conditional write, and the owners' may not have shown in our read yet.
    fn note_our_change(&mut self, now: Timestamp) {
        self.was_raced |= self
            .owners_set
            .is_some_and(|set| now.duration_since(set).unsigned_abs() < CLOUD_LAG * 2);
    }
}

impl World {
    pub(super) fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        self.pods.values().filter(move |pod| pod.node.as_deref() == Some(node))
    }

    pub(super) fn node_of(&self, instance: &str) -> Option<&Node> {
        self.nodes.get(self.instances.get(instance)?.node.as_ref()?)
    }

    pub(super) fn instance_under(&self, pod: &Name) -> Option<&str> {
        let node = self.pods.get(pod)?.node.as_ref();
        self.instances
            .iter()
            .find(|(_, instance)| instance.node.as_ref() == node)
            .map(|(id, _)| id.as_str())
    }

    /// The cycle that is replacing this instance, and has not given up.
    pub(super) fn cycle_replacing(&self, instance: &str) -> Option<&Cycle> {
        self.cycles
            .values()
            .find(|cycle| cycle.instance() == instance && !cycle.is_undoing() && !cycle.has_ended())
    }

    pub(super) fn is_surplus(&self, instance: &str) -> bool {
        let rolling_back = self.cycles.values().filter(|cycle| cycle.is_undoing());
        rolling_back
            .flat_map(|cycle| &cycle.status.replacements)
            .any(|replacement| replacement.provider_id == instance)
    }

    pub(super) fn is_available(&self, pod: &Pod) -> bool {
        pod.is_available() && !self.evicted.contains(&pod.meta.uid)
    }

    pub(super) fn available(&self, covers: impl Fn(&Pod) -> bool) -> usize {
        self.pods.values().filter(|pod| covers(pod) && self.is_available(pod)).count()
    }

    pub(super) fn apply(&mut self, now: Timestamp, fact: &Fact) {
        grants::apply(self, now, fact);
        policies::apply(self, now, fact);
        recovery::apply(self, fact);
        match fact {
            Fact::Node { node, residue } => {
                if let Some(instance) = self.instances.get_mut(&*node.provider_id) {
                    instance.node = Some(node.meta.name.clone());
                    instance.is_credit |= instance.is_new && node.ready;
                    instance.down_since = instance.down_since.or(Some(now)).filter(|_| !node.ready);
                }
                self.has_come_up = true;
                self.meddled.remove(&node.meta.name);
                self.residue.insert(node.meta.name.clone(), residue.clone());
                self.nodes.insert(node.meta.name.clone(), (**node).clone());
            }
            Fact::NodeGone(name) => {
                let node = self.nodes.remove(name);
                if let Some(instance) = node.and_then(|it| self.instances.get_mut(&*it.provider_id))
                {
                    instance.down_since.get_or_insert(now);
                }
                self.residue.remove(name);
            }
            Fact::Pod(pod) => drop(self.pods.insert(pod.meta.uid.clone(), (**pod).clone())),
            Fact::Evicted(uid) => {
                let target = self.instance_under(uid).filter(|instance| {
                    self.cycle_replacing(instance)
                        .is_some_and(|cycle| !cycle.spec.cycle_settings.drains_first())
                });
                if let Some(instance) =
                    target.map(str::to_owned).and_then(|id| self.instances.get_mut(&id))
                {
                    instance.is_drained = true;
                }
                self.evicted.insert(uid.clone());
            }
            Fact::PodGone(uid) => drop(self.pods.remove(uid)),
            Fact::Budget(budget) => {
                drop(self.budgets.insert(budget.meta.uid.clone(), (**budget).clone()))
            }
            Fact::BudgetGone(uid) => drop(self.budgets.remove(uid)),
            Fact::Request(request) => self.apply_request(now, request),
            Fact::RequestGone(name) => drop(self.requests.remove(name)),
            Fact::Cycle(cycle) => {
                if let Some(instance) =
                    self.instances.get_mut(cycle.instance()).filter(|_| cycle.is_undoing())
                {
                    instance.is_drained = false;
                }
                // If its call is lost, a number that the owners have just set can pass for ours.
                if let Some((sizes, change)) =
                    self.groups.get_mut(cycle.group()).zip(cycle.pending_change())
                    && change.to == i64::from(sizes.owners.0)
                {
                    sizes.note_our_change(now);
                }
                self.cycles.insert(cycle.meta.name.clone(), (**cycle).clone());
            }
            Fact::CycleGone(name) => drop(self.cycles.remove(name)),
            Fact::Cloud(fact) => self.apply_cloud(now, fact),
            Fact::Pooled(group) => drop(self.pooled.insert(group.clone())),
            Fact::Meddled(node) => drop(self.meddled.insert(node.clone())),
            Fact::Available(is_up) => {
                self.operators += if *is_up { 1 } else { -1 };
                self.available_since = (self.operators > 0).then_some(now);
            }
            Fact::Warning(reason) => drop(self.warnings.insert(reason.clone())),
            Fact::CheckSkipped(_)
            | Fact::DataLost(_)
            | Fact::SpecWritten(_)
            | Fact::Deleted(_)
            | Fact::Cap(_)
            | Fact::Deployment(_)
            | Fact::DeploymentGone(_)
            | Fact::DisruptionBudget(_)
            | Fact::DisruptionBudgetGone(_)
            | Fact::Disruption(_)
            | Fact::DisruptionGone(_) => {}
        }
    }

    fn apply_request(&mut self, now: Timestamp, request: &Request) {
        // After a broken watch, a request may be first seen when it is already admitted.
        let is_admitted = self
            .requests
            .get(&request.meta.name)
            .is_some_and(|run| run.request.admitted_scope().is_some());
        let run = self.requests.entry(request.meta.name.clone()).or_insert_with(|| Run {
            request: request.clone(),
            targets: BTreeSet::new(),
            limits: BTreeMap::new(),
            silent_since: None,
        });
        if let Ok(order) = &request.order {
            let settings = &order.spec.cycle_settings;
            let [drained, surged] = [settings.drain_limit(), settings.surge_limit()]
                .map(|limit| limit.map_or(usize::MAX, usize::from));
            let started = surged.saturating_add(settings.waiting_limit().map_or(0, usize::from));
            for (stage, limit) in
                [(Stage::Waiting, started), (Stage::Surging, surged), (Stage::Draining, drained)]
            {
                run.limits
                    .entry(stage)
                    .and_modify(|most| *most = limit.max(*most))
                    .or_insert(limit);
            }
            if !is_admitted {
                let cut_off = request
                    .status
                    .scope
                    .as_ref()
                    .and_then(|scope| scope.cut_off.as_ref())
                    .map_or(now, |time| time.0);
                let is_named = |node: &Node| {
                    order.names.contains(&*node.meta.name)
                        || (order.names.is_empty() && order.spec.instances.is_empty())
                };
                let selected = self
                    .nodes
                    .values()
                    .filter(|node| node.labels.satisfy(&order.selector) && is_named(node));
                // A target whose Node has been deleted since is a target still.
                let is_unedited =
                    run.request.order.as_ref().is_ok_and(|old| old.digest == order.digest);

                let node_of = |id: &str| self.nodes.get(self.instances.get(id)?.node.as_ref()?);
                run.targets.retain(|id| is_unedited && node_of(id).is_none());
                run.targets.extend(
                    selected
                        .filter(|node| node.meta.created <= cut_off)
                        .map(|node| node.provider_id.to_string()),
                );
                run.targets.extend(order.spec.instances.iter().cloned());
                if request.status.scope.is_none() {
                    // The Go manager chose them.
                    run.targets.extend(
                        request.status.nodes_to_terminate.iter().map(|it| it.provider_id.clone()),
                    );
                }
            }
        }
        let has_moved_on = run.request.status.num_nodes_cycled != request.status.num_nodes_cycled;
        let is_silent = !request.has_ended() && request.status.waits.is_empty();
        run.silent_since =
            is_silent.then(|| run.silent_since.filter(|_| !has_moved_on).unwrap_or(now));
        run.request = request.clone();
    }

    fn apply_cloud(&mut self, now: Timestamp, fact: &CloudFact) {
        let mut edit = |id: &str, edit: &dyn Fn(&mut Instance)| {
            edit(self.instances.entry(id.to_owned()).or_default())
        };
        match fact {
            CloudFact::Launched { instance, group, weight } => {
                let is_new = self.has_come_up;
                edit(instance, &|instance| {
                    *instance = Instance {
                        group: group.clone(),
                        is_member: true,
                        is_new,
                        weight: *weight,
                        ..Instance::default()
                    }
                });
            }
            CloudFact::Membership { instance, is_member } => {
                edit(instance, &|instance| instance.is_member = *is_member)
            }
            CloudFact::Stopped { instance } => {
                edit(instance, &|instance| instance.is_stopped = true)
            }
            CloudFact::Terminating { instance, by } => {
                let instance = self.instances.entry(instance.clone()).or_default();
                instance.terminated_by = Some(*by);
                // Nothing need stand in for an instance by which the owners shrink their group.
                instance.is_drained &= self
                    .groups
                    .get(&instance.group)
                    .is_none_or(|sizes| *by != Actor::Other || sizes.owners_set != Some(now));
            }
            CloudFact::Terminated { instance } => {
                edit(instance, &|instance| instance.is_terminated = true)
            }
            CloudFact::Sized { group, size, max_size, by } => {
                // What a pool or a `shrink` asks for is the owners' size, whoever makes the call.
                let changing = self
                    .cycles
                    .values()
                    .find(|it| it.group() == group && it.pending_change().is_some());
                let is_asked = changing
                    .map_or(self.pooled.contains(group), |it| it.spec.cycle_settings.shrink);
                let sizes = self.groups.entry(group.clone()).or_default();
                if *by == Actor::Operator && is_asked {
                    sizes.owners.0 = *size;
                } else if *by == Actor::Operator {
                    sizes.note_our_change(now);
                } else {
                    sizes.was_raced |= self.cycles.values().any(|cycle| {
                        cycle.group() == group
                            && !cycle.is_done()
                            && (cycle.is_undoing()
                                || cycle.size_offset() != 0
                                || cycle.pending_change().is_some())
                    });
                    (sizes.owners, sizes.owners_set) =
                        ((*size, *max_size), Some(now).filter(|_| self.has_come_up));
                }
                if *size < sizes.actual.0 {
                    sizes.last_shrunk_by = Some(*by);
                }
                sizes.actual = (*size, *max_size);
            }
            CloudFact::Booted { .. } => {}
        }
    }
}
