//! How many pods an application can spare.

use std::fmt;

use cyclops_api::{Selector, atlassian::v1::keys};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use super::{Index, Listing, Meta, Name, Pod, Record, annotation, labels, name};
use crate::text;

const LONGEST_PROBLEM: usize = 512;

/// A PodDisruptionBudget. The API server enforces it; we read it to know when to ask.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pdb {
    pub meta: Meta,
    pub namespace: Name,
    /// `None` selects no pod.
    pub selector: Option<Selector>,
    /// The index key under which pods look the PDB up.
    pub anchor: Name,
    pub disruptions_allowed: i32,
    pub healthy: i32,
    pub needed_healthy: i32,
    pub expected: i32,
    /// The PDB's owner moves each pod off a cordoned node.
    pub resolves_itself: bool,
    /// Some object owns the PDB, so an operator may change it.
    pub is_owned: bool,
    /// Why its controller cannot count its pods. It then allows nothing.
    pub problem: Option<Name>,
}

impl Pdb {
    /// A PDB that allows nothing yet.
    pub fn new(meta: Meta, namespace: Name, selector: Option<Selector>) -> Self {
        let anchor = labels::anchor(&namespace, selector.as_ref());
        Self { meta, namespace, selector, anchor, ..Self::default() }
    }

    /// How many pods it can spare when all are healthy.
    pub(crate) fn allowance(&self) -> i32 {
        if self.problem.is_some() { 0 } else { self.expected.saturating_sub(self.needed_healthy) }
    }

    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace
            && self.selector.as_ref().is_some_and(|selector| pod.labels.satisfy(selector))
    }
}

impl fmt::Display for Pdb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.meta.name)
    }
}

impl From<PodDisruptionBudget> for Pdb {
    fn from(budget: PodDisruptionBudget) -> Self {
        let status = budget.status.unwrap_or_default();
        let is_current = status.observed_generation >= budget.metadata.generation;
        let namespace = name(budget.metadata.namespace.as_ref());
        let selector = budget.spec.and_then(|spec| Selector::try_from(&spec.selector?).ok());
        let mut conditions = status.conditions.iter().flatten();
        let failure = conditions.find(|condition| condition.reason == "SyncFailed");
        Self {
            problem: failure.map(|it| text::clipped_to(&it.message, LONGEST_PROBLEM).into()),
            is_owned: budget.metadata.owner_references.as_ref().is_some_and(|it| !it.is_empty()),
            disruptions_allowed: if is_current { status.disruptions_allowed } else { 0 },
            healthy: status.current_healthy,
            needed_healthy: status.desired_healthy,
            expected: status.expected_pods,
            resolves_itself: annotation(&budget.metadata, keys::SELF_RESOLVING) == Some("true"),
            ..Self::new((&budget.metadata).into(), namespace, selector)
        }
    }
}

impl Record for Pdb {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.meta.uid
    }

    fn listings(&self) -> [Option<Listing<'_>>; 2] {
        [Index::Anchor.of(Some(&self.anchor)), None]
    }
}
