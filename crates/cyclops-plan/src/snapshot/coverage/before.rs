use std::{borrow::Borrow, sync::Arc};

use crate::{
    Snapshot,
    model::{Claim, Name, Node, Pod, Uid, Volume},
    snapshot::{Change, Observation, Row, Table},
};

/// The object that is about to change, and what it was.
pub(in crate::snapshot) enum Before {
    Pod(Uid, Option<Arc<Pod>>),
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
                change.key().map_or(Self::Nothing, Self::Budget)
            }
            _ if !snapshot.has_disruption_budgets() => Self::Nothing,
            Observation::Pod(change) => Self::row(&snapshot.pods, change, Self::Pod),
            Observation::Node(change) => Self::row(&snapshot.nodes, change, Self::Node),
            Observation::Claim(change) => Self::row(&snapshot.claims, change, Self::Claim),
            Observation::Volume(change) => Self::row(&snapshot.volumes, change, Self::Volume),
            _ => Self::Nothing,
        }
    }

    fn row<T: Row>(
        table: &Table<T>,
        change: &Change<T>,
        wrap: impl FnOnce(T::Id, Option<Arc<T>>) -> Self,
    ) -> Self {
        change.key().map_or(Self::Nothing, |key| {
            let old = table.shared(key.borrow()).cloned();
            wrap(key, old)
        })
    }
}
