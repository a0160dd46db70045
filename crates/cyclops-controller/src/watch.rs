//! One watch for each kind. Objects become small records here, and go no further.

use std::fmt::Debug;

use cyclops_api::atlassian::v1::{CycleNodeRequest, CycleNodeStatus, NodeGroup};
use cyclops_plan::snapshot::{Change, Observation};
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use k8s_openapi::api::{
    apps::v1::{ReplicaSet, StatefulSet},
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{
    Api, Client, CustomResourceExt, Resource,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

/// Never ends. A broken watch is logged and resumed.
pub(crate) fn everything(
    client: &Client,
    namespace: &str,
) -> SelectAll<BoxStream<'static, Observation>> {
    let node_groups = Api::<DynamicObject>::all_with(client.clone(), &NodeGroup::api_resource());
    stream::select_all([
        watch(Api::<Node>::all(client.clone()), Observation::Node),
        watch(Api::<Pod>::all(client.clone()), Observation::Pod),
        watch(Api::<PodDisruptionBudget>::all(client.clone()), Observation::Budget),
        watch(Api::<ReplicaSet>::all(client.clone()), Observation::ReplicaSet),
        watch(Api::<StatefulSet>::all(client.clone()), Observation::StatefulSet),
        watch(untyped::<CycleNodeRequest>(client, namespace), |change| {
            Observation::Request(Box::new(change))
        }),
        watch(untyped::<CycleNodeStatus>(client, namespace), |change| {
            Observation::Cycle(Box::new(change))
        }),
        watch(Api::<PersistentVolumeClaim>::all(client.clone()), Observation::Claim),
        watch(Api::<PersistentVolume>::all(client.clone()), Observation::Volume),
        watch(Api::<VolumeAttachment>::all(client.clone()), Observation::Attachment),
        watch(node_groups, Observation::NodeGroup),
    ])
}

/// A typed list fails as a whole over one malformed object.
pub(crate) fn untyped<K: CustomResourceExt>(
    client: &Client,
    namespace: &str,
) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &K::api_resource())
}

fn watch<K, R>(
    api: Api<K>,
    observation: fn(Change<R>) -> Observation,
) -> BoxStream<'static, Observation>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    R: From<K> + 'static,
{
    let resource = api.resource_url().to_owned();
    let events =
        watcher(api, watcher::Config::default()).default_backoff().filter_map(move |event| {
            std::future::ready(
                event
                    .inspect_err(|error| tracing::warn!(resource, %error, "watch interrupted"))
                    .ok(),
            )
        });
    let observations = events.map(move |event| {
        observation(match event {
            watcher::Event::Init => Change::ListBegan,
            watcher::Event::InitApply(object) => Change::Listed(object.into()),
            watcher::Event::InitDone => Change::ListEnded,
            watcher::Event::Apply(object) => Change::Watched(object.into()),
            watcher::Event::Delete(object) => Change::Deleted(object.into()),
        })
    });
    observations.boxed()
}
