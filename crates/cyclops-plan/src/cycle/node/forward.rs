//! The steps from a replacement that has been asked for to a node that is empty.

use cyclops_api::atlassian::v1::{CycleMethod, FailureReason, Step, WaitReason};

use super::{
    PAUSE_BEFORE_REWORDING, Progress, asking, checks,
    claims::{self, Claims},
    cover,
    drain::Drain,
    proof::{NONE_HAS_JOINED, Rigour},
    recovery, traffic, volumes,
    work::Work,
};
use crate::{
    cycle::{
        hold,
        pass::{Pass, Waiting},
        places,
        probe::Miss,
    },
    record::{Group, Stage},
    task::Action,
    text,
    time::TimeExt,
};

/// Waits for protected pods before the surge, so that no replacement idles beside a long job.
pub(super) fn wait<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    if let Some((reason, cause)) = places::closed_by(pass, work.cycle, work.first_stage()) {
        return work.roll_back(reason, cause);
    }
    let limit = work
        .settings()
        .wait_timeout
        .as_ref()
        .map_or(Some(work.cycling_timeout(pass)), cyclops_api::TimeLimit::duration);
    match (Drain::of_old_node(pass, work).await_closure(pass), limit) {
        (Ok(()), _) => {
            hold::await_end(pass, work.request)?;
            places::await_place(pass, work.cycle, work.first_stage())?;
            if work.is_unsurged() {
                return begin_cordon(pass, work);
            }
            // Instances have come meanwhile that are not its own.
            let group = pass.group(work.cycle.group())?;
            work.status.bystanders = claims::bystanders(pass, work.cycle, group);
            work.enter(Step::Surging)
        }
        (Err(waiting), Some(limit))
            if !waiting.is_passing() && pass.has_expired(work.step_began(), limit) =>
        {
            work.roll_back(
                FailureReason::Blocked,
                format!("after {}, {}", text::span(limit), waiting.message),
            )
        }
        (Err(waiting), _) => Err(waiting),
    }
}

enum Proof {
    /// With the call that would confirm it.
    Given(Option<Action>),
    /// The claims have changed, and must be recorded first.
    Pending,
    Failed(FailureReason, String),
}

fn await_proof<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Result<Proof, Waiting> {
    let limit = pass.settings.scale_up_limit;
    let group = pass.group(work.cycle.group())?;
    if claims.update(pass, work, group) {
        return Ok(Proof::Pending);
    }
    match cover::check(pass, work, group, Rigour::Full) {
        // Its replacement was fit once, and gets its whole time to be so again.
        Err(_) if work.cycle.is_at(&Step::Queued) || work.cycle.is_at(&Step::Asking) => {
            work.enter(Step::Proving).map(|()| Proof::Pending)
        }
        Err(waiting) if pass.has_expired(work.step_began(), limit) => {
            // What could not be read may be there.
            if claims::is_held_up(pass, work.cycle.group(), group) {
                return Err(pass.waiting_for(
                    &pass.instance_reads(),
                    WaitReason::Cloud,
                    "finding the replacement",
                ));
            }
            Ok(Proof::Failed(
                FailureReason::ReplacementFailed,
                format!(
                    "no replacement was ready within {}: {}",
                    text::span(limit),
                    waiting.message
                ),
            ))
        }
        Err(waiting) => Err(played_down(pass, work, waiting)),
        Ok(guard) => match checks::of_new_nodes(pass, work, group) {
            Ok(()) => Ok(Proof::Given(guard)),
            Err(Miss::Waiting(waiting)) => Err(waiting),
            Err(Miss::Failed(cause)) => Ok(Proof::Failed(FailureReason::CheckFailed, cause)),
        },
    }
}

/// What every replacement lacks while it starts up is not worth a write.
fn played_down(pass: &mut Pass<'_>, work: &Work<'_>, waiting: Waiting) -> Waiting {
    let Some(claim) = claims::claimed(work.cycle) else { return waiting };
    match pass.seen.node_of(&claim.provider_id) {
        None => Waiting::new(WaitReason::Replacement, NONE_HAS_JOINED),
        Some(node) if pass.has_come(node.meta.created.plus(PAUSE_BEFORE_REWORDING)) => waiting,
        Some(_) => waiting.briefly(),
    }
}

pub(super) fn prove<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    if let Some((reason, cause)) = places::closed_by(pass, work.cycle, Stage::Draining) {
        return work.roll_back(reason, cause);
    }
    let guard = match await_proof(pass, work, claims)? {
        Proof::Given(guard) => guard,
        Proof::Pending => return Ok(()),
        Proof::Failed(reason, cause) => return work.roll_back(reason, cause),
    };
    match hold::await_end(pass, work.request)
        .and_then(|()| places::await_place(pass, work.cycle, Stage::Draining))
    {
        Err(waiting) if !waiting.is_brief && !work.cycle.is_at(&Step::Queued) => {
            work.enter(Step::Queued)?;
            work.wait(waiting);
            return Ok(());
        }
        place => place?,
    }
    let surged = work.cycle.began(&Step::Proving).unwrap_or(work.step_began());
    let pause = pass.settings.scale_up_wait;
    let drain = Drain::of_old_node(pass, work);
    if let Some(waiting) = drain
        .pods(pass)
        .filter(|pod| pod.must_leave())
        .find_map(|pod| volumes::await_room(pass, &drain, pod).err())
    {
        let group = pass.group(work.cycle.group())?;
        let patience = if is_booting_in_zone(pass, work, group) {
            pass.settings.scale_up_limit
        } else {
            pause
        };
        if pass.has_expired(surged, patience) {
            return work.roll_back(FailureReason::NoRoomInZone, waiting.message);
        }
        return Err(waiting);
    }
    if !pass.has_come(surged.plus(pause)) {
        let message =
            format!("the replacement is ready, and --cnr-scale-up-wait is {}", text::span(pause));
        return Err(Waiting::new(WaitReason::Replacement, message));
    }
    work.guards.extend(guard);
    if work.cycle.asks_before_waiting() {
        return close(pass, work);
    }
    // Only a write that takes the node further needs the guard.
    asking::then(pass, work, close).inspect_err(|_| work.guards.clear())
}

/// Cordons a node whose replacement is proven.
fn close<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let drain = Drain::of_old_node(pass, work);
    work.tell("ScalingUpCompleted", "its replacement is ready");
    begin_cordon(pass, work)?;
    // Only the Wait method must see the cordon take hold before it knows that the drain may begin.
    let is_clear = work.settings().method == CycleMethod::Drain
        && !checks::has_any_before_termination(work)
        && drain.await_data(pass).is_ok()
        && work.settings().drain.is_none()
        && traffic::await_other_endpoints(pass, work, &drain).is_ok();
    if is_clear { begin_drain(pass, work) } else { Ok(()) }
}

fn is_booting_in_zone(pass: &Pass<'_>, work: &Work<'_>, group: &Group) -> bool {
    let mut near = group
        .members
        .iter()
        .filter(|(_, member)| member.counts() && member.zone == work.cycle.zone());
    group.shortfall() > 0
        || near.any(|(instance, _)| {
            pass.seen
                .node_of(instance)
                .is_none_or(|node| !node.ready && node.meta.created >= work.cycle.meta.created)
        })
}

/// For a node that went before its replacement came. There is nothing left to roll back to.
pub(super) fn await_replacement<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    if work.is_abandoned() {
        return work.enter(Step::Recovering);
    }
    match volumes::clear_losses(pass, work) {
        Err(waiting) if waiting.is_passing() => return Err(waiting),
        // A refusal is reported when the workload is waited for.
        Ok(()) | Err(_) => {}
    }
    match await_proof(pass, work, claims)? {
        Proof::Given(_) => recovery::begin(pass, work),
        Proof::Pending => Ok(()),
        Proof::Failed(reason, cause) => work.fail(reason, format!("the node is gone, and {cause}")),
    }
}

pub(super) fn begin_cordon(pass: &Pass<'_>, work: &mut Work<'_>) -> Progress {
    if work.is_unsurged() {
        let message = if work.settings().shrink {
            "it goes with no replacement, as shrink asks"
        } else {
            "it goes before its replacement comes, as maxUnavailable allows"
        };
        work.announce("DrainedWithoutReplacement", message);
    }
    work.status.timeout_timestamp = Some(pass.now.plus(work.cycling_timeout(pass)).to_time());
    work.tell("CordoningNodes", "cordoning it");
    work.enter(Step::Cordoning)
}

pub(super) fn cordon<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    while_covered(pass, work, claims, Rigour::Full, |pass, work| {
        let drain = Drain::of_old_node(pass, work);
        drain.await_grant(pass)?;
        if checks::has_any_before_termination(work) && drain.host.is_some() {
            drain.await_cordon(pass)?;
            match checks::before_termination(pass, work) {
                Ok(true) => {}
                Ok(false) => return Ok(()),
                // That a broken node cannot answer says nothing of the next, so the others go on.
                Err(Miss::Failed(cause)) if !drain.is_reachable() => {
                    return work.roll_back(
                        FailureReason::Blocked,
                        format!("the node is not Ready, and {cause}"),
                    );
                }
                Err(miss) => return checks::give_way(miss, work),
            }
        }
        drain.await_closure(pass)?;
        await_schedule(pass, work, &drain)?;
        drain.await_hooks(pass)?;
        drain.await_spared(pass)?;
        traffic::await_other_endpoints(pass, work, &drain)?;
        begin_drain(pass, work)
    })
}

/// The Wait method may come to its evictions hours after its cordon. A node whose triggers have been
/// sent has stopped serving, and goes on.
fn await_schedule<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>, drain: &Drain<'a>) -> Progress {
    let would_disrupt = work.settings().method == CycleMethod::Wait
        && !checks::has_any_before_termination(work)
        && drain.has_pods_to_move(pass);
    let request = work.request.filter(|_| would_disrupt);
    let Some(opening) = request.and_then(|it| hold::next_opening(it, pass.now)) else {
        return Ok(());
    };
    work.status.timeout_timestamp = Some(opening.plus(work.cycling_timeout(pass)).to_time());
    hold::await_end(pass, request)
}

fn begin_drain(pass: &Pass<'_>, work: &mut Work<'_>) -> Progress {
    if work.settings().drain.as_ref().is_some_and(|it| it.delete_pods && !it.skip) {
        work.announce(
            "PodsDeleted",
            "its pods are deleted in spite of their PodDisruptionBudgets, as deletePods asks",
        );
    }
    recovery::note_displaced(pass, work);
    work.tell("DrainingPods", "evicting its pods");
    work.enter(Step::Draining)
}

pub(super) fn drain<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    while_covered(pass, work, claims, Rigour::Standing, |pass, work| {
        // Pods may have arrived until the cordon took hold.
        if recovery::note_displaced(pass, work) {
            return Ok(());
        }
        Drain::of_old_node(pass, work).run(pass)?;
        work.tell("TerminatingNode", "it is empty, so its instance is terminated");
        work.enter(Step::Terminating)
    })
}

/// Runs a step that takes capacity away, but only for as long as a replacement stands.
fn while_covered<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
    rigour: Rigour,
    step: impl FnOnce(&mut Pass<'a>, &mut Work<'a>) -> Progress,
) -> Progress {
    let name = work.cycle.group();
    let group = pass.last_group(name)?;
    let if_healthy = |pass: &mut Pass<'a>, work: &mut Work<'a>, group| {
        let health =
            if work.is_unsurged() { Ok(()) } else { checks::of_new_nodes(pass, work, group) };
        match health {
            Ok(()) => step(pass, work),
            Err(miss) => checks::give_way(miss, work),
        }
    };
    let progress = if work.is_unsurged() || cover::check(pass, work, group, rigour).is_ok() {
        if_healthy(pass, work, group)
    } else {
        let group = pass.group(name)?;
        if claims.update(pass, work, group) {
            return Ok(());
        }
        cover::check(pass, work, group, rigour).and_then(|_| if_healthy(pass, work, group))
    };
    // Checks have limits of their own, and the time that they took does not count.
    let limit = work.cycling_timeout(pass);
    let cordoned = work.cycle.began(&Step::Cordoning).unwrap_or(work.step_began());
    let cordoned = work
        .status
        .timeout_timestamp
        .as_ref()
        .map_or(cordoned, |end| end.0.minus(limit).max(cordoned));
    let stored = work.cycle.status.wait.as_ref().filter(|it| it.reason == WaitReason::Replacement);
    let (uncovered, patience) =
        (stored.and_then(|wait| wait.since.as_ref()), pass.settings.scale_up_limit);
    match progress {
        Err(waiting) if waiting.reason == WaitReason::Check => Err(waiting),
        // A replacement that fails after its proof gets as long to come back as it had to come.
        Err(waiting)
            if waiting.reason == WaitReason::Replacement
                && uncovered.is_some_and(|since| pass.has_expired(since.0, patience)) =>
        {
            let cause = format!(
                "for {} it has had no replacement: {}",
                text::span(patience),
                waiting.message
            );
            work.roll_back(FailureReason::ReplacementFailed, cause)
        }
        Err(waiting) if !waiting.is_passing() && pass.has_expired(cordoned, limit) => {
            // A budget that stays shut because our own eviction never recovered would stop the next node too.
            let short = recovery::shortages(pass, work)
                .filter(|_| waiting.reason == WaitReason::DisruptionBudget);
            let reason = match (&waiting.reason, &short) {
                (WaitReason::Replacement, _) => FailureReason::ReplacementFailed,
                (_, Some(_)) => FailureReason::NotRecovered,
                _ => FailureReason::Blocked,
            };
            let is_down = waiting.reason != WaitReason::PodShutdown && !work.is_node_ready();
            let down = is_down.then(|| "the node is not Ready".to_owned());
            let causes: Vec<_> = [waiting.message].into_iter().chain(short).chain(down).collect();
            work.roll_back(
                reason,
                format!(
                    "the node was not empty within {}: {}",
                    text::span(limit),
                    causes.join("; ")
                ),
            )
        }
        progress => progress,
    }
}
