//! One HTTP check of one node, repeated until it passes or its time is up.

use cyclops_api::{
    GoDuration, UrlTemplate,
    atlassian::v1::{CycleNode, HealthCheck, PreTerminationCheck, WaitReason},
};

use super::{Pass, View, Waiting};
use crate::{
    Timestamp,
    model::Meta,
    task::{Action, FailureKind, HttpCall, Subject},
    text,
};

/// The tries of a check that has no wait period. They take about a minute.
const TRIES: u32 = 16;

pub(super) struct Probe<'a> {
    /// The check's path in the spec. Messages name that, since the URL may hold a password.
    field: String,
    /// The call, with the template in place of the URL.
    call: HttpCall,
    wait_period: &'a GoDuration,
}

/// Why a check has not passed.
pub(super) enum Miss {
    Waiting(Waiting),
    Failed(String),
}

impl From<Waiting> for Miss {
    fn from(waiting: Waiting) -> Self {
        Self::Waiting(waiting)
    }
}

/// How the Go Cyclops keys a node in its records of checks.
pub(super) fn key_of(node: &CycleNode) -> String {
    format!("{}/{}", node.provider_id, node.name)
}

/// Runs all the checks, and returns the first failure, or else the first wait.
pub(super) fn all(outcomes: impl Iterator<Item = Result<(), Miss>>) -> Result<(), Miss> {
    let misses = outcomes.filter_map(Result::err);
    misses.min_by_key(|miss| matches!(miss, Miss::Waiting(_))).map_or(Ok(()), Err)
}

impl<'a> Probe<'a> {
    pub(super) fn health(index: usize, check: &'a HealthCheck) -> Self {
        let call = HttpCall {
            is_trigger: false,
            url: check.endpoint.clone(),
            status_codes: check.valid_status_codes.clone(),
            pattern: check.regex_match.clone().filter(|pattern| !pattern.is_empty()),
            tls: check.tls.clone().unwrap_or_default(),
        };
        Self { field: format!("healthChecks[{index}]"), call, wait_period: &check.wait_period }
    }

    pub(super) fn trigger(index: usize, check: &'a PreTerminationCheck) -> Self {
        let call = HttpCall {
            is_trigger: true,
            url: check.trigger_endpoint.clone(),
            status_codes: check.valid_status_codes.clone(),
            pattern: None,
            tls: check.tls.clone().unwrap_or_default(),
        };
        let field = format!("preTerminationChecks[{index}].triggerEndpoint");
        Self { field, call, wait_period: &check.health_check.wait_period }
    }

    pub(super) fn after_trigger(index: usize, check: &'a PreTerminationCheck) -> Self {
        let field = format!("preTerminationChecks[{index}].healthCheck");
        Self { field, ..Self::health(index, &check.health_check) }
    }

    /// A mistyped name would otherwise drop the certificate, or the authority, unseen.
    pub(super) fn check_variables(&self, view: &View<'_>) -> Result<(), String> {
        let mut named = self.call.tls.variables().into_iter().flatten();
        named.find(|name| !view.settings.pem_variables.contains(*name)).map_or(Ok(()), |name| {
            let problem =
                format!("the operator has no environment variable {name:?} with PEM text");
            Err(format!("spec.{}: {problem}", self.field))
        })
    }

    /// The check's wait period runs from `since`. A check without one gets a few tries.
    pub(super) fn run(
        self,
        pass: &mut Pass<'_>,
        owner: &Meta,
        node: &CycleNode,
        since: Option<Timestamp>,
    ) -> Result<(), Miss> {
        let Self { field, call, wait_period } = self;
        let subject = Subject::Check(format!("{} {field} {}", owner.uid, key_of(node)));
        let last = pass.snapshot.calls.get(&subject);
        let ended = last.filter(|last| !last.is_running);
        if ended.is_some_and(|last| last.failure.is_none()) {
            return Ok(());
        }
        let named = |problem: &str| format!("{field} of {}: {problem}", node.name);
        let template: UrlTemplate =
            call.url.parse().map_err(|error| Miss::Failed(named(&format!("{error}"))))?;
        let limit = wait_period.to_std().unwrap_or_default();
        let failure = last.and_then(|last| last.failure.as_ref());
        let address = node.private_ip.as_deref().or((!template.needs_address()).then_some(""));
        let problem = match (address, failure) {
            (None, _) => "the node has no InternalIP address",
            (_, Some(failure)) => &failure.message,
            (_, None) => "it has not answered yet",
        };

        // A check fails only on an answer, so the operator's downtime fails no healthy node.
        if ended.is_some() || address.is_none() {
            let has_had_its_tries = ended.is_none_or(|last| last.failures_in_a_row >= TRIES);
            if failure.is_some_and(|failure| failure.kind == FailureKind::Refused)
                || (since.is_none() && has_had_its_tries)
            {
                return Err(Miss::Failed(named(problem)));
            }
            if since.is_some_and(|since| pass.set_deadline(since, limit).has_fired()) {
                let limit = text::span(limit);
                return Err(Miss::Failed(named(&format!("after {limit}, {problem}"))));
            }
        }
        if let Some(address) = address {
            let call = HttpCall { url: template.render(address), ..call };
            pass.run(subject, vec![Action::Http(call)]);
        }
        Err(Miss::Waiting(Waiting::new(WaitReason::Check, named(problem))))
    }
}
