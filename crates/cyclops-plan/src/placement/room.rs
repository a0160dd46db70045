//! What a pod takes of the one node that it is on: resources, host ports and attachments.

use std::collections::{BTreeMap, BTreeSet};

use super::{Placement, Rule};
use crate::{
    Snapshot,
    model::{Claim, Node, Pod, Volume},
};

pub(super) struct Demand<'a> {
    snapshot: &'a Snapshot,
    pod: &'a Pod,
    volumes: Vec<(&'a Claim, &'a Volume)>,
    /// The node that the template of the pod's workload names.
    node_name: Option<&'a str>,
}

impl<'a> Demand<'a> {
    pub(super) fn of(&Placement { snapshot, .. }: &Placement<'a>, pod: &'a Pod) -> Self {
        let node_name = snapshot.workload_of(pod).and_then(|it| it.node_name.as_deref());
        Self { snapshot, pod, volumes: snapshot.volumes_of(pod).collect(), node_name }
    }

    /// What keeps the pod off the node, whichever pods are there.
    pub(super) fn bar(&self, node: &Node) -> Option<Rule<'a>> {
        if self.node_name.is_some_and(|name| name != node.meta.name) {
            return Some(Rule::NodeName);
        }
        // The pod's successor gets a new ephemeral volume, wherever it lands.
        let mut lasting = self.volumes.iter().filter(|(claim, _)| !claim.is_ephemeral);
        let (claim, _) = lasting.find(|(_, volume)| !volume.reaches(node))?;
        Some(Rule::VolumeTopology(&claim.key))
    }

    pub(super) fn obstacle(&self, node: &Node, residents: &[&'a Pod]) -> Option<Rule<'a>> {
        let own = &*self.pod.constraints;
        let others = residents.iter().map(|pod| &*pod.constraints);
        let taken = || others.clone().flat_map(|it| &it.host_ports);
        let port = own.host_ports.iter().find(|it| taken().any(|other| it.conflicts_with(other)));
        let used = others.clone().map(|it| &it.requests);
        port.map(|it| Rule::HostPort(it.port))
            .or_else(|| node.allocatable.shortage(&own.requests, &used).map(Rule::Resource))
            .or_else(|| self.overloaded_driver(node, residents).map(Rule::AttachmentLimit))
    }

    fn overloaded_driver(&self, node: &Node, residents: &[&'a Pod]) -> Option<&'a str> {
        self.volumes.first()?;
        let limits = &self.snapshot.csi_nodes.get(&node.meta.name)?.limits;
        let mut attached: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (_, volume) in residents.iter().flat_map(|pod| self.snapshot.volumes_of(pod)) {
            attached.entry(&volume.driver).or_default().insert(&volume.meta.name);
        }
        self.volumes.iter().find_map(|(_, volume)| {
            let driver = volume.driver.as_ref()?;
            let (_, limit) = limits.iter().find(|(name, _)| name == driver)?;
            let attached = attached.entry(&volume.driver).or_default();
            (attached.insert(&volume.meta.name) && attached.len() > *limit).then_some(&**driver)
        })
    }
}
