//! The life of the request object itself.

use cyclops_api::atlassian::v1::{CycleNodeRequestPhase as Phase, CycleNodeRequestStatus};
use cyclops_plan::model::{Cycle, Request};

use crate::support::*;

/// As a backup tool brings it back: another object, with its metadata and spec but no status.
fn restore_without_status(world: &mut World) {
    world.stop_operator();
    let backup = world.cluster.requests["r"].clone();
    for name in world.cluster.cycles.keys().cloned().collect::<Vec<_>>() {
        world.cluster.remove::<Cycle>(&name);
    }
    world.cluster.remove::<Request>("r");
    let meta = world.cluster.meta("r");
    world.cluster.put(Request { meta, status: CycleNodeRequestStatus::default(), ..backup });
    world.start_operator();
}

#[test]
fn a_finished_request_does_not_run_again_when_it_is_restored_without_its_status() {
    for machine in [Machine::Healthy, Machine::NeverJoins] {
        let mut world = world(group(2), []);
        world.cloud.release_image("w", machine);
        world.begin(World::spec("w", 2));
        world.run_for(10 * MINUTE);
        let (phase, instances) = (world.status().phase.clone(), world.cloud.instances.len());
        restore_without_status(&mut world);
        world.run_for(10 * MINUTE);
        assert!(phase.is_terminal());
        assert_eq!((&world.status().phase, world.cloud.instances.len()), (&phase, instances));
    }
}

#[test]
fn a_request_that_is_restored_in_flight_takes_only_the_nodes_that_were_left() {
    let mut world = world(group(3), []);
    world.begin(World::spec("w", 1));
    world.reach("w-2", &Step::Proving);
    restore_without_status(&mut world);
    // Losing every record with an instance outside its group is a breach, though not the engine's.
    world.run_for(Duration::ZERO);
    let breaches = world.verdict().breaches.clone();
    assert!(world.run_to_end());
    assert_eq!((&world.status().phase, &world.verdict().breaches), (&Phase::Successful, &breaches));
    assert_eq!(world.terminated(), ["w-1", "w-2", "w-3"]);
}

#[test]
fn old_successful_requests_are_deleted_unless_something_would_create_them_anew() {
    for (is_managed, machine, is_kept) in [
        (false, Machine::Healthy, false),
        (true, Machine::Healthy, true),
        (false, Machine::NeverJoins, true),
    ] {
        let mut world = world(group(1), []);
        world.settings.delete_requests_after = Some(30 * MINUTE);
        world.cloud.release_image("w", machine);
        world.begin(World::spec("w", 1));
        world.cluster.edit("r", |request: &mut Request| request.is_managed = is_managed);
        world.run_for(29 * MINUTE);
        assert!(world.status().phase.is_terminal());
        world.run_for(2 * MINUTE);
        assert_eq!(world.cluster.requests.contains_key("r"), is_kept);
    }
}

#[test]
fn a_request_made_again_under_its_old_name_runs() {
    let mut world = world(group(1), []);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(World::spec("w", 1));
    world.fails(&[]);
    world.delete_request("r");
    assert!(world.run_until(MINUTE, |world| world.cluster.requests.is_empty()));
    world.cloud.release_image("w", Machine::Healthy);
    world.submit("r", World::spec("w", 1));
    world.succeeds();
}

#[test]
fn a_request_fails_only_after_its_last_node_and_then_stays_failed() {
    let apps = [
        App::deployment("stubborn", 1).with_budget(0).on("w-1"),
        App { stop_time: 10 * MINUTE, ..App::deployment("slow", 1).on("w-2") },
    ];
    let mut world = world(group(3), apps);
    world.begin(World::spec("w", 1));
    world.fails(&["w-1"]);
    assert_eq!(world.status().num_nodes_cycled, Some(2));
    let actions = world.actions + 5;
    world.run_for(60 * MINUTE);
    assert!(world.status().phase == Phase::Failed && world.actions <= actions);
}

#[test]
fn editing_the_targets_in_flight_stops_the_request_but_editing_its_width_does_not() {
    let mut world = world(group(4), []);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Proving);
    world.edit_request("r", |spec| spec.cycle_settings.concurrency = Some(2));
    world.reach("w-2", &Step::Proving);
    world.edit_request("r", |spec| spec.node_names = vec!["w-4".into()]);
    world.fails(&["edited in flight"]);
    assert_eq!((world.verdict().widest, world.terminated().len()), (2, 2));
}

#[test]
fn a_target_that_slips_out_of_the_selector_is_not_reported_as_replaced() {
    let mut world = world(group(2), []);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Proving);
    world.meddle_with("w-2", &json!({ "metadata": { "labels": { "node-group": null } } }));
    world.fails(&["relabelled or deleted", "w-2"]);
}

#[test]
fn a_group_that_never_stops_scaling_is_no_obstacle() {
    fn grow(world: &mut World) {
        let size = world.cloud.groups["w"].size;
        world.cloud.resize("w", size + 1, 100, Actor::Other);
        world.after(Duration::from_secs(10), grow);
    }
    let mut world = world(group(2), [App::deployment("web", 2)]);
    grow(&mut world);
    world.begin(World::spec("w", 1));
    world.succeeds();
    assert_eq!(world.terminated(), ["w-1", "w-2"]);
}

#[test]
fn a_failed_request_goes_once_a_later_one_has_succeeded_unless_something_would_create_it_anew() {
    for is_managed in [false, true] {
        let mut world = world(group(1), []);
        world.cloud.release_image("w", Machine::NeverJoins);
        world.begin(World::spec("w", 1));
        world.cluster.edit("r", |request: &mut Request| request.is_managed = is_managed);
        world.fails(&[]);
        world.cloud.release_image("w", Machine::Healthy);
        world.submit("later", World::spec("w", 1));
        assert!(world.run_to_end() && world.cluster.requests.contains_key("r"));
        world.run_for(MINUTE);
        assert_eq!(world.cluster.requests.contains_key("r"), is_managed);
    }
}
