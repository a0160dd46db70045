//! A group's launches carry no sign of whom they are for, so each is matched with a cycle.

use std::{collections::BTreeMap, ptr, time::Duration};

use cyclops_api::atlassian::v1::Replacement;

use crate::{
    cycle::{Attempt, Check, Pass, Stop, View, Work},
    model::{Cycle, Group, Member, Node, Spare, State},
    task::Subject,
    time::TimeExt,
};

/// Between the cloud and the API server.
const CLOCK_SKEW: Duration = Duration::from_secs(3);

type Candidate<'a> = (&'a str, &'a Member);

/// Takes an instance if the cycle lacks one, or drops a replacement that the group has lost.
pub(super) fn update<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>, group: &'a Group) -> Attempt {
    let (cycle, name) = (work.cycle, work.cycle.group());
    if let Some(lost) = cycle.replacements().map(|it| &it.provider_id).find(|it| !group.counts(it))
    {
        work.warn("ReplacementLost", &format!("its replacement {lost} has left the group"));
        work.status.replacements.retain(|replacement| replacement.provider_id != *lost);
        return Err(Stop::Save);
    }
    // All of a group's cycles are matched at once, so that no instance is given out twice.
    if !pass.batch.matches.contains_key(name) {
        let waiting = owed_in(pass, name, group);
        let may_match = !waiting.is_empty() && read_candidates(pass, name, group).is_ok();
        let candidates = if may_match { unmatched(pass, group) } else { Vec::new() };
        let is_new = |cycle: &Cycle, instance: &str| is_new_to(pass, cycle, group, instance);
        let matches = assign(waiting, candidates, group.shortfall(), is_new);
        pass.batch.matches.insert(name, matches);
    }
    let matched = pass.batch.matches.get(name).and_then(|matches| matches.get(&*cycle.meta.name));
    work.status.replacements.extend(matched.map(|it| Replacement::default().with_provider_id(*it)));
    if work.status.replacements == cycle.status.replacements { Ok(()) } else { Err(Stop::Save) }
}

/// Finding the newcomers takes a look at every member, so it is done once a pass.
fn newcomers<'a>(pass: &mut Pass<'a>, group: &'a Group) -> Vec<Candidate<'a>> {
    let (snapshot, since) = (pass.snapshot, pass.cycles.first().map(|it| it.meta.created));
    let find = || {
        let is_new = |node: &Node| group.has_reserve || Some(node.meta.created) >= since;
        let new = snapshot.nodes_of(group).filter(|(_, _, node)| node.is_none_or(is_new));
        new.map(|(instance, member, _)| (instance, member)).collect()
    };
    pass.batch.newcomers.entry(ptr::from_ref(group)).or_insert_with(find).clone()
}

/// The instances that the cycle could mistake for its replacement, were it to ask for one now.
/// Matched ones count too, since a match ends with its record, and a person may delete that.
pub(crate) fn bystanders<'a>(pass: &mut Pass<'a>, cycle: &Cycle, group: &'a Group) -> Vec<String> {
    let instances = newcomers(pass, group).into_iter().map(|(instance, _)| instance);
    // An instance in reserve may have had its Node for long, so there no Node's age says anything.
    let is_recent = |instance: &&str| {
        let node = pass.snapshot.node_of(instance).filter(|_| !group.has_reserve);
        node.is_none_or(|node| node.meta.created >= cycle.meta.created)
    };
    instances.filter(is_recent).map(str::to_owned).collect()
}

/// Records the instances that have come while the node waited, which are not its own.
pub(crate) fn note_bystanders<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt {
    let group = pass.read_group(work.cycle.group())?;
    work.status.bystanders = bystanders(pass, work.cycle, group);
    Ok(())
}

/// How much the group has launched, or will launch, on this cycle's account, beyond its replacements.
fn owed(cycle: &Cycle, group: &Group) -> i64 {
    let outside = if group.members.contains_key(cycle.instance()) { 0 } else { cycle.weight() };
    let launched = match cycle.meaning().spare {
        _ if cycle.status.inherited => 0,
        Spare::NotYet | Spare::Settled => 0,
        Spare::Requested => outside + cycle.size_offset(),
        Spare::Serving if cycle.spec.cycle_settings.drains_first() => 0,
        Spare::Booting | Spare::Proven | Spare::Serving => cycle.weight(),
        Spare::Doubled => cycle.size_offset(),
    };
    launched - cycle.replacements().map(|it| group.weight_of(&it.provider_id)).sum::<i64>()
}

/// The cycles that are owed something, each with how much.
fn owed_in<'a>(view: &View<'a>, name: &str, group: &Group) -> Vec<(&'a Cycle, i64)> {
    view.cycles_in(name).map(|it| (it, owed(it, group))).filter(|(_, owed)| *owed > 0).collect()
}

/// Whether the instance came after the cycle asked for one, as far as is known of it.
fn is_new_to(view: &View<'_>, cycle: &Cycle, group: &Group, instance: &str) -> bool {
    if let Some(was_member) = was_member(cycle, group, instance) {
        return !was_member;
    }
    // An old member whose Node has been deleted, or registered anew, looks new to the cluster.
    let read = view.snapshot.cloud.instance(instance).filter(|_| !group.has_reserve);
    read.and_then(|it| it.value.launched).is_none_or(|it| it.plus(CLOCK_SKEW) >= cycle.meta.created)
        && view.snapshot.node_of(instance).is_none_or(|it| it.meta.created >= cycle.meta.created)
        && !cycle.status.bystanders.iter().any(|bystander| bystander == instance)
}

/// Whether the instance was a member when the cycle asked for one. That is known if its record lists
/// every member, which it does if it lists its own instance.
pub(super) fn was_member(cycle: &Cycle, group: &Group, instance: &str) -> Option<bool> {
    let lists =
        |id: &str| cycle.status.bystanders.binary_search_by(|it| it.as_str().cmp(id)).is_ok();
    (group.has_reserve && lists(cycle.instance())).then(|| lists(instance))
}

/// New members that no cycle has a part for.
fn unmatched<'a>(pass: &mut Pass<'a>, group: &'a Group) -> Vec<Candidate<'a>> {
    let mut members = BTreeMap::from_iter(newcomers(pass, group));
    // The record of a node that was found in a warm pool names no group.
    for cycle in pass.snapshot.cycles.iter().filter(|cycle| !cycle.group().is_empty()) {
        members.remove(cycle.instance());
        for replacement in cycle.replacements() {
            members.remove(replacement.provider_id.as_str());
        }
    }
    members.into_iter().filter(|(_, member)| member.counts()).collect()
}

/// Waits for a match that may be on its way to the API server, for the cloud to say when each
/// candidate was launched, and to learn whether another cycle is owed an instance too.
pub(super) fn read_candidates<'a>(pass: &mut Pass<'a>, name: &str, group: &'a Group) -> Check {
    let (waiting, mut candidates) = (owed_in(pass, name, group), unmatched(pass, group));
    candidates.retain(|(id, _)| waiting.iter().any(|(cycle, _)| is_new_to(pass, cycle, group, id)));
    // A member that we have seen come is no old one that has lost its Node.
    let listed = pass.snapshot.cloud.group(name).map(|view| &view.first_listed);
    let last_bound = waiting.iter().filter_map(|(cycle, _)| cycle.started()).max();
    candidates.retain(|(id, _)| listed.and_then(|it| it.get(*id)).copied() <= last_bound);
    let unread = candidates.iter().filter(|(id, _)| pass.read_launch_time(id).is_err()).count();
    let may_have_grown = |it: &Cycle| it.state() == State::Surging && it.pending_change().is_some();
    let is_writing =
        |it: &Cycle| pass.snapshot.calls.is_busy(&Subject::Cycle(it.meta.name.clone()));
    if unread > 0
        || pass.cycles_in(name).any(may_have_grown)
        || waiting.iter().any(|(it, _)| is_writing(it))
    {
        return Err(pass.waiting_for_cloud(&pass.instance_reads(), "finding the replacement"));
    }
    Ok(())
}

/// Waits while the node may have a replacement that has not been matched with it yet.
pub(crate) fn check_matched<'a>(pass: &mut Pass<'a>, work: &Work<'a>) -> Attempt {
    let group = pass.read_group(work.cycle.group())?;
    Ok(read_candidates(pass, work.cycle.group(), group)?)
}

/// Matches waiting cycles with candidate instances. The result is keyed by cycle name.
fn assign<'a>(
    mut waiting: Vec<(&'a Cycle, i64)>,
    mut candidates: Vec<Candidate<'a>>,
    shortfall: i64,
    is_new: impl Fn(&Cycle, &str) -> bool,
) -> BTreeMap<&'a str, &'a str> {
    // While the group is short, a new instance may be anybody's. It makes up for ours only when
    // more has been launched than the others are owed.
    let mut launched = waiting.iter().map(|(_, owed)| owed).sum::<i64>() - shortfall.max(0);
    // Candidates that few cycles can use go first, or a cycle may be left with none that it can.
    candidates.sort_by_cached_key(|(instance, member)| {
        let mut users = waiting.iter().filter(|(cycle, _)| is_new(cycle, instance));
        (users.clone().count(), !users.any(|(cycle, _)| cycle.zone() == member.zone))
    });
    let mut matches = BTreeMap::new();
    for (instance, member) in candidates {
        let users =
            waiting.iter().enumerate().filter(|(_, (it, _))| launched > 0 && is_new(it, instance));
        if let Some((index, _)) = users.min_by_key(|(_, (cycle, _))| cycle.zone() != member.zone) {
            matches.insert(&*waiting.remove(index).0.meta.name, instance);
            launched -= member.weight;
        }
    }
    matches
}

#[cfg(test)]
mod tests {
    use cyclops_api::atlassian::v1::NodeProfile;

    use super::*;
    use crate::model::MemberState;

    /// A name ends in its zone. `too_old` has the pairs in which the instance is older than the cycle.
    fn matches(cycles: &str, instances: &str, shortfall: i64, too_old: &str) -> String {
        let zone = |name: &str| name.split_once('-').unwrap().1.to_owned();
        let cycle = |name: &str| {
            let mut cycle = Cycle::default();
            cycle.meta.name = name.into();
            cycle.status.profile = Some(NodeProfile::default().with_zone(zone(name)));
            cycle
        };
        let state = MemberState::InService;
        let member = |id| (id, Member { state, zone: zone(id), weight: 1, is_protected: false });
        let cycles: Vec<_> = cycles.split(' ').map(cycle).collect();
        let members: Vec<_> = instances.split(' ').map(member).collect();
        let matches = assign(
            cycles.iter().map(|cycle| (cycle, 1)).collect(),
            members.iter().map(|(id, member)| (*id, member)).collect(),
            shortfall,
            |cycle, id| !too_old.contains(&format!("{}={id}", cycle.meta.name)),
        );
        matches.iter().map(|(cycle, id)| format!("{cycle}={id}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_launch_goes_to_one_cycle_that_can_have_prompted_it() {
        for (cycles, instances, shortfall, too_old, expected) in [
            ("x-a y-a", "1-a", 1, "", "x-a=1-a"),
            ("x-a y-b", "1-b 2-a", 0, "", "x-a=2-a y-b=1-b"),
            ("x-a", "1-b 2-a", 0, "", "x-a=2-a"),
            ("x-a", "1-b", 0, "", "x-a=1-b"),
            // The owners have grown the group, so the launch may be theirs.
            ("x-a", "1-a", 1, "", ""),
            ("x-a", "1-a", 0, "x-a=1-a", ""),
            // Matching the older cycle in its own zone would leave the younger with nothing.
            ("x-a y-b", "1-a 2-b", 0, "y-b=2-b", "x-a=2-b y-b=1-a"),
        ] {
            assert_eq!(
                matches(cycles, instances, shortfall, too_old),
                expected,
                "{cycles}: {instances}"
            );
        }
    }
}
