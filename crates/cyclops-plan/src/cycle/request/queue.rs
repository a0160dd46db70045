//! The order in which a request's nodes go.
//!
//! As named, if they are. Otherwise broken nodes go first, and the zones take turns, so that the
//! groups stay balanced and have no cause to terminate a node themselves. Within a zone, the
//! PodDisruptionBudgets decide. A node whose disruption budgets are full goes after all that have room,
//! and one whose pods may not fit on its replacement goes last.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use super::{budgets::Outlook, progress::Progress};
use crate::{
    Snapshot,
    cycle::{Pass, Targets, drain::room},
    model::{Node, State},
    placement::{Likeness, Scratchpad},
    task::Subject,
};

/// How many of a zone's oldest nodes are weighed for each start. It bounds the cost of a pass.
const LOOKAHEAD: usize = 16;

/// How many nodes are put last before the rest are taken as they come. It bounds the cost too.
const MOST_PUT_LAST: usize = 32;

pub(crate) struct Queue<'a> {
    snapshot: &'a Snapshot,
    targets: Targets<'a>,
    outlook: Outlook<'a>,
    scratchpad: Rc<Scratchpad>,
    /// The names of the nodes that have been found to go last.
    misfits: BTreeSet<&'a str>,
    /// Those of them that no earlier pass had found.
    new_misfits: Vec<&'a Node>,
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
        pass: &Pass<'a>,
        targets: Targets<'a>,
        progress: &Progress<'a>,
        outlook: Outlook<'a>,
    ) -> Self {
        let (snapshot, spec) = (pass.snapshot, &targets.validated.spec);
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
            targets,
            outlook,
            scratchpad: pass.scratchpad.clone(),
            misfits: BTreeSet::new(),
            new_misfits: Vec::new(),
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

    /// Whether the node's pods would fit on a replacement that lacks whatever is in doubt.
    fn fits_on_twin(&self, node: &Node) -> bool {
        let (snapshot, validated) = (self.snapshot, self.targets.validated);
        let settings = &validated.spec.cycle_settings;
        if settings.shrink
            || settings.in_place.is_some()
            || settings.allow_unschedulable
            || !node.ready
        {
            return true;
        }
        let twin = room::twin(snapshot, validated, node, Likeness::Wary);
        // The loss of a local volume is for its owner to allow, and takes no room.
        let pods = snapshot.pods_on(&node.meta.name).filter(|pod| {
            !pod.is_terminating()
                && snapshot.volumes_of(pod).all(|(_, volume)| volume.reaches(&twin))
                && room::needs_node(snapshot, pod)
        });
        let afterwards = settings.drains_first();
        room::fit_on_twin(snapshot, &self.scratchpad, (node, pods.collect()), (&twin, afterwards))
    }

    /// The lane of the node that would go next, and its place there.
    fn choose(&mut self) -> Option<((bool, &'a str), usize)> {
        let (key, last) = (self.topology_key, self.domain);
        let is_near =
            |node: &Node| key.zip(last).is_none_or(|(key, last)| topology_value(node, key) == last);
        let may_move_on =
            self.unfinished == 0 && !self.lanes.values().flatten().any(|node| is_near(node));
        let mut lanes: Vec<_> = self.lanes.iter().filter(|(_, lane)| !lane.is_empty()).collect();
        lanes.sort_by_key(|((ready, zone), lane)| {
            (*ready, self.turns.get(zone).copied(), Reverse(lane.len()))
        });
        let mut choose = |is_eligible: &dyn Fn(&Node) -> bool| {
            lanes.iter().find_map(|(which, lane)| {
                let may_go = |node| (may_move_on || is_near(node)) && is_eligible(node);
                let eligible = lane.iter().enumerate().filter(|(_, node)| may_go(node));
                let (index, _) = eligible.take(self.lookahead).min_by_key(|(_, node)| {
                    let demand = self.demands.entry(&node.meta.name);
                    demand.or_insert_with(|| Demand::of(self.snapshot, node)).rank(&self.in_flight)
                })?;
                Some((**which, index))
            })
        };
        let is_named = self.lookahead == 1;
        let fits = |node: &Node| !self.misfits.contains(&*node.meta.name);
        choose(&|node| is_named || (fits(node) && self.outlook.has_room(node)))
            .or_else(|| choose(&fits))
            .or_else(|| choose(&|_| true))
    }

    /// Has the next passes know the misfits without a rehearsal. Says whether there were new ones.
    pub(super) fn remember_misfits(&self, pass: &mut Pass<'_>) -> bool {
        for node in &self.new_misfits {
            // The task does nothing. Its end is what is remembered.
            pass.run(Subject::Room(node.meta.uid.clone()), Vec::new());
        }
        !self.new_misfits.is_empty()
    }

    /// Takes the next node to be in flight from now on. After each rehearsal that finds a misfit,
    /// `must_stop` may end the search.
    pub(crate) fn next(&mut self, must_stop: impl Fn() -> bool) -> Option<&'a Node> {
        let (node, zone) = loop {
            let (lane, index) = self.choose()?;
            let node = *self.lanes.get(&lane)?.get(index)?;
            let is_known = self.snapshot.calls.get(&Subject::Room(node.meta.uid.clone())).is_some();
            if self.lookahead == 1
                || self.misfits.len() >= MOST_PUT_LAST
                || self.misfits.contains(&*node.meta.name)
                || (!is_known && self.fits_on_twin(node))
            {
                break (self.lanes.get_mut(&lane)?.remove(index), lane.1);
            }
            self.misfits.insert(&node.meta.name);
            if !is_known {
                self.new_misfits.push(node);
                if must_stop() {
                    return None;
                }
            }
        };
        self.domain = self.topology_key.map(|key| topology_value(node, key));
        self.unfinished += 1;
        self.outlook.expect(&node.meta.name);
        *self.turns.entry(zone).or_default() += 1;
        self.in_flight.absorb(self.demands.get(&*node.meta.name)?);
        Some(node)
    }
}
