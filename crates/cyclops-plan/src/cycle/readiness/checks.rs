//! A node's HTTP checks: of its replacement, and of itself before it is drained.

use cyclops_api::atlassian::v1::{FailureReason, PreTerminationCheckStatus};

use crate::{
    cycle::{
        Attempt, Pass, Stop, Work,
        probe::{self, Miss, Probe},
        targets::describe,
    },
    model::{Meta, Node},
    time::TimeExt,
};

impl From<Miss> for Stop {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Waiting(waiting) => Self::Wait(waiting),
            Miss::Failed(cause) => Self::RollBack(FailureReason::CheckFailed, cause),
        }
    }
}

/// Each check must pass once on each node that stands in.
pub(crate) fn of_new_nodes(pass: &mut Pass<'_>, work: &mut Work<'_>, nodes: &[&Node]) -> Attempt {
    let (checks, mut outcomes) = (&work.cycle.spec.health_checks, Vec::new());
    // A node that is tried again in place owes nothing to the answers of its last try.
    let uid = format!("{} {}", work.cycle.meta.uid, work.cycle.retries()).into();
    let meta = &Meta { uid, ..Meta::default() };
    for node in nodes.iter().filter(|_| !checks.is_empty()).map(|node| describe(node, "")) {
        let record = work.status.health_checks.entry(probe::key_of(&node)).or_default();
        let since = record.ready.get_or_insert(pass.now.to_time()).0;
        record.checks.resize(checks.len(), false);
        for (index, (check, has_passed)) in checks.iter().zip(&mut record.checks).enumerate() {
            if !*has_passed {
                let outcome = Probe::health(index, check).run(pass, meta, &node, Some(since));
                *has_passed = outcome.is_ok();
                outcomes.push(outcome);
            }
        }
    }
    Ok(probe::all(outcomes.into_iter())?)
}

/// The answer comes from the request itself, so that a node whose checks cannot pass can be let go.
pub(crate) fn has_any_before_termination(work: &Work<'_>) -> bool {
    let validated = work.request.and_then(|request| request.validated.as_ref().ok());
    !work.cycle.spec.pre_termination_checks.is_empty()
        && validated.is_none_or(|it| !it.spec.skip_pre_termination_checks)
}

/// Sends the triggers in order, recording each before the next, and then waits for all their checks.
pub(crate) fn before_termination(pass: &mut Pass<'_>, work: &mut Work<'_>) -> Attempt {
    let (cycle, began) = (work.cycle, work.step_began());
    let checks = &cycle.spec.pre_termination_checks;
    let node = work.node.map_or(cycle.status.current_node.clone(), |node| describe(node, ""));
    let records = &mut work.status.pre_termination_checks;
    records.resize(checks.len(), PreTerminationCheckStatus::default());

    let last_sent = records.iter().filter_map(|record| Some(record.trigger.as_ref()?.0)).max();
    let mut triggers = checks.iter().zip(records.iter_mut()).enumerate();
    if let Some((index, (check, record))) = triggers.find(|(_, (_, it))| it.trigger.is_none()) {
        Probe::trigger(index, check).run(pass, &cycle.meta, &node, last_sent.max(Some(began)))?;
        record.trigger = Some(pass.now.to_time());
        return Err(Stop::Save);
    }
    if records.iter().all(|record| record.check) {
        return Ok(());
    }
    let unpassed = checks.iter().zip(records).enumerate().filter(|(_, (_, record))| !record.check);
    probe::all(unpassed.map(|(index, (check, record))| {
        let since = record.trigger.as_ref().map(|time| time.0);
        Probe::after_trigger(index, check).run(pass, &cycle.meta, &node, since)?;
        record.check = true;
        Ok(())
    }))?;
    work.status.timeout_timestamp = Some(pass.now.plus(work.cycling_timeout(pass)).to_time());
    Ok(())
}
