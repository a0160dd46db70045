//! The target groups of Application and Network Load Balancers.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::client::{Client, ELB, Members};
use crate::{Error, Target, TargetState};

/// The target groups with instance targets behind each address that a load balancer has.
pub(super) async fn target_groups(
    client: &Client,
    addresses: &[String],
) -> Result<BTreeMap<String, Vec<String>>, Error> {
    if addresses.is_empty() {
        return Ok(BTreeMap::new());
    }
    let mut balancers = list(client, "DescribeLoadBalancers").await?;
    let address_of =
        |it: &Entry| addresses.iter().find(|own| own.eq_ignore_ascii_case(&it.dns_name));
    balancers.retain(|it| address_of(it).is_some());
    if balancers.is_empty() {
        return Ok(BTreeMap::new());
    }
    let groups = list(client, "DescribeTargetGroups").await?;
    let behind = |balancer: &Entry| {
        let is_behind = |it: &&Entry| {
            let mut senders = it.load_balancer_arns.iter().flat_map(|it| &it.member);
            it.target_type == "instance" && senders.any(|it| *it == balancer.load_balancer_arn)
        };
        let arns = groups.iter().filter(is_behind).map(|it| it.target_group_arn.clone());
        Some((address_of(balancer)?.clone(), arns.collect()))
    };
    Ok(balancers.iter().filter_map(behind).collect())
}

/// Neither list can be filtered by what we know, and one page holds 400.
async fn list(client: &Client, action: &str) -> Result<Vec<Entry>, Error> {
    let (mut entries, mut marker) = (Vec::new(), None::<String>);
    loop {
        let params = Vec::from_iter(marker.map(|marker| ("Marker", marker)));
        let Reply::<Page> { result } = client.query(ELB, action, &params).await?;
        entries.extend(result.entries.member);
        marker = result.next_marker.filter(|marker| !marker.is_empty());
        if marker.is_none() {
            return Ok(entries);
        }
    }
}

pub(super) async fn targets(client: &Client, arn: &str) -> Result<Vec<Target>, Error> {
    let params = [("TargetGroupArn", arn)];
    let Reply::<Health> { result } = match client.query(ELB, "DescribeTargetHealth", &params).await
    {
        Err(failure) if failure.code == "TargetGroupNotFound" => return Ok(Vec::new()),
        reply => reply?,
    };
    let read = |Description { target, target_health }| {
        let state = match &*target_health.state {
            "unused" => return None,
            "healthy" => TargetState::Healthy,
            "unhealthy" => TargetState::Unhealthy,
            "draining" | "unhealthy.draining" => TargetState::Draining,
            _ => TargetState::Registering,
        };
        Some(Target::new(target.id, state).with_port(target.port))
    };
    Ok(result.target_health_descriptions.member.into_iter().filter_map(read).collect())
}

#[derive(Deserialize)]
struct Reply<T> {
    #[serde(
        alias = "DescribeLoadBalancersResult",
        alias = "DescribeTargetGroupsResult",
        alias = "DescribeTargetHealthResult"
    )]
    result: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(alias = "LoadBalancers", alias = "TargetGroups")]
    entries: Members<Entry>,
    next_marker: Option<String>,
}

/// A load balancer or a target group.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase", default)]
struct Entry {
    load_balancer_arn: String,
    #[serde(rename = "DNSName")]
    dns_name: String,
    target_group_arn: String,
    target_type: String,
    load_balancer_arns: Option<Members<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Health {
    target_health_descriptions: Members<Description>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Description {
    target: Address,
    target_health: State,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Address {
    id: String,
    #[serde(default)]
    port: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct State {
    state: String,
}
