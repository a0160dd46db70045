//! Emptying a node: what must hold first, and in which order its pods leave.

use std::time::Duration;

use cyclops_api::atlassian::v1::{CycleMethod, CycleSettings, Step, WaitReason};

use super::{
    eviction, terminate,
    volumes::{self, Consent},
    work::Work,
};
use crate::{
    Timestamp,
    cycle::{
        grants,
        pass::{Pass, Waiting},
        request::UNJOINED,
    },
    record::{Cycle, Name, Node, Pod, PodPhase},
    task::{Action, ClusterCall, Subject},
    text,
    time::TimeExt,
};

/// The scheduler may still bind a pod that it placed just before it saw the cordon.
pub(in crate::cycle) const CORDON_TAKES_HOLD: Duration = Duration::from_secs(1);

/// A pod that is created this long after a drain began was placed in spite of the cordon.
const RETURNS_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Drain<'a> {
    pub(super) instance: &'a str,
    pub(super) node: Option<&'a Node>,
    /// The name that the instance's pods are bound to. Absent when no pod can be running there.
    pub(super) host: Option<Name>,
    pub(super) cycle: &'a Cycle,
    /// When its evictions began, if they have.
    pub(super) began: Option<Timestamp>,
    /// The names by which local volumes may refer to it.
    pub(super) aliases: Vec<&'a str>,
    pub(super) consent: Consent,
}

impl<'a> Drain<'a> {
    pub(super) fn of_old_node(pass: &mut Pass<'a>, work: &Work<'a>) -> Self {
        let last_name = work.last_node_name(pass.seen);
        let drain = Self::of(pass, work, work.cycle.instance(), last_name);
        // Its data, too, is there for as long as the instance is.
        let recorded = last_name.into_iter().flat_map(|name| {
            [Some(name), work.cycle.profile().and_then(|profile| profile.hostname.as_deref())]
        });
        Self {
            began: work.cycle.began(&Step::Draining),
            aliases: drain.aliases.iter().copied().chain(recorded.flatten()).collect(),
            consent: if work.may_lose_volumes() { Consent::All } else { Consent::ByClaim },
            ..drain
        }
    }

    pub(super) fn of_surplus(pass: &mut Pass<'a>, work: &Work<'a>, instance: &'a str) -> Self {
        let last_name = pass.seen.last_node_name(instance);
        Self {
            began: work.cycle.began(&Step::DrainingSurplus),
            ..Self::of(pass, work, instance, last_name)
        }
    }

    fn of(
        pass: &mut Pass<'a>,
        work: &Work<'a>,
        instance: &'a str,
        last_name: Option<&str>,
    ) -> Self {
        let node = pass.seen.node_of(instance);
        let host = node.map(|node| node.meta.name.clone()).or(last_name.map(Name::from));
        let host = host.filter(|_| !terminate::is_off(pass, work, instance));
        let aliases = node
            .into_iter()
            .flat_map(|node| [Some(&*node.meta.name), node.hostname()])
            .flatten()
            .collect();
        Self {
            instance,
            node,
            host,
            cycle: work.cycle,
            began: None,
            aliases,
            consent: Consent::None,
        }
    }

    pub(super) fn settings(&self) -> &'a CycleSettings {
        &self.cycle.spec.cycle_settings
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    pub(super) fn pods(&self, pass: &Pass<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.host.as_ref().map(|host| pass.seen.pods_on(host)).into_iter().flatten()
    }

    pub(super) fn has_pods_to_move(&self, pass: &Pass<'a>) -> bool {
        self.pods(pass).any(Pod::must_leave)
    }

    /// The calls that check, past the cache, that the drain is complete.
    pub(super) fn confirmations(
        &self,
        pass: &Pass<'_>,
        abandoned: &[&Pod],
    ) -> impl Iterator<Item = Action> + use<> {
        let pods_in_all = pass.seen.pods.count();
        let empty = self.host.clone().map(|node| ClusterCall::ConfirmEmpty {
            node,
            reachable: self.is_reachable(),
            pods_in_all,
            but_for: abandoned.iter().map(|pod| pod.meta.uid.clone()).collect(),
        });
        let unjoined = self
            .node
            .is_none()
            .then(|| ClusterCall::ConfirmUnjoined { instance: self.instance.to_owned() });
        unjoined.into_iter().chain(empty).map(Action::from)
    }

    pub(super) fn await_data(&self, pass: &Pass<'a>) -> Result<(), Waiting> {
        volumes::await_consent(pass, self)
    }

    /// A budget may have come since the node was cordoned, and a grant may have been deleted. A surplus
    /// replacement is asked for only if it has pods to lose.
    pub(super) fn await_grant(&self, pass: &mut Pass<'a>) -> Result<(), Waiting> {
        let is_in_use = self.instance == self.cycle.instance() || self.has_pods_to_move(pass);
        self.node
            .filter(|_| is_in_use)
            .map_or(Ok(()), |node| grants::await_grant(pass, self.cycle, node))
    }

    pub(super) fn await_cordon(&self, pass: &Pass<'a>) -> Result<(), Waiting> {
        self.await_mark(pass, |node| node.unschedulable, "cordoning")
    }

    /// Waits until the node is cordoned, and holds no protected pod and no data that must be kept.
    pub(super) fn await_closure(&self, pass: &Pass<'a>) -> Result<(), Waiting> {
        self.await_cordon(pass)?;
        let mut protected = self.pods(pass).filter(|pod| self.protects(pod)).peekable();
        if protected.peek().is_some() {
            let message = format!(
                "pods that may not be disrupted are running: {}",
                text::some_of(protected, ", ")
            );
            return Err(Waiting::new(WaitReason::ProtectedPod, message));
        }
        self.await_data(pass)
    }

    fn await_mark(
        &self,
        pass: &Pass<'a>,
        is_there: fn(&Node) -> bool,
        doing: &str,
    ) -> Result<(), Waiting> {
        let Some(node) = self.node.filter(|node| !is_there(node)) else { return Ok(()) };
        let name = &node.meta.name;
        Err(pass.waiting_for(
            &Subject::Node(name.clone()),
            WaitReason::ApiServer,
            format!("{doing} {name}"),
        ))
    }

    pub(super) fn protects(&self, pod: &Pod) -> bool {
        let CycleSettings { method, ignore_namespaces, ignore_pods_labels, .. } = self.settings();
        let is_ignored = || {
            ignore_namespaces.iter().any(|namespace| **namespace == *pod.namespace)
                || ignore_pods_labels.iter().any(|(key, values)| {
                    pod.labels
                        .get(key)
                        .is_some_and(|value| values.iter().any(|listed| listed == value))
                })
        };
        let may_be_running =
            pod.phase != PodPhase::Finished && (self.is_reachable() || !pod.is_terminating());
        *method == CycleMethod::Wait && pod.protected && may_be_running && !is_ignored()
    }

    /// Evicts what can be evicted now. `Ok` means that the node is empty.
    pub(super) fn run(&self, pass: &mut Pass<'a>) -> Result<(), Waiting> {
        self.await_grant(pass)?;
        self.await_closure(pass)?;
        self.await_mark(pass, |node| node.is_excluded, "taking out of load balancers")?;
        let now = pass.now;
        // An instance with no Node may have had one, under a name that we never learnt.
        if self.node.is_none()
            && (self.instance != self.cycle.instance()
                || self.cycle.spec.node_name.starts_with(UNJOINED))
            && let Some(pod) = pass.seen.orphaned_pods().find(|pod| pod.holds_node(false, now))
        {
            return Err(Waiting::new(
                WaitReason::PodShutdown,
                format!("pod {pod} has lost its Node, and may be running on {}", self.instance),
            ));
        }
        let mut pods: Vec<_> =
            self.pods(pass).filter(|pod| pod.holds_node(self.is_reachable(), now)).collect();
        let abandoned = self.abandoned(pass);
        pods.retain(|pod| !abandoned.iter().any(|it| it.meta.uid == pod.meta.uid));
        let rank = |pod: &Pod| (pod.drain_order, pod.critical);
        let Some(first) = pods.iter().map(|pod| rank(pod)).min() else {
            return self.await_late_pods(pass);
        };
        pods.retain(|pod| rank(pod) == first);

        // Every pod is tried, and the first that is held by more than routine is named.
        let held = pods.iter().filter_map(|pod| self.remove(pass, pod).err());
        held.min_by_key(|waiting| waiting.is_routine).map_or(Ok(()), Err)?;
        let doing = if self.is_reachable() {
            "pods are shutting down"
        } else {
            "the node is not Ready, so its pods get their whole grace periods"
        };
        let message = format!("{doing}: {}", text::some_of(pods, ", "));
        Err(Waiting { is_routine: true, ..Waiting::new(WaitReason::PodShutdown, message) })
    }

    fn remove(&self, pass: &mut Pass<'a>, pod: &'a Pod) -> Result<(), Waiting> {
        if let Some(cause) = pod.meta.unreadable.as_ref().filter(|_| !pod.is_terminating()) {
            let message = format!("pod {pod} cannot be read, and so is not evicted: {cause}");
            return Err(Waiting::new(WaitReason::Unreadable, message));
        }
        if let Some(deadline) = pod.deletion_deadline {
            eviction::strip_remaining_labels(pass, self, pod);
            if pod.phase == PodPhase::Finished {
                pass.has_come(pod.holds_node_until(self.is_reachable()));
            }
            return match (pass.has_come(deadline), &pod.finalizer) {
                (true, Some(finalizer)) => Err(Waiting::new(
                    WaitReason::PodFinalizer,
                    format!("pod {pod} is held by the finalizer {finalizer}"),
                )),
                _ => Ok(()),
            };
        }
        // Creation times have whole seconds.
        let Some(began) = self.began.filter(|began| pod.meta.created >= began.to_time().0) else {
            return eviction::evict(pass, self, pod);
        };
        // Each time it returns it is left for longer, rather than being evicted without pause.
        let late_by = pod.meta.created.elapsed_since(began);
        if pass.has_come(pod.meta.created.plus(late_by.max(CORDON_TAKES_HOLD * 2))) {
            eviction::evict(pass, self, pod)?;
        }
        if late_by < RETURNS_AFTER {
            return Ok(());
        }
        let message = format!(
            "pods keep coming back to the cordoned node, now {pod}: they tolerate the cordon or \
             name the node"
        );
        Err(Waiting::new(WaitReason::ReturningPod, message))
    }

    fn await_late_pods(&self, pass: &mut Pass<'_>) -> Result<(), Waiting> {
        match self.node.map(|node| Subject::Node(node.meta.name.clone())) {
            Some(cordon) if !pass.has_rested(&cordon, CORDON_TAKES_HOLD) => Err(pass.waiting_for(
                &cordon,
                WaitReason::ApiServer,
                "letting the cordon take hold",
            )),
            _ => Ok(()),
        }
    }
}
