//! Instances and the sizes of groups.

use std::time::Duration;

use super::World;
use crate::{Actor, CloudFact, Name, Timestamp};

/// The longest that a change to a group may take to show in a read, with the read's own age.
const SHOWN_WITHIN: Duration = Duration::from_secs(10);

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
    /// The group's size has been lowered, or a rollback has left something in it. An instance over
    /// the size may then be nobody's surge.
    pub(crate) is_unsettled: bool,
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
                *self.instance_mut(instance) = Instance {
                    group: group.clone(),
                    launched: now,
                    is_member: true,
                    is_new: self.has_come_up,
                    weight: *weight,
                    ..Instance::default()
                }
            }
            CloudFact::Membership { instance, is_member } => {
                self.instance_mut(instance).is_member = *is_member
            }
            CloudFact::Stopped { instance } => self.instance_mut(instance).is_stopped = true,
            CloudFact::Terminating { instance, by } => {
                let instance = self.instances.entry(instance.clone()).or_default();
                instance.terminated_by = Some(*by);
                // Nothing need stand in for an instance by which the owners shrink their group.
                instance.is_drained &= (self.groups.get(&instance.group))
                    .is_none_or(|sizes| *by != Actor::Other || sizes.owners_set != Some(now));
            }
            CloudFact::Terminated { instance } => self.instance_mut(instance).is_terminated = true,
            CloudFact::Sized { group, size, max_size, by } => {
                self.apply_sizes(now, group, (*size, *max_size), *by)
            }
            CloudFact::Booted { .. } => {}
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
