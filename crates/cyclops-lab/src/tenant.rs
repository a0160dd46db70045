//! A user with rights in one namespace, who writes what would cost the operator most.
//!
//! The lab neither runs nor records what is in that namespace: its own types cannot read all of it.

use futures::{StreamExt, TryStreamExt, stream};
use kube::{Client, api::PostParams, core::Request};
use serde_json::{Map, Value, json};

use crate::{ControlPlane, Result, apps};

/// The namespace, and the user.
pub const TENANT: &str = "tenant";

/// The field selector that keeps the tenant out of the lab's own lists and watches.
pub(crate) const OTHERS: &str = "metadata.namespace!=tenant";

const CALLS_AT_ONCE: usize = 4;

pub struct Tenant {
    client: Client,
    /// The node that the tenant's pods are on.
    node: String,
}

impl Tenant {
    /// A Deployment and a Pod, as the operator names them.
    pub const UNREADABLE: [(&str, &str); 2] = [("Deployment", "far-future"), ("Pod", "deep")];

    pub async fn admit(plane: &ControlPlane, node: &str) -> Result<Self> {
        let metadata = json!({ "name": TENANT, "namespace": TENANT });
        let rbac = "rbac.authorization.k8s.io";
        plane
            .apply([
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": TENANT } }),
                json!({
                    "apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": metadata,
                    "roleRef": { "apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin" },
                    "subjects": [{ "apiGroup": rbac, "kind": "User", "name": TENANT }],
                }),
            ])
            .await?;
        Ok(Self { client: plane.client_as(TENANT).await?, node: node.to_owned() })
    }

    /// A time in the year 9999, and fields that nest 150 deep.
    pub async fn write_unreadable_objects(&self) -> Result<()> {
        let [(_, deployment), (_, pod)] = Self::UNREADABLE;
        let (mut deployment, mut pod) = (apps::deployment(deployment, 0), self.pod(pod));
        deployment["spec"]["template"]["metadata"]["creationTimestamp"] =
            "9999-12-31T23:59:59Z".into();
        let fields = (0..150).fold(json!({}), |inner, _| json!({ "f:a": inner }));
        pod["metadata"]["managedFields"] = json!([{
            "manager": "nester", "operation": "Apply", "apiVersion": "v1",
            "fieldsType": "FieldsV1", "fieldsV1": fields,
        }]);
        self.create([deployment, pod]).await
    }

    /// 10 pods with 5,000 labels each, and 20 budgets of each kind with 1,000 requirements.
    pub async fn write_long_selectors(&self) -> Result<()> {
        let labels: Map<_, _> = (0..5000).map(|key| (format!("has-{key}"), "".into())).collect();
        let pods = (0..10).map(|index| {
            let mut pod = self.pod(&format!("labelled-{index}"));
            pod["metadata"]["labels"] = labels.clone().into();
            pod
        });
        let absent = |key| json!({ "key": format!("lacks-{key}"), "operator": "DoesNotExist" });
        let selector = json!({ "matchExpressions": (0..1000).map(absent).collect::<Vec<_>>() });
        let budgets = (0..20).flat_map(|index| {
            let name = format!("picky-{index}");
            let (mut ours, mut built_in) =
                (apps::application_budget(&name, 1), apps::budget(&name, 1));
            ours["spec"]["podSelector"] = selector.clone();
            built_in["spec"]["selector"] = selector.clone();
            [ours, built_in]
        });
        self.create(pods.chain(budgets)).await
    }

    /// 1,000 budgets on one pod, each with this hook.
    pub async fn write_many_hooks(&self, url: &str) -> Result<()> {
        let budgets = (0..1000).map(|index| {
            let mut budget = apps::application_budget("hooked", 1);
            budget["metadata"]["name"] = format!("hooked-{index}").into();
            budget["spec"]["healthHook"] = json!({ "url": url });
            budget
        });
        self.create(budgets.chain([self.pod("hooked")])).await
    }

    /// 30 budgets with 300,000 types each, which is as much as etcd takes.
    pub async fn write_long_lists(&self) -> Result<()> {
        let budgets = (0..30).map(|index| {
            let mut budget = apps::application_budget(&format!("typed-{index}"), 1);
            let types = (0..300_000).map(|it| format!("{:x}", it % 256));
            budget["spec"]["supportedNodeDisruptionTypes"] = types.collect();
            budget
        });
        self.create(budgets).await
    }

    /// A claim that Kubernetes will find Lost, with a budget over it.
    pub async fn write_lost_claim(&self) -> Result<()> {
        let claim = json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {
                "name": "lost", "labels": { "app": "lost" },
                "annotations": { "pv.kubernetes.io/bind-completed": "yes" },
            },
            "spec": {
                "volumeName": "nowhere", "accessModes": ["ReadWriteOnce"],
                "resources": { "requests": { "storage": "1Gi" } },
            },
        });
        self.create([claim, apps::application_budget("lost", 1)]).await
    }

    /// Writes one EtcdCluster more than a namespace may have, all paused so that no etcd starts.
    pub async fn write_many_etcd_clusters(&self) -> Result<()> {
        let clusters = (0..=200).map(|index| {
            json!({
                "apiVersion": "etcd.database.coreos.com/v1beta2", "kind": "EtcdCluster",
                "metadata": { "name": format!("store-{index}") },
                "spec": { "size": 1, "paused": true },
            })
        });
        self.create(clusters).await
    }

    fn pod(&self, name: &str) -> Value {
        apps::pod(name, &self.node)
    }

    async fn create(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        create_all(&self.client, TENANT, objects).await
    }
}

/// Quicker than `kubectl`, and it decodes no reply. An empty namespace is for a cluster's own kinds.
pub async fn create_all(
    client: &Client,
    namespace: &str,
    objects: impl IntoIterator<Item = Value>,
) -> Result<()> {
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    let create = async |object: Value| {
        let [version, kind] =
            ["apiVersion", "kind"].map(|it| object[it].as_str().unwrap_or_default());
        let root = if version == "v1" { "api" } else { "apis" };
        let request = Request::new(format!("/{root}/{version}{scope}/{}s", kind.to_lowercase()))
            .create(&PostParams::default(), serde_json::to_vec(&object)?)
            .map_err(kube::Error::BuildRequest)?;
        Ok(client.request_text(request).await.map(drop)?)
    };
    stream::iter(objects).map(Ok).try_for_each_concurrent(CALLS_AT_ONCE, create).await
}
