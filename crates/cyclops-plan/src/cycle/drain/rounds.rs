//! In which order, and when, a node's pods leave.

use std::time::Duration;

use cyclops_api::atlassian::v1::WaitReason;

use super::{eviction, node::Drain, own_pod, policy, returning, room::Room};
use crate::{
    Timestamp,
    cycle::{Check, Pass, Waiting, balancing},
    model::{Pod, PodPhase},
    task::Subject,
    text,
    time::TimeExt,
};

/// The scheduler may still bind a pod that it placed just before it saw the cordon.
pub(crate) const CORDON_TAKES_HOLD: Duration = Duration::from_secs(1);

/// A pod that is created this long after a drain began was placed in spite of the cordon.
const RETURNS_AFTER: Duration = Duration::from_secs(3);

/// How long into a drain critical pods wait for ordinary ones that do not move.
const ORDER_YIELDS_AFTER: Duration = Duration::from_secs(10);

/// Evicts what can be evicted now. `Ok` means that the node is empty.
pub(crate) fn evict_pods<'a>(pass: &mut Pass<'a>, drain: &Drain<'a>) -> Check {
    drain.ask_grant(pass)?;
    drain.check_closed(pass)?;
    drain.check_mark(pass, |node| node.is_excluded, "taking out of load balancers")?;
    let (now, instance) = (pass.now, drain.instance);
    // An instance with no Node may have had one, under a name that we never learnt.
    if drain.node.is_none()
        && (!drain.is_of_old_node() || drain.cycle.is_of_unjoined())
        && let Some(pod) = pass.snapshot.orphaned_pods().find(|pod| pod.holds_node(false, now))
    {
        let message = format!("pod {pod} has lost its Node, and may be running on {instance}");
        return Err(Waiting::new(WaitReason::PodShutdown, message));
    }
    let (abandoned, left) =
        (policy::find_abandoned(pass, drain), returning::find_left(pass, drain));
    let own = own_pod::find_staying(pass, drain);
    let is_excused =
        |pod: &Pod| abandoned.iter().chain(&left).chain(&own).any(|it| it.meta.uid == pod.meta.uid);
    let (pods, critical) =
        next_round(drain.pods(pass).filter(|pod| !is_excused(pod)), drain.is_reachable(), now);
    let is_idle = pods.is_empty() && left.is_empty();
    let (scratchpad, twin) =
        (pass.scratchpad.clone(), (!is_idle).then(|| drain.expected_node(pass)).flatten());
    let room = &mut Room::new(&scratchpad, twin.as_ref());
    if pods.is_empty() {
        returning::check_spared(pass, &left)?;
        for pod in left.iter().filter(|pod| !pod.is_terminating()) {
            room.check_pod(pass, drain, pod)?;
        }
        let cordon = drain.node.map(|node| Subject::Node(node.meta.name.clone()));
        let fresh =
            cordon.filter(|it| !pass.effects.set_cooldown(it, CORDON_TAKES_HOLD).has_fired());
        return fresh
            .map_or(Ok(()), |it| Err(pass.waiting_for_api(&it, "letting the cordon take hold")));
    }

    let outcomes: Vec<_> = pods.iter().map(|pod| remove(pass, drain, room, pod)).collect();
    // What holds the ordinary pods may be waiting for a critical one to leave.
    let began = drain.began.unwrap_or(Timestamp::MIN);
    if !critical.is_empty()
        && pods.iter().zip(&outcomes).all(|(pod, outcome)| is_stuck(pod, outcome, now))
        && pass.set_timer(began.plus(ORDER_YIELDS_AFTER)).has_fired()
    {
        for pod in critical {
            remove(pass, drain, room, pod).ok();
        }
    }
    // The first pod that is held by more than routine is named.
    let held = outcomes.into_iter().filter_map(Result::err);
    held.min_by_key(|waiting| waiting.is_routine).map_or(Ok(()), Err)?;
    let doing = if drain.is_reachable() {
        "pods are shutting down"
    } else {
        "the node is not Ready, so its pods get their whole grace periods"
    };
    let message = format!("{doing}: {}", text::some_of(pods, ", "));
    Err(Waiting { is_routine: true, ..Waiting::new(WaitReason::PodShutdown, message) })
}

/// The pods that go next, and the critical ones that wait for them. The order of `drain-order` is
/// the user's, and holds whatever comes.
fn next_round<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    is_reachable: bool,
    now: Timestamp,
) -> (Vec<&'a Pod>, Vec<&'a Pod>) {
    let pods: Vec<_> = pods.filter(|pod| pod.holds_node(is_reachable, now)).collect();
    let first = pods.iter().map(|pod| (pod.drain_order, pod.critical)).min().unwrap_or_default();
    let due = pods.into_iter().filter(|pod| pod.drain_order == first.0);
    due.partition(|pod| pod.critical == first.1)
}

/// Whether the pod is held by something that the drain cannot expect to end by itself.
fn is_stuck(pod: &Pod, outcome: &Check, now: Timestamp) -> bool {
    use WaitReason::{ApiServer, Cloud, LoadBalancer, StandIn};
    match outcome {
        Ok(()) => pod.deletion_deadline.is_some_and(|deadline| now >= deadline),
        Err(waiting) => {
            !waiting.is_routine
                && !matches!(waiting.reason, ApiServer | Cloud | LoadBalancer | StandIn)
        }
    }
}

/// When a pod that came after the drain began is evicted, and whether it came in spite of the cordon.
/// Each time such a pod returns it is left for longer, rather than being evicted without pause.
fn latecomer(pod: &Pod, began: Option<Timestamp>) -> Option<(Timestamp, bool)> {
    // Creation times have whole seconds.
    let late_by =
        pod.meta.created().elapsed_since(began.filter(|it| pod.meta.created() >= it.to_time().0)?);
    Some((pod.meta.created().plus(late_by.max(CORDON_TAKES_HOLD * 2)), late_by >= RETURNS_AFTER))
}

fn remove<'r, 'a: 'r>(
    pass: &mut Pass<'a>,
    drain: &Drain<'a>,
    room: &mut Room<'r>,
    pod: &'a Pod,
) -> Check {
    if let Some(deadline) = pod.deletion_deadline {
        eviction::strip_remaining_labels(pass, drain, pod);
        if pod.phase == PodPhase::Finished {
            pass.set_timer(pod.holds_node_until(drain.is_reachable()));
        }
        let (true, Some(finalizer)) = (pass.set_timer(deadline).has_fired(), &pod.finalizer) else {
            return Ok(());
        };
        let message = format!("pod {pod} is held by the finalizer {finalizer}");
        return Err(Waiting::new(WaitReason::PodFinalizer, message));
    }
    if let Some(cause) = &pod.unreadable {
        let message = format!("pod {pod} cannot be read, and so is not evicted: {cause}");
        return Err(Waiting::new(WaitReason::Unreadable, message));
    }
    if pod.is_of_maintenance(pass.settings) {
        let message = format!("pod {pod} is of a maintenance Job, and is left to finish");
        return Err(Waiting::new(WaitReason::ProtectedPod, message));
    }
    let (due, has_returned) = latecomer(pod, drain.began).unwrap_or((Timestamp::MIN, false));
    if pass.set_timer(due).has_fired() {
        balancing::check_pod(pass, &drain.departure(), pod)?;
        eviction::evict(pass, drain, room, pod)?;
    }
    if !has_returned {
        return Ok(());
    }
    let message = format!(
        "pods keep coming back to the cordoned node, now {pod}: they tolerate the cordon or name the \
         node"
    );
    Err(Waiting::new(WaitReason::ReturningPod, message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Meta;
    use crate::model::Residence;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    fn pod(name: &str) -> Pod {
        let mut pod = Pod::default();
        (pod.meta.name, pod.phase) = (name.into(), PodPhase::Running);
        match name {
            "early" => pod.drain_order = -1,
            "late" => pod.drain_order = 1,
            "critical" => pod.critical = true,
            "daemon" => pod.residence = Residence::Daemon,
            "finished" => pod.phase = PodPhase::Finished,
            "stopping" => pod.deletion_deadline = Some(at(110)),
            "overdue" => pod.deletion_deadline = Some(at(90)),
            _ => {}
        }
        pod
    }

    #[test]
    fn pods_leave_in_rounds_and_only_a_kubelet_or_time_ends_one() {
        for (on_node, is_reachable, expected) in [
            ("web api daemon finished", true, "web api"),
            ("late critical web early", true, "early"),
            ("late critical web", true, "web"),
            ("late critical", true, "critical"),
            ("critical overdue", true, "overdue"),
            ("critical overdue", false, "critical"),
            ("critical stopping", false, "stopping"),
            ("daemon finished", true, ""),
        ] {
            let pods: Vec<_> = on_node.split(' ').map(pod).collect();
            let (round, _) = next_round(pods.iter(), is_reachable, at(100));
            let names: Vec<_> = round.iter().map(|pod| pod.meta.name.to_string()).collect();
            assert_eq!(names.join(" "), expected, "{on_node}");
        }
    }

    #[test]
    fn a_pod_that_comes_back_is_left_for_as_long_again() {
        for (created, expected) in [
            (99, None),
            (100, Some((102, false))),
            (103, Some((106, true))),
            (160, Some((220, true))),
        ] {
            let mut pod = pod("web");
            pod.meta = Meta { created: at(created), ..Meta::default() }.into();
            assert_eq!(
                latecomer(&pod, Some(at(100))),
                expected.map(|(due, is_back)| (at(due), is_back))
            );
        }
    }
}
