//! Limits on one namespace's budgets. Each pod is compared with each budget, and each budget lists
//! its nodes, so without them the cost would be the product of what a tenant writes.

use std::time::Duration;

use crate::{
    Timestamp,
    record::{DisruptionBudget, Name},
};

const MOST_BUDGETS: usize = 2000;
const MOST_REQUIREMENTS: usize = 50_000;
const MOST_NODES: usize = 1_000_000;

/// How long after it has passed a limit a namespace is counted anew.
pub(super) const RECOUNT_AFTER: Duration = Duration::from_mins(1);

/// Sums over the budgets of one namespace.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Load {
    budgets: usize,
    requirements: usize,
    nodes: usize,
}

/// A namespace that is past a limit. One closed budget over all its pods and claims stands for its own.
#[derive(Debug)]
pub(super) struct Overload {
    pub(super) stand_in: Name,
    pub(super) since: Timestamp,
}

impl Load {
    pub(super) fn count_budget(&mut self, budget: &DisruptionBudget, by: isize) {
        let selectors = budget.terms.pods.iter().chain(&budget.terms.claims);
        let requirements = selectors.map(|it| it.keys().count()).sum::<usize>().cast_signed();
        self.budgets = self.budgets.saturating_add_signed(by);
        self.requirements = self.requirements.saturating_add_signed(requirements * by);
    }

    pub(super) fn count_nodes(&mut self, by: isize) {
        self.nodes = self.nodes.saturating_add_signed(by);
    }

    /// The limit that it is past, if any.
    pub(super) fn excess(&self) -> Option<(usize, &'static str)> {
        [
            (self.budgets, MOST_BUDGETS, "budgets"),
            (self.requirements, MOST_REQUIREMENTS, "requirements in its budgets' selectors"),
            (self.nodes, MOST_NODES, "watched nodes in its budgets"),
        ]
        .into_iter()
        .find_map(|(count, most, what)| (count > most).then_some((most, what)))
    }
}
