//! Where some pods would be, and how many of them each domain would have.

use std::{ptr, sync::Arc};

use rustc_hash::FxHashMap;

use super::Placement;
use crate::model::{Node, Pod, PodPhase, PodTraits};

/// A pod where it would be.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) pod: &'a Pod,
    pub(super) node: &'a Node,
    /// The pod is still company for others while it shuts down, but keeps none away.
    pub(super) is_leaving: bool,
    /// The pod is not there yet.
    pub(super) is_expected: bool,
}

/// The number of some pods for each value of one node label.
pub(super) struct Census<'a> {
    pub(super) key: &'a str,
    counts: FxHashMap<&'a str, i32>,
}

impl<'a> Census<'a> {
    pub(super) fn new(key: &'a str, pods: impl IntoIterator<Item = Located<'a>>) -> Self {
        let mut counts = FxHashMap::default();
        for value in pods.into_iter().filter_map(|it| it.node.labels.get(key)) {
            *counts.entry(value).or_default() += 1;
        }
        Self { key, counts }
    }

    /// How many domains have any of the pods.
    pub(super) fn domains(&self) -> usize {
        self.counts.len()
    }

    pub(super) fn count(&self, value: &str) -> i32 {
        self.counts.get(value).copied().unwrap_or(0)
    }

    /// The count in the node's domain, less the victims that `is_counted` picks. `None` if the node
    /// is in no domain.
    pub(super) fn beside(
        &self,
        node: &Node,
        victims: &[&Pod],
        is_counted: impl Fn(&Pod) -> bool,
    ) -> Option<i32> {
        let gone: i32 = victims.iter().map(|pod| i32::from(is_counted(pod))).sum();
        Some(self.count(node.labels.get(self.key)?) - gone)
    }
}

impl<'a> Placement<'a> {
    /// Finds the pods that `selects` picks. All of them must be of these classes.
    pub(super) fn locate(
        &self,
        classes: impl Iterator<Item = Arc<PodTraits>>,
        selects: impl Fn(&PodTraits) -> bool,
    ) -> Vec<Located<'a>> {
        let classes = classes.take_while(|_| self.may_compare()).filter(|class| selects(class));
        let stored = self.snapshot.relatives_of(classes).take_while(|_| self.may_compare());
        let stored = stored.filter(|it| it.phase != PodPhase::Finished);
        // Siblings mostly share their traits, and then the answer.
        let mut last = (ptr::null(), false);
        let stored = stored.filter(|pod| {
            if last.0 != Arc::as_ptr(&pod.traits) {
                last = (Arc::as_ptr(&pod.traits), selects(pod));
            }
            last.1
        });
        let stored = stored.filter_map(|pod| {
            let node = self.snapshot.nodes.get(pod.node.as_ref()?).filter(|it| self.exists(it))?;
            let is_leaving = pod.is_terminating() || self.is_lifted(pod);
            Some(Located { pod, node, is_leaving, is_expected: false })
        });
        let placed = self.placed.iter().filter(|(pod, _)| selects(pod));
        stored
            .chain(placed.map(|&(pod, node)| Located {
                pod,
                node,
                is_leaving: false,
                is_expected: true,
            }))
            .collect()
    }
}
