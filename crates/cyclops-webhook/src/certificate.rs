//! The certificate that the webhook serves.
//!
//! Without cert-manager each replica makes its own, and adds it to the bundle that the API server
//! trusts. So no key is ever stored, and the operator needs no right to Secrets.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{ValidatingWebhookConfiguration, WebhookClientConfig},
};
use kube::{Api, Client, api::PostParams};
use rcgen::{CertificateParams, DnType, KeyPair};
use tokio::{
    sync::watch,
    time::{error::Elapsed, sleep, timeout},
};
use tokio_rustls::rustls::{
    self, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{
        CertificateDer, PrivateKeyDer,
        pem::{self, PemObject},
    },
};

const LOOK_EVERY: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(30);
const RENEWED_AFTER: Duration = Duration::from_hours(30 * 24);
const VALID_FOR: Duration = Duration::from_hours(90 * 24);
const CLOCK_SKEW: Duration = Duration::from_hours(1);
/// The oldest drop out. A replica whose certificate is among them adds it again.
const MOST_IN_BUNDLE: usize = 16;
const END: &str = "-----END CERTIFICATE-----";

/// Where the certificate comes from.
pub enum Source {
    /// `tls.crt` and `tls.key` in this folder, which are read again as they change.
    Folder(PathBuf),
    /// The webhook's own certificate, for the ValidatingWebhookConfiguration with this name.
    Own(Client, String),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, pem::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Making(#[from] rcgen::Error),
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("the API server did not answer in time")]
    TimedOut(#[from] Elapsed),
}

struct Own {
    hosts: BTreeSet<String>,
    made: SystemTime,
    pem: String,
    config: Arc<ServerConfig>,
}

impl Source {
    /// After a failure, the last good certificate stays.
    pub(crate) async fn follow(
        self,
        serving: &watch::Sender<Option<Arc<ServerConfig>>>,
    ) -> Infallible {
        let mut own = None;
        loop {
            let found = match &self {
                Self::Folder(folder) => read(folder).map(Some),
                Self::Own(client, name) => {
                    let is_first = serving.borrow().is_none();
                    let published =
                        timeout(DEADLINE, publish(client, name, &mut own, is_first)).await;
                    published.unwrap_or_else(|late| Err(late.into()))
                }
            };
            match found {
                Ok(Some(config)) => drop(serving.send_replace(Some(config))),
                Ok(None) => {}
                Err(error) => tracing::warn!(%error, "the webhook's certificate cannot be renewed"),
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

fn read(folder: &Path) -> Result<Arc<ServerConfig>, Error> {
    let (chain, key) = (folder.join("tls.crt"), folder.join("tls.key"));
    let certificates = CertificateDer::pem_file_iter(&chain).and_then(Iterator::collect);
    config(
        certificates.map_err(|error| Error::File(chain, error))?,
        PrivateKeyDer::from_pem_file(&key).map_err(|error| Error::File(key, error))?,
    )
}

fn config(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<Arc<ServerConfig>, Error> {
    let builder = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    Ok(Arc::new(
        builder
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?,
    ))
}

/// Returns what to serve. A renewed certificate waits a round, for every API server to trust it.
async fn publish(
    client: &Client,
    name: &str,
    own: &mut Option<Own>,
    is_first: bool,
) -> Result<Option<Arc<ServerConfig>>, Error> {
    let api = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    let stored = api.get(name).await?;
    let hosts = stored.webhooks.iter().flatten().filter_map(|it| host(&it.client_config)).collect();
    let now = SystemTime::now();
    let kept = own.take().filter(|own| own.suits(&hosts, now));
    let own = own.insert(kept.map_or_else(|| Own::new(hosts, now), Ok)?);

    let mut wanted = stored.clone();
    for webhook in wanted.webhooks.iter_mut().flatten() {
        let bundle = webhook.client_config.ca_bundle.get_or_insert_default();
        *bundle =
            ByteString(with_certificate(&String::from_utf8_lossy(&bundle.0), &own.pem).into());
    }
    if wanted != stored {
        api.replace(name, &PostParams::default(), &wanted).await?;
    }
    Ok((is_first || wanted == stored).then(|| own.config.clone()))
}

fn host(config: &WebhookClientConfig) -> Option<String> {
    if let Some(service) = &config.service {
        return Some(format!("{}.{}.svc", service.name, service.namespace));
    }
    Some(
        config.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned(),
    )
}

fn with_certificate(bundle: &str, pem: &str) -> String {
    if bundle.contains(pem) {
        return bundle.to_owned();
    }
    let known: Vec<_> =
        bundle.split_inclusive(END).map(str::trim).filter(|it| it.ends_with(END)).collect();
    let kept = known.split_at(known.len().saturating_sub(MOST_IN_BUNDLE - 1)).1;
    [kept, &[pem]].concat().join("\n")
}

impl Own {
    fn new(hosts: BTreeSet<String>, now: SystemTime) -> Result<Self, Error> {
        let (key, mut params) =
            (KeyPair::generate()?, CertificateParams::new(Vec::from_iter(hosts.clone()))?);
        let today =
            rcgen::date_time_ymd(1970, 1, 1) + now.duration_since(UNIX_EPOCH).unwrap_or_default();
        (params.not_before, params.not_after) = (today - CLOCK_SKEW, today + VALID_FOR);
        params.distinguished_name.push(DnType::CommonName, "cyclops-webhook");
        let certificate = params.self_signed(&key)?;
        let config = config(
            vec![certificate.der().clone()],
            PrivateKeyDer::Pkcs8(key.serialize_der().into()),
        )?;
        Ok(Self { hosts, made: now, pem: certificate.pem().trim().to_owned(), config })
    }

    fn suits(&self, hosts: &BTreeSet<String>, now: SystemTime) -> bool {
        self.hosts == *hosts && now.duration_since(self.made).unwrap_or_default() < RENEWED_AFTER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(host: &str) -> BTreeSet<String> {
        [host.to_owned()].into()
    }

    #[test]
    fn a_certificate_is_renewed_with_age_or_for_another_host() {
        let now = SystemTime::now();
        let own = Own::new(hosts("a.ns.svc"), now).unwrap();
        assert!(own.suits(&hosts("a.ns.svc"), now + RENEWED_AFTER / 2));
        assert!(
            !own.suits(&hosts("a.ns.svc"), now + RENEWED_AFTER)
                && !own.suits(&hosts("b.ns.svc"), now)
        );
    }

    #[test]
    fn the_bundle_keeps_the_newest_certificates_once_each() {
        let made: Vec<_> =
            (0..20).map(|_| Own::new(hosts("a"), SystemTime::now()).unwrap().pem).collect();
        let bundle = made.iter().fold(String::new(), |bundle, pem| with_certificate(&bundle, pem));
        assert_eq!(bundle, made[4..].join("\n"));
        assert_eq!(with_certificate(&bundle, &made[10]), bundle);
    }
}
