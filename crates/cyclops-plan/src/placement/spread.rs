//! Topology spread. By default a cordoned node stays a domain, so emptying it lowers the minimum
//! that every other domain is measured against.

use std::cell::OnceCell;

use super::{Placement, Rule, census::Census};
use crate::model::{Node, Pod, PodTraits, Spread};

/// How the pods under one constraint are spread.
pub(super) struct Skew<'p, 'a> {
    placement: &'p Placement<'a>,
    pod: &'a Pod,
    spread: &'a Spread,
    census: Census<'a>,
    /// The count of the emptiest domain. Finding it may take a look at every node.
    least: OnceCell<i32>,
}

/// The scheduler counts no pod under an empty selector.
fn is_counted(spread: &Spread, pod: &Pod, other: &PodTraits) -> bool {
    other.namespace == pod.namespace
        && spread.selector.as_ref().is_some_and(|it| !it.is_empty() && other.labels.satisfy(it))
}

/// Whether the node and its pods count towards a domain.
fn is_eligible(placement: &Placement<'_>, pod: &Pod, spread: &Spread, node: &Node) -> bool {
    let constraints = &pod.constraints;
    // The taint follows a cordon within moments.
    let is_barred = || {
        ((node.unschedulable || placement.is_closed(node)) && !constraints.tolerates_cordon())
            || constraints.untolerated(node).next().is_some()
    };
    placement.exists(node)
        && constraints.spread.iter().all(|it| node.labels.get(&it.topology_key).is_some())
        && (!spread.honours_affinity || constraints.selects(node))
        && !(spread.honours_taints && is_barred())
}

impl<'p, 'a> Skew<'p, 'a> {
    pub(super) fn of(placement: &'p Placement<'a>, pod: &'a Pod, spread: &'a Spread) -> Self {
        let classes = placement.snapshot.classes_in(&pod.namespace);
        let pods = placement.locate(classes, |other| is_counted(spread, pod, other)).into_iter();
        let pods = pods.filter(|it| !it.is_leaving && is_eligible(placement, pod, spread, it.node));
        let census = Census::new(&spread.topology_key, pods);
        Self { placement, pod, spread, census, least: OnceCell::new() }
    }

    pub(super) fn obstacle(&self, node: &Node, victims: &[&Pod]) -> Option<Rule<'a>> {
        let (pod, spread) = (self.pod, self.spread);
        let is_counted = |other: &Pod| is_counted(spread, pod, other);
        let fits = self.census.beside(node, victims, is_counted).is_some_and(|count| {
            let excess = count + i32::from(spread.selects(&pod.labels)) - spread.max_skew;
            excess <= 0 || excess <= *self.least.get_or_init(|| self.find_least())
        });
        (!fits).then_some(Rule::Spread(self.census.key))
    }

    fn find_least(&self) -> i32 {
        let Self { placement, pod, spread, census, .. } = self;
        let is_eligible = |node: &Node| is_eligible(placement, pod, spread, node);
        // Where each node is a domain, an empty one is found long before they could all be listed.
        let mut first = placement.nodes().filter(|it| is_eligible(it)).take(census.domains() + 1);
        if first.any(|node| node.labels.get(census.key).is_some_and(|it| census.count(it) == 0)) {
            return 0;
        }
        let added = placement.added.filter(|node| is_eligible(node));
        let added = added.and_then(|node| node.labels.get(census.key));
        let (mut least, mut domains) = added.map_or((i32::MAX, 0), |it| (census.count(it), 1));
        for (value, nodes) in
            &*placement.scratchpad.domains_of(placement.snapshot, &spread.topology_key)
        {
            let count = census.count(value);
            let mut nodes = nodes.iter().filter_map(|name| placement.snapshot.nodes.get(name));
            let matters = count < least || domains < spread.min_domains;
            if matters && added != Some(value) && nodes.any(is_eligible) {
                (least, domains) = (least.min(count), domains + 1);
            }
            if least == 0 {
                break;
            }
        }
        if domains < spread.min_domains { 0 } else { least }
    }
}
