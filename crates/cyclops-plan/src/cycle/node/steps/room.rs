//! The wait, before the cordon, until the node's pods have somewhere to go.

use cyclops_api::atlassian::v1::{FailureReason, WaitReason};

use crate::{
    cycle::{Attempt, Drain, Pass, Stop, Waiting, Work, capacity, drain::room},
    text,
};

/// Waits for a node that is cordoned before any replacement is asked for. Nothing is to undo.
pub(super) fn check_before_start<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    drain: &Drain<'a>,
) -> Attempt {
    let Err(waiting) = room::check_node(pass, drain) else { return Ok(()) };
    Err(Stop::Fail(FailureReason::Blocked, wait_out(pass, work, waiting)?))
}

/// Waits for a node whose replacement is proven.
pub(super) fn check_before_cordon<'a>(pass: &mut Pass<'a>, work: &Work<'a>) -> Attempt {
    let drain = Drain::of_old_node(pass, work);
    let Err(waiting) = room::check_node(pass, &drain) else { return Ok(()) };
    let mut new = pass.snapshot.replacement_nodes(work.cycle).peekable();
    let is_zone_missed = waiting.reason == WaitReason::ZonalVolume
        || (waiting.reason == WaitReason::Unschedulable
            && !waiting.is_brief
            && new.peek().is_some()
            && new.all(|node| drain.needs_own_zone(pass, node)));
    // Karpenter launches in the old node's zone wherever its pool allows that.
    if waiting.is_brief || !is_zone_missed || work.cycle.is_karpenters() {
        return Err(Stop::RollBack(FailureReason::Blocked, wait_out(pass, work, waiting)?));
    }
    // The group chooses the zone, so another replacement may do better than a longer wait.
    let group = pass.read_group(work.cycle.group())?;
    let is_worth_waiting = capacity::is_booting_in_zone(pass, work.cycle, group);
    let settings = pass.settings;
    let patience = if is_worth_waiting { settings.scale_up_limit } else { settings.scale_up_wait };
    let surged = work.cycle.surged_at().unwrap_or(work.step_began());
    // A pod may be kept off the replacement by a start-up taint, and not by its zone.
    let is_settled = waiting.reason == WaitReason::ZonalVolume
        || pass.snapshot.replacement_nodes(work.cycle).all(|node| node.taints.is_empty());
    if is_settled && pass.set_deadline(surged, patience).has_fired() {
        return Err(Stop::RollBack(FailureReason::NoRoomInZone, waiting.message));
    }
    Err(Stop::RollBack(FailureReason::Blocked, wait_out(pass, work, waiting)?))
}

/// Passes the wait on until its limit, and then returns the cause of the failure. Room gets as long
/// to come as a replacement does, and consent to lose data as long as a drain.
fn wait_out(pass: &mut Pass<'_>, work: &Work<'_>, waiting: Waiting) -> Result<String, Waiting> {
    let limit = match waiting.reason {
        WaitReason::LocalVolume => work.cycling_timeout(pass),
        _ => work.cycling_timeout(pass).min(pass.settings.scale_up_limit),
    };
    let cause = work.bear_with(pass, waiting, limit)?;
    Ok(format!("the node could not be cordoned within {}: {cause}", text::span(limit)))
}
