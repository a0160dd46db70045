//! HTTPS for the API server.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};

use crate::{Source, review};

/// A review holds an object twice, and etcd stores none above 1.5 MiB.
const LARGEST_BODY: usize = 4 << 20;
/// A body takes up to 30 times its size once it is decoded. So large ones take turns, in a lane of
/// their own that cannot hold up the others.
const LARGEST_SMALL_BODY: u64 = 128 << 10;
static SMALL_REVIEWS: Semaphore = Semaphore::const_new(8);
static LARGE_REVIEWS: Semaphore = Semaphore::const_new(1);
const DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the API server's, so that it is never our side that closes a connection.
const LONGEST_IDLE: Duration = Duration::from_mins(2);

/// Serves `/validate` until it is dropped.
pub async fn serve(listener: TcpListener, source: Source) -> Infallible {
    let config = watch::Sender::new(None);
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(
                    config.borrow().clone().map(|config| tokio::spawn(converse(stream, config))),
                ),
                Err(error) => {
                    tracing::warn!(%error, "the webhook cannot accept a connection");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    };
    tokio::select! {
        never = source.follow(&config) => never,
        never = accept => never,
    }
}

async fn converse(stream: TcpStream, config: Arc<ServerConfig>) {
    let Ok(Ok(stream)) = timeout(DEADLINE, TlsAcceptor::from(config).accept(stream)).await else {
        return;
    };
    let service = tower::service_fn(async |request| {
        let answer =
            timeout(DEADLINE, validate(request)).await.unwrap_or(Err(StatusCode::REQUEST_TIMEOUT));
        Ok::<_, Infallible>(respond(answer))
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(LONGEST_IDLE)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
    if let Err(error) = connection.await {
        tracing::debug!(%error, "a connection to the webhook broke");
    }
}

async fn validate(request: Request<Incoming>) -> Result<String, StatusCode> {
    if request.method() != Method::POST || request.uri().path() != "/validate" {
        return Err(StatusCode::NOT_FOUND);
    }
    if request.body().size_hint().lower() > LARGEST_BODY as u64 {
        return Err(StatusCode::PAYLOAD_TOO_LARGE);
    }
    let is_small = request.body().size_hint().upper().is_some_and(|it| it <= LARGEST_SMALL_BODY);
    let turn = if is_small { &SMALL_REVIEWS } else { &LARGE_REVIEWS }.acquire().await;
    let body = match Limited::new(request.into_body(), LARGEST_BODY).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<LengthLimitError>() => return Err(StatusCode::PAYLOAD_TOO_LARGE),
        Err(_) => return Err(StatusCode::BAD_REQUEST),
    };
    // Compiling a request's patterns must not hold up the Lease, which shares this thread.
    let answer = move || {
        // The turn lasts as long as the work does, though its caller may have gone.
        let _turn = turn;
        review::answer(&body)
    };
    match spawn_blocking(answer).await {
        Ok(Ok(answer)) => Ok(answer.to_string()),
        _ => Err(StatusCode::BAD_REQUEST),
    }
}

fn respond(answer: Result<String, StatusCode>) -> Response<String> {
    let (status, content_type, body) = match answer {
        Ok(json) => (StatusCode::OK, "application/json", json),
        Err(status @ StatusCode::REQUEST_TIMEOUT) => (
            status,
            "text/plain",
            format!("{status}: the review was not read and judged in 10 seconds\n"),
        ),
        Err(status) => (
            status,
            "text/plain",
            format!("{status}: expected an AdmissionReview of at most 4 MiB at /validate\n"),
        ),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
