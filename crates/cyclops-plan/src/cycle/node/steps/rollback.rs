//! The steps that undo a node's replacement.

use std::time::Duration;

use cyclops_api::atlassian::v1::{FailureReason, WaitReason};

use crate::{
    cycle::{
        Attempt, Check, Drain, Pass, Stop, Waiting, Work,
        capacity::{self, Disposal, Undo, surplus},
        drain,
        node::event::Event,
        slots,
    },
    model::{Node, Slot, State},
    task::Subject,
    time::TimeExt,
};

const SOONEST_RETRY: Duration = Duration::from_secs(5);
const LATEST_RETRY: Duration = Duration::from_mins(5);

pub(super) fn check_uncordoned(pass: &Pass<'_>, work: &Work<'_>) -> Check {
    // A cordon that is on its way shows on no node yet.
    let is_closing = |node: &Node| {
        let call = pass.snapshot.calls.get(&Subject::Node(node.meta.name.clone()));
        call.is_some_and(|call| call.cordons && call.is_busy())
    };
    let closed = work.node.filter(|it| it.marks.cordon || it.marks.exclusion || is_closing(it));
    closed.map_or(Ok(()), |node| {
        Err(pass.waiting_for_api(&Subject::Node(node.meta.name.clone()), "uncordoning the node"))
    })
}

pub(crate) fn uncordon(pass: &Pass<'_>, work: &Work<'_>) -> Attempt<Event> {
    check_uncordoned(pass, work)?;
    if work.cycle.group().is_empty() {
        return Ok(Event::NothingLeft);
    }
    // A node that has come back here needs a slot for the drain of its surplus.
    if work.cycle.entered(State::Restoring).is_some() {
        slots::check(pass, work.cycle, Slot::Drain)?;
    }
    take_turn(pass, work)
}

/// Each way into Restoring waits until no other node is changing the group.
fn take_turn(pass: &Pass<'_>, work: &Work<'_>) -> Attempt<Event> {
    capacity::check_turn(pass, work.cycle)?;
    Ok(Event::Completed)
}

pub(crate) fn restore<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    match capacity::strategy(work).undo(pass, work)? {
        Undo::GiveUp { drained } => match (slots::check(pass, work.cycle, Slot::Drain), drained) {
            (Ok(()), None) => Ok(Event::SurplusInUse),
            (Ok(()), Some(instance)) => {
                surplus::note_drained(work, instance);
                Ok(Event::SurplusDrained)
            }
            (Err(waiting), _) if waiting.is_brief => Err(waiting.into()),
            // The nodes that hold the slots need their turns at the group to give them up.
            (Err(_), _) => Ok(Event::Held),
        },
        Undo::Ended { leftover } if work.cycle.withdrawn().is_none() => {
            Ok(conclude(work, leftover))
        }
        Undo::Ended { leftover } => {
            if leftover.is_some() {
                surplus::note_leftover(work, leftover);
            }
            Ok(Event::SurplusLeft)
        }
    }
}

pub(crate) fn drain_surplus<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    let instance = match work.cycle.replacement().map(|it| &it.provider_id) {
        Some(instance) if !surplus::read_need(pass, work, instance)? => instance,
        _ => return take_turn(pass, work),
    };
    let drain = Drain::of_surplus(pass, work, instance);
    // Without a failure the old node has died, and another replacement stands in for it.
    let has_somewhere_to_go =
        work.status.reason.is_none() || work.node.is_some_and(Node::takes_pods);
    let obstacle = if drain.has_pods_to_move(pass) && !has_somewhere_to_go {
        Some("the old node cannot take its pods".to_owned())
    } else if let Err(waiting) = drain::evict_pods(pass, &drain) {
        Some(work.wait_out(pass, waiting)?.1)
    } else {
        None
    };
    let event = take_turn(pass, work)?;
    match obstacle {
        Some(obstacle) => surplus::keep(work, instance, &obstacle),
        None => surplus::note_drained(work, instance),
    }
    Ok(event)
}

pub(crate) fn retire_surplus<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    let Some(new) = work.cycle.replacement() else { return take_turn(pass, work) };
    let drain = Drain::of_surplus(pass, work, &new.provider_id);
    let end = capacity::strategy(work).retire_surplus(pass, work, &drain)?;
    let event = take_turn(pass, work)?;
    match end {
        Disposal::Gone => work.status.replacements.retain(|it| it != new),
        Disposal::Impossible(_, obstacle) => surplus::keep(work, drain.instance, &obstacle),
        Disposal::Due => {}
    }
    Ok(event)
}

pub(crate) fn terminate_surplus<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    let cycle = work.cycle;
    let Some(instance) = cycle.withdrawn() else {
        // What was left over may have been that very instance.
        return if cycle.leftover().is_some() {
            take_turn(pass, work)
        } else {
            Ok(conclude(work, None))
        };
    };
    if surplus::read_need(pass, work, instance)? {
        let leftover = surplus::keep_outside(work, instance);
        return Ok(conclude(work, Some(leftover)));
    }
    let drain = Drain::of_surplus(pass, work, instance);
    // The surplus joined after it had left its group, and pods came before its cordon.
    if drain.has_pods_to_move(pass)
        && cycle.held_slot() < Slot::Drain
        && cycle.replacement().is_none()
    {
        slots::check(pass, cycle, Slot::Drain)?;
        return Ok(Event::SurplusInUse);
    }
    match capacity::dispose(pass, work, &drain)? {
        Disposal::Due => Err(capacity::terminate(pass, work, &drain).into()),
        Disposal::Gone => {
            work.status.replacements.retain(|replacement| replacement.provider_id != instance);
            Err(Stop::Save)
        }
        Disposal::Impossible(_, cause) => {
            let remedy = "It is surplus and in no group. To mend this, drain and terminate it";
            Ok(conclude(work, Some(format!("{cause}. {remedy}"))))
        }
    }
}

/// Ends this attempt, and the rollback too if nothing is left over.
fn conclude(work: &mut Work<'_>, leftover: Option<String>) -> Event {
    surplus::note_leftover(work, leftover.clone());
    work.status.replacements.iter_mut().for_each(|replacement| replacement.drained = false);
    if let Some(leftover) = leftover {
        if work.status.reason.is_none() {
            work.status.reason = Some(FailureReason::Blocked);
            work.status.message =
                "the instance died, and its group could not be shrunk by it".into();
        }
        work.show_wait(Waiting::new(WaitReason::Rollback, leftover));
        return Event::Stuck;
    }
    let may_retry = work.cycle.has_tries_left()
        && !work.cycle.has_ended()
        && !(work.cycle.is_karpenters() && work.cycle.keeps_surplus())
        && work.called_off().is_none();
    match work.status.reason {
        None => {}
        // The next replacement may come in a better zone, and will be of the new template.
        Some(FailureReason::NoRoomInZone | FailureReason::ReplacementOutdated) if may_retry => {
            work.emit("RolledBack", "asking for another replacement");
            work.status.retries = Some(work.cycle.retries().saturating_add(1));
            return Event::TryAgain;
        }
        Some(_) => work.emit("RolledBack", "nothing is left to undo"),
    }
    Event::Undone
}

pub(crate) fn retry<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    let (cycle, stranded) = (work.cycle, work.step_began());
    let began = cycle.entered(State::RollingBack).unwrap_or(stranded);
    let pause = (stranded.elapsed_since(began) / 4).clamp(SOONEST_RETRY, LATEST_RETRY);
    let mut others =
        pass.snapshot.requests.iter().filter(|it| Some(&it.meta.uid) != cycle.owner.as_ref());
    if others.any(|request| request.wants_group(cycle.group()))
        || !pass.set_timer(stranded.plus(pause)).has_fired()
        // A try would cordon a surplus replacement that is needed.
        || cycle.withdrawn().map_or(Ok(false), |it| surplus::read_need(pass, work, it))?
    {
        return Err(Waiting::new(WaitReason::Rollback, cycle.leftover().unwrap_or_default()).into());
    }
    let event = take_turn(pass, work)?;
    surplus::forget_refusals(pass, work, began);
    Ok(event)
}
