//! Health checks and triggers.

use std::{
    collections::BTreeMap,
    env,
    error::Error,
    sync::{Mutex, PoisonError},
};

use cyclops_api::{Pattern, atlassian::v1::TlsConfig};
use cyclops_plan::task::{Failure, HttpCall};
use reqwest::{Client, Identity, Method, Response, redirect::Policy};
use tokio::task::spawn_blocking;

use super::{Rules, not_yet, refused, unanswered};

const LARGEST_BODY: usize = 1 << 20;
const MOST_REDIRECTS: usize = 10;

pub(crate) struct Caller {
    rules: Rules,
    /// The HTTP clients, by the names of their certificates' variables.
    clients: Mutex<BTreeMap<[Option<String>; 3], Client>>,
}

impl Caller {
    pub(crate) fn new(rules: Rules) -> Self {
        Self { rules, clients: Mutex::default() }
    }

    /// No failure quotes the URL, which may hold a password, or the body.
    pub(crate) async fn check(&self, call: &HttpCall) -> Result<(), Failure> {
        let url = self.rules.parse(&call.url)?;
        let request = if call.is_trigger {
            self.client(&call.tls)?.request(Method::POST, url).header("content-length", 0)
        } else {
            self.client(&call.tls)?.request(Method::GET, url)
        };
        let response = request.send().await.map_err(|error| {
            let may_have_acted = call.is_trigger && !error.is_connect();
            let failure = unanswered(error);
            if may_have_acted { refused(failure.message) } else { failure }
        })?;
        call.judge_status(response.status().as_u16())?;
        let Some(pattern) = call.pattern.clone() else { return Ok(()) };
        let body = body(response).await?;
        // A large pattern over a large body takes seconds.
        let search =
            spawn_blocking(move || pattern.parse().map(|it: Pattern| it.is_found_in(&body)));
        if search.await.map_err(|error| not_yet(error.to_string()))?.map_err(refused)? {
            return Ok(());
        }
        Err(not_yet("the body does not match regexMatch"))
    }

    fn client(&self, tls: &TlsConfig) -> Result<Client, Failure> {
        let mut clients = self.clients.lock().unwrap_or_else(PoisonError::into_inner);
        let names = tls.variables().map(|name| name.map(str::to_owned));
        if let Some(client) = clients.get(&names) {
            return Ok(client.clone());
        }
        // The cause might quote a key.
        let unusable =
            |_| refused("its tls variables do not hold a usable authority, certificate and key");
        let client = self.build(tls).map_err(unusable)?;
        Ok(clients.entry(names).or_insert(client).clone())
    }

    fn build(&self, tls: &TlsConfig) -> Result<Client, Box<dyn Error>> {
        let rules = self.rules.clone();
        let redirects = Policy::custom(move |attempt| match rules.admit_url(attempt.url()) {
            Ok(()) => Policy::limited(MOST_REDIRECTS).redirect(attempt),
            Err(forbidden) => attempt.error(forbidden),
        });
        let timeout = self.rules.check_timeout;
        // Connecting times out first, so that an unsent call can be told from an unanswered one.
        let connect_timeout = timeout.mul_f64(0.9);
        let mut builder = self
            .rules
            .client()
            .redirect(redirects)
            .timeout(timeout)
            .connect_timeout(connect_timeout);
        let [authority, certificate, key] =
            tls.variables().map(|name| name.map(env::var).transpose());
        if let Some(pem) = authority? {
            builder = builder
                .tls_certs_only(super::authorities(&pem).ok_or("its rootCA holds no certificate")?);
        }
        if let Some((certificate, key)) = certificate?.zip(key?) {
            builder =
                builder.identity(Identity::from_pem(format!("{certificate}\n{key}").as_bytes())?);
        }
        Ok(builder.build()?)
    }
}

async fn body(mut response: Response) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unanswered)? {
        if body.len() + chunk.len() > LARGEST_BODY {
            return Err(not_yet("the body is larger than 1 MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use axum::{
        Router,
        extract::Path,
        http::StatusCode,
        response::Redirect,
        routing::{any, get},
    };
    use cyclops_plan::task::FailureKind;
    use tokio::net::TcpListener;

    use super::*;

    /// Serves on one address, and returns the port.
    async fn serve(host: &str) -> u16 {
        let routes = Router::new()
            .route("/ok", get(async || r#"{"state":"secret"}"#))
            .route("/huge", get(async || "x".repeat(LARGEST_BODY + 1)))
            .route("/slow", any(std::future::pending::<()>))
            .route("/loop", get(async || Redirect::temporary("/loop")))
            .route("/status/{code}", any(async |Path(code)| StatusCode::from_u16(code).unwrap()))
            .route(
                "/to/{host}",
                get(async |Path::<String>(host)| Redirect::temporary(&format!("http://{host}/ok"))),
            );
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(axum::serve(listener, routes).into_future());
        port
    }

    fn get_of(url: String) -> HttpCall {
        HttpCall {
            is_trigger: false,
            url,
            status_codes: Vec::new(),
            pattern: None,
            tls: TlsConfig::default(),
        }
    }

    async fn check(allowed: &str, call: &HttpCall) -> Result<(), Failure> {
        let allowed = allowed.parse().into_iter().collect();
        let check_timeout = Duration::from_secs(if call.url.ends_with("slow") { 1 } else { 60 });
        Caller::new(Rules { allowed, check_timeout, ..Rules::default() }).check(call).await
    }

    #[tokio::test]
    async fn loopback_is_refused_as_an_address_as_a_name_and_after_a_redirect() {
        let (closed, open) = (serve("127.0.0.1").await, serve("127.0.0.2").await);
        for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:7f00:1]"] {
            let direct = format!("http://{host}:{closed}/ok");
            for call in [direct, format!("http://127.0.0.2:{open}/to/{host}:{closed}")].map(get_of)
            {
                let failure = check("127.0.0.2/32", &call).await.unwrap_err();
                assert_eq!(failure.kind, FailureKind::Refused, "{call:?}: {failure:?}");
                assert!(failure.message.contains("--allow-http-cidr"));
                if !host.contains(':') {
                    assert_eq!(check("127.0.0.0/8", &call).await, Ok(()));
                }
            }
        }
    }

    #[tokio::test]
    async fn a_miss_names_its_cause_and_quotes_neither_body_nor_password() {
        let port = serve("127.0.0.1").await;
        for (path, pattern, cause) in [
            ("ok", r#"^{"state":"\w+"}$"#, None),
            ("ok", "ready", Some("does not match")),
            ("huge", "x", Some("larger than 1 MiB")),
            ("status/204", "", Some("status 204")),
            ("slow", "", Some("timed out")),
            ("loop", "", Some("too many redirects")),
        ] {
            let url = format!("http://user:secret@127.0.0.1:{port}/{path}");
            let outcome =
                check("127.0.0.1/32", &HttpCall { pattern: Some(pattern.into()), ..get_of(url) })
                    .await;
            assert_eq!(outcome.is_err(), cause.is_some(), "{path}: {outcome:?}");
            if let Some((Failure { kind, message, .. }, cause)) = outcome.err().zip(cause) {
                assert!(
                    kind == FailureKind::Unknown
                        && message.contains(cause)
                        && !message.contains("secret"),
                    "{message}"
                );
            }
        }
    }

    #[tokio::test]
    async fn a_trigger_is_repeated_only_if_the_node_cannot_have_acted_on_it() {
        let port = serve("127.0.0.1").await;
        let closed = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap().port();
        for (port, path, kind) in [
            (port, "status/202", None),
            (port, "status/503", Some(FailureKind::Unknown)),
            (closed, "", Some(FailureKind::Unknown)),
            (port, "status/500", Some(FailureKind::Refused)),
            (port, "status/200", Some(FailureKind::Refused)),
            (port, "slow", Some(FailureKind::Refused)),
        ] {
            let url = format!("http://127.0.0.1:{port}/{path}");
            let trigger = HttpCall { is_trigger: true, status_codes: vec![202], ..get_of(url) };
            assert_eq!(
                check("127.0.0.1/32", &trigger).await.err().map(|it| it.kind),
                kind,
                "{path}"
            );
        }
    }
}
