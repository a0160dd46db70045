//! The grants that may be on their way to the API server, which no budget counts yet.

use super::Settings;
use crate::{
    Snapshot,
    model::{Ceiling, Name},
    snapshot::{BudgetUsage, Grant},
};

pub(super) struct Uncounted(Vec<Grant>);

impl Uncounted {
    pub(super) fn of(snapshot: &Snapshot) -> Self {
        let calls = snapshot.calls.open();
        let grants = calls.flat_map(|(_, call)| call.grant.iter().chain(&call.unanswered_grant));
        let is_unchanged = |grant: &&Grant| {
            let stored = snapshot.disruptions.get(&grant.disruption.name);
            stored.is_some_and(|it| it.meta == grant.disruption)
        };
        Self(grants.map(AsRef::as_ref).filter(is_unchanged).cloned().collect())
    }

    pub(super) fn add(&mut self, grant: Grant) {
        self.0.push(grant);
    }

    /// Whether a grant of these nodes is right whichever of the others land, and in any order.
    pub(super) fn can_join(
        &self,
        (snapshot, settings): (&Snapshot, &Settings),
        (disruption, nodes): (&Name, &[&str]),
    ) -> bool {
        let others = || self.0.iter().filter(|it| it.disruption.name != *disruption);
        let overlaps = |other: &Grant| other.nodes.iter().any(|node| nodes.contains(&&**node));
        let has_room = |usage: BudgetUsage<'_>| {
            let taken: i64 = others().map(|other| charge(other, usage)).sum();
            // A hook's yes stands only until the next grant under its budget.
            taken == 0
                || (usage.budget.terms.hook.is_none()
                    && usage.allowed() >= taken + usage.cost(nodes))
        };
        // A grant of no nodes takes those that its selector comes to match.
        !others().any(|it| it.nodes.is_empty() || (settings.rejects_overlapping && overlaps(it)))
            && snapshot.budgets_over(nodes).into_iter().all(has_room)
    }
}

/// The most that the grant can cost. A budget that had a say is charged even if its pods have left.
fn charge(grant: &Grant, usage: BudgetUsage<'_>) -> i64 {
    let is_charged =
        grant.budgets.contains(usage.name()) || grant.nodes.iter().any(|node| usage.watches(node));
    match usage.budget.terms.ceiling {
        _ if !is_charged => 0,
        Ceiling::Disruptions(_) => 1,
        Ceiling::Nodes { .. } => grant.nodes.iter().map(|_| 1).sum(),
    }
}
