//! From a chosen node to a replacement that has been asked for.

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::{FailureReason, Step, WaitReason};

use super::{Progress, claims, work::Work};
use crate::{
    cycle::{
        pass::{Pass, Waiting},
        request::{Place, Targets, cycle_name, describe, place_of},
    },
    record::MemberState,
    task::{Action, CloudChange, Kind, Subject},
    time::TimeExt,
};

/// By group: the instances whose replacements are to be asked for in one call.
#[derive(Default)]
pub(super) struct Surges(BTreeMap<String, Vec<String>>);

impl Surges {
    pub(super) fn request(self, pass: &mut Pass<'_>) {
        for (group, instances) in self.0 {
            let subject = Subject::Surge(group.clone());
            pass.run(
                subject,
                vec![Action::Cloud(CloudChange::RequestReplacements { group, instances })],
            );
        }
    }
}

/// Checks a record that has no status yet, which anyone may have made, and binds it to an instance.
pub(super) fn begin<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Progress {
    let cycle = work.cycle;
    if let Some(problem) = &cycle.malformed {
        return work.fail(FailureReason::Invalid, problem);
    }
    let request = work.request.filter(|request| !request.has_ended());
    let Some(request) =
        request.filter(|request| cycle_name(request, work.node_name()) == *cycle.meta.name)
    else {
        return work.fail(
            FailureReason::Invalid,
            "no running CycleNodeRequest made this record, so it is refused",
        );
    };
    if work.is_abandoned() {
        return work
            .fail(FailureReason::Deleted, "the request was deleted before the node was touched");
    }
    if request.admitted_scope().is_none() {
        return Err(Waiting::new(WaitReason::Validation, "the request has not been accepted yet"));
    }
    let Some(targets) = Targets::of(request) else {
        return work.fail(
            FailureReason::SpecChanged,
            "the request was edited before the node was touched",
        );
    };
    let Some(node) =
        pass.seen.nodes.get(work.node_name()).filter(|node| targets.is_old_enough(node))
    else {
        work.tell("NodeReplaced", "it went by itself");
        return work.enter(Step::Done);
    };
    if !targets.contains(node) {
        return work.fail(FailureReason::Invalid, "the node is not one of the request's targets");
    }
    if !pass.hold(Kind::Cycle, &cycle.meta, &cycle.finalizers, true) {
        return Err(pass.waiting_for(
            &work.record(),
            WaitReason::ApiServer,
            "adding the finalizer",
        ));
    }

    let (group, step) = match place_of(pass, node, targets.groups())? {
        Place::Member(group) => {
            work.status.bystanders = claims::bystanders(pass, cycle, group)?;
            (group, Step::Surging)
        }
        Place::LeftOutside(group) => {
            work.status.inherited = true;
            (group, Step::Proving)
        }
        Place::Gone => ("", Step::Terminating),
        Place::Foreign => {
            return work
                .fail(FailureReason::Invalid, "its instance is in none of the request's groups");
        }
    };
    work.status.current_node = describe(node, group);
    work.status.started_timestamp = Some(pass.now.to_time());
    work.enter(step)
}

pub(super) fn surge(pass: &mut Pass<'_>, work: &mut Work<'_>, surges: &mut Surges) -> Progress {
    let (instance, name, began) = (work.cycle.instance(), work.cycle.group(), work.step_began());
    let subject = Subject::Surge(name.to_owned());
    match pass.group(name)?.state_of(instance) {
        None => {
            work.tell("DetachingNodes", &format!("group {name} has been asked for a replacement"));
            work.enter(Step::Proving)
        }
        Some(MemberState::InService) => {
            if let Some(refusal) = pass.refusal(&subject, began)
                && pass.has_expired(
                    began,
                    pass.settings.scale_up_limit.min(pass.settings.equilibrium_limit),
                )
            {
                return work.roll_back(FailureReason::ReplacementFailed, refusal);
            }
            // The mark is how a person finds the instance's group if we never come back.
            if let Some(node) = work.node.filter(|node| node.marks.owner.is_none()) {
                let subject = Subject::Node(node.meta.name.clone());
                return Err(pass.waiting_for(&subject, WaitReason::ApiServer, "marking the node"));
            }
            surges.0.entry(name.to_owned()).or_default().push(instance.to_owned());
            Err(pass.waiting_for(&subject, WaitReason::Cloud, "requesting a replacement"))
        }
        Some(MemberState::Terminating) => {
            pass.poll_group(name, began);
            Err(Waiting::new(
                WaitReason::Termination,
                format!("group {name} is terminating the instance itself"),
            ))
        }
        Some(MemberState::Launching | MemberState::SetAside) => {
            let problem = format!("instance {instance} is not in service in group {name}");
            if pass.has_expired(began, pass.settings.equilibrium_limit) {
                return work.roll_back(FailureReason::Blocked, problem);
            }
            pass.poll_group(name, began);
            Err(Waiting::new(WaitReason::Cloud, problem))
        }
    }
}
