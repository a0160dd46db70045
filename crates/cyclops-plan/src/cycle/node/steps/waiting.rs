//! Waiting: waits for protected pods before the surge, so that no replacement idles beside a long job.

use cyclops_api::atlassian::v1::FailureReason;

use crate::{
    cycle::{
        capacity,
        context::{Pass, View},
        drain::Drain,
        node::event::Event,
        pause,
        readiness::recovery,
        slots,
        work::{Attempt, Stop, Work},
    },
    text,
};

pub(crate) fn on_entry(view: &View<'_>, work: &mut Work<'_>) {
    recovery::note_before_cordon(view, work);
}

pub(crate) fn run<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    let strategy = capacity::strategy(work);
    slots::check_halt(pass, work.cycle, strategy.first_slot())?;
    if let Err(waiting) = Drain::of_old_node(pass, work).check_closed(pass) {
        let (limit, cause) = work.wait_out(pass, waiting)?;
        let cause = format!("after {}, {cause}", text::span(limit));
        return Err(Stop::RollBack(FailureReason::Blocked, cause));
    }
    pause::check(pass, work.request)?;
    slots::check(pass, work.cycle, strategy.first_slot())?;
    if !strategy.removes_first() {
        capacity::note_bystanders(pass, work)?;
    }
    Ok(Event::Completed)
}
