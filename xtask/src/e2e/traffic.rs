//! Whole cycles under traffic, with the operator on the nodes that it replaces.

use std::time::Duration;

use anyhow::{Result, ensure};
use cyclops_lab::{
    Lab, NAMESPACE,
    aws::{Actor, Call, CloudFact, Machine},
    eventually,
    judge::Fact,
    real::{RealLab, Traffic},
};
use cyclops_plan::model::{Node, Pod};

use super::support::{
    Clients, NO_PAUSE, WORKERS, ensure_served, kept_promises, leaders_node, members, operator_pods,
    served_apps, succeeds, web,
};

pub(super) async fn every_node_is_replaced_and_no_request_fails(lab: &mut RealLab) -> Result<()> {
    let (apps, old) = (served_apps(), members(lab));
    lab.install_operator(&[NO_PAUSE, "--set=webhook.enabled=true,webhook.failurePolicy=Fail"])
        .await?;
    lab.deploy(apps.clone()).await?;
    let is_on_old = |pod: &Pod| old.iter().any(|node| pod.node.as_deref() == Some(node));
    ensure!(operator_pods(lab).await?.iter().filter(|pod| is_on_old(pod)).count() == 2);

    lab.cloud().release_image(WORKERS, Machine::Healthy);
    let clients = Clients::start(lab, &apps).await?;
    lab.submit(&Lab::request("all", WORKERS, 2)).await?;
    succeeds(lab, "all").await?;
    let (ours, verdict) = (clients.stop().await?, kept_promises(lab).await);

    let clients = Clients::start(lab, &apps).await?;
    replace_with_kubectl_drain(lab).await?;
    let theirs = clients.stop().await?;
    println!("  {:<16}{:>14}{:>16}", "Failed requests", "Cyclops", "kubectl drain");
    for (service, tally) in &ours {
        println!("  {service:<16}{tally:>14}{:>16}", theirs[service]);
    }

    for (service, tally) in ours.iter().filter(|(service, _)| !Clients::may_fail(service)) {
        let (first, last) = (tally.failed.first(), tally.failed.last());
        ensure!(
            tally.sent > 100 && tally.failed.is_empty(),
            "{tally} requests to {service} failed, from {first:?} to {last:?}"
        );
    }
    ensure!(!theirs["solo-abrupt"].failed.is_empty(), "the client notices no outage");
    ensure!(verdict?.terminated.len() == old.len());
    Ok(())
}

/// One node at a time: a replacement first, and then the drain, the termination and the recovery.
async fn replace_with_kubectl_drain(lab: &RealLab) -> Result<()> {
    let ready_pods = async || {
        let pods = lab.pods().await?.into_iter().map(Pod::from);
        Ok::<_, cyclops_lab::Error>(pods.filter(Pod::is_available).count())
    };
    let old: Vec<_> = lab.cloud().members(WORKERS).cloned().collect();
    let pods = ready_pods().await?;
    for (replaced, instance) in old.iter().enumerate() {
        let instances = vec![instance.id.clone()];
        let detach = Call::Detach { group: WORKERS.into(), instances, decrement: false };
        lab.cloud().apply(&detach, Actor::Other).map_err(|it| anyhow::anyhow!(it.message))?;
        eventually("a replacement", async || {
            let is_new = |node: &Node| {
                node.labels.get(cyclops_lab::GROUP_LABEL) == Some(WORKERS)
                    && old.iter().all(|it| *it.provider_id() != *node.provider_id)
            };
            let nodes = lab.nodes().await?.into_iter().map(Node::from);
            let usable = nodes.filter(|it| is_new(it) && it.ready && it.taints.is_empty());
            Ok((usable.count() > replaced).then_some(()))
        })
        .await?;
        lab.plane.kubectl(&["drain", &instance.node_name()]).await?;
        lab.cloud().terminate(&instance.id, Actor::Other);
        eventually("the pods", async || Ok((ready_pods().await? >= pods).then_some(()))).await?;
    }
    Ok(())
}

pub(super) async fn a_lone_operator_replaces_its_own_node_which_shuts_down_slowly(
    lab: &mut RealLab,
) -> Result<()> {
    // Twice as long as the lab takes to notice a silent node.
    lab.cloud().shutdown_time = Duration::from_secs(30);
    lab.install_operator(&[NO_PAUSE, "--set=replicas=1"]).await?;
    lab.deploy(web()).await?;
    let exec = ["exec", "--namespace", NAMESPACE, "deployment/cyclops", "--"];
    for program in ["/bin/cyclops", "/bin/observer", "/bin/sentinel", "/bin/kubectl-cycle"] {
        lab.plane.kubectl(&[&exec[..], &[program, "--help"]].concat()).await?;
    }
    let shell = lab.plane.kubectl(&[&exec[..], &["sh"]].concat()).await;
    ensure!(shell.is_err_and(|error| error.to_string().contains("not found")), "it has a shell");

    let (own, client) = (leaders_node(lab).await?, Traffic::start(lab, "web").await?);
    lab.submit(&Lab::request("all", WORKERS, 2)).await?;
    succeeds(lab, "all").await?;
    ensure_served("web", &client.stop().await?, &[])?;
    ensure!(kept_promises(lab).await?.terminated.len() == 2);
    ensure!(leaders_node(lab).await? != own);
    let history = lab.history().await.into_iter().map(|(_, fact)| fact);
    let was_missed = history
        .skip_while(|fact| !matches!(fact, Fact::Cloud(CloudFact::Terminating { .. })))
        .take_while(|fact| !matches!(fact, Fact::Cloud(CloudFact::Terminated { .. })))
        .any(|fact| matches!(fact, Fact::Node(node) if !node.is_ready));
    ensure!(was_missed, "no kubelet stopped before its instance had ended");
    Ok(())
}
