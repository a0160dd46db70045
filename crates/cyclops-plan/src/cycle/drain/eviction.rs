//! Removing one pod. That is asked of the eviction API, so the API server enforces every budget.

use std::time::Duration;

use cyclops_api::atlassian::v1::WaitReason;

use super::{node::Drain, overlap, room::Room};
use crate::{
    Snapshot,
    cycle::{
        Check, Pass, Waiting,
        context::{SHOWS_WITHIN, is_granted},
    },
    model::{Pdb, Pod, PodPhase, Removal},
    snapshot::{Call, MOST_REQUIREMENTS_COMPARED},
    task::{Action, ClusterCall, Event, Failure, FailureKind, Kind, Severity, Subject},
    text,
    time::TimeExt,
};

/// A wait that every drain has is stored only once it has lasted this long.
pub(crate) const PAUSE_BEFORE_ROUTINE: Duration = Duration::from_secs(30);

/// The pause before an eviction that looks hopeless is sent again. It doubles from one to the other.
pub(super) const SOONEST_REPEAT: Duration = Duration::from_secs(5);
const LATEST_REPEAT: Duration = Duration::from_mins(1);

const PENDING_PODS_COMPARED: usize = 32;

fn subject(pod: &Pod) -> Subject {
    Subject::Pod(pod.meta.uid.text())
}

/// Returns whether it has planned the actions. Pods are bound by name, and a new Node may have taken
/// that of a deleted one before the cache shows it.
pub(super) fn send(pass: &mut Pass<'_>, pod: &Pod, actions: Vec<Action>) -> bool {
    let deleted = pod.node.clone().filter(|name| pass.snapshot.nodes.get(name).is_none());
    let check = deleted.map(|node| ClusterCall::ConfirmNoNamesake { node }.into());
    pass.run(subject(pod), check.into_iter().chain(actions).collect())
}

/// `Ok` means that the pod is on its way.
pub(super) fn evict<'r, 'a: 'r>(
    pass: &mut Pass<'a>,
    drain: &Drain<'a>,
    room: &mut Room<'r>,
    pod: &'a Pod,
) -> Check {
    let call = pass.snapshot.calls.get(&subject(pod));
    let failure = call.and_then(Call::failure_to_show);
    let outcome = || failure.map_or(Ok(()), |failure| Err(refused(pod, failure)));
    let is_refused = failure.is_some_and(|failure| failure.kind == FailureKind::Refused);
    if pass.is_busy(&subject(pod)) || call.is_some_and(|call| is_granted(call, pass.now)) {
        pass.effects.set_cooldown(&subject(pod), SHOWS_WITHIN);
        return outcome();
    }
    if drain.policy().is_some_and(|it| it.delete_pods) && !pass.snapshot.may_move_itself(pod) {
        room.check_pod(pass, drain, pod)?;
        send(pass, pod, vec![deletion(drain, pod)]);
        return outcome();
    }
    let pdb = match sole_pdb(pass, pod) {
        Ok(pdb) => pdb,
        Err(waiting) => return ask_slowly(pass, drain, room, (pod, None)).and(Err(waiting)),
    };
    overlap::check_stand_in(pass, drain, pod, |pass| room.check_pod(pass, drain, pod))?;
    // An unready pod takes nothing from its budget. Whether it may go is for the API server to say.
    let counted = pdb.filter(|_| pod.ready);
    if let Some(pdb) = counted {
        let in_flight = pass.evictions.on(pdb);
        if pdb.disruptions_allowed <= in_flight.unseen {
            let waiting = exhausted(pass.snapshot, pdb, pod);
            if pdb.allowance() > 0 && (in_flight.unseen > 0 || has_moving_sibling(pass, pod)) {
                pass.set_timer(pass.now.plus(PAUSE_BEFORE_ROUTINE));
                return Err(Waiting { is_routine: true, ..waiting });
            }
            ask_slowly(pass, drain, room, (pod, Some(pdb)))?;
            return if is_refused { outcome() } else { Err(waiting) };
        }
        if in_flight.is_being_made {
            return outcome();
        }
    }

    if failure.is_some_and(|failure| failure.kind == FailureKind::OverBudget) {
        if !pass.snapshot.moves_itself(pod) && check_overdue(pass, drain, pod) {
            room.check_pod(pass, drain, pod)?;
            let actions = forced_deletion(pass, drain, pod);
            send(pass, pod, actions);
            return outcome();
        }
        let asked = call
            .filter(|call| call.pod_version == pod.meta.version)
            .and_then(|call| call.pdb.as_ref());
        if pdb.is_some_and(|pdb| asked == Some(&pdb.meta)) {
            return ask_slowly(pass, drain, room, (pod, pdb)).and(outcome());
        }
    }
    room.check_pod(pass, drain, pod)?;
    // A policy may forbid the withdrawal, which must not keep the pod on its node.
    let keeps_labels = call.is_some_and(|call| call.keeps_labels);
    let actions = match overlap::withdrawal(pod).filter(|_| !keeps_labels) {
        Some(withdrawal) => vec![evict_call(drain, pod, pdb, true), withdrawal],
        // A webhook that moves pods itself refuses a dry run, and does nothing about it.
        None if is_refused => vec![evict_call(drain, pod, pdb, false)],
        None => eviction(drain, pod, pdb),
    };
    if let (true, Some(pdb)) = (send(pass, pod, actions), counted) {
        pass.evictions.add(pdb);
    }
    outcome()
}

/// Sends an eviction that is expected to be refused. Webhooks see it before any PDB does, and some
/// operators take it as their cue to move the pod.
fn ask_slowly<'r, 'a: 'r>(
    pass: &mut Pass<'a>,
    drain: &Drain<'a>,
    room: &mut Room<'r>,
    (pod, pdb): (&'a Pod, Option<&Pdb>),
) -> Check {
    let refusals = pass.snapshot.calls.get(&subject(pod)).map_or(0, |it| it.failures_in_a_row);
    let pause = (SOONEST_REPEAT * (1 << refusals.saturating_sub(1).min(4))).min(LATEST_REPEAT);
    if pass.effects.set_cooldown(&subject(pod), pause).has_fired() {
        room.check_pod(pass, drain, pod)?;
        // The pod of an overlap leaves its Services first, should the answer be yes.
        let dry_run = overlap::withdrawal(pod).is_some();
        send(pass, pod, vec![evict_call(drain, pod, pdb, dry_run)]);
    }
    Ok(())
}

pub(crate) fn sole_pdb<'a>(pass: &Pass<'a>, pod: &'a Pod) -> Check<Option<&'a Pdb>> {
    // The API server consults no budget for a pod that has not started.
    if pod.phase != PodPhase::Running {
        return Ok(None);
    }
    let pdbs = pass.snapshot.pdbs_of(pod).ok_or_else(|| {
        let message = format!(
            "the PodDisruptionBudgets that may cover pod {pod} have more than \
             {MOST_REQUIREMENTS_COMPARED} requirements in their selectors"
        );
        Waiting::new(WaitReason::DisruptionBudget, message)
    })?;
    if pdbs.len() > 1 {
        let pdbs = text::some_of(pdbs, " and ");
        let message = format!(
            "pod {pod} cannot be evicted, because it is under several PodDisruptionBudgets: \
             {pdbs}"
        );
        return Err(Waiting::new(WaitReason::DisruptionBudget, message));
    }
    Ok(pdbs.first().copied())
}

fn has_moving_sibling(pass: &Pass<'_>, pod: &Pod) -> bool {
    let mut siblings = pod.owner.iter().flat_map(|owner| pass.snapshot.pods_of(&owner.uid));
    let lately = pass.now.minus(PAUSE_BEFORE_ROUTINE);
    siblings.any(|other| match other.deletion_deadline {
        Some(deadline) => deadline > lately,
        None => !other.ready && other.meta.created() > lately,
    })
}

pub(crate) fn exhausted(snapshot: &Snapshot, pdb: &Pdb, pod: &Pod) -> Waiting {
    let Pdb { healthy, needed_healthy, expected, .. } = pdb;
    let never = format!("can never spare pod {pod}");
    let condition = if pdb.resolves_itself {
        format!("holds pod {pod} until its owner has moved it")
    } else if let Some(problem) = &pdb.problem {
        format!("{never}: its condition is SyncFailed: {problem}")
    } else if *expected == 0 && *healthy > 0 && pod.owner.is_none() && pod.release.is_none() {
        format!("{never}: it counts by the scale of a pod's controller, and this pod has none")
    } else if pdb.allowance() <= 0 && *expected > 0 {
        format!("{never}: it needs {needed_healthy} healthy pods of {expected}")
    } else {
        let needs = format!("it needs {needed_healthy} healthy pods and has {healthy}");
        let mut pending = snapshot.unscheduled_pods().take(PENDING_PODS_COMPARED);
        let cause = pending.find(|it| it.unschedulable.is_some() && pdb.covers(it));
        let cause =
            cause.and_then(Pod::quote_scheduler).map(|it| format!("; {it}")).unwrap_or_default();
        format!("cannot spare pod {pod} yet: {needs}{cause}")
    };
    Waiting::new(WaitReason::DisruptionBudget, format!("PodDisruptionBudget {pdb} {condition}"))
}

fn refused(pod: &Pod, failure: &Failure) -> Waiting {
    let (reason, advice) = match failure.kind {
        FailureKind::OverBudget if !pod.ready => (
            WaitReason::DisruptionBudget,
            " The pod is not Ready: unhealthyPodEvictionPolicy: AlwaysAllow would let it go",
        ),
        FailureKind::OverBudget => (WaitReason::DisruptionBudget, ""),
        FailureKind::Refused => (WaitReason::EvictionRefused, ""),
        _ => (WaitReason::ApiServer, ""),
    };
    Waiting::new(reason, format!("pod {pod} could not be evicted: {}{advice}", failure.message))
}

pub(super) fn evict_call(drain: &Drain<'_>, pod: &Pod, pdb: Option<&Pdb>, dry_run: bool) -> Action {
    let (namespace, pdb) = (pod.namespace.clone(), pdb.map(|pdb| pdb.meta.clone()));
    let (node, grace) = (pod.node.clone(), grace(drain));
    ClusterCall::Evict { namespace, pod: (&pod.meta).into(), node, pdb, dry_run, grace }.into()
}

pub(super) fn plain_eviction(pod: &Pod) -> Action {
    let (namespace, node, pod) = (pod.namespace.clone(), pod.node.clone(), (&pod.meta).into());
    ClusterCall::Evict { namespace, pod, node, pdb: None, dry_run: false, grace: None }.into()
}

fn eviction(drain: &Drain<'_>, pod: &Pod, pdb: Option<&Pdb>) -> Vec<Action> {
    let evict = |dry_run| evict_call(drain, pod, pdb, dry_run);
    // Without a label that its budget selects on, the pod would slip out of that budget.
    let selector = pdb.and_then(|pdb| pdb.selector.as_ref());
    let is_free =
        |key: &str| selector.is_none_or(|selector| selector.keys().all(|selected| selected != key));
    match label_removal(drain, pod, is_free) {
        // Taking a label off may take the pod out of service, so first ask whether it may go.
        Some(removal) => vec![evict(true), removal, evict(false)],
        None => vec![evict(false)],
    }
}

pub(super) fn strip_remaining_labels(pass: &mut Pass<'_>, drain: &Drain<'_>, pod: &Pod) {
    if let Some(removal) = label_removal(drain, pod, |_| true) {
        send(pass, pod, vec![removal]);
    }
}

fn label_removal(drain: &Drain<'_>, pod: &Pod, may_go: impl Fn(&str) -> bool) -> Option<Action> {
    let keys = drain.settings().labels_to_remove.iter();
    let keys = keys.filter(|key| pod.labels.get(key).is_some() && may_go(key));
    let keys: Vec<_> = keys.cloned().collect();
    (!keys.is_empty()).then(|| {
        ClusterCall::RemoveLabels {
            namespace: pod.namespace.clone(),
            pod: (&pod.meta).into(),
            keys,
        }
        .into()
    })
}

/// Says whether the pod has been unready for so long that it is deleted in spite of its budget. A
/// "never" counts wherever it is said: by the operator, the request or the pod.
fn check_overdue(pass: &mut Pass<'_>, drain: &Drain<'_>, pod: &Pod) -> bool {
    let settings = drain.settings();
    let after = pass.settings.unhealthy_pod_termination_after.and_then(|default| {
        let own = settings.unhealthy_pod_termination_after.as_ref();
        own.map_or(Some(default), cyclops_api::TimeLimit::duration)
    });
    // A database may be unready for hours because it is recovering, and must then be left to.
    let may_go = match pod.removal {
        Removal::Never => false,
        Removal::Allowed => true,
        Removal::IfStateless => pod.is_stateless() || settings.terminate_unhealthy_stateful_pods,
    };
    may_go
        && after
            .zip(pod.unready_since)
            .is_some_and(|(after, since)| pass.set_timer(since.plus(after)).has_fired())
}

fn forced_deletion(pass: &Pass<'_>, drain: &Drain<'_>, pod: &Pod) -> Vec<Action> {
    let (own, request) = ((Kind::Cycle, &drain.cycle.meta), pass.snapshot.owner_of(drain.cycle));
    let (kind, object) = request.map_or(own, |request| (Kind::Request, &request.meta));
    let message = format!(
        "deleting pod {pod} in spite of its PodDisruptionBudget, because it has been unready for \
         too long"
    );
    let (severity, reason) = (Severity::Warning, "UnhealthyPodDeleted");
    let warning = Event { kind, object: object.clone(), severity, reason, message };
    vec![ClusterCall::Announce(warning).into(), deletion(drain, pod)]
}

fn deletion(drain: &Drain<'_>, pod: &Pod) -> Action {
    let (namespace, grace) = (pod.namespace.clone(), grace(drain));
    ClusterCall::DeletePod { namespace, pod: (&pod.meta).into(), grace }.into()
}

/// The grace period, at least 1: with 0 the API server would forget a pod that still ran.
fn grace(drain: &Drain<'_>) -> Option<u32> {
    drain.policy()?.grace_period_seconds.map(|seconds| seconds.max(1))
}
