//! An admission webhook for evictions. A label on each pod says how it answers.

use std::{fs, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Json, Router, extract::State, routing::post};
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::{net::TcpListener, time::Instant};
use tokio_rustls::rustls::{
    ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::imitations::{Seen, Shared};
use crate::{ControlPlane, Error, Result, Secured, lock};

pub(super) const WAY: &str = "lab.cyclops.atlassian.com/eviction";

/// How long the way `slow` refuses, from the first try.
const SLOW_FOR: Duration = Duration::from_secs(4);

pub(super) struct Server {
    listener: Secured,
    address: SocketAddr,
    authority: Vec<u8>,
}

impl Server {
    /// Uses the API server's own certificate, and so its address.
    pub(super) async fn bind(plane: &ControlPlane) -> Result<Self> {
        let folder = plane.folder();
        let config = || -> Result<_, Box<dyn std::error::Error>> {
            let certificate = CertificateDer::from_pem_file(folder.join("server.crt"))?;
            let key = PrivateKeyDer::from_pem_file(folder.join("server.key"))?;
            let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
            Ok(builder.with_single_cert(vec![certificate], key)?)
        };
        let config = config().map_err(|error| Error::Setup(error.to_string()))?;
        let listener = TcpListener::bind((plane.address().ip(), 0)).await?;
        let (address, authority) = (listener.local_addr()?, fs::read(folder.join("ca.crt"))?);
        Ok(Self { listener: Secured(listener, Arc::new(config).into()), address, authority })
    }

    pub(super) fn configuration(&self, namespace: &str) -> Value {
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": namespace },
            "webhooks": [{
                "name": "evictions.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": namespace } },
                "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"] }],
                "clientConfig": { "url": format!("https://{}", self.address), "caBundle": BASE64.encode(&self.authority) },
            }],
        })
    }

    pub(super) async fn serve(self, seen: Shared) {
        let review = async |State(seen): State<Shared>, Json(review): Json<Value>| {
            let request = &review["request"];
            let refusal = refusal(&mut lock(&seen), request);
            let status = refusal.map(|(code, message)| json!({ "code": code, "message": message }));
            let response =
                json!({ "uid": request["uid"], "allowed": refusal.is_none(), "status": status });
            Json(
                json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }),
            )
        };
        axum::serve(self.listener, Router::new().route("/", post(review)).with_state(seen))
            .await
            .ok();
    }
}

fn refusal(seen: &mut Seen, request: &Value) -> Option<(u16, &'static str)> {
    let key = ["namespace", "name"].map(|it| request[it].as_str().unwrap_or_default().to_owned());
    let pod = seen.pods.get(&key)?;
    let has_ended = pod.status.as_ref()?.phase.as_deref() == Some("Succeeded");
    let way = pod.labels().get(WAY).filter(|_| !has_ended)?;
    let asked = *seen.asked.entry(pod.uid()?).or_insert_with(Instant::now);
    match &**way {
        "roll" => Some((500, "the operator is going to roll the pod")),
        "migrate" => Some((429, "the machine is being migrated")),
        "slow" => (asked.elapsed() < SLOW_FOR).then_some((429, "not yet")),
        _ => Some((403, "a policy forbids it")),
    }
}
