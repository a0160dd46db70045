//! Terminating, Replacing and Recovering: from an empty node to workloads that are whole again.

use cyclops_api::atlassian::v1::{FailureReason, WaitReason};

use super::proving;
use crate::{
    cycle::{
        Attempt, Drain, Pass, Stop, View, Waiting, Work,
        capacity::{self, Removal},
        drain::{returning, volumes},
        node::event::Event,
        readiness::recovery,
    },
    text,
};

pub(crate) fn terminate<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    let drain = Drain::of_old_node(pass, work);
    // A pod that tolerates the cordon may come while load balancers drain the node.
    let has_newcomers = drain.is_reachable() && recovery::note_displaced(pass, work);
    if volumes::note_losses(pass, work, &drain) || has_newcomers {
        return Err(Stop::Save);
    }
    Ok(match capacity::strategy(work).remove_old(pass, work)? {
        Removal::Gone => conclude(pass, work),
        Removal::Vacated => Event::Vacated,
        Removal::ReplacedTwice => Event::ReplacedTwice,
        Removal::ReplacementLost => Event::ReplacementLost,
        Removal::StillNeeded => Event::Held,
    })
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
    for workload in displaced.filter(|it| recovery::has_vanished(view.snapshot, it)) {
        let name = &workload.name;
        work.warn("WorkloadGone", &format!("{name} has no pod, and is taken to have been deleted"));
    }
    work.emit("NodeReplaced", "it is gone");
    Event::NothingLeft
}

pub(crate) fn recover<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    returning::clear(pass, work);
    let refused = volumes::clear_losses(pass, work)?;
    let name = work.node.map(|node| &node.meta.name);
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
    pass.set_timer(recovery::vanished_until(work));
    let Some(limit) = work.check_limit(pass) else {
        return Err(Waiting::new(WaitReason::Recovery, problems).into());
    };
    let cause = format!("{} after its instance was terminated, {problems}", text::span(limit));
    Err(Stop::Fail(FailureReason::NotRecovered, cause))
}
