//! Groups as they really are.

use cyclops_api::Selector;
use cyclops_plan::task::{Action, ClusterCall};
use cyclops_sim::aws::{Call, Lifecycle, NO_CAPACITY};

use crate::support::*;

fn resize(settings: &mut CycleSettings) {
    settings.surge_strategy = Some(SurgeStrategy::Resize);
}

#[test]
fn the_concurrency_spans_all_the_groups_of_a_request() {
    let mut world = World::new(1, [group(3), Group::new("x", 3)]);
    let selector = "node-group in (w,x)".parse::<Selector>().unwrap().to_label_selector().unwrap();
    world.begin(World::spec("w", 2).with_node_groups_list(["x"]).with_selector(selector));
    world.succeeds();
    assert_eq!((world.verdict().widest, world.terminated().len()), (2, 6));
}

#[test]
fn zones_take_turns_and_each_node_claims_a_replacement_in_its_own() {
    let mut world = world(group(9), []);
    world.begin(World::spec("w", 3));
    let zone = |id: &str| id.rsplit('/').nth(1).unwrap_or_default().to_owned();
    world.reach("w-1", &Step::Proving);
    let first: std::collections::BTreeSet<_> = world
        .cluster
        .cycles
        .values()
        .map(|cycle| {
            world.cluster.nodes[&*cycle.spec.node_name].labels.get("topology.kubernetes.io/zone")
        })
        .collect();
    assert_eq!(first.len(), 3);
    world.succeeds();
    assert!(
        world
            .cluster
            .cycles
            .values()
            .all(|cycle| zone(cycle.instance()) == zone(&cycle.status.replacements[0].provider_id))
    );
}

#[test]
fn instances_of_other_weights_are_counted_in_units() {
    for (old, new, launched) in [(1, 4, 1), (2, 1, 4)] {
        let mut group = group(4).with_limits(0, 8);
        group.image.weight = old;
        let mut world = world(group, [App::deployment("web", 4).with_budget(1)]);
        world.cloud.edit_group("w", |group| group.image.weight = new);
        world.begin(World::spec("w", 1));
        world.succeeds();
        assert_eq!(world.members().len(), launched);
    }
}

/// Its new instances count for two, and never turn Ready. So nothing may be drained.
fn weighted_group_with_a_bad_image(size: u32) -> World {
    let mut world = world(group(size), [App::deployment("web", size)]);
    world.cloud.release_image("w", Machine::NeverReady);
    world.cloud.edit_group("w", |group| group.image.weight = 2);
    world
}

#[test]
fn a_node_that_is_being_terminated_is_no_capacity_of_a_weighted_group() {
    let mut world = weighted_group_with_a_bad_image(2);
    world.cloud.edit_group("w", |group| group.hook_time = 30 * MINUTE);
    world.begin(spec(2, resize));
    world.reach("w-2", &Step::Surging);
    let scale_in = Call::TerminateInGroup { instance: world.instance_of("w-2"), decrement: true };
    world.cloud.apply(&scale_in, Actor::Other).unwrap();
    world.fails(&["no replacement was ready"]);
    assert_eq!(world.verdict().evictions, 0);
}

#[test]
fn a_dead_instance_whose_node_is_still_ready_is_no_capacity_of_a_weighted_group() {
    let mut world = weighted_group_with_a_bad_image(3);
    let scale_in = Call::TerminateInGroup { instance: world.instance_of("w-2"), decrement: true };
    world.begin(World::spec("w", 2).with_node_names(["w-1", "w-2"]));
    // Only w-1 is detached, so that after the restart it is the one that may lean on the other.
    world.faults.outage = Some(
        |action| matches!(action, Action::Cluster(ClusterCall::Mark { node, .. }) if node.name == "w-2"),
    );
    world.reach("w-2", &Step::Surging);
    assert!(world.run_until(MINUTE, |world| !world.members().contains(&"w-1".to_owned())));
    world.stop_operator();
    world.cloud.apply(&scale_in, Actor::Other).unwrap();
    world.run_for(Duration::from_secs(5));
    world.set_ready("w-2", true);
    world.start_operator();
    world.reach("w-1", &Step::Proving);
    world.faults.outage = None;
    world.fails(&["no replacement was ready"]);
    assert_eq!(world.verdict().evictions, 0);
}

#[test]
fn a_member_that_never_worked_is_no_capacity_of_a_weighted_group() {
    let mut world = weighted_group_with_a_bad_image(2);
    world.cloud.resize("w", 3, 9, Actor::Other);
    world.run_for(MINUTE);
    world.begin(World::spec("w", 1).with_node_names(["w-1"]));
    world.fails(&["no replacement was ready"]);
    assert_eq!(world.verdict().evictions, 0);
}

#[test]
fn a_warm_pool_member_is_no_node_of_the_group_and_the_pool_is_warned_of() {
    let mut world = world(group(1), []);
    for _ in 0..2 {
        world.cloud.warm_up("w");
    }
    world.run_for(2 * MINUTE);
    world.begin(World::spec("w", 2));
    assert!(world.run_to_end());
    assert_eq!((world.terminated(), world.status().message.as_str()), (vec!["w-1".to_owned()], ""));
    assert!(world.verdict().warnings.contains("WarmPool"));
}

#[test]
fn a_member_in_standby_is_left_alone_and_the_request_says_so() {
    let mut world = world(group(3), []);
    world.cloud.resize("w", 2, 6, Actor::Other);
    world.cloud.edit_instance("w-1", |instance| instance.lifecycle = Some(Lifecycle::Standby));
    world.begin(World::spec("w", 1));
    world.fails(&["w-1", "is not in service"]);
    assert_eq!(world.terminated(), ["w-2", "w-3"]);
}

#[test]
fn a_rollback_restores_protection_from_scale_in() {
    let mut world = world(group(1), []);
    world.cloud.edit_instance("w-1", |instance| instance.is_protected = true);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(World::spec("w", 1));
    world.fails(&["has not joined"]);
    assert!(world.cloud.instances[&world.instance_of("w-1")].is_protected);
}

#[test]
fn a_failed_launch_shows_the_clouds_reason_where_we_may_read_it() {
    for may_read in [true, false] {
        let mut world = world(Group { can_launch: false, ..group(1) }, []);
        world.cloud.denied.extend((!may_read).then_some("DescribeScalingActivities"));
        world.begin(World::spec("w", 1));
        world.fails(&["no replacement has joined"]);
        assert_eq!(world.status().message.contains(NO_CAPACITY), may_read);
    }
}

#[test]
fn the_resize_strategy_keeps_the_old_instance_in_its_group_and_waits_for_its_hook() {
    let mut world = world(
        Group { hook_time: 2 * MINUTE, has_load_balancer: true, ..group(2) },
        [App::deployment("web", 2)],
    );
    world.begin(spec(2, resize));
    world.waits("w-1", &WaitReason::Termination, &["lifecycle hook"]);
    assert!(world.cluster.nodes.contains_key("w-1"), "the hook's handler needs the Node");
    world.succeeds();
    assert_eq!((world.cloud.groups["w"].size, world.verdict().widest), (2, 2));
    assert!(!world.cloud.calls.contains_key("DetachInstances"));
}

#[test]
fn the_resize_strategy_shares_what_headroom_there_is_and_says_when_there_is_none() {
    let mut world = world(group(3).with_limits(3, 4), []);
    world.begin(spec(3, resize));
    world.succeeds();

    let mut world = self::world(group(3).with_limits(3, 3), []);
    world.begin(spec(1, resize));
    world.fails(&["is at its maximum size of 3"]);
}

#[test]
fn max_unavailable_needs_no_spare_instance_and_stops_at_a_bad_image() {
    let mut world = world(group(3).with_limits(3, 3), [App::deployment("web", 3).with_budget(1)]);
    world.begin(spec(3, |settings| settings.max_unavailable = Some(1)));
    assert!(!world.run_until(20 * MINUTE, |world| {
        world.cloud.instances.values().filter(|instance| instance.is_alive()).count() > 3
    }));
    world.succeeds();
    assert_eq!(world.verdict().widest, 1);

    let mut world = self::world(group(3), []);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(spec(3, |settings| settings.max_unavailable = Some(1)));
    world.fails(&["the node is gone, and no replacement was ready"]);
    assert_eq!(world.terminated(), ["w-1"]);
}

#[test]
fn calls_to_the_cloud_do_not_grow_with_the_group() {
    let calls = [5, 100].map(|size| {
        let mut world = world(group(size), []);
        world.begin(World::spec("w", 2).with_node_names(["w-1", "w-2", "w-3", "w-4"]));
        world.succeeds();
        world.cloud.calls.values().sum::<usize>()
    });
    assert!(calls[1] <= calls[0] + 8, "{calls:?}");
}

#[test]
fn the_size_to_keep_is_not_taken_from_a_read_that_predates_our_resize() {
    for seed in 0..30 {
        let mut world = world(group(2), []);
        world.rng.seed(seed);
        world.faults.cloud_lag = Duration::from_secs(4);
        world.begin(spec(1, resize));
        let has_resized =
            |world: &World| world.cluster.cycles.values().any(|cycle| cycle.size_offset() == 1);
        assert!(world.run_until(MINUTE, has_resized));
        world.start_operator();
        world.reach("w-1", &Step::Proving);
        let profile = world.cluster.cycles["r-w-1"].status.profile.as_ref().unwrap();
        assert_eq!(profile.group_size, Some(2), "seed {seed}");
    }
}
