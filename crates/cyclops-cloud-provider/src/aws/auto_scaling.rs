use std::collections::BTreeMap;

use aws_config::{SdkConfig, retry::RetryConfig};
use aws_sdk_autoscaling::{
    Client,
    config::{self, ConfigBag, Intercept, RuntimeComponents, interceptors},
    error::{ProvideErrorMetadata, SdkError},
    types::{Activity, AutoScalingGroup, Instance, ScalingActivityStatusCode, Tag},
};
use serde::de::IgnoredAny;

use super::{
    call::{answered, call, unanswered},
    provider_id,
};
use crate::{Error, ErrorKind, Group, Member, MemberState};

const NAMES_PER_CALL: u8 = 100;
const INSTANCES_PER_CALL: usize = 20;

/// What detaching does to the desired capacity.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Capacity {
    Keep,
    Decrement,
}

pub(super) struct AutoScaling(Client);

/// The SDK reads XML that breaks off as if the rest were absent, and so as a group with no instances.
#[derive(Debug)]
struct WholeReplies;

impl Intercept for WholeReplies {
    fn name(&self) -> &'static str {
        "WholeReplies"
    }

    fn read_after_deserialization(
        &self,
        context: &interceptors::AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let response = context.response();
        if response.status().is_success() {
            quick_xml::de::from_reader::<_, IgnoredAny>(
                response.body().bytes().unwrap_or_default(),
            )?;
        }
        Ok(())
    }
}

impl AutoScaling {
    pub(super) fn new(config: &SdkConfig) -> Self {
        // The SDK would also repeat a change whose answer was lost.
        let config = config::Builder::from(config).retry_config(RetryConfig::disabled());
        Self(Client::from_conf(config.interceptor(WholeReplies).build()))
    }

    pub(super) async fn describe(&self, names: &[String]) -> Result<Vec<AutoScalingGroup>, Error> {
        let mut groups = Vec::new();
        // No names give no chunks, which matters: an empty list would describe the whole account.
        for names in names.chunks(NAMES_PER_CALL.into()) {
            let mut next_token = None;
            loop {
                let request = self
                    .0
                    .describe_auto_scaling_groups()
                    .set_auto_scaling_group_names(Some(names.to_vec()))
                    .max_records(NAMES_PER_CALL.into())
                    .set_next_token(next_token);
                let page = send("DescribeAutoScalingGroups", || request.clone().send()).await?;
                let listed = page.auto_scaling_groups.filter(|it| it.iter().all(is_described));
                groups.extend(listed.ok_or_else(|| {
                    let cause = "autoscaling:DescribeAutoScalingGroups: the reply is incomplete";
                    Error::new(ErrorKind::Unavailable, cause)
                })?);
                next_token = page.next_token.filter(|token| !token.is_empty());
                if next_token.is_none() {
                    break;
                }
            }
        }
        Ok(groups)
    }

    pub(super) async fn detach(
        &self,
        group: &str,
        ids: &[&str],
        capacity: Capacity,
    ) -> Result<(), Error> {
        for ids in ids.chunks(INSTANCES_PER_CALL) {
            let request = self
                .0
                .detach_instances()
                .auto_scaling_group_name(group)
                .set_instance_ids(Some(ids.iter().map(ToString::to_string).collect()))
                .should_decrement_desired_capacity(capacity == Capacity::Decrement);
            send("DetachInstances", || request.clone().send()).await?;
        }
        Ok(())
    }

    pub(super) async fn attach(&self, group: &str, id: &str) -> Result<(), Error> {
        let request = self.0.attach_instances().auto_scaling_group_name(group).instance_ids(id);
        send("AttachInstances", || request.clone().send()).await.map(drop)
    }

    pub(super) async fn terminate(&self, id: &str, shrink: bool) -> Result<(), Error> {
        let request = self
            .0
            .terminate_instance_in_auto_scaling_group()
            .instance_id(id)
            .should_decrement_desired_capacity(shrink);
        send("TerminateInstanceInAutoScalingGroup", || request.clone().send()).await.map(drop)
    }

    pub(super) async fn protect(&self, group: &str, id: &str) -> Result<(), Error> {
        let request = self
            .0
            .set_instance_protection()
            .auto_scaling_group_name(group)
            .instance_ids(id)
            .protected_from_scale_in(true);
        send("SetInstanceProtection", || request.clone().send()).await.map(drop)
    }

    pub(super) async fn set_tags(
        &self,
        group: &str,
        tags: &BTreeMap<String, Option<String>>,
    ) -> Result<(), Error> {
        let tag = |(key, value): (&String, &Option<String>)| {
            let tag =
                Tag::builder().resource_type("auto-scaling-group").resource_id(group).key(key);
            tag.set_value(value.clone()).propagate_at_launch(false).build()
        };
        let (set, removed): (Vec<_>, Vec<_>) =
            tags.iter().map(tag).partition(|it| it.value().is_some());
        if !removed.is_empty() {
            let request = self.0.delete_tags().set_tags(Some(removed));
            send("DeleteTags", || request.clone().send()).await?;
        }
        if !set.is_empty() {
            let request = self.0.create_or_update_tags().set_tags(Some(set));
            send("CreateOrUpdateTags", || request.clone().send()).await?;
        }
        Ok(())
    }

    pub(super) async fn launch_failure(&self, group: &str) -> Result<Option<String>, Error> {
        let request =
            self.0.describe_scaling_activities().auto_scaling_group_name(group).max_records(20);
        let recent = send("DescribeScalingActivities", || request.clone().send()).await?;
        // Newest first. A failure from before the last good launch is old news.
        let launch = recent.activities().iter().find(|activity| {
            activity.description().is_some_and(|text| text.starts_with("Launching"))
        });
        let has_failed = |activity: &&Activity| {
            matches!(
                activity.status_code(),
                Some(ScalingActivityStatusCode::Failed | ScalingActivityStatusCode::Cancelled)
            )
        };
        Ok(launch.filter(has_failed).and_then(Activity::status_message).map(str::to_owned))
    }

    pub(super) async fn update(
        &self,
        group: &str,
        size: Option<u32>,
        max_size: Option<u32>,
    ) -> Result<(), Error> {
        let signed = |size: Option<u32>| {
            let too_large =
                |_| Error::new(ErrorKind::Refused, "the size is beyond what AWS accepts");
            size.map(i32::try_from).transpose().map_err(too_large)
        };
        let request = self
            .0
            .update_auto_scaling_group()
            .auto_scaling_group_name(group)
            .set_desired_capacity(signed(size)?)
            .set_max_size(signed(max_size)?);
        send("UpdateAutoScalingGroup", || request.clone().send()).await.map(drop)
    }
}

async fn send<T, E, F>(action: &str, attempt: impl Fn() -> F) -> Result<T, Error>
where
    E: ProvideErrorMetadata + std::error::Error + 'static,
    F: Future<Output = Result<T, SdkError<E>>>,
{
    let read_error = |error: SdkError<E>| match &error {
        SdkError::ServiceError(answer) => answered(
            answer.raw().status().as_u16(),
            answer.err().code().unwrap_or_default(),
            answer.err().message().unwrap_or_default(),
        ),
        _ => unanswered(&error),
    };
    call(&format!("autoscaling:{action}"), || async { attempt().await.map_err(read_error) }).await
}

/// A missing size must not be read as zero, or a member with a missing field as gone.
fn is_described(group: &AutoScalingGroup) -> bool {
    let is_identified = |it: &Instance| {
        [it.instance_id(), it.availability_zone()]
            .iter()
            .all(|it| it.is_some_and(|it| !it.is_empty()))
            && it.lifecycle_state().is_some()
    };
    group.auto_scaling_group_name().is_some()
        && [group.desired_capacity(), group.min_size(), group.max_size()]
            .iter()
            .all(Option::is_some)
        && group.instances().iter().all(is_identified)
}

pub(super) fn read_group(group: &AutoScalingGroup, share_percent: u8) -> Group {
    let unsigned = |size: Option<i32>| size.and_then(|size| u32::try_from(size).ok()).unwrap_or(0);
    let size = unsigned(group.desired_capacity());
    let has_load_balancers = !group.load_balancer_names().is_empty()
        || !group.target_group_arns().is_empty()
        || !group.traffic_sources().is_empty();
    let is_suspended = |name| {
        group.suspended_processes().iter().any(|process| process.process_name() == Some(name))
    };
    let mut needed =
        ["Launch"].into_iter().chain(has_load_balancers.then_some("AddToLoadBalancer"));
    Group {
        obstacle: needed
            .find(|name| is_suspended(*name))
            .map(|name| format!("the {name} process is suspended")),
        has_reserve: group.warm_pool_configuration().is_some(),
        tags: group
            .tags()
            .iter()
            .filter_map(|it| {
                Some((it.key()?.to_owned(), it.value().unwrap_or_default().to_owned()))
            })
            .collect(),
        name: group.auto_scaling_group_name().unwrap_or_default().to_owned(),
        size,
        min_size: unsigned(group.min_size()),
        max_size: unsigned(group.max_size()),
        members: group.instances().iter().filter_map(read_member).collect(),
        max_awaiting_replacement: has_load_balancers
            .then(|| (size.saturating_mul(share_percent.into()) / 100).max(1)),
    }
}

pub(super) fn read_member(instance: &Instance) -> Option<Member> {
    let lifecycle = instance.lifecycle_state()?.as_str();
    let state = match lifecycle.split(':').next()? {
        "Warmed" | "Detached" => return None,
        "Detaching" => MemberState::Leaving,
        "InService" => MemberState::InService,
        "EnteringStandby" | "Standby" => MemberState::SetAside,
        "Terminating" | "Terminated" => MemberState::Terminating,
        // A member in a state that we do not know is there, but not to be relied on.
        _ => MemberState::Launching,
    };
    let zone = instance.availability_zone()?;
    let weight = instance.weighted_capacity().and_then(|weight| weight.parse().ok()).unwrap_or(1);
    let member =
        Member::new(provider_id::format(zone, instance.instance_id()?), state).with_zone(zone);
    Some(
        member
            .with_weight(weight)
            .with_is_protected(instance.protected_from_scale_in() == Some(true)),
    )
}
