//! Crashes, errors and other actors.

use cyclops_plan::{
    model::{Cycle, Node},
    task::{Action, ClusterCall, Kind},
};

use crate::support::*;

#[test]
fn a_cycle_survives_a_crash_before_and_after_every_action() {
    let strategies: [fn(&mut CycleSettings); 3] = [
        |_| {},
        |settings| settings.surge_strategy = Some(SurgeStrategy::Resize),
        |settings| settings.max_unavailable = Some(2),
    ];
    for strategy in strategies {
        with_a_crash_at_every_action(
            || {
                world(
                    group(3),
                    [App::deployment("web", 3).with_budget(1), App::daemon_set("agent")],
                )
            },
            |world| {
                world.begin(spec(2, strategy));
                world.succeeds();
                assert_eq!(
                    (world.members(), world.cloud.groups["w"].size),
                    (["w-4", "w-5", "w-6"].map(String::from).into(), 3)
                );
            },
        );
    }
}

#[test]
fn a_rollback_survives_a_crash_before_and_after_every_action() {
    for (min_size, max_size, can_launch) in
        [(0, 6, true), (0, 3, true), (3, 3, true), (3, 3, false), (0, 3, false)]
    {
        with_a_crash_at_every_action(
            || world(group(3).with_limits(min_size, max_size), []),
            |world| {
                world.cloud.release_image("w", Machine::NeverReady);
                world.cloud.edit_group("w", |group| group.can_launch = can_launch);
                world.begin(World::spec("w", 2));
                world.fails(&["no replacement was ready"]);
                let group = &world.cloud.groups["w"];
                assert_eq!(
                    (world.members(), group.size, group.max_size),
                    (["w-1", "w-2", "w-3"].map(String::from).into(), 3, max_size)
                );
            },
        );
    }
}

#[test]
fn an_outage_longer_than_every_limit_fails_nothing() {
    for step in [Step::Surging, Step::Proving, Step::Draining, Step::Terminating] {
        for is_the_operator in [true, false] {
            let mut world = world(group(2), [App::deployment("web", 4).with_budget(1)]);
            world.begin(World::spec("w", 1));
            world.reach("w-1", &step);
            if is_the_operator {
                world.stop_operator();
            } else {
                world.cloud.throttled_share = 1.0;
            }
            world.run_for(120 * MINUTE);
            world.cloud.throttled_share = 0.0;
            if is_the_operator {
                world.start_operator();
            }
            world.succeeds();
        }
    }
}

#[test]
fn a_throttled_cloud_is_named_in_the_status() {
    let mut world = world(group(1), []);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Terminating);
    world.cloud.throttled_share = 1.0;
    world.waits("w-1", &WaitReason::Cloud, &["RequestLimitExceeded"]);
    assert!(world.cluster.nodes.contains_key("w-1"), "the Node must outlast its instance");
}

#[test]
fn one_replacement_for_three_nodes_drains_only_one() {
    let mut world = world(group(3), [App::deployment("web", 3)]);
    world.begin(World::spec("w", 3));
    assert!(world.run_until(MINUTE, |world| world.cloud.instances.len() == 6));
    world.cloud.edit_group("w", |group| group.can_launch = false);
    for node in ["w-5", "w-6"] {
        world.cloud.terminate(&world.instance_of(node), Actor::Other);
    }
    world.fails(&["no replacement was ready", "no capacity"]);
    assert_eq!((world.terminated().len(), world.members().len()), (1, 3));
}

#[test]
fn a_replacement_that_is_reclaimed_mid_drain_stops_the_evictions_until_another_comes() {
    let slow = App {
        stop_time: Duration::from_secs(10),
        start_time: Duration::from_secs(10),
        ..App::deployment("web", 6).with_budget(1)
    };
    let mut world = world(group(2), [slow]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.run_for(Duration::from_secs(1));
    world.cloud.terminate(&world.instance_of("w-3"), Actor::Other);
    world.waits("w-1", &WaitReason::Replacement, &[]);
    let evictions = world.verdict().evictions;
    assert!(world.run_until(MINUTE, |world| world.cluster.nodes.contains_key("w-4")));
    assert_eq!(world.verdict().evictions, evictions);
    world.succeeds();
}

#[test]
fn a_target_that_is_reclaimed_in_flight_leaves_its_group_at_its_size() {
    for strategy in [SurgeStrategy::Detach, SurgeStrategy::Resize] {
        let mut world = world(group(2), [App::deployment("web", 2)]);
        world.begin(spec(1, |settings| settings.surge_strategy = Some(strategy)));
        world.reach("w-1", &Step::Proving);
        world.cloud.terminate(&world.instance_of("w-1"), Actor::Other);
        world.succeeds();
        assert_eq!((world.cloud.groups["w"].size, world.members().len()), (2, 2));
    }
}

#[test]
fn a_node_that_the_autoscaler_added_earlier_is_not_taken_for_a_replacement() {
    let mut world = world(group(1), [App::deployment("web", 1)]);
    world.cloud.resize("w", 2, 2, Actor::Other);
    world.run_for(Duration::from_secs(5));
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(World::spec("w", 1));
    world.fails(&["has not joined"]);
    assert_eq!(
        (world.members(), world.verdict().evictions),
        (vec!["w-1".to_owned(), "w-2".to_owned()], 0)
    );
}

#[test]
fn an_old_member_whose_node_was_deleted_is_not_taken_for_a_replacement() {
    let mut world = world(Group { reaction_time: Duration::from_secs(40), ..group(2) }, []);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(World::spec("w", 1).with_node_names(["w-1"]));
    world.reach("w-1", &Step::Proving);
    world.delete_node("w-2");
    world.fails(&["has not joined"]);
    assert_eq!(world.terminated(), ["w-3"]);
}

#[test]
fn a_replacement_is_shielded_from_when_it_registers_until_its_node_is_done() {
    let mut world = world(
        group(1),
        [
            App { start_time: Duration::from_secs(12), ..App::daemon_set("agent") },
            App::deployment("web", 1),
        ],
    );
    world.begin(World::spec("w", 1));
    assert!(world.run_until(MINUTE, |world| world.cluster.nodes.contains_key("w-2")));
    world.run_for(Duration::from_secs(1));
    assert!(
        world.cluster.nodes["w-2"].scale_down_disabled
            && world.cluster.cycles["r-w-1"].is_at(&Step::Proving)
    );
    world.reach("w-1", &Step::Terminating);
    assert!(world.cluster.nodes["w-2"].scale_down_disabled);
    world.succeeds();
    assert!(!world.cluster.nodes["w-2"].scale_down_disabled);
}

#[test]
fn a_rollback_leaves_the_cordons_and_shields_of_others() {
    let mut world = world(group(2), [App::deployment("stubborn", 1).with_budget(0).on("w-1")]);
    for node in ["w-1", "w-2"] {
        let labels = json!({ keys::EXCLUDE_FROM_LOAD_BALANCERS: "true" });
        world.meddle_with(node, &json!({ "metadata": { "labels": labels } }));
        world.annotate(node, keys::SCALE_DOWN_DISABLED, "true");
        world.cordon(node, true);
    }
    world.begin(World::spec("w", 1).with_node_names(["w-1"]));
    world.fails(&["stubborn"]);
    assert!(
        ["w-1", "w-2"]
            .iter()
            .map(|node| &world.cluster.nodes[*node])
            .all(|node| node.unschedulable && node.is_excluded && node.scale_down_disabled)
    );
}

#[test]
fn marks_whose_owner_is_gone_are_collected() {
    let mut world = world(group(1), [App::deployment("stubborn", 1).with_budget(0)]);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::DisruptionBudget, &[]);
    world.stop_operator();
    world.cluster.remove::<Cycle>("r-w-1");
    world.cluster.edit("r", |request: &mut cyclops_plan::model::Request| {
        (request.deleting, request.finalizers) = (true, Vec::new())
    });
    world.start_operator();
    world.run_for(MINUTE);
    assert!(
        world
            .cluster
            .nodes
            .values()
            .all(|node| node.takes_pods() && !node.scale_down_disabled && !node.is_excluded)
    );
}

#[test]
fn a_resize_that_races_ours_stands_and_is_reported() {
    let mut world =
        world(group(2).with_limits(0, 9), [App { stop_time: MINUTE, ..App::deployment("web", 2) }]);
    world.begin(
        spec(1, |settings| settings.surge_strategy = Some(SurgeStrategy::Resize))
            .with_node_names(["w-1"]),
    );
    world.reach("w-1", &Step::Draining);
    world.cloud.resize("w", 5, 9, Actor::Other);
    world.succeeds();
    assert_eq!(world.cloud.groups["w"].size, 5);
    assert!(world.verdict().warnings.contains("ResizeRaced"));
}

#[test]
fn a_cloud_that_will_not_terminate_stops_the_request_and_its_surplus_is_retried() {
    let mut world = world(group(3), [App::deployment("web", 3)]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Proving);
    world.cloud.denied.insert("TerminateInstances");
    world.fails(&["could not be terminated", "It is surplus"]);
    assert_eq!(world.cluster.cycles.len(), 1);
    world.run_for(30 * MINUTE);
    assert!(
        world.cluster.cycles["r-w-1"].leftover().is_some()
            && world.cluster.nodes["w-4"].unschedulable
    );

    world.cloud.denied.clear();
    world.run_for(10 * MINUTE);
    assert_eq!(
        (world.terminated(), world.cluster.cycles["r-w-1"].leftover()),
        (vec!["w-4".to_owned()], None)
    );
}

#[test]
fn an_attach_that_was_denied_at_maximum_size_is_tried_again() {
    let mut world = world(group(1).with_limits(0, 1), []);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.cloud.denied.insert("AttachInstances");
    world.begin(World::spec("w", 1));
    world.fails(&["not authorized to perform AttachInstances"]);
    world.run_for(10 * MINUTE);
    world.fails(&["not authorized to perform AttachInstances"]);

    world.cloud.denied.clear();
    world.run_for(60 * MINUTE);
    assert_eq!(world.members(), ["w-1"]);
}

#[test]
fn a_spare_instance_is_still_named_and_retried_once_its_request_is_deleted() {
    let apps = [App::deployment("web", 2), App::deployment("stubborn", 1).with_budget(0)];
    let mut world = world(group(1), apps);
    // The pods that move to the replacement will have nowhere to go back to.
    world.cordon("w-1", true);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::DisruptionBudget, &[]);
    world.delete_request("r");
    assert!(world.run_until(10 * MINUTE, |world| world.cluster.requests.is_empty()));
    world.run_for(10 * MINUTE);
    assert!(world.cluster.cycles["r-w-1"].leftover().unwrap().contains("size 2 instead of 1"));
    assert!(world.cluster.nodes.values().all(|node| node.marks.owner.is_none()));

    world.cordon("w-1", false);
    world.cordon("w-2", true);
    for pod in world.cluster.pods_on("w-2").cloned().collect::<Vec<_>>() {
        world.delete_pod(&pod.meta.uid.text());
    }
    assert!(world.run_until(10 * MINUTE, |world| world.cluster.cycles.is_empty()));
    assert_eq!((world.members(), world.cloud.groups["w"].size), (vec!["w-1".to_owned()], 1));
}

#[test]
fn a_request_does_not_end_while_a_mark_awaits_a_read_of_the_cloud() {
    let mut world = world(group(1), []);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Surging);
    world.cloud.denied.insert("DetachInstances");
    world.waits("w-1", &WaitReason::Cloud, &["DetachInstances"]);
    world.stop_operator();
    world.cluster.remove::<Cycle>("r-w-1");
    world.delete_request("r");
    world.cloud.throttled_share = 1.0;
    world.start_operator();
    world.run_for(5 * MINUTE);
    assert!(world.status().waits[0].message.contains("w-1"));

    world.cloud.throttled_share = 0.0;
    assert!(world.run_until(MINUTE, |world| world.cluster.requests.is_empty()));
    assert!(world.verdict().breaches.is_empty(), "{:?}", world.verdict().breaches);
}

#[test]
fn the_status_is_written_while_a_start_is_in_doubt() {
    let mut world = world(group(2), []);
    world.faults.outage = Some(|action| {
        let Action::Cluster(call) = action else { return false };
        matches!(call, ClusterCall::CreateCycle(_) | ClusterCall::Reread { kind: Kind::Cycle, .. })
    });
    world.begin(World::spec("w", 1));
    world.run_for(5 * MINUTE);
    assert!(world.status().waits[0].message.starts_with("recording the next nodes"));
    world.faults.outage = None;
    world.succeeds();
}

#[test]
fn no_replacement_is_claimed_while_another_nodes_resize_is_in_doubt() {
    // Which instance each node prefers depends on the zones that the group chooses.
    for size in 3..=6 {
        let mut group = Group { reaction_time: Duration::from_secs(3), ..group(size) };
        group.zones.truncate(2);
        let mut world = world(group, []);
        world.begin(spec(3, |settings| settings.surge_strategy = Some(SurgeStrategy::Resize)));
        for grown_by in [2, 3] {
            assert!(
                world.run_until(MINUTE, |world| world.cloud.groups["w"].size == size + grown_by)
            );
            world.stop_operator();
            world.run_for(Duration::from_secs(40));
            world.start_operator();
        }
        world.succeeds();
    }
}

#[test]
fn a_rollback_does_not_call_off_the_launch_that_another_node_has_just_asked_for() {
    let group = Group { reaction_time: Duration::from_secs(30), ..group(3).with_limits(0, 3) };
    let mut world = world(group, [App::deployment("stubborn", 1).with_budget(0).on("w-2")]);
    // The first replacement then stands in for two nodes, and the second node has none to give up.
    world.cloud.edit_group("w", |group| group.image.weight = 2);
    world.begin(World::spec("w", 1).with_node_names(["w-1", "w-2", "w-3"]));
    world.reach("w-3", &Step::Proving);
    assert!(!world.run_until(MINUTE / 2, |world| world.cloud.groups["w"].size < 3));
}

#[test]
fn a_status_is_written_soon_after_a_long_outage() {
    let mut world = world(group(1), []);
    world.faults.outage = Some(|action| matches!(action, Action::Cluster(_)));
    world.begin(World::spec("w", 1));
    world.run_for(10 * MINUTE);
    world.faults.outage = None;
    assert!(world.run_until(Duration::from_secs(8), |world| world.status().scope.is_some()));
}

/// Someone else's write to the node always comes between our read and our write.
fn keep_writing(world: &mut World) {
    world.cluster.touch::<Node>("w-7");
    world.after(Duration::from_millis(1), keep_writing);
}

#[test]
fn a_conflict_is_shown_only_when_trying_again_does_not_cure_it() {
    let shows_one = |world: &World| {
        let cycles = world.cluster.cycles.values().filter_map(|cycle| cycle.status.wait.as_ref());
        cycles.chain(&world.status().waits).any(|wait| wait.message.contains("been modified"))
    };
    let mut world = world(group(6), [App::deployment("web", 6).with_budget(1)]);
    world.faults.conflict_share = 0.2;
    world.begin(World::spec("w", 2));
    assert!(!world.run_until(20 * MINUTE, shows_one), "{:?}", world.status().waits);
    world.succeeds();

    keep_writing(&mut world);
    world.faults.conflict_share = 0.0;
    world.delete_request("r");
    world.run_for(Duration::from_secs(1));
    world.submit("r", World::spec("w", 1).with_node_names(["w-7"]));
    assert!(world.run_until(Duration::from_secs(20), shows_one));
}

#[test]
fn a_mark_that_meets_one_conflict_is_made_again_without_a_read() {
    let mut world = world(group(1), []);
    // So the conflict is the only change to its Node.
    world.cloud.release_image("w", Machine::NeverReady);
    world.faults.outage = Some(|action| {
        matches!(action, Action::Cluster(ClusterCall::Reread { kind: Kind::Node, .. }))
    });
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Proving);
    assert!(world.run_until(MINUTE, |world| {
        world.cluster.nodes.contains_key("w-2")
            && !world.cluster.cycles["r-w-1"].status.replacements.is_empty()
    }));
    let registered = world.cluster.nodes["w-2"].meta.version;
    world.faults.conflict_share = 1.0;
    assert!(world.run_until(MINUTE, |world| world.cluster.nodes["w-2"].meta.version > registered));
    world.faults.conflict_share = 0.0;
    assert!(!world.cluster.nodes["w-2"].scale_down_disabled);

    world.run_for(Duration::from_secs(1));
    assert!(world.cluster.nodes["w-2"].scale_down_disabled);
}
