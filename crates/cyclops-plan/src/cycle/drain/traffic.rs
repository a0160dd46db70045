//! Leaving the load balancers is a disruption of its own, which no budget sees.

use cyclops_api::atlassian::v1::WaitReason;

use super::node::Drain;
use crate::{
    cycle::{Check, Pass, Waiting, balancing::Departure},
    model::{Cycle, Marking, Pod},
    task::Subject,
};

/// Keeps the node in its load balancers while it has the last reachable pod of a workload that
/// another drain is moving. A pod on an excluded node is Ready, but gets no traffic from outside.
pub(crate) fn check_other_endpoints<'a>(pass: &Pass<'a>, drain: &Drain<'a>) -> Check {
    let others = || {
        pass.cycles
            .iter()
            .filter(|other| other.meta.uid != drain.cycle.meta.uid && !other.is_undoing())
    };
    let may_be_starting = |other: &Cycle| {
        (other.meaning().marks == Marking::PreDrain || other.awaits_cordon())
            && pass.is_busy(&Subject::Cycle(other.meta.name.clone()))
    };
    let is_leaving = |node: &str| {
        others().any(|other| {
            other.spec.node_name == node
                && (other.drain_began_at().is_some() || may_be_starting(other))
        })
    };
    for pod in drain.pods(pass).filter(|pod| pod.must_leave() && pod.is_available()) {
        let Some(owner) = &pod.owner else { continue };
        let elsewhere =
            || pass.snapshot.pods_of(&owner.uid).filter(|sibling| sibling.node != pod.node);
        let is_leaving_too = |sibling: &Pod| sibling.node.as_deref().is_some_and(is_leaving);
        let is_moving = elsewhere().any(is_leaving_too)
            || others()
                .flat_map(|other| other.moved())
                .any(|workload| *workload.uid == *owner.uid && workload.ready > 1);
        if is_moving
            && !elsewhere().any(|sibling| sibling.is_available() && !is_leaving_too(sibling))
        {
            let workload = format!("{} {}/{}", owner.kind, pod.namespace, owner.name);
            let message =
                format!("the node has the last pod of {workload} that load balancers can reach");
            return Err(Waiting::new(WaitReason::LoadBalancer, message));
        }
    }
    Ok(())
}

impl<'a> Drain<'a> {
    pub(crate) fn departure(&self) -> Departure<'a> {
        // A surplus that joined only as it left its group has had no drain, and is excluded all the same.
        let withdrawn = self.cycle.withdrawn().filter(|it| *it == self.instance);
        let began = self.began.or(withdrawn.and(self.cycle.last_step_began()));
        Departure { cycle: self.cycle, instance: self.instance, node: self.node, began }
    }
}
