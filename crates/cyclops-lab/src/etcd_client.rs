//! A client of the etcd that runs in the lab's pods. It uses the JSON gateway, and so shares nothing
//! with the operator's.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use crate::{Error, Result, eventually, machines::Network};

/// A write that a leader drops as it hands over gets no answer for many seconds. So after this
/// long it is sent to the next member too, while the earlier attempts stay open.
const HEDGE_AFTER: Duration = Duration::from_millis(250);

const CALL_LIMIT: Duration = Duration::from_secs(3);

/// A pause that leaves the two cores of a small machine some time for etcd.
const BREATH: Duration = Duration::from_millis(5);

/// Like a client of a Service, it calls the pods that are Ready.
#[derive(Clone)]
pub struct EtcdClient {
    route: Route,
    /// The client's certificate and key.
    pem: Option<String>,
}

#[derive(Clone)]
enum Route {
    /// Calls the pods directly, since simulated machines have no kube-proxy.
    Pods(Network),
    Service(IpAddr),
}

/// Writes one key after another.
pub struct Writer {
    stop: oneshot::Sender<()>,
    writes: oneshot::Receiver<Result<Writes>>,
}

#[derive(Debug, Default)]
pub struct Writes {
    pub acknowledged: BTreeSet<String>,
    /// The longest time from first sending a key to its acknowledgement.
    pub longest_wait: Duration,
}

impl EtcdClient {
    pub(crate) fn of_pods(network: Network, pem: Option<String>) -> Self {
        Self { route: Route::Pods(network), pem }
    }

    pub fn of_service(address: IpAddr) -> Self {
        Self { route: Route::Service(address), pem: None }
    }

    fn addresses(&self) -> Vec<IpAddr> {
        match &self.route {
            Route::Pods(network) => network.ready_addresses(),
            Route::Service(address) => vec![*address],
        }
    }

    fn http(&self) -> Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder().no_proxy().http1_only().timeout(CALL_LIMIT);
        if let Some(pem) = &self.pem {
            builder = builder.identity(reqwest::Identity::from_pem(pem.as_bytes())?);
        }
        // The members' names resolve only in their pods.
        Ok(builder.tls_danger_accept_invalid_certs(true).build()?)
    }

    async fn post(
        &self,
        http: &reqwest::Client,
        member: IpAddr,
        path: &str,
        body: &Value,
    ) -> Result<Value> {
        let scheme = if self.pem.is_some() { "https" } else { "http" };
        let call = http.post(format!("{scheme}://{member}:2379/v3beta/{path}")).json(body);
        Ok(call.send().await?.error_for_status()?.json().await?)
    }

    /// The first answer of any member.
    pub async fn ask(&self, path: &str, body: &Value) -> Result<Value> {
        let http = self.http()?;
        eventually(&format!("etcd to answer {path}"), async || {
            let Some(member) = fastrand::choice(self.addresses()) else {
                return Ok(None);
            };
            Ok(self.post(&http, member, path, body).await.ok())
        })
        .await
    }

    pub async fn put(&self, key: &str) -> Result<()> {
        self.ask("kv/put", &json!({ "key": BASE64.encode(key) })).await.map(drop)
    }

    pub async fn keys(&self) -> Result<BTreeSet<String>> {
        let all = json!({ "key": BASE64.encode([0]), "range_end": BASE64.encode([0]), "keys_only": true });
        let found = self.ask("kv/range", &all).await?;
        let key =
            |entry: &Value| String::from_utf8(BASE64.decode(entry["key"].as_str()?).ok()?).ok();
        Ok(found["kvs"].as_array().into_iter().flatten().filter_map(key).collect())
    }

    /// What the members have logged that may explain a slow write.
    pub fn upsets(&self) -> Result<String> {
        match &self.route {
            Route::Pods(network) => network.upsets(),
            Route::Service(_) => Ok("see the logs of their pods".to_owned()),
        }
    }

    /// Writes in a thread of its own, so that the test's other work is not taken for etcd's delay.
    pub fn keep_writing(&self) -> Writer {
        let ((stop, stopped), (done, writes), client) =
            (oneshot::channel(), oneshot::channel(), self.clone());
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            done.send(
                runtime.map_err(Error::from).and_then(|it| it.block_on(client.write(stopped))),
            )
        });
        Writer { stop, writes }
    }

    async fn write(&self, mut stopped: oneshot::Receiver<()>) -> Result<Writes> {
        let (http, run, mut writes, mut turn) =
            (self.http()?, fastrand::u32(..), Writes::default(), 0);
        let mut goes_on = || stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty);
        while goes_on() {
            let (key, began) = (format!("{run}/{}", writes.acknowledged.len()), Instant::now());
            let put = json!({ "key": BASE64.encode(&key) });
            let (mut attempts, mut is_acknowledged) = (FuturesUnordered::new(), false);
            while !is_acknowledged && goes_on() {
                let members = self.addresses();
                turn += 1;
                attempts.extend(
                    members
                        .get(turn % members.len().max(1))
                        .map(|it| self.post(&http, *it, "kv/put", &put)),
                );
                is_acknowledged =
                    matches!(timeout(HEDGE_AFTER, attempts.next()).await, Ok(Some(Ok(_))));
                writes.longest_wait = writes.longest_wait.max(began.elapsed());
                sleep(BREATH).await;
            }
            writes.acknowledged.extend(is_acknowledged.then_some(key));
        }
        Ok(writes)
    }
}

impl Writer {
    pub async fn stop(self) -> Result<Writes> {
        drop(self.stop);
        self.writes.await.map_err(|_| Error::Setup("the writer has died".into()))?
    }
}
