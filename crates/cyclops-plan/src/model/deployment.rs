use std::time::Duration;

use cyclops_api::atlassian::v1::keys;
use k8s_openapi::{api::apps::v1 as apps, apimachinery::pkg::util::intstr::IntOrString};

use super::{Meta, Name, Record, annotation};

/// Only the Deployments that ask for an overlap are kept.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deployment {
    pub meta: Meta,
    /// `namespace/name`.
    pub key: Name,
    /// The Deployment has one replica, and wants a second one Ready before that is evicted.
    pub wants_overlap: bool,
    /// The Deployment's strategy never runs a spare pod.
    pub forbids_overlap: bool,
    /// The Deployment's `minReadySeconds`.
    pub min_ready: Duration,
}

impl From<apps::Deployment> for Deployment {
    fn from(deployment: apps::Deployment) -> Self {
        let (meta, spec) = (deployment.metadata, deployment.spec.unwrap_or_default());
        let [namespace, name] = [&meta.namespace, &meta.name].map(|it| super::name(it.as_ref()));
        let mut places = spec.template.metadata.iter().chain([&meta]);
        let opts_in = places.any(|it| annotation(it, keys::OVERLAP) == Some("true"));
        let strategy = spec.strategy.unwrap_or_default();
        let has_no_surge = match strategy.rolling_update.and_then(|it| it.max_surge) {
            Some(IntOrString::Int(pods)) => pods == 0,
            Some(IntOrString::String(share)) => share == "0%",
            None => false,
        };
        Self {
            key: format!("{namespace}/{name}").into(),
            meta: (&meta).into(),
            wants_overlap: opts_in && spec.replicas.unwrap_or(1) == 1,
            forbids_overlap: has_no_surge || strategy.type_.as_deref() == Some("Recreate"),
            min_ready: Duration::from_secs(
                spec.min_ready_seconds.unwrap_or(0).try_into().unwrap_or(0),
            ),
        }
    }
}

impl Record for Deployment {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.key
    }
}
