use std::sync::Arc;

use crate::{
    Snapshot,
    model::{Claim, Name, Node, Pod, Record, Volume},
    snapshot::{Change, Observation, Table},
};

/// The object that is about to change, and what it was.
pub(in crate::snapshot) enum Before {
    Pod(Name, Option<Arc<Pod>>),
    Node(Name, Option<Arc<Node>>),
    Claim(Name, Option<Arc<Claim>>),
    Volume(Name, Option<Arc<Volume>>),
    Budget(Name),
    /// Nothing that bears on a budget's nodes.
    Nothing,
}

impl Before {
    pub(in crate::snapshot) fn of(snapshot: &Snapshot, observation: &Observation) -> Self {
        match observation {
            Observation::ApplicationBudget(change) | Observation::NodeBudget(change) => {
                change.key().cloned().map_or(Self::Nothing, Self::Budget)
            }
            _ if !snapshot.has_disruption_budgets() => Self::Nothing,
            Observation::Pod(change) => Self::row(&snapshot.pods, change, Self::Pod),
            Observation::Node(change) => Self::row(&snapshot.nodes, change, Self::Node),
            Observation::Claim(change) => Self::row(&snapshot.claims, change, Self::Claim),
            Observation::Volume(change) => Self::row(&snapshot.volumes, change, Self::Volume),
            _ => Self::Nothing,
        }
    }

    fn row<T: Record>(
        table: &Table<T>,
        change: &Change<T>,
        wrap: impl FnOnce(Name, Option<Arc<T>>) -> Self,
    ) -> Self {
        change.key().map_or(Self::Nothing, |key| wrap(key.clone(), table.shared(key).cloned()))
    }
}
