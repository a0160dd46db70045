//! How many hooks are called at once. Each call takes a socket, and anybody may have a thousand.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Snapshot, hook::HookKind, model::Name, task::Subject};

pub(super) const CALLS_IN_NAMESPACE: usize = 32;
const CALLS_IN_ALL: usize = 256;

#[derive(Default)]
pub(super) struct Turns<'a> {
    /// The budgets whose hook is being asked. Each gets one question at a time.
    asked: BTreeSet<&'a Name>,
    by_namespace: BTreeMap<&'a str, usize>,
    in_all: usize,
}

impl<'a> Turns<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let mut turns = Self::default();
        for (subject, _) in snapshot.calls.open() {
            if let Subject::Hook { budget, kind, .. } = subject {
                turns.take(budget, *kind);
            }
        }
        turns
    }

    pub(super) fn is_free(&self, budget: &Name, kind: HookKind) -> bool {
        let in_namespace = self.by_namespace.get(namespace_of(budget)).copied().unwrap_or(0);
        in_namespace < CALLS_IN_NAMESPACE
            && self.in_all < CALLS_IN_ALL
            && (kind == HookKind::Terminate || !self.asked.contains(budget))
    }

    pub(super) fn take(&mut self, budget: &'a Name, kind: HookKind) {
        *self.by_namespace.entry(namespace_of(budget)).or_default() += 1;
        self.in_all += 1;
        self.asked.extend((kind != HookKind::Terminate).then_some(budget));
    }
}

fn namespace_of(budget: &str) -> &str {
    budget.split_once('/').map_or("", |(namespace, _)| namespace)
}
