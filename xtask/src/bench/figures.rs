//! One request carried out by the real binary, and what can be measured of it from outside.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use cyclops_api::atlassian::v1::{CycleNodeRequest, CycleNodeRequestPhase as Phase};
use cyclops_lab::{
    ApiCall, Lab, Operator,
    judge::{
        Fact, Name, Timestamp, Verdict,
        objects::{Pod, PodBudget},
    },
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::world::{GROUP, World};

/// This timeout only turns a hang into an error.
pub(super) const PATIENCE: Duration = Duration::from_hours(1);

pub(super) struct Figures {
    pub(super) took: Duration,
    pub(super) replaced: usize,
    pub(super) evictions: usize,
    /// The calls to the API server, except for Events and Leases.
    pub(super) api_calls: Vec<ApiCall>,
    pub(super) cloud_calls: BTreeMap<&'static str, usize>,
    /// Sorted delays from a replacement's last DaemonSet pod turning Ready to the next call about
    /// the replacement.
    pub(super) after_ready: Vec<Duration>,
    /// Sorted delays from a budget opening to the eviction that had waited for it.
    pub(super) after_budget: Vec<Duration>,
    pub(super) grants: Vec<Duration>,
}

/// A request as far as it was followed.
pub(super) struct Followed {
    began: Timestamp,
    ended: Timestamp,
    replaced: usize,
    cloud_calls: BTreeMap<&'static str, usize>,
}

/// Requests every node, and follows the request until it has succeeded or replaced `enough`.
pub(super) async fn follow(
    lab: &mut Lab,
    operator: &mut Operator,
    world: &World,
    enough: Option<u32>,
) -> Result<Followed> {
    let request = Lab::request("bench", GROUP, world.concurrency.into());
    follow_request(lab, operator, &request, enough).await
}

pub(super) async fn follow_request(
    lab: &mut Lab,
    operator: &mut Operator,
    request: &CycleNodeRequest,
    enough: Option<u32>,
) -> Result<Followed> {
    let (tell, mut statuses) = watch::channel(None);
    lab.witness(move |fact| {
        if let Fact::Request(request) = fact {
            tell.send_replace(Some(request.status.clone()));
        }
    });
    lab.cloud().calls.clear();
    let began = Timestamp::now();
    lab.submit(request).await?;
    let ending = statuses.wait_for(|status| {
        status.as_ref().is_some_and(|status| {
            let replaced = status.num_nodes_cycled.unwrap_or_default();
            status.phase.is_terminal() || enough.is_some_and(|enough| replaced >= enough.into())
        })
    });
    let status = tokio::select! {
        ending = timeout(PATIENCE, ending) => ending.context("the request did not end")??.clone().unwrap_or_default(),
        died = first_death(lab, operator) => return Err(died.into()),
    };
    let (ended, cloud_calls) = (Timestamp::now(), lab.cloud().calls.clone());
    if status.phase == Phase::Failed {
        bail!("the request failed: {}", status.message);
    }

    let replaced = status.num_nodes_cycled.unwrap_or_default().try_into()?;
    Ok(Followed { began, ended, replaced, cloud_calls })
}

/// Fails if a promise was broken.
pub(super) async fn measure(lab: &Lab, followed: Followed) -> Result<Figures> {
    let Followed { began, ended, replaced, cloud_calls } = followed;
    let mut history = lab.history().await;
    let verdict = Verdict::on(&history);
    ensure!(verdict.breaches.is_empty(), "a promise was broken: {:#?}", verdict.breaches);
    history.retain(|(at, _)| *at <= ended);
    let mut api_calls = lab.plane.operator_calls()?;
    api_calls.retain(|call| call.is_work() && (began..=ended).contains(&call.at));
    Ok(Figures {
        took: ended.duration_since(began).unsigned_abs(),
        replaced,

        evictions: evictions(&history),
        after_ready: after_ready(&history, &api_calls),
        after_budget: after_budget(&history, &api_calls),
        grants: grants(&history, began),
        api_calls,
        cloud_calls,
    })
}

/// In the large world, the kernel may kill a process for want of memory.
async fn first_death(lab: &mut Lab, operator: &mut Operator) -> cyclops_lab::Error {
    loop {
        if let Err(death) = lab.plane.check().and_then(|()| operator.check()) {
            return death;
        }
        sleep(Duration::from_secs(1)).await;
    }
}

pub(super) fn evictions(history: &[(Timestamp, Fact)]) -> usize {
    let evicted = history.iter().filter_map(|(_, fact)| match fact {
        Fact::Evicted(uid) => Some(uid),
        _ => None,
    });
    evicted.collect::<BTreeSet<_>>().len()
}

/// Sorted delays from each NodeDisruption's creation to its grant, as the lab's watch showed them.
pub(super) fn grants(history: &[(Timestamp, Fact)], since: Timestamp) -> Vec<Duration> {
    let (mut created, mut delays) = (BTreeMap::new(), BTreeMap::new());
    for (at, fact) in history {
        let Fact::Disruption(disruption) = fact else { continue };
        let created = *created.entry(&disruption.meta.uid).or_insert(*at);
        if disruption.is_granted() && created >= since {
            delays.entry(&disruption.meta.uid).or_insert(delay(created, *at));
        }
    }
    let mut delays: Vec<_> = delays.into_values().collect();
    delays.sort();
    delays
}

fn delay(from: Timestamp, to: Timestamp) -> Duration {
    // The lab may hear of a change later than the operator does.
    to.duration_since(from).try_into().unwrap_or_default()
}

/// The operator reads the replacement's Node before it asks the budgets, and before the cordon. Those
/// are its last reads of it.
fn after_ready(history: &[(Timestamp, Fact)], calls: &[ApiCall]) -> Vec<Duration> {
    let (mut ready_pods, mut ready_at) = (BTreeSet::new(), BTreeMap::new());
    for (at, fact) in history {
        if let Fact::Pod(pod) = fact
            && pod.is_ready
            && pod.belongs_to_node()
            && ready_pods.insert(&pod.meta.uid)
        {
            ready_at.extend(pod.node.as_deref().map(|node| (node, *at)));
        }
    }
    let mut reads: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for call in calls.iter().filter(|call| call.verb == "get" && call.resource == "nodes") {
        reads.entry(call.name.as_str()).or_default().push(call.at);
    }
    let asks_budgets =
        calls.iter().any(|call| call.verb == "create" && call.resource == "nodedisruptions");
    let first_call = calls.first().map(|call| call.at);
    let mut delays: Vec<_> = reads
        .into_iter()
        .filter_map(|(node, reads)| {
            Some((*ready_at.get(node)?, *reads.iter().nth_back(asks_budgets.into())?))
        })
        .filter(|(ready, _)| Some(*ready) > first_call)
        .map(|(ready, asked)| delay(ready, asked))
        .collect();
    delays.sort();
    delays
}

fn after_budget(history: &[(Timestamp, Fact)], calls: &[ApiCall]) -> Vec<Duration> {
    let mut asked_at: BTreeMap<&str, Vec<Timestamp>> = BTreeMap::new();
    for call in calls.iter().filter(|call| call.resource == "pods/eviction") {
        asked_at.entry(&call.name).or_default().push(call.at);
    }
    let mut pods: BTreeMap<&Name, &Pod> = BTreeMap::new();
    let mut budgets: BTreeMap<&Name, &PodBudget> = BTreeMap::new();
    // Both maps keep each event's position in the history.
    let (mut cordoned, mut opened) = (BTreeMap::new(), BTreeMap::new());
    let mut delays = Vec::new();
    for (place, (at, fact)) in history.iter().enumerate() {
        match fact {
            Fact::Pod(pod) => drop(pods.insert(&pod.meta.uid, pod)),
            Fact::Node(node) if node.has_mark("excluded") => {
                cordoned.entry(&node.meta.name).or_insert(place);
            }
            Fact::Budget(budget) => {
                let before = budgets.insert(&budget.meta.uid, budget);
                if budget.disruptions_allowed > 0
                    && before.is_some_and(|it| it.disruptions_allowed == 0)
                {
                    opened.insert(&budget.meta.uid, (place, *at));
                }
            }
            Fact::Evicted(uid) => {
                let mut waited = || {
                    let pod = pods.get(uid).filter(|pod| pod.meta.deleted.is_none())?;
                    let budget =
                        opened.keys().find(|budget| budgets[*budget].selects(pod)).copied()?;
                    let (opening, opened_at) = opened.remove(budget)?;
                    cordoned.get(pod.node.as_ref()?).filter(|cordon| **cordon < opening)?;
                    let asked =
                        asked_at.get(&*pod.meta.name)?.iter().rfind(|asked| *asked <= at)?;
                    Some(delay(opened_at, *asked))
                };
                delays.extend(waited());
            }
            _ => {}
        }
    }
    delays.sort();
    delays
}

impl Figures {
    /// 20 for each replaced node, and 1.2 for each pod. Of the 2 for each other target, one is for
    /// taking its taint off again, which a run that is cut short does not come to.
    pub(super) fn api_calls_allowed(&self, world: &World) -> usize {
        let others = (world.nodes as usize).saturating_sub(self.replaced);
        20 * self.replaced + self.evictions * 6 / 5 + others
    }

    pub(super) fn api_calls_by_kind(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for ApiCall { verb, resource, .. } in &self.api_calls {
            *counts.entry(format!("{verb} {resource}")).or_default() += 1;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1 as core;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reaction_ends_at_the_read_before_the_budgets_are_asked_if_they_are() -> Result<()> {
        let at = |seconds| Timestamp::UNIX_EPOCH + Duration::from_secs(seconds);
        let call = |seconds, verb: &str, resource: &str| ApiCall {
            at: at(seconds),
            verb: verb.to_owned(),
            resource: resource.to_owned(),
            name: "new".to_owned(),
            succeeded: true,
            bytes: 0,
        };
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1", "controller": true,
        });
        let pod: core::Pod = serde_json::from_value(json!({
            "metadata": { "name": "agent", "ownerReferences": [owner] },
            "spec": { "nodeName": "new", "containers": [] },
            "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] },
        }))?;
        let history = [(at(10), Fact::Pod(std::sync::Arc::new(pod.into())))];

        for (verb, seconds) in [("create", 1), ("watch", 3)] {
            let calls = [
                call(0, "patch", "nodes"),
                call(11, "get", "nodes"),
                call(12, verb, "nodedisruptions"),
                call(13, "get", "nodes"),
            ];
            assert_eq!(after_ready(&history, &calls), [Duration::from_secs(seconds)], "{verb}");
        }
        Ok(())
    }
}
