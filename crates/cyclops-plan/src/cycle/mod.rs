//! The engine that takes nodes away.
//!
//! Each pass looks at everything that is unfinished and says what to do next. A step is recorded
//! in one pass and acted on in a later one, so the record is never behind the world.

mod cloud_reads;
mod frozen;
mod grants;
mod hand_over;
mod hold;
mod marks;
mod node;
mod pass;
mod places;
pub mod preview;
mod probe;
mod request;

use self::{pass::Pass, request::Progress};
use crate::{Settings, Snapshot, Timestamp, task::Plan};

/// Decides what to do next.
pub(crate) fn plan(snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> Plan {
    if !snapshot.is_complete() {
        return Plan::default();
    }
    let mut pass = Pass::of_engine(snapshot, settings, now);
    let running = snapshot.requests.iter().filter(|request| request.is_running());
    let running = running.filter(|request| !pass.frozen.has_request(&request.meta.name));
    let progress: Vec<_> = running.map(|request| Progress::of(&pass, request)).collect();
    pass.halting = progress.iter().flat_map(Progress::halting).collect();
    hand_over::collect_marks(&mut pass);
    let mut unsettled = marks::plan(&mut pass, &progress);
    grants::release(&mut pass, &mut unsettled);
    grants::pass_on_overrides(&mut pass);
    node::return_pods(&mut pass, &mut unsettled);
    node::plan(&mut pass);
    for request in snapshot.requests.iter() {
        let progress = progress.iter().find(|progress| progress.request.meta == request.meta);
        request::plan(&mut pass, request, progress, unsettled.take(&request.meta.name));
    }
    pass.plan_reads();
    pass.into_plan()
}
