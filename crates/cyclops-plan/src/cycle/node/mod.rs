//! Takes each unfinished node one step on.

mod event;
mod machine;
mod steps;

use std::time::Duration;

use cyclops_api::atlassian::v1::{FailureReason, WaitReason};

use super::{Pass, Waiting, Work, capacity, drain::PAUSE_BEFORE_ROUTINE};
use crate::{
    model::Cycle,
    task::{Kind, Subject},
};

/// A wait that is over sooner than its pause costs no write.
const PAUSE_BEFORE_NEWS: Duration = Duration::from_secs(2);
const PAUSE_BEFORE_REWORDING: Duration = Duration::from_secs(15);

pub(super) fn plan(pass: &mut Pass<'_>) {
    for cycle in pass.cycles.clone() {
        if !pass.is_cut_short {
            pass.metered(|pass| take_on(pass, cycle));
        }
    }
    capacity::send_batch(pass);

    for cycle in pass.snapshot.open_cycles().filter(|cycle| cycle.is_done()) {
        // Only this record can tell its request that it has failed: the node has gone, or would
        // look as if it had not started.
        let is_unheard = cycle.deleting
            && matches!(
                cycle.status.reason,
                Some(FailureReason::NotRecovered | FailureReason::Deleted)
            )
            && pass.snapshot.owner_of(cycle).is_some_and(|request| !request.has_ended());
        let is_needed = is_unheard
            || capacity::is_record_needed(pass, cycle)
            || pass.frozen.has_request(&cycle.request);
        if !is_needed && !pass.is_busy(&Subject::Cycle(cycle.meta.name.clone())) {
            pass.set_finalizer(Kind::Cycle, &cycle.meta, &cycle.finalizers, false);
        }
    }
}

fn take_on<'a>(pass: &mut Pass<'a>, cycle: &'a Cycle) {
    let mut work = Work::new(pass.snapshot, cycle, pass.now);
    let is_busy = pass.is_busy(&work.record()) || pass.is_busy(&work.cloud_change());
    if is_busy || pass.frozen.has_cycle(cycle) {
        return;
    }
    (pass.view.request, pass.view.reader) = (work.request, cycle.request.clone());
    let Err(waiting) = machine::advance(pass, &mut work) else { return work.write(pass) };
    let pause = pause_before(cycle, &waiting);
    if !waiting.is_brief {
        work.show_wait(waiting);
    }
    if work.has_changed() && pass.effects.set_cooldown(&work.record(), pause).has_fired() {
        work.write(pass);
    }
}

fn pause_before(cycle: &Cycle, waiting: &Waiting) -> Duration {
    use WaitReason::{DisruptionBudget, PodShutdown};
    match cycle.status.wait.as_ref().map(|stored| &stored.reason) {
        Some(DisruptionBudget | PodShutdown) if waiting.is_routine => PAUSE_BEFORE_ROUTINE,
        Some(same) if *same == waiting.reason && !waiting.is_transient() => PAUSE_BEFORE_REWORDING,
        _ => PAUSE_BEFORE_NEWS,
    }
}
