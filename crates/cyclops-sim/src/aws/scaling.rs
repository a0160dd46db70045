//! What a group does by itself: it keeps its size, evens out its zones, and refreshes its instances.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{Actor, Cloud, CloudFact, Group, Instance, Lifecycle, Power};

/// No document says how long a group bears with uneven zones.
const REBALANCES_AFTER: Duration = Duration::from_mins(2);

impl Cloud {
    pub(super) fn run_groups(&mut self) {
        let now = self.now;
        let is_off_size =
            |group: &&Group| !group.is_on_demand && self.capacity(&group.name) != group.size;
        let off_size: Vec<_> = self.groups.values().filter(is_off_size).cloned().collect();
        self.off_size.retain(|name, _| off_size.iter().any(|group| group.name == *name));
        for group in off_size {
            if now >= *self.off_size.entry(group.name.clone()).or_insert(now) + group.reaction_time
            {
                self.scale(&group);
                self.off_size.remove(&group.name);
            }
        }
        let is_free = |group: &&Group| {
            !group.is_on_demand && group.launches() && !group.is_suspended("Terminate")
        };
        let uneven = self.groups.values().filter(is_free).filter(|it| self.is_uneven(it));
        let uneven: Vec<_> = uneven.cloned().collect();
        self.uneven.retain(|name, _| uneven.iter().any(|group| group.name == *name));
        for group in uneven {
            if now >= *self.uneven.entry(group.name.clone()).or_insert(now) + REBALANCES_AFTER {
                self.facts.push(CloudFact::Rebalancing { group: group.name.clone() });
                self.launch(&group);
                self.victim(&group).iter().for_each(|victim| self.retire(victim, Actor::Other));
            }
        }
        let refreshing = self.groups.values().filter(is_free).filter(|it| it.refresh.is_some());
        for group in refreshing.cloned().collect::<Vec<_>>() {
            self.refresh(&group);
        }
    }

    fn scale(&mut self, group: &Group) {
        while group.launches() && self.capacity(&group.name) < group.size {
            self.launch(group);
        }
        // A group tolerates an overshoot of less than its heaviest type of instance.
        let heaviest = self
            .members(&group.name)
            .map(|instance| instance.image.weight)
            .fold(group.image.weight, u32::max);
        while !group.is_suspended("Terminate")
            && self.capacity(&group.name) >= group.size + heaviest
            && let Some(victim) = self.victim(group)
        {
            self.retire(&victim, Actor::ScaleIn);
        }
    }

    /// The default policy: the fullest zone, and there the oldest image, whatever runs on it.
    fn victim(&self, group: &Group) -> Option<String> {
        let zones = self.zones(group);
        let members = self.members(&group.name).filter(|it| it.counts() && !it.is_protected);
        let rank = |it: &&Instance| (Reverse(zones[&*it.zone]), it.image.version);
        members.min_by_key(rank).map(|instance| instance.id.clone())
    }

    /// Replaces one instance at a time. The group gets its new image only at the end.
    fn refresh(&mut self, group: &Group) {
        let members =
            || self.members(&group.name).filter(|it| it.lifecycle != Some(Lifecycle::Standby));
        let is_up = |it: &Instance| it.counts() && it.power != Power::Booting;
        if self.capacity(&group.name) < group.size || !members().all(is_up) {
            return;
        }
        let old = members().find(|it| Some(it.image) != group.refresh);
        match old.map(|instance| instance.id.clone()) {
            Some(old) => self.retire(&old, Actor::Other),
            None => {
                self.edit_group(&group.name, |it| it.image = it.refresh.take().unwrap_or(it.image))
            }
        }
    }

    pub(super) fn capacity(&self, group: &str) -> u32 {
        self.members(group).filter(|it| it.counts()).map(|it| it.image.weight).sum()
    }

    /// The number of members in each zone.
    pub fn zones<'a>(&'a self, group: &'a Group) -> BTreeMap<&'a str, usize> {
        let mut zones: BTreeMap<_, _> = group.zones.iter().map(|zone| (&**zone, 0)).collect();
        for member in self.members(&group.name).filter(|it| it.counts()) {
            *zones.entry(&member.zone).or_default() += 1;
        }
        zones
    }

    /// Whether the group is at its size, and has cause to rebalance.
    pub(super) fn is_uneven(&self, group: &Group) -> bool {
        let is_plain = || self.members(&group.name).all(|it| it.image.weight == 1);
        if !group.rebalances() || self.capacity(&group.name) != group.size || !is_plain() {
            return false;
        }
        let counts = self.zones(group).into_values();
        let (least, most) = counts.fold((usize::MAX, 0), |(a, b), it| (a.min(it), b.max(it)));
        most > least + 1
    }

    /// Takes an instance from the warm pool, or makes one.
    pub(super) fn launch(&mut self, group: &Group) {
        let is_warm =
            |it: &&Instance| it.lifecycle == Some(Lifecycle::Warmed) && it.power == Power::Stopped;
        let warm = self.members(&group.name).find(is_warm).cloned();
        let instance = warm.unwrap_or_else(|| self.make(group));
        self.start(group, instance);
    }

    fn start(&mut self, group: &Group, mut instance: Instance) {
        let boot_time = instance.boot_time;
        (instance.power, instance.due) = (Power::Booting, self.now + boot_time);
        // A group puts an instance in service once EC2 runs it, well before a kubelet starts.
        let pending_for = match group.launch_hook_time {
            None => boot_time / 4,
            Some(_) if instance.image.machine == super::Machine::Healthy => boot_time,
            Some(timeout) => timeout,
        };
        instance.in_service_at = self.now + pending_for;
        (instance.lifecycle, instance.is_held) =
            (Some(Lifecycle::Pending), group.launch_hook_time.is_some());
        self.facts.push(CloudFact::Launched {
            instance: instance.provider_id(),
            group: group.name.clone(),
            weight: instance.image.weight,
        });
        self.instances.insert(instance.id.clone(), instance);
    }

    /// Launches one instance, for a NodeClaim that `owner` has made or else for Karpenter's own. Returns its ID.
    pub(crate) fn launch_on_demand(
        &mut self,
        name: &str,
        zone: Option<&str>,
        owner: Option<&str>,
    ) -> String {
        let mut group = self.groups[name].clone();
        group.zones.retain(|it| zone.is_none_or(|zone| it == zone));
        let instance = self.make(&group);
        if let Some(request) = owner.and_then(|owner| owner.rsplit('/').next()) {
            let (instance, group) = (instance.provider_id(), name.to_owned());
            self.facts.push(CloudFact::Claimed { instance, group, request: request.into() });
        }
        let id = instance.id.clone();
        self.start(&group, instance);
        id
    }

    /// Starts an instance for the group's warm pool. Its kubelet runs for a moment before it is stopped.
    pub fn warm_up(&mut self, name: &str) {
        self.edit_group(name, |group| group.has_warm_pool = true);
        let instance = self.make(&self.groups[name].clone());
        self.facts.push(CloudFact::Warming { instance: instance.provider_id() });
        self.instances.insert(instance.id.clone(), instance);
    }
}
