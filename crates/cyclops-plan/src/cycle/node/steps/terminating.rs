//! From an empty node to an instance that has ended, and workloads that are whole again.

use std::time::Duration;

use cyclops_api::atlassian::v1::{FailureReason, WaitReason};

use super::{proving, rollback};
use crate::{
    cycle::{
        Attempt, Drain, Pass, Stop, View, Waiting, Work,
        capacity::{self, Removal},
        drain::{returning, volumes},
        node::event::Event,
        readiness::recovery,
    },
    model::{InstanceState, Request, Slot, State},
    text,
    time::TimeExt,
};

const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_mins(1);

pub(crate) fn terminate<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    note_what_is_lost(pass, work)?;
    Ok(match capacity::strategy(work).remove_old(pass, work)? {
        Removal::Ending => check_whole(pass, work).unwrap_or(Event::Ending),
        // The launch is released while the instance is followed to its end.
        Removal::Gone if work.status.launch.is_some() => Event::Ending,
        Removal::Gone => conclude(pass, work),
        Removal::Vacated => Event::Vacated,
        Removal::ReplacedTwice => Event::ReplacedTwice,
        Removal::ReplacementLost => Event::ReplacementLost,
        Removal::StillNeeded => Event::Held,
    })
}

fn note_what_is_lost<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt {
    let drain = Drain::of_old_node(pass, work);
    // A pod that tolerates the cordon may come for as long as the Node is Ready.
    let has_newcomers = drain.is_reachable() && recovery::note_displaced(pass, work);
    if volumes::note_losses(pass, work, &drain) || has_newcomers {
        return Err(Stop::Save);
    }
    Ok(())
}

/// Follows an instance that is shutting down to its end, and meanwhile its workloads.
pub(crate) fn follow_shutdown<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    note_what_is_lost(pass, work)?;
    capacity::check_released(pass, work)?;
    let has_recovered = work.cycle.state() == State::Recovered;
    if let Some(request) = work.request.filter(|_| has_recovered) {
        check_poll_is_due(pass, work, request)?;
    }
    match capacity::check_gone(pass, work) {
        // What has made a workload short since then is a later drain, which waits for it in its turn.
        Ok(()) if has_recovered && work.node.is_none() && has_later_drain(pass, work) => {
            Ok(finish(pass, work))
        }
        Ok(()) => Ok(conclude(pass, work)),
        Err(waiting) if has_recovered => Err(waiting.into()),
        Err(waiting) => check_whole(pass, work).map_err(|own| {
            if waiting.reason == WaitReason::Termination { own } else { waiting }.into()
        }),
    }
}

fn has_later_drain(view: &View<'_>, work: &Work<'_>) -> bool {
    let mut peers = view.cycles.iter().filter(|it| it.owner == work.cycle.owner && !it.has_ended());
    work.status.lost_claims.is_empty() && peers.any(|it| !it.is_undoing() && !it.moved().is_empty())
}

fn check_whole(pass: &mut Pass<'_>, work: &Work<'_>) -> Result<Event, Waiting> {
    pass.set_timer(recovery::vanished_until(pass, work));
    if let Some(shortages) = recovery::shortages(pass, work) {
        return Err(Waiting::new(WaitReason::Recovery, shortages));
    }
    // A claim is deleted only once its node is gone, and its pod cannot run until then.
    if !work.status.lost_claims.is_empty() {
        return Err(Waiting::new(WaitReason::Termination, capacity::SHUTTING_DOWN));
    }
    Ok(Event::Whole)
}

/// Spaces out the reads of instances whose end holds up no other node. They share one call, about once
/// for each node. With nothing else left to wait for, a late read delays the request, so they come faster.
fn check_poll_is_due(pass: &mut Pass<'_>, work: &Work<'_>, request: &Request) -> Attempt {
    let snapshot = pass.snapshot;
    let last_look = |instance| {
        let read = snapshot.cloud.instance(instance)?;
        (read.value.state == InstanceState::Terminating).then_some(read.at)
    };
    let is_counted =
        snapshot.has_disruption_budgets() || pass.settings.max_nodes_in_flight.is_some();
    let Some(own) = last_look(work.cycle.instance()).filter(|_| !is_counted) else { return Ok(()) };
    let (recovered, busy): (Vec<_>, Vec<_>) = pass
        .cycles_of(request)
        .filter(|it| !it.has_ended())
        .partition(|it| it.has_freed(Slot::Drain));
    let oldest = recovered.iter().filter_map(|it| last_look(it.instance())).fold(own, Ord::min);
    let done = request.status.num_nodes_cycled.and_then(|it| it.try_into().ok()).unwrap_or(0_u32);
    let nodes = done.saturating_add(recovered.len().try_into().unwrap_or(u32::MAX));
    let polls = nodes.saturating_mul(if busy.is_empty() { 8 } else { 1 }).max(1);
    let latest = recovered.iter().filter_map(|it| it.last_step_began()).max().unwrap_or(oldest);
    // The second term backs off from an instance that hangs.
    let pause =
        (oldest.elapsed_since(request.meta.created) / polls).max(oldest.elapsed_since(latest) / 32);
    if pass.set_timer(oldest.plus(pause.clamp(SHORTEST_POLL, LONGEST_POLL))).has_fired() {
        for cycle in recovered {
            pass.reread_instance(cycle.instance());
        }
    }
    Err(Waiting::new(WaitReason::Termination, capacity::SHUTTING_DOWN).into())
}

/// Waits for the replacement of a node that went first. There is nothing left to roll back to.
pub(crate) fn replace<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    if work.is_abandoned() {
        return Ok(Event::Completed);
    }
    // A refusal is reported when the workload is waited for.
    volumes::clear_losses(pass, work)?;
    match proving::check_proof(pass, work) {
        Ok(_) => Ok(conclude(pass, work)),
        Err(Stop::RollBack(reason, cause)) => {
            Err(Stop::Fail(reason, format!("the node is gone, and {cause}")))
        }
        Err(stop) => Err(stop),
    }
}

/// Ends the way of a node that has just gone, if its workloads are whole already, as they mostly are.
fn conclude(view: &View<'_>, work: &mut Work<'_>) -> Event {
    let is_whole = work.node.is_none()
        && work.status.lost_claims.is_empty()
        && recovery::shortages(view, work).is_none();
    if is_whole { finish(view, work) } else { Event::Completed }
}

fn finish(view: &View<'_>, work: &mut Work<'_>) -> Event {
    let displaced = work.cycle.status.displaced.iter();
    for workload in displaced.filter(|it| crate::displaced::has_vanished(view.snapshot, it)) {
        let name = &workload.name;
        work.warn("WorkloadGone", &format!("{name} has no pod, and is taken to have been deleted"));
    }
    match work.node.filter(|_| work.cycle.is_in_place()) {
        Some(_) => work.emit("NodeMaintained", "it is back, and its workloads are whole"),
        None => work.emit("NodeReplaced", "it is gone"),
    }
    Event::NothingLeft
}

pub(crate) fn recover<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    returning::clear(pass, work);
    let refused = volumes::clear_losses(pass, work)?;
    let is_in_place = work.cycle.is_in_place();
    if is_in_place {
        rollback::check_uncordoned(pass, work)?;
    }
    let name = work.node.filter(|_| !is_in_place).map(|node| &node.meta.name);
    let held = name.map(|name| format!("a finalizer keeps Node {name} from being deleted"));
    let problems = recovery::shortages(pass, work).into_iter().chain(held).chain(refused);
    let problems = text::some_of(problems, "; ");
    if problems.is_empty() {
        return Ok(finish(pass, work));
    }
    // A record that is deleted by itself waits on, or its request would succeed too early.
    if work.request.is_none_or(|request| request.deleting) {
        let cause = format!("the request was deleted while it waited: {problems}");
        return Err(Stop::Fail(FailureReason::Deleted, cause));
    }
    pass.set_timer(recovery::vanished_until(pass, work));
    pass.set_timer(recovery::rescheduled_by(pass, work));
    let Some(limit) = work.check_limit(pass) else {
        return Err(Waiting::new(WaitReason::Recovery, problems).into());
    };
    let event = if is_in_place { "it was uncordoned" } else { "its instance was terminated" };
    let cause = format!("{} after {event}, {problems}", text::span(limit));
    Err(Stop::Fail(FailureReason::NotRecovered, cause))
}
