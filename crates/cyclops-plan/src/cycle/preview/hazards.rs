//! What the drain of a node would run into, asked of the same rules that it would follow.

use cyclops_api::atlassian::v1::CycleMethod;

use crate::{
    cycle::{
        Drain, Pass, Work,
        drain::{eviction, overlap, volumes},
        finding::{Finding, Hazard},
    },
    model::{Cycle, Pod},
};

/// `cycle` is the record that the node would get.
pub(super) fn of_node<'a>(pass: &mut Pass<'a>, cycle: &'a Cycle) -> Vec<Finding> {
    let drain = Drain::of_old_node(pass, &Work::new(pass.snapshot, cycle, pass.now));
    let of_claims = drain.local_claims(pass.snapshot).map(|claim| {
        let (hazard, message) = if drain.may_lose(claim) {
            (Hazard::DataLoss, "its data is lost with the node, as has been allowed")
        } else {
            (Hazard::LocalVolume, "the node has the only copy of its data")
        };
        Finding::new(hazard, format!("PersistentVolumeClaim {claim}"), message)
    });
    let pods = drain.pods(pass).filter(|pod| pod.must_leave() && !pod.is_terminating());
    let of_pods = pods.flat_map(|pod| of_pod(pass, &drain, pod));
    of_claims.chain(of_pods).map(|finding| finding.on(&cycle.spec.node_name)).collect()
}

fn of_pod<'a>(pass: &Pass<'a>, drain: &Drain<'a>, pod: &'a Pod) -> Vec<Finding> {
    let snapshot = pass.snapshot;
    let about = |hazard, message: &str| Finding::new(hazard, format!("Pod {pod}"), message);
    if let Some(cause) = &pod.meta.unreadable {
        return vec![about(Hazard::Unreadable, &format!("it cannot be read: {cause}"))];
    }
    let of_pdb = |hazard, pdb| {
        let message = eviction::exhausted(pdb, pod).message;
        Finding::new(hazard, format!("PodDisruptionBudget {pdb}"), message)
    };
    let of_budget = match eviction::sole_pdb(pass, pod) {
        Err(waiting) => Some(about(Hazard::SeveralBudgets, &waiting.message)),
        Ok(Some(budget)) if budget.resolves_itself => return Vec::new(),
        Ok(Some(budget))
            if pod.ready
                && budget.allowance() + i32::from(overlap::overlaps(snapshot, pod)) <= 0 =>
        {
            Some(of_pdb(Hazard::BudgetNeverAllows, budget))
        }
        Ok(Some(budget))
            if budget.healthy <= budget.needed_healthy && budget.healthy < budget.expected =>
        {
            Some(of_pdb(Hazard::BudgetExhausted, budget))
        }
        Ok(_) => None,
    };
    let of_owner = match pod.owner.as_deref() {
        None => Some(about(Hazard::NoController, "nothing will make it again once it is evicted")),
        Some(owner) => {
            let workload =
                snapshot.replica_sets.get(&owner.uid).or(snapshot.stateful_sets.get(&owner.uid));
            let message = match overlap::eligibility(snapshot, pod) {
                None => Some("it has one replica, and is down while that moves".to_owned()),
                Some(outcome) => outcome
                    .err()
                    .map(|cause| format!("it is down while its one replica moves, since {cause}")),
            };
            let object = format!("{} {}/{}", owner.kind, pod.namespace, owner.name);
            message
                .filter(|_| workload.is_some_and(|it| it.wanted == 1))
                .map(|message| Finding::new(Hazard::SingleReplica, object, message))
        }
    };
    let of_protection = match drain.settings().method {
        CycleMethod::Wait => drain.protects(pod).then(|| {
            about(Hazard::LongWait, "its node waits for it to end, which the estimate leaves out")
        }),
        _ => pod.protected.then(|| {
            let message = "it asks not to be disrupted, but the Drain method evicts it";
            about(Hazard::ProtectedPod, message)
        }),
    };
    let of_path = pod.writes_to_host.then(|| {
        about(Hazard::HostPath, "what it has written to a hostPath volume is lost with the node")
    });
    let of_zone = volumes::check_room(pass, drain, pod)
        .err()
        .map(|waiting| about(Hazard::NoRoomInZone, &waiting.message));
    [of_budget, of_owner, of_protection, of_path, of_zone].into_iter().flatten().collect()
}
