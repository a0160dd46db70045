//! HTTP calls to URLs that users have chosen.

mod address;
mod checks;
mod hooks;

use std::{
    error::Error,
    iter::successors,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use cyclops_api::ipnet::IpNet;
use cyclops_plan::task::{Failure, FailureKind};
use reqwest::{
    Certificate, Client, ClientBuilder,
    dns::{Addrs, Name, Resolve, Resolving},
};
use tokio::{net::lookup_host, time::timeout};
use url::{Host, Url};

pub(crate) use self::{checks::Caller, hooks::Hooks};

const LONGEST_LOOK_UP: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// The loopback and link-local ranges that may be called.
    pub allowed: Vec<IpNet>,
    /// The timeout of a whole call, with its redirects and its body.
    pub check_timeout: Duration,
    pub hook_timeout: Duration,
    /// The hosts that hooks may call. Empty means all.
    pub hook_hosts: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} is a loopback or link-local address, and --allow-http-cidr does not list it")]
struct Forbidden(IpAddr);

impl Rules {
    pub(crate) fn client(&self) -> ClientBuilder {
        // Each endpoint is asked a few times, and then not for long.
        Client::builder()
            .no_proxy()
            .dns_resolver(Arc::new(self.clone()))
            .referer(false)
            .pool_max_idle_per_host(0)
    }

    pub(crate) fn parse(&self, url: &str) -> Result<Url, Failure> {
        let url =
            Url::parse(url).map_err(|error| refused(format!("its URL is invalid: {error}")))?;
        self.admit_url(&url).map_err(refused)?;
        Ok(url)
    }

    /// Resolves the host to the addresses that may be called. Fails if there are none.
    pub(crate) async fn look_up(
        &self,
        host: &str,
        port: u16,
    ) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
        let found = timeout(LONGEST_LOOK_UP, lookup_host((host, port))).await;
        let found = found.map_err(|_| format!("{host} was not resolved in time"))??;
        let (open, closed): (Vec<_>, Vec<_>) = found.partition(|it| self.admit(it.ip()).is_ok());
        match closed.first().filter(|_| open.is_empty()) {
            Some(address) => Err(Forbidden(address.ip()).into()),
            None => Ok(open),
        }
    }

    fn admit(&self, address: IpAddr) -> Result<(), Forbidden> {
        if address::may_call(address, &self.allowed) { Ok(()) } else { Err(Forbidden(address)) }
    }

    /// A host that is an address never reaches the resolver.
    fn admit_url(&self, url: &Url) -> Result<(), Forbidden> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.admit(address.into()),
            Some(Host::Ipv6(address)) => self.admit(address.into()),
            _ => Ok(()),
        }
    }
}

/// The addresses that are judged are the ones that are connected to, so a name cannot change between.
impl Resolve for Rules {
    fn resolve(&self, name: Name) -> Resolving {
        let rules = self.clone();
        Box::pin(async move {
            Ok(Box::new(rules.look_up(name.as_str(), 0).await?.into_iter()) as Addrs)
        })
    }
}

#[expect(clippy::needless_pass_by_value, reason = "for map_err")]
fn refused(message: impl ToString) -> Failure {
    Failure::new(FailureKind::Refused, message.to_string())
}

fn not_yet(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Unknown, message)
}

fn unanswered(error: reqwest::Error) -> Failure {
    let error = error.without_url();
    let root = root_cause(&error);
    if root.is::<Forbidden>() { refused(root) } else { not_yet(format!("no answer: {root}")) }
}

/// `None` unless it holds at least one certificate.
pub(crate) fn authorities(pem: &str) -> Option<Vec<Certificate>> {
    Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|it| !it.is_empty())
}

pub(crate) fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    successors(Some(error), |error| (*error).source()).last().unwrap_or(error)
}
