//! The replacement that a rollback no longer needs, and what the rollback remembers between its tries.

use std::time::Duration;

use cyclops_api::atlassian::v1::{
    CycleNodeStatusPhase as Phase, FailureReason, GroupChange, GroupChangeKind,
};

use super::{ledger, leftover, removal};
use crate::{
    Timestamp,
    cycle::{
        Attempt, Check, Drain, Pass, View, Work,
        capacity::termination::{self, Disposal},
    },
    model::{Group, Pod},
    snapshot::CLOUD_LAG,
    time::TimeExt,
};

const SOONEST_REINSTATEMENT: Duration = Duration::from_secs(20);

/// Reads whether the replacement is Ready and the old node is not. A rollback never trades the one
/// for the other. An old instance that has been terminated is the group's to replace.
pub(crate) fn read_need(pass: &mut Pass<'_>, work: &Work<'_>, new: &str) -> Check<bool> {
    // A Node stays Ready for a while after a termination, and the reply to ours may have been lost.
    let called = pass.snapshot.calls.get(&work.cloud_change()).map(|call| call.ended);
    let settled = called.unwrap_or_default().max(pass.snapshot.started).plus(CLOUD_LAG);
    Ok(work.status.reason.is_some()
        && !work.is_node_ready()
        && pass.snapshot.node_of(new).is_some_and(|node| node.ready)
        && !work.read_state(pass, work.cycle.instance(), work.step_began())?.is_ending()
        && !work.read_state(pass, new, settled.max(work.step_began()))?.is_ending())
}

pub(crate) fn note_drained(work: &mut Work<'_>, instance: &str) {
    let mut replacements = work.status.replacements.iter_mut();
    replacements.find(|it| it.provider_id == instance).into_iter().for_each(|it| it.drained = true);
}

pub(crate) fn keep(work: &mut Work<'_>, instance: &str, obstacle: &str) {
    work.warn("SurplusKept", &format!("its replacement {instance} stays: {obstacle}"));
    ledger::of(work).surplus_kept = true;
}

/// Keeps a replacement that had left its group when the old node died. Returns what is left over.
pub(crate) fn keep_outside(work: &mut Work<'_>, instance: &str) -> String {
    ledger::of(work).surplus_kept = true;
    leftover::needed_outside(work.cycle, instance)
}

/// Has the group terminate the drained surplus, and shrink by it. `Due` means that this is no longer
/// the next move.
pub(crate) fn retire<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    drain: &Drain<'a>,
) -> Attempt<Disposal> {
    let (cycle, id) = (work.cycle, drain.instance);
    if let Some(change) = cycle.pending_change() {
        return removal::follow(pass, work, drain, change, |pass, work| read_need(pass, work, id));
    }
    let group = pass.read_group(cycle.group())?;
    let ledger = cycle.status.ledger.clone().unwrap_or_default();
    let is_barred = ledger.refused.iter().any(|it| it.provider_id.as_deref() == Some(id))
        || group.retirement_obstacle.is_some();
    if group.counts(id)
        && (is_barred || !read_excess(pass, work, group)? || read_need(pass, work, id)?)
    {
        return Ok(Disposal::Due);
    }
    match termination::dispose(pass, work, drain)? {
        Disposal::Due if group.counts(id) => {}
        Disposal::Due if group.retains(id) => {
            let cause = termination::retention(cycle.group(), id);
            return Ok(Disposal::Impossible(FailureReason::TerminationRefused, cause));
        }
        Disposal::Due if work.check_limit(pass).is_none() => {
            return Err(termination::shutting_down(id).into());
        }
        end => return Ok(end),
    }
    ledger::check_turn(pass, cycle)?;
    let group = ledger::read_group(pass, work)?;
    ledger::yield_to_owners(pass, work, group)?;
    let to = group.size - group.weight_of(id);
    if !group.counts(id) || to < group.min_size {
        return Ok(Disposal::Due);
    }
    let change = GroupChange::default().with_kind(GroupChangeKind::Retire).with_provider_id(id);
    Err(ledger::intend(pass, work, group, change.with_from(group.size).with_to(to)))
}

/// Reads whether the group is too large, or would be with the old instance back in it.
fn read_excess(pass: &mut Pass<'_>, work: &Work<'_>, group: &Group) -> Check<bool> {
    let (cycle, old) = (work.cycle, work.cycle.instance());
    Ok(cycle.size_offset() > 0
        || (cycle.size_offset() + cycle.weight() > 0
            && !group.members.contains_key(old)
            && !work.read_state(pass, old, work.step_began())?.is_ending()))
}

pub(crate) fn note_leftover(work: &mut Work<'_>, leftover: Option<String>) {
    if let Some(new) = leftover.as_deref().filter(|it| work.cycle.leftover() != Some(it)) {
        work.warn("Stranded", new);
    }
    ledger::of(work).leftover = leftover;
}

/// Forgets the last try, but for its changes to the size, which other nodes still need.
pub(crate) fn start_over(work: &mut Work<'_>) {
    let old = std::mem::take(&mut work.status);
    ledger::of(work).size_change = old.ledger.map_or(0, |old| old.size_change);
    let status = &mut work.status;
    (status.phase, status.current_node, status.retries) =
        (Phase::Pending, old.current_node, old.retries);
}

/// Lets a stranded rollback, which began at `began`, try again what was refused.
pub(crate) fn forget_refusals(view: &View<'_>, work: &mut Work<'_>, began: Timestamp) {
    let node = work.cycle.replacement().and_then(|it| view.snapshot.node_of(&it.provider_id));
    let ledger = ledger::of(work);
    ledger.surplus_kept &=
        node.is_some_and(|it| view.snapshot.pods_on(&it.meta.name).any(Pod::must_leave));
    ledger.refused.clear();
    // Making room disturbs the group, so each such try waits as long again as all before it.
    ledger.refused_reinstatement.take_if(|refused| {
        let at = refused.at.as_ref().map_or(began, |at| at.0);
        view.now >= at.plus(at.elapsed_since(began).max(SOONEST_REINSTATEMENT))
    });
}
