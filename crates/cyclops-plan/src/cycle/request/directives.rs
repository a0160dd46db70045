//! Recording what people have told a request.

use cyclops_api::atlassian::v1::{Pause, conditions};

use super::report::Report;
use crate::{Timestamp, cycle::pause, time::TimeExt};

const PAUSES_KEPT: usize = 20;

pub(super) fn note(report: &mut Report<'_>, now: Timestamp) {
    let request = report.request;
    report.status.next_opening = pause::next_opening(request, now).map(TimeExt::to_time);

    let pauses = &mut report.status.pauses;
    match pauses.last_mut().filter(|last| last.to.is_none()) {
        None if request.is_paused() => {
            pauses.push(Pause::default().with_from(now.to_time()));
            if pauses.len() > PAUSES_KEPT
                && let [oldest, next, ..] = pauses.as_mut_slice()
            {
                next.from = oldest.from.take();
                pauses.remove(0);
            }
            report.emit("Paused", "no more nodes are started or cordoned");
        }
        Some(open) if !request.is_paused() => {
            open.to = Some(now.to_time());
            report.emit("Resumed", "the pause has ended");
        }
        _ => {}
    }

    if let Some(reason) = &request.directives.schedule_override {
        if report.status.condition(conditions::SCHEDULE_OVERRIDDEN).is_none() {
            report.announce("ScheduleOverridden", format!("its schedule is ignored: {reason}"));
        }
        report.set_condition(conditions::SCHEDULE_OVERRIDDEN, true, "Annotation", reason);
    }
}
