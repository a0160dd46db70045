//! One budget's nodes, and the disruptions that touch them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cyclops_api::nodedisruption::v1alpha1::{
    DisruptionBudgetStatus, DisruptionSummary, NodeDisruptionState,
};

use crate::{
    Timestamp,
    model::{Ceiling, DisruptionBudget, Name, StatusDigest, Volume},
};

#[derive(Debug)]
pub(in crate::snapshot) struct Cover {
    pub(in crate::snapshot) budget: Arc<DisruptionBudget>,
    /// The budget's nodes, each with its count of pods, plus one if the node is selected.
    pub(in crate::snapshot) nodes: BTreeMap<Name, usize>,
    /// The nodes selected by their labels: through the volumes, or the node selector.
    pub(super) selected: BTreeSet<Name>,
    pub(super) volumes: Vec<Arc<Volume>>,
    pub(in crate::snapshot) doubt: Option<String>,
    /// Each disruption's share of the budget.
    pub(in crate::snapshot) shares: BTreeMap<Name, Share>,
    grants: usize,
    /// The number of grants that are charged for each node.
    disrupted: BTreeMap<Name, usize>,
    /// A digest of `nodes` and `shares`.
    digest: StatusDigest,
    pub(in crate::snapshot) changed: Timestamp,
}

/// How one disruption touches the budget.
#[derive(Debug, PartialEq)]
pub(in crate::snapshot) struct Share {
    pub(in crate::snapshot) state: NodeDisruptionState,
    /// The nodes that the budget is charged for. Empty unless it is granted.
    pub(super) charged: Vec<Name>,
}

impl Cover {
    pub(super) fn new(budget: Arc<DisruptionBudget>, now: Timestamp) -> Self {
        Self {
            budget,
            nodes: BTreeMap::new(),
            selected: BTreeSet::new(),
            volumes: Vec::new(),
            doubt: None,
            shares: BTreeMap::new(),
            grants: 0,
            disrupted: BTreeMap::new(),
            digest: StatusDigest::default(),
            changed: now,
        }
    }

    pub(in crate::snapshot) fn used(&self) -> i64 {
        let used = match self.budget.terms.ceiling {
            Ceiling::Disruptions(_) => self.grants,
            Ceiling::Nodes { .. } => self.disrupted.len(),
        };
        used.try_into().unwrap_or(i64::MAX)
    }

    pub(in crate::snapshot) fn allowed(&self) -> i64 {
        self.budget.terms.ceiling.allowed(self.nodes.len(), self.used())
    }

    pub(in crate::snapshot) fn status(&self) -> DisruptionBudgetStatus {
        let summary = |(name, share): (&Name, &Share)| {
            DisruptionSummary::default().with_name(&**name).with_state(share.state.clone())
        };
        DisruptionBudgetStatus::default()
            .with_watched_nodes(self.nodes.keys().map(Name::as_str))
            .with_disruptions(self.shares.iter().map(summary))
            .with_current_disruptions(self.used())
            .with_disruptions_allowed(self.allowed())
    }

    /// Whether the budget's stored status is what [`Self::status`] gives.
    pub(super) fn is_reported(&self) -> bool {
        self.budget.reported == Some(self.digest.with_counts(self.used(), self.allowed()))
    }

    /// Returns whether the node is protected now, if that has changed.
    pub(super) fn count(&mut self, node: &Name, by: isize) -> Option<bool> {
        let is_protected = tally(&mut self.nodes, node, by)?;
        self.digest.toggle_node(node);
        Some(is_protected)
    }

    pub(super) fn set_share(&mut self, disruption: &Name, share: Option<Share>, now: Timestamp) {
        let (old, grants) = (self.shares.remove(disruption), self.grants);
        for (share, by) in [(&old, -1), (&share, 1)] {
            let Some(Share { state, charged }) = share else { continue };
            self.digest.toggle_disruption(disruption, state);
            if !charged.is_empty() {
                self.grants = self.grants.saturating_add_signed(by);
            }
            for node in charged {
                tally(&mut self.disrupted, node, by);
            }
        }
        if self.grants != grants {
            self.changed = now;
        }
        self.shares.extend(share.map(|share| (disruption.clone(), share)));
    }
}

/// Returns whether the key is there now, if that has changed.
fn tally(counts: &mut BTreeMap<Name, usize>, key: &Name, by: isize) -> Option<bool> {
    let old = counts.remove(key).unwrap_or(0);
    let new = old.saturating_add_signed(by);
    counts.extend((new > 0).then(|| (key.clone(), new)));
    ((old > 0) != (new > 0)).then_some(new > 0)
}
