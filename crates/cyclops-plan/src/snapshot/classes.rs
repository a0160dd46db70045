//! Finds pods by their labels without reading every pod. The pods of a workload share their
//! traits, so a namespace has few distinct ones, and each leads to its owner's pods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
};

use super::{Snapshot, copies::Copies};
use crate::model::{Constraints, Index, Name, Pod, PodTerm, PodTraits, Toleration};

const SIBLINGS_COMPARED: usize = 8;

/// Entries that no pod uses any more are dropped once so many have been added.
const FEWEST_BETWEEN_SWEEPS: usize = 256;

type Class = Weak<PodTraits>;

#[derive(Debug, Default)]
pub(super) struct Classes {
    /// Every distinct set of traits, by namespace.
    all: BTreeMap<Name, Vec<Class>>,
    /// Those with a required anti-affinity. One that reaches other namespaces is under the empty name.
    shunning: BTreeMap<Name, Vec<Class>>,
    preferring_apart: Vec<Class>,
    constraints: Copies<Constraints>,
    tolerations: Copies<[Toleration]>,
    adds_until_sweep: usize,
}

impl Classes {
    fn add(&mut self, traits: &mut Arc<PodTraits>) {
        if self.adds_until_sweep == 0 {
            self.sweep();
        }
        self.adds_until_sweep -= 1;
        let constraints = &mut Arc::make_mut(traits).constraints;
        self.tolerations.share(&mut Arc::make_mut(constraints).tolerations);
        self.constraints.share(constraints);
        let (class, terms) = (Arc::downgrade(traits), &traits.constraints.anti_affinity);
        if !terms.is_empty() {
            let is_local = terms.iter().all(PodTerm::is_local);
            let reach = if is_local { traits.namespace.clone() } else { Name::new() };
            self.shunning.entry(reach).or_default().push(class.clone());
        }
        self.preferring_apart.extend(traits.constraints.prefers_apart.then(|| class.clone()));
        self.all.entry(traits.namespace.clone()).or_default().push(class);
    }

    fn sweep(&mut self) {
        let is_used = |class: &Class| class.strong_count() > 0;
        for lists in [&mut self.all, &mut self.shunning] {
            lists.retain(|_, list| {
                list.retain(is_used);
                !list.is_empty()
            });
        }
        self.preferring_apart.retain(is_used);
        self.constraints.sweep();
        self.tolerations.sweep();
        let kept: usize = self.all.values().map(Vec::len).sum();
        self.adds_until_sweep = (kept / 8).max(FEWEST_BETWEEN_SWEEPS);
    }
}

fn in_use(list: Option<&Vec<Class>>) -> impl Iterator<Item = Arc<PodTraits>> {
    list.into_iter().flatten().filter_map(Weak::upgrade)
}

impl Snapshot {
    /// Has the pod use its neighbours' and its siblings' copies of what they have in common.
    pub(super) fn share_memory(&mut self, pod: &mut Pod) {
        if let Some(neighbour) = pod.node.as_ref().and_then(|node| self.pods_on(node).next()) {
            pod.node.clone_from(&neighbour.node);
        }
        if let Some(owner) = pod.owner.clone() {
            let siblings =
                || self.pods.find(Index::Owner, &owner.uid).rev().take(SIBLINGS_COMPARED);
            siblings().any(|sibling| pod.meta.name.share_stem(&sibling.meta.name));
            if let Some(twin) = siblings().find(|sibling| sibling.traits == pod.traits) {
                return pod.traits = twin.traits.clone();
            }
            if let Some(sibling) = siblings().find(|sibling| sibling.owner == pod.owner) {
                pod.owner.clone_from(&sibling.owner);
                pod.namespace.clone_from(&sibling.namespace);
            }
        }
        self.classes.add(&mut pod.traits);
    }

    /// The namespaces that have pods, or lately had.
    pub(crate) fn namespaces(&self) -> impl Iterator<Item = &Name> {
        self.classes.all.keys()
    }

    pub(crate) fn classes_in(&self, namespace: &str) -> impl Iterator<Item = Arc<PodTraits>> {
        in_use(self.classes.all.get(namespace))
    }

    /// The classes whose required anti-affinity may be against pods of this namespace.
    pub(crate) fn classes_shunning(&self, namespace: &str) -> impl Iterator<Item = Arc<PodTraits>> {
        in_use(self.classes.shunning.get(namespace)).chain(in_use(self.classes.shunning.get("")))
    }

    pub(crate) fn classes_preferring_apart(&self) -> impl Iterator<Item = Arc<PodTraits>> {
        in_use(Some(&self.classes.preferring_apart))
    }

    /// Every pod of these classes, among other pods of the same owners. No pod comes twice.
    pub(crate) fn relatives_of(
        &self,
        classes: impl Iterator<Item = Arc<PodTraits>>,
    ) -> impl Iterator<Item = &Pod> {
        let lists: BTreeSet<_> = classes
            .map(|class| match &class.owner {
                Some(owner) => Some((Index::Owner, owner.uid.clone())),
                None => {
                    class.release.is_none().then(|| (Index::Namespace, class.namespace.clone()))
                }
            })
            .collect();
        let released = lists.contains(&None).then(|| self.released_pods());
        let listed =
            lists.into_iter().flatten().flat_map(|(index, key)| self.pods.find(index, &key));
        listed.chain(released.into_iter().flatten())
    }
}
