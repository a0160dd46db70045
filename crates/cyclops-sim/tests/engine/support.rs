pub(crate) use std::time::Duration;

pub(crate) use cyclops_api::atlassian::v1::{
    CycleMethod, CycleNodeRequestSpec, CycleSettings, Step, SurgeStrategy, WaitReason, keys,
};
use cyclops_api::atlassian::v1::{CycleNodeRequestPhase as Phase, CycleNodeRequestStatus};
use cyclops_sim::world::Crash;
pub(crate) use cyclops_sim::{
    aws::{Actor, Group, Machine},
    world::{App, Storage, World},
};
pub(crate) use serde_json::json;

pub(crate) const MINUTE: Duration = Duration::from_mins(1);

/// The group `w`, whose nodes are `w-1` and so on. It leaves its zones be.
pub(crate) fn group(size: u32) -> Group {
    Group { boot_time: Duration::from_secs(20)..=Duration::from_secs(30), ..Group::new("w", size) }
        .suspending("AZRebalance")
}

pub(crate) fn world(group: Group, apps: impl IntoIterator<Item = App>) -> World {
    let mut world = World::new(1, [group]);
    world.deploy(apps);
    world.cloud.release_image("w", Machine::Healthy);
    world
}

pub(crate) fn spec(
    concurrency: i64,
    edit: impl FnOnce(&mut CycleSettings),
) -> CycleNodeRequestSpec {
    let mut spec = World::spec("w", concurrency);
    edit(&mut spec.cycle_settings);
    spec
}

/// A term of a pod affinity, for the pods of this application on one node.
pub(crate) fn among(app: &str) -> serde_json::Value {
    json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": "kubernetes.io/hostname" })
}

/// Runs `play` once to count its actions, and then again with a crash before and after each.
pub(crate) fn with_a_crash_at_every_action(build: impl Fn() -> World, play: impl Fn(&mut World)) {
    let mut undisturbed = build();
    play(&mut undisturbed);
    assert!(undisturbed.actions > 20);
    for crash in
        (1..=undisturbed.actions).flat_map(|action| [Crash::Before(action), Crash::After(action)])
    {
        let mut world = build();
        world.faults.crash = Some(crash);
        println!("{crash:?}");
        play(&mut world);
    }
}

/// The helpers below are about the request `r`.
pub(crate) trait Steer {
    fn begin(&mut self, spec: CycleNodeRequestSpec);
    fn status(&self) -> &CycleNodeRequestStatus;
    fn reach(&mut self, node: &str, step: &Step);
    /// Runs until the status names this wait.
    fn waits(&mut self, node: &str, reason: &WaitReason, parts: &[&str]);
    /// The same for a wait of the request as a whole.
    fn holds(&mut self, reason: &WaitReason, part: &str);
    fn succeeds(&mut self);
    fn fails(&mut self, parts: &[&str]);
    /// The names of the nodes that the operator terminated, in order.
    fn terminated(&self) -> Vec<String>;
    fn instance_of(&self, node: &str) -> String;
    fn members(&self) -> Vec<String>;
    fn annotate(&mut self, node: &str, key: &str, value: &str);
    fn cordon(&mut self, node: &str, is_cordoned: bool);
}

impl Steer for World {
    fn begin(&mut self, spec: CycleNodeRequestSpec) {
        self.start_operator();
        self.submit("r", spec);
    }

    fn status(&self) -> &CycleNodeRequestStatus {
        &self.cluster.requests["r"].status
    }

    #[track_caller]
    fn reach(&mut self, node: &str, step: &Step) {
        let is_there = |world: &World| {
            world.cluster.cycles.get(&*format!("r-{node}")).is_some_and(|cycle| cycle.is_at(step))
        };
        assert!(
            self.run_until(60 * MINUTE, is_there),
            "{node} did not reach {step}: {:#?}",
            self.status()
        );
    }

    #[track_caller]
    fn waits(&mut self, node: &str, reason: &WaitReason, parts: &[&str]) {
        let says_so = |world: &World| {
            let mut waits = world
                .status()
                .waits
                .iter()
                .filter(|wait| wait.node.as_deref() == Some(node) && wait.reason == *reason);
            waits.any(|wait| parts.iter().all(|part| wait.message.contains(part)))
        };
        assert!(
            self.run_until(10 * MINUTE, says_so),
            "{node} did not wait for {reason} {parts:?}: {:#?}",
            self.status()
        );
    }

    #[track_caller]
    fn holds(&mut self, reason: &WaitReason, part: &str) {
        let says_so =
            |world: &World| {
                world.status().waits.iter().any(|it| {
                    it.node.is_none() && it.reason == *reason && it.message.contains(part)
                })
            };
        assert!(
            self.run_until(10 * MINUTE, says_so),
            "it is not held by {reason} {part:?}: {:#?}",
            self.status()
        );
    }

    #[track_caller]
    fn succeeds(&mut self) {
        assert!(self.run_to_end(), "it does not end: {:#?}", self.status().waits);
        assert_eq!(self.status().phase, Phase::Successful, "{}", self.status().message);
        assert!(self.verdict().breaches.is_empty(), "{:#?}", self.verdict().breaches);
    }

    #[track_caller]
    fn fails(&mut self, parts: &[&str]) {
        assert!(self.run_to_end(), "it does not end: {:#?}", self.status().waits);
        let status = self.status();
        assert!(
            status.phase == Phase::Failed && parts.iter().all(|part| status.message.contains(part)),
            "{}: {}",
            status.phase,
            status.message
        );
        assert!(self.verdict().breaches.is_empty(), "{:#?}", self.verdict().breaches);
    }

    fn terminated(&self) -> Vec<String> {
        self.verdict()
            .terminated
            .iter()
            .map(|id| self.cloud.instance(id).unwrap().node_name())
            .collect()
    }

    fn instance_of(&self, node: &str) -> String {
        self.cloud
            .instances
            .values()
            .find(|instance| instance.node_name() == node)
            .unwrap()
            .id
            .clone()
    }

    fn members(&self) -> Vec<String> {
        self.cloud
            .members("w")
            .filter(|member| member.counts())
            .map(cyclops_sim::aws::Instance::node_name)
            .collect()
    }

    fn annotate(&mut self, node: &str, key: &str, value: &str) {
        self.meddle_with(node, &json!({ "metadata": { "annotations": { key: value } } }));
    }

    fn cordon(&mut self, node: &str, is_cordoned: bool) {
        self.meddle_with(node, &json!({ "spec": { "unschedulable": is_cordoned } }));
    }
}
