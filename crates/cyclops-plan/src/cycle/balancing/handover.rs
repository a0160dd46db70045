//! A replacement's way into the load balancers, and the old instance's way out.

use std::time::Duration;

use cyclops_api::{
    GoDuration,
    atlassian::v1::{CycleSettings, WaitReason},
};

use super::balancer::{self, Balancer, RECENT, key_of, polled};
use crate::{
    Settings, Timestamp,
    cycle::{Check, Pass, Waiting},
    inquiry::TargetState::{Draining, Healthy, Registering},
    model::{Cycle, Node, Pod},
    task::Subject,
    text,
    time::TimeExt,
};

/// AWS drains a deregistered target for an hour at the most.
const LONGEST_DRAINING: Duration = Duration::from_mins(65);

/// The delay that the request or the operator's flags set. It replaces all waits for a node to leave.
pub(crate) fn set_delay(own: &CycleSettings, settings: &Settings) -> Option<Duration> {
    own.load_balancer_delay.as_ref().and_then(GoDuration::to_std).or(settings.load_balancer_delay)
}

/// The time that a node is given to join or to leave a load balancer whose targets cannot be read.
pub(crate) fn waiting_time(own: &CycleSettings, settings: &Settings) -> Duration {
    set_delay(own, settings).unwrap_or(settings.unread_load_balancer_delay)
}

/// The target groups in which a replacement must be healthy, since the node is. One whose health
/// follows the node's pods is left out: the replacement has none of those before the drain.
pub(crate) fn healthy_in(pass: &mut Pass<'_>, group: &str, node: &Node) -> Check<Vec<String>> {
    let balancers = balancer::read(pass, group, RECENT)?;
    let demanded = balancers.iter().filter(|it| is_demanded(pass, it, node));
    Ok(demanded.map(|it| it.id.to_owned()).collect())
}

fn is_demanded(pass: &Pass<'_>, balancer: &Balancer<'_>, old: &Node) -> bool {
    balancer.is_healthy(&old.provider_id) && !balancer.follows_moving_pod(pass.snapshot, old)
}

/// The inner error names a target group in which the old node is or was healthy, and a new one is not.
/// Its reason is `LoadBalancer` if that is no fault of the new node, which nobody has registered.
pub(crate) fn check_registered(pass: &mut Pass<'_>, cycle: &Cycle, new: &[&Node]) -> Check<Check> {
    let old = pass.snapshot.node_of(cycle.instance());
    let recorded = cycle.profile().map_or(&[][..], |profile| &profile.target_groups);
    let is_ours = |key: &str| {
        key == key_of(cycle.instance()) || new.iter().any(|it| key_of(&it.provider_id) == key)
    };
    for balancer in balancer::read(pass, cycle.group(), RECENT)? {
        // Where all other targets fail too, the application is down, and that says nothing of a node.
        let is_up = balancer.targets.is_ok_and(|all| {
            all.values().any(|it| it.state == Healthy) || all.keys().all(|key| is_ours(key))
        });
        let is_demanded = recorded.iter().any(|id| id == balancer.id)
            || old.is_some_and(|old| is_demanded(pass, &balancer, old));
        let lacking = new.iter().find(|node| !balancer.is_healthy(&node.provider_id));
        let Some(node) = lacking.filter(|_| is_up && is_demanded) else { continue };
        let (name, since) =
            (&node.meta.name, node.meta.created.max(cycle.surged_at().unwrap_or_default()));
        let is_left_out = !balancer.is_attached && balancer.target(&node.provider_id).is_none();
        let delay = set_delay(&cycle.spec.cycle_settings, pass.settings).filter(|_| is_left_out);
        if delay.is_some_and(|delay| pass.set_timer(since.plus(delay)).has_fired()) {
            continue;
        }
        balancer::read(pass, cycle.group(), polled(since, pass.now)).ok();
        return Ok(Err(if is_left_out {
            let message = format!(
                "replacement {name} has not been registered in {balancer}, which may select nodes \
                 by their labels or zones"
            );
            Waiting::new(WaitReason::LoadBalancer, message)
        } else {
            let message = format!("replacement {name} is not a healthy target of {balancer}");
            Waiting::new(WaitReason::Replacement, message)
        }));
    }
    Ok(Ok(()))
}

/// An instance on its way out of the load balancers.
pub(crate) struct Departure<'a> {
    pub(crate) cycle: &'a Cycle,
    pub(crate) instance: &'a str,
    pub(crate) node: Option<&'a Node>,
    /// When the step began that excludes its Node.
    pub(crate) began: Option<Timestamp>,
}

impl Departure<'_> {
    /// The label may have gone on later than the step began.
    fn excluded_at(&self, pass: &Pass<'_>) -> Option<Timestamp> {
        let labelled = pass.snapshot.calls.ended(&Subject::Node(self.node?.meta.name.clone()));
        Some(self.began?.max(labelled.unwrap_or_default()))
    }

    /// When the instance began to leave. A member stays in its group's own load balancers until the
    /// group terminates it, and then the group waits for them.
    fn left_at(&self, pass: &Pass<'_>, balancer: &Balancer<'_>) -> Option<Timestamp> {
        if !balancer.is_attached {
            return self.excluded_at(pass);
        }
        if self.instance == self.cycle.instance() {
            self.cycle.surged_at().filter(|_| self.cycle.detaches())
        } else {
            self.cycle.last_step_began().filter(|_| self.cycle.withdrawn() == Some(self.instance))
        }
    }

    fn is_ready(&self) -> bool {
        self.node.is_some_and(|node| node.ready)
    }

    /// The load balancers that the instance is leaving, unless a set delay stands for them all.
    fn read<'a>(&self, pass: &mut Pass<'a>) -> Check<Vec<(Balancer<'a>, Timestamp)>> {
        // In place there is no cloud to ask.
        if self.cycle.is_in_place()
            || set_delay(&self.cycle.spec.cycle_settings, pass.settings).is_some()
        {
            return Ok(Vec::new());
        }
        let since = self.began.or(self.cycle.last_step_began()).unwrap_or_default();
        let balancers = balancer::read(pass, self.cycle.group(), polled(since, pass.now))?;
        Ok(balancers
            .into_iter()
            .filter_map(|it| self.left_at(pass, &it).map(|at| (it, at)))
            .collect())
    }

    /// Waits while the load balancer may have requests on the instance.
    fn check_gone(&self, pass: &mut Pass<'_>, balancer: &Balancer<'_>, left: Timestamp) -> Check {
        let delay = pass.settings.unread_load_balancer_delay;
        let message = match (balancer.targets, balancer.target(self.instance).map(|it| it.state)) {
            (Ok(_), Some(Healthy)) => format!("{balancer} has not begun to drain the node"),
            _ if !self.is_ready() => return Ok(()),
            (Ok(_), Some(Draining | Registering)) => format!("{balancer} is draining the node"),
            (Err(cause), _) if !pass.set_timer(left.plus(delay)).has_fired() => format!(
                "{balancer} gets {} to stop sending traffic, since its targets cannot be read: {cause}",
                text::span(delay)
            ),
            _ => return Ok(()),
        };
        Err(Waiting::new(WaitReason::LoadBalancer, message))
    }
}

/// Waits for what may never happen: for whoever registered the instance to deregister it.
pub(crate) fn check_deregistered(pass: &mut Pass<'_>, departure: &Departure<'_>) -> Check {
    let balancers = departure.read(pass)?;
    let now = pass.now;
    let mut sending = balancers.iter().filter(|(it, left)| {
        it.is_healthy(departure.instance) || now >= left.plus(LONGEST_DRAINING)
    });
    sending.try_for_each(|(balancer, left)| departure.check_gone(pass, balancer, *left))
}

/// Waits until no load balancer has a request on the instance.
pub(crate) fn check_drained(pass: &mut Pass<'_>, departure: &Departure<'_>) -> Check {
    let delay = set_delay(&departure.cycle.spec.cycle_settings, pass.settings);
    let excluded = departure.excluded_at(pass).filter(|_| departure.is_ready());
    if let Some((delay, excluded)) = delay.zip(excluded)
        && !pass.set_timer(excluded.plus(delay)).has_fired()
    {
        let message = format!("load balancers get {} to stop sending traffic", text::span(delay));
        return Err(Waiting::new(WaitReason::LoadBalancer, message));
    }
    let balancers = departure.read(pass)?;
    balancers.iter().try_for_each(|(balancer, left)| departure.check_gone(pass, balancer, *left))
}

/// Keeps a pod that answers a load balancer on its node until that has drained the node. An only pod
/// goes at once: its traffic has nowhere to go until it runs again.
pub(crate) fn check_pod(pass: &mut Pass<'_>, departure: &Departure<'_>, pod: &Pod) -> Check {
    let snapshot = pass.snapshot;
    let mut local = snapshot.exposures().filter_map(|it| it.local.as_ref());
    let may_answer =
        !pod.constraints.host_ports.is_empty() || local.any(|it| it.are_served_by(pod));
    let mut siblings = pod.owner.iter().flat_map(|owner| snapshot.pods_of(&owner.uid));
    if !may_answer || !pod.ready || !siblings.any(|it| it.node != pod.node && it.is_available()) {
        return Ok(());
    }
    let balancers = departure.read(pass)?;
    let mut answered =
        balancers.iter().filter(|(it, _)| it.needs_pod(snapshot, departure.instance, pod));
    let outcome = answered.try_for_each(|(it, left)| departure.check_gone(pass, it, *left));
    outcome.map_err(|it| Waiting::new(it.reason, format!("pod {pod} stays while {}", it.message)))
}
