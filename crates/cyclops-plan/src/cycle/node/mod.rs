//! One node's way.
//!
//! ```text
//! Surging > Proving > Cordoning > Draining > Terminating > Recovering > Done
//!    └─────────┴──────────┴──────────┴> RollingBack > Restoring > TerminatingSurplus > Done
//!                                                      ^v    ^v
//!                                         DrainingSurplus    Stranded
//! ```
//!
//! `waitBeforeSurge` puts Waiting first. `maxUnavailable` starts at Cordoning, and has Replacing
//! after Terminating. `surge` may put Queued after Proving. Cordoning and Recovering take no
//! write of their own when there is nothing to wait for. While any disruption budget exists, Asking
//! comes before the first step that cordons.

mod asking;
mod charges;
mod checks;
mod claims;
mod cover;
mod drain;
mod eviction;
mod forward;
mod hazards;
mod ledger;
mod leftover;
mod moves;
mod overlap;
mod policy;
mod proof;
mod recovery;
mod retire;
mod rollback;
mod surge;
mod terminate;
mod traffic;
mod unjoined;
mod volumes;
mod work;

use std::time::Duration;

use cyclops_api::atlassian::v1::{FailureReason, Step, WaitReason};

pub(super) use self::{
    charges::Charges,
    claims::{Newcomers, claimed},
    drain::CORDON_TAKES_HOLD,
    hazards::hazards_of,
    overlap::{handover_time, overlaps, return_pods},
    policy::gate,
    recovery::needed_pods,
};
use self::{claims::Claims, surge::Surges, work::Work};
use super::pass::{Pass, Waiting};
use crate::{
    record::Cycle,
    task::{Kind, Subject},
};

/// `Ok` means that the status has changed, and must be recorded before anything more is done.
type Progress = Result<(), Waiting>;

/// A wait that is over sooner than its pause costs no write.
const PAUSE_BEFORE_NEWS: Duration = Duration::from_secs(2);
const PAUSE_BEFORE_REWORDING: Duration = Duration::from_secs(15);
const PAUSE_BEFORE_ROUTINE: Duration = Duration::from_secs(30);

pub(super) fn plan(pass: &mut Pass<'_>) {
    let mut claims = Claims::default();
    let mut surges = Surges::default();
    for cycle in pass.cycles.clone() {
        let mut work = Work::new(pass.seen, cycle, pass.now);
        if pass.is_busy(&work.record()) || pass.is_busy(&work.cloud_change()) {
            continue;
        }
        if pass.frozen.has_cycle(cycle) {
            continue;
        }
        (pass.request, pass.reader) = (work.request, cycle.request.clone());
        match advance(pass, &mut work, &mut claims, &mut surges) {
            Ok(()) => work.write(pass),
            Err(waiting) => {
                let pause = pause_before(cycle, &waiting);
                if !waiting.is_brief {
                    work.wait(waiting);
                }
                if work.has_changed() && pass.has_rested(&work.record(), pause) {
                    work.write(pass);
                }
            }
        }
    }
    surges.request(pass);

    for cycle in pass.seen.open_cycles().filter(|cycle| cycle.is_done()) {
        // Without its record, the others would take its change to the size for the owners'.
        let has_resized =
            cycle.status.ledger.as_ref().is_some_and(|ledger| ledger.size_change != 0);
        let is_relied_on = has_resized
            && pass.cycles.iter().any(|other| other.group() == cycle.group() && !other.has_ended());
        // The node has gone, so only this record can tell its request that it has failed.
        let is_unheard = cycle.deleting
            && cycle.status.reason == Some(FailureReason::NotRecovered)
            && pass.seen.owner_of(cycle).is_some_and(|request| !request.has_ended());
        let is_left = is_relied_on || is_unheard || pass.frozen.has_request(&cycle.request);
        if !is_left && !pass.is_busy(&Subject::Cycle(cycle.meta.name.clone())) {
            pass.hold(Kind::Cycle, &cycle.meta, &cycle.finalizers, false);
        }
    }
}

fn pause_before(cycle: &Cycle, waiting: &Waiting) -> Duration {
    use WaitReason::{DisruptionBudget, PodShutdown};
    match cycle.status.wait.as_ref().map(|stored| &stored.reason) {
        Some(DisruptionBudget | PodShutdown) if waiting.is_routine => PAUSE_BEFORE_ROUTINE,
        Some(reason) if *reason == waiting.reason && !waiting.is_passing() => {
            PAUSE_BEFORE_REWORDING
        }
        _ => PAUSE_BEFORE_NEWS,
    }
}

/// A Node that cannot be read seems not to be Ready, and must not be treated as dead.
fn await_readable_nodes(pass: &Pass<'_>, work: &Work<'_>) -> Result<(), Waiting> {
    let (seen, status) = (pass.seen, &work.cycle.status);
    let chosen = seen.nodes.get(work.node_name()).filter(|_| status.step.is_none());
    let new = status.replacements.iter().filter_map(|new| seen.node_of(&new.provider_id));
    let unreadable = work.node.into_iter().chain(chosen).chain(new).find_map(|node| {
        Some(format!("Node {} cannot be read: {}", node.meta.name, node.meta.unreadable.as_ref()?))
    });
    unreadable.map_or(Ok(()), |message| Err(Waiting::new(WaitReason::Unreadable, message)))
}

fn advance<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
    surges: &mut Surges,
) -> Progress {
    await_readable_nodes(pass, work)?;
    let Some(step) = &work.cycle.status.step else {
        return surge::begin(pass, work);
    };
    if matches!(
        step,
        Step::Waiting
            | Step::Surging
            | Step::Proving
            | Step::Queued
            | Step::Asking
            | Step::Cordoning
            | Step::Draining
    ) {
        if let Some((reason, cause)) = work.called_off() {
            return work.roll_back(reason, cause);
        }
        if terminate::is_going_anyway(pass, work) {
            return work.enter(Step::Terminating);
        }
    }
    match step {
        Step::Waiting => forward::wait(pass, work),
        Step::Surging => surge::surge(pass, work, surges),
        Step::Asking if !work.cycle.awaits_cordon() => asking::before_any_surge(pass, work),
        Step::Proving | Step::Queued | Step::Asking => forward::prove(pass, work, claims),
        Step::Cordoning => forward::cordon(pass, work, claims),
        Step::Draining => forward::drain(pass, work, claims),
        Step::Terminating => retire::retire(pass, work),
        Step::Replacing => forward::await_replacement(pass, work, claims),
        Step::Recovering => recovery::recover(pass, work),
        Step::RollingBack => rollback::reopen(pass, work),
        Step::Restoring => rollback::restore(pass, work, claims),
        Step::DrainingSurplus => rollback::drain_surplus(pass, work),
        Step::TerminatingSurplus => rollback::terminate_surplus(pass, work),
        Step::Stranded => rollback::retry(pass, work),
        _ => Err(Waiting::new(
            WaitReason::Unreadable,
            format!("this version does not know the step {step}"),
        )),
    }
}
