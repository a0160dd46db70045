//! `shrink`, `instances` and `cycleSettings.drain`.

use cyclops_api::atlassian::v1::DrainPolicy;
use cyclops_plan::{model::Pdb, snapshot::Observation};
use serde_json::{Value, json};

use crate::support::*;

fn with_policy(policy: Value) -> CycleNodeRequestSpec {
    let policy: DrainPolicy = serde_json::from_value(policy).unwrap();
    spec(1, |it| it.drain = Some(policy)).with_node_names(["w-1"])
}

fn stubborn() -> App {
    App::deployment("app", 1).on("w-1").with_budget(0)
}

#[test]
fn a_shrink_launches_nothing_and_stops_at_the_groups_minimum() {
    let mut world = world(group(3).with_limits(2, 3), [App::deployment("app", 6).with_budget(1)]);
    world.begin(spec(1, |it| it.shrink = true).with_node_names(["w-1", "w-2"]));
    world.fails(&["w-2: group w is at its minimum size of 2"]);
    assert_eq!((world.cloud.groups["w"].size, world.cloud.instances.len()), (2, 3));
    assert_eq!(world.members(), ["w-2", "w-3"]);
}

#[test]
fn an_instance_with_no_node_is_replaced_and_no_node_is_touched() {
    let mut world = world(group(2), []);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.cloud.resize("w", 3, 4, Actor::Other);
    world.run_for(2 * MINUTE);
    world.cloud.release_image("w", Machine::Healthy);
    let instance = world.cloud.members("w").last().unwrap().provider_id();
    world.begin(spec(1, |it| it.max_unavailable = Some(1)).with_instances([instance]));
    world.succeeds();
    assert_eq!(world.members(), ["w-1", "w-2", "w-4"]);
}

#[test]
fn each_way_past_a_budget_leaves_a_warning() {
    for (policy, warning, least) in [
        (json!({ "skip": true }), "TerminatedUndrained", Duration::ZERO),
        (json!({ "skipAfter": "5m" }), "TerminatedUndrained", 5 * MINUTE),
        (json!({ "deletePods": true }), "PodsDeleted", Duration::ZERO),
    ] {
        let mut world = world(group(2), [stubborn()]);
        world.begin(with_policy(policy));
        world.succeeds();
        assert!(
            world.verdict().warnings.contains(warning) && world.verdict().evictions == 0,
            "{warning}"
        );
        assert!((least..least + 3 * MINUTE).contains(&world.elapsed()), "{:?}", world.elapsed());
    }
}

#[test]
fn none_of_them_passes_a_budget_that_resolves_itself() {
    for policy in [
        json!({ "skip": true }),
        json!({ "skipAfter": "1m" }),
        json!({ "deletePods": true }),
        json!({}),
    ] {
        let mut world = world(group(2), [App { works_up_to_image: 0, ..stubborn() }]);
        let budget = world.cluster.budgets.keys().next().unwrap().clone();
        world.cluster.edit(&budget, |it: &mut Pdb| it.resolves_itself = true);
        world.begin(with_policy(policy));
        world.fails(&["the node was not empty"]);
        assert!(
            !world.verdict().warnings.contains("UnhealthyPodDeleted")
                && world.members().contains(&"w-1".to_owned())
        );
    }
}

#[test]
fn a_pod_that_never_stops_is_abandoned() {
    let mut world =
        world(group(2), [App { never_stops: true, ..App::deployment("app", 1).on("w-1") }]);
    world.begin(with_policy(json!({ "abandonAfter": "1m" })));
    world.succeeds();
    assert!(world.verdict().warnings.contains("TerminatedUndrained"));
}

#[test]
fn a_spared_pod_keeps_every_pod_from_being_evicted() {
    for (policy, cause) in [
        ("spareBarePods", "has no controller"),
        ("spareEmptyDirs", "has an emptyDir"),
        ("spareDaemonSets", "is of a DaemonSet"),
    ] {
        let cache = App::deployment("cache", 1).on("w-1").with_pods(|pod| pod.has_empty_dir = true);
        let mut world = world(group(2), [cache, App::daemon_set("agent")]);
        world.start_job("w-1");
        world.begin(with_policy(json!({ policy: true })));
        world.waits("w-1", &WaitReason::SparedPod, &[cause]);
        world.fails(&[cause]);
        assert_eq!(world.verdict().evictions, 0);
    }
}

#[test]
fn hooks_hold_the_drain_and_then_the_termination() {
    let mut world = world(group(2), [App::deployment("app", 1).on("w-1")]);
    world.begin(with_policy(
        json!({ "preDrainHooks": ["a.example/pre"], "postDrainHooks": ["a.example/post"] }),
    ));
    for (hook, evictions) in [("a.example/pre", 0), ("a.example/post", 1)] {
        world.waits("w-1", &WaitReason::Hook, &[hook]);
        world.run_for(MINUTE);
        assert_eq!((world.verdict().evictions, world.terminated().len()), (evictions, 0));
        let token = world.cluster.nodes["w-1"].marks.gate.as_ref().unwrap().token.clone();
        world.annotate("w-1", hook, &token);
    }
    world.succeeds();
}

#[test]
fn a_pod_that_went_with_its_machine_has_not_recovered_while_it_still_shows_as_ready() {
    let mut world = world(group(2), [App::stateful_set("db", 1, None).on("w-1")]);
    // A Node that is deleted at once leaves nobody to mark its pods.
    world.illusion = Some(|observation| {
        if let Observation::Pod(change) = observation
            && let Some(pod) = change.record_mut().filter(|it| it.node.as_deref() == Some("w-1"))
        {
            pod.ready = true;
        }
    });
    world.begin(with_policy(json!({ "skip": true })));
    world.succeeds();
    assert_eq!(world.cluster.pods_of("db").filter(|pod| pod.is_available()).count(), 1);
}
