//! Instances and the sizes of groups.

use std::{collections::BTreeMap, time::Duration};

use super::World;
use crate::{Actor, CloudFact, Health, Name, Timestamp};

/// The longest that a change to a group may take to show in a read, with the read's own age.
pub(crate) const SHOWN_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about an instance")]
pub(crate) struct Instance {
    pub(crate) group: String,
    pub(crate) launched: Timestamp,
    pub(crate) node: Option<Name>,
    pub(crate) weight: u32,
    pub(crate) is_member: bool,
    pub(crate) is_stopped: bool,
    pub(crate) is_terminated: bool,
    pub(crate) terminated_by: Option<Actor>,
    /// Launched after the cluster came up, and has been Ready: capacity that can stand in.
    pub(crate) is_credit: bool,
    pub(crate) is_new: bool,
    /// For a target: when its record last dropped a replacement that had been Ready.
    pub(crate) lost_stand_in: Option<Timestamp>,
    /// The request whose NodeClaim it is, unless a rollback has left it to its pool.
    pub(crate) claimed_by: Option<Name>,
    /// A target that has lost pods to its cycle, which has not been rolled back.
    pub(crate) is_drained: bool,
    /// Since when the instance's Node has been Ready.
    pub(crate) up_since: Option<Timestamp>,
    /// Since when the instance's Node has not been Ready, or has been gone.
    pub(crate) down_since: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Sizes {
    /// The size and the maximum.
    pub(crate) actual: (u32, u32),
    /// The sizes as the group's owners last set them.
    pub(crate) owners: (u32, u32),
    owners_set: Option<Timestamp>,
    pub(crate) last_shrunk_by: Option<Actor>,
    /// The owners changed them while a change of ours stood.
    pub(crate) was_raced: bool,
    /// The group's size has been lowered, it has rebalanced, or a rollback has left something in it. An
    /// instance over the size may then be nobody's surge.
    pub(crate) is_unsettled: bool,
    /// When the group last got an instance, or lost one to anyone but the operator.
    pub(crate) last_stirred: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct TargetGroup {
    pub(crate) targets: BTreeMap<String, Target>,
    /// When a target last ceased to be healthy with no cycle behind that.
    pub(crate) last_failure: Option<Timestamp>,
}

pub(crate) struct Target {
    pub(crate) health: Health,
    pub(crate) is_attached: bool,
    /// The target is healthy, or has been draining since it was.
    pub(crate) has_requests: bool,
}

impl Sizes {
    /// The cloud has no conditional write, and the owners' may not have shown in our read yet.
    pub(super) fn note_our_change(&mut self, now: Timestamp) {
        self.was_raced |= self.owners_set.is_some_and(|set| now < set + SHOWN_WITHIN);
    }
}

impl World {
    pub(super) fn apply_cloud(&mut self, now: Timestamp, fact: &CloudFact) {
        match fact {
            CloudFact::Launched { instance, group, weight } => {
                self.groups.entry(group.clone()).or_default().last_stirred = Some(now);
                *self.instance_mut(instance) = Instance {
                    group: group.clone(),
                    launched: now,
                    is_member: true,
                    is_new: self.has_come_up,
                    weight: *weight,
                    claimed_by: self.instance_mut(instance).claimed_by.take(),
                    ..Instance::default()
                }
            }
            CloudFact::Claimed { instance, group, request } => {
                // A NodePool has no size to count from.
                self.groups.entry(group.clone()).or_default().is_unsettled = true;
                self.instance_mut(instance).claimed_by = Some(request.clone());
            }
            CloudFact::Membership { instance, is_member } => {
                self.instance_mut(instance).is_member = *is_member
            }
            CloudFact::Stopped { instance } => self.instance_mut(instance).is_stopped = true,
            CloudFact::Terminating { instance, by } => {
                let instance = self.instances.entry(instance.clone()).or_default();
                instance.terminated_by = Some(*by);
                if let Some(sizes) = self.groups.get_mut(&instance.group) {
                    sizes.last_stirred =
                        sizes.last_stirred.max((*by != Actor::Operator).then_some(now));
                }
                // Nothing need stand in for an instance by which the owners shrink their group.
                instance.is_drained &= (self.groups.get(&instance.group))
                    .is_none_or(|sizes| *by != Actor::Other || sizes.owners_set != Some(now));
            }
            CloudFact::Terminated { instance } => self.instance_mut(instance).is_terminated = true,
            CloudFact::Sized { group, size, max_size, by } => {
                self.apply_sizes(now, group, (*size, *max_size), *by)
            }
            CloudFact::Rebalancing { group } => {
                self.groups.entry(group.clone()).or_default().is_unsettled = true
            }
            CloudFact::Warming { instance } => drop(self.warmed.insert(instance.clone())),
            CloudFact::Target { target_group, instance, health, is_attached } => {
                self.apply_target(now, (target_group, instance), *health, *is_attached)
            }
            CloudFact::Booted { .. } | CloudFact::Unbalanced { .. } => {}
        }
    }

    fn apply_target(
        &mut self,
        now: Timestamp,
        (name, id): (&str, &str),
        health: Option<Health>,
        is_attached: bool,
    ) {
        let is_up = |it: &Instance| {
            it.up_since.is_some() && it.terminated_by.is_none_or(|by| by == Actor::Operator)
        };
        let is_taken = health == Some(Health::Draining)
            && self.instances.get(id).is_some_and(is_up)
            && self.cycle_replacing(id).or(self.cycle_withdrawing(id)).is_some();
        let group = self.target_groups.entry(name.to_owned()).or_default();
        let was_healthy = group.targets.remove(id).is_some_and(|it| it.health == Health::Healthy);
        if was_healthy && !is_taken {
            group.last_failure = Some(now);
        }
        if let Some(health) = health {
            let has_requests =
                health == Health::Healthy || (was_healthy && health == Health::Draining);
            group.targets.insert(id.to_owned(), Target { health, is_attached, has_requests });
        }
    }

    fn instance_mut(&mut self, id: &str) -> &mut Instance {
        self.instances.entry(id.to_owned()).or_default()
    }

    fn apply_sizes(&mut self, now: Timestamp, group: &str, to: (u32, u32), by: Actor) {
        let cycles = || self.records().filter(|cycle| cycle.group() == group);
        // What a pool or a `shrink` asks for is the owners' size, whoever makes the call.
        let is_asked = (cycles().find(|cycle| cycle.pending_change().is_some()))
            .map_or(self.pooled.contains(group), |cycle| self.allowed(cycle.request()).shrink);
        let is_changed_by_us = cycles().any(|cycle| {
            !cycle.is_done()
                && (cycle.is_rolling_back()
                    || cycle.size_offset() != 0
                    || cycle.pending_change().is_some())
        });
        let sizes = self.groups.entry(group.to_owned()).or_default();
        let wanted = sizes.owners.0;
        match by {
            Actor::Operator if is_asked => sizes.owners.0 = to.0,
            Actor::Operator => sizes.note_our_change(now),
            Actor::ScaleIn | Actor::Other => {
                sizes.was_raced |= is_changed_by_us;
                (sizes.owners, sizes.owners_set) = (to, Some(now).filter(|_| self.has_come_up));
            }
        }
        sizes.is_unsettled |= sizes.owners.0 < wanted;
        if to.0 < sizes.actual.0 {
            sizes.last_shrunk_by = Some(by);
        }
        sizes.actual = to;
    }
}
