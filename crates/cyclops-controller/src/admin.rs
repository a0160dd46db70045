//! The admin port: `/metrics`, `/healthz` and `/readyz`.

use std::{convert::Infallible, fmt, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::StreamBody;
use hyper::{
    body::{Body, Bytes, Frame, Incoming},
    server::conn::http1,
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, mpsc},
    task::spawn_blocking,
    time,
};

use crate::metrics::Metrics;

const CONNECTION_DEADLINE: Duration = Duration::from_secs(30);
/// Bounds the memory that metrics pages take.
static SCRAPES_AT_ONCE: Semaphore = Semaphore::const_new(4);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) -> Infallible {
    let service = tower::service_fn(move |request: Request<Incoming>| {
        std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), &metrics)))
    });
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let service = TowerToHyperService::new(service.clone());
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), service);
                tokio::spawn(time::timeout(CONNECTION_DEADLINE, connection));
            }
            Err(error) => {
                tracing::warn!(%error, "the admin port cannot accept a connection");
                time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

fn respond(
    path: &str,
    metrics: &Arc<Metrics>,
) -> Response<impl Body<Data = Bytes, Error = fmt::Error> + use<>> {
    let saying = |status, text: &str| {
        (status, "text/plain", stream::iter([Ok(format!("{text}\n"))]).boxed())
    };
    let plain = |status: StatusCode| saying(status, &status.to_string());
    let (status, content_type, parts) = match (path, metrics.health.failure(time::Instant::now())) {
        ("/metrics", _) => (StatusCode::OK, PROMETHEUS_TEXT, render(metrics.clone()).boxed()),
        ("/healthz", Some(failure)) => saying(StatusCode::SERVICE_UNAVAILABLE, failure),
        ("/readyz", _) if !metrics.health.is_ready() => plain(StatusCode::SERVICE_UNAVAILABLE),
        ("/healthz" | "/readyz", _) => plain(StatusCode::OK),
        _ => plain(StatusCode::NOT_FOUND),
    };
    let mut response =
        Response::new(StreamBody::new(parts.map_ok(|part| Frame::data(Bytes::from(part)))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The page needs the engine's cache, and this thread must never wait for that.
fn render(metrics: Arc<Metrics>) -> impl Stream<Item = Result<String, fmt::Error>> {
    let parts = async {
        let (turn, (sender, mut parts)) = (SCRAPES_AT_ONCE.acquire().await, mpsc::channel(16));
        spawn_blocking(move || {
            let _turn = turn;
            metrics.render().try_for_each(|part| sender.blocking_send(part))
        });
        stream::poll_fn(move |context| parts.poll_recv(context))
    };
    stream::once(parts).flatten()
}
