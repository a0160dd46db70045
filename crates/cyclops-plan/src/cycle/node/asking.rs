//! The step at which a node waits for the disruption budgets, before it is cordoned.

use cyclops_api::atlassian::v1::{FailureReason, Step};

use super::{Progress, forward, recovery, work::Work};
use crate::{
    cycle::{grants, hold, pass::Pass, places},
    text,
};

/// Takes the next step once the node is granted, or at once if there is no budget.
pub(super) fn then<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    next: impl FnOnce(&mut Pass<'a>, &mut Work<'a>) -> Progress,
) -> Progress {
    if pass.seen.has_disruption_budgets() && !work.cycle.is_at(&Step::Asking) {
        return work.enter(Step::Asking);
    }
    let limit = work.cycling_timeout(pass);
    match work.node.map_or(Ok(()), |node| grants::await_grant(pass, work.cycle, node)) {
        Ok(()) => {
            recovery::note_before_cordon(pass, work);
            next(pass, work)
        }
        Err(waiting) if grants::is_rejected(pass, work.cycle) => {
            work.roll_back(FailureReason::Blocked, waiting.message)
        }
        Err(waiting) if !waiting.is_passing() && pass.has_expired(work.step_began(), limit) => {
            let cause =
                format!("it was not granted within {}: {}", text::span(limit), waiting.message);
            work.roll_back(FailureReason::Blocked, cause)
        }
        Err(waiting) => Err(waiting),
    }
}

/// For a node that is cordoned before it has a replacement.
pub(super) fn before_any_surge<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    if let Some((reason, cause)) = places::closed_by(pass, work.cycle, work.first_stage()) {
        return work.roll_back(reason, cause);
    }
    // It starts over, so that it holds no grant meanwhile and has its whole time afterwards.
    if let Err(waiting) = hold::await_end(pass, work.request) {
        work.status.step = None;
        work.wait(waiting);
        return Ok(());
    }
    then(pass, work, |pass, work| {
        if work.settings().wait_before_surge {
            work.enter(Step::Waiting)
        } else {
            forward::begin_cordon(pass, work)
        }
    })
}
