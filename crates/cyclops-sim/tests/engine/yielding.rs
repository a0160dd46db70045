//! Whatever `kubectl drain` empties without harm, the engine empties too.

use cyclops_api::atlassian::v1::FailureReason;
use cyclops_plan::model::{Pod, Workload};

use crate::support::*;

fn is_gone(world: &World, app: &str, node: &str) -> bool {
    !world.cluster.pods_of(app).any(|pod| pod.node.as_deref() == Some(node))
}

#[test]
fn a_hopeless_eviction_is_sent_for_a_webhook_to_act_on() {
    for budgets in [vec![0], vec![1, 1], vec![]] {
        let moves_when_asked = Some(MINUTE);
        let kafka = App { budgets, is_guarded: true, moves_when_asked, ..App::custom("kafka", 1) };
        let mut world = world(
            group(1),
            [kafka.with_pods(|pod| {
                pod.labels = [("app", "kafka"), ("serving", "yes")].into_iter().collect();
            })],
        );
        world.begin(spec(1, |settings| settings.labels_to_remove = vec!["serving".into()]));
        world.succeeds();
    }
}

#[test]
fn a_hopeless_eviction_is_soon_repeated_only_once_a_minute() {
    let mut world = world(group(1), [App::deployment("stubborn", 1).with_budget(0)]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.run_for(14 * MINUTE);
    assert!((14..=18).contains(&world.evictions_asked), "{}", world.evictions_asked);
}

#[test]
fn critical_pods_go_first_when_the_others_are_stuck_but_a_users_order_holds() {
    for (drain_order, yields) in [(0, true), (1, false)] {
        let client = App::deployment("client", 1)
            .with_pods(|pod| (pod.critical, pod.drain_order) = (true, drain_order));
        let mut world = world(group(1), [App::deployment("mount", 1).with_budget(0), client]);
        world.begin(World::spec("w", 1));
        world.reach("w-1", &Step::Draining);
        assert_eq!(world.run_until(MINUTE, |world| is_gone(world, "client", "w-1")), yields);
    }
}

fn returning(replicas: u32) -> App {
    App::deployment("csi", replicas).on("w-1").tolerating_all().with_budget(1)
}

#[test]
fn a_stateless_pod_that_comes_back_is_evicted_with_the_termination() {
    for strategy in [SurgeStrategy::Detach, SurgeStrategy::Resize] {
        let mut world = world(group(1), [returning(1)]);
        world.begin(spec(1, |settings| settings.surge_strategy = Some(strategy)));
        world.reach("w-1", &Step::Draining);
        assert!(world.run_until(MINUTE, |world| world.status().phase.is_terminal()));
        world.succeeds();
        assert!(world.verdict().warnings.contains("ReturningPodsStopped"));
        assert!(world.cluster.pods_of("csi").any(Pod::is_available));
    }
}

#[test]
fn no_more_pods_that_come_back_are_stopped_than_their_budget_spares() {
    let mut world = world(group(1), [returning(2)]);
    world.begin(World::spec("w", 1));
    world.fails(&["default/csi-"]);
    assert_eq!(world.verdict().apps["csi"].lowest, 1);
}

#[test]
fn a_released_pod_returns_to_an_owner_that_is_scaled_to_zero() {
    let app =
        App { start_time: Duration::from_secs(10), ..App::overlapping("solo") }.with_budget(0);
    let mut world = world(group(1), [app]);
    world.begin(World::spec("w", 1));
    assert!(world.run_until(5 * MINUTE, |world| world.cluster.pods.len() == 2));
    let second = world.cluster.pods_of("solo-1").next().unwrap().meta.uid.text();
    world.apps[0].replicas = 0;
    world.cluster.edit("solo-1", |set: &mut Workload| set.wanted = 0);
    world.delete_pod(&second);
    world.succeeds();
    assert_eq!((world.cluster.pods.len(), world.verdict().evictions), (0, 0));
}

#[test]
fn a_refusal_of_the_last_eviction_is_named_and_rolls_the_node_back() {
    for strategy in [SurgeStrategy::Detach, SurgeStrategy::Resize] {
        let mut world = world(group(1), [returning(1)]);
        world.begin(spec(1, |settings| settings.surge_strategy = Some(strategy)));
        assert!(world.run_until(5 * MINUTE, |world| world.verdict().evictions == 1));
        world.apps[0].is_guarded = true;
        world.waits("w-1", &WaitReason::EvictionRefused, &["default/csi-", "denied the request"]);
        world.fails(&["denied the request"]);
        assert_eq!(world.cluster.cycles["r-w-1"].status.reason, Some(FailureReason::Blocked));
    }
}

#[test]
fn the_second_pod_of_an_overlap_is_evicted_if_it_comes_to_the_same_node() {
    let mut world = world(group(1), [App::overlapping("solo").on("w-1").tolerating_all()]);
    world.begin(World::spec("w", 1));
    assert!(world.run_until(5 * MINUTE, |world| world.cluster.pods.len() == 2));
    world.run_for(Duration::from_secs(1));
    world.apps[0].pinned_to = Some("w-2".into());
    world.succeeds();
}
