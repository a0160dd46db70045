//! A pause, or a closed schedule. Either lets drains finish, and lets no other node be touched.

use cyclops_api::atlassian::v1::{WaitReason, conditions};

use super::{Check, Pass, Waiting};
use crate::{Timestamp, model::Request};

/// An override counts once the status has recorded it.
fn is_overridden(request: &Request) -> bool {
    request.directives.schedule_override.is_some()
        && request.status.condition(conditions::SCHEDULE_OVERRIDDEN).is_some()
}

/// When the request's schedule opens, if it is closed.
pub(super) fn next_opening(request: &Request, now: Timestamp) -> Option<Timestamp> {
    let schedule = request.settings()?.schedule.as_ref().filter(|_| !is_overridden(request))?;
    Some(schedule.next_opening(now).unwrap_or(Timestamp::MAX)).filter(|opening| *opening > now)
}

/// Waits until the request is neither paused nor outside its schedule.
pub(super) fn check(pass: &mut Pass<'_>, request: Option<&Request>) -> Check {
    let Some(request) = request else { return Ok(()) };
    if request.is_paused() {
        return Err(Waiting::new(WaitReason::Paused, "the request is paused"));
    }
    let Some(opening) =
        next_opening(request, pass.now).filter(|it| !pass.set_timer(*it).has_fired())
    else {
        return Ok(());
    };
    let freeze = request.settings().and_then(|it| it.schedule.as_ref()?.freeze_at(pass.now));
    let cause = match freeze.map(|freeze| &freeze.reason) {
        None => "no maintenance window is open".to_owned(),
        Some(None) => "a freeze is in force".to_owned(),
        Some(Some(reason)) => format!("a freeze is in force ({reason})"),
    };
    Err(Waiting::new(WaitReason::Schedule, format!("{cause}, and the schedule opens at {opening}")))
}
