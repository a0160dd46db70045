//! The steps from a replacement that has been asked for to an instance that is gone.

use cyclops_api::atlassian::v1::{FailureReason, Step, WaitReason};

use super::{
    Progress,
    claims::{self, Claims},
    drain::Drain,
    proof::{self, Rigour},
    recovery, terminate,
    work::Work,
};
use crate::{
    cycle::{
        pass::{Pass, Waiting},
        request::Targets,
    },
    record::{Group, MemberState},
    task::{Action, ClusterCall},
    text,
    time::TimeExt,
};

pub(super) fn prove<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    let (surged, limit) = (work.step_began(), pass.settings.scale_up_limit);
    let group = pass.group(work.cycle.group())?;
    if claims.update(pass, work, group) {
        return Ok(());
    }
    let guard = match stand_in(pass, work, group, Rigour::Full) {
        Ok(guard) => guard,
        Err(waiting) if pass.has_expired(surged, limit) => {
            let cause = format!(
                "no replacement was ready within {}: {}",
                text::span(limit),
                waiting.message
            );
            return work.roll_back(FailureReason::ReplacementFailed, cause);
        }
        Err(waiting) => return Err(waiting),
    };
    if !pass.has_come(surged.plus(pass.settings.scale_up_wait)) {
        let message = format!(
            "the replacement is ready, and --cnr-scale-up-wait is {}",
            text::span(pass.settings.scale_up_wait)
        );
        return Err(Waiting::new(WaitReason::Replacement, message));
    }
    work.guards.extend(guard);
    work.status.timeout_timestamp = Some(pass.now.plus(work.cycling_timeout(pass)).to_time());
    work.tell("ScalingUpCompleted", "its replacement is ready");
    work.tell("CordoningNodes", "cordoning it");
    work.enter(Step::Cordoning)
}

pub(super) fn cordon<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    while_covered(pass, work, claims, Rigour::Full, |pass, work| {
        Drain::of_old_node(pass, work).await_closure(pass)?;
        work.status.displaced = recovery::workloads_on(pass, work);
        work.tell("DrainingPods", "evicting its pods");
        work.enter(Step::Draining)
    })
}

pub(super) fn drain<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
) -> Progress {
    while_covered(pass, work, claims, Rigour::Standing, |pass, work| {
        Drain::of_old_node(pass, work).run(pass)?;
        work.tell("TerminatingNode", "it is empty, so its instance is terminated");
        work.enter(Step::Terminating)
    })
}

pub(super) fn terminate<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let drain = Drain::of_old_node(pass, work);
    match terminate::dispose(pass, work, &drain)? {
        terminate::Disposal::Gone => work.enter(Step::Recovering),
        terminate::Disposal::Blocked(cause) => work.roll_back(FailureReason::Blocked, cause),
        terminate::Disposal::Refused(cause) => {
            work.roll_back(FailureReason::TerminationRefused, cause)
        }
    }
}

/// Runs a step that takes capacity away, but only for as long as a replacement stands.
fn while_covered<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    claims: &mut Claims<'a>,
    rigour: Rigour,
    step: impl FnOnce(&mut Pass<'a>, &mut Work<'a>) -> Progress,
) -> Progress {
    let name = work.cycle.group();
    let group = pass.last_group(name)?;
    let progress = if stand_in(pass, work, group, rigour).is_ok() {
        step(pass, work)
    } else {
        let group = pass.group(name)?;
        if claims.update(pass, work, group) {
            return Ok(());
        }
        stand_in(pass, work, group, rigour).and_then(|_| step(pass, work))
    };
    let limit = work.cycling_timeout(pass);
    let cordoned = work.cycle.began(&Step::Cordoning).unwrap_or(work.step_began());
    match progress {
        Err(waiting) if !waiting.is_passing() && pass.has_expired(cordoned, limit) => {
            let lost_its_replacement = waiting.reason == WaitReason::Replacement;
            work.roll_back(
                if lost_its_replacement {
                    FailureReason::ReplacementFailed
                } else {
                    FailureReason::Blocked
                },
                format!("the node was not empty within {}: {}", text::span(limit), waiting.message),
            )
        }
        progress => progress,
    }
}

/// Checks that capacity stands in for the node, and returns the call that would confirm it.
fn stand_in(
    pass: &mut Pass<'_>,
    work: &Work<'_>,
    group: &Group,
    rigour: Rigour,
) -> Result<Option<Action>, Waiting> {
    look_for_arrivals(pass, work, group);
    if work.status.inherited {
        return proof::of_whole_group(pass, work, group, rigour).map(|()| None);
    }
    let Some(instance) = claims::claimed(work.cycle) else {
        return Err(Waiting::new(WaitReason::Replacement, proof::NONE_HAS_JOINED));
    };
    let node = proof::of_instance(pass.seen, work, group, instance, rigour)?;
    Ok(Some(ClusterCall::ConfirmUsable { node: node.meta.clone() }.into()))
}

/// A node that joins is the sign that the group has changed, which saves polling it meanwhile.
fn look_for_arrivals(pass: &mut Pass<'_>, work: &Work<'_>, group: &Group) {
    let (seen, targets) = (pass.seen, work.request.and_then(Targets::of));
    let is_ours = |instance: &str| match claims::claimed(work.cycle) {
        Some(claimed) => claimed == instance,
        None => seen
            .node_of(instance)
            .is_some_and(|node| targets.is_none_or(|targets| targets.selects(node))),
    };
    let unexplained = seen.arrivals.iter().filter(|(instance, _)| {
        let is_known = group.state_of(instance) == Some(MemberState::InService);
        !is_known && is_ours(instance)
    });
    if let Some(arrived) = unexplained.map(|(_, arrived)| *arrived).max() {
        pass.poll_group(work.cycle.group(), arrived);
    }
}
