//! The tasks that are running, and how the last ones ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cyclops_api::{
    atlassian::v1::keys,
    kube::ResourceExt,
    nodedisruption::v1alpha1::{NodeDisruptionState, NodeDisruptionStatus},
};

use crate::{
    Timestamp,
    hook::HookKind,
    model::{Membership, Meta, Name, budget_of},
    task::{Action, ClusterCall, Failure, FailureKind, Outcome, Subject, Task},
    time::TimeExt,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
pub(crate) const CALLS_REMEMBERED_FOR: Duration = Duration::from_mins(2);

/// Conflicts in a row before one is shown. With backoff, this many tries take over a second.
const CONFLICTS_BEFORE_NEWS: u32 = 6;

/// The first checks of a request must all be known at once, and a trigger until it is recorded.
const CHECKS_REMEMBERED_FOR: Duration = Duration::from_hours(1);

#[derive(Debug, Default)]
pub(crate) struct Calls {
    /// Boxed, since subjects that come in order leave the tree half empty.
    by_subject: BTreeMap<Subject, Box<Call>>,
    /// Subjects with a running call, unknown outcome or unanswered grant. Others may be thousands.
    open: BTreeSet<Subject>,
    next_pruning: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Call {
    pub(crate) is_running: bool,
    /// A failed write may have landed. Nothing is decided for its subject until this has been read.
    pub(crate) read_back: Option<Box<Action>>,
    /// The version of its Node that a mark was too old for.
    outdated_version: Option<u64>,
    pub(crate) failure: Option<Failure>,
    pub(crate) ended: Timestamp,
    /// The owner of the marks, or of the disruption, that it writes.
    pub(crate) marks_of: Option<Name>,
    /// For a node: the last marks that were sent have our cordon.
    pub(crate) cordons: bool,
    /// For an eviction: the pod's budget, as it was when we asked.
    pub(crate) pdb: Option<Meta>,
    /// For an eviction: the pod's version when we asked.
    pub(crate) pod_version: u64,
    /// Taking the labels off the pod has been refused.
    pub(crate) keeps_labels: bool,
    /// For a hook: when it was last asked.
    pub(crate) asked: Timestamp,
    /// What the running task grants.
    pub(crate) grant: Option<Box<Grant>>,
    /// A grant that got no answer. While its disruption is unchanged, the write may yet land.
    pub(crate) unanswered_grant: Option<Box<Grant>>,
    pub(crate) failures_in_a_row: u32,
    /// The failures in a row that lengthen the backoff, capped by subject.
    backoffs: u32,
}

/// A write that grants a disruption.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    /// The version that the write replaces.
    pub(crate) disruption: Meta,
    pub(crate) nodes: BTreeSet<Name>,
    /// The budgets that had a say.
    pub(crate) budgets: BTreeSet<Name>,
}

impl Grant {
    pub(crate) fn new(disruption: &Meta, status: &NodeDisruptionStatus) -> Self {
        Self {
            disruption: disruption.clone(),
            nodes: status.disrupted_nodes.iter().map(Name::from).collect(),
            budgets: status.disrupted_disruption_budgets.iter().filter_map(budget_of).collect(),
        }
    }

    /// Covers an earlier write as well, if that was to replace the same version.
    fn or(mut self, earlier: Option<Box<Self>>) -> Self {
        if let Some(earlier) = earlier.filter(|it| it.disruption == self.disruption) {
            self.nodes.extend(earlier.nodes);
            self.budgets.extend(earlier.budgets);
        }
        self
    }
}

impl Call {
    pub(crate) fn is_busy(&self) -> bool {
        self.is_running || self.read_back.is_some()
    }

    /// The last failure, but for a conflict that the next try should cure. A kubelet that has just
    /// started causes several in a row.
    pub(crate) fn failure_to_show(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|failure| {
            failure.kind != FailureKind::Stale || self.failures_in_a_row >= CONFLICTS_BEFORE_NEWS
        })
    }

    pub(crate) fn retry_at(&self) -> Option<Timestamp> {
        let doublings = self.backoffs.checked_sub(1)?.min(16);
        Some(self.ended.plus((FIRST_BACKOFF * (1 << doublings)).min(LONGEST_BACKOFF)))
    }
}

impl Calls {
    pub(crate) fn get(&self, subject: &Subject) -> Option<&Call> {
        self.by_subject.get(subject).map(AsRef::as_ref)
    }

    /// The calls that are busy, or have an unanswered grant.
    pub(crate) fn open(&self) -> impl Iterator<Item = (&Subject, &Call)> {
        self.open.iter().filter_map(|subject| Some((subject, self.get(subject)?)))
    }

    /// The calls about pods, by the pod's UID.
    pub(crate) fn of_pods(&self) -> impl Iterator<Item = (&Name, &Call)> {
        let calls = self.by_subject.range(Subject::Pod(Name::new())..);
        calls.map_while(|(subject, call)| match subject {
            Subject::Pod(uid) => Some((uid, &**call)),
            _ => None,
        })
    }

    /// The calls that take pods out of their ReplicaSets, or put them back.
    pub(crate) fn of_releases(&self) -> impl Iterator<Item = (&Subject, &Call)> {
        let calls = self.by_subject.range(Subject::Release(Name::new())..);
        let calls = calls.take_while(|(subject, _)| matches!(subject, Subject::Release(_)));
        calls.map(|(subject, call)| (subject, &**call))
    }

    /// When the subject's last task ended.
    pub(crate) fn ended(&self, subject: &Subject) -> Option<Timestamp> {
        self.get(subject).map(|call| call.ended)
    }

    pub(crate) fn is_busy(&self, subject: &Subject) -> bool {
        self.get(subject).is_some_and(Call::is_busy)
    }

    pub(crate) fn failure(&self, subject: &Subject) -> Option<&Failure> {
        self.get(subject)?.failure.as_ref()
    }

    /// A mark names the version that it changes, so any later one shows whether it has landed. That
    /// spares a read for nearly every replacement, whose kubelet writes just when we do.
    pub(super) fn settle_mark(&mut self, node: &Meta) {
        let subject = Subject::Node(node.name.clone());
        if let Some(call) = self.by_subject.get_mut(&subject)
            && !call.is_running
            && call.outdated_version.is_some_and(|outdated| node.version > outdated)
        {
            (call.read_back, call.outdated_version) = (None, None);
            self.open.remove(&subject);
        }
    }

    pub(super) fn begin(&mut self, task: &Task) {
        let call = self.by_subject.entry(task.subject.clone()).or_default();
        (call.is_running, call.outdated_version) = (true, None);
        self.open.insert(task.subject.clone());
        // The dry run of an eviction may be followed by a call that takes the pod out of service.
        let is_eviction = |it: &&Action| matches!(it, Action::Cluster(ClusterCall::Evict { .. }));
        match task.actions.iter().find(is_eviction).or(task.actions.last()) {
            Some(Action::Cluster(ClusterCall::Mark { from, to, .. })) => {
                call.marks_of = to.owner.clone().or(from.owner.clone());
                call.cordons = to.cordon;
            }
            Some(Action::Cluster(ClusterCall::Evict { pdb, pod, .. })) => {
                (call.pdb, call.pod_version) = (pdb.clone(), pod.version);
            }
            // Whoever owns a pod can prompt its return, and must not be able to hold a request.
            Some(Action::Cluster(ClusterCall::Release { release, to, .. })) => {
                let is_new = *to == Membership::Released && !release.is_withdrawn();
                call.marks_of = is_new.then(|| release.request.clone());
            }
            Some(Action::Cluster(ClusterCall::CreateDisruption(disruption))) => {
                call.marks_of = disruption.annotations().get(keys::MARKED_BY).map(Name::from);
            }
            Some(Action::Cluster(ClusterCall::WriteDisruptionStatus {
                disruption, to, ..
            })) if to.state == Some(NodeDisruptionState::Granted) => {
                call.grant = Some(Grant::new(disruption, to).into());
            }
            Some(Action::Hook(hook)) => call.asked = hook.asked,
            _ => {}
        }
    }

    /// An eviction that is denied just before a termination counts against its pod. For the
    /// termination, it only means that the node is not as empty as it seemed.
    fn blame_pod(&mut self, task: &Task, outcome: &mut Outcome, now: Timestamp) {
        if let Err((index, failure)) = outcome
            && let Some(Action::Cluster(ClusterCall::Evict { pod, .. })) = task.actions.get(*index)
            && !matches!(task.subject, Subject::Pod(_))
            && failure.is_denial()
        {
            let call = self.by_subject.entry(Subject::Pod(pod.uid.clone())).or_default();
            (call.failure, call.failures_in_a_row, call.ended) = (Some(failure.clone()), 1, now);
            failure.kind = FailureKind::Stale;
        }
    }

    pub(super) fn finish(&mut self, task: &Task, mut outcome: Outcome, now: Timestamp) {
        self.blame_pod(task, &mut outcome, now);
        // No timer counts from a steering taint, and a request may put one on thousands of nodes.
        if let (Ok(()), [Action::Cluster(ClusterCall::Mark { from, to, .. })]) =
            (&outcome, &*task.actions)
            && from.is_only_steering()
            && to.is_only_steering()
        {
            self.open.remove(&task.subject);
            return drop(self.by_subject.remove(&task.subject));
        }
        let call = self.by_subject.entry(task.subject.clone()).or_default();
        call.is_running = false;
        let grant = call.grant.take();
        match outcome {
            // A write of unknown outcome still counts as failed, so that its retries back off.
            Ok(()) if call.read_back.is_some() => call.read_back = None,
            Ok(()) => {
                **call =
                    Call { ended: now, asked: call.asked, pdb: call.pdb.take(), ..Call::default() }
            }
            Err((index, failure)) => {
                if let Some(grant) = grant
                    && index + 1 == task.actions.len()
                    && failure.kind == FailureKind::Unknown
                {
                    call.unanswered_grant = Some(grant.or(call.unanswered_grant.take()).into());
                }
                let failed = if let Some(Action::Cluster(call)) = task.actions.get(index) {
                    Some(call)
                } else {
                    None
                };
                call.read_back = failed.and_then(ClusterCall::reread).map(|it| Box::new(it.into()));
                // After a second conflict the watch may be lagging, and only a read catches up.
                if let Some(ClusterCall::Mark { node, .. }) = failed
                    && failure.kind == FailureKind::Stale
                    && call.failures_in_a_row == 0
                {
                    call.outdated_version = Some(node.version);
                }
                call.keeps_labels |= failure.kind == FailureKind::Refused
                    && matches!(failed, Some(ClusterCall::Release { .. }));
                // A budget that has said no is asked again when it or the pod changes, and not on a timer.
                let awaits_budget = failure.kind == FailureKind::OverBudget && call.pdb.is_some();
                let most = match task.subject {
                    _ if awaits_budget => 0,
                    // Until its status is written, a request cannot say what it waits for.
                    Subject::Request(_) => 7,
                    Subject::Check(_) => 8,
                    // The hook's disruption has its own retry timer.
                    Subject::Hook { kind, .. } if kind != HookKind::Terminate => 0,
                    _ => u32::MAX,
                };
                call.failures_in_a_row = call.failures_in_a_row.saturating_add(1);
                call.backoffs = call.backoffs.saturating_add(1).min(most);
                call.failure = Some(failure);
                call.ended = now;
            }
        }
        if !call.is_busy() && call.unanswered_grant.is_none() {
            self.open.remove(&task.subject);
        }
        if now >= self.next_pruning {
            self.next_pruning = now.plus(CALLS_REMEMBERED_FOR);
            self.by_subject.retain(|subject, call| {
                let is_check = matches!(subject, Subject::Check(_));
                let kept_for = if is_check { CHECKS_REMEMBERED_FOR } else { CALLS_REMEMBERED_FOR };
                call.is_busy() || now < call.ended.plus(kept_for)
            });
            self.open.retain(|subject| self.by_subject.contains_key(subject));
        }
    }
}
