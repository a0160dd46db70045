//! From a chosen node to a replacement that has been asked for.

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::{
    FailureReason, GroupChange, GroupChangeKind, Step, SurgeStrategy, WaitReason,
};

use super::{Progress, asking, claims, drain::Drain, forward, ledger, proof, unjoined, work::Work};
use crate::{
    Timestamp,
    cycle::{
        hand_over, hold,
        pass::{Pass, Waiting},
        places, probe,
        request::{Place, Targets, describe, is_named_for, place_of},
    },
    record::{Group, MemberState, Node, Request, Stage},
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
    let request = work.request.filter(|request| is_named_for(cycle, request));
    if let Some(request) = request
        && let Some(target) = hand_over::unterminated(pass, request, work.node_name())?
    {
        await_finalizer(pass, work)?;
        (work.status.current_node, work.status.inherited) = (target.clone(), true);
        return work.enter(Step::Terminating);
    }
    if request.is_some_and(|request| request.has_ended() && request.was_begun_by_go()) {
        return work.fail(
            FailureReason::FailedBeforeHandOver,
            "its request had ended, so the node is left as it is",
        );
    }
    let Some(request) = request.filter(|request| !request.has_ended()) else {
        return work.fail(
            FailureReason::Invalid,
            "no running CycleNodeRequest made this record, so it is refused",
        );
    };
    if let Some((reason, cause)) = work.called_off() {
        return work.fail(reason, format!("{cause} before the node was touched"));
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
    if let Some((_, instance)) = targets.unjoined().find(|(name, _)| name == work.node_name()) {
        hold::await_end(pass, Some(request))?;
        await_finalizer(pass, work)?;
        return unjoined::begin(pass, work, targets.groups(), instance);
    }
    let Some(node) =
        pass.seen.nodes.get(work.node_name()).filter(|node| targets.is_old_enough(node))
    else {
        work.tell("NodeReplaced", "it went by itself");
        return work.enter(Step::Done);
    };
    if !targets.contains(node) {
        return work.fail(FailureReason::Invalid, "the node is not one of the request's targets");
    }
    hold::await_end(pass, Some(request))?;
    await_finalizer(pass, work)?;

    let place = place_of(pass, request, node, targets.groups())?;
    match place {
        Place::Member(_) if work.settings().wait_before_surge => {}
        Place::Member(_) => places::await_place(pass, cycle, work.first_stage())?,
        Place::LeftOutside(_) => places::await_place(pass, cycle, Stage::Surging)?,
        _ => {}
    }
    bind(pass, work, request, node, place)
}

/// Records which instance is to go, and takes its first step.
fn bind<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    request: &Request,
    node: &Node,
    place: Place<'_>,
) -> Progress {
    let (cycle, mut profile) = (work.cycle, proof::profile(pass.seen, node));
    let name = match place {
        Place::Member(name) | Place::LeftOutside(name) => name,
        Place::Gone | Place::Reserve => "",
        Place::Foreign => {
            return work
                .fail(FailureReason::Invalid, "its instance is in none of the request's groups");
        }
    };
    if let Place::Member(name) = place {
        let group = pass.group(name)?;
        if let Some(problem) = ledger::at_minimum(work, name, group, &node.provider_id) {
            return work.fail(FailureReason::Blocked, problem);
        }
        profile.weight = Some(group.weight_of(&node.provider_id)).filter(|weight| *weight != 1);
        profile.protected_from_scale_in =
            group.members.get(&*node.provider_id).is_some_and(|member| member.is_protected);
        work.status.bystanders = claims::bystanders(pass, cycle, group);
    }
    work.status.profile = Some(profile);
    work.status.current_node = describe(node, name);
    // The triggers that the Go manager recorded are not sent again.
    if let Some(sent) =
        request.status.pre_termination_checks.get(&probe::key_of(&work.status.current_node))
    {
        work.status.pre_termination_checks.clone_from(&sent.checks);
    }
    work.status.started_timestamp.get_or_insert(pass.now.to_time());
    work.status.inherited = matches!(place, Place::LeftOutside(_));
    match place {
        Place::Member(_) if work.settings().wait_before_surge => {
            asking::then(pass, work, |_, work| work.enter(Step::Waiting))
        }
        Place::Member(_) if work.is_unsurged() => {
            asking::then(pass, work, |pass, work| forward::begin_cordon(pass, work))
        }
        Place::Member(_) => work.enter(Step::Surging),
        Place::LeftOutside(_) => work.enter(Step::Proving),
        Place::Gone => work.enter(Step::Terminating),
        Place::Reserve | Place::Foreign => {
            work.warn("WarmPool", "its instance is in a warm pool, and is left as it is");
            work.enter(Step::Done)
        }
    }
}

fn await_finalizer(pass: &mut Pass<'_>, work: &Work<'_>) -> Result<(), Waiting> {
    if pass.hold(Kind::Cycle, &work.cycle.meta, &work.cycle.finalizers, true) {
        return Ok(());
    }
    Err(pass.waiting_for(&work.record(), WaitReason::ApiServer, "adding the finalizer"))
}

pub(super) fn surge<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>, surges: &mut Surges) -> Progress {
    let (cycle, began) = (work.cycle, work.step_began());
    let (instance, name) = (cycle.instance(), cycle.group());
    if let Some(change) = cycle.pending_change() {
        let group = ledger::read_group(pass, work)?;
        return ledger::follow(pass, work, group, change, Vec::new());
    }
    // After a restart, a read may be from before our own resize.
    let group = if cycle.size_offset() > 0 {
        pass.settled_group(name, Timestamp::MIN)?
    } else {
        pass.group(name)?
    };
    let (reason, problem) = match (group.state_of(instance), &group.obstacle) {
        (state, _) if state.is_none() || cycle.size_offset() > 0 => {
            // A change that has been made, and not yet booked, would be taken for the owners'.
            let others = || pass.cycles.iter().filter(|other| other.group() == name);
            if others().any(|other| other.pending_change().is_some()) {
                let message = "the group is being resized for another node";
                return Err(Waiting::new(WaitReason::Cloud, message).briefly());
            }
            work.status.profile.get_or_insert_default().group_size =
                Some(group.size - others().map(|other| other.size_offset()).sum::<i64>());
            work.tell("DetachingNodes", &format!("group {name} has been asked for a replacement"));
            return work.enter(Step::Proving);
        }
        (Some(MemberState::InService), None) => return ask(pass, work, group, surges),
        (Some(MemberState::Terminating), _) => {
            pass.poll_group(name, began);
            return Err(Waiting::new(
                WaitReason::Termination,
                format!("group {name} is terminating the instance itself"),
            ));
        }
        (Some(MemberState::InService), Some(obstacle)) => {
            (FailureReason::ReplacementFailed, format!("in group {name}, {obstacle}"))
        }
        _ => (
            FailureReason::Blocked,
            format!("instance {instance} is not in service in group {name}"),
        ),
    };
    bear_with(pass, work, reason, problem)
}

/// For a state of the group that its owners may yet change.
fn bear_with(
    pass: &mut Pass<'_>,
    work: &mut Work<'_>,
    reason: FailureReason,
    problem: String,
) -> Progress {
    if pass.has_expired(work.step_began(), pass.settings.equilibrium_limit) {
        return work.roll_back(reason, problem);
    }
    pass.poll_group(work.cycle.group(), work.step_began());
    Err(Waiting::new(WaitReason::Cloud, problem))
}

fn ask<'a>(
    pass: &mut Pass<'a>,
    work: &mut Work<'a>,
    group: &'a Group,
    surges: &mut Surges,
) -> Progress {
    let (name, began) = (work.cycle.group(), work.step_began());
    // A replacement would only idle beside a node that may not go.
    match Drain::of_old_node(pass, work).await_data(pass) {
        Err(waiting) if pass.has_expired(began, work.cycling_timeout(pass)) => {
            return work.roll_back(FailureReason::Blocked, waiting.message);
        }
        free => free?,
    }
    if work.settings().strategy() == SurgeStrategy::Resize {
        return grow(pass, work, group);
    }

    let subject = Subject::Surge(name.to_owned());
    if let Some(refusal) = pass.refusal(&subject, began)
        && pass
            .has_expired(began, pass.settings.scale_up_limit.min(pass.settings.equilibrium_limit))
    {
        return work.roll_back(FailureReason::ReplacementFailed, refusal);
    }
    // The mark is how a person finds the instance's group if we never come back.
    if let Some(node) = work.node.filter(|node| node.marks.group.as_deref() != Some(name)) {
        return Err(pass.waiting_for(
            &Subject::Node(node.meta.name.clone()),
            WaitReason::ApiServer,
            "marking the node",
        ));
    }
    surges.0.entry(name.to_owned()).or_default().push(work.cycle.instance().to_owned());
    Err(pass.waiting_for(&subject, WaitReason::Cloud, "requesting a replacement"))
}

fn grow<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>, group: &'a Group) -> Progress {
    let (cycle, name) = (work.cycle, work.cycle.group());
    if let Some(refusal) = cycle.refusal_of(&GroupChangeKind::Resize) {
        return work.roll_back(FailureReason::ReplacementFailed, refusal);
    }
    if group.size + cycle.weight() > group.max_size {
        let problem = format!("group {name} is at its maximum size of {}", group.max_size);
        // Another node is about to give its room back.
        if pass.cycles.iter().any(|other| {
            other.group() == name
                && !other.has_ended()
                && (other.size_offset() > 0 || other.pending_change().is_some())
        }) {
            return Err(Waiting::new(WaitReason::Cloud, problem));
        }
        return bear_with(
            pass,
            work,
            FailureReason::ReplacementFailed,
            format!("{problem}: raise it, or use the Detach strategy"),
        );
    }
    ledger::await_turn(pass, work)?;
    let group = ledger::read_group(pass, work)?;
    work.status.bystanders = claims::bystanders(pass, cycle, group);
    let change = GroupChange::default().with_kind(GroupChangeKind::Resize).with_from(group.size);
    ledger::intend(pass, work, group, change.with_to(group.size + cycle.weight()));
    Ok(())
}
