//! How many nodes are away at once, and what their applications feel of it.

use cyclops_api::atlassian::v1::CycleNodeRequestPhase as Phase;
use cyclops_plan::model::{Cycle, Request};
use cyclops_sim::world::Hooks;

use super::*;

#[test]
fn concurrency_is_one_unless_it_is_set() {
    for (concurrency, widest) in [(None, 1), (Some(0), 1), (Some(3), 3)] {
        let (mut world, mut spec) = (metal(4, []), one_by_one());
        spec.cycle_settings.concurrency = concurrency;
        world.begin(spec);
        world.reach("w-1", &Step::Rebooting);
        assert_eq!(cordoned(&world).len(), widest);
        world.succeeds();
    }
}

#[test]
fn a_node_that_is_down_counts_until_it_is_back_or_skipped() {
    for is_skipped in [false, true] {
        let mut world = served(3);
        world.silence("w-3");
        world.begin(one_by_one());
        world.run_for(5 * MINUTE);
        let waits = &world.status().waits;
        assert!(waits.iter().any(|it| it.reason == WaitReason::NodeDown), "{waits:?}");
        assert!(cordoned(&world).is_empty());
        if is_skipped {
            world.steer("r", |it| it.skipped.push("w-3".into()));
        } else {
            world.power_on("w-3");
        }
        world.succeeds();
        assert_eq!(rebooted(&world).len(), if is_skipped { 2 } else { 3 });
    }
}

#[test]
fn an_errand_reboots_a_node_that_is_down() {
    let mut world = served(3);
    world.silence("w-3");
    world.begin(one_by_one_with(|it| (it.work, it.reboot) = (None, Some("bmc".into()))));
    world.succeeds();
    assert_eq!(rebooted(&world), ["w-3", "w-1", "w-2"]);
}

#[test]
fn control_plane_nodes_go_one_at_a_time_across_requests() {
    let mut world = metal(4, []);
    for (node, half) in [("w-1", "a"), ("w-2", "a"), ("w-3", "b"), ("w-4", "b")] {
        label(&mut world, node, "node-role.kubernetes.io/control-plane", "");
        label(&mut world, node, "node-group", half);
    }
    world.begin(World::spec_in_place("a", 2));
    world.submit("other", World::spec_in_place("b", 2));
    assert!(!world.run_until(60 * MINUTE, |world| cordoned(world).len() > 1));
    world.succeeds();
    assert_eq!(rebooted(&world).len(), 4);
}

#[test]
fn pods_on_local_volumes_wait_for_their_node_and_the_next_node_waits_for_them() {
    let ledger = App { start_time: MINUTE, ..App::stateful_set("ledger", 3, Some(Storage::Local)) };
    let mut world = metal(3, [ledger]);
    world.run_for(5 * MINUTE);
    let claims = world.cluster.claims.clone();
    world.begin(one_by_one());
    world.waits("w-1", &WaitReason::Recovery, &["ledger"]);
    assert!(cordoned(&world).is_empty());
    world.succeeds();
    assert_eq!((&world.cluster.claims, world.verdict().apps["ledger"].lowest), (&claims, 2));
}

#[test]
fn two_drains_that_would_each_spend_the_others_budget_take_turns() {
    let store = |name| App::stateful_set(name, 3, Some(Storage::Local)).with_budget(1);
    let mut world = metal(3, [store("ledger"), store("index")]);
    world.run_for(5 * MINUTE);
    world.begin(World::spec_in_place("w", 3));
    let is_draining = |it: &&Cycle| it.status.step == Some(Step::Draining);
    let drains = |world: &World| world.cluster.cycles.values().filter(is_draining).count();
    assert!(!world.run_until(60 * MINUTE, |world| drains(world) > 1));
    world.succeeds();
}

#[test]
fn a_wait_for_a_grant_has_no_limit_while_the_requests_other_nodes_hold_it() {
    let (mut world, mut spec) = (metal(2, []), World::spec_in_place("w", 2));
    spec.cycle_settings.cycling_timeout = Some((2 * MINUTE).into());
    world.maintenance.work_time = 8 * MINUTE;
    world.protect_group("w", 1, 0);
    world.begin(spec);
    world.succeeds();
}

#[test]
fn a_cluster_of_one_node_is_maintained() {
    let mut world = metal(1, [App::deployment("web", 2), App::daemon_set("agent")]);
    world.begin(one_by_one());
    world.succeeds();
    assert_eq!(world.cluster.pods_of("web").filter(|it| it.ready).count(), 2);
}

#[test]
fn a_store_that_resyncs_after_each_reboot_is_asked_before_the_next() {
    let mut world = metal(3, [App::stateful_set("db", 3, Some(Storage::Local))]);
    world.hooks.sync_times.insert("db".into(), 5 * MINUTE);
    world.run_for(5 * MINUTE);
    world.protect("db", 1, Some(Hooks::v2("db")));
    world.begin(World::spec_in_place("w", 3));
    world.reach("w-1", &Step::Rebooting);
    assert_eq!(world.cluster.disruptions.values().next().unwrap().type_(), "maintenance");
    assert!(!world.run_until(120 * MINUTE, |world| world.out_of_sync("db") > 1));
    world.succeeds();
}

#[test]
fn a_request_in_place_and_one_that_replaces_take_turns_at_the_same_nodes() {
    let mut world = served(2);
    world.submit("ahead", World::spec("w", 1));
    world.begin(one_by_one());
    world.holds(&WaitReason::OtherRequest, "request ahead selects");
    world.succeeds();
    assert_eq!(world.terminated(), ["w-1", "w-2"]);
}

#[test]
fn a_control_plane_node_that_dies_during_anothers_drain_or_work_holds_its_next_job() {
    for (step, acts) in [(Step::Draining, 0), (Step::Working, 1)] {
        let mut world =
            metal(2, [App { stop_time: 2 * MINUTE, ..App::deployment("web", 1).on("w-1") }]);
        world.maintenance.work_time = 2 * MINUTE;
        for node in ["w-1", "w-2"] {
            label(&mut world, node, "node-role.kubernetes.io/etcd", "true");
        }
        world.begin(one_by_one().with_node_names(["w-1", "w-2"]));
        world.reach("w-1", &step);
        world.run_for(MINUTE / 6);
        world.silence("w-2");
        world.waits("w-1", &WaitReason::NodeDown, &["one at a time, and w-2 is not Ready"]);
        assert_eq!(world.maintenance.acts.len(), acts);
        world.power_on("w-2");
        world.succeeds();
    }
}

#[test]
fn the_operators_pod_stays_on_the_only_node_while_its_standby_is_evicted() {
    let mut world = metal(1, [App::deployment("cyclops", 2).with_budget(1)]);
    let own = world.cluster.pods_of("cyclops").last().unwrap().meta.uid.text();
    (world.settings.own_node, world.settings.own_pod) = (Some("w-1".into()), Some(own.to_string()));
    world.begin(one_by_one());
    assert!(world.run_to_end());
    assert_eq!((&world.status().phase, rebooted(&world)), (&Phase::Successful, vec!["w-1"]));
    assert!(world.cluster.pods.contains_key(&own));
    assert!(world.verdict().breaches.is_empty(), "{:#?}", world.verdict().breaches);
}

#[test]
fn the_observers_request_leaves_out_the_nodes_that_another_has_maintained_meanwhile() {
    let mut world = served(3);
    world.submit("ahead", one_by_one().with_node_names(["w-1", "w-2"]));
    world.begin(one_by_one());
    world.cluster.edit("r", |it: &mut Request| it.is_observers = true);
    assert!(world.run_to_end());
    assert_eq!(
        (&world.status().phase, rebooted(&world)),
        (&Phase::Successful, vec!["w-1", "w-2", "w-3"])
    );
}
