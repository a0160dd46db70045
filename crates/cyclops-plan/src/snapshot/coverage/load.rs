//! Limits on one namespace's budgets. Each pod is compared with each budget, and each budget lists
//! its nodes, so without them the cost would be the product of what a tenant writes.

use std::time::Duration;

use cyclops_api::Selector;

use crate::{
    Timestamp,
    model::{DisruptionBudget, Name},
};

const MOST_BUDGETS: usize = 2000;
const MOST_REQUIREMENTS: usize = 50_000;
const MOST_NODES: usize = 1_000_000;
const MOST_SHARES: usize = 100_000;
const MOST_CLAIM_COMPARISONS: usize = 5_000_000;

/// How long after it has passed a limit a namespace is counted anew.
pub(super) const RECOUNT_AFTER: Duration = Duration::from_mins(1);

/// Sums over the budgets of one namespace.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Load {
    budgets: usize,
    requirements: usize,
    nodes: usize,
    shares: usize,
    /// The number of requirements in the selectors of claims.
    claim_requirements: usize,
    /// Counted only while any budget selects claims.
    claims: usize,
}

/// A namespace that is past a limit. One closed budget over all its pods and claims stands for its own.
#[derive(Debug)]
pub(super) struct Overload {
    pub(super) stand_in: Name,
    pub(super) since: Timestamp,
}

impl Load {
    pub(super) fn count_budget(&mut self, budget: &DisruptionBudget, by: isize) {
        let [pods, claims] = [&budget.terms.pods, &budget.terms.claims]
            .map(|selector| selector.iter().flat_map(Selector::keys).count().cast_signed() * by);
        self.budgets = self.budgets.saturating_add_signed(by);
        self.requirements = self.requirements.saturating_add_signed(pods + claims);
        self.claim_requirements = self.claim_requirements.saturating_add_signed(claims);
        self.set_claims(self.claims);
    }

    pub(super) fn set_claims(&mut self, claims: usize) {
        self.claims = if self.claim_requirements > 0 { claims } else { 0 };
    }

    pub(super) fn count_claims(&mut self, by: isize) {
        self.set_claims(self.claims.saturating_add_signed(by));
    }

    pub(super) fn count_shares(&mut self, by: isize) {
        self.shares = self.shares.saturating_add_signed(by);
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
            (self.shares, MOST_SHARES, "disruptions listed in its budgets"),
            (
                self.claim_requirements.saturating_mul(self.claims),
                MOST_CLAIM_COMPARISONS,
                "pairs of a claim and a requirement of a pvcSelector",
            ),
        ]
        .into_iter()
        .find_map(|(count, most, what)| (count > most).then_some((most, what)))
    }
}
