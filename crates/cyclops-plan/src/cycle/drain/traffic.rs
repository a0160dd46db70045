//! Leaving the load balancers is a disruption of its own, which no budget sees.

use cyclops_api::atlassian::v1::WaitReason;

use super::node::Drain;
use crate::{
    cycle::{Check, Pass, Waiting},
    model::{Cycle, Marking, Pod},
    task::Subject,
    time::TimeExt,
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

/// Load balancers take a while to stop sending traffic, and do not say when they have.
pub(crate) fn check_deregistration(pass: &mut Pass<'_>, drain: &Drain<'_>) -> Check {
    let delay =
        drain.settings().load_balancer_delay.as_ref().and_then(cyclops_api::GoDuration::to_std);
    let delay = delay.unwrap_or(pass.settings.load_balancer_delay);
    let (Some(node), Some(began)) = (drain.node.filter(|node| node.ready), drain.began) else {
        return Ok(());
    };
    // The label may have gone on later than the step began.
    let labelled = pass.snapshot.calls.ended(&Subject::Node(node.meta.name.clone()));
    let labelled = labelled.map_or(began, |labelled| labelled.max(began));
    if pass.set_timer(labelled.plus(delay)).has_fired() {
        return Ok(());
    }
    let message =
        format!("load balancers get {} to stop sending traffic", crate::text::span(delay));
    Err(Waiting::new(WaitReason::LoadBalancer, message))
}
