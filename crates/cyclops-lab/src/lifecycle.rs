//! What happens to a Node and a pod as a machine joins, runs the pod, dies and reboots.
//!
//! `lifecycle.txt` is the record of a real kubelet. Both kinds of machine are tested against it.

use std::{fmt::Write, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt, api::EvictParams};
use tokio::time::timeout;

use crate::{Error, Lab, Machines, Result, apps, aws::Actor, real, recorder::watch};

/// The record of Kubernetes 1.34's kubelet and node lifecycle controller.
pub const OF_REAL_KUBELET: &str = include_str!("lifecycle.txt");

const LIMIT: Duration = Duration::from_mins(2);

/// Lets a change that should not come show itself.
const QUIET: Duration = Duration::from_secs(3);

const NODE: usize = 0;
const POD: usize = 1;

/// One version of the node or of its pod, in words.
#[derive(Clone, Default, PartialEq)]
struct State {
    /// Leaves out what comes in another order from run to run.
    summary: String,
    /// The rest, which is recorded only once it has stopped changing.
    detail: String,
}

struct Record {
    /// The new states, each with the index of the object that changed: the node or the pod.
    changes: stream::BoxStream<'static, (usize, State)>,
    last: [State; 2],
    text: String,
}

/// Adds a machine to the group, which must have room for it, and records its life.
pub async fn record(lab: &Lab<impl Machines>, group: &str) -> Result<String> {
    let name = format!("{group}-{}", lab.cloud().instances.len() + 1);
    let pods = Api::<Pod>::default_namespaced(lab.plane.client());
    let (own, mut boots) = (name.clone(), Vec::new());
    let of_node = watch(Api::<Node>::all(lab.plane.client())).filter_map(move |(node, _)| {
        std::future::ready((node.name_any() == own).then(|| (NODE, node_state(&node, &mut boots))))
    });
    let of_pod = watch(pods.clone()).map(|(pod, is_gone)| {
        (POD, State { summary: pod_state(&pod, is_gone), ..State::default() })
    });
    let changes = stream::select(of_node, of_pod).boxed();
    let mut record = Record { changes, last: Default::default(), text: String::new() };
    // A watch begins with a list, which must come before the first change.
    timeout(QUIET, record.changes.next()).await.ok();

    let [mut pod, _] = real::apps::serving(real::apps::with_pre_stop(apps::pod("web", &name)));
    pod["spec"]["containers"][0]["readinessProbe"]["initialDelaySeconds"] = 3.into();
    let (size, max_size) =
        lab.cloud().groups.get(group).map_or((0, 0), |it| (it.size, it.max_size));
    let (up, running) = ("Ready in boot 1", "Running, Ready");

    let joins = async {
        lab.cloud().resize(group, size + 1, max_size, Actor::Other);
        Ok(())
    };
    record.follow("A machine joins", joins, [up, ""]).await?;
    record.follow("A pod starts", lab.plane.apply([pod.clone()]), [up, running]).await?;
    let evict = async { Ok(pods.evict("web", &EvictParams::default()).await.map(drop)?) };
    record.follow("The pod is evicted", evict, [up, "gone"]).await?;
    record.follow("Another pod starts", lab.plane.apply([pod]), [up, running]).await?;
    let dies = async {
        lab.cut_power(&name).await;
        Ok(())
    };
    record.follow("The machine loses power", dies, ["not Ready, tainted", "Running"]).await?;
    record.follow("It boots again", lab.power_on(&name), ["Ready in boot 2", running]).await?;
    Ok(record.text)
}

impl Record {
    /// Does something, and notes each change until the node and the pod rest in the given states.
    async fn follow(
        &mut self,
        title: &str,
        action: impl Future<Output = Result<()>>,
        end: [&str; 2],
    ) -> Result<()> {
        action.await?;
        let mut states = [Vec::new(), Vec::new()];
        let has_ended = |last: &[State; 2]| last.iter().map(|it| &it.summary).eq(end);
        while let Ok(Some((index, state))) =
            timeout(if has_ended(&self.last) { QUIET } else { LIMIT }, self.changes.next()).await
        {
            if self.last[index].summary != state.summary {
                states[index].push(state.summary.clone());
            }
            self.last[index] = state;
        }
        if let Some(last) = states[NODE].last_mut() {
            write!(last, " ({})", self.last[NODE].detail).ok();
        }
        // The node and the pod have a watch each, so only the order within each is known.
        writeln!(self.text, "{title}").ok();
        for (kind, states) in ["node", "pod"].into_iter().zip(states) {
            for state in states {
                writeln!(self.text, "  {kind:<6}{state}").ok();
            }
        }
        if has_ended(&self.last) {
            return Ok(());
        }
        Err(Error::TimedOut { what: format!("{end:?}, after:\n{}", self.text), limit: LIMIT })
    }
}

fn node_state(node: &Node, boots: &mut Vec<String>) -> State {
    let status = node.status.clone().unwrap_or_default();
    let ready = status.conditions.into_iter().flatten().find(|it| it.type_ == "Ready");
    let boot = status.node_info.unwrap_or_default().boot_id;
    if !boots.contains(&boot) {
        boots.push(boot);
    }
    let ready = ready.unwrap_or_default().status;
    let mut summary =
        if ready == "True" { format!("Ready in boot {}", boots.len()) } else { "not Ready".into() };
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let mut taints: Vec<_> = taints.map(|it| format!(", {}:{}", it.key, it.effect)).collect();
    taints.sort();
    summary.extend(taints.first().map(|_| ", tainted"));
    State { summary, detail: format!("Ready={ready}{}", taints.concat()) }
}

fn pod_state(pod: &Pod, is_gone: bool) -> String {
    if is_gone {
        return "gone".to_owned();
    }
    let status = pod.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.into_iter().flatten();
    let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
    let grace = pod.metadata.deletion_grace_period_seconds;
    let parts = [
        status.phase.as_deref(),
        is_ready.then_some("Ready"),
        grace.map(|seconds| if seconds == 0 { "deleted" } else { "terminating" }),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
