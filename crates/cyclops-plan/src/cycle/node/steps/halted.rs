//! A node that is stranded in place. A reboot may still be on its way, so only a person ends that.

use cyclops_api::atlassian::v1::WaitReason;

use crate::{
    cycle::{
        Attempt, Pass, Waiting, Work, maintenance::jobs, node::event::Event, readiness::comeback,
    },
    model::Verdict,
};

fn remedy(work: &Work<'_>) -> String {
    let (node, request) = (work.node_name(), &work.cycle.request);
    let release = format!("kubectl cycle release {node}");
    match work.node {
        Some(_) => format!(
            "it stays cordoned, with its grant. Mend it and run kubectl cycle retry {request}, or \
             put it back into service as it is with {release}"
        ),
        None => format!("it keeps its grant. Once it is fit for use, run {release}"),
    }
}

pub(crate) fn on_entry(work: &mut Work<'_>) {
    let remedy = remedy(work);
    work.show_wait(Waiting::new(WaitReason::Stranded, &remedy));
    work.status.in_place.get_or_insert_default().leftover = Some(remedy);
}

pub(crate) fn await_verdict<'a>(pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Event> {
    // A grant for a Node that no longer exists would hold its budgets for nothing.
    if pass.snapshot.nodes.get(work.node_name()).is_none() {
        work.warn("Released", "its Node has been deleted, so its grant is given back");
        return Ok(Event::Released);
    }
    let Some(verdict) = work.cycle.verdict() else {
        return Err(Waiting::new(WaitReason::Stranded, remedy(work)).into());
    };
    // A release must work after the feature has been turned off, when no Job can be seen.
    if verdict == Verdict::Retry || pass.settings.maintenance_namespace.is_some() {
        jobs::check_stopped(pass, work.cycle)?;
    }
    let Some(node) = work.node.filter(|_| verdict == Verdict::Retry) else {
        work.warn("Released", "it is put back into service without a proof, as was asked");
        return Ok(Event::Released);
    };

    work.emit("Retrying", "it is tried again, as was asked");
    let (cycle, status) = (work.cycle, &mut work.status);
    (status.retries, status.reason) = (Some(cycle.retries().saturating_add(1)), None);
    status.message.clear();
    status.health_checks.clear();
    let in_place = status.in_place.get_or_insert_default();
    in_place.leftover =
        Some(format!("it is being tried again: see CycleNodeStatus {}", cycle.meta.name));
    let has_work_left = !in_place.worked && cycle.in_place().is_some_and(|it| it.work.is_some());
    let has_reboot_left = cycle.in_place().is_some_and(|it| it.reboot.is_some())
        && !comeback::has_rebooted(cycle, node);
    if !has_work_left && !has_reboot_left {
        // Only a wrong version is worth a second reboot. Any other flaw is for the person to mend.
        if !node.ready || comeback::wrong_version(cycle, node).is_none() {
            return Ok(Event::Completed);
        }
        (in_place.worked, in_place.boot_id) = (false, None);
    }
    (in_place.work_job, in_place.reboot_job) = (None, None);
    Ok(Event::TryAgain)
}
