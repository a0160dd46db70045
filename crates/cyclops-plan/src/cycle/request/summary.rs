//! A request's status, summed up from its nodes.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::{
    CycleNodeRequestPhase as Phase, CycleNodeStatusPhase, CycleNodeStatusStatus, FailureReason,
    PreTerminationStatus, Wait, conditions,
};

use super::{budgets, progress::Progress, report::Report};
use crate::{
    cycle::{Check, Pass, Targets, Waiting, probe},
    model::{Cycle, InstanceState, State},
    task::Subject,
    text,
    time::TimeExt,
};

/// With more targets than this, the lists of nodes would make the request too large to write often.
pub(super) const LONGEST_LIST: usize = 500;

pub(super) fn summarise<'a>(
    pass: &mut Pass<'a>,
    report: &mut Report<'_>,
    progress: &Progress<'a>,
    mut starting: Option<Waiting>,
    unsettled: Option<Waiting>,
) {
    let counts = count_nodes(report, progress);
    if !report.status.node_lists_omitted {
        list_nodes(pass, report, progress);
    }
    let asked = progress.unfinished().filter(|it| it.entered(State::AskingToCordon).is_some());
    budgets::note_skipped(pass, report, &asked.map(|it| &*it.spec.node_name).collect::<Vec<_>>());
    let mut failure = progress.failure();
    let is_over = progress.unfinished().next().is_none()
        && (progress.halt.is_some() || progress.unstarted() == 0);

    if is_over && failure.is_none() && starting.is_none() {
        match slipped_away(pass, report, progress) {
            Ok(slipped) => failure = slipped.map(|cause| (FailureReason::Blocked, cause)),
            Err(waiting) => starting = Some(waiting),
        }
    }

    if is_over && unsettled.is_none() && starting.is_none() {
        report.show_waits(Vec::new());
        if let Some((reason, cause)) = failure {
            report.fail(&reason, &cause, &counts);
        } else {
            report.progress(Phase::Successful, &counts);
            report.status.message.clear();
            report.emit("Successful", counts);
        }
    } else {
        // Between the last node's end and the removal of its marks, the phase is as it was.
        let phase = if is_over { report.status.phase.clone() } else { progress.phase() };
        report.progress(phase, &counts);
        report.status.message = text::clipped(failure.map(|(_, cause)| cause).unwrap_or_default());
        let own = starting.into_iter().chain(unsettled).find(|waiting| !waiting.is_brief);
        let own = own.map(|waiting| report.continued(waiting));
        report.show_waits(waits(pass, progress, own));
    }
    note_leftovers(pass, report);
}

/// A node stops being a target when it is relabelled or deleted, but its instance may run on.
fn slipped_away(
    pass: &mut Pass<'_>,
    report: &Report<'_>,
    progress: &Progress<'_>,
) -> Check<Option<String>> {
    use InstanceState::{Running, Stopped};
    let started: BTreeSet<_> = progress.cycles.iter().map(|cycle| cycle.instance()).collect();
    let mut running = Vec::new();
    for target in report.status.nodes_to_terminate.iter().filter(|target| {
        !started.contains(&*target.provider_id) && !report.request.skips(&target.name)
    }) {
        let (instance, request) = (&target.provider_id, report.request);
        let is_member = !target.node_group_name.is_empty()
            && pass.read_group(&target.node_group_name)?.counts(instance);
        // The Go manager deletes a Node first, and may then have failed to terminate its instance.
        if is_member
            || (request.was_begun_by_go()
                && matches!(
                    pass.read_instance(instance, pass.snapshot.started)?,
                    Running | Stopped
                ))
        {
            running.push(&target.name);
        }
    }
    let running = text::some_of(running, ", ");
    Ok((!running.is_empty()).then(|| {
        format!(
            "these Nodes were relabelled or deleted before their turn, and their instances still \
             run: {running}"
        )
    }))
}

fn count_nodes(report: &mut Report<'_>, progress: &Progress<'_>) -> String {
    let earlier = report.request.hand_over().map_or(0, |hand_over| hand_over.replaced as usize);
    let is_replaced = |it: &&&Cycle| it.status.phase == CycleNodeStatusPhase::Successful;
    let replaced = earlier + progress.cycles.iter().filter(is_replaced).count();
    let status = &mut report.status;
    if Targets::of(report.request).is_some() {
        let names = progress.cycles.iter().map(|cycle| cycle.spec.node_name.as_str());
        let started = names.filter(|name| !progress.skipped.contains(name));
        status.num_nodes = (earlier + started.count() + progress.unstarted()).try_into().ok();
        status.skipped_nodes =
            progress.skipped.iter().take(LONGEST_LIST).map(ToString::to_string).collect();
    }
    status.num_nodes_cycled = replaced.try_into().ok();
    status.active_children = progress.in_flight().count().try_into().ok();
    let surged = progress.cycles.iter().filter_map(|cycle| cycle.surged_at()).max();
    status.scale_up_started = surged.map(TimeExt::to_time);
    let (all, treatment) = (status.num_nodes.unwrap_or_default(), progress.request.treatment());
    let counts = format!("{replaced} of {all} nodes {treatment}");
    match progress.skipped.len() {
        0 => counts,
        skipped => format!("{counts}, {skipped} skipped"),
    }
}

fn list_nodes(pass: &Pass<'_>, report: &mut Report<'_>, progress: &Progress<'_>) {
    let remaining: BTreeSet<_> = progress.remaining.iter().map(|node| &*node.meta.name).collect();
    let status = &mut report.status;
    let available = status.nodes_to_terminate.iter().filter(|it| remaining.contains(&*it.name));
    status.nodes_available = available.cloned().collect();
    let surging = progress
        .unfinished()
        .filter(|cycle| cycle.state() == State::Surging || cycle.awaits_cordon());
    status.current_nodes = surging.map(|cycle| cycle.status.current_node.clone()).collect();
    for CycleNodeStatusStatus { health_checks, pre_termination_checks, current_node, .. } in
        progress.cycles.iter().map(|cycle| &cycle.status)
    {
        status.health_checks.extend(health_checks.clone());
        if !pre_termination_checks.is_empty() {
            let checks =
                PreTerminationStatus::default().with_checks(pre_termination_checks.clone());
            status.pre_termination_checks.insert(probe::key_of(current_node), checks);
        }
    }

    let new = progress.unfinished().flat_map(|cycle| pass.snapshot.replacement_nodes(cycle));
    let shielded = new.filter(|node| node.marks.shield);
    status.annotated_nodes = shielded.map(|node| node.meta.name.to_string()).collect();
}

fn waits(pass: &Pass<'_>, progress: &Progress<'_>, own: Option<Wait>) -> Vec<Wait> {
    let of_node = |cycle: &Cycle| {
        // A record that cannot be written cannot say so itself.
        let subject = Subject::Cycle(cycle.meta.name.clone());
        let writing =
            pass.waiting_for_api(&subject, format!("updating CycleNodeStatus {}", cycle.meta.name));
        let stored = cycle.status.wait.as_ref();
        let since = stored.and_then(|it| it.since.clone()).unwrap_or(cycle.meta.created.to_time());
        writing.after(stored, pass.now).with_since(since).with_node(&cycle.spec.node_name)
    };
    let mut waits: Vec<_> = progress.unfinished().map(of_node).chain(own).collect();
    // Waits that were asked for come last, so that they cannot crowd out the one that needs a person.
    waits.sort_by_cached_key(|wait| {
        let is_by_design = crate::waits::is_by_design(pass.snapshot, progress.request, wait);
        (is_by_design, wait.node.is_some(), wait.since.clone())
    });
    waits
}

/// Keeps the status true to what rollbacks have left, also after the request has ended.
pub(super) fn note_leftovers(pass: &Pass<'_>, report: &mut Report<'_>) {
    let left = pass
        .cycles_of(report.request)
        .filter_map(|cycle| Some(format!("{}: {}", cycle.spec.node_name, cycle.leftover()?)));
    let left = text::some_of(left, "; ");
    if !left.is_empty() {
        let reason =
            if report.request.is_in_place() { "NodeCordoned" } else { "RollbackIncomplete" };
        report.set_condition(conditions::STRANDED, true, reason, &left);
    } else if report.status.condition(conditions::STRANDED).is_some() {
        report.set_condition(conditions::STRANDED, false, "Mended", "");
    }
    if let Some(failed) = report.status.condition(conditions::FAILED) {
        let parts = [failed.message.as_str(), &left];
        report.status.message =
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ");
    }
}
