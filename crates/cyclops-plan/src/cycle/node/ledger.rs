//! Changes to a group, each made exactly once: record it, make it, see it, record that.

use cyclops_api::atlassian::v1::{GroupChange, GroupChangeKind as Kind, Step, WaitReason};

use super::{Progress, work::Work};
use crate::{
    Timestamp,
    cycle::pass::{Pass, Waiting},
    record::{Cycle, Group, InstanceState, MemberState},
    snapshot::{CALLS_REMEMBERED_FOR, CLOUD_LAG, Call},
    task::{Action, CloudChange, Subject},
    time::TimeExt,
};

/// One cycle at a time changes a group's size, so that each can tell its changes from the owners'.
pub(super) fn await_turn(pass: &Pass<'_>, work: &Work<'_>) -> Result<(), Waiting> {
    let may_be_changing = |other: &Cycle| {
        other.is_at(&Step::Restoring)
            || other.pending_change().is_some()
            || pass.is_busy(&Subject::Cycle(other.meta.name.clone()))
    };
    let mut others = pass.cycles.iter().filter(|other| {
        other.group() == work.cycle.group() && other.meta.uid != work.cycle.meta.uid
    });
    if others.any(|other| may_be_changing(other)) {
        return Err(Waiting::new(WaitReason::Cloud, "the group is being changed for another node")
            .briefly());
    }
    Ok(())
}

/// The group, from a read made since our last write and just before our next attempt.
pub(super) fn read_group<'a>(pass: &mut Pass<'a>, work: &Work<'_>) -> Result<&'a Group, Waiting> {
    let subject = work.cloud_change();
    let written = pass.seen.calls.get(&work.record()).map_or(work.step_began(), |call| call.ended);
    let retry_at = pass.seen.calls.get(&subject).and_then(Call::retry_at).unwrap_or_default();
    if !pass.has_come(retry_at) {
        return Err(pass.waiting_for(&subject, WaitReason::Cloud, "changing the group"));
    }
    pass.settled_group(work.cycle.group(), written.max(retry_at))
}

/// The group's size and maximum size as they would be had no cycle changed them.
fn owners_sizes(pass: &Pass<'_>, work: &Work<'_>, group: &Group) -> (i64, i64) {
    let cycles = pass.seen.cycles.iter().filter(|cycle| cycle.group() == work.cycle.group());
    cycles.filter_map(|cycle| cycle.status.ledger.as_ref()).fold(
        (group.size, group.max_size),
        |(size, max), ledger| {
            (size.saturating_sub(ledger.size_change), max.saturating_sub(ledger.max_size_offset))
        },
    )
}

/// A size that the owners have set since our change is theirs, and we no longer undo ours.
/// Returns whether it changed the status.
pub(super) fn yield_to_owners(pass: &Pass<'_>, work: &mut Work<'_>, group: &Group) -> bool {
    let (size, max_size) = owners_sizes(pass, work, group);
    let ledger = work.ledger();
    if ledger.size_offset != 0 && ledger.owners_size != Some(size) {
        ledger.size_offset = 0;
    } else if ledger.max_size_offset != 0 && ledger.owners_max_size != Some(max_size) {
        ledger.max_size_offset = 0;
    } else {
        return false;
    }
    report_race(work, group);
    true
}

fn report_race(work: &mut Work<'_>, group: &Group) {
    let Group { size, max_size, .. } = group;
    let name = work.cycle.group();
    let message = format!(
        "someone else resized group {name} while we did; their size of {size}, at most \
         {max_size}, stands"
    );
    work.warn("ResizeRaced", &message);
}

/// Why the group cannot shrink by this instance, if it is to and cannot.
pub(super) fn at_minimum(
    work: &Work<'_>,
    name: &str,
    group: &Group,
    instance: &str,
) -> Option<String> {
    (work.settings().shrink && group.size - group.weight_of(instance) < group.min_size)
        .then(|| format!("group {name} is at its minimum size of {}", group.min_size))
}

pub(super) fn intend(pass: &Pass<'_>, work: &mut Work<'_>, group: &Group, change: GroupChange) {
    let (size, max_size) = owners_sizes(pass, work, group);
    let ledger = work.ledger();
    (ledger.owners_size, ledger.owners_max_size) = (Some(size), Some(max_size));
    ledger.pending = Some(change.with_at(pass.now.to_micro_time()));
}

/// Takes a recorded change one step on. `checks` go just before its call.
pub(super) fn follow(
    pass: &mut Pass<'_>,
    work: &mut Work<'_>,
    group: &Group,
    change: &GroupChange,
    mut checks: Vec<Action>,
) -> Progress {
    let (name, subject) = (work.cycle.group(), work.cloud_change());
    let decided = change.at.as_ref().map_or(work.step_began(), |at| at.0);
    let instance = change.provider_id.as_deref().unwrap_or_default();
    match evidence(pass, work, group, change, decided)? {
        Evidence::Made => book(work, group, change, pass.now),
        Evidence::Overtaken => work.ledger().pending = None,
        Evidence::Due if group.leaving.contains(instance) => {
            pass.poll_group(name, decided);
            return Err(Waiting::new(
                WaitReason::Rollback,
                format!("the group is still letting go of {instance}"),
            ));
        }
        Evidence::Due
            if change.kind == Kind::Withdraw
                && group.state_of(instance) == Some(MemberState::Launching) =>
        {
            let problem = format!(
                "replacement {instance} must be in service before it can be taken out of the group"
            );
            if !pass.has_expired(decided, pass.settings.equilibrium_limit) {
                pass.poll_group(name, decided);
                return Err(Waiting::new(WaitReason::Rollback, problem));
            }
            refuse(work, change, &problem);
        }
        Evidence::Due => {
            let Some(refusal) = pass.refusal(&subject, decided) else {
                checks.extend(call_for(name, change).map(Action::Cloud));
                pass.run(subject.clone(), checks);
                return Err(pass.waiting_for(&subject, WaitReason::Cloud, "changing the group"));
            };
            refuse(work, change, refusal);
        }
    }
    Ok(())
}

enum Evidence {
    Made,
    /// It has not been made, and still can be.
    Due,
    /// It has not been made, and the group is no longer as it was when it was decided on.
    Overtaken,
}

fn evidence(
    pass: &mut Pass<'_>,
    work: &Work<'_>,
    group: &Group,
    change: &GroupChange,
    decided: Timestamp,
) -> Result<Evidence, Waiting> {
    let instance = change.provider_id.as_deref().unwrap_or_default();
    let value = if change.kind == Kind::MoveMaximum { group.max_size } else { group.size };
    let attempt = pass.seen.calls.get(&work.cloud_change()).filter(|call| call.ended >= decided);
    let was_acknowledged = attempt.is_some_and(|call| call.failure.is_none());
    let may_have_been_tried = attempt.is_some()
        || decided < pass.seen.started
        || pass.now >= decided.plus(CALLS_REMEMBERED_FOR);
    // Someone else may have happened to set the very number that we meant to.
    let shows_in_size = may_have_been_tried && value == change.to;

    let (is_made, is_possible) = match (&change.kind, group.state_of(instance)) {
        _ if was_acknowledged => (true, false),
        (Kind::Protect, state) => {
            (group.members.get(instance).is_some_and(|member| member.is_protected), state.is_some())
        }
        (Kind::Withdraw | Kind::Retire, Some(MemberState::InService | MemberState::Launching)) => {
            (false, true)
        }
        (Kind::Retire, _) => (shows_in_size, false),
        (Kind::Withdraw, Some(_)) => (false, false),
        // An instance that has died is outside the group whatever we did, so only the size can tell.
        (Kind::Reinstate | Kind::Withdraw, None) if is_gone(pass, work, instance, decided)? => {
            (shows_in_size, false)
        }
        (Kind::Reinstate, None) => (false, true),
        (Kind::Reinstate, Some(_)) => (true, false),
        (Kind::Withdraw, None) if shows_in_size => (true, false),
        // A lagging read lacks a new member too, so its absence counts only in a later one.
        (Kind::Withdraw, None) => {
            let settled = decided.plus(CLOUD_LAG);
            if !pass.has_come(settled) {
                return Err(pass.waiting_for(
                    &work.cloud_change(),
                    WaitReason::Cloud,
                    "changing the group",
                ));
            }
            (
                may_have_been_tried
                    && !pass
                        .group_read_since(work.cycle.group(), settled)?
                        .members
                        .contains_key(instance),
                false,
            )
        }
        // Shrinking a full group would let it pick a node to terminate.
        (Kind::Resize, _) if change.to < change.from => {
            (shows_in_size, group.shortfall() >= change.from - change.to)
        }
        (Kind::Resize, _) => (shows_in_size, change.to <= group.max_size),
        _ => (shows_in_size, change.to >= group.size),
    };
    Ok(match (is_made, is_possible && value == change.from) {
        (true, _) => Evidence::Made,
        (false, true) => Evidence::Due,
        (false, false) => Evidence::Overtaken,
    })
}

pub(super) fn is_gone(
    pass: &mut Pass<'_>,
    work: &Work<'_>,
    instance: &str,
    since: Timestamp,
) -> Result<bool, Waiting> {
    let state = work.state_of(pass, instance, since)?;
    Ok(matches!(state, InstanceState::Terminating | InstanceState::Terminated))
}

fn book(work: &mut Work<'_>, group: &Group, change: &GroupChange, now: Timestamp) {
    let by = change.to.saturating_sub(change.from);
    for replacement in &mut work.status.replacements {
        if change.provider_id.as_ref() == Some(&replacement.provider_id) {
            replacement.withdrawn = change.kind == Kind::Withdraw;
            replacement.drained = false;
        }
    }
    // That is the size which was asked for, and is not ours to undo.
    let is_wanted = work.settings().shrink && change.kind == Kind::Retire;
    let ledger = work.ledger();
    ledger.pending = None;
    ledger.has_weights |= change.kind == Kind::Withdraw && by != -1;
    if change.kind == Kind::MoveMaximum {
        ledger.max_size_offset += by;
    } else if !is_wanted {
        ledger.size_change += by;
        ledger.size_offset += by;
    }
    // The launch that we called off happened after all. Make room for it before the group does.
    if change.kind == Kind::Resize && by < 0 && group.shortfall() < 0 && !group.is_weighted() {
        ledger.pending = Some(
            change.clone().with_from(change.to).with_to(change.from).with_at(now.to_micro_time()),
        );
    }
}

fn refuse(work: &mut Work<'_>, change: &GroupChange, refusal: &str) {
    if change.kind == Kind::Protect {
        work.warn(
            "ProtectionLost",
            &format!("its instance is no longer protected from scale-in: {refusal}"),
        );
    }
    let is_old = change.kind == Kind::Reinstate
        && change.provider_id.as_deref() == Some(work.cycle.instance());
    let ledger = work.ledger();
    ledger.pending = None;
    let refused = change.clone().with_refusal(refusal);
    if is_old {
        ledger.refused_reinstatement = Some(refused.clone());
    }
    ledger.refused.push(refused);
}

/// A record with any other kind of change is frozen, and never comes this far.
fn call_for(group: &str, change: &GroupChange) -> Option<CloudChange> {
    let (group, instance) = (group.to_owned(), change.provider_id.clone().unwrap_or_default());
    Some(match change.kind {
        Kind::Reinstate => CloudChange::Reinstate { group, instance },
        Kind::Withdraw => CloudChange::Withdraw { group, instance },
        Kind::Retire => CloudChange::Retire { group, instance, shrink: change.to < change.from },
        Kind::Protect => CloudChange::Protect { group, instance },
        Kind::MoveMaximum => CloudChange::SetMaxSize { group, max_size: change.to },
        Kind::Resize => CloudChange::SetSize { group, size: change.to },
        _ => return None,
    })
}
