//! What the disruption budgets mean for the choice of a request's next nodes.

use std::collections::{BTreeMap, BTreeSet};

use cyclops_api::atlassian::v1::WaitReason;

use super::{progress::Progress, report::Report};
use crate::{
    Snapshot,
    cycle::{Pass, Targets, Waiting, grants},
    model::{DisruptionBudget, Name, Node},
    snapshot::BudgetUsage,
    text,
};

const SKIPPED_SHOWN: usize = 20;

/// A budget, and why it refuses.
type Closure<'a> = (&'a DisruptionBudget, String);

/// The budgets as one request finds them.
pub(crate) struct Outlook<'a> {
    snapshot: &'a Snapshot,
    type_: &'a str,
    overrides: &'a [String],
    /// Why each closed budget would refuse any node, however long the node waited.
    closed: BTreeMap<&'a Name, Closure<'a>>,
    /// How many nodes in flight have yet to get a grant, by budget.
    expected: BTreeMap<&'a Name, i64>,
}

impl<'a> Outlook<'a> {
    pub(crate) fn new(pass: &Pass<'a>, targets: Targets<'a>, progress: &Progress<'a>) -> Self {
        let settings = &targets.validated.spec.cycle_settings;
        let mut outlook = Self {
            snapshot: pass.snapshot,
            type_: grants::type_of(pass, settings),
            overrides: &progress.request.directives.overrides,
            closed: BTreeMap::new(),
            expected: BTreeMap::new(),
        };
        // By the time that a node is asked for, its replacement adds to a budget of nodes.
        let surged = usize::from(!settings.drains_first() && !settings.wait_before_surge);
        let closure = |it: BudgetUsage<'a>| {
            let never = it.budget.terms.ceiling.allowed(it.nodes().len() + surged, 0) < 1;
            let reason = it
                .closure()
                .or_else(|| never.then(|| "it can never allow a disruption".to_owned()))?;
            Some((it.name(), (it.budget, reason)))
        };
        outlook.closed =
            pass.snapshot.usages().filter(|it| outlook.has_say(*it)).filter_map(closure).collect();
        for cycle in progress.in_flight() {
            if !cycle.has_waited() && cycle.cordoned_at().is_none() {
                outlook.expect(&cycle.spec.node_name);
            }
        }
        outlook
    }

    pub(crate) fn has_say(&self, usage: BudgetUsage<'_>) -> bool {
        usage.budget.applies_to(self.type_) && !usage.budget.is_among(self.overrides)
    }

    pub(crate) fn closure(&self, node: &Node) -> Option<&Closure<'a>> {
        // An instance that was left outside its group has its replacement already.
        if self.closed.is_empty() || node.is_orphan() {
            return None;
        }
        let budgets = self.snapshot.budgets_over(&[&node.meta.name]);
        budgets.iter().find_map(|it| self.closed.get(it.name()))
    }

    pub(super) fn may_start(&self, node: &Node) -> bool {
        self.closure(node).is_none()
    }

    /// Names those of the nodes that may not start, if there are any.
    pub(super) fn obstacle(&self, nodes: &[&Node]) -> Option<Waiting> {
        let mut held: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for ((budget, reason), node) in
            nodes.iter().filter_map(|node| Some((self.closure(node)?, node)))
        {
            held.entry(format!("{budget}: {reason}")).or_default().push(&node.meta.name);
        }
        let causes = held.iter().map(|(cause, nodes)| {
            format!("{} cannot start, because of {cause}", text::some_of(nodes, ", "))
        });
        (!held.is_empty()).then(|| Waiting::new(WaitReason::Grant, text::some_of(causes, "; ")))
    }

    pub(super) fn has_room(&self, node: &Node) -> bool {
        let is_full = |it: &BudgetUsage<'_>| {
            it.allowed() <= self.expected.get(it.name()).copied().unwrap_or(0)
        };
        let budgets = self.snapshot.budgets_over(&[&node.meta.name]);
        !budgets.iter().any(|it| is_full(it) && self.has_say(*it))
    }

    pub(super) fn forget(&mut self, node: &str) {
        for usage in self.snapshot.budgets_over(&[node]) {
            *self.expected.entry(usage.name()).or_default() -= 1;
        }
    }

    /// Takes the node to be in flight from now on.
    pub(super) fn expect(&mut self, node: &str) {
        for usage in self.snapshot.budgets_over(&[node]) {
            *self.expected.entry(usage.name()).or_default() += 1;
        }
    }
}

/// Adds to the status the budgets over these nodes that the request's type passes by.
pub(super) fn note_skipped(pass: &Pass<'_>, report: &mut Report<'_>, nodes: &[&str]) {
    let Some(targets) = Targets::of(report.request) else { return };
    let type_ = grants::type_of(pass, &targets.validated.spec.cycle_settings);
    let known = &report.status.skipped_budgets;
    let skipped =
        pass.snapshot.budgets_over(nodes).into_iter().filter(|it| !it.budget.applies_to(type_));
    let new = skipped.map(|it| it.budget.to_string()).filter(|name| !known.contains(name));
    let new: BTreeSet<_> = new.take(SKIPPED_SHOWN.saturating_sub(known.len())).collect();
    if !new.is_empty() {
        let names = text::some_of(&new, ", ");
        let message =
            format!("these budgets do not list the type {type_:?}, and get no say: {names}");
        report.warn("BudgetsSkipped", message);
        report.status.skipped_budgets.extend(new);
    }
}
