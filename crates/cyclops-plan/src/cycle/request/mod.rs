//! A request: accept it, keep its window of nodes full, and sum them up.

mod admission;
mod report;
mod start;
mod summary;
mod targets;

use self::report::Report;
pub(super) use self::targets::{Place, Targets, cycle_name, describe, place_of};
use super::{marks::Unsettled, pass::Pass};
use crate::{
    record::{Cycle, Request},
    task::{Kind, Subject},
};

pub(super) fn plan<'a>(pass: &mut Pass<'a>, request: &'a Request, unsettled: &Unsettled) {
    let name = &request.meta.name;
    if pass.is_busy(&Subject::Request(name.clone())) || pass.is_busy(&Subject::Starts(name.clone()))
    {
        return;
    }
    let unsettled = unsettled.get(&**name).and_then(|nodes| nodes.first());
    let is_admitted = request.admitted_scope().is_some();
    let mut report = Report::new(request, pass.now);

    if request.has_ended() || (request.deleting && !is_admitted) {
        if is_admitted {
            summary::note_leftovers(pass, &mut report);
        }
        if !report.has_changed()
            && unsettled.is_none()
            && pass.seen.cycles_of(request).all(Cycle::is_done)
        {
            pass.hold(Kind::Request, &request.meta, &request.finalizers, false);
        }
    } else if !is_admitted {
        admission::consider(pass, &mut report);
    } else if request.deleting || pass.hold(Kind::Request, &request.meta, &request.finalizers, true)
    {
        let progress = summary::Progress::of(pass, request);
        let waiting = start::fill_window(pass, request, &progress).err();
        summary::summarise(pass, &mut report, &progress, waiting, unsettled);
    }
    report.write(pass);
}
