//! What the pods of each node take of it together. A search for room can then pass over a full node
//! without a look at its pods.

use std::collections::BTreeMap;

use super::Table;
use crate::model::{Index, Name, Pod, Resources};

/// Each change to a pod adds up its node anew, and anybody can bind pods to a node.
const MOST_PODS: usize = 256;

/// The resources that are added up, each with the thousandths in one of its units here.
const UNITS: [(&str, i64); 3] = [("pods", 1), ("cpu", 1), ("memory", 1024 * 1000)];

#[derive(Debug, Default)]
pub(super) struct Loads(BTreeMap<Name, Load>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Load {
    /// In the order of [`UNITS`], rounded down.
    amounts: [u32; 3],
    pub(crate) least_priority: i32,
}

impl Load {
    fn of(pods: &Table<Pod>, node: &str) -> Option<Self> {
        let on_node = || pods.find(Index::Node, node);
        if on_node().nth(MOST_PODS).is_some() {
            return None;
        }
        let residents = || on_node().filter(|pod| pod.takes_room()).map(|pod| &pod.constraints);
        let amounts = UNITS.map(|(name, unit)| {
            let sum = residents().map(|it| it.requests.get(name)).fold(0, i64::saturating_add);
            (sum / unit).try_into().unwrap_or(u32::MAX)
        });
        Some(Self { amounts, least_priority: residents().map(|it| it.priority).min()? })
    }

    /// A resource of which the node surely has too little left for the request.
    pub(crate) fn shortage(
        self,
        allocatable: &Resources,
        request: &Resources,
    ) -> Option<&'static str> {
        let mut all = UNITS.into_iter().zip(self.amounts);
        let short = all.find(|((name, unit), used)| {
            request.get(name) > allocatable.get(name).saturating_sub(i64::from(*used) * unit).max(0)
        });
        short.map(|((name, _), _)| name)
    }
}

impl Loads {
    pub(super) fn get(&self, node: &str) -> Option<Load> {
        self.0.get(node).copied()
    }

    pub(super) fn rebuild(&mut self, pods: &Table<Pod>) {
        let nodes = pods.entries(Index::Node).map(|(node, _)| node);
        self.0 = nodes.filter_map(|node| Some((node.clone(), Load::of(pods, node)?))).collect();
    }

    pub(super) fn follow(&mut self, pods: &Table<Pod>, node: Name) {
        match Load::of(pods, &node) {
            Some(load) => self.0.insert(node, load),
            None => self.0.remove(&node),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Snapshot, Timestamp,
        model::{Constraints, Meta, PodPhase},
        snapshot::{Change, Observation},
    };

    #[test]
    fn the_loads_that_follow_each_change_are_those_of_the_pods() {
        let (mut snapshot, mut rng) = (Snapshot::default(), fastrand::Rng::with_seed(1));
        for version in 1..2000 {
            let uid = format!("pod-{}", rng.u8(..20)).into();
            let meta = Meta { uid, version, ..Meta::default() }.into();
            let node = rng.choice(["a", "b", "c"]).map(Name::from);
            let mut pod = Pod { meta, node, ..Pod::default() };
            let requests = [("pods", 1000), ("cpu", rng.i64(..4000).max(0))].into_iter().collect();
            pod.constraints =
                Constraints { requests, priority: rng.i32(0..3), ..Default::default() }.into();
            pod.phase = if rng.u8(..5) == 0 { PodPhase::Finished } else { PodPhase::Running };
            let changes = match rng.u8(..20) {
                0 => vec![Change::ListBegan, Change::Listed(pod), Change::ListEnded],
                1..5 => vec![Change::Deleted(pod)],
                _ => vec![Change::Watched(pod)],
            };
            for change in changes {
                snapshot.observe(Observation::Pod(change), Timestamp::UNIX_EPOCH);
            }
            for node in ["a", "b", "c"] {
                assert_eq!(snapshot.load_of(node), Load::of(&snapshot.pods, node));
            }
        }
    }
}
