//! The calls of maintenance in place that no other kind of cycle makes.

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{Api, Client, api::PostParams};

use crate::client::COMPONENT;

/// Admission judges a Job and its pod apart, and Pod Security refuses only the pod.
pub(super) async fn try_out(client: &Client, job: &Job) -> kube::Result<()> {
    let namespace = job.metadata.namespace.as_deref().unwrap_or_default();
    let params = PostParams { dry_run: true, field_manager: Some(COMPONENT.into()) };
    Api::namespaced(client.clone(), namespace).create(&params, job).await?;
    let template = job.spec.clone().unwrap_or_default().template;
    let mut pod =
        Pod { metadata: template.metadata.unwrap_or_default(), spec: template.spec, status: None };
    pod.metadata.name.clone_from(&job.metadata.name);
    Api::namespaced(client.clone(), namespace).create(&params, &pod).await.map(drop)
}
