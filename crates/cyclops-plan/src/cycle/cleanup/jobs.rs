//! Deletes each Job of ours that no state calls for.

use super::Unsettled;
use crate::{
    cycle::{
        Pass,
        maintenance::{jobs, templates},
    },
    model::{Cycle, Job, Stage, State},
};

fn is_wanted(cycle: &Cycle, job: &Job) -> bool {
    match cycle.state() {
        State::Emptied | State::Retrying | State::Working | State::Rebooting => true,
        // A pod that the reboot has interrupted could start again. The others are kept for their logs.
        State::Verifying => job.end.is_some(),
        // Stopping an update half way may do more harm than letting it run late.
        State::Halted => cycle.verdict().is_none(),
        _ => false,
    }
}

pub(super) fn collect(pass: &mut Pass<'_>, unsettled: &mut Unsettled) {
    let Ok(namespace) = templates::namespace(pass) else { return };
    for job in pass.snapshot.jobs.iter().filter(|job| !job.deleting) {
        let key = &job.meta.name;
        let Some(owner) =
            job.owner.as_ref().filter(|it| pass.is_ours(it) && !pass.frozen.has_owner(it))
        else {
            continue;
        };
        let is_its_own =
            |cycle: &Cycle| Stage::ALL.iter().any(|it| jobs::key_of(namespace, cycle, *it) == *key);
        if !pass.cycles.iter().any(|cycle| is_wanted(cycle, job) && is_its_own(cycle)) {
            jobs::delete(pass, job);
            let doing = || format!("deleting Job {key}");
            unsettled.note(owner, || pass.waiting_for_api(&jobs::subject(key), doing()));
        }
    }
}
