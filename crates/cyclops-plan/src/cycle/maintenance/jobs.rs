//! A Job runs at most once. It is made suspended, then recorded by its UID, and only then resumed.
//! One that has been recorded is never made again, whatever becomes of it.

use std::time::Duration;

use cyclops_api::atlassian::v1::WaitReason;

use super::{
    availability,
    blueprint::{self, Order},
    templates,
};
use crate::{
    cycle::{Check, Drain, Pass, View, Waiting, Work, drain},
    model::{Cycle, Job, Name, Node, Pod, PodPhase, Run, Stage},
    task::{Action, ClusterCall, Kind, Subject},
    text,
    time::TimeExt,
};

/// Leaves room for the stage and a digest within the 63 characters of a Job's name.
const LONGEST_STEM: usize = 38;

/// A Job and its pod have a watch each, and only the pod tells the cause of a failure.
const POD_SHOWS_WITHIN: Duration = Duration::from_secs(5);

/// The Job controller makes a pod at once, unless the API server refuses it.
const POD_COMES_WITHIN: Duration = Duration::from_secs(10);

/// The Job's `namespace/name`, which is always the same for one record, stage and attempt.
pub(crate) fn key_of(namespace: &str, cycle: &Cycle, stage: Stage) -> Name {
    let host = cycle.spec.node_name.split('.').next().unwrap_or_default();
    let digest = text::digest(&format!("{} {}", cycle.meta.uid, cycle.retries()));
    format!("{namespace}/{stage}-{host:.LONGEST_STEM$}-{digest}").into()
}

pub(crate) fn subject(key: &Name) -> Subject {
    Subject::Job(key.clone())
}

/// Makes the stage's Job, suspended, and returns it once it can be recorded.
pub(crate) fn prepare<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'_>,
    (stage, template): (Stage, &str),
    node: &Node,
) -> Check<&'a Job> {
    let key = &key_of(templates::namespace(pass)?, work.cycle, stage);
    match pass.snapshot.jobs.get(key) {
        _ if pass.is_busy(&subject(key)) => {}
        Some(job) if job.deleting => {}
        // The node has rebooted by itself, and this Job would do nothing.
        Some(job) if job.boot_id != node.system.boot_id && !job.is_started => delete(pass, job),
        Some(job) if !node.ready && !job.is_errand => {
            let message = format!("the node is not Ready, so Job {key} could not run on it");
            return Err(Waiting::new(WaitReason::NodeDown, message));
        }
        Some(job) => return Ok(job),
        None => {
            let owner = &pass.owner_named(&work.cycle.request);
            let job = blueprint::job(
                templates::find(pass, template)?,
                &Order { key, owner, stage, node },
            );
            pass.run(subject(key), vec![ClusterCall::CreateJob(Box::new(job)).into()]);
        }
    }
    Err(pass.waiting_for_api(&subject(key), format!("creating Job {key}")))
}

/// The Job that the cycle has recorded for the stage. `None` if someone has deleted it.
pub(crate) fn recorded<'a>(pass: &Pass<'a>, cycle: &Cycle, stage: Stage) -> Check<Option<&'a Job>> {
    let key = key_of(templates::namespace(pass)?, cycle, stage);
    if pass.is_busy(&subject(&key)) {
        return Err(pass.waiting_for_api(&subject(&key), format!("starting Job {key}")));
    }
    Ok(pass.snapshot.jobs.get(&key).filter(|job| Some(&*job.meta.uid) == cycle.job_uid(stage)))
}

/// Fails unless the API server itself has the node cordoned, and in the boot that the cache has.
pub(crate) fn confirm_boot(node: &Node) -> Action {
    ClusterCall::ConfirmBoot { node: node.meta.clone(), boot_id: node.system.boot_id.clone() }
        .into()
}

/// Resumes the Job, once the node is still as empty as it must be for a termination.
pub(crate) fn start<'a>(pass: &mut Pass<'a>, work: &Work<'a>, job: &Job, node: &Node) -> Waiting {
    let (drain, key) = (Drain::of_old_node(pass, work), &job.meta.name);
    let is_empty = drain::evict_pods(pass, &drain);
    if let Err(waiting) = is_empty.and_then(|()| availability::check_quorum(pass, node)) {
        return waiting;
    }
    let mut actions = drain::last_checks(pass, work, &drain, &format!("starting Job {key}"));
    actions.extend([confirm_boot(node), ClusterCall::StartJob { job: job.meta.clone() }.into()]);
    pass.run(subject(key), actions);
    pass.waiting_for_api(&subject(key), format!("starting Job {key}"))
}

/// How a Job that has been started stands. Its pod tells a second sooner than the Job does.
pub(crate) fn follow(pass: &mut Pass<'_>, job: &Job) -> Run {
    let pod = pass.snapshot.pods_of(&job.meta.uid).find(|pod| pod.is_of_maintenance(pass.settings));
    match (pod.and_then(|pod| pod.run.as_deref()), &job.end) {
        (Some(run @ (Run::Succeeded | Run::Failed(_))), _) => run.clone(),
        (_, Some(end)) => match &end.failure {
            None => Run::Succeeded,
            Some(_)
                if pod.is_some() && !pass.set_timer(end.at.plus(POD_SHOWS_WITHIN)).has_fired() =>
            {
                Run::UnderWay
            }
            Some(failure) => Run::Failed(failure.clone()),
        },
        (Some(run), None) => pod.and_then(Pod::quote_scheduler).map_or(run.clone(), Run::Stuck),
        (None, None) if pass.set_timer(job.meta.created.plus(POD_COMES_WITHIN)).has_fired() => {
            Run::Stuck("it has no pod, and its Events may say why".to_owned())
        }
        (None, None) => Run::UnderWay,
    }
}

/// Waits until no pod of the cycle's Jobs can run any more. A kubelet starts none that is deleted,
/// so the pods of a node that is down are not waited for.
pub(crate) fn check_stopped(view: &View<'_>, cycle: &Cycle) -> Check {
    let (snapshot, namespace) = (view.snapshot, templates::namespace(view)?);
    let mut jobs =
        Stage::ALL.into_iter().filter_map(|it| snapshot.jobs.get(&key_of(namespace, cycle, it)));
    if let Some(job) = jobs.find(|job| job.end.is_none()) {
        let key = &job.meta.name;
        return Err(view.waiting_for_api(&subject(key), format!("deleting Job {key}")));
    }
    let uids = Stage::ALL.into_iter().filter_map(|stage| cycle.job_uid(stage));
    let mut pods = uids.flat_map(|uid| snapshot.pods_of(uid));
    let running = pods.find(|pod| {
        let is_reachable =
            pod.node.iter().filter_map(|it| snapshot.nodes.get(it)).any(|it| it.ready);
        pod.is_of_maintenance(view.settings)
            && pod.phase != PodPhase::Finished
            && (is_reachable || !pod.is_terminating())
    });
    running.map_or(Ok(()), |pod| {
        Err(Waiting::new(WaitReason::PodShutdown, format!("pod {pod} is shutting down")))
    })
}

pub(crate) fn delete(pass: &mut Pass<'_>, job: &Job) {
    let deletion = ClusterCall::Delete { kind: Kind::Job, object: job.meta.clone() };
    pass.run(subject(&job.meta.name), vec![deletion.into()]);
}
