//! The cloud does not say which new instance answers which request, so each cycle claims one.

use std::collections::{BTreeMap, BTreeSet};

use cyclops_api::atlassian::v1::{Replacement, Step};

use super::work::Work;
use crate::{
    cycle::pass::{Pass, Waiting},
    record::{Cycle, Group, Member},
    task::Subject,
};

/// By group, then by cycle name: the claims of this pass. They are matched all at once, so that
/// no instance is given out twice.
#[derive(Default)]
pub(super) struct Claims<'a>(BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>);

impl<'a> Claims<'a> {
    /// Claims an instance if the cycle lacks one, or drops a claim that the group has lost.
    /// Returns whether it changed the status.
    pub(super) fn update(
        &mut self,
        pass: &Pass<'a>,
        work: &mut Work<'a>,
        group: &'a Group,
    ) -> bool {
        let cycle = work.cycle;
        if let Some(lost) = claimed(cycle).filter(|instance| !group.counts(instance)) {
            work.warn("ReplacementLost", &format!("its replacement {lost} has left the group"));
            work.status.replacements.retain(|replacement| replacement.provider_id != lost);
            return true;
        }
        let matched =
            self.0.entry(cycle.group()).or_insert_with(|| match_all(pass, cycle.group(), group));
        let claim = matched
            .get(&*cycle.meta.name)
            .map(|instance| Replacement::default().with_provider_id(*instance));
        work.status.replacements.extend(claim);
        work.status.replacements != cycle.status.replacements
    }
}

/// The member of the group that stands in for the cycle's node.
pub(super) fn claimed(cycle: &Cycle) -> Option<&str> {
    let standing = cycle.status.replacements.iter().find(|replacement| !replacement.withdrawn);
    standing.map(|replacement| replacement.provider_id.as_str())
}

/// The instances that the cycle could mistake for its replacement, were it to ask for one now.
pub(super) fn bystanders(
    pass: &mut Pass<'_>,
    cycle: &Cycle,
    group: &str,
) -> Result<Vec<String>, Waiting> {
    let group = pass.group(group)?;
    let is_new = |(instance, _): &(&str, _)| is_new_to(pass, cycle, instance);
    Ok(unclaimed(pass, group).filter(is_new).map(|(instance, _)| instance.to_owned()).collect())
}

/// Whether the group has launched, or will launch, an instance on this cycle's account.
fn is_owed(cycle: &Cycle, group: &Group) -> bool {
    let is_outside = i64::from(!group.members.contains_key(cycle.instance()));
    let owed = match &cycle.status.step {
        _ if cycle.status.inherited => 0,
        Some(
            Step::Surging | Step::Proving | Step::Cordoning | Step::Draining | Step::RollingBack,
        ) => is_outside,
        Some(Step::Restoring) => {
            is_outside + cycle.status.ledger.as_ref().map_or(0, |ledger| ledger.size_offset)
        }
        _ => 0,
    };
    owed > 0 && claimed(cycle).is_none()
}

fn is_new_to(pass: &Pass<'_>, cycle: &Cycle, instance: &str) -> bool {
    pass.seen.node_of(instance).is_none_or(|node| node.meta.created >= cycle.meta.created)
        && !cycle.status.bystanders.iter().any(|bystander| bystander == instance)
}

/// Members that no cycle has a part for.
fn unclaimed<'a>(
    pass: &Pass<'a>,
    group: &'a Group,
) -> impl Iterator<Item = (&'a str, &'a Member)> + use<'a> {
    let mut taken = BTreeSet::new();
    for cycle in pass.seen.cycles.iter() {
        taken.insert(cycle.instance());
        taken.extend(claimed(cycle));
    }
    let members = group.members.iter().map(|(instance, member)| (instance.as_str(), member));
    members.filter(move |(instance, member)| member.counts() && !taken.contains(instance))
}

/// Whether a claim may be on its way to the API server, and so missing from the cache.
pub(super) fn is_held_up(pass: &Pass<'_>, group: &str) -> bool {
    let mut without_claim =
        pass.cycles.iter().filter(|cycle| cycle.group() == group && claimed(cycle).is_none());
    without_claim.any(|cycle| pass.seen.calls.is_busy(&Subject::Cycle(cycle.meta.name.clone())))
}

fn match_all<'a>(pass: &Pass<'a>, name: &str, group: &'a Group) -> BTreeMap<&'a str, &'a str> {
    let mut matched = BTreeMap::new();
    let in_group = pass.cycles.iter().copied().filter(|cycle| cycle.group() == name);
    let mut owed: Vec<_> = in_group.filter(|cycle| is_owed(cycle, group)).collect();
    if owed.is_empty() || is_held_up(pass, name) {
        return matched;
    }
    // While the group is short, a new instance may be anybody's. It makes up for ours only when
    // more have been launched than the others are owed.
    let launched = owed.len().saturating_sub(group.shortfall().try_into().unwrap_or(0));

    let is_near = |cycle: &Cycle, member: &Member| {
        pass.seen.node_of(cycle.instance()).is_some_and(|node| node.zone() == member.zone)
    };
    let mut candidates: Vec<_> = unclaimed(pass, group).collect();
    // Those that few cycles can use go first, or a cycle may be left with none that it can.
    candidates.sort_by_cached_key(|(instance, member)| {
        let users = owed.iter().filter(|cycle| is_new_to(pass, cycle, instance));
        (users.clone().count(), !users.clone().any(|cycle| is_near(cycle, member)))
    });
    for (instance, member) in candidates {
        if matched.len() == launched {
            break;
        }
        let users = owed.iter().enumerate().filter(|(_, cycle)| is_new_to(pass, cycle, instance));
        if let Some((index, _)) = users.min_by_key(|(_, cycle)| !is_near(cycle, member)) {
            matched.insert(&*owed.remove(index).meta.name, instance);
        }
    }
    matched
}
