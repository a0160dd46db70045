//! A provider that can set a size and retire a member, and refuses all else.

use cyclops_sim::scenario::Capabilities;

use crate::support::*;

fn resizing(group: Group) -> World {
    let mut world = world(group.with_limits(0, 9), [App::deployment("web", 4).with_budget(1)]);
    world.capabilities = Capabilities::RESIZE_ONLY;
    world
}

/// A request for `w-1` that is cancelled once its replacement `w-3` has a pod.
fn cancelled(group: Group) -> World {
    let mut world = resizing(group);
    world.begin(World::spec("w", 1).with_node_names(["w-1"]));
    let is_used =
        |it: &World| it.cluster.pods.values().any(|pod| pod.node.as_deref() == Some("w-3"));
    world.cordon("w-2", true);
    assert!(world.run_until(10 * MINUTE, is_used));
    world.cordon("w-2", false);
    world.steer("r", |it| it.cancelled = true);
    world
}

fn assert_restored(world: &mut World) {
    world.fails(&["cancelled"]);
    assert_eq!(
        (world.members(), world.cloud.groups["w"].size),
        (vec!["w-1".to_owned(), "w-2".to_owned()], 2)
    );
    assert_eq!(world.terminated(), ["w-3"]);
}

#[test]
fn a_request_resizes_by_default_and_is_refused_if_it_asks_to_detach() {
    let mut world = resizing(group(2));
    world.begin(World::spec("w", 1));
    world.succeeds();
    assert_eq!(world.terminated(), ["w-1", "w-2"]);

    let mut world = resizing(group(2));
    world.begin(spec(1, |it| it.surge_strategy = Some(SurgeStrategy::Detach)));
    world.fails(&["group w can only be resized"]);
}

#[test]
fn a_rollback_drains_the_surplus_and_has_the_group_terminate_it() {
    assert_restored(&mut cancelled(group(2)));
}

#[test]
fn a_surplus_whose_kubelet_has_died_under_its_pods_is_retired_too() {
    let mut world = cancelled(group(2));
    world.reach("w-1", &Step::DrainingSurplus);
    world.silence("w-3");
    assert_restored(&mut world);
}

#[test]
fn a_surplus_that_is_being_terminated_stays_cordoned_when_the_old_node_dies() {
    let mut world = cancelled(Group { hook_time: 5 * MINUTE, ..group(2) });
    assert!(world.run_until(10 * MINUTE, |it| it.cloud.groups["w"].size == 2));
    world.silence("w-1");
    let is_open = |it: &World| {
        it.cluster.nodes.get("w-3").is_some_and(|node| node.ready && !node.unschedulable)
    };
    assert!(!world.run_until(10 * MINUTE, is_open));
    assert!(!world.cluster.nodes.contains_key("w-3"));
}
