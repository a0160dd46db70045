//! The real binary, killed and starved.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use cyclops_api::atlassian::v1::{SurgeStrategy, WaitReason, keys};
use cyclops_lab::{
    PodTimes,
    aws::{Actor, CloudFact},
    judge::Fact,
};

use k8s_openapi::{api::policy::v1::PodDisruptionBudget, jiff::Timestamp};
use kube::{
    Api,
    api::{Patch, PatchParams},
};

use crate::support::*;

async fn busy_lab(nodes: u32, pod_times: PodTimes) -> Result<Lab> {
    let mut lab = Lab::start([Group::new("workers", nodes)], pod_times).await?;
    lab.deploy([
        apps::deployment("web", 6),
        apps::budget("web", 1),
        apps::stateful_set("db", 2),
        apps::budget("db", 1),
        apps::daemon_set("agent"),
    ])
    .await?;
    Ok(lab)
}

async fn assert_whole(lab: &Lab, nodes: usize) -> Result<()> {
    succeeds(lab, "all").await?;
    let verdict = kept_promises(lab).await;
    assert_eq!(
        (verdict.terminated.len(), verdict.apps["web"].lowest, verdict.apps["db"].lowest),
        (nodes, 5, 1)
    );
    Ok(())
}

/// An eviction that is cut off after it has been charged stays charged for two minutes. This skips
/// that wait, while no operator is running.
async fn clear_charges(lab: &Lab) -> Result<()> {
    tokio::time::sleep(Duration::from_millis(300)).await;
    let budgets = Api::<PodDisruptionBudget>::default_namespaced(lab.plane.client());
    let uncharged = Patch::Merge(serde_json::json!({ "status": { "disruptedPods": null } }));
    for name in ["web", "db"] {
        budgets.patch_status(name, &PatchParams::default(), &uncharged).await?;
    }
    Ok(())
}

/// What sort of change of the operator's this is.
fn kind_of(fact: &Fact) -> Option<String> {
    Some(match fact {
        Fact::Request(request) if !request.has_ended() && request.status.scope.is_some() => {
            format!(
                "request admitted={} held={}",
                request.is_admitted(),
                !request.meta.finalizers.is_empty()
            )
        }
        Fact::Cycle(cycle) => match (&cycle.status.step, cycle.pending_change()) {
            (_, Some(change)) => format!("intent to {}", change.kind),
            (Some(step), None) => format!("step {step}"),
            (None, None) => "choice".into(),
        },

        Fact::Node(node) if node.has_mark("cordoned") => "cordon".into(),
        Fact::Node(node) if node.has_mark("annotation-managed") => "shield".into(),
        Fact::Node(node) if node.has_mark("nodegroup") => "mark".into(),
        Fact::Node(node) if node.has_mark("outgoing") => "taint".into(),
        Fact::Evicted(_) => "eviction".into(),
        Fact::NodeGone(_) => "node deletion".into(),
        Fact::Cloud(CloudFact::Membership { .. }) => "detach".into(),
        Fact::Cloud(CloudFact::Sized { size, by: Actor::Operator, .. }) => format!("size {size}"),
        Fact::Cloud(CloudFact::Terminating { by: Actor::Operator, .. }) => "termination".into(),
        _ => return None,
    })
}

/// Kills the operator at the first of each sort of change, and returns those sorts. Changes that
/// it makes together share one kill.
async fn kill_after_each_kind(strategy: SurgeStrategy) -> Result<BTreeSet<String>> {
    let lab = busy_lab(4, PodTimes::default()).await?;
    // Otherwise a Resize of one node at a time is refused.
    lab.cloud().edit_group("workers", |group| group.suspended.extend(["AZRebalance"]));
    let launch = || lab.launch_operator(binary(), &["--no-leader-elect"]);
    let victim = Arc::new(Mutex::new(Some(launch()?)));
    let (killed, corpses) = std::sync::mpsc::channel();
    let (armed, mut seen) = (victim.clone(), BTreeSet::new());
    lab.witness(move |fact| {
        if let Some(kind) = kind_of(fact).filter(|kind| seen.insert(kind.clone())) {
            let corpse = armed.lock().unwrap().take();
            corpse.as_ref().map(Operator::kill).transpose().unwrap();
            killed.send((kind, corpse)).unwrap();
        }
    });
    let mut request = Lab::request("all", "workers", 1);
    request.spec.cycle_settings.surge_strategy = Some(strategy);
    lab.submit(&request).await?;

    let mut kinds = BTreeSet::new();
    eventually("the request to end", async || {
        while let Ok((kind, corpse)) = corpses.try_recv() {
            kinds.insert(kind);
            if let Some(corpse) = corpse {
                drop(corpse);
                clear_charges(&lab).await?;
                // Armed before it can act, since some changes are made only once.
                let successor = launch()?;
                *victim.lock().unwrap() = Some(successor);
            }
        }
        Ok(lab.requests().get("all").await?.phase().is_terminal().then_some(()))
    })
    .await?;
    lab.witness(|_| {});
    assert_whole(&lab, 4).await?;
    Ok(kinds)
}

#[tokio::test]
async fn a_cycle_survives_kill_9_after_each_kind_of_change() -> Result<()> {
    let common = [
        "choice",
        "mark",
        "step Surging",
        "step Proving",
        "shield",
        "cordon",
        "taint",
        "eviction",
        "termination",
        "node deletion",
    ];
    for (strategy, own) in [
        (SurgeStrategy::Detach, &["detach"][..]),
        (SurgeStrategy::Resize, &["intent to Resize", "size 5", "intent to Retire", "size 4"]),
    ] {
        let kinds = kill_after_each_kind(strategy).await?;
        assert!(
            common.iter().chain(own).all(|kind| kinds.contains(*kind)),
            "killed only after {kinds:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_cycle_survives_kill_9_at_random_moments() -> Result<()> {
    let lab = busy_lab(6, PodTimes::default()).await?;
    lab.submit(&Lab::request("all", "workers", 2)).await?;
    let (mut rng, mut kills) = (fastrand::Rng::with_seed(1), 0);
    eventually("the request to end", async || {
        clear_charges(&lab).await?;
        let _killed = operator(&lab, &[]).await?;
        tokio::time::sleep(Duration::from_millis(rng.u64(..900))).await;
        kills += 1;
        Ok(lab.requests().get("all").await?.phase().is_terminal().then_some(()))
    })
    .await?;
    assert!(kills >= 5, "only {kills} kills");
    assert_whole(&lab, 6).await
}

#[tokio::test]
async fn a_cycle_survives_a_restart_of_the_api_server_mid_drain() -> Result<()> {
    let mut lab =
        busy_lab(2, PodTimes { start: Duration::from_secs(2), ..PodTimes::default() }).await?;
    let mut operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("all", "workers", 1)).await?;
    waits(&lab, "all", WaitReason::DisruptionBudget, "default/web").await?;
    // The lab's own watch may come back after the operator's, and the judge would miss the next
    // node's start. A pause holds that node, and lets this drain go on.
    let requests = lab.requests();
    let pause = async |value: Value| {
        let patch = json!({ "metadata": { "annotations": { keys::PAUSED: value } } });
        requests.patch("all", &PatchParams::default(), &Patch::Merge(patch)).await
    };
    pause(json!("true")).await?;
    lab.restart_api_server().await?;
    let restarted = Timestamp::now();
    // The drain may be over by now, and then nothing else would write a record.
    let touch =
        ["annotate", "--namespace", NAMESPACE, "cyclenodestatuses", "--all", "restarted=yes"];
    lab.plane.kubectl(&touch).await?;
    eventually("the lab to watch the records again", async || {
        let mut history = lab.history().await.into_iter();
        Ok(history.find(|(at, fact)| *at > restarted && matches!(fact, Fact::Cycle(_))))
    })
    .await?;
    pause(Value::Null).await?;
    assert_whole(&lab, 2).await?;
    operator.check()
}

#[tokio::test]
async fn a_cycle_survives_a_quarter_of_its_cloud_calls_being_throttled() -> Result<()> {
    let lab = busy_lab(6, PodTimes::default()).await?;
    lab.cloud().throttled_share = 0.25;
    let _operator = operator(&lab, &[]).await?;
    lab.submit(&Lab::request("all", "workers", 3)).await?;
    assert_whole(&lab, 6).await
}
