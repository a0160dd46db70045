//! The Go manager is killed at one moment of a request. Ours finishes that, and then hands back.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use cyclops_api::atlassian::v1::{CycleMethod, conditions};
use cyclops_lab::{
    GO_POD, Lab, NAMESPACE, Operator, PodTimes, Predecessor, apps,
    aws::{Actor, Call, Group, Machine},
    eventually,
    judge::{CloudFact, Fact},
};
use futures::{StreamExt, stream};
use kube::ResourceExt;
use tokio::{process::Command, sync::oneshot, time::timeout};

use super::succeeds;

const GROUP: &str = "workers";
const NODES: u32 = 4;
const OUR_POD: &str = "ours";
const SIDE_BY_SIDE: usize = 4;

/// The flags that bring each of the Go manager's pauses down to this.
pub(crate) fn short_waits(pause: Duration) -> Vec<String> {
    let pauses = [
        "cnr-scale-up-wait",
        "cnr-transition-duration",
        "cnr-requeue-duration",
        "cns-transition-duration",
        "cns-waiting-pods-requeue",
        "cns-removing-labels-pods-requeue",
        "cns-draining-retry-requeue",
        "cns-draining-pods-requeue",
    ];
    pauses.map(|flag| format!("--{flag}={}ms", pause.as_millis())).into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    /// The request shows this phase, with so many nodes cycled.
    Request(&'static str, i64),
    /// A CycleNodeStatus shows this phase.
    Node(&'static str),
    Detachment,
    NodeDeletion,
    Termination,
}

const HEALING: Moment = Moment::Request("Healing", 0);
const WAITING: Moment = Moment::Node("WaitingPods");

const MOMENTS: [Moment; 16] = [
    Moment::Request("Pending", 0),
    Moment::Request("Initialised", 0),
    Moment::Detachment,
    Moment::Request("ScalingUp", 0),
    Moment::Request("CordoningNode", 0),
    Moment::Request("WaitingTermination", 0),
    Moment::Node("Pending"),
    WAITING,
    Moment::Node("RemovingLabelsFromPods"),
    Moment::Node("DrainingPods"),
    Moment::Node("DeletingNode"),
    Moment::NodeDeletion,
    Moment::Node("TerminatingNode"),
    Moment::Termination,
    Moment::Request("ScalingUp", 2),
    HEALING,
];

impl Moment {
    fn has_come(self, fact: &Fact) -> bool {
        match (self, fact) {
            (Self::Request(phase, cycled), Fact::Request(it)) => {
                it.status.phase.as_str() == phase
                    && it.status.num_nodes_cycled.unwrap_or_default() >= cycled
            }
            (Self::Node(phase), Fact::Cycle(it)) => it.status.phase.as_str() == phase,
            (Self::NodeDeletion, Fact::Node(node)) => node.meta.deleted.is_some(),
            (Self::Detachment, Fact::Cloud(CloudFact::Membership { is_member: false, .. }))
            | (Self::Termination, Fact::Cloud(CloudFact::Terminating { .. })) => true,
            _ => false,
        }
    }
}

pub(super) async fn run(operator: &Path, filter: &str) -> Result<()> {
    let manager = &Predecessor::go_cyclops()?;
    let moments = MOMENTS.into_iter().filter(|it| format!("{it:?}").contains(filter));
    let trials = stream::iter(moments).map(async |moment| {
        let outcome = Box::pin(there_and_back(operator, manager, moment)).await;
        match &outcome {
            Ok(left) => println!("ok      {moment:?}, which left {left}"),
            Err(error) => println!("FAILED  {moment:?}: {error:#}"),
        }
        outcome.is_ok()
    });
    let outcomes: Vec<_> = trials.buffer_unordered(SIDE_BY_SIDE).collect().await;
    ensure!(!outcomes.is_empty(), "no moment is named like that. There are: {MOMENTS:?}");
    ensure!(outcomes.iter().all(|is_ok| *is_ok), "not every hand-over worked");
    Ok(())
}

async fn launch(lab: &mut Lab, manager: &Predecessor, limit: &str) -> Result<Operator> {
    let waits = short_waits(Duration::from_secs(1));
    let flags: Vec<_> = waits.iter().map(String::as_str).chain([limit]).collect();
    Ok(lab.launch_go_cyclops(manager, &flags).await?)
}

/// Returns the phases that the Go manager had reached, which may be later than the moment.
async fn there_and_back(operator: &Path, manager: &Predecessor, moment: Moment) -> Result<String> {
    let group = Group {
        boot_time: Duration::from_secs(2)..=Duration::from_secs(3),
        ..Group::new(GROUP, NODES)
    };
    let mut lab = Lab::start([group], PodTimes::default()).await?;
    manager.install_definitions(&lab.plane).await?;
    lab.deploy([apps::deployment("web", 8), apps::budget("web", 1), apps::daemon_set("agent")])
        .await?;
    kill_at(&mut lab, manager, moment).await?;
    let phases = "--output=jsonpath={.items[*].status.phase}";
    let left = lab.plane.kubectl(&["get", "--namespace", NAMESPACE, "cnr,cns", phases]).await?;
    let with_what_was_left = || format!("it left {left}");
    let ours = take_over(&lab, operator, manager, moment).await.with_context(with_what_was_left)?;
    go_back(&mut lab, (operator, ours), manager).await.with_context(with_what_was_left)?;
    Ok(left)
}

async fn kill_at(lab: &mut Lab, manager: &Predecessor, moment: Moment) -> Result<()> {
    let (machine, limit) = match moment {
        HEALING => (Machine::NeverReady, "--cnr-scale-up-limit=8s"),
        _ => (Machine::Healthy, "--cnr-scale-up-limit=5m"),
    };
    lab.cloud().release_image(GROUP, machine);
    let (tell, killed) = oneshot::channel();
    let mut armed = Some((launch(lab, manager, limit).await?, tell));
    lab.witness(move |fact| {
        if let Some((victim, tell)) = armed.take_if(|_| moment.has_come(fact)) {
            victim.kill().ok();
            tell.send(victim).ok();
        }
    });
    let mut request = Lab::request("go", GROUP, 2);
    if moment == WAITING {
        request.spec.cycle_settings.method = CycleMethod::Wait;
    }
    lab.submit(&request).await?;
    timeout(Duration::from_mins(3), killed).await.context("that moment never came")??;
    lab.cloud().release_image(GROUP, Machine::Healthy);
    Ok(())
}

async fn take_over(
    lab: &Lab,
    operator: &Path,
    manager: &Predecessor,
    moment: Moment,
) -> Result<Operator> {
    manager.overwrite_definitions(&lab.plane).await?;
    lab.add_idle_pod(OUR_POD).await?;
    // What the Go manager did is not ours to answer for.
    let earlier = lab.verdict().await.breaches;
    let flags = [&*format!("POD_NAME={OUR_POD}"), "--cnr-scale-up-limit=45s"];
    let mut ours = lab.start_operator(operator, &flags).await?;
    ours.await_log("goes with its pod").await?;
    lab.plane.kubectl(&["delete", "--namespace", NAMESPACE, "pod", GO_POD]).await?;

    if moment == HEALING {
        let status = lab.outcome("go").await?.status.unwrap_or_default();
        let reason = status.condition(conditions::FAILED).map(|it| &*it.reason);
        ensure!(reason == Some("FailedBeforeHandOver"), "{}: {}", status.phase, status.message);
        remove_bad_replacements(lab)?;
        lab.plane.kubectl(&["delete", "--namespace", NAMESPACE, "cnr/go"]).await?;
    } else {
        succeeds(lab, "go").await?;
        let old = lab
            .cloud()
            .instances
            .values()
            .filter(|it| it.image.version == 1 && it.is_alive())
            .count();
        ensure!(old == 0, "{old} old instances still run");
        let launched = lab.cloud().instances.len();
        ensure!(launched == 2 * NODES as usize, "{launched} instances were launched in all");
    }
    let breaches = &lab.verdict().await.breaches - &earlier;
    ensure!(breaches.is_empty(), "promises were broken: {breaches:#?}");
    let strays = lab.cloud().instances.values().filter(|it| it.is_alive() && !it.counts()).count();
    ensure!(strays == 0, "{strays} instances run outside the group");
    Ok(ours)
}

/// Nobody knows which members replaced what the Go manager had detached, so the status asks a person.
fn remove_bad_replacements(lab: &Lab) -> Result<()> {
    let mut cloud = lab.cloud();
    let bad = cloud.members(GROUP).filter(|it| it.image.machine != Machine::Healthy);
    for instance in bad.map(|it| it.id.clone()).collect::<Vec<_>>() {
        let removal = Call::TerminateInGroup { instance, decrement: true };
        cloud.apply(&removal, Actor::Other).map_err(|refusal| anyhow!(refusal.message))?;
    }
    Ok(())
}

async fn go_back(
    lab: &mut Lab,
    (operator, ours): (&Path, Operator),
    manager: &Predecessor,
) -> Result<()> {
    let mut can_revert = Command::new(operator.with_file_name("kubectl-cycle"));
    can_revert.arg("can-revert").env_clear().env("KUBECONFIG", lab.plane.kubeconfig());
    let mut obstacles = Vec::new();
    let cleared = eventually("can-revert to pass", async || {
        let output = can_revert.output().await?;
        obstacles = output.stdout;
        Ok(output.status.success().then_some(()))
    });
    cleared.await.with_context(|| String::from_utf8_lossy(&obstacles).into_owned())?;
    ensure!(ours.stop().await?.success(), "the operator did not stop in good order");
    manager.install_definitions(&lab.plane).await?;

    let mut theirs = launch(lab, manager, "--cnr-scale-up-limit=5m").await?;
    theirs.await_log("Found existing lock").await?;
    lab.plane.kubectl(&["delete", "--namespace", NAMESPACE, "pod", OUR_POD]).await?;
    let (nodes, mut request) = (lab.nodes().await?, Lab::request("back", GROUP, 1));
    let node = nodes.first().context("no node is left")?.name_any();
    request.spec.node_names = vec![node.clone()];
    lab.submit(&request).await?;
    succeeds(lab, "back").await?;
    ensure!(lab.nodes().await?.iter().all(|it| it.name_any() != node), "{node} is still there");
    Ok(())
}
