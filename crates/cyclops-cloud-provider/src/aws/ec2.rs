//! The few EC2 calls that we make.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::primitives::{DateTime, DateTimeFormat};
use serde::{Deserialize, de::IgnoredAny};

use super::client::{Client, EC2};
use crate::{Error, ErrorKind, Instance, InstanceState};

const VALUES_PER_FILTER: usize = 200;

pub(super) async fn describe(
    client: &Client,
    ids: &[&str],
) -> Result<BTreeMap<String, Described>, Error> {
    let mut states = BTreeMap::new();
    for ids in ids.chunks(VALUES_PER_FILTER) {
        // A filter, because one forgotten id in a list of `InstanceId` fails the whole call.
        let mut filter = vec![("Filter.1.Name".to_owned(), "instance-id".to_owned())];
        filter
            .extend((1..).zip(ids).map(|(n, id)| (format!("Filter.1.Value.{n}"), id.to_string())));
        let mut next_token = None;
        loop {
            let mut params = filter.clone();
            params.extend(next_token.map(|token| ("NextToken".to_owned(), token)));
            let page: InstancePage = client.query(EC2, "DescribeInstances", &params).await?;
            let reservations = page.reservation_set.item.into_iter();
            let instances = reservations.flat_map(|found| found.instances_set.item);
            states.extend(instances.map(|found| (found.instance_id.clone(), found)));
            next_token = page.next_token.filter(|token| !token.is_empty());
            if next_token.is_none() {
                break;
            }
        }
    }
    Ok(states)
}

/// `version` may be an alias. With `resolve`, a parameter in place of the image is looked up.
pub(super) async fn template_version(
    client: &Client,
    id: &str,
    version: &str,
    resolve: bool,
) -> Result<TemplateVersion, Error> {
    let mut params = vec![("LaunchTemplateId", id), ("LaunchTemplateVersion.1", version)];
    params.extend(resolve.then_some(("ResolveAlias", "true")));
    let mut page: VersionPage =
        client.query(EC2, "DescribeLaunchTemplateVersions", &params).await?;
    page.launch_template_version_set.item.pop().ok_or_else(|| {
        Error::new(ErrorKind::Refused, format!("launch template {id} has no version {version}"))
    })
}

pub(super) async fn instance_type(client: &Client, name: &str) -> Result<InstanceType, Error> {
    let params = [("InstanceType.1", name)];
    let mut page: TypePage = client.query(EC2, "DescribeInstanceTypes", &params).await?;
    let unknown = || Error::new(ErrorKind::Refused, format!("there is no instance type {name}"));
    page.instance_type_set.item.pop().ok_or_else(unknown)
}

pub(super) async fn terminate(client: &Client, id: &str) -> Result<(), Error> {
    let outcome = client.query(EC2, "TerminateInstances", &[("InstanceId.1", id)]).await;
    outcome.map(|IgnoredAny| ()).map_err(|failure| match &*failure.code {
        "UnauthorizedOperation" => {
            let hint = "A detached instance has lost the tag aws:autoscaling:groupName";
            Error::new(ErrorKind::Denied, format!("{}. {hint}", failure.error))
        }
        _ => failure.error,
    })
}

/// Protection from being stopped keeps an instance from being terminated too.
pub(super) async fn protection(client: &Client, id: &str) -> Result<Option<String>, Error> {
    for (attribute, kind) in [("disableApiTermination", "termination"), ("disableApiStop", "stop")]
    {
        let params = [("InstanceId", id), ("Attribute", attribute)];
        let found: Attribute = client.query(EC2, "DescribeInstanceAttribute", &params).await?;
        if found.attribute.is_some_and(|it| it.value.eq_ignore_ascii_case("true")) {
            return Ok(Some(format!("{kind} protection")));
        }
    }
    Ok(None)
}

#[derive(Deserialize)]
struct Attribute {
    #[serde(alias = "disableApiTermination", alias = "disableApiStop")]
    attribute: Option<Flag>,
}

#[derive(Deserialize)]
struct Flag {
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TypePage {
    instance_type_set: Set<InstanceType>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct InstanceType {
    v_cpu_info: Amount,
    memory_info: Amount,
}

#[derive(Clone, Copy, Deserialize)]
struct Amount {
    #[serde(alias = "defaultVCpus", alias = "sizeInMiB")]
    amount: u32,
}

impl InstanceType {
    /// `unit` is a group's `DesiredCapacityType`.
    pub(super) fn weight_in(self, unit: &str) -> u32 {
        if unit == "vcpu" { self.v_cpu_info.amount } else { self.memory_info.amount }
    }
}

#[derive(Deserialize)]
struct Set<T> {
    #[serde(default = "Vec::new")]
    item: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstancePage {
    reservation_set: Set<Reservation>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: Set<Described>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Described {
    instance_id: String,
    pub(super) image_id: Option<String>,
    instance_state: State,
    launch_time: Option<String>,
}

impl Described {
    pub(super) fn read(&self) -> Instance {
        let launched = self.launch_time.as_ref().and_then(|text| {
            DateTime::from_str(text, DateTimeFormat::DateTime).ok()?.try_into().ok()
        });
        Instance { state: self.instance_state.read(), launched }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionPage {
    launch_template_version_set: Set<TemplateVersion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TemplateVersion {
    pub(super) version_number: u64,
    #[serde(default)]
    pub(super) launch_template_data: TemplateData,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TemplateData {
    pub(super) image_id: Option<String>,
}

#[derive(Deserialize)]
struct State {
    name: String,
}

impl State {
    fn read(&self) -> InstanceState {
        match self.name.as_str() {
            "stopped" => InstanceState::Stopped,
            "shutting-down" => InstanceState::Terminating,
            "terminated" => InstanceState::Terminated,
            _ => InstanceState::Running,
        }
    }
}
