//! A node's HTTP checks: of its replacement, and of itself before it is drained.

use cyclops_api::atlassian::v1::{FailureReason, PreTerminationCheckStatus, Step};

use super::{Progress, claims, work::Work};
use crate::{
    cycle::{
        pass::Pass,
        probe::{self, Miss, Probe},
        request::describe,
    },
    record::{Group, Node},
    time::TimeExt,
};

/// Waits for a check, or rolls the node back over it.
pub(super) fn give_way(miss: Miss, work: &mut Work<'_>) -> Progress {
    match miss {
        Miss::Waiting(waiting) => Err(waiting),
        Miss::Failed(cause) => work.roll_back(FailureReason::CheckFailed, cause),
    }
}

/// Each check must pass once on each node that stands in.
pub(super) fn of_new_nodes<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    group: &'a Group,
) -> Result<(), Miss> {
    let (cycle, mut outcomes) = (work.cycle, Vec::new());
    let checks = &cycle.spec.health_checks;
    if checks.is_empty() {
        return Ok(());
    }
    for node in stand_ins(pass, work, group).into_iter().map(|node| describe(node, "")) {
        let record = work.status.health_checks.entry(probe::key_of(&node)).or_default();
        let since = record.ready.get_or_insert(pass.now.to_time()).0;
        record.checks.resize(checks.len(), false);
        for (index, (check, has_passed)) in checks.iter().zip(&mut record.checks).enumerate() {
            if !*has_passed {
                let outcome =
                    Probe::health(index, check).run(pass, &cycle.meta, &node, Some(since));
                *has_passed = outcome.is_ok();
                outcomes.push(outcome);
            }
        }
    }
    probe::all(outcomes.into_iter())
}

/// Where no one instance is the replacement, all that may be.
fn stand_ins<'a>(pass: &Pass<'a>, work: &Work<'a>, group: &'a Group) -> Vec<&'a Node> {
    let (seen, cycle) = (pass.seen, work.cycle);
    if !work.status.inherited && !group.is_weighted() && cycle.weight() == 1 {
        return Vec::from_iter(
            claims::claimed(cycle).and_then(|claim| seen.node_of(&claim.provider_id)),
        );
    }
    let peers =
        || pass.cycles.iter().filter(|other| other.group() == cycle.group() && !other.has_ended());
    let members = seen.nodes_of(group).filter(|(_, member, _)| member.counts());
    let mut nodes: Vec<_> =
        members.filter_map(|(_, _, node)| node).filter(|node| node.takes_pods()).collect();
    // What joins once the node is cordoned came for others.
    nodes.retain(|node| {
        cycle.began(&Step::Cordoning).is_none_or(|began| node.meta.created <= began)
    });
    if work.status.inherited {
        nodes.sort_by_key(|node| std::cmp::Reverse(node.meta.created));
        nodes.truncate(peers().filter(|other| other.status.inherited).count());
    } else {
        let oldest = peers().map(|other| other.meta.created).min();
        nodes.retain(|node| Some(node.meta.created) >= oldest);
    }
    nodes
}

/// Read from the request itself, so that a node whose checks cannot pass can be let go in flight.
pub(super) fn has_any_before_termination(work: &Work<'_>) -> bool {
    let order = work.request.and_then(|request| request.order.as_ref().ok());
    !work.cycle.spec.pre_termination_checks.is_empty()
        && order.is_none_or(|order| !order.spec.skip_pre_termination_checks)
}

/// Sends the triggers in order, and then waits for all their checks. Returns false if a trigger
/// has just been taken, which must be recorded before anything else.
pub(super) fn before_termination(pass: &mut Pass<'_>, work: &mut Work<'_>) -> Result<bool, Miss> {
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
        return Ok(false);
    }
    if records.iter().all(|record| record.check) {
        return Ok(true);
    }
    let unpassed = checks.iter().zip(records).enumerate().filter(|(_, (_, record))| !record.check);
    probe::all(unpassed.map(|(index, (check, record))| {
        let since = record.trigger.as_ref().map(|time| time.0);
        Probe::after_trigger(index, check).run(pass, &cycle.meta, &node, since)?;
        record.check = true;
        Ok(())
    }))?;
    work.status.timeout_timestamp = Some(pass.now.plus(work.cycling_timeout(pass)).to_time());
    Ok(true)
}
