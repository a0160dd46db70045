//! What a pool does next: it is sized first, then repaired, then rolled.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use cyclops_api::{
    atlassian::v1::{FailureReason, conditions},
    cyclops::v1alpha1::{RKEMachinePool, keys},
};

use super::{
    CloudGroup, Outcome, Step, node_patch,
    pool::{Machine, Pool, count},
    request::{PURPOSES, Purpose, ended},
    tiers::Tiers,
};
use crate::{model::Request, snapshot::CLOUD_LAG, text, time::TimeExt};

/// A bad image would otherwise be launched and rolled back without pause.
const RETRIED_AFTER: Duration = Duration::from_mins(30);

/// `Ok(None)` means that there is nothing of the kind to do. An error is what it waits for.
type Next = Result<Option<Step>, String>;

pub(super) fn plan(pool: &Pool<'_>, tiers: &mut Tiers) -> Outcome {
    let mut outcome = Outcome::default();
    node_patch::nodes(pool, &mut outcome);
    outcome.steps.extend(node_patch::tags(pool));
    outcome.notes.extend(pool.cloud.doubts.iter().cloned());
    let chores = [Pool::grow, Pool::shrink, Pool::repair, Pool::leave_former_group, Pool::roll];
    let next = match pool.check_rest() {
        Ok(None) => {
            outcome.steps.extend(node_patch::strays(pool));
            chores.into_iter().find_map(|chore| {
                chore(pool, tiers).unwrap_or_else(|note| {
                    outcome.notes.push(note);
                    None
                })
            })
        }
        Ok(step) => step,
        Err(note) => {
            outcome.notes.insert(0, note);
            None
        }
    };
    if let Some(Step::Submit(request)) = &next {
        tiers.charge(pool.tier(), request);
    }
    outcome.steps.extend(next);
    outcome
}

impl<'a> Pool<'a> {
    /// Whether a running request would remove machines that need no longer go.
    fn regrets(&self, purpose: Purpose, request: &Request) -> bool {
        let Ok(validated) = &request.validated else { return false };
        let is_target = |it: &Machine<'_>| {
            validated.names.contains(it.name())
                || validated.spec.instances.iter().any(|id| id == it.instance)
        };
        let left: Vec<_> = self.machines_of(self.name).filter(is_target).collect();
        match purpose {
            _ if left.is_empty() => false,
            Purpose::Shrink => {
                self.quantity().is_none_or(|it| self.size().saturating_sub(count(&left)) < it)
            }
            Purpose::Repair => left.iter().all(Machine::is_ready) || self.has_too_many_unhealthy(),
            Purpose::Roll => false,
        }
    }

    /// While any request works on a group, its size and its members are not what they seem.
    fn check_rest(&self) -> Next {
        if let Some((purpose, request)) = self.open_request() {
            if !request.deleting && self.regrets(purpose, request) {
                return Ok(Some(Step::DeleteRequest(request.meta.clone())));
            }
            let wait = request.status.waits.first().map(|it| format!(": {}", it.message));
            let (name, wait) = (&request.meta.name, wait.unwrap_or_default());
            return Err(format!("request {name} is running{wait}"));
        }
        let is_ours = |group: &str| self.groups().any(|it| it == group);
        let running = self.snapshot.requests.iter().filter(|it| it.is_running());
        let others = running.filter(|it| it.groups.iter().any(|it| is_ours(it)));
        let cycles = self.snapshot.open_cycles().filter(|it| !it.is_done() && is_ours(it.group()));
        if let Some(other) =
            others.map(|it| &it.meta.name).chain(cycles.map(|it| &it.request)).next()
        {
            return Err(format!("request {other} is working on its group"));
        }
        let last = PURPOSES.into_iter().filter_map(|it| ended(self.request_for(it)?)).max();
        if last.is_some_and(|ended| self.now < ended.plus(CLOUD_LAG)) {
            return Err("the cloud may not show its last request yet".to_owned());
        }
        Ok(None)
    }

    fn submit(&self, purpose: Purpose, machines: &[Machine<'a>], surges: bool) -> Next {
        let Some(group) = machines.first().map(|it| it.group) else { return Ok(None) };
        self.check_node_in(group)?;
        let mut nodes = self.machines_of(group).filter_map(|it| it.node);
        if let Some(node) =
            nodes.find(|it| it.labels.get(keys::POOL_GROUP) != Some(&text::digest(group)))
        {
            return Err(format!("node {} has yet to be labelled", node.meta.name));
        }
        let Some(last) = self.request_for(purpose) else {
            return Ok(Some(Step::Submit(Box::new(self.request(purpose, machines, surges)))));
        };
        let is_unedited = self.stored.requested_at_generation == self.view.set.generation;
        match self.hold_after(last).filter(|_| is_unedited) {
            Some(hold) => Err(format!("request {} {hold}", last.meta.name)),
            None => Ok(Some(Step::DeleteRequest(last.meta.clone()))),
        }
    }

    /// Why the request that has ended is not followed by another yet.
    fn hold_after(&self, last: &Request) -> Option<String> {
        let (status, until) = (&last.status, "it is deleted or the set is edited");
        if !status.skipped_nodes.is_empty() {
            return Some(format!("has skipped a node, and holds the pool until {until}"));
        }
        let reason = FailureReason::from(&*status.condition(conditions::FAILED)?.reason);
        // The old node has gone then, so each further try would harm more.
        if matches!(reason, FailureReason::NotRecovered | FailureReason::Cancelled) {
            let cause = &status.message;
            return Some(format!("has failed, and holds the pool until {until}: {cause}"));
        }
        let retry = ended(last)?.plus(RETRIED_AFTER);
        (self.now < retry).then(|| {
            format!("has failed, and is made again at {retry} or once {until}: {}", status.message)
        })
    }

    fn check_node_in(&self, group: &'a str) -> Result<(), String> {
        let machines: Vec<_> = self.machines_of(group).collect();
        if machines.is_empty() || machines.iter().any(|it| it.node.is_some()) {
            return Ok(());
        }
        Err(format!(
            "group {group} has no node in this cluster, so it is neither shrunk nor repaired"
        ))
    }

    /// While a pool moves, the machines of its former groups count against the surge.
    fn grow(&self, tiers: &Tiers) -> Next {
        let (wanted, old) =
            (self.wanted(), count(self.machines.iter().filter(|it| it.group != self.name)));
        let surge = if tiers.check_turn(self).is_ok() { self.limits()?.0 } else { 0 };
        let size = wanted.min(wanted.saturating_add(surge).saturating_sub(old));
        let most = self.cloud.group.max_size;
        let allowed = size.min(most.try_into().unwrap_or(0));
        if allowed > self.size() {
            return Ok(Some(Step::Resize { group: self.name.to_owned(), size: allowed }));
        }
        if allowed < size {
            return Err(format!("group {} has a maximum size of {most}: raise it", self.name));
        }
        let failure = self.cloud.launch_failure.as_ref();
        failure.map_or(Ok(None), |cause| Err(format!("group {} cannot launch: {cause}", self.name)))
    }

    /// The surge, and how many available machines it can do without.
    fn limits(&self) -> Result<(u32, u32), String> {
        let limits = self.spec.rollout_limits(self.wanted()).map_err(|error| error.to_string())?;
        let needed = self.wanted().saturating_sub(limits.unavailable);
        Ok((limits.surge, self.available().saturating_sub(needed)))
    }

    /// How many machines the group has beyond `size`, or else the step that calls off its launches.
    fn excess(
        &self,
        name: &'a str,
        cloud: &CloudGroup,
        size: u32,
    ) -> Result<Result<usize, Step>, String> {
        let (group, machines) = (&cloud.group, count(self.machines_of(name)));
        let floor = i64::from(size).max(group.min_size);
        if group.size <= floor {
            let is_stuck = group.size > size.into();
            return if is_stuck {
                Err(format!("group {name} has a minimum size of {floor}: lower it"))
            } else {
                Ok(Ok(0))
            };
        }
        if group.shortfall() <= 0 {
            return Ok(Ok((group.size - floor).try_into().unwrap_or(0)));
        }
        // With a launch under way, the group would terminate a node of its own choice.
        self.check_node_in(name)?;
        if cloud.launch_failure.is_none() {
            return Err(format!("group {name} is launching, and shrinks afterwards"));
        }
        let size = machines.max(floor.try_into().unwrap_or(0));
        Ok(Err(Step::Resize { group: name.to_owned(), size }))
    }

    /// Marked machines, then unavailable ones, then those of the fullest zone. In a group that evens
    /// out its zones by terminating nodes, the zone comes before availability.
    fn in_order_of_leaving(
        &self,
        name: &'a str,
        cloud: &CloudGroup,
    ) -> impl Iterator<Item = Machine<'a>> + use<'a> {
        let is_marked = |it: &Machine<'_>| it.node.is_some_and(|node| node.goes_first);
        let mut machines: Vec<_> = self.machines_of(name).collect();
        machines.sort_by_key(|it| (!is_marked(it), it.is_available(), !it.is_outdated));
        let mut zones: BTreeMap<_, u32> = BTreeMap::new();
        let mut count_staying = |zone| *zones.entry(zone).and_modify(|it| *it += 1).or_default();
        let mut ranked: Vec<_> =
            machines.into_iter().rev().map(|it| (it, Reverse(count_staying(it.zone)))).collect();
        ranked.reverse();
        let evens_out = !cloud.group.balanced_zones.is_empty();
        ranked.sort_by_key(|(it, staying)| {
            (!is_marked(it), evens_out.then_some(*staying), it.is_available(), *staying)
        });
        ranked.into_iter().map(|(it, _)| it)
    }

    fn shrink(&self, tiers: &Tiers) -> Next {
        let Some(quantity) = self.quantity() else { return Ok(None) };
        let excess = match self.excess(self.name, self.cloud, quantity)? {
            Ok(0) => return Ok(None),
            Ok(excess) => excess,
            Err(step) => return Ok(Some(step)),
        };
        let machines = self.in_order_of_leaving(self.name, self.cloud);
        let admitted = tiers.admit(self, Purpose::Shrink, machines.take(excess))?;
        self.submit(Purpose::Shrink, &admitted, false)
    }

    fn repair(&self, tiers: &Tiers) -> Next {
        let due: Vec<_> = self.due_for_repair().collect();
        if due.is_empty() {
            return Ok(None);
        }
        let names = text::some_of(due.iter().map(Machine::name), ", ");
        if let Some(cause) =
            self.spec.paused.then(|| "it is paused".to_owned()).or_else(|| self.breaker())
        {
            return Err(format!("the repair of {names} waits: {cause}"));
        }
        self.submit(Purpose::Repair, &tiers.admit(self, Purpose::Repair, due.into_iter())?, false)
    }

    fn leave_former_group(&self, tiers: &Tiers) -> Next {
        let Some(&(name, cloud)) = self.former.first() else { return Ok(None) };
        tiers.check_turn(self)?;
        match self.excess(name, cloud, 0)? {
            Ok(0) => Ok(None),
            Ok(excess) => {
                self.replace(tiers, self.in_order_of_leaving(name, cloud).take(excess), None)
            }
            Err(step) => Ok(Some(step)),
        }
    }

    fn roll(&self, tiers: &Tiers) -> Next {
        let is_late = |it: &Machine<'_>| {
            it.launched
                .is_some_and(|at| self.now > at.plus(RKEMachinePool::DEFAULT_STARTUP_TIMEOUT))
        };
        let outdated = self.machines_of(self.name).filter(|it| it.is_outdated);
        let mut outdated = outdated.filter(|it| it.node.is_some() || is_late(it)).peekable();
        if outdated.peek().is_none() || !self.former.is_empty() {
            return Ok(None);
        }
        tiers.check_turn(self)?;
        if let Some(fresh) = self.fresh_and_outdated() {
            let name = fresh.name();
            return Err(format!("its rollout has stopped: {name} is new, and outdated too"));
        }
        if outdated.peek().is_some_and(|it| it.node.is_none()) {
            return self.replace(tiers, outdated.filter(|it| it.node.is_none()), None);
        }
        let beyond = self.size().saturating_sub(self.wanted());
        let surge = self.limits()?.0.saturating_sub(beyond);
        self.replace(tiers, outdated, Some(surge).filter(|it| *it > 0))
    }

    /// With no surge, available machines go only as far as the pool can do without them.
    fn replace(
        &self,
        tiers: &Tiers,
        machines: impl Iterator<Item = Machine<'a>>,
        surge: Option<u32>,
    ) -> Next {
        let mut chosen: Vec<_> = machines.collect();
        let most = surge
            .unwrap_or(self.limits()?.1 + count(chosen.iter().filter(|it| !it.is_available())));
        chosen.truncate(most as usize);
        if chosen.is_empty() {
            let available = self.available();
            return Err(format!("its rollout waits: only {available} machines are available"));
        }
        let admitted = tiers.admit(self, Purpose::Roll, chosen.into_iter())?;
        self.submit(Purpose::Roll, &admitted, surge.is_some())
    }
}
