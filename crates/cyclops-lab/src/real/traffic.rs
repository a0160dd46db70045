//! A client that sends 20 requests a second through a Service, each on a new connection.

use std::{fmt, net::SocketAddr, thread, time::Duration};

use cyclops_plan::Timestamp;
use tokio::{sync::oneshot, task::JoinSet, time};

use super::RealLab;
use crate::{Error, Result, eventually};

const BETWEEN_REQUESTS: Duration = Duration::from_millis(50);

/// A request that has had no whole answer by then has failed. None is repeated.
const REQUEST_LIMIT: Duration = Duration::from_secs(3);

pub struct Traffic {
    stop: oneshot::Sender<()>,
    tally: oneshot::Receiver<Result<Tally>>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub sent: usize,
    /// When each failed request was sent, and what went wrong.
    pub failed: Vec<(Timestamp, String)>,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} of {}", self.failed.len(), self.sent))
    }
}

impl Traffic {
    /// Begins once the Service has answered for a second, so that the proxies have its pods.
    pub async fn start(lab: &RealLab, service: &str) -> Result<Self> {
        Self::start_at((lab.address_of(service).await?, 80).into()).await
    }

    pub async fn start_at(address: SocketAddr) -> Result<Self> {
        let (client, mut answers) = (client()?, 0);
        eventually(&format!("{address} to answer"), async || {
            answers = if request(client.clone(), address).await.is_ok() { answers + 1 } else { 0 };
            Ok((answers == 10).then_some(()))
        })
        .await?;
        let ((stop, stopped), (done, tally)) = (oneshot::channel(), oneshot::channel());
        // The client runs in a thread of its own, so that the lab's other work does not delay it.
        thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            done.send(
                runtime.map_err(Error::from).and_then(|it| it.block_on(run(address, stopped))),
            )
        });
        Ok(Self { stop, tally })
    }

    pub async fn stop(self) -> Result<Tally> {
        drop(self.stop);
        self.tally.await.map_err(|_| Error::Setup("the client has died".into()))?
    }
}

fn client() -> Result<reqwest::Client> {
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    Ok(builder.pool_max_idle_per_host(0).timeout(REQUEST_LIMIT).build()?)
}

async fn request(client: reqwest::Client, address: SocketAddr) -> reqwest::Result<()> {
    let answer = client.get(format!("http://{address}/")).send().await?;
    answer.error_for_status()?.bytes().await.map(drop)
}

async fn run(address: SocketAddr, mut stopped: oneshot::Receiver<()>) -> Result<Tally> {
    let (client, mut requests) = (client()?, JoinSet::new());
    let mut ticks = time::interval(BETWEEN_REQUESTS);
    // A burst after a stall would overflow the server's backlog, which is 9 in busybox.
    ticks.set_missed_tick_behavior(time::MissedTickBehavior::Skip);
    while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
        ticks.tick().await;
        let (sent, answer) = (Timestamp::now(), request(client.clone(), address));
        requests.spawn(async move { answer.await.map_err(|error| (sent, root_cause(&error))) });
    }
    let outcomes = requests.join_all().await;
    let sent = outcomes.len();
    let mut failed: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    failed.sort();
    Ok(Tally { sent, failed })
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
