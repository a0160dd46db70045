//! Which targets get the taint that steers pods to other nodes.
//!
//! The scheduler weighs a `PreferNoSchedule` taint above a pod's wish to be apart from its kind. With
//! one untainted node, a rollout would put all of them there. So enough nodes are left untainted.

use std::{cmp::Reverse, collections::BTreeMap, ptr};

use rustc_hash::{FxHashMap, FxHashSet};

use super::progress::Progress;
use crate::{
    Snapshot,
    cycle::{Targets, View},
    model::{Node, PodTraits, State, TEMPLATE_HASH},
};

/// Each untainted target may get pods that must move again, so a large workload gets no more.
const MOST_UNTAINTED: usize = 16;

/// The targets that pods should keep away from, but for those whose own steps say so.
pub(super) fn outgoing<'a>(view: &View<'a>, progress: &Progress<'a>) -> Vec<&'a Node> {
    let steers = progress.request.settings().is_some_and(|it| !it.disable_steering);
    let Some(targets) = Targets::of(progress.request).filter(|_| steers && progress.halt.is_none())
    else {
        return Vec::new();
    };
    let chosen = progress.unfinished().filter(|cycle| cycle.state() == State::New);
    let chosen = chosen.filter_map(|cycle| view.snapshot.nodes.get(&cycle.spec.node_name));
    let open = left_open(view.snapshot, targets, &progress.remaining);
    let remaining = progress.remaining.iter().copied();
    remaining.filter(|node| !open.iter().any(|it| ptr::eq(*it, *node))).chain(chosen).collect()
}

/// How many untainted nodes the workloads need. During a rollout each has its old and its new pods.
fn nodes_needed(snapshot: &Snapshot, remaining: &[&Node]) -> usize {
    let could_come = |class: &PodTraits| {
        let constraints = &class.constraints;
        let mut some = remaining.iter().step_by(remaining.len() / MOST_UNTAINTED + 1);
        some.any(|node| constraints.selects(node) && constraints.untolerated(node).next().is_none())
    };
    let (mut needed, mut counted, mut sums) = (0, FxHashSet::default(), FxHashMap::default());
    for class in snapshot.classes_preferring_apart() {
        let Some(owner) = class.owner.as_ref().filter(|it| counted.insert(it.uid.clone())) else {
            continue;
        };
        // A rollout divides a Deployment's replicas among its ReplicaSets.
        let hash = class.labels.get(TEMPLATE_HASH).unwrap_or_default();
        let family = owner.name.strip_suffix(hash).unwrap_or(&owner.name).to_owned();
        let sum = sums.entry((class.namespace.clone(), family)).or_insert(0);
        *sum += match snapshot.workload_of(&class) {
            Some(workload) => workload.wanted as usize,
            None if owner.is_custom => snapshot.pods_of(&owner.uid).take(MOST_UNTAINTED).count(),
            None => 0,
        };
        let replicas = *sum;
        if replicas > 1 && replicas * 2 > needed && could_come(&class) {
            needed = replicas * 2;
        }
        if needed >= MOST_UNTAINTED {
            return MOST_UNTAINTED;
        }
    }
    needed
}

/// The targets that make up that number: the newest, from the zones that have the fewest.
fn left_open<'a>(
    snapshot: &Snapshot,
    targets: Targets<'_>,
    remaining: &[&'a Node],
) -> Vec<&'a Node> {
    if snapshot.classes_preferring_apart().next().is_none() {
        return Vec::new();
    }
    let staying = snapshot.selected_by(targets.validated).filter(|node| !targets.takes(node));
    let staying: Vec<_> = staying.filter(|node| node.takes_pods()).take(MOST_UNTAINTED).collect();
    let needed = if staying.len() < MOST_UNTAINTED { nodes_needed(snapshot, remaining) } else { 0 };
    let lacking = needed.saturating_sub(staying.len());
    let mut zones: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for node in remaining.iter().filter(|node| lacking > 0 && node.takes_pods()) {
        zones.entry(&node.zone).or_default().push(*node);
    }
    let mut ranked = Vec::new();
    for (zone, mut nodes) in zones {
        nodes.sort_by_key(|node| node.meta.created);
        let had = staying.iter().filter(|node| node.zone == *zone).count();
        ranked.extend((had..).zip(nodes.into_iter().rev().take(lacking)));
    }
    ranked.sort_by_key(|(rank, node)| (*rank, Reverse(node.meta.created)));
    ranked.into_iter().take(lacking).map(|(_, node)| node).collect()
}
