//! What the tests on real kubelets share.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use anyhow::{Context, Result, ensure};
use cyclops_api::atlassian::v1::{
    CycleNodeRequest, CycleNodeRequestPhase, CycleNodeRequestStatus, Step, keys,
};
use cyclops_lab::{
    Lab, NAMESPACE, apps,
    aws::{Group, Instance},
    eventually,
    judge::{Fact, Verdict},
    real::{
        GATEWAY, RealLab, Tally, Traffic,
        apps::{serving, with_pre_stop},
    },
};
use cyclops_plan::{Timestamp, model};
use futures::future::try_join_all;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use serde_json::Value;

pub(crate) use crate::lab::GROUP as WORKERS;

/// The pause after a surge would only make the tests longer.
pub(super) const NO_PAUSE: &str = "--set=extraArgs[0]=--cnr-scale-up-wait=0s";

/// The time from a pod's being deleted, or its node's being marked as not Ready, until no proxy
/// sends to it.
const PROXIES_FOLLOW: Duration = Duration::from_secs(5);

/// A group whose instances start to boot at once: a real machine takes its own time.
pub(crate) fn group(size: u32) -> Group {
    Group { boot_time: Duration::ZERO..=Duration::ZERO, ..Group::new(WORKERS, size) }
}

/// A Deployment of three with a preStop and a PodDisruptionBudget of one, and its Service.
pub(super) fn web() -> impl Iterator<Item = Value> {
    serving(with_pre_stop(apps::deployment("web", 3))).into_iter().chain([apps::budget("web", 1)])
}

/// Each kind of workload with a preStop, and as `NAME-abrupt` without one.
pub(crate) fn served_apps() -> Vec<Value> {
    let mut manifests = Vec::new();
    for suffix in ["", "-abrupt"] {
        let [web, db, solo] = ["web", "db", "solo"].map(|name| format!("{name}{suffix}"));
        let mut single = apps::deployment(&solo, 1);
        single["metadata"]["annotations"][keys::OVERLAP] = "true".into();
        for workload in [apps::deployment(&web, 3), apps::stateful_set(&db, 2), single] {
            let workload = if suffix.is_empty() { outlasting_proxies(workload) } else { workload };
            manifests.extend(serving(workload));
        }
        manifests.extend([apps::budget(&web, 1), apps::budget(&db, 1)]);
    }
    manifests
}

/// Gives the workload a preStop for as long as a proxy may lag. Machines that boot beside a drain
/// slow the proxies down, since all share two cores.
fn outlasting_proxies(workload: Value) -> Value {
    let mut workload = with_pre_stop(workload);
    let container = &mut workload["spec"]["template"]["spec"]["containers"][0];
    container["lifecycle"]["preStop"]["sleep"]["seconds"] = PROXIES_FOLLOW.as_secs().into();
    workload
}

/// A client for each of some Services.
pub(crate) struct Clients(Vec<(String, Traffic)>);

impl Clients {
    pub(crate) async fn start(lab: &RealLab, manifests: &[Value]) -> Result<Self> {
        let services = manifests.iter().filter(|manifest| manifest["kind"] == "Service");
        let names = services.filter_map(|service| service["metadata"]["name"].as_str());
        let start = async |name: &str| anyhow::Ok((name.into(), Traffic::start(lab, name).await?));
        Ok(Self(try_join_all(names.map(start)).await?))
    }

    /// Stops the traffic, and returns each Service's tally.
    pub(crate) async fn stop(self) -> Result<BTreeMap<String, Tally>> {
        let stop = async |(name, it): (String, Traffic)| anyhow::Ok((name, it.stop().await?));
        Ok(try_join_all(self.0.into_iter().map(stop)).await?.into_iter().collect())
    }

    /// Whether a pod of [`served_apps`] has neither a preStop nor an overlap, and so drops the
    /// requests that are on their way to it when any drain stops it.
    pub(crate) fn may_fail(service: &str) -> bool {
        matches!(service, "web-abrupt" | "db-abrupt")
    }
}

/// Fails if a request failed that was not sent in one of the outages.
pub(super) fn ensure_served(name: &str, tally: &Tally, outages: &[Range<Timestamp>]) -> Result<()> {
    println!("  {name}: {tally} requests failed");
    ensure!(tally.sent > 100, "only {} requests were sent to {name}", tally.sent);
    let mut unexcused =
        tally.failed.iter().filter(|(sent, _)| !outages.iter().any(|it| it.contains(sent)));
    unexcused.next().map_or(Ok(()), |(sent, cause)| {
        anyhow::bail!("a request to {name} failed at {sent}: {cause}. The outages: {outages:?}")
    })
}

/// Cuts a node's power. Returns the time in which Kubernetes itself still sends requests to it.
pub(super) async fn cut_power(lab: &RealLab, node: &str) -> Result<Range<Timestamp>> {
    // A request that is under way is lost too.
    let began = Timestamp::now() - Duration::from_secs(1);
    lab.cut_power(node).await;
    eventually("the node to be missed", async || {
        Ok((!node_of(lab, node).await?.ready).then_some(()))
    })
    .await?;
    Ok(began..Timestamp::now() + PROXIES_FOLLOW)
}

pub(super) async fn node_of(lab: &RealLab, name: &str) -> cyclops_lab::Result<model::Node> {
    let nodes = Api::<k8s_openapi::api::core::v1::Node>::all(lab.plane.client());
    Ok(nodes.get(name).await?.into())
}

pub(super) async fn pods_of(lab: &RealLab, label: (&str, &str)) -> Result<Vec<model::Pod>> {
    let pods = lab.pods().await?.into_iter().map(model::Pod::from);
    Ok(pods.filter(|pod| pod.labels.get(label.0) == Some(label.1)).collect())
}

pub(super) async fn operator_pods(lab: &RealLab) -> Result<Vec<model::Pod>> {
    pods_of(lab, ("app.kubernetes.io/name", "cyclops")).await
}

pub(super) async fn leaders_node(lab: &RealLab) -> Result<String> {
    let leases = Api::<Lease>::namespaced(lab.plane.client(), NAMESPACE);
    let holder = eventually("a leader", async || {
        Ok(leases.get_opt("cyclops").await?.and_then(|lease| lease.spec?.holder_identity))
    })
    .await?;
    let pods = operator_pods(lab).await?;
    let leader = pods.iter().find(|pod| holder.starts_with(&pod.meta.name.to_string()));
    Ok(leader.and_then(|pod| pod.node.as_deref()).context("the leader has no pod")?.to_owned())
}

/// Installs one replica on the gateway, where no power cut reaches it.
pub(crate) async fn install_apart(lab: &RealLab, values: &[&str]) -> Result<()> {
    let place = format!("--set=replicas=1,nodeSelector.node-group={GATEWAY}");
    let toleration = format!("--set=tolerations[0].key={GATEWAY}");
    Ok(lab.install_operator(&[&[NO_PAUSE, &place, &toleration], values].concat()).await?)
}

/// A request for one node.
pub(super) fn request_for(node: &str) -> CycleNodeRequest {
    let mut request = Lab::request(node, WORKERS, 1);
    request.spec.node_names = vec![node.to_owned()];
    request
}

/// Waits until the node is at the step. Returns the node of its replacement, once it has one.
pub(super) async fn await_step(lab: &RealLab, node: &str, step: &Step) -> Result<String> {
    let what = format!("{node} to be {step}");
    let found = eventually(&what, async || {
        let cycle = lab.cycles().await?.into_iter().find(|cycle| cycle.spec.node_name == node);
        let status = cycle.and_then(|it| it.status).filter(|it| it.step.as_ref() == Some(step));
        let instance = status.and_then(|it| it.replacements.into_iter().next());
        Ok(instance.and_then(|it| lab.cloud().instance(&it.provider_id).map(Instance::node_name)))
    });
    Ok(found.await?)
}

pub(super) async fn ends_as(
    lab: &RealLab,
    request: &str,
    phase: &CycleNodeRequestPhase,
) -> Result<CycleNodeRequestStatus> {
    let status = lab.outcome(request).await?.status.unwrap_or_default();
    ensure!(status.phase == *phase, "{request} is {}: {}", status.phase, status.message);
    Ok(status)
}

pub(crate) async fn succeeds(lab: &RealLab, request: &str) -> Result<()> {
    ends_as(lab, request, &CycleNodeRequestPhase::Successful).await.map(drop)
}

/// Also fails if a request has ever shown a conflict. Real kubelets cause many.
pub(crate) async fn kept_promises(lab: &RealLab) -> Result<Verdict> {
    let history = lab.history().await;
    let verdict = Verdict::on(&history);
    ensure!(verdict.breaches.is_empty(), "promises were broken: {:#?}", verdict.breaches);
    for (_, fact) in &history {
        let Fact::Request(request) = fact else { continue };
        let conflict = request.status.waits.iter().find(|it| it.message.contains("been modified"));
        ensure!(conflict.is_none(), "a conflict was shown: {conflict:?}");
    }
    Ok(verdict)
}

/// The names of the group's running members.
pub(super) fn members(lab: &RealLab) -> Vec<String> {
    lab.cloud().members(WORKERS).filter(|it| it.counts()).map(Instance::node_name).collect()
}
