//! Whether a node that has been maintained in place is fit for use again.

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::{Resident, WaitReason};

use super::proof;
use crate::{
    Snapshot,
    cycle::{Check, Waiting},
    model::{Cycle, Node, Pod, Residence},
    placement::runs_daemon,
    time::TimeExt,
};

fn daemon_set(namespace: &str, name: &str) -> String {
    format!("DaemonSet {namespace}/{name}")
}

/// The pods that belong to the node, by the name that their successors have too.
fn resident_pods<'a>(
    snapshot: &'a Snapshot,
    node: &Node,
) -> impl Iterator<Item = (String, &'a Pod)> {
    snapshot.pods_on(&node.meta.name).filter_map(|pod| match pod.residence {
        Residence::Daemon => Some((daemon_set(&pod.namespace, &pod.owner.as_ref()?.name), pod)),
        Residence::Mirror => Some((format!("pod {pod}"), pod)),
        Residence::Movable => None,
    })
}

/// The pods that must be Ready afterwards. One that is broken already says nothing of the maintenance.
pub(crate) fn residents(snapshot: &Snapshot, node: &Node) -> Vec<Resident> {
    let pods = resident_pods(snapshot, node).filter(|(_, pod)| pod.is_available() || !node.ready);
    let names: BTreeMap<_, _> = pods.collect();
    names.into_keys().map(|name| Resident::default().with_name(name)).collect()
}

/// Notes which containers are of this boot. Their pods may go on saying Ready after it has ended.
pub(crate) fn note_containers(snapshot: &Snapshot, node: &Node, residents: &mut [Resident]) {
    let pods: BTreeMap<_, _> = resident_pods(snapshot, node).collect();
    for resident in residents {
        resident.started =
            pods.get(&resident.name).and_then(|it| it.meta.started()).map(TimeExt::to_time);
    }
}

/// Whether the node reports another boot than the one before its reboot Job.
pub(crate) fn has_rebooted(cycle: &Cycle, node: &Node) -> bool {
    let before = cycle.status.in_place.as_ref().and_then(|it| it.boot_id.as_deref());
    before.is_some_and(|before| !node.system.boot_id.is_empty() && node.system.boot_id != before)
}

/// The first version that is not as expected: what the node has, and what it should have.
pub(crate) fn wrong_version(cycle: &Cycle, node: &Node) -> Option<(String, String)> {
    node.system.versions.differences(cycle.in_place()?.expect.as_ref()?).into_iter().next()
}

pub(crate) fn check(snapshot: &Snapshot, cycle: &Cycle, node: &Node) -> Check {
    flaw(snapshot, cycle, node)
        .map_or(Ok(()), |flaw| Err(Waiting::new(WaitReason::Proof, format!("the node {flaw}"))))
}

fn flaw(snapshot: &Snapshot, cycle: &Cycle, node: &Node) -> Option<String> {
    let settings = cycle.in_place()?;
    if settings.reboot.is_some() && !has_rebooted(cycle, node) {
        return Some("has no new boot ID".to_owned());
    }
    if !node.ready {
        return Some("is not Ready".to_owned());
    }
    if let Some((has, wants)) = wrong_version(cycle, node) {
        return Some(format!("has {has}, and should have {wants}"));
    }
    let lack = cycle.profile().and_then(|before| proof::lack(before, node));
    lack.map(|it| format!("{it}, unlike before")).or_else(|| {
        let mut residents = cycle.status.in_place.iter().flat_map(|it| &it.residents);
        let Resident { name, started, .. } = residents.find(|it| !is_back(snapshot, node, it))?;
        Some(format!(
            "has yet to have {name} Ready{}",
            if started.is_some() { " since its boot" } else { "" }
        ))
    })
}

/// A node's clock may be anywhere after a boot, so a container is new if its start is another.
fn is_back(snapshot: &Snapshot, node: &Node, resident: &Resident) -> bool {
    let before = resident.started.as_ref().map(|it| it.0);
    let pods: Vec<_> =
        resident_pods(snapshot, node).filter(|(name, _)| *name == resident.name).collect();
    if !pods.is_empty() {
        return pods.iter().any(|(_, pod)| {
            pod.is_available() && (before.is_none() || pod.meta.started() != before)
        });
    }
    // Its DaemonSet may have been deleted meanwhile, or may no longer select the node.
    let mut sets = snapshot.daemon_sets.iter().filter(|it| runs_daemon(&it.template, node));
    resident.name.starts_with("DaemonSet ")
        && !sets.any(|it| daemon_set(&it.namespace, &it.meta.name) == resident.name)
}
