//! What must hold before a group is asked for a replacement, and how that is seen to have been done.

use cyclops_api::atlassian::v1::{FailureReason, WaitReason};

use super::{ledger, preflight};
use crate::{
    Timestamp,
    cycle::{Attempt, Drain, Pass, Stop, Waiting, Work, capacity::termination},
    model::{Cycle, Group, MemberState},
};

/// Returns the group if it is to be asked now, and `None` once it has been.
pub(crate) fn check_due<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
) -> Attempt<Option<&'a Group>> {
    let (cycle, began) = (work.cycle, work.step_began());
    let (instance, name, has_grown) = (cycle.instance(), cycle.group(), cycle.size_offset() > 0);
    if let Some(change) = cycle.pending_change() {
        let group = ledger::read_group(pass, work)?;
        return Err(ledger::follow(pass, work, group, change, Vec::new()));
    }
    // After a restart, a read may be from before our own resize.
    let group = if has_grown {
        pass.read_settled_group(name, Timestamp::MIN)?
    } else {
        pass.read_group(name)?
    };
    let (reason, problem) =
        match (group.state_of(instance), preflight::of_group(name, group, work.settings())) {
            (state, _) if state.is_none() || has_grown => {
                // A change that has been made, and not yet booked, would be taken for the owners'.
                if pass.cycles_in(name).any(|other| other.pending_change().is_some()) {
                    let message = "the group is being resized for another node";
                    return Err(Waiting::new(WaitReason::Cloud, message).briefly().into());
                }
                let ours: i64 = pass.cycles_in(name).map(Cycle::size_offset).sum();
                work.status.profile.get_or_insert_default().group_size = Some(group.size - ours);
                return Ok(None);
            }
            // A replacement would only idle beside a node that may not go.
            (Some(MemberState::InService), None) => {
                return match Drain::of_old_node(pass, work).check_data(pass) {
                    Ok(()) => Ok(Some(group)),
                    Err(it) if pass.set_deadline(began, work.cycling_timeout(pass)).has_fired() => {
                        Err(Stop::RollBack(FailureReason::Blocked, it.message))
                    }
                    Err(waiting) => Err(waiting.into()),
                };
            }
            _ if group.retains(instance) => {
                let cause = termination::retention(name, instance);
                return Err(Stop::RollBack(FailureReason::Blocked, cause));
            }
            (Some(MemberState::Terminating), _) => {
                pass.poll_group(name, began);
                let message = format!("group {name} is terminating the instance itself");
                return Err(Waiting::new(WaitReason::Termination, message).into());
            }
            (Some(MemberState::InService), Some(obstacle)) => (obstacle.reason, obstacle.message),
            _ => (
                FailureReason::Blocked,
                format!("instance {instance} is not in service in group {name}"),
            ),
        };
    Err(retry_until_timeout(pass, work, reason, problem))
}

/// Waits out a state of the group that its owners may yet change.
pub(crate) fn retry_until_timeout(
    pass: &mut Pass<'_>,
    work: &Work<'_>,
    reason: FailureReason,
    problem: String,
) -> Stop {
    if work.check_limit(pass).is_some() {
        return Stop::RollBack(reason, problem);
    }
    pass.poll_group(work.cycle.group(), work.step_began());
    Waiting::new(WaitReason::Cloud, problem).into()
}
