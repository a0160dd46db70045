//! The plan's calls to the cloud.

use std::sync::Arc;

use cyclops_cloud_provider::{self as provider, CloudProvider, Vacancy};
use cyclops_plan::{
    Timestamp,
    record::{Instance, InstanceState},
    snapshot::Observation,
    task::{CloudChange, Failure, FailureKind},
};

use crate::cloud::{failure, group_record};

pub(super) struct Cloud {
    provider: Arc<dyn CloudProvider>,
}

impl Cloud {
    pub(super) fn new(provider: Arc<dyn CloudProvider>) -> Self {
        Self { provider }
    }

    pub(super) async fn read_groups(
        &self,
        names: &[String],
        since: Timestamp,
    ) -> Result<Observation, Failure> {
        let found = self.provider.groups(names).await.map_err(failure)?;
        let read = |name: &String| found.iter().find(|group| group.name == *name).map(group_record);
        let groups =
            names.iter().map(|name| (name.clone(), read(name).unwrap_or_default())).collect();
        Ok(Observation::Groups { groups, at: since })
    }

    pub(super) async fn read_instances(
        &self,
        instances: &[String],
        since: Timestamp,
    ) -> Result<Observation, Failure> {
        let found = self.provider.instances(instances).await.map_err(failure)?;
        let state_of = |instance: &String| match found.get(instance).map(|found| found.state) {
            None => InstanceState::Unlisted,
            Some(provider::InstanceState::Stopped) => InstanceState::Stopped,
            Some(provider::InstanceState::Terminating) => InstanceState::Terminating,
            Some(provider::InstanceState::Terminated) => InstanceState::Terminated,
            Some(_) => InstanceState::Running,
        };
        let launch_of = |instance: &String| found.get(instance)?.launched?.try_into().ok();
        let read = |instance| Instance { state: state_of(instance), launched: launch_of(instance) };
        let states = instances.iter().map(|instance| (instance.clone(), read(instance))).collect();
        Ok(Observation::Instances { states, at: since })
    }

    pub(super) async fn read_launch_failure(
        &self,
        group: &str,
        since: Timestamp,
    ) -> Result<Observation, Failure> {
        let cause = self.provider.launch_failure(group).await.map_err(failure)?;
        Ok(Observation::LaunchFailure { group: group.to_owned(), cause, at: since })
    }

    pub(super) async fn change(&self, change: &CloudChange) -> Result<(), Failure> {
        tracing::info!(?change, "calling the cloud");
        let provider = &self.provider;
        let result = match change {
            CloudChange::RequestReplacements { group, instances } => {
                provider.request_replacements(group, instances).await
            }
            CloudChange::Terminate { instance } => provider.terminate(instance).await,
            CloudChange::Reinstate { group, instance } => provider.reinstate(group, instance).await,
            CloudChange::Withdraw { group, instance } => provider.withdraw(group, instance).await,
            CloudChange::Retire { group, instance, shrink } => {
                let vacancy = if *shrink { Vacancy::Closed } else { Vacancy::Refilled };
                provider.retire(group, instance, vacancy).await
            }
            CloudChange::Protect { group, instance } => provider.protect(group, instance).await,
            CloudChange::SetSize { group, size } => {
                provider.set_size(group, unsigned(*size)?).await
            }
            CloudChange::SetMaxSize { group, max_size } => {
                provider.set_max_size(group, unsigned(*max_size)?).await
            }
        };
        result.map_err(failure)
    }
}

fn unsigned(size: i64) -> Result<u32, Failure> {
    size.try_into().map_err(|_| Failure {
        kind: FailureKind::Refused,
        message: format!("{size} is not a size"),
    })
}
