//! What the drain of a node would run into, asked of the same rules that it would follow.

use cyclops_api::atlassian::v1::CycleMethod;

use super::surroundings::{Source, Surroundings};
use crate::{
    Snapshot,
    cycle::{
        Drain, Pass,
        drain::{eviction, overlap, policy, returning},
        finding::{Finding, Hazard},
    },
    model::{Pdb, Pod},
};

pub(super) fn of_node<'a>(
    pass: &mut Pass<'a>,
    drain: &Drain<'a>,
    surroundings: &Surroundings,
) -> Vec<Finding> {
    let spared = policy::check_spared(pass, drain).err();
    let spared = spared.map(|it| Finding::new(Hazard::SparedPod, "the request", it.message));
    let held = drain.check_disruptable(pass).err().map(|it| {
        Finding::new(
            Hazard::LongWait,
            "the request",
            format!("{}, and the node waits for that", it.message),
        )
        .with_remedy("Remove the annotation, allow for it in cyclingTimeout, or skip the node.")
    });
    let of_claims = drain.local_claims(pass.snapshot).map(|claim| {
        let (hazard, message) = if drain.may_lose(claim) {
            (Hazard::DataLoss, "its data is lost with the node, as has been allowed")
        } else {
            (Hazard::LocalVolume, "the node has the only copy of its data")
        };
        Finding::new(hazard, format!("PersistentVolumeClaim {claim}"), message)
    });
    let pods = drain.pods(pass).filter(|pod| pod.must_leave() && !pod.is_terminating());
    let of_pods = pods.flat_map(|pod| of_pod(pass, drain, surroundings, pod));
    of_claims.chain(of_pods).chain(spared).chain(held).collect()
}

fn of_pod<'a>(
    pass: &Pass<'a>,
    drain: &Drain<'a>,
    surroundings: &Surroundings,
    pod: &'a Pod,
) -> Vec<Finding> {
    if let Some(cause) = &pod.unreadable {
        let message = format!("it cannot be read: {cause}");
        return vec![Finding::new(Hazard::Unreadable, format!("Pod {pod}"), message)];
    }
    if pass.snapshot.moves_itself(pod) {
        return Vec::new();
    }
    let source = surroundings.source_of(pod);
    let about =
        |hazard, what: &str| Finding::new(hazard, &source.object, format!("pod {pod} {what}"));
    let is_waited_for = drain.protects(pod);
    let of_protection = match drain.settings().method {
        CycleMethod::Wait => is_waited_for.then(|| {
            about(Hazard::LongWait, "is waited for until it ends, which the estimate leaves out")
        }),
        _ => pod.protected.then(|| {
            about(Hazard::ProtectedPod, "asks not to be disrupted, but the Drain method evicts it")
        }),
    };
    let of_owner = match pod.owner {
        None => {
            Some(about(Hazard::NoController, "has nothing to make it again once it is evicted"))
        }
        Some(_) => of_single_replica(pass.snapshot, pod, &source),
    };
    let of_path = (pod.writes_to_host && drain.settings().in_place.is_none()).then(|| {
        about(Hazard::HostPath, "loses with the node what it has written to a hostPath volume")
    });
    let of_job = (surroundings.is_of_fragile_job(pod) && !is_waited_for)
        .then(|| about(Hazard::JobFails, "has no retry left, so its eviction fails the Job"));
    let of_return = (pod.owner.is_some() && pod.constraints.tolerates_cordon()).then(|| {
        let is_stopped =
            returning::may_stay_to_the_end(pod) && !drain.settings().wait_for_returning_pods;
        let then = if is_stopped { "is stopped with the machine" } else { "holds the drain" };
        about(Hazard::ReturningPod, &format!("tolerates the cordon, and {then} if it comes back"))
    });
    let of_webhooks = surroundings.webhooks_over(pod).map(|webhook| {
        let message = format!("{} sees the eviction of pod {pod}, and may refuse it", webhook.name);
        Finding::new(Hazard::EvictionWebhook, &webhook.object, message)
    });
    let may_be_moved =
        !source.is_plain() || surroundings.webhooks_over(pod).any(|webhook| webhook.may_act);
    let of_pdb = of_pdb(pass, drain, (pod, &source), may_be_moved).filter(|_| !is_waited_for);
    let all = [of_pdb, of_owner, of_protection, of_path, of_job, of_return];
    all.into_iter().flatten().chain(of_webhooks).collect()
}

/// Whether the annotation for an overlap would give the pod a second one.
fn could_overlap(snapshot: &Snapshot, pod: &Pod, source: &Source<'_>) -> bool {
    source.kind == "Deployment"
        && snapshot.workload_of(pod).is_some_and(|it| it.wanted == 1)
        && overlap::exclusive_claim(snapshot, pod).is_none()
        && overlap::eligibility(snapshot, pod).is_none()
}

fn of_single_replica(snapshot: &Snapshot, pod: &Pod, source: &Source<'_>) -> Option<Finding> {
    snapshot.workload_of(pod).filter(|it| it.wanted == 1)?;
    let message = match overlap::eligibility(snapshot, pod) {
        None => "it has one replica, and is down while that moves".to_owned(),
        Some(outcome) => {
            format!("it is down while its one replica moves, since {}", outcome.err()?)
        }
    };
    let finding = Finding::new(Hazard::SingleReplica, &source.object, message);
    Some(if could_overlap(snapshot, pod, source) {
        finding.with_remedy(
            "Add a replica, or annotate it with cyclops.atlassian.com/overlap=true if its strategy \
             allows a second pod.",
        )
    } else {
        finding
    })
}

/// A PDB that allows nothing blocks only if nobody else can be expected to move the pod or lift it.
fn of_pdb<'a>(
    pass: &Pass<'a>,
    drain: &Drain<'a>,
    (pod, source): (&'a Pod, &Source<'_>),
    may_be_moved: bool,
) -> Option<Finding> {
    let snapshot = pass.snapshot;
    if drain.policy().is_some_and(|it| it.skip || it.delete_pods) {
        return None;
    }
    let may_be_moved = may_be_moved || drain.policy().is_some_and(|it| it.skip_after.is_some());
    let pdb = match eviction::sole_pdb(pass, pod) {
        Ok(pdb) => pdb?,
        Err(waiting) => {
            let finding = Finding::new(Hazard::SeveralBudgets, &source.object, waiting.message);
            let is_owned = |pdbs: Vec<&Pdb>| pdbs.iter().any(|pdb| pdb.is_owned);
            let may_pass = may_be_moved || snapshot.pdbs_of(pod).is_none_or(is_owned);
            return Some(finding.blocking(!may_pass));
        }
    };
    let spare = pdb.allowance() + i32::from(overlap::overlaps(snapshot, pod));
    let is_short = pdb.healthy <= pdb.needed_healthy && pdb.healthy < pdb.expected;
    let hazard = match pod.ready && spare <= 0 {
        true if may_be_moved || pdb.is_owned => Hazard::BudgetNeedsOwner,
        true => Hazard::BudgetNeverAllows,
        false => is_short.then_some(Hazard::BudgetExhausted)?,
    };
    let message = eviction::exhausted(snapshot, pdb, pod).message;
    let finding = Finding::new(hazard, format!("PodDisruptionBudget {pdb}"), message);
    Some(if pdb.problem.is_some() || (pdb.expected == 0 && pod.owner.is_none()) {
        finding.with_remedy("Use minAvailable with a whole number, which needs no scale.")
    } else if hazard == Hazard::BudgetNeverAllows && could_overlap(snapshot, pod, source) {
        finding.with_remedy(
            "Add a replica under minAvailable, or loosen the budget. The Deployment may have the \
             annotation cyclops.atlassian.com/overlap=true instead.",
        )
    } else {
        finding
    })
}
