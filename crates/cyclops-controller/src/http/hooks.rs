//! The hooks of ApplicationDisruptionBudgets, whose URLs the owner of any namespace may choose.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use cyclops_plan::{
    hook::{HookCall, HookKind, LONGEST_REASON},
    task::{Failure, FailureKind},
};
use reqwest::{Certificate, Client, Response, header::RETRY_AFTER, redirect::Policy};
use url::Url;

use super::{Rules, refused, unanswered};
use crate::metrics::Metrics;

const TERMINATE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Hooks {
    rules: Rules,
    metrics: Arc<Metrics>,
    /// The shared client for hooks with no `caBundle`. Reading the system's CAs is slow.
    shared: OnceLock<Result<Client, Failure>>,
}

impl Hooks {
    pub(crate) fn new(rules: Rules, metrics: Arc<Metrics>) -> Self {
        Self { rules, metrics, shared: OnceLock::new() }
    }

    /// No failure quotes the URL, which may hold a password.
    pub(crate) async fn call(&self, call: &HookCall) -> Result<(), Failure> {
        let answer = self.send(call).await;
        self.metrics.budgets.hook(call, answer.as_ref().ok().map(|it| it.status().as_u16()));
        let response = answer?;
        let code = response.status().as_u16();
        if call.accepts(code) {
            return Ok(());
        }
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let body = beginning(response).await;
        Err(Failure::new(
            FailureKind::Refused,
            call.refusal(code, retry_after, &String::from_utf8_lossy(&body)),
        ))
    }

    async fn send(&self, call: &HookCall) -> Result<Response, Failure> {
        let url = self.url(call)?;
        let client = match &call.ca_bundle {
            Some(pem) => self.build(Some(authorities(pem)?))?,
            None if url.scheme() == "http" => self.build(Some(Vec::new()))?,
            None => self.shared.get_or_init(|| self.build(None)).clone()?,
        };
        let timeout = if call.kind == HookKind::Terminate {
            TERMINATE_TIMEOUT
        } else {
            self.rules.hook_timeout
        };
        client.post(url).json(&call.body).timeout(timeout).send().await.map_err(unanswered)
    }

    fn url(&self, call: &HookCall) -> Result<Url, Failure> {
        let url = self.rules.parse(&call.url)?;
        let host = url.host_str().unwrap_or_default();
        if !super::address::may_call_host(host, &self.rules.hook_hosts) {
            return Err(refused(format!("--allow-hook-host does not list {host}")));
        }
        let Some(suffix) = call.kind.suffix() else { return Ok(url) };
        let (origin, base) = (url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        self.rules.parse(&format!("{origin}{base}/{suffix}"))
    }

    fn build(&self, authorities: Option<Vec<Certificate>>) -> Result<Client, Failure> {
        let mut builder = self.rules.client().redirect(Policy::none());
        if let Some(authorities) = authorities {
            builder = builder.tls_certs_only(authorities);
        }
        builder.build().map_err(|error| {
            refused(format!("its authorities are unusable: {}", super::root_cause(&error)))
        })
    }
}

fn authorities(pem: &str) -> Result<Vec<Certificate>, Failure> {
    super::authorities(pem)
        .ok_or_else(|| refused("its caBundle holds no certificate: write PEM text, not base64"))
}

/// Reads as much of the body as is shown. The rest is never read.
async fn beginning(mut response: Response) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < LONGEST_REASON
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend(chunk.iter().take(LONGEST_REASON - body.len()));
    }
    body
}
