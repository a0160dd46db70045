//! The operator's own pod. Evicted with nowhere to go, it would leave nobody to uncordon its node.

use super::node::Drain;
use crate::{
    cycle::Pass,
    model::Pod,
    placement::{Placement, Reach, Verdict},
};

/// The operator's pod, if it stays through the maintenance of its node. The kubelet starts it again.
pub(super) fn find_staying<'a>(pass: &Pass<'a>, drain: &Drain<'a>) -> Option<&'a Pod> {
    let uid = pass.settings.own_pod.as_deref().filter(|_| drain.cycle.is_in_place())?;
    let pod = pass.snapshot.pods.get(&uid.into()).filter(|it| it.node == drain.host)?;
    let mut placement = Placement::new(pass.snapshot, &pass.scratchpad, drain.node);
    let is_stuck = matches!(placement.place(pod, Reach::Any(&[])), Verdict::Nowhere(_));
    (is_stuck && !pod.is_terminating()).then_some(pod)
}
