//! One reading of all that the engine would watch.

use std::time::Duration;

use anyhow::{Context, Result};
use cyclops_api::{
    atlassian::v1::CycleNodeRequest,
    nodedisruption::v1alpha1::{ApplicationDisruptionBudget, NodeDisruption, NodeDisruptionBudget},
};
use cyclops_plan::{
    Snapshot, Timestamp,
    snapshot::{Change, Observation},
};
use k8s_openapi::{
    Resource,
    api::{
        apps::v1::{Deployment, ReplicaSet, StatefulSet},
        core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
        policy::v1::PodDisruptionBudget,
    },
};
use kube::{
    Api,
    api::{DynamicObject, ListParams},
};
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;

struct Survey<'a> {
    cluster: &'a Cluster,
    snapshot: Snapshot,
}

/// Takes a snapshot, and measures the time that a pod usually takes to start.
pub(super) async fn take(cluster: &Cluster) -> Result<(Snapshot, Duration)> {
    let (mut survey, mut starts) = (Survey { cluster, snapshot: Snapshot::default() }, Vec::new());
    survey.built_in::<Node, _>(Observation::Node).await?;
    let read_pod = |pod: Pod| {
        starts.extend(start_time(&pod));
        pod.into()
    };
    survey.list(Api::all(cluster.client.clone()), read_pod, Observation::Pod).await?;
    survey.built_in::<PodDisruptionBudget, _>(Observation::Pdb).await?;
    survey.built_in::<Deployment, _>(Observation::Deployment).await?;
    survey.built_in::<ReplicaSet, _>(Observation::ReplicaSet).await?;
    survey.built_in::<StatefulSet, _>(Observation::StatefulSet).await?;
    survey.built_in::<PersistentVolumeClaim, _>(Observation::Claim).await?;
    survey.built_in::<PersistentVolume, _>(Observation::Volume).await?;
    survey
        .custom::<CycleNodeRequest, _>(cluster.served::<CycleNodeRequest>(), Observation::Request)
        .await?;
    survey
        .custom::<ApplicationDisruptionBudget, _>(
            cluster.untyped::<ApplicationDisruptionBudget>(),
            Observation::ApplicationBudget,
        )
        .await?;
    survey
        .custom::<NodeDisruptionBudget, _>(
            cluster.untyped::<NodeDisruptionBudget>(),
            Observation::NodeBudget,
        )
        .await?;
    survey
        .custom::<NodeDisruption, _>(cluster.untyped::<NodeDisruption>(), Observation::Disruption)
        .await?;
    starts.sort();
    Ok((survey.snapshot, starts.get(starts.len() / 2).copied().unwrap_or_default()))
}

/// A pod's start time, too long if it has turned Ready again since. The median tolerates a few.
fn start_time(pod: &Pod) -> Option<Duration> {
    let since = |type_: &str| {
        let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
        Some(
            conditions
                .find(|it| it.type_ == type_ && it.status == "True")?
                .last_transition_time
                .as_ref()?
                .0,
        )
    };
    let placed =
        since("PodScheduled").or(pod.metadata.creation_timestamp.as_ref().map(|it| it.0))?;
    since("Ready")?.duration_since(placed).try_into().ok()
}

impl Survey<'_> {
    async fn built_in<K, R: From<K>>(
        &mut self,
        observation: fn(Change<R>) -> Observation,
    ) -> Result<()>
    where
        K: kube::Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.list(Api::<K>::all(self.cluster.client.clone()), R::from, observation).await
    }

    /// A kind that is not installed has no objects.
    async fn custom<K: Resource, R: From<DynamicObject>>(
        &mut self,
        api: Api<DynamicObject>,
        observation: fn(Box<Change<R>>) -> Observation,
    ) -> Result<()> {
        let is_installed = async {
            match self.cluster.client.list_api_group_resources(K::API_VERSION).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
                served => Ok(served?.resources.iter().any(|it| it.kind == K::KIND)),
            }
        };
        if self.cluster.call(is_installed).await? {
            return self.list(api, R::from, |change| observation(change.into())).await;
        }
        self.snapshot.observe(observation(Change::ListEnded.into()), Timestamp::now());
        Ok(())
    }

    async fn list<K: kube::Resource + DeserializeOwned, R>(
        &mut self,
        api: Api<K>,
        mut read: impl FnMut(K) -> R,
        observation: impl Fn(Change<R>) -> Observation,
    ) -> Result<()> {
        let (path, now) = (api.resource_url().to_owned(), Timestamp::now());
        let observe = |object| {
            self.snapshot.observe(observation(Change::Listed(read(object))), now);
            None::<()>
        };
        self.cluster
            .list(api, ListParams::default(), observe)
            .await
            .with_context(|| format!("cannot list {path}"))?;
        self.snapshot.observe(observation(Change::ListEnded), now);
        Ok(())
    }
}
