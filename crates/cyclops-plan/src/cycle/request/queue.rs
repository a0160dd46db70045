//! The order in which a request's nodes go.
//!
//! As named, if they are. Otherwise broken nodes go first, and the zones take turns, so that the
//! groups stay balanced and have no cause to terminate a node themselves. Within a zone, the
//! PodDisruptionBudgets decide. A node whose disruption budgets are full goes after all that have room.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{budgets::Outlook, progress::Progress};
use crate::{
    Snapshot,
    cycle::Targets,
    model::{Node, State},
};

/// How many of a zone's oldest nodes are weighed for each start. It bounds the cost of a pass.
const LOOKAHEAD: usize = 16;

pub(crate) struct Queue<'a> {
    snapshot: &'a Snapshot,
    outlook: Outlook<'a>,
    /// Queued nodes by readiness and zone, oldest first. Named nodes share one lane.
    lanes: BTreeMap<(bool, &'a str), Vec<&'a Node>>,
    lookahead: usize,
    topology_key: Option<&'a str>,
    /// The value of `topology_key` on the nodes that went last.
    domain: Option<&'a str>,
    unfinished: usize,
    /// The number of nodes in flight in each zone.
    turns: BTreeMap<&'a str, usize>,
    in_flight: Demand<'a>,
    /// The evictions that each node needs, by node name.
    demands: BTreeMap<&'a str, Demand<'a>>,
}

/// The nodes that lack the label are one domain.
pub(super) fn topology_value<'n>(node: &'n Node, key: &str) -> &'n str {
    node.labels.get(key).unwrap_or_default()
}

/// The pods that must be evicted, by the UID of their PodDisruptionBudget.
#[derive(Default)]
struct Demand<'a>(BTreeMap<&'a str, Evictions>);

#[derive(Clone, Copy)]
struct Evictions {
    pods: u32,
    /// How many of them the budget lets go at a time.
    allowance: u32,
    /// The number of pods that the PDB covers.
    expected: u32,
}

impl Evictions {
    fn rounds(self, pods: u32) -> u32 {
        pods.div_ceil(self.allowance)
    }
}

impl<'a> Demand<'a> {
    fn of(snapshot: &'a Snapshot, node: &Node) -> Self {
        let mut demand = Self::default();
        let pods =
            snapshot.pods_on(&node.meta.name).filter(|pod| pod.must_leave() && pod.is_available());
        for budget in pods.filter_map(|pod| snapshot.pdbs_of(pod)).flatten() {
            // A node that a budget never lets go of only takes up a slot. It is no reason to hurry.
            let Ok(allowance @ 1..) = u32::try_from(budget.allowance()) else { continue };
            let expected = budget.expected.unsigned_abs();
            demand.add(&budget.meta.uid, Evictions { pods: 1, allowance, expected });
        }
        demand
    }

    fn add(&mut self, budget: &'a str, more: Evictions) {
        self.0.entry(budget).and_modify(|known| known.pods += more.pods).or_insert(more);
    }

    fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(budget, evictions)| self.add(budget, *evictions));
    }

    /// The least goes first: by the rounds that it would lose behind the nodes in flight, then by
    /// its own longest chain of evictions, then by the longest that it has a part in.
    fn rank(&self, in_flight: &Self) -> impl Ord + use<> {
        let lost = self.0.iter().filter_map(|(budget, own)| {
            let ahead = in_flight.0.get(budget)?.pods;
            Some(own.rounds(own.pods + ahead) - own.rounds(own.pods.max(ahead)))
        });
        let longest =
            |pods: fn(&Evictions) -> u32| self.0.values().map(|it| it.rounds(pods(it))).max();
        (lost.sum::<u32>(), Reverse(longest(|it| it.pods)), Reverse(longest(|it| it.expected)))
    }
}

impl<'a> Queue<'a> {
    pub(crate) fn new(
        snapshot: &'a Snapshot,
        targets: Targets<'a>,
        progress: &Progress<'a>,
        outlook: Outlook<'a>,
    ) -> Self {
        let spec = &targets.validated.spec;
        let names = if spec.any_order { &[][..] } else { &spec.node_names };
        let position: BTreeMap<_, _> =
            names.iter().enumerate().rev().map(|(index, name)| (name.as_str(), index)).collect();
        let mut lanes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for node in progress.remaining.iter().copied().filter(|node| outlook.may_start(node)) {
            let lane = if names.is_empty() { (node.ready, &*node.zone) } else { (true, "") };
            lanes.entry(lane).or_default().push(node);
        }
        for lane in lanes.values_mut() {
            lane.sort_by_key(|node| (position.get(&*node.meta.name), node.meta.created));
        }

        let (mut turns, mut in_flight) = (BTreeMap::new(), Demand::default());
        for node in
            progress.in_flight().filter_map(|cycle| snapshot.nodes.get(&cycle.spec.node_name))
        {
            *turns.entry(&*node.zone).or_default() += 1;
            in_flight.absorb(&Demand::of(snapshot, node));
        }
        let lookahead = if names.is_empty() { LOOKAHEAD } else { 1 };
        let topology_key = spec.cycle_settings.topology_key.as_deref();
        let latest =
            || progress.cycles.iter().copied().max_by_key(|cycle| cycle.entered(State::Done));
        let domain = topology_key.and_then(|key| {
            let cycle = progress.unfinished().next().or_else(latest)?;
            let node = snapshot.nodes.get(&cycle.spec.node_name);
            cycle.spec.topology_value.as_deref().or(node.map(|node| topology_value(node, key)))
        });
        Self {
            snapshot,
            outlook,
            lanes,
            lookahead,
            topology_key,
            domain,
            unfinished: progress.unfinished().count(),
            turns,
            in_flight,
            demands: BTreeMap::new(),
        }
    }

    /// Takes a node that it gave out to be done.
    pub(crate) fn land(&mut self, node: &'a Node) {
        self.unfinished = self.unfinished.saturating_sub(1);
        self.turns.entry(&node.zone).and_modify(|turns| *turns -= 1);
        self.turns.retain(|_, turns| *turns > 0);
        self.outlook.forget(&node.meta.name);
        for (budget, evictions) in
            self.demands.get(&*node.meta.name).into_iter().flat_map(|it| &it.0)
        {
            self.in_flight.0.entry(budget).and_modify(|known| known.pods -= evictions.pods);
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&Node) -> bool) {
        self.lanes.values_mut().for_each(|lane| lane.retain(|node| keep(node)));
    }
}

impl<'a> Iterator for Queue<'a> {
    type Item = &'a Node;

    /// Takes the node to be in flight from now on.
    fn next(&mut self) -> Option<&'a Node> {
        let (key, last) = (self.topology_key, self.domain);
        let is_near =
            |node: &Node| key.zip(last).is_none_or(|(key, last)| topology_value(node, key) == last);
        let may_move_on =
            self.unfinished == 0 && !self.lanes.values().flatten().any(|node| is_near(node));
        let mut lanes: Vec<_> =
            self.lanes.iter_mut().filter(|(_, lane)| !lane.is_empty()).collect();
        lanes.sort_by_key(|((ready, zone), lane)| {
            (*ready, self.turns.get(zone).copied(), Reverse(lane.len()))
        });
        let mut choose = |is_eligible: &dyn Fn(&Node) -> bool| {
            lanes.iter().enumerate().find_map(|(which, (_, lane))| {
                let may_go = |node| (may_move_on || is_near(node)) && is_eligible(node);
                let eligible = lane.iter().enumerate().filter(|(_, node)| may_go(node));
                let (index, _) = eligible.take(self.lookahead).min_by_key(|(_, node)| {
                    let demand = self.demands.entry(&node.meta.name);
                    demand.or_insert_with(|| Demand::of(self.snapshot, node)).rank(&self.in_flight)
                })?;
                Some((which, index))
            })
        };
        let is_named = self.lookahead == 1;
        let (which, index) = choose(&|node| is_named || self.outlook.has_room(node))
            .or_else(|| choose(&|_| true))?;
        let ((_, zone), lane) = lanes.swap_remove(which);
        let node = lane.remove(index);
        self.domain = key.map(|key| topology_value(node, key));
        self.unfinished += 1;
        self.outlook.expect(&node.meta.name);
        *self.turns.entry(zone).or_default() += 1;
        self.in_flight.absorb(self.demands.get(&*node.meta.name)?);
        Some(node)
    }
}
