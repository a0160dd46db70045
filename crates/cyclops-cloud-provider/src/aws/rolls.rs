//! The other things that replace a group's instances: an instance refresh, EKS and CloudFormation.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;

use super::client::{AUTO_SCALING, CLOUDFORMATION, Client, EKS, Members};
use crate::{Error, ErrorKind};

pub(super) const EKS_CLUSTER: &str = "eks:cluster-name";
pub(super) const EKS_NODE_GROUP: &str = "eks:nodegroup-name";
const STACK: &str = "aws:cloudformation:stack-id";
const RESOURCE: &str = "aws:cloudformation:logical-id";

/// A private network may have no way to these services, and must not wait long for them.
const DEADLINE: Duration = Duration::from_secs(10);

type Roll = Result<Option<String>, Error>;

/// Any roll that one of them reports. It is an error if none does, and one could not be asked.
pub(super) async fn find(client: &Client, group: &str, tags: &BTreeMap<String, String>) -> Roll {
    let pair = |first, second| tags.get(first).zip(tags.get(second));
    let answers = tokio::join!(
        in_time(of_eks(client, pair(EKS_CLUSTER, EKS_NODE_GROUP))),
        in_time(of_stack(client, pair(STACK, RESOURCE))),
        in_time(of_refresh(client, group)),
    );
    let rank = |answer: &Roll| match answer {
        Ok(Some(_)) => 0,
        Err(error) if error.kind() == ErrorKind::Throttled => 1,
        Err(_) => 2,
        Ok(None) => 3,
    };
    <[Roll; 3]>::from(answers).into_iter().min_by_key(rank).unwrap_or(Ok(None))
}

async fn in_time(read: impl Future<Output = Roll>) -> Roll {
    let late = |_| Error::new(ErrorKind::Unavailable, format!("no answer in {DEADLINE:?}"));
    tokio::time::timeout(DEADLINE, read).await.map_err(late)?
}

async fn of_refresh(client: &Client, group: &str) -> Roll {
    // The newest comes first, and only one runs at a time.
    let params = [("AutoScalingGroupName", group), ("MaxRecords", "1")];
    let Reply::<Refreshes> { result } =
        client.query(AUTO_SCALING, "DescribeInstanceRefreshes", &params).await?;
    let running = result.instance_refreshes.member.into_iter().find(|it| {
        ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"]
            .contains(&&*it.status)
    });
    Ok(running.map(|it| format!("instance refresh {} is {}", it.instance_refresh_id, it.status)))
}

async fn of_eks(client: &Client, names: Option<(&String, &String)>) -> Roll {
    let Some((cluster, name)) = names else { return Ok(None) };
    let path = ["clusters", cluster, "node-groups", name];
    let EksReply { nodegroup } = client.get(EKS, "DescribeNodegroup", &path).await?;
    let is_busy = matches!(&*nodegroup.status, "UPDATING" | "DELETING");
    Ok(is_busy.then(|| format!("EKS node group {name} is {}", nodegroup.status)))
}

/// The rest of the stack may be waiting for a cycle, so only the group's own resource counts.
async fn of_stack(client: &Client, names: Option<(&String, &String)>) -> Roll {
    let Some((stack, name)) = names else { return Ok(None) };
    let params = [("StackName", stack), ("LogicalResourceId", name)];
    let Reply::<StackResource> { result } =
        client.query(CLOUDFORMATION, "DescribeStackResource", &params).await?;
    let status = result.stack_resource_detail.status;
    Ok(status.ends_with("_IN_PROGRESS").then(|| format!("CloudFormation has {name} in {status}")))
}

#[derive(Deserialize)]
struct Reply<T> {
    #[serde(alias = "DescribeInstanceRefreshesResult", alias = "DescribeStackResourceResult")]
    result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refreshes {
    instance_refreshes: Members<Refresh>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refresh {
    instance_refresh_id: String,
    status: String,
}

#[derive(Deserialize)]
struct EksReply {
    nodegroup: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StackResource {
    stack_resource_detail: Status,
}

#[derive(Deserialize)]
struct Status {
    #[serde(alias = "ResourceStatus")]
    status: String,
}
