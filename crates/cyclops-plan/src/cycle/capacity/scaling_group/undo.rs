//! Putting a group back as it was: finds where things stand, and records the next move.

use std::time::Duration;

use cyclops_api::atlassian::v1::{GroupChange, GroupChangeKind as Kind, Replacement, WaitReason};

use super::{
    cover, ledger, leftover, matching,
    moves::{Move, Position, Surplus},
    preflight, surplus,
};
use crate::{
    cycle::{
        Attempt, Check, Pass, Waiting, Work,
        balancing::{self, Exit, Hold},
        capacity::Undo,
    },
    model::{Cycle, Group, Pod, Scaling, State},
    time::TimeExt,
};

/// A group that has launched nothing in this time is failing to, not about to.
const LAUNCHES_WITHIN: Duration = Duration::from_mins(2);

pub(crate) fn run<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Undo<'a>> {
    let (cycle, began) = (work.cycle, work.step_began());
    let group = ledger::read_group(pass, work)?;
    if let Some(change) = cycle.pending_change() {
        return Err(ledger::follow(pass, work, group, change, Vec::new()));
    }
    ledger::yield_to_owners(pass, work, group)?;

    let (ledger, weight) = (&cycle.status.ledger.clone().unwrap_or_default(), cycle.weight());
    let if_running = |pass: &mut Pass<'a>, work: &Work<'a>, instance: Option<&'a str>| {
        let state = instance.map(|it| work.read_state(pass, it, began)).transpose();
        state.map(|state| instance.filter(|_| state.is_some_and(|it| !it.is_ending())))
    };
    let old = cycle.instance();
    let outside =
        if_running(pass, work, Some(old).filter(|old| !group.members.contains_key(*old)))?;
    let has_surplus = outside.map_or(0, |_| weight) + ledger.size_offset > 0;
    if has_surplus {
        matching::update(pass, work, group)?;
    }
    let withdrawn = if_running(pass, work, cycle.withdrawn().filter(|_| ledger.size_offset < 0))?;
    let surplus = if has_surplus { read_surplus(pass, work, group)? } else { Surplus::None };

    let exits = read_exits(pass, cycle, group, surplus)?;
    let position = Position { group, ledger, outside, weight, surplus, withdrawn, exits };

    let change = match position.next_move() {
        Some(Move::DrainSurplus) => return Ok(Undo::GiveUp { drained: None }),
        Some(Move::Change(change)) if change.kind == Kind::Retire => {
            return Ok(Undo::GiveUp { drained: cycle.replacement().map(|it| &*it.provider_id) });
        }
        Some(Move::Change(change)) => change,
        None if has_lost_protection(cycle, group) => {
            let protect = GroupChange::default().with_kind(Kind::Protect).with_provider_id(old);
            protect.with_from(group.size).with_to(group.size)
        }
        None => {
            if surplus == Surplus::LastTarget && outside.is_none() {
                check_patience(pass, work)?;
            }
            let leftover = leftover::describe(cycle, group, ledger, outside, surplus);
            return Ok(Undo::Ended { leftover });
        }
    };
    Err(ledger::intend(pass, work, group, change))
}

/// A group runs its lifecycle hooks only for what it terminates itself, and that is also the only way
/// for a member that a hook holds, or that is protected from termination.
fn read_exits(
    pass: &mut Pass<'_>,
    cycle: &Cycle,
    group: &Group,
    surplus: Surplus<'_>,
) -> Check<&'static [Kind]> {
    let Surplus::Instance { id, .. } = surplus else { return Ok(&[]) };
    let must_retire = !cycle.detaches()
        || group.scaling != Scaling::Detachable
        || group.held.contains(id)
        || preflight::read_protected(pass, id)?;
    Ok(if must_retire { &[Kind::Retire] } else { &[Kind::Withdraw] })
}

/// The old node gets as long to be a target again as a replacement does.
fn check_patience(pass: &mut Pass<'_>, work: &Work<'_>) -> Check {
    let limit =
        pass.settings.scale_up_limit + balancing::waiting_time(work.settings(), pass.settings);
    let message = "the replacement stays until the old node is a healthy target again";
    let is_over = pass.set_deadline(work.step_began(), limit).has_fired();
    if is_over { Ok(()) } else { Err(Waiting::new(WaitReason::LoadBalancer, message)) }
}

/// Whether a load balancer would have no healthy target without the replacement.
fn read_last_target<'a>(pass: &mut Pass<'a>, work: &Work<'a>, id: &str) -> Check<bool> {
    let Some(node) = pass.snapshot.node_of(id) else { return Ok(false) };
    let outcome = balancing::check_not_last(pass, work, (work.cycle.group(), node), Exit::Drain);
    match outcome.map_err(Hold::into_waiting) {
        Err(waiting) if waiting.is_brief || waiting.is_transient() => Err(waiting),
        outcome => Ok(outcome.is_err()),
    }
}

/// Leaving its group costs an instance its protection from scale-in.
fn has_lost_protection(cycle: &Cycle, group: &Group) -> bool {
    cycle.profile().is_some_and(|profile| profile.protected_from_scale_in)
        && group.members.get(cycle.instance()).is_some_and(|it| it.counts() && !it.is_protected)
        && cycle.refusal_of(&Kind::Protect).is_none()
}

fn read_surplus<'a>(pass: &mut Pass<'a>, work: &Work<'a>, group: &'a Group) -> Check<Surplus<'a>> {
    let (cycle, snapshot) = (work.cycle, pass.snapshot);
    if let Some(Replacement { provider_id: id, drained, .. }) = cycle.replacement() {
        let mut orphans =
            snapshot.last_node_name(id).into_iter().flat_map(|it| snapshot.pods_on(it));
        let is_drained =
            *drained || (snapshot.node_of(id).is_none() && !orphans.any(Pod::must_leave));
        return Ok(if surplus::read_need(pass, work, id)? {
            Surplus::Needed
        } else if cycle.keeps_surplus() {
            Surplus::Kept
        } else if !is_drained && read_last_target(pass, work, id)? {
            Surplus::LastTarget
        } else {
            Surplus::Instance { id, is_drained }
        });
    }
    matching::read_candidates(pass, cycle.group(), group)?;
    if group.shortfall() <= 0 {
        return Ok(Surplus::None);
    }
    // Calling off a launch that is under way would make the group terminate a node of its choice.
    let died = cycle.emptied_at().filter(|_| cycle.state() == State::Shrinking);
    let asked = died.or(cycle.surged_at()).or(cycle.entered(State::RollingBack));
    let asked = asked.unwrap_or(work.step_began());
    // The vacancy may as well be that of another node, which asked later and may have ended since.
    let grown = snapshot.cloud.group(cycle.group()).and_then(|it| it.grown);
    let others = cover::last_launch(pass, cycle.group(), group).max(grown);
    // The process before this one may have grown the group just before it stopped.
    let asked = asked.max(others.unwrap_or(asked)).max(snapshot.started);
    if pass.set_timer(asked.plus(LAUNCHES_WITHIN.min(pass.settings.scale_up_limit))).has_fired() {
        return Ok(Surplus::Vacancy);
    }
    pass.poll_group(cycle.group(), asked);
    Err(Waiting::new(WaitReason::Rollback, "the group may be about to launch the replacement"))
}
