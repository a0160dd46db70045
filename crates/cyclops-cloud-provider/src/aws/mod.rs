//! Auto Scaling groups and EC2 instances.
//!
//! A replacement is requested by detaching an instance without lowering the desired capacity,
//! which needs no headroom under the group's maximum.

mod auto_scaling;
mod call;
mod drift;
mod ec2;
mod launch;
mod provider_id;

use std::collections::BTreeMap;

pub use aws_config::SdkConfig;
use aws_credential_types::provider::SharedCredentialsProvider;

use self::{
    auto_scaling::AutoScaling,
    ec2::{Described, Ec2},
};
use crate::{
    CloudProvider, Credentials, Drift, Error, ErrorKind, Group, Instance, Vacancy, async_trait,
    registry::{Connecting, Options},
};

/// The provider for one AWS region.
pub struct Aws {
    config: SdkConfig,
    auto_scaling: AutoScaling,
    ec2: Ec2,
    load_balancer_share_percent: u8,
}

impl Aws {
    /// The default of [`Self::with_load_balancer_share`].
    pub const DEFAULT_LOAD_BALANCER_SHARE: u8 = 25;

    /// Uses the standard chain of credentials, and the standard settings for region and endpoints.
    pub async fn from_env() -> Result<Self, Error> {
        Self::new(&aws_config::load_from_env().await)
    }

    /// Uses the credentials, region and endpoints of `config`. No call is made yet.
    pub fn new(config: &SdkConfig) -> Result<Self, Error> {
        let region = config.region().ok_or_else(|| {
            Error::new(ErrorKind::Refused, "no AWS region is set: set AWS_REGION")
        })?;
        Ok(Self {
            config: config.clone(),
            auto_scaling: AutoScaling::new(config),
            ec2: Ec2::new(config, region.as_ref())?,
            load_balancer_share_percent: Self::DEFAULT_LOAD_BALANCER_SHARE,
        })
    }

    /// Detaching takes an instance out of its group's load balancers. In a group that has any, at
    /// most this percentage of its size, and at least one instance, awaits a replacement at once.
    #[must_use]
    pub fn with_load_balancer_share(self, percent: u8) -> Self {
        Self { load_balancer_share_percent: percent, ..self }
    }
}

pub(crate) fn connect(options: Options) -> Connecting {
    Box::pin(async move {
        let share = options.load_balancer_share.unwrap_or(Aws::DEFAULT_LOAD_BALANCER_SHARE);
        Ok(Box::new(Aws::from_env().await?.with_load_balancer_share(share)) as _)
    })
}

#[async_trait]
impl CloudProvider for Aws {
    fn owns(&self, instance: &str) -> bool {
        provider_id::instance_id(instance).is_ok()
    }

    async fn groups(&self, names: &[String]) -> Result<Vec<Group>, Error> {
        let groups = self.auto_scaling.describe(names).await?;
        let read = |group| auto_scaling::read_group(group, self.load_balancer_share_percent);
        Ok(groups.iter().map(read).collect())
    }

    async fn instances(&self, instances: &[String]) -> Result<BTreeMap<String, Instance>, Error> {
        let ids: Vec<_> =
            instances.iter().filter_map(|id| provider_id::instance_id(id).ok()).collect();
        let states = self.ec2.describe(&ids).await?;
        let state_of = |id| states.get(provider_id::instance_id(id).ok()?).map(Described::read);
        Ok(instances.iter().filter_map(|id| Some((id.clone(), state_of(id)?))).collect())
    }

    async fn request_replacements(&self, group: &str, instances: &[String]) -> Result<(), Error> {
        let ids: Result<Vec<_>, _> =
            instances.iter().map(|id| provider_id::instance_id(id)).collect();
        self.auto_scaling.detach(group, &ids?, auto_scaling::Capacity::Keep).await
    }

    async fn terminate(&self, instance: &str) -> Result<(), Error> {
        self.ec2.terminate(provider_id::instance_id(instance)?).await
    }

    async fn reinstate(&self, group: &str, instance: &str) -> Result<(), Error> {
        self.auto_scaling.attach(group, provider_id::instance_id(instance)?).await
    }

    async fn withdraw(&self, group: &str, instance: &str) -> Result<(), Error> {
        let ids = [provider_id::instance_id(instance)?];
        self.auto_scaling.detach(group, &ids, auto_scaling::Capacity::Decrement).await
    }

    async fn retire(&self, _group: &str, instance: &str, vacancy: Vacancy) -> Result<(), Error> {
        let shrinks = vacancy == Vacancy::Closed;
        self.auto_scaling.terminate(provider_id::instance_id(instance)?, shrinks).await
    }

    async fn protect(&self, group: &str, instance: &str) -> Result<(), Error> {
        self.auto_scaling.protect(group, provider_id::instance_id(instance)?).await
    }

    async fn launch_failure(&self, group: &str) -> Result<Option<String>, Error> {
        self.auto_scaling.launch_failure(group).await
    }

    async fn drift(&self, groups: &[String]) -> Result<Drift, Error> {
        Ok(drift::read(&self.ec2, groups, &self.auto_scaling.describe(groups).await?).await)
    }

    async fn set_tags(
        &self,
        group: &str,
        tags: &BTreeMap<String, Option<String>>,
    ) -> Result<(), Error> {
        self.auto_scaling.set_tags(group, tags).await
    }

    fn with_credentials(&self, credentials: &Credentials) -> Result<Box<dyn CloudProvider>, Error> {
        let Credentials { access_key, secret_key } = credentials;
        if !access_key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::new(ErrorKind::Denied, "the access key is not one word"));
        }
        let keys = SharedCredentialsProvider::new(aws_credential_types::Credentials::new(
            access_key, secret_key, None, None, "Secret",
        ));
        let aws = Self::new(&self.config.to_builder().credentials_provider(keys).build())?;
        Ok(Box::new(aws.with_load_balancer_share(self.load_balancer_share_percent)))
    }

    async fn set_size(&self, group: &str, size: u32) -> Result<(), Error> {
        self.auto_scaling.update(group, Some(size), None).await
    }

    async fn set_max_size(&self, group: &str, max_size: u32) -> Result<(), Error> {
        self.auto_scaling.update(group, None, Some(max_size)).await
    }
}
