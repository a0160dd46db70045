//! What the cloud must allow before a node is touched.

use cyclops_api::atlassian::v1::FailureReason;

use crate::{
    cycle::{
        Attempt, Pass, Stop, Work,
        balancing::{self, Exit, Hold},
        capacity::{Obstacle, Preflight, preflight, zones},
    },
    model::{Node, Request},
};

/// Waits for a member that has not been touched, and fails it if that takes too long.
pub(super) fn check_member<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    request: &Request,
    (name, instance): (&str, &str),
) -> Attempt {
    let group = pass.read_group(name)?;
    if let Some(obstacle) =
        Preflight::new(request, (name, group), work.settings()).check(pass, &[instance])?
    {
        return Err(give_up(pass, work, &obstacle, Stop::Fail));
    }
    let Err(waiting) = zones::check_before_cordon(pass, work.cycle, (name, instance)) else {
        return Ok(());
    };
    let cause = work.bear_with(pass, waiting, pass.settings.equilibrium_limit)?;
    Err(Stop::Fail(FailureReason::Blocked, cause))
}

/// The group may have changed while the node waited for a grant, for its pods or for its replacement.
pub(super) fn check_group(pass: &mut Pass<'_>, work: &Work<'_>) -> Attempt {
    let (name, has_surged) = (work.cycle.group(), work.cycle.surged_at().is_some());
    let obstacle = preflight::of_group(name, pass.read_group(name)?, work.settings());
    let matters = |it: &Obstacle| !has_surged || it.reason != FailureReason::ReplacementFailed;
    match obstacle.filter(|it| matters(it) && !work.status.inherited) {
        Some(obstacle) => Err(give_up(pass, work, &obstacle, Stop::RollBack)),
        None => Ok(()),
    }
}

fn give_up(
    pass: &mut Pass<'_>,
    work: &Work<'_>,
    obstacle: &Obstacle,
    stop: fn(FailureReason, String) -> Stop,
) -> Stop {
    match work.bear_with(pass, obstacle.waiting(), pass.settings.equilibrium_limit) {
        Ok(cause) => stop(obstacle.reason.clone(), cause),
        Err(waiting) => waiting.into(),
    }
}

/// Waits until load balancers can do without the node, if its next step has no replacement behind it.
pub(super) fn check_targets<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    member: (&str, &Node),
    stop: fn(FailureReason, String) -> Stop,
) -> Attempt {
    let exit = match work.cycle {
        cycle if cycle.detaches() => Exit::Detachment,
        cycle if cycle.spec.cycle_settings.drains_first() => Exit::Drain,
        _ => return Ok(()),
    };
    match balancing::check_not_last(pass, work, member, exit) {
        // A drain is announced when it begins.
        Ok(warning) => work.announce_last_target(warning.filter(|_| exit == Exit::Detachment)),
        Err(hold) => {
            let limit = match hold {
                Hold::Passing(_) => work.cycling_timeout(pass).max(pass.settings.scale_up_limit),
                Hold::Lasting(_) => pass.settings.equilibrium_limit,
            };
            let cause = work.bear_with(pass, hold.into_waiting(), limit)?;
            return Err(stop(FailureReason::Blocked, cause));
        }
    }
    Ok(())
}
