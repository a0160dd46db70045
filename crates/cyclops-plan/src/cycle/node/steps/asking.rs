//! Asking: waits for the disruption budgets, before the node is cordoned.

use cyclops_api::atlassian::v1::FailureReason;

use crate::{
    cycle::{
        capacity,
        context::Pass,
        grants,
        node::event::Event,
        pause, slots,
        work::{Attempt, Stop, Work},
    },
    text,
};

/// The step of a node that is cordoned before it has a replacement.
pub(crate) fn run<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    slots::check_halt(pass, work.cycle, capacity::strategy(work).first_slot())?;
    // A paused node starts over, so that it holds no grant meanwhile and has its whole time later.
    if let Err(waiting) = pause::check(pass, work.request) {
        work.show_wait(waiting);
        return Ok(Event::Held);
    }
    check_grant(pass, work)
}

pub(super) fn check_grant<'a>(pass: &mut Pass<'a>, work: &Work<'a>) -> Attempt<Event> {
    let cause = match work.node.map_or(Ok(()), |node| grants::ask(pass, work.cycle, node)) {
        Ok(()) => return Ok(Event::Completed),
        Err(waiting) if grants::is_rejected(pass, work.cycle) => waiting.message,
        Err(waiting) => {
            let (limit, cause) = work.wait_out(pass, waiting)?;
            format!("it was not granted within {}: {cause}", text::span(limit))
        }
    };
    Err(Stop::RollBack(FailureReason::Blocked, cause))
}
