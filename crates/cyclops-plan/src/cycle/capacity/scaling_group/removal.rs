//! The end of the old instance.

use cyclops_api::atlassian::v1::{FailureReason, GroupChange, GroupChangeKind, WaitReason};

use super::{cover, ledger, preflight, zones};
use crate::{
    Timestamp,
    cycle::{
        Attempt, Check, Drain, Pass, Rigour, Stop, Waiting, Work, balancing,
        capacity::{
            Removal,
            termination::{self, Disposal},
        },
        drain::{self, successors},
    },
    model::{InstanceState, MemberState, Node},
};

/// Follows the instance to its end. `None` means that its termination is to be asked for now.
pub(crate) fn check_due<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    drain: &Drain<'a>,
) -> Attempt<Option<Removal>> {
    let cycle = work.cycle;
    if let Some(change) = cycle.pending_change() {
        return follow(pass, work, drain, change, read_loss);
    }
    if read_loss(pass, work)? {
        return Ok(Some(Removal::ReplacementLost));
    }
    // A node that goes first keeps its slots until its replacement has come.
    let is_last_act = cycle.size_offset() == 0
        && (work.settings().shrink || !work.settings().drains_first() || cycle.status.inherited);
    let last_read = pass.snapshot.cloud.instance(drain.instance);
    // A shutdown that is over in a moment is not worth a write of its own.
    let brief_until = pass.snapshot.cloud.shutdowns.brief_until(drain.instance);
    if last_read.is_some_and(|read| read.value.state == InstanceState::Terminating) {
        if !is_last_act {
            look_when_a_node_joins(pass, drain.instance, work.step_began());
        } else if brief_until.is_none_or(|until| pass.set_timer(until).has_fired()) {
            return Ok(Some(Removal::Ending));
        }
    }
    match termination::dispose(pass, work, drain)? {
        Disposal::Due
            if successors::check_placed(pass, drain).is_err() && read_use(pass, work)? =>
        {
            Ok(Some(Removal::StillNeeded))
        }
        Disposal::Due => {
            Ok(successors::check_answered(pass, drain, work.step_began()).map(|()| None)?)
        }
        Disposal::Gone if cycle.size_offset() == 0 => Ok(Some(Removal::Gone)),
        Disposal::Gone => {
            ledger::check_turn(pass, cycle)?;
            let kept = work.status.replacements.drain(..).map(|it| it.provider_id);
            work.status.bystanders.extend(kept);
            work.status.bystanders.sort();
            Ok(Some(Removal::ReplacedTwice))
        }
        Disposal::Impossible(reason, cause) => Err(Stop::RollBack(reason, cause)),
    }
}

/// A new Node that no other cycle has claimed may be the replacement, whose proof then waits for the end.
fn look_when_a_node_joins(pass: &mut Pass<'_>, instance: &str, shutdown_began: Timestamp) {
    let is_claimed = |node: &Node| {
        let mut claims = pass.cycles.iter().flat_map(|it| &it.status.replacements);
        claims.any(|new| new.provider_id == node.provider_id)
    };
    let new = pass.snapshot.nodes.iter().filter(|node| node.meta.created >= shutdown_began);
    if let Some(joined) = new.filter(|it| !is_claimed(it)).map(|it| it.meta.created).max() {
        pass.poll_instance(instance, joined);
    }
}

/// Follows a recorded retirement. It is dropped if pods or traffic have come, or if the instance is needed again.
pub(super) fn follow<'a, T>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    drain: &Drain<'a>,
    change: &GroupChange,
    read_need: impl FnOnce(&mut Pass<'_>, &Work<'_>) -> Check<bool>,
) -> Attempt<T> {
    let group = ledger::read_group(pass, work)?;
    if change.kind == GroupChangeKind::Retire
        && group.counts(drain.instance)
        && (drain::evict_pods(pass, drain).is_err_and(|it| !it.is_transient())
            || read_need(pass, work)?
            || read_traffic(pass, drain)?)
    {
        ledger::of(work).pending = None;
        return Err(Stop::Save);
    }
    let checks = termination::last_checks(pass, work, drain);
    Err(ledger::follow(pass, work, group, change, checks))
}

/// Reads whether a load balancer sends to a surplus, which may have joined since it was given up.
fn read_traffic(pass: &mut Pass<'_>, drain: &Drain<'_>) -> Check<bool> {
    if drain.is_of_old_node() {
        return Ok(false);
    }
    match balancing::check_drained(pass, &drain.departure()) {
        Err(waiting) if waiting.is_transient() => Err(waiting),
        outcome => Ok(outcome.is_err()),
    }
}

/// Reads whether the old node could still serve. It stays Ready for a while after its termination.
fn read_use(pass: &mut Pass<'_>, work: &Work<'_>) -> Check<bool> {
    let (instance, group) = (work.cycle.instance(), work.cycle.group());
    let last_read = pass.snapshot.cloud.instance(instance);
    Ok(work.is_node_ready()
        && last_read.is_none_or(|read| !read.value.state.is_ending())
        && (group.is_empty()
            || pass.read_group(group)?.state_of(instance) != Some(MemberState::Terminating)))
}

/// Reads whether the replacement has died since the drain, while the old node could still serve.
fn read_loss(pass: &mut Pass<'_>, work: &Work<'_>) -> Check<bool> {
    let cycle = work.cycle;
    let new = cycle.replacement().map(|new| pass.snapshot.node_of(&new.provider_id));
    if cycle.drain_began_at().is_none()
        || new.is_none_or(|node| node.is_some_and(|node| work.shows_life(node)))
        || !read_use(pass, work)?
    {
        return Ok(false);
    }
    let group = pass.read_group(cycle.group())?;
    Ok(cover::check(pass, work, group, Rigour::Serving).is_err())
}

/// Has the group terminate its member, so that it runs its lifecycle hooks and drains its load balancers.
pub(crate) fn through_group<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Removal> {
    let drain = &Drain::of_old_node(pass, work);
    if let Some(removal) = check_due(pass, work, drain)? {
        return Ok(removal);
    }
    let (cycle, instance, name) = (work.cycle, drain.instance, work.cycle.group());
    let waiting = |message| Err(Waiting::new(WaitReason::Termination, message).into());
    let group = if name.is_empty() { None } else { Some(pass.read_group(name)?) };
    match group.and_then(|group| group.state_of(instance)) {
        Some(MemberState::InService | MemberState::Launching) => {}
        _ if group.is_some_and(|group| group.retains(instance)) => {
            let cause = termination::retention(name, instance);
            return Err(Stop::RollBack(FailureReason::TerminationRefused, cause));
        }
        Some(MemberState::Terminating) => {
            // Only the instance itself shows when the hook has let it go.
            pass.read_instance(instance, work.step_began()).ok();
            let hint = "and may be waiting for a lifecycle hook";
            return waiting(format!("group {name} is terminating {instance}, {hint}"));
        }
        Some(MemberState::SetAside) | None => {
            return Err(termination::terminate(pass, work, drain).into());
        }
    }
    if let Some(refusal) = cycle.refusal_of(&GroupChangeKind::Retire) {
        let cause = format!("instance {instance} could not be terminated: {refusal}");
        return Err(Stop::RollBack(FailureReason::TerminationRefused, cause));
    }
    ledger::check_turn(pass, cycle)?;
    let group = ledger::read_group(pass, work)?;
    ledger::yield_to_owners(pass, work, group)?;
    if !group.counts(instance) {
        let message = format!("instance {instance} is leaving its group");
        return if work.has_changed() { Err(Stop::Save) } else { waiting(message) };
    }
    if let Some(problem) = ledger::at_minimum(work, name, group, instance) {
        return Err(Stop::RollBack(FailureReason::Blocked, problem));
    }
    let shrinks = (work.settings().shrink || cycle.size_offset() >= cycle.weight())
        && group.size - cycle.weight() >= group.min_size;
    // Once the group has grown for the node, it need launch nothing more.
    let obstacle = preflight::of_group(name, group, work.settings());
    if let Some(obstacle) = obstacle.filter(|_| !shrinks || group.retirement_obstacle.is_some()) {
        let cause = work.bear_with(pass, obstacle.waiting(), pass.settings.equilibrium_limit)?;
        return Err(Stop::RollBack(obstacle.reason, cause));
    }
    if shrinks {
        zones::check_before_retirement(pass, work, group)?;
    }
    let to = group.size - if shrinks { cycle.weight() } else { 0 };
    let change =
        GroupChange::default().with_kind(GroupChangeKind::Retire).with_provider_id(instance);
    Err(ledger::intend(pass, work, group, change.with_from(group.size).with_to(to)))
}
