//! What must hold before the operator does anything.

use std::time::Duration;

use cyclops_api::atlassian::v1::{CycleNodeRequest, CycleNodeStatus, NodeGroup};
use k8s_openapi::Resource;
use kube::Client;

use crate::client::describe;

const RETRY: Duration = Duration::from_secs(5);

/// Returns once our definitions are installed, and says what is wrong until then.
pub async fn await_crds(client: &Client) {
    while let Err(problem) = check_crds(client).await {
        tracing::error!("doing nothing, because {problem}");
        tokio::time::sleep(RETRY).await;
    }
}

/// Uses discovery, which needs no permission.
async fn check_crds(client: &Client) -> Result<(), String> {
    let served = match client.list_api_group_resources(CycleNodeRequest::API_VERSION).await {
        Ok(list) => list.resources,
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return Err(format!("the API server cannot be read: {}", describe(&error))),
    };
    let is_installed = |name: &str| served.iter().any(|resource| resource.name == name);
    for kind in [
        CycleNodeRequest::URL_PATH_SEGMENT,
        CycleNodeStatus::URL_PATH_SEGMENT,
        NodeGroup::URL_PATH_SEGMENT,
    ] {
        if !is_installed(kind) {
            return Err(format!(
                "the definition of {kind} is not installed: apply charts/cyclops/crds"
            ));
        }
        if !is_installed(&format!("{kind}/status")) {
            return Err(format!(
                "the definition of {kind} is the Go Cyclops's: stop its programs, then apply charts/cyclops/crds"
            ));
        }
    }
    Ok(())
}
