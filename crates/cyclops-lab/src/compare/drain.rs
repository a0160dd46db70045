//! Cyclops beside `kubectl drain`, and beside its own plan.
//!
//! Each case is set up twice. At one site a request replaces the nodes. At the other, a script adds
//! a node, drains an old one with `kubectl`, and deletes it.

use std::{fmt, path::Path, time::Duration};

use cyclops_api::{
    atlassian::v1::{CycleNodeRequestPhase as Phase, CycleNodeRequestStatus, FailureReason},
    node::NodeExt,
};
use cyclops_plan::model::{self, PodPhase};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::{
    process::Command,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    applications::Site,
    case::{Case, HAND_SET, Imitation, Workload},
    imitations::{self, AGENT_NOT_READY, Operators, Scene, Shared, is_available, node_of},
    webhook::{Server, WAY},
};
use crate::{
    Error, GROUP_LABEL, Lab, PodTimes, Result,
    aws::{Actor, Group, Machine},
    create_all, eventually,
    judge::{Fact, Verdict},
    lock,
};

/// `kubectl` tries a refused eviction again every five seconds.
const KUBECTL_TIMEOUT: &str = "--timeout=45s";
const CYCLING_TIMEOUT: Duration = Duration::from_secs(30);
const FLAGS: [&str; 3] = ["--no-leader-elect", "--cnr-scale-up-limit=25s", "--recovery-limit=30s"];
const SETTLES_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kubectl {
    /// It emptied each node, and every pod found another.
    Emptied,
    /// It finished, but left a pod Pending or back on the node.
    Harmed,
    GaveUp,
}

pub struct Outcome {
    pub case: Case,
    pub kubectl: Kubectl,
    pub request: CycleNodeRequestStatus,
    /// The findings of `kubectl cycle plan`, as JSON.
    pub findings: Vec<Value>,
}

impl Outcome {
    pub fn has_succeeded(&self) -> bool {
        self.request.phase == Phase::Successful
    }

    /// The promise that the request gives as the reason for its failure.
    pub fn promise(&self) -> Option<u8> {
        let says = |part| self.request.message.contains(part);
        if says("no other node") || says("the scheduler says") {
            Some(10)
        } else if says("keep coming back") {
            Some(3)
        } else {
            let mut reasons = self.request.conditions.iter().map(|condition| &condition.reason);
            reasons.any(|it| it == FailureReason::NotRecovered.as_str()).then_some(7)
        }
    }

    pub fn fault(&self) -> Option<&'static str> {
        let is_blocked = self.findings.iter().any(|finding| finding["blocks"] == true);
        if self.has_succeeded() {
            is_blocked.then_some("the plan had a blocker, and the cycle succeeded")
        } else if self.kubectl != Kubectl::GaveUp && self.promise().is_none() {
            Some("only kubectl drain finished, and no promise was the reason")
        } else {
            self.findings.is_empty().then_some("the plan had no finding, and the cycle failed")
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, kubectl, request, findings } = self;
        let named = |it: &Value| {
            let mark = if it["blocks"] == true { "!" } else { "" };
            format!("{}{mark}", it["hazard"].as_str().unwrap_or_default())
        };
        let findings = findings.iter().map(named).collect::<Vec<_>>().join(" ");
        write!(f, "{}: kubectl {kubectl:?}; plan [{findings}]; {}", case.name, request.phase)?;
        if self.has_succeeded() { Ok(()) } else { write!(f, ": {}", request.message) }
    }
}

/// The programs under test.
#[derive(Clone, Copy)]
pub struct Programs<'a> {
    pub operator: &'a Path,
    pub plug_in: &'a Path,
}

struct Comparison<'a> {
    lab: &'a Lab,
    seen: Shared,
}

fn sites_of(case: &Case) -> [String; 2] {
    ["ours", "kubectl"].map(|tool| format!("{}-{tool}", case.name))
}

fn workloads_of(case: &Case) -> Vec<Workload> {
    let imitated = case.imitations.iter().flat_map(|it| it.workloads());
    case.workloads.iter().cloned().chain(imitated).collect()
}

/// Runs the cases side by side, on one control plane. Returns the judge's verdict on Cyclops too.
pub async fn compare(cases: Vec<Case>, programs: Programs<'_>) -> Result<(Vec<Outcome>, Verdict)> {
    let groups = cases.iter().flat_map(|case| {
        sites_of(case)
            .map(|name| Group { zones: vec!["us-east-1a".into()], ..Group::new(&name, case.nodes) })
    });
    let lab = &Lab::start(groups, PodTimes::default()).await?;
    let (this, mut tasks) = (Comparison { lab, seen: Shared::default() }, JoinSet::new());
    let (client, webhook) = (lab.plane.client(), Server::bind(&lab.plane).await?);
    tasks.spawn(imitations::follow(client.clone(), this.seen.clone()));
    tasks.spawn(imitations::forget_evictions(client.clone()));
    let found = cases
        .iter()
        .map(|case| try_join_all(sites_of(case).map(|it| this.found(it, case, &webhook))));
    let sites = try_join_all(found).await?;
    let operators = cases.iter().zip(&sites).flat_map(|(case, sites)| {
        let (imitations, workloads) = (&case.imitations, workloads_of(case));
        sites.iter().cloned().map(move |site| Operators {
            site,
            imitations: imitations.clone(),
            workloads: workloads.clone(),
        })
    });
    tasks.spawn(imitations::run(client, this.seen.clone(), operators.collect()));
    tasks.spawn(webhook.serve(this.seen.clone()));
    let deployed = cases
        .iter()
        .zip(&sites)
        .flat_map(|(case, sites)| sites.iter().map(|it| this.deploy(it, case)));
    try_join_all(deployed).await?;

    let mut plans = Vec::new();
    for sites in &sites {
        plans.push(this.plan(programs.plug_in, &sites[0]).await?);
    }
    let _operator = lab.start_operator(programs.operator, &FLAGS).await?;
    let runs = cases.into_iter().zip(&sites).zip(plans).map(async |((case, sites), findings)| {
        let (request, kubectl) =
            tokio::try_join!(this.cycle(&sites[0]), this.drain_by_hand(&sites[1], &case))?;
        Ok::<_, Error>(Outcome { case, kubectl, request, findings })
    });
    let outcomes = try_join_all(runs).await?;
    Ok((outcomes, this.verdict().await))
}

impl Comparison<'_> {
    fn look<T>(&self, site: &Site, look: impl FnOnce(&Scene<'_>) -> T) -> T {
        look(&Scene { site, seen: &lock(&self.seen) })
    }

    /// Says whether it came to hold in time.
    async fn settles(&self, site: &Site, holds: impl Fn(&Scene<'_>) -> bool) -> bool {
        let end = Instant::now() + SETTLES_WITHIN;
        while !self.look(site, &holds) && Instant::now() < end {
            sleep(Duration::from_millis(200)).await;
        }
        self.look(site, &holds)
    }

    async fn found(&self, name: String, case: &Case, webhook: &Server) -> Result<Site> {
        let client = self.lab.plane.client();
        let named =
            |kind| json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name } });
        let is_guarded =
            workloads_of(case).iter().any(|it| it.template["metadata"]["labels"][WAY].is_string());
        let guard = is_guarded.then(|| webhook.configuration(&name));
        create_all(&client, "", guard.into_iter().chain([named("Namespace")])).await?;
        create_all(&client, &name, [named("ConfigMap")]).await?;
        let uid = Api::<ConfigMap>::namespaced(client, &name).get(&name).await?.uid();
        let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "controller": true });
        Ok(Site { name, owner })
    }

    async fn deploy(&self, site: &Site, case: &Case) -> Result<()> {
        let (lab, client, workloads) = (self.lab, self.lab.plane.client(), workloads_of(case));
        let nodes: Vec<_> =
            lab.cloud().members(&site.name).map(crate::aws::Instance::node_name).collect();
        if workloads.iter().any(|it| it.template["spec"]["nodeSelector"][HAND_SET].is_string()) {
            lab.plane.kubectl(&["label", "node", &nodes[0], &format!("{HAND_SET}=true")]).await?;
        }
        let manifests =
            workloads.iter().flat_map(|it| site.controller(it).into_iter().chain(site.pdbs(it)));
        create_all(&client, &site.name, manifests.collect::<Vec<_>>()).await?;
        let wanted = workloads.iter().map(|it| it.replicas as usize).sum::<usize>();
        let is_of_workload =
            |pod: &&Pod| workloads.iter().any(|it| pod.labels().get("app") == Some(&it.name));
        let is_up = |scene: &Scene<'_>| {
            scene.pods().filter(is_of_workload).count() >= wanted && scene.pods().all(is_available)
        };
        eventually(&format!("the pods of {} to start", site.name), async || {
            sleep(Duration::from_millis(400)).await;
            Ok(self.look(site, is_up).then_some(()))
        })
        .await?;
        // An agent that is being restarted has its taint put back.
        if case.imitations.contains(&Imitation::Cilium) {
            let (selector, taint) = (
                format!("--selector={GROUP_LABEL}={}", site.name),
                format!("{AGENT_NOT_READY}:NoSchedule"),
            );
            lab.plane.kubectl(&["taint", "node", &selector, &taint]).await?;
        }
        lab.cloud().release_image(&site.name, Machine::Healthy);
        // The operators, and then the PDBs' controller, have yet to react to the last pod.
        sleep(Duration::from_secs(2)).await;
        Ok(())
    }

    async fn plan(&self, plug_in: &Path, site: &Site) -> Result<Vec<Value>> {
        let mut command = Command::new(plug_in);
        command.env_clear().env("KUBECONFIG", self.lab.plane.kubeconfig());
        command.envs(crate::aws::environment(self.lab.aws().url()));
        let selector = format!("--node-selector={GROUP_LABEL}={}", site.name);
        let output = command.args(["plan", &selector, "--output=json"]).output().await?;
        let plan: Value = serde_json::from_slice(&output.stdout)
            .map_err(|_| Error::Setup(String::from_utf8_lossy(&output.stderr).into()))?;
        Ok(serde_json::from_value(plan["plans"][0]["findings"].clone())?)
    }

    async fn cycle(&self, site: &Site) -> Result<CycleNodeRequestStatus> {
        let mut request = Lab::request(&site.name, &site.name, 1);
        request.spec.cycle_settings.cycling_timeout = Some(CYCLING_TIMEOUT.into());
        self.lab.submit(&request).await?;
        eventually(&format!("request {} to end", site.name), async || {
            sleep(Duration::from_secs(1)).await;
            let status = self.lab.requests().get(&site.name).await?.status;
            Ok(status.filter(|status| status.phase.is_terminal()))
        })
        .await
    }

    async fn drain_by_hand(&self, site: &Site, case: &Case) -> Result<Kubectl> {
        let old: Vec<_> =
            self.look(site, |scene| scene.nodes().map(ResourceExt::name_any).collect());
        let (lab, mut outcome) = (self.lab, Kubectl::Emptied);
        for (capacity, node) in (case.nodes + 1..).zip(&old) {
            lab.cloud().resize(&site.name, capacity, capacity, Actor::Other);
            eventually("a new node", async || {
                let is_there = |scene: &Scene<'_>| {
                    scene.nodes().filter(|it| it.is_ready()).count() > old.len()
                };
                Ok(self.look(site, is_there).then_some(()))
            })
            .await?;
            let flags = ["--ignore-daemonsets", "--force", KUBECTL_TIMEOUT];
            if lab.plane.kubectl(&[&["drain", node], &flags[..]].concat()).await.is_err() {
                return Ok(Kubectl::GaveUp);
            }
            sleep(Duration::from_secs(1)).await;
            let is_well = |pod: &Pod| {
                let record = model::Pod::from(pod.clone());
                record.phase == PodPhase::Finished
                    || (record.ready && (!record.must_leave() || node_of(pod) != Some(node)))
            };
            // It goes on after harm, since a later node may be one that it cannot empty either.
            if outcome == Kubectl::Emptied
                && !self.settles(site, |scene| scene.pods().all(is_well)).await
            {
                outcome = Kubectl::Harmed;
            }
            lab.plane.kubectl(&["delete", "node", node]).await?;
            self.settles(site, |scene| scene.nodes().all(|it| it.name_any() != *node)).await;
        }
        Ok(outcome)
    }

    /// The judge takes every eviction for the operator's, so it hears nothing of `kubectl`'s sites.
    async fn verdict(&self) -> Verdict {
        let mut history = self.lab.history().await;
        history.retain(|(_, fact)| match fact {
            Fact::Pod(pod) => !pod.meta.to_string().contains("-kubectl/"),
            Fact::Node(node) => !node.meta.name.contains("-kubectl-"),
            _ => true,
        });
        Verdict::on(&history)
    }
}
