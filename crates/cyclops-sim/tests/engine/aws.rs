//! What AWS documents of Auto Scaling groups, and would hurt if it were overlooked.

use cyclops_plan::snapshot::Observation;
use cyclops_sim::aws::{Image, Lifecycle, TargetGroup};

use crate::support::*;

type Edit = fn(&mut CycleSettings);

const DETACH: Edit = |_| {};
const RESIZE: Edit = |it| it.surge_strategy = Some(SurgeStrategy::Resize);
const GO_FIRST: Edit = |it| it.max_unavailable = Some(1);
const SHRINK: Edit = |it| it.shrink = true;
const WAIT_FIRST: Edit = |it| (it.method, it.wait_before_surge) = (CycleMethod::Wait, true);

fn web(group: Group) -> World {
    world(group, [App::deployment("web", 3)])
}

fn rebalancing(size: u32) -> Group {
    Group { suspended: [].into(), ..group(size) }
}

fn zones(world: &World) -> Vec<usize> {
    world.cloud.zones(&world.cloud.groups["w"]).into_values().collect()
}

fn suspend(world: &mut World, process: &'static str, is_suspended: bool) {
    world.cloud.edit_group("w", |group| {
        group.suspended.retain(|it| *it != process);
        group.suspended.extend(is_suspended.then_some(process));
    });
}

/// Runs the request to its failure, which must come before anything has changed.
#[track_caller]
fn is_refused(world: &mut World, parts: &[&str]) {
    let instances = world.cloud.instances.len();
    let is_touched =
        |world: &World| world.cluster.nodes.values().any(|it| it.marks.owner.is_some());
    assert!(!world.run_until(10 * MINUTE, is_touched));
    world.fails(parts);
    assert!(world.terminated().is_empty() && world.cloud.instances.len() == instances);
}

#[test]
fn a_resize_that_would_leave_the_zones_to_luck_is_refused() {
    let mut world = web(rebalancing(3));
    world.begin(spec(1, RESIZE));
    is_refused(&mut world, &["3 zones", "suspend its AZRebalance process"]);
}

#[test]
fn the_zones_stay_even_under_every_strategy() {
    for (size, concurrency, edit) in [
        (3, 3, RESIZE),
        (9, 3, RESIZE),
        (2, 1, RESIZE),
        (4, 2, DETACH),
        (4, 1, GO_FIRST),
        (7, 2, SHRINK),
    ] {
        let mut world = world(rebalancing(size), []);
        world.begin(spec(concurrency, edit));
        world.succeeds();
        let counts = zones(&world);
        assert!(
            counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1,
            "{size}: {counts:?}"
        );
    }
}

#[test]
fn a_replacement_in_the_wrong_zone_is_given_up() {
    let mut world = world(rebalancing(6), []);
    world.begin(spec(4, RESIZE));
    world.fails(&["3 in us-east-1a", "Without this node of us-east-1c"]);
    assert_eq!(zones(&world), [2, 2, 2]);
}

#[test]
fn a_node_of_an_emptier_zone_is_not_shrunk_away() {
    let mut world = web(rebalancing(4));
    world.begin(spec(1, SHRINK).with_node_names(["w-2"]));
    world.waits("w-2", &WaitReason::ZoneBalance, &["2 in us-east-1a, 1 in us-east-1b"]);
    world.fails(&["would terminate another undrained"]);
    assert_eq!((zones(&world), world.verdict().evictions), (vec![2, 1, 1], 0));
}

#[test]
fn an_engine_that_overlooks_the_zones_is_caught_and_the_group_terminates_a_node() {
    let mut world = web(rebalancing(3));
    world.illusion = Some(|observation| {
        if let Observation::Groups { groups, .. } = observation {
            for (_, group) in groups {
                group.balanced_zones.clear();
            }
        }
    });
    world.begin(spec(1, RESIZE).with_node_names(["w-2"]));
    assert!(world.run_to_end());
    assert_eq!(zones(&world), [2, 0, 1]);
    assert!(world.verdict().breaches.iter().any(|it| it.detail.contains("uneven")));
    world.run_for(3 * MINUTE);
    assert!(!world.members().contains(&"w-1".to_owned()));
}

#[test]
fn a_suspended_process_stops_each_strategy_that_needs_it_before_anything_is_touched() {
    for (process, stopped, unaffected) in [
        ("Launch", &[DETACH, RESIZE, GO_FIRST, WAIT_FIRST][..], SHRINK),
        ("AddToLoadBalancer", &[DETACH, RESIZE, GO_FIRST], SHRINK),
        ("Terminate", &[RESIZE, GO_FIRST, SHRINK], DETACH),
    ] {
        let begin = |edit: Edit| {
            let mut world = web(group(3).suspending(process));
            world.cloud.add_target_group(TargetGroup::new("web", &["w"]));
            world.begin(spec(1, edit).with_node_names(["w-1"]));
            world
        };
        for edit in stopped {
            is_refused(&mut begin(*edit), &[&format!("the {process} process is suspended")]);
        }
        begin(unaffected).succeeds();
    }
}

#[test]
fn a_process_that_is_suspended_in_flight_holds_the_next_cordon_or_termination() {
    for (edit, step, process, next) in [
        (GO_FIRST, Step::Replacing, "Terminate", "w-2"),
        (GO_FIRST, Step::Draining, "Launch", "w-1"),
        (RESIZE, Step::Proving, "Terminate", "w-1"),
    ] {
        let app = App { stop_time: MINUTE, ..App::deployment("web", 2) };
        let mut world = world(group(2), [app]);
        world.begin(spec(1, edit));
        world.reach("w-1", &step);
        world.run_for(Duration::from_secs(2));
        suspend(&mut world, process, true);
        world.waits(next, &WaitReason::Preflight, &[process]);
        assert!(!world.terminated().contains(&next.to_owned()));
        suspend(&mut world, process, false);
        world.succeeds();
    }
}

#[test]
fn a_rollback_makes_no_move_while_the_old_instance_could_not_return() {
    let mut world = web(group(1).with_limits(0, 1));
    world.settings.scale_up_wait = 5 * MINUTE;
    world.begin(World::spec("w", 1));
    world.run_for(MINUTE);
    suspend(&mut world, "Launch", true);
    world.steer("r", |it| it.cancelled = true);
    world.fails(&["still runs outside group w", "the Launch process is suspended"]);
    assert_eq!((world.members(), world.terminated().len()), (vec!["w-2".to_owned()], 0));
    suspend(&mut world, "Launch", false);
    world.run_for(10 * MINUTE);
    assert_eq!((world.members(), world.terminated()), (vec!["w-1".into()], vec!["w-2".into()]));
}

#[test]
fn the_old_instance_returns_past_a_bad_image_that_a_launch_hook_holds() {
    for may_retire in [true, false] {
        let group = Group { launch_hook_time: Some(60 * MINUTE), ..group(1).with_limits(0, 1) };
        let mut world = web(group);
        world.cloud.release_image("w", Machine::NeverJoins);
        world.cloud.denied.extend((!may_retire).then_some("TerminateInstanceInAutoScalingGroup"));
        world.begin(World::spec("w", 1));
        world.fails(&["has not joined"]);
        assert!(world.members().contains(&"w-1".to_owned()), "{}", world.status().message);
        assert_eq!(world.members().len(), if may_retire { 1 } else { 2 });
    }
}

#[test]
fn protection_from_scale_in_is_restored_once_the_instance_is_in_service() {
    let mut world = web(group(1).with_limits(0, 1));
    world.cloud.edit_instance("w-1", |instance| instance.is_protected = true);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(World::spec("w", 1));
    world.fails(&["has not joined"]);
    assert!(world.cloud.instances[&world.instance_of("w-1")].is_protected);
}

#[test]
fn an_instance_whose_node_registered_while_it_warmed_is_a_replacement_and_no_target() {
    for concurrency in [1, 3] {
        let mut world = web(group(2));
        world.cloud.warm_up("w");
        world.run_for(2 * MINUTE);
        assert!(!world.cluster.nodes["w-3"].ready);
        world.begin(World::spec("w", concurrency).with_node_names(["w-1", "w-2", "w-3"]));
        world.succeeds();
        assert_eq!(world.members(), ["w-3", "w-4"]);
        assert_eq!(world.cloud.groups["w"].size, 2);
    }
}

fn refresh(world: &mut World) {
    world.cloud.edit_group("w", |group| group.refresh = Some(Image { version: 9, ..group.image }));
}

#[test]
fn a_request_waits_for_an_instance_refresh_however_long_that_takes() {
    let mut world = world(group(8), []);
    refresh(&mut world);
    world.begin(World::spec("w", 2));
    world.holds(&WaitReason::OtherRoll, "group w is being rolled");
    world.succeeds();
    assert!(world.terminated().is_empty());
}

#[test]
fn a_refresh_that_begins_in_flight_holds_the_next_node() {
    let mut world = world(Group { hook_time: MINUTE, ..group(6) }, []);
    world.begin(World::spec("w", 1).with_node_names(["w-6", "w-5", "w-4"]));
    world.reach("w-6", &Step::Proving);
    refresh(&mut world);
    let is_held =
        |world: &World| world.status().waits.iter().any(|it| it.reason == WaitReason::OtherRoll);
    assert!(world.run_until(10 * MINUTE, is_held));
    world.succeeds();
    assert!(!world.terminated().contains(&"w-4".to_owned()));
}

#[test]
fn a_missing_permission_or_any_targets_protection_is_found_before_the_first_detach() {
    for (action, edit) in [
        ("DetachInstances", DETACH),
        ("TerminateInstances", DETACH),
        ("TerminateInstanceInAutoScalingGroup", RESIZE),
        ("TerminateInstanceInAutoScalingGroup", GO_FIRST),
    ] {
        let mut world = web(group(2));
        world.cloud.denied.insert(action);
        world.begin(spec(1, edit));
        is_refused(&mut world, &["lacks a permission", action]);
    }
    let protected = || {
        let mut world = web(group(3));
        world.cloud.edit_instance("w-3", |it| it.image.protection = Some("disableApiStop"));
        world
    };
    let mut world = protected();
    world.begin(World::spec("w", 1));
    is_refused(&mut world, &["w-3 has disableApiStop"]);

    let mut world = protected();
    world.begin(World::spec("w", 1));
    world.holds(&WaitReason::Preflight, "w-3");
    world.cloud.edit_instance("w-3", |it| it.image.protection = None);
    world.succeeds();

    let mut world = protected();
    world.begin(spec(1, RESIZE));
    world.succeeds();
}

#[test]
fn the_go_cyclopss_policy_serves_a_default_cycle_behind_load_balancers() {
    let mut world = web(group(3));
    world.cloud.add_target_group(TargetGroup::new("own", &["w"]));
    world.expose(TargetGroup::new("web", &[]), false);
    world.cloud.denied.extend([
        "DescribeInstanceAttribute",
        "DescribeInstanceRefreshes",
        "DescribeLoadBalancers",
        "DescribeScalingActivities",
        "DescribeTargetGroups",
        "DescribeTargetHealth",
        "SetDesiredCapacity",
        "SetInstanceProtection",
        "TerminateInstanceInAutoScalingGroup",
        "UpdateAutoScalingGroup",
    ]);
    world.begin(World::spec("w", 3));
    world.succeeds();
}

#[test]
fn a_policy_that_goes_by_the_groups_tag_leaves_no_old_instance_outside() {
    let mut world = web(group(2));
    world.cloud.is_limited_by_group_tag = true;
    world.begin(World::spec("w", 1));
    world.fails(&["could not be terminated"]);
    assert_eq!(world.members(), ["w-1", "w-2"]);
}

#[test]
fn a_protected_surplus_is_terminated_through_its_group() {
    let mut world = web(group(1));
    world.cloud.release_image("w", Machine::NeverReady);
    world.cloud.edit_group("w", |it| it.image.protection = Some("disableApiTermination"));
    world.begin(World::spec("w", 1));
    world.fails(&["is not Ready"]);
    assert_eq!((world.members(), world.terminated()), (vec!["w-1".into()], vec!["w-2".into()]));
}

#[test]
fn an_instance_that_its_group_retains_is_not_waited_for() {
    let mut world = web(Group { retains: true, hook_time: MINUTE, ..group(2) });
    world.begin(spec(1, RESIZE));
    world.fails(&["w-1", "group w retains"]);
    assert_eq!(world.members(), ["w-2", "w-3"]);
}

#[test]
fn the_surplus_of_a_resize_leaves_through_its_groups_lifecycle_hook() {
    let mut world = web(Group { hook_time: MINUTE, ..group(1) });
    world.cloud.release_image("w", Machine::NeverReady);
    world.begin(spec(1, RESIZE));
    let is_in_hook = |world: &World| {
        world
            .cloud
            .members("w")
            .any(|it| it.lifecycle == Some(Lifecycle::Terminating) && it.is_alive())
    };
    assert!(world.run_until(10 * MINUTE, is_in_hook));
    world.fails(&["is not Ready"]);
    assert!(!world.cloud.calls.contains_key("DetachInstances"));
    assert_eq!((world.members(), world.cloud.groups["w"].size), (vec!["w-1".into()], 1));
}
