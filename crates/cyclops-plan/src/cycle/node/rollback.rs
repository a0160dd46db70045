//! The steps that undo a node's replacement.

use std::time::Duration;

use cyclops_api::atlassian::v1::{
    CycleNodeStatusPhase, CycleNodeStatusStatus, FailureReason, GroupChange, GroupChangeKind,
    GroupLedger, Replacement, Step, WaitReason,
};

use super::{
    Progress,
    claims::{self, Claims},
    cover,
    drain::Drain,
    ledger, leftover,
    moves::{Move, Position, Surplus},
    terminate::{self, Disposal},
    work::Work,
};
use crate::{
    cycle::{
        pass::{Pass, Waiting},
        places,
    },
    record::{Cycle, Group, Node, Pod, Stage},
    snapshot::CLOUD_LAG,
    task::Subject,
    time::TimeExt,
};

/// A group that has launched nothing in this time is failing to, not about to.
const LAUNCHES_WITHIN: Duration = Duration::from_mins(2);

const TRIES_FOR_A_ZONE: u32 = 3;

const SOONEST_RETRY: Duration = Duration::from_secs(5);
const LATEST_RETRY: Duration = Duration::from_mins(5);

pub(super) fn reopen(pass: &mut Pass<'_>, work: &mut Work<'_>) -> Progress {
    if let Some(node) = work.node.filter(|node| node.marks.cordon || node.marks.exclusion) {
        let subject = Subject::Node(node.meta.name.clone());
        return Err(pass.waiting_for(&subject, WaitReason::ApiServer, "uncordoning the node"));
    }
    if work.cycle.group().is_empty() {
        return work.enter(Step::Done);
    }
    if work.cycle.began(&Step::Restoring).is_some() {
        places::await_place(pass, work.cycle, Stage::Draining)?;
    }
    take_turn(pass, work)
}

pub(super) fn take_turn(pass: &Pass<'_>, work: &mut Work<'_>) -> Progress {
    ledger::await_turn(pass, work)?;
    work.enter(Step::Restoring)
}

pub(super) fn restore<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    let (cycle, began) = (work.cycle, work.step_began());
    let group = ledger::read_group(pass, work)?;
    let ledger = cycle.status.ledger.clone().unwrap_or_default();
    if let Some(change) = &ledger.pending {
        return ledger::follow(pass, work, group, change, Vec::new());
    }
    if ledger::yield_to_owners(pass, work, group) {
        return Ok(());
    }

    let old = cycle.instance();
    let is_gone = !group.members.contains_key(old) && ledger::is_gone(pass, work, old, began)?;
    let outside = Some(old).filter(|_| !is_gone && !group.members.contains_key(old));
    let has_surplus = outside.map_or(0, |_| cycle.weight()) + ledger.size_offset > 0;
    if has_surplus && claims.update(pass, work, group) {
        return Ok(());
    }
    let withdrawn = match withdrawn(cycle) {
        Some(instance)
            if ledger.size_offset < 0 && !ledger::is_gone(pass, work, instance, began)? =>
        {
            Some(instance)
        }
        _ => None,
    };
    let surplus = if has_surplus { surplus(pass, work, group, &ledger)? } else { Surplus::None };

    match (Position { group, ledger: &ledger, outside, weight: cycle.weight(), surplus, withdrawn })
        .next_move()
    {
        Some(Move::Change(change)) => ledger::intend(pass, work, group, change),
        Some(Move::DrainSurplus) => {
            return match places::await_place(pass, cycle, Stage::Draining) {
                Ok(()) => work.enter(Step::DrainingSurplus),
                Err(waiting) if waiting.is_brief => Err(waiting),
                // Those that hold the places need their turns at the group to give them up.
                Err(_) => work.enter(Step::RollingBack),
            };
        }
        None if has_lost_protection(cycle, group) => {
            let protect =
                GroupChange::default().with_kind(GroupChangeKind::Protect).with_provider_id(old);
            ledger::intend(pass, work, group, protect.with_from(group.size).with_to(group.size));
        }
        None => return conclude(work, leftover::describe(cycle, group, &ledger, outside, surplus)),
    }
    Ok(())
}

/// Leaving its group costs an instance its protection from scale-in.
fn has_lost_protection(cycle: &Cycle, group: &Group) -> bool {
    cycle.profile().is_some_and(|profile| profile.protected_from_scale_in)
        && group
            .members
            .get(cycle.instance())
            .is_some_and(|member| member.counts() && !member.is_protected)
        && cycle.refusal_of(&GroupChangeKind::Protect).is_none()
}

fn surplus<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    group: &'a Group,
    ledger: &GroupLedger,
) -> Result<Surplus<'a>, Waiting> {
    let cycle = work.cycle;
    if let Some(Replacement { provider_id: id, drained, .. }) = claims::claimed(cycle) {
        let mut orphans =
            pass.seen.last_node_name(id).into_iter().flat_map(|it| pass.seen.pods_on(it));
        let is_drained =
            *drained || (pass.seen.node_of(id).is_none() && !orphans.any(Pod::must_leave));
        return Ok(if is_needed(pass, work, id)? {
            Surplus::Needed
        } else if ledger.surplus_kept {
            Surplus::Kept
        } else {
            Surplus::Instance { id, is_drained }
        });
    }
    if claims::is_held_up(pass, cycle.group(), group) {
        return Err(pass.waiting_for(
            &pass.instance_reads(),
            WaitReason::Cloud,
            "finding the replacement",
        ));
    }
    if group.shortfall() <= 0 {
        return Ok(Surplus::None);
    }
    // Calling off a launch that is under way would make the group terminate a node of its choice.
    let asked = cycle
        .began(&Step::Terminating)
        .filter(|_| cycle.status.reason.is_none())
        .or(cycle.began(&Step::Proving))
        .or(cycle.began(&Step::RollingBack))
        .unwrap_or(work.step_began());
    // The vacancy may as well be that of another node, which asked later.
    let asked =
        cover::last_launch(pass, cycle.group(), group).map_or(asked, |last| last.max(asked));
    if !pass.has_come(asked.plus(LAUNCHES_WITHIN.min(pass.settings.scale_up_limit))) {
        pass.poll_group(cycle.group(), asked);
        return Err(Waiting::new(
            WaitReason::Rollback,
            "the group may be about to launch the replacement",
        ));
    }
    Ok(Surplus::Vacancy)
}

/// Whether the replacement is Ready and the old node is not. A rollback never trades the one for the
/// other. An old instance that has been terminated is the group's to replace.
fn is_needed(pass: &mut Pass<'_>, work: &Work<'_>, replacement: &str) -> Result<bool, Waiting> {
    // A Node stays Ready for a while after a termination, and the reply to ours may have been lost.
    let called = pass.seen.calls.get(&work.cloud_change()).map(|call| call.ended);
    let settled = called.unwrap_or_default().max(pass.seen.started).plus(CLOUD_LAG);
    Ok(work.status.reason.is_some()
        && !work.is_node_ready()
        && pass.seen.node_of(replacement).is_some_and(|node| node.ready)
        && !ledger::is_gone(pass, work, work.cycle.instance(), work.step_began())?
        && !ledger::is_gone(pass, work, replacement, settled.max(work.step_began()))?)
}

fn withdrawn(cycle: &Cycle) -> Option<&str> {
    let withdrawn = cycle.status.replacements.iter().find(|replacement| replacement.withdrawn);
    withdrawn.map(|replacement| replacement.provider_id.as_str())
}

pub(super) fn drain_surplus<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let Some(Replacement { provider_id: instance, .. }) = claims::claimed(work.cycle) else {
        return take_turn(pass, work);
    };
    if is_needed(pass, work, instance)? {
        return take_turn(pass, work);
    }
    let drain = Drain::of_surplus(pass, work, instance);
    // Without a failure the old node has died, and another replacement stands in for it.
    let has_somewhere_to_go =
        work.status.reason.is_none() || work.node.is_some_and(Node::takes_pods);
    let limit = work.cycling_timeout(pass);
    let obstacle = if drain.has_pods_to_move(pass) && !has_somewhere_to_go {
        Some("the old node cannot take its pods".to_owned())
    } else {
        match drain.run(pass) {
            Ok(()) => None,
            Err(waiting) if !waiting.is_passing() && pass.has_expired(work.step_began(), limit) => {
                Some(waiting.message)
            }
            Err(waiting) => return Err(waiting),
        }
    };
    take_turn(pass, work)?;
    if let Some(obstacle) = obstacle {
        work.warn("SurplusKept", &format!("its replacement {instance} stays: {obstacle}"));
        work.ledger().surplus_kept = true;
    } else if let Some(claim) =
        work.status.replacements.iter_mut().find(|claim| claim.provider_id == *instance)
    {
        claim.drained = true;
    }
    Ok(())
}

pub(super) fn terminate_surplus<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let Some(instance) = withdrawn(work.cycle) else {
        // What was left over may have been that very instance.
        return if work.cycle.leftover().is_some() {
            take_turn(pass, work)
        } else {
            strand(work, None)
        };
    };
    if is_needed(pass, work, instance)? {
        work.ledger().surplus_kept = true;
        return strand(work, Some(leftover::needed_outside(work.cycle, instance)));
    }
    let drain = Drain::of_surplus(pass, work, instance);
    // It joined after it had left its group, and pods came before its cordon. Their drain needs a place.
    if drain.has_pods_to_move(pass)
        && work.cycle.stage() < Stage::Draining
        && claims::claimed(work.cycle).is_none()
    {
        places::await_place(pass, work.cycle, Stage::Draining)?;
        return work.enter(Step::DrainingSurplus);
    }
    match terminate::dispose(pass, work, &drain)? {
        Disposal::Due => Err(terminate::terminate(pass, work, &drain)),
        Disposal::Gone => {
            work.status.replacements.retain(|replacement| replacement.provider_id != instance);
            Ok(())
        }
        Disposal::Blocked(cause) | Disposal::Refused(cause) => strand(
            work,
            Some(format!(
                "{cause}. It is surplus and in no group. To mend this, drain and terminate it"
            )),
        ),
    }
}

fn conclude(work: &mut Work<'_>, leftover: Option<String>) -> Progress {
    if withdrawn(work.cycle).is_none() {
        return strand(work, leftover);
    }
    if leftover.is_some() {
        note(work, leftover);
    }
    work.enter(Step::TerminatingSurplus)
}

/// Ends this attempt, and the rollback too if nothing is left over.
fn strand(work: &mut Work<'_>, leftover: Option<String>) -> Progress {
    note(work, leftover.clone());
    for replacement in &mut work.status.replacements {
        replacement.drained = false;
    }
    let Some(leftover) = leftover else { return finish(work) };
    if work.status.reason.is_none() {
        work.status.reason = Some(FailureReason::Blocked);
        "the instance died, and its group could not be shrunk by it"
            .clone_into(&mut work.status.message);
    }
    work.enter(Step::Stranded)?;
    work.wait(Waiting::new(WaitReason::Rollback, leftover));
    Ok(())
}

fn finish(work: &mut Work<'_>) -> Progress {
    let retries = work.status.retries.unwrap_or(0);
    match work.status.reason {
        None => work.enter(Step::Recovering),
        // The group chooses the zone, and may choose better the next time.
        Some(FailureReason::NoRoomInZone)
            if retries + 1 < TRIES_FOR_A_ZONE
                && !work.cycle.has_ended()
                && work.called_off().is_none() =>
        {
            work.tell("RolledBack", "asking for another replacement");
            let mut ledger = GroupLedger::default();
            ledger.size_change = work.ledger().size_change;
            let mut fresh =
                CycleNodeStatusStatus::default().with_phase(CycleNodeStatusPhase::Pending);
            fresh.ledger = Some(ledger);
            work.status =
                fresh.with_current_node(work.status.current_node.clone()).with_retries(retries + 1);
            Ok(())
        }
        Some(_) => {
            work.tell("RolledBack", "nothing is left to undo");
            work.enter(Step::Done)
        }
    }
}

fn note(work: &mut Work<'_>, leftover: Option<String>) {
    if let Some(leftover) =
        leftover.as_deref().filter(|leftover| work.cycle.leftover() != Some(leftover))
    {
        work.warn("Stranded", leftover);
    }
    work.ledger().leftover = leftover;
}

pub(super) fn retry<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let cycle = work.cycle;
    let still_stranded =
        || Waiting::new(WaitReason::Rollback, cycle.leftover().unwrap_or_default());

    let stranded = work.step_began();
    let age = stranded.elapsed_since(cycle.began(&Step::RollingBack).unwrap_or(stranded));
    let mut others =
        pass.seen.requests.iter().filter(|request| Some(&request.meta.uid) != cycle.owner.as_ref());
    if others.any(|request| request.wants_group(cycle.group()))
        || !pass.has_come(stranded.plus((age / 4).clamp(SOONEST_RETRY, LATEST_RETRY)))
    {
        return Err(still_stranded());
    }
    // A try would cordon it again.
    if let Some(instance) = withdrawn(cycle)
        && is_needed(pass, work, instance)?
    {
        return Err(still_stranded());
    }
    take_turn(pass, work)?;
    let has_pods = |claim: &Replacement| {
        pass.seen
            .node_of(&claim.provider_id)
            .is_some_and(|node| pass.seen.pods_on(&node.meta.name).any(Pod::must_leave))
    };
    work.ledger().surplus_kept &= claims::claimed(cycle).is_some_and(has_pods);
    work.ledger().refused.clear();
    // Making room disturbs the group, so each such try waits as long again as all before it.
    let began = cycle.began(&Step::RollingBack).unwrap_or(stranded);
    work.ledger().refused_reinstatement.take_if(|refused| {
        let at = refused.at.as_ref().map_or(began, |at| at.0);
        pass.now >= at.plus(at.elapsed_since(began).max(SOONEST_RETRY * 4))
    });
    Ok(())
}
