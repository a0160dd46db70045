//! Watches from outside, and keeps all that it sees.
//!
//! Each kind has a watch of its own, so their news arrives in no set order. But all resource
//! versions count the revisions of one etcd, which gives the true order back. A change in the
//! cloud takes the revision at which the API server stood when it was made.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    sync::{Arc, Mutex},
    time::Duration,
};

use cyclops_api::{
    atlassian::v1::{CycleNodeRequest, CycleNodeStatus},
    cyclops::v1alpha1::MachinePoolSet,
    nodedisruption::v1alpha1::{ApplicationDisruptionBudget, NodeDisruption, NodeDisruptionBudget},
};
use cyclops_plan::Timestamp;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Event, Namespace, Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{DynamicObject, ListParams, ObjectMeta},
    runtime::watcher,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    NAMESPACE, facts,
    judge::{Act, Fact, Name},
    lock, tenant,
};

/// The watched kinds that a [`tenant`] writes.
const TENANTS_KINDS: [&str; 4] =
    ["/pods", "/deployments", "/poddisruptionbudgets", "/applicationdisruptionbudgets"];

#[derive(Clone, Default)]
pub(crate) struct Recorder(Arc<Mutex<History>>);

#[derive(Default)]
struct History {
    entries: Vec<Entry>,
    revision: u64,
    witness: Option<Witness>,
    /// The watches that have yet to finish their first list, by URL.
    unlisted: BTreeSet<String>,
    /// The pods that are terminating, by UID.
    terminating: BTreeSet<Name>,
}

type Witness = Box<dyn FnMut(&Fact) + Send>;

impl History {
    fn push(&mut self, entry: Entry) {
        match &entry.fact {
            // A pod bears its eviction's condition to its end, which may come after an uncordon.
            Fact::Evicted(uid) if self.terminating.contains(uid) => return,
            Fact::Pod(pod) if pod.meta.deleted.is_some() => {
                self.terminating.insert(pod.meta.uid.clone());
            }
            Fact::PodGone(uid) => drop(self.terminating.remove(uid)),
            _ => {}
        }
        if let Some(witness) = &mut self.witness {
            witness(&entry.fact);
        }
        self.entries.push(entry);
    }
}

#[derive(Clone)]
struct Entry {
    revision: u64,
    is_from_outside: bool,
    at: Timestamp,
    fact: Fact,
}

impl Recorder {
    /// Records something that the API server does not know of.
    pub(crate) fn note(&self, fact: Fact) {
        let mut history = lock(&self.0);
        let revision = history.revision;
        history.push(Entry { revision, is_from_outside: true, at: Timestamp::now(), fact });
    }

    /// Records what the API server's object of this version shows.
    pub(crate) fn note_at(&self, version: Option<String>, facts: Vec<Fact>) {
        let (mut history, revision, at) = (lock(&self.0), revision(version), Timestamp::now());
        for fact in facts {
            history.push(Entry { revision, is_from_outside: false, at, fact });
        }
    }

    /// Makes the next note follow all that the API server has stored so far.
    pub(crate) async fn catch_up(self, client: Client) {
        if let Ok(list) =
            Api::<Namespace>::all(client).list_metadata(&ListParams::default().limit(1)).await
        {
            let mut history = lock(&self.0);
            history.revision = history.revision.max(revision(list.metadata.resource_version));
        }
    }

    /// Records what a Job is about to do to a node, after all that has led to it.
    pub(crate) async fn note_act(self, client: Client, node: &str, act: Act) {
        self.clone().catch_up(client).await;
        self.note(Fact::Maintained { node: node.into(), act });
    }

    pub(crate) fn set_witness(&self, witness: Witness) {
        lock(&self.0).witness = Some(witness);
    }

    pub(crate) fn facts(&self) -> Vec<(Timestamp, Fact)> {
        let mut entries = lock(&self.0).entries.clone();
        entries.sort_by_key(|entry| (entry.revision, entry.is_from_outside));
        entries.into_iter().map(|entry| (entry.at, entry.fact)).collect()
    }

    /// A list shows only the last version of an object, so until then steps can go unseen.
    pub(crate) fn has_listed(&self) -> bool {
        lock(&self.0).unlisted.is_empty()
    }

    pub(crate) fn record(self, client: &Client) -> impl Future<Output = ()> + use<> {
        let ours =
            |resource| Api::<DynamicObject>::namespaced_with(client.clone(), NAMESPACE, &resource);
        let all = |resource| Api::<DynamicObject>::all_with(client.clone(), &resource);
        let mut sightings = stream::select_all([
            self.facts_of(Api::<Node>::all(client.clone()), facts::of_node),
            self.facts_of(Api::<Pod>::all(client.clone()), facts::of_pod),
            self.facts_of(Api::<Deployment>::all(client.clone()), facts::of_deployment),
            self.facts_of(Api::<PodDisruptionBudget>::all(client.clone()), facts::of_budget),
            self.facts_of(Api::<Event>::all(client.clone()), facts::of_event),
            self.facts_of(ours(CycleNodeRequest::api_resource()), facts::of_request),
            self.facts_of(ours(CycleNodeStatus::api_resource()), facts::of_cycle),
            self.facts_of(ours(MachinePoolSet::api_resource()), facts::of_pool_set),
            self.facts_of(
                all(ApplicationDisruptionBudget::api_resource()),
                facts::of_disruption_budget,
            ),
            self.facts_of(all(NodeDisruptionBudget::api_resource()), facts::of_disruption_budget),
            self.facts_of(all(NodeDisruption::api_resource()), facts::of_disruption),
        ]);
        async move {
            while let Some((revision, facts)) = sightings.next().await {
                let mut history = lock(&self.0);
                history.revision = history.revision.max(revision);
                let at = Timestamp::now();
                for fact in facts {
                    history.push(Entry { revision, is_from_outside: false, at, fact });
                }
            }
        }
    }

    fn facts_of<K>(
        &self,
        api: Api<K>,
        read: fn(K, bool) -> Vec<Fact>,
    ) -> BoxStream<'static, (u64, Vec<Fact>)>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let (history, url) = (self.0.clone(), api.resource_url().to_owned());
        lock(&history).unlisted.insert(url.clone());
        watch_and(api, move || _ = lock(&history).unlisted.remove(&url))
            .map(move |(object, is_gone)| {
                (revision(object.resource_version()), read(object, is_gone))
            })
            .boxed()
    }
}

fn revision(resource_version: Option<String>) -> u64 {
    resource_version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

/// Each version of each object, and whether that is its deletion. One that was deleted while the
/// watch was broken is reported with nothing but its identity.
pub(crate) fn watch<K>(api: Api<K>) -> BoxStream<'static, (K, bool)>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    watch_and(api, || ())
}

fn watch_and<K>(
    api: Api<K>,
    after_list: impl Fn() + Send + 'static,
) -> BoxStream<'static, (K, bool)>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (mut known, mut unlisted) = (BTreeMap::new(), BTreeMap::new());
    let is_tenants_kind = TENANTS_KINDS.iter().any(|it| api.resource_url().ends_with(it));
    let config = watcher::Config {
        field_selector: is_tenants_kind.then(|| tenant::OTHERS.to_owned()),
        ..watcher::Config::default()
    };
    let events = watcher(api, config).then(|event| async {
        if event.is_err() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        event
    });
    let changes = events.flat_map(move |event| {
        stream::iter(match event {
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                unlisted.remove(&object.uid());
                known.insert(object.uid(), identity(&object));
                vec![(object, false)]
            }
            Ok(watcher::Event::Delete(object)) => {
                known.remove(&object.uid());
                vec![(object, true)]
            }
            Ok(watcher::Event::Init) => {
                unlisted.append(&mut known);
                vec![]
            }
            Ok(watcher::Event::InitDone) => {
                after_list();
                let identities = std::mem::take(&mut unlisted).into_values();
                identities
                    .filter_map(|json| Some((serde_json::from_str(&json).ok()?, true)))
                    .collect()
            }
            Err(_) => vec![],
        })
    });
    changes.boxed()
}

/// The object's identity as JSON, since 150,000 whole pods would take gigabytes.
fn identity(object: &impl Resource) -> String {
    let ObjectMeta { name, namespace, uid, resource_version, .. } = object.meta();
    let metadata = json!({ "name": name, "namespace": namespace, "uid": uid, "resourceVersion": resource_version });
    json!({ "metadata": metadata }).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_later_versions_of_an_evicted_pod_are_no_new_evictions() {
        let condition = json!({ "type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI" });
        let (recorder, deleted) = (Recorder::default(), Some("2026-01-01T00:00:30Z"));
        let evictions_so_far = |(deleted, is_gone): (Option<&str>, bool)| {
            let metadata = json!({ "name": "a", "uid": "a", "deletionTimestamp": deleted });
            let pod = json!({ "metadata": metadata, "status": { "conditions": [condition] } });
            for fact in facts::of_pod(serde_json::from_value(pod).unwrap(), is_gone) {
                recorder.note(fact);
            }
            recorder.facts().iter().filter(|(_, fact)| matches!(fact, Fact::Evicted(_))).count()
        };
        // The API server writes the condition and the deletion apart, and either takes the pod.
        let versions = [(None, false), (deleted, false), (deleted, false), (deleted, true)];
        assert_eq!(versions.map(evictions_so_far), [1, 2, 2, 2]);
    }
}
