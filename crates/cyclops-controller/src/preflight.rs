//! What must hold before the operator does anything.

use std::{collections::BTreeSet, time::Duration};

use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, CycleNodeStatus, NodeGroup},
    cyclops::v1alpha1::MachinePoolSet,
    etcd::v1beta2::EtcdCluster,
    nodedisruption::v1alpha1::{ApplicationDisruptionBudget, NodeDisruption, NodeDisruptionBudget},
};
use futures::future::try_join_all;
use k8s_openapi::{Resource, api::authorization::v1::SelfSubjectAccessReview};
use kube::{Api, Client, api::PostParams};

use crate::{
    client::{ApiError, in_time},
    permissions::Permission,
};

const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("its permissions cannot be checked: {0}")]
    Unchecked(ApiError),
    #[error("it lacks these permissions: {}", .0.join(", "))]
    Denied(Vec<String>),
    #[error("the API server cannot be read: {0}")]
    Unread(ApiError),
    #[error("the definition of {0} is not installed: apply the chart's definition of it")]
    Missing(&'static str),
    #[error(
        "the definition of {kind} is {maker}: stop its programs, then apply the chart's definition of it"
    )]
    Foreign { kind: &'static str, maker: &'static str },
}

/// Returns once our definitions are installed and the permissions granted, and says what is wrong
/// until then.
pub async fn await_clearance(client: &Client, permissions: &BTreeSet<Permission>) {
    loop {
        let (definitions, permissions) =
            tokio::join!(check_crds(client, permissions), check_permissions(client, permissions));
        if definitions.is_ok() && permissions.is_ok() {
            return;
        }
        for problem in [definitions.err(), permissions.err()].into_iter().flatten() {
            tracing::error!("doing nothing, because {problem}");
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Whether permissions that the operator can do without have been granted. It waits for an answer.
pub async fn are_granted(client: &Client, permissions: &BTreeSet<Permission>) -> bool {
    loop {
        match check_permissions(client, permissions).await {
            Err(problem @ Problem::Unchecked(_)) => {
                tracing::error!("doing nothing, because {problem}")
            }
            outcome => return outcome.is_ok(),
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn check_permissions(
    client: &Client,
    permissions: &BTreeSet<Permission>,
) -> Result<(), Problem> {
    let answers = try_join_all(permissions.iter().map(|permission| is_granted(client, permission)));
    let answers = answers.await.map_err(|error| Problem::Unchecked(error.into()))?;
    let lacking = permissions.iter().zip(answers).filter(|(_, is_granted)| !is_granted);
    let lacking: Vec<_> = lacking.map(|(permission, _)| permission.to_string()).collect();
    if lacking.is_empty() {
        return Ok(());
    }
    Err(Problem::Denied(lacking))
}

/// Every user may ask this of themselves.
async fn is_granted(client: &Client, permission: &Permission) -> kube::Result<bool> {
    let mut review = SelfSubjectAccessReview::default();
    review.spec.resource_attributes = Some(permission.attributes());
    let answer = in_time(Api::all(client.clone()).create(&PostParams::default(), &review)).await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}

/// Each kind that is used must have our definition. Discovery tells, and needs no permission.
async fn check_crds(client: &Client, permissions: &BTreeSet<Permission>) -> Result<(), Problem> {
    let uses = |resource: &str| permissions.iter().any(|it| it.resource == resource);
    if uses(CycleNodeRequest::URL_PATH_SEGMENT) {
        let kinds = [
            CycleNodeRequest::URL_PATH_SEGMENT,
            CycleNodeStatus::URL_PATH_SEGMENT,
            NodeGroup::URL_PATH_SEGMENT,
        ];
        check_group(client, CycleNodeRequest::API_VERSION, &kinds).await?;
    }
    if uses(MachinePoolSet::URL_PATH_SEGMENT) {
        check_group(client, MachinePoolSet::API_VERSION, &[MachinePoolSet::URL_PATH_SEGMENT])
            .await?;
    }
    if uses("etcdclusters/status") {
        check_group(client, EtcdCluster::API_VERSION, &[EtcdCluster::URL_PATH_SEGMENT]).await?;
    }
    // The engine alone can do without these.
    if uses("nodedisruptions/status") {
        let kinds = [
            ApplicationDisruptionBudget::URL_PATH_SEGMENT,
            NodeDisruptionBudget::URL_PATH_SEGMENT,
            NodeDisruption::URL_PATH_SEGMENT,
        ];
        check_group(client, NodeDisruption::API_VERSION, &kinds).await?;
    }
    Ok(())
}

async fn check_group(
    client: &Client,
    api_version: &str,
    kinds: &[&'static str],
) -> Result<(), Problem> {
    let served = match in_time(client.list_api_group_resources(api_version)).await {
        Ok(list) => list.resources,
        Err(kube::Error::Api(status)) if status.code == 404 => Vec::new(),
        Err(error) => return Err(Problem::Unread(error.into())),
    };
    let is_installed = |name: &str| served.iter().any(|resource| resource.name == name);
    for kind in kinds {
        if !is_installed(kind) {
            return Err(Problem::Missing(kind));
        }
        if !is_installed(&format!("{kind}/status")) {
            let maker = if api_version == EtcdCluster::API_VERSION {
                "CoreOS's operator's"
            } else {
                "the Go Cyclops's"
            };
            return Err(Problem::Foreign { kind, maker });
        }
    }
    Ok(())
}
