//! A sliding window that records nothing, checks nothing, and calls the cloud with no network.
//!
//! It would not survive a crash or a bad replacement. What it loses against the best schedule is
//! Kubernetes's own time, which every tool must spend.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow};
use cyclops_lab::{
    Lab,
    aws::{Call, Instance},
    judge::{Fact, Name, objects::Pod},
};
use futures::{TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::core::v1 as core;
use kube::{Api, api::EvictParams};
use tokio::{
    sync::{Semaphore, watch},
    time::timeout,
};

use super::{
    figures::PATIENCE,
    world::{GROUP, World},
};

/// What the lab's watches have shown.
#[derive(Default)]
struct Seen {
    /// How often each PodDisruptionBudget has been seen to allow an eviction, by its name.
    openings: BTreeMap<Name, usize>,
    gone: BTreeSet<Name>,
}

pub(super) async fn run(lab: &Lab, world: &World) -> Result<()> {
    let old: Vec<Instance> = lab.cloud().members(GROUP).cloned().collect();
    let (replacements, seen) = follow(lab, &old);
    let pods = lab.pods().await?.into_iter().map(Pod::from);
    let pods: Vec<_> = pods.filter(|pod| !pod.belongs_to_node()).collect();
    let call = |call| lab.cloud().call(&call).map_err(|refusal| anyhow!(refusal.message));

    let window = stream::iter(old.iter().map(Ok)).try_for_each_concurrent(
        world.concurrency as usize,
        async |instance| {
            let (instances, node) = (vec![instance.id.clone()], instance.node_name());
            let group = GROUP.into();
            call(Call::Detach { group, instances: instances.clone(), decrement: false })?;
            replacements.acquire().await?.forget();
            let own = pods.iter().filter(|pod| pod.node.as_deref() == Some(&node));
            try_join_all(own.map(|pod| evict(lab, pod, seen.clone()))).await?;
            call(Call::Terminate { instances }).map(drop)
        },
    );
    // With every old node cordoned while the first replacements boot, each pod moves once.
    let nodes = Api::<core::Node>::all(lab.plane.client());
    let cordons = async {
        for instance in &old {
            nodes.cordon(&instance.node_name()).await?;
        }
        anyhow::Ok(())
    };
    let both = async { tokio::try_join!(window, cordons).map(drop) };
    timeout(PATIENCE, both).await.context("the window did not end")?
}

/// The semaphore gets a permit for each new node whose DaemonSet pod has turned Ready.
fn follow(lab: &Lab, old: &[Instance]) -> (Arc<Semaphore>, watch::Receiver<Seen>) {
    let (replacements, (tell, seen)) =
        (Arc::new(Semaphore::new(0)), watch::channel(Seen::default()));
    let mut known: BTreeSet<Name> = old.iter().map(|it| it.node_name().into()).collect();
    let permits = replacements.clone();
    lab.witness(move |fact| match fact {
        Fact::Pod(pod) if pod.is_ready && pod.belongs_to_node() => {
            permits.add_permits(pod.node.clone().is_some_and(|node| known.insert(node)).into());
        }
        Fact::Budget(budget) if budget.disruptions_allowed > 0 => {
            tell.send_modify(|it| *it.openings.entry(budget.meta.name.clone()).or_default() += 1);
        }
        Fact::PodGone(uid) => tell.send_modify(|it| it.gone.extend([uid.clone()])),
        _ => {}
    });
    (replacements, seen)
}

/// Returns once the pod is gone. A refused eviction is repeated the moment that its budget opens.
async fn evict(lab: &Lab, pod: &Pod, mut seen: watch::Receiver<Seen>) -> Result<()> {
    let pods = Api::<core::Pod>::default_namespaced(lab.plane.client());
    let budget = pod.meta.labels.get("app").context("a pod is of no workload")?;
    loop {
        let before = seen.borrow().openings.get(budget).copied();
        match pods.evict(&pod.meta.name, &EvictParams::default()).await {
            Err(kube::Error::Api(refusal)) if matches!(refusal.code, 409 | 429) => {
                seen.wait_for(|it| it.openings.get(budget).copied() != before).await?;
            }
            answer => break answer.map(drop)?,
        }
    }
    seen.wait_for(|it| it.gone.contains(&pod.meta.uid)).await?;
    Ok(())
}
