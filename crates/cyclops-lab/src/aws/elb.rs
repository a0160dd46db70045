//! The answers of Elastic Load Balancing. Each target group has a load balancer of its own.

use super::{
    Cloud, Refusal, TargetGroup,
    query::Params,
    xml::{tag, text},
};

fn balancer_arn(group: &TargetGroup) -> String {
    group.arn().replace("targetgroup", "loadbalancer/net")
}

fn list(cloud: &Cloud, params: &Params, name: &str, fields: fn(&TargetGroup) -> String) -> String {
    let members = cloud.target_groups.values().map(|group| tag("member", &fields(group)));
    let (page, marker) = params.page(members, "NextMarker");
    tag(name, &page) + &marker
}

pub(super) fn describe_balancers(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    cloud.admit("DescribeLoadBalancers")?;
    Ok(list(cloud, params, "LoadBalancers", |group| {
        text("LoadBalancerArn", balancer_arn(group)) + &text("DNSName", group.address())
    }))
}

pub(super) fn describe_target_groups(
    cloud: &mut Cloud,
    params: &Params,
) -> Result<String, Refusal> {
    cloud.admit("DescribeTargetGroups")?;
    Ok(list(cloud, params, "TargetGroups", |group| {
        text("TargetGroupArn", group.arn())
            + &text("TargetType", "instance")
            + &tag("LoadBalancerArns", &text("member", balancer_arn(group)))
    }))
}

pub(super) fn describe_health(cloud: &mut Cloud, params: &Params) -> Result<String, Refusal> {
    cloud.admit("DescribeTargetHealth")?;
    let arn = params.text("TargetGroupArn");
    let group = cloud.target_groups.values().find(|group| group.arn() == arn);
    let group = group.ok_or(Refusal::new(400, "TargetGroupNotFound", "no such target group"))?;
    let members = group.targets.iter().map(|(id, target)| {
        let state = text("State", format!("{:?}", target.health).to_lowercase());
        let address = text("Id", id) + &text("Port", group.port);
        tag("member", &(tag("Target", &address) + &tag("TargetHealth", &state)))
    });
    Ok(tag("TargetHealthDescriptions", &members.collect::<String>()))
}
