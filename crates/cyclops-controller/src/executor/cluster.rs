//! The plan's calls to the API server.

use std::time::Duration;

use cyclops_api::{
    atlassian::v1::keys,
    nodedisruption::v1alpha1::keys::{DRAIN, OVERRIDE_BUDGETS},
};
use cyclops_plan::{
    json::JsonExt,
    model::{self, Meta, Name},
    snapshot::{Change, Observation},
    task::{ClusterCall, Failure, FailureKind, Kind},
};
use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, EvictParams, ListParams, Patch},
};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::time;

use super::{
    jobs,
    lanes::{Lane, Permits},
    live_pods::LivePods,
    location,
    stored::Stored,
};
use crate::{
    Context,
    client::{CALL_DEADLINE, describe, only, scan, unchanged, unless_gone},
    clock::Clock,
    election::Term,
    events,
    listing::Listing,
    merge_patch::{at_version, ours},
    status_patch::of_status,
};

/// The deadline of a check that reads many pages. Each page also has the deadline of any call.
const SCAN_DEADLINE: Duration = Duration::from_mins(10);

pub(super) struct Cluster {
    client: Client,
    namespace: String,
    clock: Clock,
    permits: Permits,
    term: Term,
    live_pods: LivePods,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("{}", describe(.0))]
    Kube(#[from] kube::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("{0}")]
    Unconfirmed(String),
    #[error("the API server did not answer in time")]
    TimedOut(#[from] time::error::Elapsed),
}

type Reply = Result<Option<Observation>, Error>;

impl Cluster {
    pub(super) fn new(Context { client, namespace, term, .. }: &Context, clock: Clock) -> Self {
        Self {
            live_pods: LivePods::new(client, namespace),
            client: client.clone(),
            namespace: namespace.clone(),
            term: term.clone(),
            clock,
            permits: Permits::default(),
        }
    }

    pub(super) async fn call(
        &self,
        lane: Lane,
        call: &ClusterCall,
    ) -> Result<Option<Observation>, Failure> {
        self.permits.run(lane, || self.call_now(call)).await
    }

    async fn call_now(&self, call: &ClusterCall) -> Result<Option<Observation>, Failure> {
        // The wait for a permit may have outlasted it.
        self.term.confirm().await;
        let may_scan =
            matches!(call, ClusterCall::ConfirmEmpty { .. } | ClusterCall::ConfirmUnjoined { .. });
        let reply =
            time::timeout(if may_scan { SCAN_DEADLINE } else { CALL_DEADLINE }, self.send(call))
                .await
                .unwrap_or_else(|elapsed| Err(elapsed.into()));
        reply.map_err(|error| Failure {
            code: error.code(),
            ..Failure::new(error.kind(call), error.to_string())
        })
    }

    #[expect(clippy::too_many_lines, reason = "an arm for each call")]
    async fn send(&self, call: &ClusterCall) -> Reply {
        match call {
            ClusterCall::WriteRequestStatus { request, from, to } => {
                self.patch_status(Kind::Request, request, of_status(from, to)?).await
            }
            ClusterCall::WriteCycleStatus { cycle, from, to } => {
                self.patch_status(Kind::Cycle, cycle, of_status(from, to)?).await
            }
            ClusterCall::WriteDisruptionStatus { disruption, from, to } => {
                self.patch_status(Kind::Disruption, disruption, of_status(from, to)?).await
            }
            ClusterCall::Override { disruption, budgets } => {
                self.annotate(Kind::Disruption, disruption, OVERRIDE_BUDGETS, budgets).await
            }
            ClusterCall::RecordDrain { disruption, drain } => {
                self.annotate(Kind::Disruption, disruption, DRAIN, &drain.to_json()).await
            }
            ClusterCall::DeleteUnchanged { disruption } => {
                let stored = self.stored(Kind::Disruption, &disruption.name);
                Ok(Some(stored.delete(disruption, unchanged(disruption)).await?))
            }
            ClusterCall::WriteBudgetStatus { kind, budget, status } => {
                let mut patch = serde_json::to_value(status)?;
                // An empty list is left out, and so would stay as it is stored.
                *patch.field("watchedNodes") =
                    json!(Some(&status.watched_nodes).filter(|it| !it.is_empty()));
                self.patch_status(*kind, budget, patch).await
            }
            ClusterCall::CreateCycle(cycle) => self.create(Kind::Cycle, cycle).await,
            ClusterCall::CreateDisruption(disruption) => {
                self.create(Kind::Disruption, disruption).await
            }
            ClusterCall::SetFinalizers { kind, object, finalizers } => {
                self.patch(*kind, object, json!({ "metadata": { "finalizers": finalizers } })).await
            }
            ClusterCall::Remember { request, what } => {
                self.annotate(Kind::Request, request, keys::RECORD, &serde_json::to_string(what)?)
                    .await
            }
            ClusterCall::Announce(event) => {
                let (object, notice) = location::address(event, &self.namespace);
                events::create(&self.client, &events::log_and_render(object, &notice)).await?;
                Ok(None)
            }
            ClusterCall::DeletePod { namespace, pod, grace } => {
                self.delete_pod(namespace, pod, *grace).await
            }
            ClusterCall::DeleteClaim { namespace, claim } => {
                let claims =
                    Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), namespace);
                unless_gone(claims.delete(&claim.name, &only(claim)).await)?;
                Ok(None)
            }
            ClusterCall::Mark { node, from, to, taints } => {
                self.patch(Kind::Node, node, from.patch_to(to, taints)).await
            }
            ClusterCall::PutOutOfService { node, taints } => {
                self.patch(Kind::Node, node, json!({ "spec": { "taints": taints } })).await
            }
            ClusterCall::Delete { kind, object } => {
                Ok(Some(self.stored(*kind, &object.name).delete(object, only(object)).await?))
            }
            ClusterCall::Reread { kind, name: key, uid } => {
                let gone = uid.clone().map(|uid| Observation::gone(*kind, key.clone(), uid));
                Ok(self.stored(*kind, key).get().await?.or(gone))
            }
            ClusterCall::Stamp { node, stamp } => {
                let annotations = json!({ keys::MAINTAINED_AT: stamp.at.to_string(), keys::MAINTAINED_FOR: stamp.run });
                self.patch(Kind::Node, node, json!({ "metadata": { "annotations": annotations } }))
                    .await
            }
            ClusterCall::SetConditions { node, items } => {
                Ok(Some(self.stored(Kind::Node, &node.name).patch_conditions(node, items).await?))
            }
            ClusterCall::TryJob(job) => {
                Ok(jobs::try_out(&self.client, job).await.map(|()| None)?)
            }
            ClusterCall::CreateJob(job) => {
                let key = format!("{}/", job.metadata.namespace.as_deref().unwrap_or_default());
                Ok(Some(self.stored(Kind::Job, &key).create(serde_json::to_vec(job)?).await?))
            }
            ClusterCall::StartJob { job } => {
                let metadata = json!({ "annotations": { keys::STARTED: "true" } });
                self.patch(
                    Kind::Job,
                    job,
                    json!({ "metadata": metadata, "spec": { "suspend": false } }),
                )
                .await
            }
            ClusterCall::ConfirmBoot { node, boot_id } => self.confirm_boot(node, boot_id).await,
            ClusterCall::ConfirmUsable { node } => self.confirm_usable(node).await,
            ClusterCall::ConfirmEmpty { node, reachable, pods_in_all, but_for } => {
                self.confirm_empty(node, *reachable, *pods_in_all, but_for).await
            }
            ClusterCall::ConfirmUnjoined { instance } => self.confirm_unjoined(instance).await,
            ClusterCall::ConfirmNoNamesake { node } => self.confirm_no_namesake(node).await,
            ClusterCall::Evict { namespace, pod, dry_run, grace, .. } => {
                let params = EvictParams {
                    delete_options: Some(DeleteParams {
                        dry_run: *dry_run,
                        grace_period_seconds: *grace,
                        ..only(pod)
                    }),
                    ..EvictParams::default()
                };
                unless_gone(self.pods(namespace).evict(&pod.name, &params).await)?;
                Ok(None)
            }
            ClusterCall::Release { namespace, pod, release, to } => {
                self.patch_pod(namespace, pod, at_version(pod, release.patch(*to))).await
            }
            ClusterCall::RemoveLabels { namespace, pod, keys } => {
                let labels: Map<_, _> = keys.iter().map(|key| (key.clone(), Value::Null)).collect();
                // A UID cannot be changed, so the patch fails on a later pod of the same name.
                let patch =
                    Patch::Merge(json!({ "metadata": { "uid": pod.uid, "labels": labels } }));
                self.patch_pod(namespace, pod, patch).await
            }
        }
    }

    async fn delete_pod(&self, namespace: &str, pod: &Meta, grace: Option<u32>) -> Reply {
        let params = DeleteParams { grace_period_seconds: grace, ..unchanged(pod) };
        unless_gone(self.pods(namespace).delete(&pod.name, &params).await)?;
        Ok(None)
    }

    async fn patch_pod(&self, namespace: &str, pod: &Meta, patch: Patch<Value>) -> Reply {
        let patched = self.pods(namespace).patch(&pod.name, &ours(), &patch).await;
        let gone = Change::FoundGone { key: pod.uid.clone(), uid: pod.uid.clone() };
        Ok(Some(Observation::Pod(
            unless_gone(patched)?.map_or(gone, |pod| Change::Replied(pod.into())),
        )))
    }

    fn stored(&self, kind: Kind, key: &str) -> Stored<'_> {
        Stored::new(&self.client, kind, key, &self.namespace)
    }

    async fn create(&self, kind: Kind, object: &(impl Serialize + Sync)) -> Reply {
        Ok(Some(self.stored(kind, "").create(serde_json::to_vec(object)?).await?))
    }

    fn pods(&self, namespace: &str) -> Api<Pod> {
        Api::namespaced(self.client.clone(), namespace)
    }

    async fn patch(&self, kind: Kind, object: &Meta, patch: Value) -> Reply {
        Ok(Some(self.stored(kind, &object.name).patch(object, patch).await?))
    }

    async fn annotate(&self, kind: Kind, object: &Meta, key: &str, value: &str) -> Reply {
        self.patch(kind, object, json!({ "metadata": { "annotations": { key: value } } })).await
    }

    async fn patch_status(&self, kind: Kind, object: &Meta, status: Value) -> Reply {
        Ok(Some(self.stored(kind, &object.name).patch_status(object, status).await?))
    }

    async fn confirm_usable(&self, node: &Meta) -> Reply {
        let live = model::Node::from(Api::<Node>::all(self.client.clone()).get(&node.name).await?);
        if live.meta.uid != node.uid || !live.takes_pods() {
            return Err(Error::Unconfirmed(format!("node {} no longer takes pods", node.name)));
        }
        Ok(None)
    }

    async fn confirm_boot(&self, node: &Meta, boot_id: &str) -> Reply {
        let live = model::Node::from(Api::<Node>::all(self.client.clone()).get(&node.name).await?);
        if live.meta.uid != node.uid || live.system.boot_id != boot_id || !live.unschedulable {
            let change = format!("node {} has rebooted, or has been uncordoned", node.name);
            return Err(Error::Unconfirmed(change));
        }
        Ok(None)
    }

    /// No field selector covers provider IDs. This is rare enough to read every Node for.
    async fn confirm_unjoined(&self, instance: &str) -> Reply {
        let nodes = Listing::paged(&self.client, &Node::url_path(&(), None), ListParams::default());
        let is_its_node = |node: &model::Node| node.provider_id == instance;
        if scan::<Node, _>(nodes, is_its_node).await?.is_empty() {
            return Ok(None);
        }
        Err(Error::Unconfirmed(format!("instance {instance} has joined the cluster")))
    }

    async fn confirm_no_namesake(&self, name: &str) -> Reply {
        match Api::<Node>::all(self.client.clone()).get_opt(name).await? {
            Some(_) => Err(Error::Unconfirmed(format!("another node is now named {name}"))),
            None => Ok(None),
        }
    }

    async fn confirm_empty(
        &self,
        node: &Name,
        reachable: bool,
        pods_in_all: usize,
        but_for: &[Name],
    ) -> Reply {
        let pods = self.live_pods.of(node, pods_in_all).await?;
        match pods.iter().find(|pod| {
            pod.holds_node(reachable, self.clock.now()) && !but_for.contains(&pod.meta.uid.text())
        }) {
            Some(pod) => Err(Error::Unconfirmed(format!("pod {pod} is still on the node"))),
            None => Ok(None),
        }
    }
}

impl Error {
    fn code(&self) -> Option<u16> {
        if let Self::Kube(kube::Error::Api(status)) = self { Some(status.code) } else { None }
    }

    fn kind(&self, call: &ClusterCall) -> FailureKind {
        let status = match self {
            Self::Kube(kube::Error::Api(status)) => status,
            Self::Unconfirmed(_) => return FailureKind::Stale,
            _ => return FailureKind::Unknown,
        };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        match status.code {
            404 | 409 => FailureKind::Stale,
            429 if causes.any(|cause| cause.reason == "DisruptionBudget") => {
                FailureKind::OverBudget
            }
            // A webhook may say "not now" in this way, and the API server marks that only in its
            // text. Any other 429 is overload.
            429 if !status.message.contains("denied") => FailureKind::Throttled,
            // How it answers for a pod under two budgets, or when a webhook for evictions is down.
            500 if matches!(call, ClusterCall::Evict { .. }) => FailureKind::Refused,
            401 | 408 | 500.. => FailureKind::Unknown,
            _ => FailureKind::Refused,
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{net::TcpListener, sync::watch};

    use super::*;

    #[tokio::test]
    async fn a_call_that_waited_for_its_permit_past_the_term_is_not_made() {
        for (left, is_made) in [(Duration::from_hours(1), true), (Duration::ZERO, false)] {
            let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", server.local_addr().unwrap()).parse().unwrap();
            let client = Client::try_from(kube::Config::new(url)).unwrap();
            let (ends, term) = watch::channel(time::Instant::now() + Duration::from_hours(1));
            let cluster = Cluster {
                live_pods: LivePods::new(&client, "ours"),
                client,
                namespace: "ours".into(),
                clock: Clock::start(),
                permits: Permits::default(),
                term: Term::until(term),
            };
            let call = ClusterCall::Reread { kind: Kind::Node, name: "node".into(), uid: None };
            let permits = &cluster.permits.ordinary;
            permits.forget_permits(usize::MAX);
            let is_called = async {
                ends.send_replace(time::Instant::now() + left);
                permits.add_permits(1);
                let patience = if is_made { CALL_DEADLINE } else { Duration::from_millis(300) };
                time::timeout(patience, server.accept()).await.is_ok()
            };
            tokio::select! {
                biased;
                reply = cluster.call(Lane::Ordinary, &call) => panic!("{reply:?}"),
                is_called = is_called => assert_eq!(is_called, is_made),
            }
        }
    }
}
