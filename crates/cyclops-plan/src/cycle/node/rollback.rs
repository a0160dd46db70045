//! The steps that undo a node's replacement.

use std::time::Duration;

use cyclops_api::atlassian::v1::{GroupLedger, Step, WaitReason};

use super::{
    Progress,
    claims::{self, Claims},
    drain::Drain,
    ledger, leftover,
    moves::{Move, Position, Surplus},
    terminate::{self, Disposal},
    work::Work,
};
use crate::{
    cycle::pass::{Pass, Waiting},
    record::{Cycle, Group, Node, Pod},
    task::Subject,
    time::TimeExt,
};

/// A group that has launched nothing in this time is failing to, not about to.
const LAUNCHES_WITHIN: Duration = Duration::from_mins(2);

const SOONEST_RETRY: Duration = Duration::from_secs(5);
const LATEST_RETRY: Duration = Duration::from_mins(5);

pub(super) fn reopen(pass: &mut Pass<'_>, work: &mut Work<'_>) -> Progress {
    if let Some(node) = work.node.filter(|node| node.marks.cordon) {
        let subject = Subject::Node(node.meta.name.clone());
        return Err(pass.waiting_for(&subject, WaitReason::ApiServer, "uncordoning the node"));
    }
    if work.cycle.group().is_empty() {
        return work.enter(Step::Done);
    }
    take_turn(pass, work)
}

/// One cycle at a time changes a group's size, so that each can tell its changes from the owners'.
fn take_turn(pass: &Pass<'_>, work: &mut Work<'_>) -> Progress {
    let may_be_restoring = |other: &Cycle| {
        other.is_at(&Step::Restoring)
            || other.status.reason.is_some()
                && pass.is_busy(&Subject::Cycle(other.meta.name.clone()))
    };
    let mut others = pass.cycles.iter().filter(|other| other.group() == work.cycle.group());
    if others.any(|other| may_be_restoring(other)) {
        let waiting =
            Waiting::new(WaitReason::Rollback, "another node is being put back into the group");
        return Err(Waiting { is_brief: true, ..waiting });
    }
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
        return ledger::follow(pass, work, group, change);
    }
    if ledger::yield_to_owners(pass, work, group) {
        return Ok(());
    }

    let old = cycle.instance();
    let is_gone = !group.members.contains_key(old) && ledger::is_gone(pass, work, old, began)?;
    let outside = Some(old).filter(|_| !is_gone && !group.members.contains_key(old));
    let has_surplus = i64::from(outside.is_some()) + ledger.size_offset > 0;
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

    match (Position { group, ledger: &ledger, outside, surplus, withdrawn }).next_move() {
        Some(Move::Change(change)) => ledger::intend(pass, work, group, change),
        Some(Move::DrainSurplus) => return work.enter(Step::DrainingSurplus),
        None => return conclude(work, leftover::describe(cycle, group, &ledger, outside)),
    }
    Ok(())
}

fn surplus<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    group: &Group,
    ledger: &GroupLedger,
) -> Result<Surplus<'a>, Waiting> {
    let cycle = work.cycle;
    if let Some(id) = claims::claimed(cycle) {
        let is_drained = pass.seen.node_of(id).is_none() || has_drained_surplus(cycle);
        return Ok(if ledger.surplus_kept {
            Surplus::Kept
        } else {
            Surplus::Instance { id, is_drained }
        });
    }
    if claims::is_held_up(pass, cycle.group()) {
        return Err(pass.waiting_for(
            &work.record(),
            WaitReason::ApiServer,
            "claiming the replacement",
        ));
    }
    if group.shortfall() <= 0 {
        return Ok(Surplus::None);
    }
    // Calling off a launch that is under way would make the group terminate a node of its choice.
    let asked = cycle
        .began(&Step::Proving)
        .or(cycle.began(&Step::RollingBack))
        .unwrap_or(work.step_began());
    if !pass.has_come(asked.plus(LAUNCHES_WITHIN.min(pass.settings.scale_up_limit))) {
        pass.poll_group(cycle.group(), asked);
        return Err(Waiting::new(
            WaitReason::Rollback,
            "the group may be about to launch the replacement",
        ));
    }
    Ok(Surplus::Vacancy)
}

fn withdrawn(cycle: &Cycle) -> Option<&str> {
    let withdrawn = cycle.status.replacements.iter().find(|replacement| replacement.withdrawn);
    withdrawn.map(|replacement| replacement.provider_id.as_str())
}

/// Whether the replacement has been emptied in this attempt.
pub(in crate::cycle) fn has_drained_surplus(cycle: &Cycle) -> bool {
    let is_kept = cycle.status.ledger.as_ref().is_some_and(|ledger| ledger.surplus_kept);
    !is_kept && cycle.began(&Step::DrainingSurplus) > cycle.began(&Step::Stranded)
}

pub(super) fn drain_surplus<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let Some(instance) = claims::claimed(work.cycle) else { return take_turn(pass, work) };
    let drain = Drain::of(pass, work, instance, None);
    let limit = work.cycling_timeout(pass);
    let obstacle = if drain.has_pods_to_move(pass) && !work.node.is_some_and(Node::takes_pods) {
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
    }
    Ok(())
}

pub(super) fn terminate_surplus<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    if let Some(instance) = withdrawn(work.cycle) {
        let drain = Drain::of(pass, work, instance, None);
        if let Disposal::Blocked(cause) | Disposal::Refused(cause) =
            terminate::dispose(pass, work, &drain)?
        {
            let leftover = format!(
                "{cause}. It is surplus and in no group. To mend this, drain and terminate it"
            );
            return strand(work, Some(leftover));
        }
    }
    // What was left over may have been that very instance.
    if work.cycle.leftover().is_some() {
        take_turn(pass, work)?
    } else {
        strand(work, None)?
    }
    work.status.replacements.retain(|replacement| !replacement.withdrawn);
    Ok(())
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
    let Some(leftover) = leftover else {
        work.tell("RolledBack", "nothing is left to undo");
        return work.enter(Step::Done);
    };
    work.enter(Step::Stranded)?;
    work.wait(Waiting::new(WaitReason::Rollback, leftover));
    Ok(())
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
    let ledger = cycle.status.ledger.clone().unwrap_or_default();
    let still_stranded =
        || Waiting::new(WaitReason::Rollback, cycle.leftover().unwrap_or_default());

    // Every instance is in its group and in use. That is no reason to hold up a deletion.
    let is_only_larger =
        ledger.size_offset > 0 && ledger.refused.is_empty() && withdrawn(cycle).is_none();
    if is_only_larger && work.is_abandoned() {
        work.warn("Stranded", cycle.leftover().unwrap_or_default());
        return work.enter(Step::Done);
    }

    let stranded = work.step_began();
    let age = stranded.elapsed_since(cycle.began(&Step::RollingBack).unwrap_or(stranded));
    let mut others =
        pass.seen.requests.iter().filter(|request| Some(&request.meta.uid) != cycle.owner.as_ref());
    if others.any(|request| request.wants_group(cycle.group()))
        || !pass.has_come(stranded.plus((age / 4).clamp(SOONEST_RETRY, LATEST_RETRY)))
    {
        return Err(still_stranded());
    }
    take_turn(pass, work)?;
    let has_pods = |instance| {
        pass.seen
            .node_of(instance)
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
