//! Finds a request's PodTemplates, and has the API server try their Jobs before a node is touched.

use cyclops_api::atlassian::v1::{InPlace, WaitReason};

use super::blueprint::{self, Order};
use crate::{
    Timestamp,
    cycle::{Check, Pass, View, Waiting},
    model::{JobTemplate, Node, Stage},
    task::{ClusterCall, Subject},
};

pub(crate) const FEATURE_IS_OFF: &str =
    "spec.cycleSettings.inPlace: the operator runs without --maintenance-namespace";

fn obstacle(message: impl Into<String>) -> Waiting {
    Waiting::new(WaitReason::Preflight, message)
}

/// The maintenance namespace, once its templates and Jobs have been listed.
pub(crate) fn namespace<'a>(view: &View<'a>) -> Check<&'a str> {
    let Some(namespace) = &view.settings.maintenance_namespace else {
        return Err(obstacle(FEATURE_IS_OFF));
    };
    if !view.snapshot.knows_maintenance() {
        let message = format!("listing the PodTemplates and Jobs of namespace {namespace}");
        return Err(Waiting::new(WaitReason::ApiServer, message));
    }
    Ok(namespace)
}

pub(crate) fn find<'a>(view: &View<'a>, name: &str) -> Check<&'a JobTemplate> {
    let namespace = namespace(view)?;
    let Some(template) = view.snapshot.job_templates.get(name) else {
        return Err(obstacle(format!("namespace {namespace} has no PodTemplate {name}")));
    };
    let unreadable = template.meta.unreadable.as_deref();
    match unreadable.or(template.is_errand.as_ref().err().map(String::as_str)) {
        Some(problem) => Err(obstacle(format!("PodTemplate {namespace}/{name}: {problem}"))),
        None => Ok(template),
    }
}

/// Whether no Job needs the node's own kubelet.
pub(super) fn are_all_errands(view: &View<'_>, settings: &InPlace) -> bool {
    let mut names = Stage::ALL.into_iter().filter_map(|stage| stage.template(settings));
    names.all(|name| find(view, name).is_ok_and(|it| it.is_errand == Ok(true)))
}

/// Waits until a dry run of each Job, and of its pod, has passed. Pod Security only warns of a Job.
pub(crate) fn check(pass: &mut Pass<'_>, settings: &InPlace, node: &Node) -> Check {
    let stages = Stage::ALL.into_iter().filter_map(|it| Some((it, it.template(settings)?)));
    let outcomes: Vec<_> = stages.map(|(stage, name)| try_out(pass, stage, name, node)).collect();
    outcomes.into_iter().filter_map(Result::err).min_by_key(|it| it.is_brief).map_or(Ok(()), Err)
}

fn try_out(pass: &mut Pass<'_>, stage: Stage, name: &str, node: &Node) -> Check {
    let (namespace, template) = (namespace(pass)?, find(pass, name)?);
    let subject = Subject::Trial(format!("{} {}", template.meta.uid, template.meta.version));
    let last = pass.snapshot.calls.get(&subject);
    if last.is_some_and(|it| !it.is_running && it.failure.is_none()) {
        return Ok(());
    }
    let (key, owner) = (&format!("{namespace}/{stage}-dry-run"), &pass.owner_named(&pass.reader));
    let job = blueprint::job(template, &Order { key, owner, stage, node });
    pass.run(subject.clone(), vec![ClusterCall::TryJob(Box::new(job)).into()]);
    let named = format!("PodTemplate {namespace}/{name}");
    Err(match pass.refusal(&subject, Timestamp::MIN) {
        Some(refusal) => obstacle(format!("the API server refuses the Job of {named}: {refusal}")),
        None => pass.waiting_for_api(&subject, format!("trying {named}")),
    })
}
