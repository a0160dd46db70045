//! The `pools` controller. It works in passes, since the cloud cannot be watched.

mod survey;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use cyclops_api::{
    atlassian::v1::CycleNodeRequest, cyclops::v1alpha1::MachinePoolSet, etcd::v1beta2::EtcdCluster,
};
use cyclops_cloud_provider::CloudProvider;
use cyclops_plan::{
    Snapshot,
    model::{Name, PoolSet},
    pools::{self, Decision, Settings, Step},
    snapshot::{Change, Observation},
};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Resource,
    api::{Patch, PostParams},
};
use serde_json::json;

use crate::{
    Context,
    cache::Cache,
    client::{COMPONENT, describe, in_time, only, unless_gone},
    events::Events,
    merge_patch::{at_version, ours, store_status},
    watch::untyped,
    workers::{Pace, supervise},
};

/// Each pass reads the cloud three times for each pool.
const REST_FOR_A_POOL: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

fn can_begin(snapshot: &Snapshot) -> bool {
    snapshot.is_complete() && snapshot.pool_sets.is_complete()
}

pub(crate) async fn run(context: &Context, cache: &Cache, settings: Settings) -> Infallible {
    let provider = context.provider.clone();
    cache.until(can_begin).await;
    let events = Events::start(&context.client);
    let shared = Arc::new(Shared {
        context: context.clone(),
        cache: cache.clone(),
        provider,
        events,
        settings,
    });
    let sets =
        |snapshot: &Snapshot| snapshot.pool_sets.iter().map(|it| it.meta.uid.clone()).collect();
    supervise(cache, sets, |uid| shared.clone().look_after(uid)).await
}

struct Shared {
    context: Context,
    cache: Cache,
    provider: Arc<dyn CloudProvider>,
    events: Events,
    settings: Settings,
}

/// What is worth a pass when it changes.
fn signs(snapshot: &Snapshot, uid: &str) -> impl PartialEq + Send + Sync + use<> {
    let nodes = snapshot
        .nodes
        .iter()
        .fold((0, 0), |(all, open), node| (all + 1, open + usize::from(node.takes_pods())));
    let requests: Vec<_> =
        snapshot.requests.iter().map(cyclops_plan::model::Request::has_ended).collect();
    (snapshot.pool_sets.get(uid).map(|it| it.generation), nodes, requests)
}

impl Shared {
    async fn look_after(self: Arc<Self>, uid: Name) -> Infallible {
        let (mut pace, mut failures) = (Pace::new(LONGEST_REST), BTreeMap::new());
        loop {
            self.cache.until(can_begin).await;
            let (before, known) = {
                let snapshot = self.cache.lock();
                (signs(&snapshot, &uid), snapshot.pool_sets.get(&uid).cloned())
            };
            if let Some(known) = known {
                let pools =
                    known.spec.rke_config.machine_pools.len().try_into().unwrap_or(u32::MAX);
                match Box::pin(self.pass(&known, &mut failures)).await {
                    Ok(true) => pace.stir(),
                    Ok(false) => {}
                    Err(error) => tracing::warn!(
                        set = &*known.meta.name,
                        error,
                        "could not look after a MachinePoolSet"
                    ),
                }
                tokio::time::sleep(REST_FOR_A_POOL.saturating_mul(pools).min(LONGEST_REST)).await;
            }
            pace.rest(&self.cache, |snapshot| signs(snapshot, &uid), &before).await;
        }
    }

    /// Returns whether it has changed anything.
    async fn pass(
        &self,
        known: &PoolSet,
        failures: &mut BTreeMap<String, String>,
    ) -> Result<bool, String> {
        if known.meta.unreadable.is_some() {
            return Ok(false);
        }
        let Some(mut view) = self.survey(known).await? else { return Ok(false) };
        view.failures = std::mem::take(failures);
        let Decision { status, notices, steps } =
            pools::decide(&view, &self.cache.lock(), &self.settings, self.cache.clock.now());
        let (set, Context { client, namespace, term, .. }) = (&view.set, &self.context);
        term.confirm().await;
        let stored = store_status(
            &untyped::<MachinePoolSet>(client, namespace),
            &set.meta,
            &set.status,
            &status,
        )
        .await;
        if !stored.map_err(|error| describe(&error))? {
            return Ok(true);
        }
        let mut object = MachinePoolSet::new(
            &*set.meta.name,
            cyclops_api::cyclops::v1alpha1::MachinePoolSetSpec::default(),
        )
        .with_namespace(namespace);
        object.metadata.uid = Some(set.meta.uid.to_string());
        for notice in &notices {
            self.events.publish(object.object_ref(&()), notice);
        }

        let mut has_acted = false;
        for (pool, step) in steps {
            term.confirm().await;
            match self.take(step).await {
                Ok(()) => has_acted = true,
                Err(failure) => drop(failures.insert(pool, failure)),
            }
        }
        Ok(has_acted)
    }

    async fn take(&self, step: Step) -> Result<(), String> {
        let Context { client, namespace, .. } = &self.context;
        let requests = Api::<CycleNodeRequest>::namespaced(client.clone(), namespace);
        let outcome = match step {
            Step::Resize { group, size } => {
                tracing::info!(group, size, "resizing a pool's group");
                return self.provider.set_size(&group, size).await.map_err(|it| it.to_string());
            }
            Step::Tag { group, tags } => {
                return self.provider.set_tags(&group, &tags).await.map_err(|it| it.to_string());
            }
            Step::NodePatch(node_patch) => {
                let (nodes, patch) = (
                    Api::<Node>::all(client.clone()),
                    at_version(&node_patch.node, node_patch.patch()),
                );
                let patched = in_time(nodes.patch(&node_patch.node.name, &ours(), &patch)).await;
                patched
                    .map(|node| self.cache.observe(Observation::Node(Change::Replied(node.into()))))
            }
            Step::Submit(request) => return submit(&requests, &request).await,
            Step::DeleteRequest(request) => {
                unless_gone(in_time(requests.delete(&request.name, &only(&request))).await)
                    .map(drop)
            }
            Step::AnnotateEtcd { cluster, key, value } => {
                let patch = Patch::Merge(
                    json!({ "metadata": { "uid": cluster.uid, "annotations": { key: value } } }),
                );
                in_time(untyped::<EtcdCluster>(client, namespace).patch(
                    &cluster.name,
                    &ours(),
                    &patch,
                ))
                .await
                .map(drop)
            }
        };
        match outcome {
            // The next pass sees what has changed.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            outcome => outcome.map_err(|error| describe(&error)),
        }
    }
}

/// An older definition would drop fields unseen, and one machine's repair would then be for every node.
async fn submit(
    requests: &Api<CycleNodeRequest>,
    request: &CycleNodeRequest,
) -> Result<(), String> {
    let create = async |dry_run| {
        let params = PostParams { dry_run, field_manager: Some(format!("{COMPONENT}-pools")) };
        in_time(requests.create(&params, request)).await.map_err(|error| describe(&error))
    };
    if create(true).await?.spec != request.spec {
        return Err(
            "the API server would change its request: apply the chart's definitions".to_owned()
        );
    }
    create(false).await.map(drop)
}
