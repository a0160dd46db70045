//! A cluster's objects in the API server.

use cyclops_api::etcd::v1beta2::{ClusterStatus, EtcdCluster};
use cyclops_plan::{
    etcd::{Step, View, client_service, labels, upgrade_patch},
    model::Etcd,
};
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Pod, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams, PostParams},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    client::{COMPONENT, describe, in_time, living, only, unless_gone},
    listing::Listing,
    merge_patch::{self, ours},
    watch::untyped,
};

/// Whoever owns the namespace can give any pod the labels of a cluster.
const LARGEST_LIST: usize = 2 << 20;

pub(super) struct Objects {
    client: Client,
    namespace: String,
    clusters: Api<DynamicObject>,
    pods: Api<Pod>,
    claims: Api<PersistentVolumeClaim>,
}

impl Objects {
    pub(super) fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            clusters: untyped::<EtcdCluster>(client, namespace),
            pods: Api::namespaced(client.clone(), namespace),
            claims: Api::namespaced(client.clone(), namespace),
        }
    }

    pub(super) async fn cluster(&self, known: &Etcd) -> kube::Result<Option<Etcd>> {
        let cluster = living(&self.clusters, &known.meta).await?.map(Etcd::from);
        Ok(cluster.filter(|it| it.meta.unreadable.is_none()))
    }

    pub(super) async fn read(&self, view: &mut View) -> Result<(), String> {
        let cluster = &view.cluster;
        let selector: Vec<_> =
            labels(cluster).iter().map(|(key, value)| format!("{key}={value}")).collect();
        let (labelled, clients) =
            (ListParams::default().labels(&selector.join(",")), client_service(cluster));
        let (services, budgets) = (self.api_of("Service"), self.api_of("PodDisruptionBudget"));
        let reads = Box::pin(async {
            tokio::try_join!(
                self.list(&self.pods, &labelled),
                self.list(&self.claims, &labelled),
                services.get_opt(&cluster.meta.name),
                services.get_opt(&clients),
                budgets.get_opt(&cluster.meta.name),
            )
        });
        let (pods, claims, peers, clients, budget) =
            in_time(reads).await.map_err(|error| describe(&error))?;

        let fixtures = [("Service", peers), ("Service", clients), ("PodDisruptionBudget", budget)];
        let fixtures = fixtures.into_iter().filter_map(|(kind, found)| Some((kind, found?)));
        view.take_in(pods, claims, fixtures);
        Ok(())
    }

    async fn list<K: Resource + DeserializeOwned>(
        &self,
        api: &Api<K>,
        params: &ListParams,
    ) -> kube::Result<Vec<K>> {
        let mut listing = Listing::paged(&self.client, api.resource_url(), params.clone());
        let (mut objects, mut bytes) = (Vec::new(), 0);
        while let Some(object) = listing.next().await? {
            bytes += object.get().len();
            if bytes > LARGEST_LIST {
                let cause = "the pods or claims with its labels take more than 2 MiB";
                return Err(kube::Error::Service(cause.into()));
            }
            objects.push(serde_json::from_str(object.get()).map_err(kube::Error::SerdeError)?);
        }
        Ok(objects)
    }

    /// Returns false if the cluster has changed since it was read.
    pub(super) async fn store_status(
        &self,
        cluster: &Etcd,
        status: &ClusterStatus,
    ) -> kube::Result<bool> {
        merge_patch::store_status(
            &self.clusters,
            &cluster.meta,
            &cluster.object.status.clone().unwrap_or_default(),
            status,
        )
        .await
    }

    pub(super) async fn change(&self, step: &Step) -> kube::Result<()> {
        in_time(async {
            match step {
                Step::Apply(object) => {
                    let (api, name) = (
                        self.api_for(object),
                        object.pointer("/metadata/name").and_then(Value::as_str),
                    );
                    let params = PatchParams::apply(COMPONENT).force();
                    api.patch(name.unwrap_or_default(), &params, &Patch::Apply(object))
                        .await
                        .map(drop)
                }
                Step::Create(objects) => self.create(objects).await,
                Step::Upgrade { pod, image, version } => {
                    let patch = upgrade_patch(pod, image, version);
                    self.pods.patch(&pod.name, &ours(), &Patch::Strategic(patch)).await.map(drop)
                }
                Step::DeletePod(pod) => {
                    unless_gone(self.pods.delete(&pod.name, &only(pod)).await).map(drop)
                }
                Step::DeleteClaim(claim) => {
                    unless_gone(self.claims.delete(&claim.name, &only(claim)).await).map(drop)
                }
                Step::Etcd { .. } => Ok(()),
            }
        })
        .await
    }

    async fn create(&self, objects: &[Value]) -> kube::Result<()> {
        let params = PostParams { field_manager: Some(COMPONENT.into()), ..PostParams::default() };
        for object in objects {
            let typed = serde_json::from_value(object.clone()).map_err(kube::Error::SerdeError)?;
            match self.api_for(object).create(&params, &typed).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }

    fn api_for(&self, object: &Value) -> Api<DynamicObject> {
        self.api_of(object.get("kind").and_then(Value::as_str).unwrap_or_default())
    }

    fn api_of(&self, kind: &str) -> Api<DynamicObject> {
        let resource = match kind {
            "PersistentVolumeClaim" => ApiResource::erase::<PersistentVolumeClaim>(&()),
            "PodDisruptionBudget" => ApiResource::erase::<PodDisruptionBudget>(&()),
            "Service" => ApiResource::erase::<Service>(&()),
            _ => ApiResource::erase::<Pod>(&()),
        };
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }
}
