//! Turns the outcome of an attempt into a pending disruption's next status.

use std::time::Duration;

use cyclops_api::nodedisruption::v1alpha1::{NodeDisruptionState as State, NodeDisruptionStatus};

use super::{
    Pass,
    attempt::{self, Outcome},
    hooks, override_warning, write,
};
use crate::{
    model::{Disruption, Entry},
    snapshot::Grant,
    time::TimeExt,
};

/// Times are stored in whole seconds, and a retry must not be due before its attempt has ended.
const ROUNDING: Duration = Duration::from_nanos(999_999_999);

pub(super) fn plan<'a>(pass: &mut Pass<'a>, disruption: &'a Disruption) {
    let nodes = pass.snapshot.nodes_under(disruption);
    let status = |state: State, entries: Vec<Entry>| {
        let entries = hooks::keeping_debts(entries, disruption.entries());
        let status = NodeDisruptionStatus::default().with_state(state);
        status.with_disrupted_nodes(nodes.clone()).with_disrupted_disruption_budgets(entries)
    };
    if let Some(deadline) =
        disruption.spec.deadline().filter(|deadline| pass.effects.set_timer(deadline.0).has_fired())
    {
        let reason =
            format!("Failed to grant maintenance before deadline (deadline: {})", deadline.0);
        let entries = [disruption.entries(), &[attempt::own_fault(disruption, reason)]].concat();
        write(pass, disruption, status(State::Rejected, entries), Vec::new());
        return;
    }
    let due = &disruption.status.next_retry_date;
    if due.as_ref().is_some_and(|due| !pass.effects.set_timer(due.0).has_fired()) {
        return;
    }
    let name = &disruption.meta.name;
    match attempt::make(pass, disruption, &nodes) {
        Outcome::Open(entries) => {
            let mut status = status(State::Pending, entries);
            status.next_retry_date.clone_from(due);
            write(pass, disruption, status, Vec::new());
        }
        Outcome::Refused { entries, is_error } => {
            let mut status = status(State::Pending, entries);
            let is_preparing =
                status.disrupted_disruption_budgets.iter().any(|entry| entry.preparing);
            if disruption.spec.retries() || is_error || is_preparing {
                status.next_retry_date =
                    Some(pass.now.plus(pass.settings.retry_interval).plus(ROUNDING).to_time());
            } else {
                status.state = Some(State::Rejected);
            }
            write(pass, disruption, status, Vec::new());
        }
        Outcome::Agreed { .. }
            if !pass.uncounted.can_join((pass.snapshot, pass.settings), (name, &nodes)) =>
        {
            pass.served += 1;
        }
        Outcome::Agreed { entries, overridden } => {
            let warnings = overridden.into_iter().map(|it| {
                override_warning(it.budget, disruption, "is granted without asking this budget")
            });
            let status = status(State::Granted, entries);
            let grant = Grant::new(&disruption.meta, &status);
            if write(pass, disruption, status, warnings.collect()) {
                pass.uncounted.add(grant);
            }
        }
    }
}
