//! The rules between pods: affinity, anti-affinity both ways, and topology spread.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    MOST_COMPARISONS, Placement, Rule,
    census::{Census, Located},
    spread::Skew,
};
use crate::model::{Node, Pod, PodTerm, PodTraits};

impl<'a> Placement<'a> {
    /// The pods that all of these terms of `pod` select.
    fn selected_by(&self, pod: &Pod, terms: &[PodTerm]) -> Vec<Located<'a>> {
        let (own, Some(first)) = (&pod.namespace, terms.first()) else { return Vec::new() };
        let namespaces = if first.is_local() {
            vec![own]
        } else {
            self.snapshot.namespaces().filter(|it| first.covers(own, it)).collect()
        };
        let classes = namespaces.into_iter().flat_map(|it| self.snapshot.classes_in(it));
        self.locate(classes, |other| terms.iter().all(|term| pod.selects(term, other)))
    }
}

/// The pods that decide where one pod may go.
pub(super) struct Neighbours<'p, 'a> {
    pod: &'a Pod,
    skews: Vec<Skew<'p, 'a>>,
    /// For each term of the affinity, the pods that match all of its terms.
    companions: Vec<Census<'a>>,
    /// How many of those stay.
    lasting_companions: usize,
    shunned: Vec<(&'a PodTerm, Census<'a>)>,
    /// The pods that shun this one, by the topology keys of their terms.
    shunning: Vec<Census<'a>>,
}

/// The topology keys by which `other` keeps `pod` away.
fn keys_against<'o>(other: &'o PodTraits, pod: &Pod) -> impl Iterator<Item = &'o str> {
    let terms = other.constraints.anti_affinity.iter();
    terms.filter(|term| other.selects(term, pod)).map(|term| &*term.topology_key)
}

impl<'p, 'a> Neighbours<'p, 'a> {
    /// `None` if there are too many pods to compare.
    pub(super) fn of(placement: &'p Placement<'a>, pod: &'a Pod) -> Option<Self> {
        let constraints = &*pod.constraints;
        let lasting = |pods: Vec<Located<'a>>| pods.into_iter().filter(|it| !it.is_leaving);
        let mut companions = placement.selected_by(pod, &constraints.affinity);
        // A companion's eviction may yet be refused, so a pod really follows only one that has landed.
        companions.retain(|it| placement.is_rehearsal || !it.is_expected);
        let keys = || constraints.affinity.iter().map(|term| &*term.topology_key);
        let is_in_domain = |it: &Located<'_>| keys().any(|key| it.node.labels.get(key).is_some());
        let shunned = constraints.anti_affinity.iter().map(|term| {
            let pods = placement.selected_by(pod, std::slice::from_ref(term));
            (term, Census::new(&term.topology_key, lasting(pods)))
        });
        let classes = placement.snapshot.classes_shunning(&pod.namespace);
        let mut shunning: BTreeMap<_, Vec<Located<'a>>> = BTreeMap::new();
        let others = placement.locate(classes, |it| keys_against(it, pod).next().is_some());
        let others: Vec<_> = lasting(others).collect();
        for siblings in others.chunk_by(|a, b| Arc::ptr_eq(&a.pod.traits, &b.pod.traits)) {
            let first = siblings.iter().take(1);
            for key in first.flat_map(|it| keys_against(it.pod, pod)).collect::<BTreeSet<_>>() {
                shunning.entry(key).or_default().extend(siblings);
            }
        }
        let neighbours = Self {
            pod,
            skews: constraints.spread.iter().map(|it| Skew::of(placement, pod, it)).collect(),
            companions: keys().map(|key| Census::new(key, companions.iter().copied())).collect(),
            lasting_companions: lasting(companions).filter(is_in_domain).count(),
            shunned: shunned.collect(),
            shunning: shunning.into_iter().map(|(key, pods)| Census::new(key, pods)).collect(),
        };
        (placement.comparisons.get() <= MOST_COMPARISONS).then_some(neighbours)
    }

    /// The first rule that the pod would break on the node, once the victims had been preempted.
    pub(super) fn obstacle(&self, node: &Node, victims: &[&Pod]) -> Option<Rule<'a>> {
        let (pod, is_any) = (self.pod, |count: Option<i32>| count.is_some_and(|it| it > 0));
        let spread = || self.skews.iter().find_map(|skew| skew.obstacle(node, victims));
        let shunned = || {
            let (_, census) = self.shunned.iter().find(|(term, census)| {
                is_any(census.beside(node, victims, |it| pod.selects(term, it)))
            })?;
            Some(Rule::AntiAffinity(census.key))
        };
        let shunning = || {
            let census = self.shunning.iter().find(|census| {
                let shuns = |other: &Pod| keys_against(other, pod).any(|key| key == census.key);
                is_any(census.beside(node, victims, shuns))
            })?;
            Some(Rule::OthersAntiAffinity(census.key))
        };
        spread().or_else(|| self.lacks_company(node, victims)).or_else(shunned).or_else(shunning)
    }

    fn lacks_company(&self, node: &Node, victims: &[&Pod]) -> Option<Rule<'a>> {
        let is_companion = |other: &Pod| self.pod.follows(other);
        // The first of some pods that want each other's company may go anywhere.
        let is_first = || {
            is_companion(self.pod)
                && self.lasting_companions <= victims.iter().filter(|it| is_companion(it)).count()
        };
        let is_lacking = |census: &&Census<'_>| {
            census.beside(node, victims, is_companion).is_none_or(|count| count <= 0 && !is_first())
        };
        self.companions.iter().find(is_lacking).map(|census| Rule::Affinity(census.key))
    }
}
