//! Where a running request stands: its nodes so far, those that are left, and whether it goes on.

use cyclops_api::atlassian::v1::{CycleNodeRequestPhase as Phase, FailureReason};
use rustc_hash::FxHashSet;

use crate::{
    cycle::{Targets, View, targets::is_named_for},
    model::{Cycle, Node, Request, Shown},
    text,
};

pub(crate) struct Progress<'a> {
    pub(crate) request: &'a Request,
    pub(super) cycles: Vec<&'a Cycle>,
    /// The cycles that have not ended. Thousands may have.
    unfinished: Vec<&'a Cycle>,
    /// The targets that have not been started.
    pub(crate) remaining: Vec<&'a Node>,
    /// The unstarted instances that have no Node, by the names that stand for them.
    pub(super) unjoined: Vec<String>,
    /// Why no more nodes are to start.
    pub(super) halt: Option<Halt>,
    /// The targets that are left alone at someone's word.
    pub(super) skipped: Vec<&'a str>,
}

pub(super) enum Halt {
    Request(FailureReason, String),
    /// A failure that the next node would only repeat.
    Node,
}

fn would_repeat(cycle: &Cycle) -> bool {
    use FailureReason::{
        Cancelled, CheckFailed, MaintenanceFailed, NotRecovered, ReplacementFailed,
        TerminationRefused,
    };
    matches!(
        cycle.status.reason,
        Some(
            Cancelled
                | CheckFailed
                | ReplacementFailed
                | TerminationRefused
                | NotRecovered
                | MaintenanceFailed
        )
    )
}

/// A node whose rollback has left something behind has failed all the same.
fn is_skipped(cycle: &Cycle, request: &Request) -> bool {
    let is_left_alone = match cycle.status.reason {
        Some(FailureReason::Skipped) => true,
        Some(FailureReason::Blocked | FailureReason::NoRoomInZone) => {
            request.skips(&cycle.spec.node_name)
        }
        _ => false,
    };
    is_left_alone && cycle.leftover().is_none()
}

impl<'a> Progress<'a> {
    pub(crate) fn of(view: &View<'a>, request: &'a Request) -> Self {
        // A record that someone else made and gave this owner is refused, and counts for nothing.
        let is_ours = |cycle: &&Cycle| is_named_for(cycle, request);
        let cycles: Vec<_> = view.snapshot.cycles_of(request).filter(is_ours).collect();
        let started: FxHashSet<_> =
            cycles.iter().map(|cycle| cycle.spec.node_name.as_str()).collect();
        let targets = Targets::of(request);
        let nodes = targets.into_iter().flat_map(|targets| targets.nodes(view.snapshot));
        let go_gave_up = request.hand_over().is_some_and(|hand_over| hand_over.failure.is_some());
        let nodes = nodes.filter(|node| !go_gave_up || node.is_orphan());
        let unstarted = nodes.filter(|node| !started.contains(&*node.meta.name));
        let (passed_over, remaining): (Vec<_>, Vec<_>) =
            unstarted.partition(|node| request.skips(&node.meta.name));
        let unjoined = targets.into_iter().flat_map(Targets::unjoined).map(|(name, _)| name);
        let unjoined: Vec<_> = unjoined.filter(|name| !started.contains(name.as_str())).collect();
        let rolled_back = cycles.iter().filter(|cycle| is_skipped(cycle, request));
        let rolled_back = rolled_back.map(|cycle| cycle.spec.node_name.as_str());
        let skipped =
            rolled_back.chain(passed_over.into_iter().map(|node| &*node.meta.name)).collect();
        let halt = if request.deleting {
            Some(Halt::Request(FailureReason::Deleted, "the request was deleted".to_owned()))
        } else if let Some(failure) =
            request.status.canary.as_ref().and_then(|it| it.failure.clone())
        {
            Some(Halt::Request(FailureReason::CanaryFailed, failure))
        } else if request.directives.cancelled && remaining.len() + unjoined.len() > 0 {
            Some(Halt::Request(FailureReason::Cancelled, "the request was cancelled".to_owned()))
        } else if targets.is_none() {
            let problem = request.validated.as_ref().err();
            let change =
                problem.map_or("its groups, selector or node names changed", String::as_str);
            let cause = format!("the request was edited in flight: {change}");
            Some(Halt::Request(FailureReason::SpecChanged, cause))
        } else {
            cycles.iter().any(|cycle| would_repeat(cycle)).then_some(Halt::Node)
        };
        Self {
            request,
            remaining,
            unjoined,
            skipped,
            unfinished: cycles
                .iter()
                .copied()
                .filter(|it| !it.has_ended() && !it.is_halted())
                .collect(),
            cycles,
            halt,
        }
    }

    pub(crate) fn halting(&self) -> impl Iterator<Item = &'a Cycle> {
        self.cycles.iter().copied().filter(|cycle| self.halt.is_some() && would_repeat(cycle))
    }

    pub(super) fn unstarted(&self) -> usize {
        self.remaining.len() + self.unjoined.len()
    }

    pub(super) fn in_flight(&self) -> impl Iterator<Item = &'a Cycle> {
        self.unfinished().filter(|cycle| cycle.is_in_flight())
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &'a Cycle> {
        self.unfinished.iter().copied()
    }

    pub(super) fn phase(&self) -> Phase {
        match self.unfinished().map(|cycle| cycle.meaning().shown).max() {
            None | Some(Shown::Nothing) => Phase::Initialised,
            Some(Shown::ScalingUp) => Phase::ScalingUp,
            Some(Shown::Cordoning) => Phase::CordoningNode,
            Some(Shown::Emptying | Shown::Recovering) if self.request.is_in_place() => {
                Phase::Maintaining
            }
            Some(Shown::Emptying | Shown::Recovering) => Phase::WaitingTermination,
            Some(Shown::Healing) => Phase::Healing,
        }
    }

    /// The first reason for failure, and every cause.
    pub(super) fn failure(&self) -> Option<(FailureReason, String)> {
        let own = match &self.halt {
            Some(Halt::Request(reason, cause)) => Some((reason, cause.clone())),
            _ => (self.request.hand_over().and_then(|hand_over| hand_over.failure.clone()))
                .map(|cause| (&FailureReason::FailedBeforeHandOver, cause)),
        };
        let is_news = |reason: &&FailureReason| own.as_ref().is_none_or(|(own, _)| own != reason);
        let of_nodes =
            self.cycles.iter().filter(|it| !is_skipped(it, self.request)).filter_map(|it| {
                let reason = it.status.reason.as_ref().filter(is_news)?;
                Some((reason, format!("{}: {}", it.spec.node_name, it.status.message)))
            });
        let mut failures = own.clone().into_iter().chain(of_nodes).peekable();
        let reason = failures.peek()?.0.clone();
        Some((reason, text::some_of(failures.map(|(_, cause)| cause), "; ")))
    }
}
