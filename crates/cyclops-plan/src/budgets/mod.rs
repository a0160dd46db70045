//! The `budgets` controller: it answers NodeDisruptions, and keeps the budgets' statuses true.
//!
//! ```text
//! created > finalizer > attempt > granted > deleted > /terminate > gone
//!                        ^    └─> rejected ───┘
//!                        └─ pending, until nextRetryDate
//! ```
//!
//! Hooks are called side by side, and their answers are collected in later passes. A grant waits for
//! another only if that one could change its answer.

mod answer;
mod attempt;
mod deletion;
mod hooks;
mod preparation;
mod turns;
mod uncounted;

use std::time::Duration;

use cyclops_api::nodedisruption::v1alpha1::{NodeDisruptionState, NodeDisruptionStatus, keys};

pub use self::preparation::is_from_v2_hook;
pub(crate) use self::preparation::is_owed_terminate;
use self::{turns::Turns, uncounted::Uncounted};
use crate::{
    Snapshot, Timestamp,
    effects::Effects,
    model::{Disruption, DisruptionBudget, Name},
    task::{Action, ClusterCall, Event, Kind, Plan, Severity, Subject},
};

/// A busy application's nodes change all the time, and no decision reads its status.
const PAUSE_BETWEEN_REPORTS: Duration = Duration::from_secs(1);
/// A thousand reports must not stand in the way of a grant.
const REPORTS_AT_ONCE: usize = 4;
/// The disruptions that are being written to, or wait for their grant's turn. The rest wait unseen.
const SERVED_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub struct Settings {
    pub retry_interval: Duration,
    pub rejects_empty: bool,
    pub rejects_overlapping: bool,
    /// The disruption types that are accepted. Empty means all.
    pub types: Vec<String>,
}

struct Pass<'a> {
    snapshot: &'a Snapshot,
    now: Timestamp,
    effects: Effects<'a>,
    settings: &'a Settings,
    turns: Turns<'a>,
    served: usize,
    uncounted: Uncounted,
}

pub(crate) fn plan(snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> Plan {
    if !snapshot.knows_budgets() {
        return Plan::default();
    }
    let (turns, uncounted) = (Turns::of(snapshot), Uncounted::of(snapshot));
    let effects = Effects::new(snapshot, now);
    let mut pass = Pass { snapshot, now, effects, settings, turns, served: 0, uncounted };
    // Disruptions go by due time, so that those that retry cannot starve the others of a hook.
    for (due, disruption) in snapshot.agenda() {
        if pass.served >= SERVED_AT_ONCE || !pass.effects.set_timer(due).has_fired() {
            break;
        }
        if !pass.effects.is_busy(&subject(disruption)) {
            serve(&mut pass, disruption);
        }
        pass.served += usize::from(pass.effects.is_running(&subject(disruption)));
    }
    report(&mut pass);
    pass.effects.into_plan()
}

fn serve<'a>(pass: &mut Pass<'a>, disruption: &'a Disruption) {
    let finalizers = disruption.finalizers();
    if disruption.deleted().is_some() {
        deletion::plan(pass, disruption);
    } else if !finalizers.iter().any(|it| it == keys::FINALIZER) {
        let finalizers = [finalizers, &[keys::FINALIZER.to_owned()]].concat();
        pass.effects.run(subject(disruption), vec![set_finalizers(disruption, finalizers)]);
    } else if disruption.state() == NodeDisruptionState::Rejected {
        let status =
            disruption.status.clone().with_disrupted_nodes(pass.snapshot.nodes_under(disruption));
        write(pass, disruption, status, Vec::new());
    } else if !disruption.is_granted() {
        answer::plan(pass, disruption);
    }
}

fn report(pass: &mut Pass<'_>) {
    let snapshot = pass.snapshot;
    let subject = |name: &Name| Subject::Budget(name.clone());
    let mut running =
        snapshot.calls.open().filter(|(it, _)| matches!(it, Subject::Budget(_))).count();
    for usage in snapshot.unreported_budgets().filter_map(|name| snapshot.usage(name)) {
        let subject = subject(usage.name());
        if running >= REPORTS_AT_ONCE {
            return;
        }
        if !pass.effects.is_busy(&subject)
            && pass.effects.set_cooldown(&subject, PAUSE_BETWEEN_REPORTS).has_fired()
        {
            let write = ClusterCall::WriteBudgetStatus {
                kind: Kind::of_budget(usage.budget),
                budget: usage.budget.meta.clone(),
                status: usage.status(),
            };
            running += usize::from(pass.effects.run(subject, vec![write.into()]));
        }
    }
}

fn subject(disruption: &Disruption) -> Subject {
    Subject::Disruption(disruption.meta.name.clone())
}

fn set_finalizers(disruption: &Disruption, finalizers: Vec<String>) -> Action {
    let object = disruption.meta.clone();
    ClusterCall::SetFinalizers { kind: Kind::Disruption, object, finalizers }.into()
}

/// Returns whether it has planned a write. `actions` go before it.
fn write(
    pass: &mut Pass<'_>,
    disruption: &Disruption,
    status: NodeDisruptionStatus,
    mut actions: Vec<Action>,
) -> bool {
    status != disruption.status && {
        let (from, to) = (Box::new(disruption.status.clone()), Box::new(status));
        let meta = disruption.meta.clone();
        actions.push(ClusterCall::WriteDisruptionStatus { disruption: meta, from, to }.into());
        pass.effects.run(subject(disruption), actions)
    }
}

/// The warning goes on the budget, where its owner will find it.
fn override_warning(budget: &DisruptionBudget, disruption: &Disruption, what: &str) -> Action {
    let (name, key) = (&disruption.meta.name, keys::OVERRIDE_BUDGETS);
    let message = format!("NodeDisruption {name} {what}, as its annotation {key} asks");
    let object = budget.meta.clone();
    ClusterCall::Announce(Event {
        kind: Kind::of_budget(budget),
        object,
        severity: Severity::Warning,
        reason: "BudgetOverridden",
        message,
    })
    .into()
}
