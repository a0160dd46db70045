//! The one place where an instance is terminated.

use cyclops_api::atlassian::v1::WaitReason;

use super::{drain::Drain, traffic, volumes, work::Work};
use crate::{
    cycle::pass::{Pass, Waiting},
    record::InstanceState,
    task::{Action, CloudChange, ClusterCall, Kind, Subject},
    text,
};

pub(super) const TERMINATING: &str = "terminating the instance";

pub(super) enum Disposal {
    /// Nothing stands in the way of terminating it.
    Due,
    /// The cloud has confirmed it, and the Node has been deleted.
    Gone,
    /// It has had pods on it for too long.
    Blocked(String),
    /// The cloud has been refusing for too long.
    Refused(String),
}

/// The cloud is asked only once the instance's kubelet has fallen silent.
fn state_if_silent(pass: &mut Pass<'_>, work: &Work<'_>, instance: &str) -> Option<InstanceState> {
    if pass.seen.node_of(instance).is_some_and(|node| node.ready) {
        return None;
    }
    work.state_of(pass, instance, work.step_began()).ok()
}

/// Whether someone else is terminating the old instance.
pub(super) fn is_going_anyway(pass: &mut Pass<'_>, work: &Work<'_>) -> bool {
    let state = state_if_silent(pass, work, work.cycle.instance());
    matches!(state, Some(InstanceState::Terminating | InstanceState::Terminated))
}

/// Whether the cloud confirms that no pod can be running on the instance.
pub(super) fn is_off(pass: &mut Pass<'_>, work: &Work<'_>, instance: &str) -> bool {
    matches!(
        state_if_silent(pass, work, instance),
        Some(InstanceState::Stopped | InstanceState::Terminated)
    )
}

/// Says when a drained instance may be terminated, and deletes its Node once the cloud has
/// confirmed its end.
pub(super) fn dispose<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    drain: &Drain<'a>,
) -> Result<Disposal, Waiting> {
    let (instance, subject) = (drain.instance, work.cloud_change());
    let began = work.step_began();
    let node = pass.seen.node_of(instance);
    let is_surely_running = node.is_some_and(|node| node.ready)
        && pass.seen.calls.failure(&subject).is_none()
        && pass.seen.cloud.instance(instance).is_none_or(|read| {
            matches!(read.value.state, InstanceState::Running | InstanceState::Unlisted)
        });
    let state = if is_surely_running {
        InstanceState::Running
    } else {
        work.state_of(pass, instance, began)?
    };

    match (state, node.filter(|node| !node.deleting)) {
        (InstanceState::Terminated, None) => Ok(Disposal::Gone),
        (InstanceState::Terminated, Some(node)) => {
            let subject = Subject::Node(node.meta.name.clone());
            pass.run(
                subject.clone(),
                vec![ClusterCall::Delete { kind: Kind::Node, object: node.meta.clone() }.into()],
            );
            Err(pass.waiting_for(
                &subject,
                WaitReason::ApiServer,
                format!("deleting Node {}", node.meta.name),
            ))
        }
        (InstanceState::Terminating, _) if instance == work.cycle.instance() => {
            Err(Waiting::new(WaitReason::Termination, TERMINATING))
        }
        (InstanceState::Terminating, _) => Err(Waiting::new(
            WaitReason::Termination,
            format!("instance {instance} is shutting down"),
        )),
        (InstanceState::Running | InstanceState::Stopped | InstanceState::Unlisted, _) => {
            // A pod that tolerates the cordon may have arrived since the drain.
            let cause =
                |obstacle: &str| format!("instance {instance} could not be terminated: {obstacle}");
            match drain.run(pass).and_then(|()| drain.await_hooks(pass)) {
                Err(waiting)
                    if !waiting.is_passing()
                        && pass.has_expired(began, work.cycling_timeout(pass)) =>
                {
                    return Ok(Disposal::Blocked(cause(&waiting.message)));
                }
                drained => drained?,
            }
            if let Some(refusal) = pass.refusal(&subject, began)
                && pass.has_expired(began, pass.settings.equilibrium_limit)
            {
                return Ok(Disposal::Refused(cause(refusal)));
            }
            await_release(pass, work, drain).map(|()| Disposal::Due)
        }
    }
}

/// Waits for what still uses an empty node: load balancers, and volumes.
fn await_release<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    drain: &Drain<'a>,
) -> Result<(), Waiting> {
    let (group, began) = (work.cycle.group(), work.step_began());
    traffic::await_deregistration(pass, drain)?;
    if !group.is_empty() && pass.last_group(group)?.leaving.contains(drain.instance) {
        pass.poll_group(group, began);
        return Err(Waiting::new(
            WaitReason::LoadBalancer,
            format!("the load balancers of group {group} are still draining {}", drain.instance),
        ));
    }
    let attached = volumes::attached(pass, drain);
    if attached.is_empty() || pass.has_expired(began, pass.settings.volume_detach_limit) {
        return Ok(());
    }
    Err(Waiting::new(
        WaitReason::VolumeDetachment,
        format!("volumes are still attached: {}", text::some_of(attached, ", ")),
    ))
}

/// The calls that go just before a termination.
pub(super) fn last_checks<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    drain: &Drain<'a>,
) -> Vec<Action> {
    let attached = text::some_of(volumes::attached(pass, drain), ", ");
    let warning = (!attached.is_empty()).then(|| {
        work.announcement(
            "VolumesStillAttached",
            &format!(
                "terminating {} with {attached} attached, as --volume-detach-limit has passed",
                drain.instance
            ),
        )
    });
    let abandoned = drain.abandoned(pass);
    let undrained = (!abandoned.is_empty()).then(|| {
        let pods = text::some_of(&abandoned, ", ");
        work.announcement(
            "TerminatedUndrained",
            &format!(
                "terminating {} with {pods} on it, as the drain policy allows",
                drain.instance
            ),
        )
    });
    warning.into_iter().chain(undrained).chain(drain.confirmations(pass, &abandoned)).collect()
}

/// For an instance that is in no group.
pub(super) fn terminate<'a>(pass: &mut Pass<'a>, work: &Work<'a>, drain: &Drain<'a>) -> Waiting {
    let (subject, mut actions) = (work.cloud_change(), last_checks(pass, work, drain));
    actions.push(Action::Cloud(CloudChange::Terminate { instance: drain.instance.to_owned() }));
    pass.run(subject.clone(), actions);
    pass.waiting_for(
        &subject,
        WaitReason::Cloud,
        format!("terminating instance {}", drain.instance),
    )
}
