//! Emptying a node through the eviction API, so that the API server enforces every budget.

use std::time::Duration;

use cyclops_api::atlassian::v1::{CycleMethod, CycleSettings, WaitReason};

use super::{terminate, work::Work};
use crate::{
    cycle::pass::{Pass, Waiting},
    record::{Budget, Name, Node, Pod, PodPhase},
    task::{Action, ClusterCall, FailureKind, Subject},
    text,
    time::TimeExt,
};

/// The scheduler may still bind a pod that it placed just before it saw the cordon.
const CORDON_TAKES_HOLD: Duration = Duration::from_secs(1);

/// An eviction that was granted is not repeated while the watch may yet show it.
const EVICTION_SHOWS_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Drain<'a> {
    pub(super) instance: &'a str,
    node: Option<&'a Node>,
    /// The name that the instance's pods are bound to. Absent when no pod can be running there.
    host: Option<Name>,
    settings: &'a CycleSettings,
}

impl<'a> Drain<'a> {
    pub(super) fn of_old_node(pass: &mut Pass<'a>, work: &Work<'a>) -> Self {
        // Pods outlive a deleted Node for a while. Its name is theirs until another node takes it.
        let last_name = Some(work.node_name()).filter(|name| pass.seen.nodes.get(name).is_none());
        Self::of(pass, work, work.cycle.instance(), last_name)
    }

    pub(super) fn of(
        pass: &mut Pass<'a>,
        work: &Work<'a>,
        instance: &'a str,
        last_name: Option<&str>,
    ) -> Self {
        let node = pass.seen.node_of(instance);
        let host = node.map(|node| node.meta.name.clone()).or(last_name.map(Name::from));
        let host = host.filter(|_| !terminate::is_off(pass, work, instance));
        Self { instance, node, host, settings: &work.cycle.spec.cycle_settings }
    }

    fn is_reachable(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    fn pods(&self, pass: &Pass<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.host.as_ref().map(|host| pass.seen.pods_on(host)).into_iter().flatten()
    }

    pub(super) fn has_pods_to_move(&self, pass: &Pass<'a>) -> bool {
        self.pods(pass).any(Pod::must_leave)
    }

    /// The call that checks, past the cache, that the drain is complete.
    pub(super) fn confirmation(&self) -> Option<Action> {
        Some(
            ClusterCall::ConfirmEmpty { node: self.host.clone()?, reachable: self.is_reachable() }
                .into(),
        )
    }

    /// Waits until the node is cordoned, and its protected pods have ended.
    pub(super) fn await_closure(&self, pass: &Pass<'a>) -> Result<(), Waiting> {
        if let Some(node) = self.node.filter(|node| !node.unschedulable) {
            let doing = format!("cordoning {}", node.meta.name);
            return Err(pass.waiting_for(
                &Subject::Node(node.meta.name.clone()),
                WaitReason::ApiServer,
                doing,
            ));
        }
        let mut protected = self.pods(pass).filter(|pod| self.protects(pod)).peekable();
        if protected.peek().is_some() {
            let message = format!(
                "pods that may not be disrupted are running: {}",
                text::some_of(protected, ", ")
            );
            return Err(Waiting::new(WaitReason::ProtectedPod, message));
        }
        Ok(())
    }

    fn protects(&self, pod: &Pod) -> bool {
        let CycleSettings { method, ignore_namespaces, ignore_pods_labels, .. } = self.settings;
        let is_ignored = || {
            ignore_namespaces.iter().any(|namespace| **namespace == *pod.namespace)
                || ignore_pods_labels.iter().any(|(key, values)| {
                    pod.labels.get(key).is_some_and(|value| values.contains(value))
                })
        };
        let may_be_running =
            pod.phase != PodPhase::Finished && (self.is_reachable() || !pod.is_terminating());
        *method == CycleMethod::Wait && pod.protected && may_be_running && !is_ignored()
    }

    /// Evicts what can be evicted now. `Ok` means that the node is empty.
    pub(super) fn run(&self, pass: &mut Pass<'a>) -> Result<(), Waiting> {
        self.await_closure(pass)?;
        let now = pass.now;
        let pods: Vec<_> =
            self.pods(pass).filter(|pod| pod.holds_node(self.is_reachable(), now)).collect();
        let rank = |pod: &Pod| (pod.drain_order, pod.critical);
        let Some(first) = pods.iter().map(|pod| rank(pod)).min() else {
            return self.await_late_pods(pass);
        };

        let mut blocker = None;
        for pod in pods.iter().filter(|pod| rank(pod) == first) {
            if let Some(deadline) = pod.deletion_deadline {
                pass.has_come(deadline);
                self.strip_late_labels(pass, pod);
            } else if let Err(waiting) = self.evict(pass, pod) {
                blocker.get_or_insert(waiting);
            }
        }
        Err(blocker.unwrap_or_else(|| {
            let leaving = pods.iter().filter(|pod| rank(pod) == first);
            Waiting::new(
                WaitReason::PodShutdown,
                format!("pods are shutting down: {}", text::some_of(leaving, ", ")),
            )
        }))
    }

    fn await_late_pods(&self, pass: &mut Pass<'_>) -> Result<(), Waiting> {
        let cordon = self.node.map(|node| Subject::Node(node.meta.name.clone()));
        match cordon {
            Some(cordon) if !pass.has_rested(&cordon, CORDON_TAKES_HOLD) => Err(pass.waiting_for(
                &cordon,
                WaitReason::ApiServer,
                "letting the cordon take hold",
            )),
            _ => Ok(()),
        }
    }

    fn evict(&self, pass: &mut Pass<'a>, pod: &'a Pod) -> Result<(), Waiting> {
        let subject = Subject::Pod(pod.meta.uid.clone());
        let failure = pass.seen.calls.failure(&subject);
        if pass.is_busy(&subject) && failure.is_none() || is_granted(pass, pod) {
            pass.has_rested(&subject, EVICTION_SHOWS_WITHIN);
            return Ok(());
        }
        // The API server consults no budget for a pod that has not started.
        let budgets: Vec<_> =
            pass.seen.budgets_of(pod).filter(|_| pod.phase == PodPhase::Running).collect();
        if budgets.len() > 1 {
            let budgets = text::some_of(budgets, " and ");
            let message = format!(
                "pod {pod} cannot be evicted, because it is under several PodDisruptionBudgets: {budgets}"
            );
            return Err(Waiting::new(WaitReason::DisruptionBudget, message));
        }
        // An unready pod takes nothing from its budget. Whether it may go is for the API server to say.
        let budget = budgets.first().copied().filter(|_| pod.ready);
        if let Some(budget) =
            budget.filter(|budget| budget.disruptions_allowed <= *unseen_evictions(pass, budget))
        {
            let Budget { healthy, needed_healthy, .. } = budget;
            let message = format!(
                "PodDisruptionBudget {budget} cannot spare pod {pod}: it needs {needed_healthy} healthy pods and has {healthy}"
            );
            return Err(Waiting::new(WaitReason::DisruptionBudget, message));
        }

        let evict = |dry_run| {
            ClusterCall::Evict { namespace: pod.namespace.clone(), pod: pod.meta.clone(), dry_run }
                .into()
        };
        // Without a label that its budget selects on, the pod would slip out of that budget.
        let is_free = |key: &str| {
            !budgets.iter().flat_map(|budget| &budget.selector).any(|s| s.keys().any(|k| k == key))
        };
        let actions = match self.label_removal(pod, is_free) {
            // Taking a label off may take the pod out of service, so first ask whether it may go.
            Some(removal) => vec![evict(true), removal, evict(false)],
            None => vec![evict(false)],
        };
        if let (true, Some(budget)) = (pass.run(subject, actions), budget) {
            *unseen_evictions(pass, budget) += 1;
        }
        failure.map_or(Ok(()), |failure| {
            let message = format!("pod {pod} could not be evicted: {}", failure.message);
            let is_refused = failure.kind == FailureKind::Refused;
            Err(Waiting::new(
                if is_refused { WaitReason::EvictionRefused } else { WaitReason::ApiServer },
                message,
            ))
        })
    }

    fn strip_late_labels(&self, pass: &mut Pass<'_>, pod: &Pod) {
        if let Some(removal) = self.label_removal(pod, |_| true) {
            pass.run(Subject::Pod(pod.meta.uid.clone()), vec![removal]);
        }
    }

    fn label_removal(&self, pod: &Pod, may_go: impl Fn(&str) -> bool) -> Option<Action> {
        let keys = self
            .settings
            .labels_to_remove
            .iter()
            .filter(|key| pod.labels.contains_key(*key) && may_go(key));
        let keys: Vec<_> = keys.cloned().collect();
        (!keys.is_empty()).then(|| {
            ClusterCall::RemoveLabels {
                namespace: pod.namespace.clone(),
                pod: pod.meta.clone(),
                keys,
            }
            .into()
        })
    }
}

/// Whether the pod's eviction has just been granted.
fn is_granted(pass: &Pass<'_>, pod: &Pod) -> bool {
    let call = pass.seen.calls.get(&Subject::Pod(pod.meta.uid.clone()));
    call.is_some_and(|call| {
        call.failure.is_none() && pass.now < call.ended.plus(EVICTION_SHOWS_WITHIN)
    })
}

/// Counting these saves asking for more evictions than the budget can grant.
fn unseen_evictions<'p, 'a>(pass: &'p mut Pass<'a>, budget: &'a Budget) -> &'p mut i32 {
    let mut count = 0;
    if !pass.unseen_evictions.contains_key(&*budget.meta.uid) {
        for (subject, call) in pass.seen.calls.iter() {
            let Subject::Pod(uid) = subject else { continue };
            let pod =
                pass.seen.pods.get(uid).filter(|pod| pod.is_available() && budget.covers(pod));
            count += i32::from(pod.is_some_and(|pod| call.is_running || is_granted(pass, pod)));
        }
    }
    pass.unseen_evictions.entry(&budget.meta.uid).or_insert(count)
}
