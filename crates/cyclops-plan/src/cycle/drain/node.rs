//! The node that is to be emptied, and what must hold before its pods are touched.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::{CycleMethod, CycleSettings, DrainPolicy, WaitReason, keys};

use crate::{
    Snapshot, Timestamp,
    cycle::{Check, Pass, View, Waiting, Work, grants},
    model::{Claim, Cycle, InstanceState, Name, Node, Pod, PodPhase},
    task::{Action, ClusterCall, Subject},
    text,
};

pub(crate) struct Drain<'a> {
    pub(crate) instance: &'a str,
    /// The name that the instance's pods are bound to. Absent when no pod can be running there.
    pub(crate) host: Option<Name>,
    pub(crate) node: Option<&'a Node>,
    pub(super) cycle: &'a Cycle,
    /// When the node's evictions began, if they have.
    pub(super) began: Option<Timestamp>,
    /// The names by which local volumes may refer to it.
    pub(super) aliases: BTreeSet<&'a str>,
    may_lose_all: bool,
    /// The request allows the eviction of pods that have nowhere to go.
    pub(super) may_strand_pods: bool,
}

/// Consent is read from the request itself, so that it can be given, or taken back, in flight.
fn allows_loss(work: &Work<'_>) -> bool {
    work.request.and_then(|it| it.settings()).is_some_and(|it| it.allow_local_volume_loss)
}

impl<'a> Drain<'a> {
    pub(crate) fn of_old_node(pass: &mut Pass<'a>, work: &Work<'a>) -> Self {
        let last_name = work.last_node_name(pass.snapshot);
        let mut drain = Self::of(pass, work, work.cycle.instance(), (work.node, last_name));
        // The data of a deleted Node is there for as long as its instance is.
        let hostname = last_name.and(work.cycle.profile()).and_then(|it| it.hostname.as_deref());
        drain.aliases.extend(last_name.into_iter().chain(hostname));
        Self { began: work.cycle.drain_began_at(), may_lose_all: allows_loss(work), ..drain }
    }

    /// The drain of a node whose record does not name its instance yet.
    pub(crate) fn of_unbound(pass: &mut Pass<'a>, work: &Work<'a>, node: &'a Node) -> Self {
        let may_lose_all = allows_loss(work);
        Self { may_lose_all, ..Self::of(pass, work, &node.provider_id, (Some(node), None)) }
    }

    pub(crate) fn of_surplus(pass: &mut Pass<'a>, work: &Work<'a>, instance: &'a str) -> Self {
        let known = (pass.snapshot.node_of(instance), pass.snapshot.last_node_name(instance));
        let mut drain = Self::of(pass, work, instance, known);
        drain.aliases.extend(known.1);
        Self { began: work.cycle.surplus_drain_began_at(), ..drain }
    }

    fn of(
        pass: &mut Pass<'a>,
        work: &Work<'a>,
        instance: &'a str,
        (node, former): (Option<&'a Node>, Option<&str>),
    ) -> Self {
        let host = node.map(|node| node.meta.name.clone()).or(former.map(Name::from));
        let host = host.filter(|_| {
            let state = work.read_if_silent(pass, instance);
            !matches!(state, Some(InstanceState::Stopped | InstanceState::Terminated))
        });
        let aliases =
            node.iter().flat_map(|it| [Some(&*it.meta.name), it.hostname()]).flatten().collect();
        let may_strand_pods =
            work.request.and_then(|it| it.settings()).is_some_and(|it| it.allow_unschedulable);
        let (cycle, began, may_lose_all) = (work.cycle, None, false);
        Self { instance, host, node, cycle, began, aliases, may_lose_all, may_strand_pods }
    }

    pub(crate) fn is_of_old_node(&self) -> bool {
        self.instance == self.cycle.instance() || self.cycle.instance().is_empty()
    }

    pub(crate) fn settings(&self) -> &'a CycleSettings {
        &self.cycle.spec.cycle_settings
    }

    /// A surplus replacement is drained as usual, whatever the policy.
    pub(crate) fn policy(&self) -> Option<&'a DrainPolicy> {
        self.settings().drain.as_ref().filter(|_| self.is_of_old_node())
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    pub(crate) fn pods(&self, view: &View<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.host.as_ref().map(|host| view.snapshot.pods_on(host)).into_iter().flatten()
    }

    pub(crate) fn has_pods_to_move(&self, view: &View<'a>) -> bool {
        self.pods(view).any(Pod::must_leave)
    }

    /// The calls that check, past the cache, that the drain is complete.
    pub(crate) fn confirmations(&self, view: &View<'_>, abandoned: &[&Pod]) -> Vec<Action> {
        let empty = self.host.clone().map(|node| ClusterCall::ConfirmEmpty {
            node,
            reachable: self.is_reachable(),
            pods_in_all: view.snapshot.pods.count(),
            but_for: abandoned.iter().map(|pod| pod.meta.uid.text()).collect(),
        });
        let unjoined = || ClusterCall::ConfirmUnjoined { instance: self.instance.to_owned() };
        self.node.is_none().then(unjoined).into_iter().chain(empty).map(Action::from).collect()
    }

    /// The claims whose data goes with the node, whether or not a pod is using it.
    pub(crate) fn local_claims(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Claim> {
        let hosts = self.aliases.iter().filter(|_| !self.cycle.is_in_place());
        let volumes = hosts.flat_map(|host| snapshot.volumes_on(host));
        let bound = volumes.filter_map(|volume| {
            let claim = snapshot.claims.get(volume.claim.as_ref()?)?;
            (claim.volume.as_ref() == Some(&volume.meta.name)).then_some(claim)
        });
        // A claim that its owner moves counts again if it outlasts its pod.
        let pods = self.host.iter().flat_map(|host| snapshot.pods_on(host));
        let movers = pods.filter(|pod| !pod.claims.is_empty() && snapshot.moves_itself(pod));
        let moving: Vec<_> = movers.flat_map(|pod| &pod.claims).collect();
        bound.filter(move |it| !it.is_ephemeral && !it.deleting && !moving.contains(&&it.key))
    }

    /// Whether one of the pod's claims has its data on the node.
    pub(crate) fn has_data_of(&self, snapshot: &Snapshot, pod: &Pod) -> bool {
        snapshot.volumes_of(pod).any(|(claim, volume)| {
            !claim.is_ephemeral
                && volume.host.as_deref().is_some_and(|it| self.aliases.contains(it))
        })
    }

    /// A rollback is no reason to lose data, whatever the claims allow.
    pub(crate) fn may_lose(&self, claim: &Claim) -> bool {
        self.is_of_old_node() && (self.may_lose_all || claim.may_be_lost)
    }

    /// Waits while the node has data that must be kept.
    pub(crate) fn check_data(&self, view: &View<'a>) -> Check {
        let held =
            text::some_of(self.local_claims(view.snapshot).filter(|it| !self.may_lose(it)), ", ");
        if held.is_empty() {
            return Ok(());
        }
        let remedy = if self.is_of_old_node() {
            "To let them go, annotate them with cyclops.atlassian.com/allow-loss=true, or set \
             cycleSettings.allowLocalVolumeLoss"
        } else {
            "A rollback gives up no data, so move or delete them first"
        };
        let message = format!("the node has the only copy of these claims: {held}. {remedy}");
        Err(Waiting::new(WaitReason::LocalVolume, message))
    }

    /// A budget may have come since the node was cordoned, and a grant may have been deleted. A surplus
    /// replacement is asked for only if it has pods to lose.
    pub(crate) fn ask_grant(&self, pass: &mut Pass<'a>) -> Check {
        let node = self.node.filter(|_| self.is_of_old_node() || self.has_pods_to_move(pass));
        node.map_or(Ok(()), |node| grants::ask(pass, self.cycle, node))
    }

    pub(crate) fn check_cordon(&self, view: &View<'a>) -> Check {
        self.check_mark(view, |node| node.unschedulable, "cordoning")
    }

    /// Waits until the node is cordoned, and holds no protected pod and no data that must be kept.
    pub(crate) fn check_closed(&self, view: &View<'a>) -> Check {
        self.check_cordon(view)?;
        let protected = text::some_of(self.pods(view).filter(|pod| self.protects(pod)), ", ");
        if !protected.is_empty() {
            let message = format!("pods that may not be disrupted are running: {protected}");
            return Err(Waiting::new(WaitReason::ProtectedPod, message));
        }
        self.check_disruptable(view)?;
        self.check_data(view)
    }

    /// In a Karpenter pool, waits for all that would keep Karpenter itself from disrupting the node.
    pub(crate) fn check_disruptable(&self, view: &View<'a>) -> Check {
        let pods = self.pods(view).filter(|pod| pod.undisruptable_until > Some(view.now));
        let pods = pods.filter(|pod| self.cycle.is_karpenters() && self.may_wait_for(pod));
        let node = self.node.filter(|it| it.is_undisruptable());
        let node = node.filter(|_| self.cycle.is_karpenters() && self.is_of_old_node());
        let node = node.map(|_| "the node".to_owned());
        let holders =
            text::some_of(node.into_iter().chain(pods.map(|it| format!("pod {it}"))), ", ");
        if holders.is_empty() {
            return Ok(());
        }
        let message = format!("{} is set on {holders}", keys::KARPENTER_DO_NOT_DISRUPT);
        Err(Waiting::new(WaitReason::ProtectedPod, message))
    }

    pub(super) fn check_mark(&self, view: &View<'a>, has: fn(&Node) -> bool, doing: &str) -> Check {
        let Some(node) = self.node.filter(|node| !has(node)) else { return Ok(()) };
        let name = &node.meta.name;
        Err(view.waiting_for_api(&Subject::Node(name.clone()), format!("{doing} {name}")))
    }

    pub(crate) fn protects(&self, pod: &Pod) -> bool {
        self.settings().method == CycleMethod::Wait && pod.protected && self.may_wait_for(pod)
    }

    fn may_wait_for(&self, pod: &Pod) -> bool {
        let CycleSettings { ignore_namespaces, ignore_pods_labels, .. } = self.settings();
        let is_ignored = || {
            ignore_namespaces.iter().any(|namespace| **namespace == *pod.namespace)
                || ignore_pods_labels.iter().any(|(key, values)| {
                    pod.labels.get(key).is_some_and(|value| values.iter().any(|it| it == value))
                })
        };
        let may_be_running =
            pod.phase != PodPhase::Finished && (self.is_reachable() || !pod.is_terminating());
        may_be_running && !is_ignored()
    }
}
