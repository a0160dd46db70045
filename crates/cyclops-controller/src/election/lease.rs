//! The Leases, which order our own replicas. Each controller has one, and a process leads once it
//! holds those of all its controllers.
//!
//! Each side measures on its own monotonic clock. A leader stops at [`RENEW_DEADLINE`] after it
//! began its last renewal; a rival waits the longer [`DURATION`] after it saw that renewal.

use std::{collections::BTreeMap, time::Duration};

use cyclops_plan::Timestamp;
use futures::future::try_join_all;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{LeadershipLost, RETRY, Start};
use crate::client::describe;

const DURATION: Duration = Duration::from_secs(15);
pub(super) const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// The roles allow no watch of the Leases.
const STANDBY_POLL: Duration = Duration::from_secs(1);

/// One replica's part in the election.
pub struct Candidate {
    api: Api<Lease>,
    identity: String,
    /// Each Lease's version and when we first saw that version, by the Lease's name.
    seen: BTreeMap<&'static str, (Option<String>, Instant)>,
    /// When this process must stop acting.
    term_ends: watch::Sender<Instant>,
    vacant_since: Option<Timestamp>,
}

impl Candidate {
    /// `identity` must differ from that of every other process.
    pub fn new(client: Client, namespace: &str, leases: &[&'static str], identity: String) -> Self {
        Self {
            api: Api::namespaced(client, namespace),
            identity,
            seen: leases.iter().map(|name| (*name, (None, Instant::now()))).collect(),
            term_ends: watch::Sender::new(Instant::now()),
            vacant_since: None,
        }
    }

    pub(super) fn term_ends(&self) -> watch::Receiver<Instant> {
        self.term_ends.subscribe()
    }

    /// Returns once this process holds the Leases.
    pub(super) async fn win(&mut self) -> Start {
        tracing::info!(identity = self.identity, "standing for election");
        while !timeout(RENEW_DEADLINE, self.claim()).await.unwrap_or(false) {
            sleep(STANDBY_POLL).await;
        }
        tracing::info!("elected");
        Start { vacant_since: self.vacant_since }
    }

    /// Keeps renewing, and returns only when that has failed for too long.
    pub(super) async fn renew(&mut self) -> LeadershipLost {
        loop {
            let deadline = *self.term_ends.borrow();
            let renewal = async {
                sleep(RETRY).await;
                timeout(RETRY * 2, self.claim()).await
            };
            if timeout_at(deadline, renewal).await.is_err() || Instant::now() >= deadline {
                return LeadershipLost::Lease;
            }
        }
    }

    /// Lets a rival take over at once. The term ends first, since the engine may not have stopped yet.
    pub async fn resign(&self) {
        self.term_ends.send_replace(Instant::now());
        let resignation = try_join_all(self.seen.keys().map(async |name| {
            let mut lease = self.api.get(name).await?;
            if lease.spec.get_or_insert_default().holder_identity.take().as_ref()
                == Some(&self.identity)
            {
                self.api.replace(name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        }));
        if !matches!(timeout(RETRY, resignation).await, Ok(Ok(_))) {
            tracing::warn!("could not give up the Lease, so it will expire instead");
        }
    }

    async fn claim(&mut self) -> bool {
        let began = Instant::now();
        let claimed = self.try_claim().await.unwrap_or_else(|error| {
            tracing::warn!(error = describe(&error), "could not claim the Lease");
            false
        });
        if claimed {
            self.term_ends.send_replace(began + RENEW_DEADLINE);
        }
        claimed
    }

    /// The calls go out together. In turn, those of five Leases outlast a term on a busy API server.
    async fn try_claim(&mut self) -> Result<bool, kube::Error> {
        let leases = try_join_all(self.seen.keys().map(|name| self.api.get_opt(name))).await?;
        let mut free = Vec::new();
        for ((name, (version, since)), lease) in self.seen.iter_mut().zip(leases) {
            let lease = lease.unwrap_or_default();
            if lease.metadata.resource_version != *version {
                (*version, *since) = (lease.metadata.resource_version.clone(), Instant::now());
            }
            let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_ref());
            if holder.is_none_or(|it| it.is_empty() || *it == self.identity)
                || since.elapsed() >= DURATION
            {
                free.push((*name, lease));
            }
        }
        if free.len() < self.seen.len() {
            return Ok(false);
        }
        let specs = free.iter().filter_map(|(_, lease)| lease.spec.as_ref());
        let of_others = specs.filter(|spec| spec.holder_identity.as_ref() != Some(&self.identity));
        let renewed = of_others.filter_map(|spec| Some(spec.renew_time.as_ref()?.0)).max();
        self.vacant_since = renewed.or(self.vacant_since);
        let (ours, others): (Vec<_>, Vec<_>) = free.into_iter().partition(|(_, lease)| {
            lease.spec.as_ref().and_then(|it| it.holder_identity.as_ref()) == Some(&self.identity)
        });
        try_join_all(ours.into_iter().map(|(name, lease)| self.take(name, lease))).await?;
        // Leases are taken in a fixed order, so the rival that gets the first gets all.
        for (name, lease) in others {
            self.take(name, lease).await?;
        }
        Ok(true)
    }

    async fn take(&self, name: &str, mut lease: Lease) -> Result<(), kube::Error> {
        let (old, now) = (lease.spec.take().unwrap_or_default(), MicroTime(Timestamp::now()));
        let is_ours = old.holder_identity.as_ref() == Some(&self.identity);
        lease.metadata.name = Some(name.to_owned());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: DURATION.as_secs().try_into().ok(),
            acquire_time: if is_ours { old.acquire_time } else { Some(now.clone()) },
            renew_time: Some(now),
            ..LeaseSpec::default()
        });
        // Both calls fail if a rival has written since our read.
        match lease.metadata.resource_version {
            None => self.api.create(&PostParams::default(), &lease).await.map(drop),
            Some(_) => self.api.replace(name, &PostParams::default(), &lease).await.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        convert::Infallible,
        sync::{Arc, Mutex},
    };

    use kube::client::Body;
    use serde_json::json;

    use super::*;

    /// An API server that has five vacant Leases, and takes this long over each call.
    fn candidate(delay: Duration) -> Candidate {
        let stored = Arc::new(Mutex::new(BTreeMap::new()));
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let stored = stored.clone();
            async move {
                sleep(delay).await;
                let path = request.uri().path().to_owned();
                let written = request.into_body().collect_bytes().await.unwrap();
                let vacant = json!({ "metadata": { "resourceVersion": "1" } }).to_string();
                let mut stored = stored.lock().unwrap();
                let lease = stored.entry(path).or_insert(vacant.into_bytes());
                if !written.is_empty() {
                    *lease = written.to_vec();
                }
                Ok::<_, Infallible>(http::Response::new(Body::from(lease.clone())))
            }
        });
        Candidate::new(Client::new(service, "ns"), "ns", &["a", "b", "c", "d", "e"], "us".into())
    }

    #[tokio::test]
    async fn a_leader_keeps_five_leases_on_a_slow_api_server() {
        let mut candidate = candidate(Duration::from_millis(450));
        candidate.win().await;
        assert!(timeout(RENEW_DEADLINE, candidate.renew()).await.is_err());

        candidate.resign().await;
        for name in candidate.seen.keys() {
            assert_eq!(candidate.api.get(name).await.unwrap().spec.unwrap().holder_identity, None);
        }
    }
}
