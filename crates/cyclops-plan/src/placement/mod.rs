//! Could the scheduler put this pod there?
//!
//! The rules are the filters of kube-scheduler's default profile, and its preemption. A refusal
//! holds a node, so every doubt is settled in the pod's favour: pods that are shutting down have
//! left already, and what is not modelled is [`Verdict::Unknown`].

mod census;
mod neighbours;
mod refusal;
mod room;
mod scratchpad;
mod spread;
mod twin;

use std::{cell::Cell, cmp::Reverse, ptr};

use rustc_hash::FxHashSet;

use self::neighbours::Neighbours;
pub(crate) use self::twin::{Likeness, twin_of};
pub use self::{
    refusal::{Refusal, Rule},
    scratchpad::Scratchpad,
};
use crate::{
    Snapshot,
    model::{Constraints, Name, Node, Pod, REVISION_HASH, Residence},
    snapshot::Load,
};

const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// The most pods, and classes of pods, that one placement compares with selectors.
const MOST_COMPARISONS: usize = 100_000;

/// How many orders a set of pods is tried in.
const ORDERS_TRIED: usize = 3;

#[derive(Debug)]
pub enum Verdict<'a> {
    Fits(&'a Node),
    Nowhere(Refusal<'a>),
    /// Holds the reason.
    Unknown(&'static str),
}

/// Where a pod may be sent.
#[derive(Clone, Copy)]
pub enum Reach<'n, 'a> {
    Only(&'n [&'a Node]),
    /// Any node, and these before the rest.
    Any(&'n [&'a Node]),
}

/// The cluster as it would be after some moves.
#[derive(Clone)]
pub struct Placement<'a> {
    snapshot: &'a Snapshot,
    scratchpad: &'a Scratchpad,
    /// The node that is being emptied. It counts as cordoned, and takes no pod whatever that tolerates.
    closed: Option<&'a Node>,
    /// The names of the nodes that other drains have cordoned, or are about to.
    cordoned: FxHashSet<&'a str>,
    /// The closed node has been deleted too.
    is_closed_gone: bool,
    /// A node that does not exist yet.
    added: Option<&'a Node>,
    /// The pods that need a node before the added one comes.
    hurried: FxHashSet<*const Pod>,
    /// The pods that have left the nodes that the snapshot has them on.
    lifted: FxHashSet<*const Pod>,
    placed: Vec<(&'a Pod, &'a Node)>,
    /// The names of the nodes that a pod has left or come to.
    changed: FxHashSet<Name>,
    /// No pod is going to be evicted on the strength of this placement.
    is_rehearsal: bool,
    comparisons: Cell<usize>,
    /// How many nodes the last search passed over. They are likely to be full for the next pod too.
    passed: Cell<usize>,
}

impl<'a> Placement<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        scratchpad: &'a Scratchpad,
        closed: Option<&'a Node>,
    ) -> Self {
        Self {
            snapshot,
            scratchpad,
            closed,
            cordoned: FxHashSet::default(),
            is_closed_gone: false,
            added: None,
            hurried: FxHashSet::default(),
            lifted: FxHashSet::default(),
            placed: Vec::new(),
            changed: FxHashSet::default(),
            is_rehearsal: false,
            comparisons: Cell::new(0),
            passed: Cell::new(0),
        }
    }

    /// Adds a node that runs the same DaemonSets as the closed one. With `afterwards`, it comes only
    /// once that has gone.
    pub(crate) fn add_twin(&mut self, twin: &'a Node, afterwards: bool) {
        (self.added, self.is_closed_gone) = (Some(twin), afterwards);
        let pods = self.closed.into_iter().flat_map(|old| self.snapshot.pods_on(&old.meta.name));
        let staying = pods.filter(|pod| pod.residence != Residence::Movable && pod.takes_room());
        self.changed.insert(twin.meta.name.clone());
        self.placed.extend(staying.map(|pod| (pod, twin)));
    }

    pub(crate) fn cordon(&mut self, node: &'a str) {
        self.cordoned.insert(node);
    }

    /// Keeps the pod off the twin.
    pub(crate) fn hurry(&mut self, pod: &Pod) {
        self.hurried.insert(pod);
    }

    /// Takes the pod off its node.
    pub(crate) fn lift(&mut self, pod: &Pod) {
        self.lifted.insert(pod);
        self.changed.extend(pod.node.clone());
    }

    /// Finds a node for the pod's successor, and counts it as there. If there is none, nothing moves.
    pub fn place(&mut self, pod: &'a Pod, reach: Reach<'_, 'a>) -> Verdict<'a> {
        let was_there = self.lifted.insert(pod);
        self.changed.extend(pod.node.clone());
        let verdict = self.find_node(pod, reach);
        match verdict {
            Verdict::Fits(node) => {
                self.changed.insert(node.meta.name.clone());
                self.placed.push((pod, node));
            }
            Verdict::Nowhere(_) if was_there => drop(self.lifted.remove(&ptr::from_ref(pod))),
            Verdict::Nowhere(_) | Verdict::Unknown(_) => {}
        }
        verdict
    }

    /// Whether all the pods can move, one after another. The error is about one that cannot.
    pub(crate) fn fit_all(
        &self,
        mut pods: Vec<&'a Pod>,
        reach: Reach<'_, 'a>,
    ) -> Result<(), Refusal<'a>> {
        pods.sort_by_cached_key(|pod| {
            let Constraints { affinity, priority, requests, .. } = &*pod.constraints;
            let size = (*priority, requests.get("cpu"), requests.get("memory"));
            (!affinity.is_empty(), Reverse(size), &pod.meta.name)
        });
        let mut first = None;
        for _ in 0..ORDERS_TRIED {
            let mut trial = Self { is_rehearsal: true, ..self.clone() };
            let refused = pods.iter().enumerate().find_map(|(index, pod)| {
                let Verdict::Nowhere(refusal) = trial.place(pod, reach) else { return None };
                let is_guess = refusal.lacks_company() && trial.has_moving_companion(pod);
                (!is_guess).then_some((index, refusal))
            });
            let Some((index, refusal)) = refused else { return Ok(()) };
            // Another order may suit it: after the pods that it follows, or before its rivals.
            let to = if refusal.lacks_company() { pods.len() - 1 } else { 0 };
            let is_hopeless = to == index
                || refusal.rules().all(Rule::is_about_node)
                || (matches!(reach, Reach::Only([_])) && !refusal.lacks_company());
            first.get_or_insert(refusal);
            if is_hopeless {
                break;
            }
            let pod = pods.remove(index);
            pods.insert(to, pod);
        }
        first.map_or(Ok(()), Err)
    }

    fn find_node(&self, pod: &'a Pod, reach: Reach<'_, 'a>) -> Verdict<'a> {
        if let Some(reason) = unmodelled(self.snapshot, pod) {
            return Verdict::Unknown(reason);
        }
        let Some(neighbours) = Neighbours::of(self, pod) else {
            return Verdict::Unknown("its rules are about too many other pods");
        };
        let (Reach::Only(first) | Reach::Any(first)) = reach;
        let passed = self.passed.get();
        let all = || self.nodes().enumerate();
        let rest =
            matches!(reach, Reach::Any(_)).then(|| all().skip(passed).chain(all().take(passed)));
        let rest = rest.into_iter().flatten();
        let rest = rest.filter(|(_, node)| !first.iter().any(|it| ptr::eq(*it, *node)));
        let (demand, mut refusal, mut by_force) =
            (room::Demand::of(self, pod), Refusal::of(pod), None);
        let mut residents = Vec::new();
        for (index, node) in first.iter().map(|node| (passed, *node)).chain(rest) {
            if let Some(rule) = self.bar(pod, node).or_else(|| demand.bar(node)) {
                refusal.count(rule);
                continue;
            }
            // A look at the pods of every full node would take most of a pass.
            let Constraints { requests, priority, never_preempts, .. } = &*pod.constraints;
            let load = self.unchanged_load(node).filter(|load| {
                by_force.is_some() || *never_preempts || load.least_priority >= *priority
            });
            if let Some(rule) = load.and_then(|load| {
                let shortage = load.shortage(&node.allocatable, requests).map(Rule::Resource);
                shortage.or_else(|| neighbours.obstacle(node, &[]))
            }) {
                refusal.count(rule);
                continue;
            }
            residents.clear();
            residents.extend(self.residents(node));
            let obstacle = |staying: &[&'a Pod], victims: &[&'a Pod]| {
                demand.obstacle(node, staying).or_else(|| neighbours.obstacle(node, victims))
            };
            let Some(rule) = obstacle(&residents, &[]) else {
                self.passed.set(index);
                return Verdict::Fits(node);
            };
            refusal.count(rule);
            let is_weaker = |other: &&Pod| other.constraints.priority < pod.constraints.priority;
            if by_force.is_none()
                && !pod.constraints.never_preempts
                && residents.iter().any(is_weaker)
            {
                let (victims, staying): (Vec<_>, Vec<_>) =
                    residents.iter().copied().partition(is_weaker);
                by_force = obstacle(&staying, &victims).is_none().then_some(node);
            }
        }
        by_force.map_or(Verdict::Nowhere(refusal), Verdict::Fits)
    }

    /// What keeps the pod off the node, whichever pods are there.
    fn bar(&self, pod: &'a Pod, node: &'a Node) -> Option<Rule<'a>> {
        let constraints = &pod.constraints;
        let is_cordoned = node.unschedulable || self.cordoned.contains(&*node.meta.name);
        if self.is_closed(node) || (is_cordoned && !constraints.tolerates_cordon()) {
            Some(Rule::Cordoned)
        } else if !node.ready && !constraints.tolerates_key(NOT_READY) {
            Some(Rule::NotReady)
        } else if let Some(taint) = constraints.untolerated(node).next() {
            Some(Rule::Taint(&taint.key))
        } else if !constraints.selects(node) {
            Some(Rule::NodeAffinity)
        } else {
            let is_added = self.added.is_some_and(|added| ptr::eq(added, node));
            (is_added && self.hurried.contains(&ptr::from_ref(pod))).then_some(Rule::TooLate)
        }
    }

    /// Whether a pod that this one follows is moving too. Nobody knows where that one will land.
    fn has_moving_companion(&self, pod: &Pod) -> bool {
        let will_return = |other: &Pod| other.owner.is_some() && !other.may_be_unschedulable;
        let mut pods = self.closed.into_iter().flat_map(|it| self.snapshot.pods_on(&it.meta.name));
        pods.any(|it| !ptr::eq(it, pod) && self.is_lifted(it) && will_return(it) && pod.follows(it))
    }

    fn is_closed(&self, node: &Node) -> bool {
        self.closed.is_some_and(|closed| ptr::eq(closed, node))
    }

    fn exists(&self, node: &Node) -> bool {
        !(self.is_closed_gone && self.is_closed(node))
    }

    fn nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.added.into_iter().chain(self.snapshot.nodes.iter()).filter(|node| self.exists(node))
    }

    fn is_lifted(&self, pod: &Pod) -> bool {
        self.lifted.contains(&ptr::from_ref(pod))
    }

    fn unchanged_load(&self, node: &Node) -> Option<Load> {
        self.snapshot.load_of(&node.meta.name).filter(|_| !self.changed.contains(&node.meta.name))
    }

    fn residents(&self, node: &'a Node) -> impl Iterator<Item = &'a Pod> {
        let stored = self.snapshot.pods_on(&node.meta.name);
        let placed = self.placed.iter().filter(move |(_, on)| ptr::eq(*on, node));
        stored.filter(|pod| pod.takes_room() && !self.is_lifted(pod)).chain(placed.map(|it| it.0))
    }

    /// Counts one comparison, and says whether it may be made.
    fn may_compare(&self) -> bool {
        self.comparisons.update(|made| made + 1);
        self.scratchpad.comparisons.update(|made| made + 1);
        self.comparisons.get() <= MOST_COMPARISONS
    }
}

/// Why the pod's spec does not tell where its successor can go.
fn unmodelled(snapshot: &Snapshot, pod: &Pod) -> Option<&'static str> {
    let Constraints { unmodelled, requests, .. } = &*pod.constraints;
    let node = pod.node.as_ref().and_then(|name| snapshot.nodes.get(name));
    let is_lacking = |name: &str| node.is_some_and(|node| node.allocatable.get(name) == 0);
    let revision = snapshot.workload_of(pod).and_then(|it| it.revision.as_deref());
    let is_custom = pod.owner.as_ref().is_some_and(|it| it.is_custom && it.kind != "Job");
    unmodelled.or(if requests.extended().any(is_lacking) {
        Some("it runs without a resource that it requests, which an extender may be counting")
    } else if revision.is_some_and(|revision| pod.labels.get(REVISION_HASH) != Some(revision)) {
        Some("its StatefulSet has a newer template")
    } else if is_custom && pod.constraints.names_nodes() {
        Some("its operator chooses a node for each pod")
    } else {
        None
    })
}

/// Whether the controller of a DaemonSet with this template would make a pod for the node.
pub(crate) fn runs_daemon(template: &Constraints, node: &Node) -> bool {
    // The controller adds tolerations for the taints that tell of a node's conditions.
    let is_condition = |key: &str| key.starts_with("node.kubernetes.io/");
    template.selects(node) && template.untolerated(node).all(|taint| is_condition(&taint.key))
}
