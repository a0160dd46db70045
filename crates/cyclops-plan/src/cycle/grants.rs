//! The NodeDisruptions by which the engine asks for its nodes, whoever answers them.
//!
//! Like the marks, they follow from the recorded steps: one that no step calls for is deleted.

use std::{cell::LazyCell, collections::BTreeSet, time::Duration};

use cyclops_api::{
    atlassian::v1::{CycleSettings, Step, WaitReason, keys::MARKED_BY},
    nodedisruption::v1alpha1::{
        NodeDisruption, NodeDisruptionSpec, NodeDisruptionState, Retry, keys,
    },
    selector::match_labels,
};

use super::{
    marks::{self, Unsettled},
    pass::{Pass, Waiting},
};
use crate::{
    budgets::is_owed_terminate,
    record::{Cycle, Disruption, HOSTNAME, Name, Node, Pod, budget_of},
    task::{ClusterCall, Kind, Subject},
    text,
    time::TimeExt,
};

/// With a digest, the 253 characters that a name may have.
const LONGEST_STEM: usize = 236;
/// How long the end of a request waits for a disruption that a finalizer holds.
const GONE_WITHIN: Duration = Duration::from_secs(15);
/// How long a new disruption is taken to be about to get the room that there is.
const ANSWERED_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn type_of<'s>(pass: &Pass<'s>, settings: &'s CycleSettings) -> &'s str {
    settings
        .disruption_type
        .as_deref()
        .filter(|it| !it.is_empty())
        .unwrap_or(&pass.settings.disruption_type)
}

/// Always the same for one record and instance, so that neither can be asked for twice.
fn name_of(cycle: &Cycle, instance: &str) -> Name {
    let (stem, _) = cycle.meta.name.split_at(cycle.meta.name.floor_char_boundary(LONGEST_STEM));
    format!(
        "{}-{}",
        stem.trim_end_matches('.'),
        text::digest(&format!("{} {instance}", cycle.meta.uid))
    )
    .into()
}

pub(super) fn is_rejected(pass: &Pass<'_>, cycle: &Cycle) -> bool {
    let disruption = pass.seen.disruptions.get(&name_of(cycle, cycle.instance()));
    disruption
        .is_some_and(|it| it.state() == NodeDisruptionState::Rejected && it.deleted().is_none())
}

/// Asks for the node, unless there is no budget to ask.
pub(super) fn await_grant<'a>(
    pass: &mut Pass<'a>,
    cycle: &'a Cycle,
    node: &Node,
) -> Result<(), Waiting> {
    if !pass.seen.has_disruption_budgets() {
        return Ok(());
    }
    let name = name_of(cycle, &node.provider_id);
    let subject = Subject::Permit(name.clone());
    let overrides =
        pass.seen.owner_of(cycle).map_or(&[][..], |request| &request.steering.overrides);
    let Some(disruption) = pass.seen.disruptions.get(&name) else {
        let asking =
            ClusterCall::CreateDisruption(Box::new(disruption_for(pass, cycle, node, overrides)?));
        pass.run(subject.clone(), vec![asking.into()]);
        return Err(pass.waiting_for(
            &subject,
            WaitReason::ApiServer,
            format!("creating NodeDisruption {name}"),
        ));
    };
    if disruption.deleted().is_some() {
        return Err(Waiting::new(
            WaitReason::Grant,
            format!("an earlier NodeDisruption {name} is still being deleted"),
        ));
    }
    if disruption.is_granted() && !pass.is_busy(&subject) && !has_newcomer(pass, disruption, node) {
        return Ok(());
    }
    if disruption.is_granted()
        || (disruption.state() == NodeDisruptionState::Pending
            && has_room_again(pass, disruption, node))
    {
        delete(pass, disruption);
        return Err(pass.waiting_for(
            &subject,
            WaitReason::ApiServer,
            format!("renewing NodeDisruption {name}"),
        ));
    }
    Err(Waiting::new(WaitReason::Grant, explain(disruption)))
}

fn disruption_for<'a>(
    pass: &Pass<'a>,
    cycle: &'a Cycle,
    node: &Node,
    overrides: &[String],
) -> Result<NodeDisruption, Waiting> {
    let hostname = node.hostname().ok_or_else(|| {
        Waiting::new(
            WaitReason::Grant,
            format!(
                "no NodeDisruption can select {}, which lacks the label {HOSTNAME}",
                node.meta.name
            ),
        )
    })?;
    let spec = NodeDisruptionSpec::default()
        .with_node_selector(match_labels([(HOSTNAME, hostname)]))
        .with_type(type_of(pass, &cycle.spec.cycle_settings))
        .with_retry(Retry::default().with_enabled(true));
    let mut disruption = NodeDisruption::new(&*name_of(cycle, &node.provider_id), spec);
    disruption.metadata.labels = Some([(keys::CREATED_BY.to_owned(), "cyclops".to_owned())].into());
    let owner = (MARKED_BY.to_owned(), marks::owner_named(pass, &cycle.request).to_string());
    let overrides =
        (!overrides.is_empty()).then(|| (keys::OVERRIDE_BUDGETS.to_owned(), overrides.join(",")));
    disruption.metadata.annotations = Some([owner].into_iter().chain(overrides).collect());
    Ok(disruption)
}

/// Whether a pod has come between the grant and the cordon, under a budget that has had no say. The
/// grant is then given back for a new one, but never once it covers an eviction.
fn has_newcomer(pass: &Pass<'_>, disruption: &Disruption, node: &Node) -> bool {
    let (seen, name) = (pass.seen, &*node.meta.name);
    let pods = || seen.pods_on(name).filter(|pod| pod.must_leave());
    let unasked = LazyCell::new(|| {
        let (asked, mut budgets) =
            (disruption.budgets().collect::<BTreeSet<_>>(), seen.budgets_over(&[name]));
        budgets.retain(|it| !asked.contains(it.name()) && it.budget.applies_to(disruption.type_()));
        budgets
    });
    let is_unasked = |pod: &Pod| unasked.iter().any(|it| it.budget.protects(pod));
    let is_on_its_way = |pod: &Pod| {
        pod.is_terminating() || seen.calls.get(&Subject::Pod(pod.meta.uid.clone())).is_some()
    };
    pods().any(|pod| pod.meta.created >= disruption.meta.created && is_unasked(pod))
        && !pods().any(is_on_its_way)
        && disruption.budgets().filter_map(|asked| seen.standing(&asked)).all(|it| it.watches(name))
}

/// A refused disruption sleeps until its retry, but a new one is answered at once. So when the budget
/// that refused has changed and there is room, the engine asks anew, for one node at a time.
fn has_room_again(pass: &mut Pass<'_>, disruption: &Disruption, node: &Node) -> bool {
    let (seen, nodes) = (pass.seen, [&*node.meta.name]);
    let asked = seen
        .calls
        .get(&Subject::Permit(disruption.meta.name.clone()))
        .map_or(disruption.meta.created, |call| call.ended);
    let refusers = disruption.entries().iter().filter(|entry| !entry.ok).filter_map(budget_of);
    let has_changed =
        refusers.filter_map(|name| seen.standing(&name)).any(|it| it.changed() > asked);
    let is_asleep = disruption.status.next_retry_date.as_ref().is_some_and(|due| pass.now < due.0);
    if !has_changed || !is_asleep || disruption.entries().iter().any(is_owed_terminate) {
        return false;
    }
    let overrides = disruption.overrides();
    let mut deciding = seen.budgets_over(&nodes);
    deciding
        .retain(|it| it.budget.applies_to(disruption.type_()) && !it.budget.is_among(&overrides));
    deciding.iter().all(|it| it.refusal(&nodes).is_none()) && !is_asking(pass)
}

/// Whether another node may be about to take the room.
fn is_asking(pass: &mut Pass<'_>) -> bool {
    let asking = pass.cycles.iter().filter(|cycle| cycle.is_at(&Step::Asking));
    asking.map(|cycle| name_of(cycle, cycle.instance())).collect::<Vec<_>>().into_iter().any(
        |name| {
            let subject = Subject::Permit(name.clone());
            let is_answered = pass.seen.disruptions.get(&name).is_some_and(|it| {
                it.deleted().is_none() && (it.state().is_terminal() || !it.entries().is_empty())
            });
            let is_failing = pass.seen.calls.failure(&subject).is_some();
            !is_failing
                && (pass.is_busy(&subject)
                    || (!is_answered && !pass.has_rested(&subject, ANSWERED_WITHIN)))
        },
    )
}

fn explain(disruption: &Disruption) -> String {
    let refusals = disruption.entries().iter().filter(|entry| !entry.ok).map(|entry| {
        match entry.reference.as_ref().zip(budget_of(entry)) {
            Some((reference, name)) => format!("{} {name}: {}", reference.kind, entry.reason),
            None => entry.reason.clone(),
        }
    });
    let (name, state) = (&disruption.meta.name, disruption.state());
    match text::some_of(refusals, "; ") {
        _ if disruption.status.state.is_none() => format!(
            "NodeDisruption {name} has no answer. If nothing else serves that kind, add budgets \
             to --controllers"
        ),
        refusals if refusals.is_empty() => format!("NodeDisruption {name} is {state}"),
        refusals => format!("{refusals} (NodeDisruption {name} is {state})"),
    }
}

fn delete(pass: &mut Pass<'_>, disruption: &Disruption) {
    let deletion = ClusterCall::Delete { kind: Kind::Disruption, object: disruption.meta.clone() };
    pass.run(Subject::Permit(disruption.meta.name.clone()), vec![deletion.into()]);
}

/// The instances for which the cycle holds a grant, or asks for one.
fn asked_for(cycle: &Cycle) -> impl Iterator<Item = &str> {
    let is_untouched =
        matches!(cycle.status.step, None | Some(Step::Surging | Step::Proving | Step::Queued))
            && cycle.began(&Step::Waiting).is_none();
    let old = Some(cycle.instance())
        .filter(|_| !is_untouched && !cycle.is_undoing() && !cycle.has_ended());
    let surplus = cycle
        .status
        .replacements
        .iter()
        .filter(|new| marks::is_leaving(cycle, new) && !cycle.is_at(&Step::Stranded));
    old.into_iter().chain(surplus.map(|new| new.provider_id.as_str()))
}

/// An override must reach a deleted disruption too, which a dead application's hook may be holding.
pub(super) fn pass_on_overrides(pass: &mut Pass<'_>) {
    let seen = pass.seen;
    for request in seen.requests.iter().filter(|request| !request.steering.overrides.is_empty()) {
        let owner = marks::owner_named(pass, &request.meta.name);
        for disruption in seen.owned_disruptions().filter(|it| it.owner.as_ref() == Some(&owner)) {
            let mut budgets = BTreeSet::from_iter(disruption.overrides());
            if request.steering.overrides.iter().any(|budget| !budgets.contains(budget)) {
                budgets.extend(request.steering.overrides.clone());
                let call = ClusterCall::Override {
                    disruption: disruption.meta.clone(),
                    budgets: Vec::from_iter(budgets).join(","),
                };
                // A webhook may take the annotation off again each time.
                let subject = Subject::Permit(disruption.meta.name.clone());
                if pass.has_rested(&subject, ANSWERED_WITHIN) {
                    pass.run(subject, vec![call.into()]);
                }
            }
        }
    }
}

/// Deletes those of our disruptions that are no longer needed.
pub(super) fn release(pass: &mut Pass<'_>, unsettled: &mut Unsettled) {
    let seen = pass.seen;
    let releasing = |pass: &Pass<'_>, name: &Name| {
        pass.waiting_for(
            &Subject::Permit(name.clone()),
            WaitReason::ApiServer,
            format!("deleting NodeDisruption {name}"),
        )
    };
    let of_cycle = |cycle: &&Cycle| {
        asked_for(cycle).map(|instance| name_of(cycle, instance)).collect::<Vec<_>>()
    };
    let needed: BTreeSet<_> = pass.cycles.iter().flat_map(of_cycle).collect();
    for disruption in seen.owned_disruptions().filter(|it| !needed.contains(&it.meta.name)) {
        let may_go = |owner: &&Name| marks::is_ours(pass, owner) && !pass.frozen.has_owner(owner);
        let Some(owner) = disruption.owner.as_ref().filter(may_go) else { continue };
        match disruption.deleted() {
            None => delete(pass, disruption),
            Some(deleted) if pass.has_come(deleted.plus(GONE_WITHIN)) => continue,
            Some(_) => {}
        }
        unsettled.note(owner, || releasing(pass, &disruption.meta.name));
    }
    // One that is on its way shows nowhere yet.
    for (subject, call) in seen.calls.open().filter(|(_, call)| call.is_busy()) {
        if let (Subject::Permit(name), Some(owner)) = (subject, &call.marks_of)
            && !needed.contains(name)
        {
            unsettled.note(owner, || releasing(pass, name));
        }
    }
}
