//! The end of the old instance: by itself if it has left its group, and through the group if not.

use cyclops_api::atlassian::v1::{
    FailureReason, GroupChange, GroupChangeKind, Replacement, Step, SurgeStrategy, WaitReason,
};

use super::{
    Progress, claims, cover,
    drain::Drain,
    ledger,
    proof::Rigour,
    recovery, rollback,
    terminate::{self, Disposal},
    volumes,
    work::Work,
};
use crate::{
    cycle::pass::{Pass, Waiting},
    record::{InstanceState, MemberState},
};

pub(super) fn retire<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let (cycle, drain) = (work.cycle, Drain::of_old_node(pass, work));
    if volumes::note_losses(pass, work, &drain) {
        return Ok(());
    }
    if let Some(change) = cycle.pending_change() {
        let group = ledger::read_group(pass, work)?;
        if change.kind == GroupChangeKind::Retire
            && group.counts(cycle.instance())
            && (drain.run(pass).is_err_and(|waiting| !waiting.is_passing())
                || has_lost_replacement(pass, work)?)
        {
            work.ledger().pending = None;
            return Ok(());
        }
        let checks = terminate::last_checks(pass, work, &drain);
        return ledger::follow(pass, work, group, change, checks);
    }
    // That step waits for a replacement, takes another, or rolls back.
    if has_lost_replacement(pass, work)? {
        return work.enter(Step::Draining);
    }
    match terminate::dispose(pass, work, &drain)? {
        Disposal::Due if !cycle.group().is_empty() && stays_a_member(work) => {
            through_group(pass, work, &drain)
        }
        Disposal::Due => Err(terminate::terminate(pass, work, &drain)),
        // It died before we could shrink the group by it, so the group is replacing it a second time.
        Disposal::Gone if cycle.size_offset() != 0 => {
            rollback::take_turn(pass, work)?;
            let kept = std::mem::take(&mut work.status.replacements);
            work.status
                .bystanders
                .extend(kept.into_iter().map(|replacement| replacement.provider_id));
            Ok(())
        }
        Disposal::Gone
            if work.is_unsurged() && !cycle.group().is_empty() && !work.settings().shrink =>
        {
            work.enter(Step::Replacing)
        }
        Disposal::Gone => recovery::begin(pass, work),
        Disposal::Blocked(cause) => work.roll_back(FailureReason::Blocked, cause),
        Disposal::Refused(cause) => work.roll_back(FailureReason::TerminationRefused, cause),
    }
}

/// Whether the replacement has died since the drain, while the old node could still serve.
fn has_lost_replacement(pass: &mut Pass<'_>, work: &Work<'_>) -> Result<bool, Waiting> {
    let (cycle, seen) = (work.cycle, pass.seen);
    let is_down = |new: &Replacement| seen.node_of(&new.provider_id).is_none_or(|node| !node.ready);
    let is_ending = seen.cloud.instance(cycle.instance()).is_some_and(|read| {
        matches!(read.value.state, InstanceState::Terminating | InstanceState::Terminated)
    });
    if is_ending
        || !work.is_node_ready()
        || cycle.began(&Step::Draining).is_none()
        || !claims::claimed(cycle).is_some_and(is_down)
    {
        return Ok(false);
    }
    let group = pass.group(cycle.group())?;
    let is_leaving = group.state_of(cycle.instance()) == Some(MemberState::Terminating);
    Ok(!is_leaving && cover::check(pass, work, group, Rigour::Standing).is_err())
}

fn stays_a_member(work: &Work<'_>) -> bool {
    work.is_unsurged()
        || (work.settings().strategy() == SurgeStrategy::Resize && !work.status.inherited)
}

/// This way the group runs its lifecycle hooks, and drains its load balancers.
fn through_group<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>, drain: &Drain<'a>) -> Progress {
    let (cycle, instance) = (work.cycle, drain.instance);
    match pass.group(cycle.group())?.state_of(instance) {
        Some(MemberState::InService | MemberState::Launching) => {}
        Some(MemberState::Terminating) => {
            pass.poll_group(cycle.group(), work.step_began());
            let message = format!(
                "group {} is terminating {instance}, and may be waiting for a lifecycle hook",
                cycle.group()
            );
            return Err(Waiting::new(WaitReason::Termination, message));
        }
        Some(MemberState::SetAside) | None => return Err(terminate::terminate(pass, work, drain)),
    }
    if let Some(refusal) = cycle.refusal_of(&GroupChangeKind::Retire) {
        return work.roll_back(
            FailureReason::TerminationRefused,
            format!("instance {instance} could not be terminated: {refusal}"),
        );
    }
    ledger::await_turn(pass, work)?;
    let group = ledger::read_group(pass, work)?;
    if !ledger::yield_to_owners(pass, work, group) && group.counts(instance) {
        if let Some(problem) = ledger::at_minimum(work, cycle.group(), group, instance) {
            return work.roll_back(FailureReason::Blocked, problem);
        }
        let shrinks = (work.settings().shrink || cycle.size_offset() >= cycle.weight())
            && group.size - cycle.weight() >= group.min_size;
        let to = group.size - if shrinks { cycle.weight() } else { 0 };
        let change =
            GroupChange::default().with_kind(GroupChangeKind::Retire).with_provider_id(instance);
        ledger::intend(pass, work, group, change.with_from(group.size).with_to(to));
    }
    if work.has_changed() {
        Ok(())
    } else {
        Err(Waiting::new(
            WaitReason::Termination,
            format!("instance {instance} is leaving its group"),
        ))
    }
}
