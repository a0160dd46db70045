//! A group evens out its zones by terminating members of its own choice, past every budget. So it is
//! made smaller only in a zone that is among its fullest.
//!
//! Detaching needs none of this: the group launches in its emptiest zone once the instance has left.

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::{CycleSettings, FailureReason, SurgeStrategy, WaitReason};

use super::{cover, ledger};
use crate::{
    cycle::{Attempt, Check, Pass, Stop, View, Waiting, Work},
    model::{Course, Cycle, Group, Slot},
    snapshot::CLOUD_LAG,
    task::Subject,
    text,
};

const REMEDY: &str = "To allow this, suspend its AZRebalance process";

/// The number of members in each zone, but for those that are going.
struct Zones<'a>(BTreeMap<&'a str, usize>);

impl<'a> Zones<'a> {
    /// `None` if the group leaves its zones be. No document says how it evens out weights.
    fn of(group: &'a Group, is_going: impl Fn(&str) -> bool) -> Option<Self> {
        if group.balanced_zones.is_empty() || group.is_weighted() {
            return None;
        }
        let mut zones: BTreeMap<_, _> = group.balanced_zones.iter().map(|it| (&**it, 0)).collect();
        for (_, member) in group.members.iter().filter(|(id, it)| it.counts() && !is_going(id)) {
            *zones.entry(&member.zone).or_default() += 1;
        }
        Some(Self(zones))
    }

    fn most(&self) -> usize {
        self.0.values().copied().max().unwrap_or(0)
    }

    fn is_even(&self) -> bool {
        self.0.values().all(|count| count + 1 >= self.most())
    }

    /// A group that is uneven already is left no worse by a replacement in the same zone.
    fn can_spare(&self, zone: &str, is_replaced_there: bool) -> bool {
        self.0.get(zone).is_none_or(|count| *count == self.most())
            || (is_replaced_there && !self.is_even())
    }
}

/// Why it would be luck if a Resize's replacements came in the zones of the nodes that go.
pub(super) fn lack_of_surge(
    name: &str,
    group: &Group,
    settings: &CycleSettings,
    targets: usize,
) -> Option<String> {
    let resizes = settings.strategy() == SurgeStrategy::Resize && !settings.drains_first();
    let zones = Zones::of(group, |_| false).filter(|it| resizes && targets > 0 && it.is_even())?;
    let headroom = usize::try_from(group.max_size - group.size).unwrap_or(0);
    let at_once = settings.surge_limit().map_or(usize::MAX, usize::from).min(targets).min(headroom);
    let (count, size) = (zones.0.len(), zones.0.values().sum::<usize>());
    (headroom > 0 && size >= count && size % count + at_once < count).then(|| {
        format!(
            "group {name} chooses among {count} zones for a replacement, and would terminate a \
             node undrained to even them out"
        )
    })
}

/// Whether the cycle has been let through, and its group is yet to shrink by its instance.
fn is_going(cycle: &Cycle, group: &Group) -> bool {
    let is_let_through = if cycle.spec.cycle_settings.shrink {
        cycle.meaning().course != Course::Idle
    } else {
        cycle.size_offset() > 0 && cycle.slot() == Slot::Drain
    };
    is_let_through && !cycle.is_undoing() && group.counts(cycle.instance())
}

fn others<'v, 'a>(
    view: &'v View<'a>,
    own: &'v Cycle,
    name: &'v str,
) -> impl Iterator<Item = &'a Cycle> {
    view.cycles_in(name).filter(move |other| other.meta.uid != own.meta.uid && !other.has_ended())
}

fn check_spare(
    (name, group): (&str, &Group),
    (cycle, instance): (&Cycle, &str),
    is_going: impl Fn(&str) -> bool,
) -> Check {
    let Some((zones, member)) = Zones::of(group, is_going).zip(group.members.get(instance)) else {
        return Ok(());
    };
    let mut new = cycle.replacements().filter_map(|it| group.members.get(&it.provider_id));
    if zones.can_spare(&member.zone, new.any(|it| it.zone == member.zone)) {
        return Ok(());
    }
    let counts = zones.0.iter().map(|(zone, count)| format!("{count} in {zone}"));
    let message = format!(
        "group {name} has {}. Without this node of {} it would terminate another undrained, to \
         even them out. {REMEDY}",
        text::some_of(counts, ", "),
        member.zone
    );
    Err(Waiting::new(WaitReason::ZoneBalance, message))
}

/// Waits until the group could shrink by the instance, after all those that are going before it.
pub(crate) fn check_before_cordon(
    pass: &mut Pass<'_>,
    cycle: &Cycle,
    (name, instance): (&str, &str),
) -> Check {
    let will_shrink = cycle.spec.cycle_settings.shrink || cycle.size_offset() > 0;
    if !will_shrink || cycle.slot() == Slot::Drain {
        return Ok(());
    }
    let group = pass.read_group(name)?;
    if group.balanced_zones.is_empty() {
        return Ok(());
    }
    // A record that is not bound yet names no group.
    let mut all = pass.cycles.iter().filter(|it| it.owner == cycle.owner && it.meta != cycle.meta);
    if all.any(|it| pass.is_busy(&Subject::Cycle(it.meta.name.clone()))) {
        return Err(Waiting::new(WaitReason::ZoneBalance, "counting the group's zones").briefly());
    }
    if cycle.size_offset() > 0 {
        ledger::check_turn(pass, cycle)?;
        if group.shortfall() > 0 && group.obstacle.is_none() {
            pass.poll_group(name, cover::last_launch(pass, name, group).unwrap_or_default());
            let message = format!("group {name} has yet to choose the zone of another replacement");
            return Err(Waiting::new(WaitReason::ZoneBalance, message));
        }
    }
    let going = others(pass, cycle, name).filter(|it| is_going(it, group));
    let going: Vec<_> = going.map(Cycle::instance).collect();
    check_spare((name, group), (cycle, instance), |id| going.contains(&id))
}

/// The same for a node whose replacement is proven. It asks for another if nothing else will help.
pub(crate) fn check_replaced(pass: &mut Pass<'_>, work: &Work<'_>) -> Attempt {
    let (cycle, name) = (work.cycle, work.cycle.group());
    let Err(waiting) = check_before_cordon(pass, cycle, (name, cycle.instance())) else {
        return Ok(());
    };
    let is_held =
        |it: &Cycle| it.status.wait.as_ref().is_some_and(|it| it.reason == WaitReason::ZoneBalance);
    let is_stuck = others(pass, cycle, name).all(is_held);
    let patience = if is_stuck { CLOUD_LAG * 2 } else { work.cycling_timeout(pass) };
    Err(Stop::RollBack(FailureReason::NoRoomInZone, work.bear_with(pass, waiting, patience)?))
}

/// A launch would make another zone the fullest, under a node that is being drained.
pub(crate) fn check_before_growth(view: &View<'_>, cycle: &Cycle, group: &Group) -> Check {
    let mut others = others(view, cycle, cycle.group());
    match others.find(|it| !group.balanced_zones.is_empty() && is_going(it, group)) {
        None => Ok(()),
        Some(other) => {
            let name = &other.spec.node_name;
            let message = format!("the group grows once {name} has gone, to keep its zones even");
            Err(Waiting::new(WaitReason::Concurrency, message))
        }
    }
}

/// Drains end in any order, so the node may have to let another go first.
pub(super) fn check_before_retirement(
    pass: &mut Pass<'_>,
    work: &Work<'_>,
    group: &Group,
) -> Attempt {
    let (cycle, name) = (work.cycle, work.cycle.group());
    let Err(waiting) = check_spare((name, group), (cycle, cycle.instance()), |_| false) else {
        return Ok(());
    };
    let has_hope = others(pass, cycle, name).any(|it| is_going(it, group));
    let limit = if has_hope { work.cycling_timeout(pass) } else { pass.settings.equilibrium_limit };
    if pass.set_deadline(work.step_began(), limit).has_fired() {
        return Err(Stop::RollBack(FailureReason::Blocked, waiting.message));
    }
    Err(waiting.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fullest_zone_can_spare_a_member_unless_the_zones_are_uneven_anyway() {
        for (counts, is_replaced_there, expected) in [
            ([1, 1, 1], false, true),
            ([2, 1, 1], false, true),
            ([1, 2, 1], false, false),
            ([2, 3, 2], true, false),
            ([2, 4, 0], true, true),
            ([2, 4, 0], false, false),
        ] {
            let zones = Zones(["a", "b", "c"].into_iter().zip(counts).collect());
            assert_eq!(zones.can_spare("a", is_replaced_there), expected, "{counts:?}");
        }
    }
}
