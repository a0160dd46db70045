//! The replacement that a rollback no longer needs, and what the rollback remembers between its tries.

use std::time::Duration;

use cyclops_api::atlassian::v1::{
    CycleNodeStatusPhase, CycleNodeStatusStatus, GroupChange, GroupChangeKind, GroupLedger,
};

use super::{ledger, leftover};
use crate::{
    Timestamp,
    cycle::{
        capacity::termination::{self, Disposal},
        context::{Pass, View, Waiting},
        drain::{self, Drain},
        work::{Attempt, Stop, Work},
    },
    model::{Group, Pod},
    snapshot::CLOUD_LAG,
    task::Action,
    time::TimeExt,
};

const SOONEST_REINSTATEMENT: Duration = Duration::from_secs(20);

/// Reads whether the replacement is Ready and the old node is not. A rollback never trades the one
/// for the other. An old instance that has been terminated is the group's to replace.
pub(crate) fn read_need(pass: &mut Pass<'_>, work: &Work<'_>, new: &str) -> Result<bool, Waiting> {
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

/// A group that can only resize gives up a surplus by terminating it. So all that goes before a
/// termination goes before that change is recorded.
pub(super) fn check_retirement<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    id: &'a str,
) -> Attempt {
    let drain = Drain::of_surplus(pass, work, id);
    if drain.has_pods_to_move(pass) {
        // Pods have come since the drain, and theirs needs a slot.
        work.status.replacements.iter_mut().for_each(|it| it.drained = false);
        return Err(Stop::Save);
    }
    match termination::dispose(pass, work, &drain)? {
        Disposal::Due => Ok(()),
        Disposal::Gone => {
            pass.poll_group(work.cycle.group(), work.step_began());
            Err(termination::shutting_down(id).into())
        }
        Disposal::Impossible(_, cause) => {
            keep(work, id, &cause);
            Err(Stop::Save)
        }
    }
}

/// The calls that go just before such a change. It is dropped if it is no longer safe.
pub(super) fn confirm_retirement<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    group: &Group,
    change: &'a GroupChange,
) -> Attempt<Vec<Action>> {
    let is_due = |id: &&str| change.kind == GroupChangeKind::Retire && group.counts(id);
    let Some(id) = change.provider_id.as_deref().filter(is_due) else { return Ok(Vec::new()) };
    let drain = Drain::of_surplus(pass, work, id);
    if read_need(pass, work, id)?
        || drain.has_pods_to_move(pass)
        || drain::evict_pods(pass, &drain).is_err()
    {
        ledger::of(work).pending = None;
        return Err(Stop::Save);
    }
    Ok(termination::last_checks(pass, work, &drain))
}

/// Terminates a surplus that has left its group, unless the group is doing so itself.
pub(crate) fn terminate<'a>(pass: &mut Pass<'a>, work: &Work<'a>, drain: &Drain<'a>) -> Waiting {
    if pass.snapshot.cloud.last_read(work.cycle.group()).is_some_and(|group| group.resizes_only) {
        return termination::shutting_down(drain.instance);
    }
    termination::terminate(pass, work, drain)
}

pub(crate) fn note_leftover(work: &mut Work<'_>, leftover: Option<String>) {
    if let Some(new) = leftover.as_deref().filter(|it| work.cycle.leftover() != Some(it)) {
        work.warn("Stranded", new);
    }
    ledger::of(work).leftover = leftover;
}

/// The status with which a node starts over. Other nodes still need its changes to the size.
pub(crate) fn fresh_status(old: &CycleNodeStatusStatus) -> CycleNodeStatusStatus {
    let mut ledger = GroupLedger::default();
    ledger.size_change = old.ledger.as_ref().map_or(0, |old| old.size_change);
    let mut fresh = CycleNodeStatusStatus::default().with_phase(CycleNodeStatusPhase::Pending);
    fresh.ledger = Some(ledger);
    fresh.with_current_node(old.current_node.clone())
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
