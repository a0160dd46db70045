//! The engine asks the disruption budgets.

use cyclops_api::nodedisruption::v1alpha1::NodeDisruptionState;
use cyclops_plan::{
    model::{Ceiling, Disruption},
    snapshot::{Change, Observation},
    task::{Action, ClusterCall},
};
use cyclops_sim::{judge::Promise, world::Hooks};

use crate::support::*;

/// `db` has a pod on each node, and a budget of one.
fn guarded(size: u32) -> World {
    let mut world = world(group(size), [App::stateful_set("db", size, None)]);
    world.protect("db", 1, None);
    world
}

fn granted(world: &World) -> Vec<String> {
    let granted = world.cluster.disruptions.values().filter(|it| it.is_granted());
    granted.flat_map(|it| it.status.disrupted_nodes.clone()).collect()
}

fn says(world: &World, part: &str) -> bool {
    world
        .status()
        .waits
        .iter()
        .any(|wait| wait.reason == WaitReason::Grant && wait.message.contains(part))
}

#[test]
fn without_a_budget_nothing_is_asked() {
    let mut world = world(group(1), [App::deployment("web", 1)]);
    world.begin(World::spec("w", 1));
    assert!(!world.run_until(10 * MINUTE, |world| !world.cluster.disruptions.is_empty()));
    world.succeeds();
}

#[test]
fn a_node_is_asked_for_once_its_replacement_is_proven_and_held_until_its_workloads_recover() {
    let mut world = guarded(1);
    world.apps[0].start_time = MINUTE;
    world.begin(spec(1, |settings| settings.disruption_type = Some("reimage".into())));
    assert!(world.run_until(10 * MINUTE, |world| !world.cluster.disruptions.is_empty()));
    assert!(
        world.cluster.nodes["w-2"].taints.is_empty() && !world.cluster.nodes["w-1"].unschedulable
    );
    assert_eq!(world.cluster.disruptions.values().next().unwrap().type_(), "reimage");
    world.reach("w-1", &Step::Recovering);
    world.run_for(MINUTE / 2);
    assert_eq!(granted(&world), ["w-1"]);
    world.succeeds();
    assert!(world.cluster.disruptions.is_empty());
}

#[test]
fn a_store_that_is_ready_before_it_is_in_sync_needs_a_hook() {
    let worst = |hook: Option<_>| {
        let mut world = world(group(3), [App::stateful_set("db", 3, None).with_budget(1)]);
        world.hooks.sync_times.insert("db".into(), 2 * MINUTE);
        world.run_for(2 * MINUTE);
        if hook.is_some() {
            world.protect("db", 1, hook);
        }
        world.begin(World::spec("w", 3));
        let went_wrong = world.run_until(30 * MINUTE, |world| world.out_of_sync("db") > 1);
        world.succeeds();
        went_wrong
    };
    assert_eq!(
        [None, Some(Hooks::v1("db")), Some(Hooks::v2("db"))].map(worst),
        [true, false, false]
    );
}

#[test]
fn the_next_node_gets_the_room_without_waiting_for_its_retry() {
    let mut world = guarded(3);
    world.budget_settings.as_mut().unwrap().retry_interval = 10 * MINUTE;
    world.begin(World::spec("w", 3));
    let began = world.elapsed();
    assert!(world.run_until(MINUTE, |world| says(
        world,
        "ApplicationDisruptionBudget default/db: No more disruption allowed"
    )));
    world.succeeds();
    assert!(world.elapsed() < began + 2 * MINUTE);
}

#[test]
fn a_node_whose_budget_is_frozen_or_can_never_allow_it_is_not_started() {
    for (most, freeze, cause) in
        [(1, Some("sale"), "Budget frozen: sale"), (0, None, "it can never allow")]
    {
        let mut world = world(group(2), [App::deployment("web", 1).on("w-1")]);
        world.protect("web", most, None);
        world.edit_terms("default/web", |terms| terms.freeze = freeze.map(str::to_owned));
        world.begin(World::spec("w", 2));
        world.run_for(60 * MINUTE);
        assert_eq!((world.terminated(), world.cloud.instances.len()), (vec!["w-2".into()], 3));
        assert!(
            says(
                &world,
                &format!(
                    "w-1 cannot start, because of ApplicationDisruptionBudget default/web: {cause}"
                )
            ),
            "{:?}",
            world.status()
        );
        world.steer("r", |it| it.overrides = vec!["default/web".into()]);
        world.succeeds();
        assert!(world.verdict().warnings.contains("BudgetOverridden"));
    }
}

#[test]
fn a_replacement_gives_a_budget_of_nodes_the_node_that_it_lacks() {
    let mut world = world(group(2), []);
    world.protect_group("w", 1, 2);
    world.begin(World::spec("w", 1));
    world.succeeds();
}

#[test]
fn nodes_whose_budgets_have_room_go_first() {
    let mut world = world(group(3), [App::deployment("web", 1).on("w-1")]);
    world.protect("web", 1, None);
    world.start_operator();
    world.ask(World::disruption("repair", "w-1", false));
    world.run_for(MINUTE);
    world.submit("r", World::spec("w", 1));
    world.run_for(5 * MINUTE);
    assert_eq!(world.terminated(), ["w-2", "w-3"]);
    world.give_back("repair");
    world.succeeds();
}

#[test]
fn a_hook_that_never_agrees_rolls_its_node_back_uncordoned_and_is_told_of_the_end() {
    let mut world = guarded(1);
    world.protect("db", 1, Some(Hooks::v2("db")));
    world.hooks.statuses.insert("db/ready".into(), 0);
    world.begin(World::spec("w", 1));
    assert!(!world.run_until(60 * MINUTE, |world| world.cluster.nodes["w-1"].unschedulable));
    world.fails(&["not granted within 15m0s", "default/db: not ready for disruption: no answer"]);
    assert!(world.members() == ["w-1"] && world.hooks.prepared.is_empty());
}

#[test]
fn a_node_that_loses_its_replacement_while_it_asks_gives_its_drain_slot_to_the_next() {
    let mut world = guarded(2);
    world.protect("db", 1, Some(Hooks::v2("db")));
    world.hooks.statuses.insert("db/ready".into(), 0);
    world.begin(spec(1, |it| it.surge = Some(2)));
    let asking = |world: &World| {
        let cycle = world.cluster.cycles.values().find(|it| it.is_at(&Step::Asking))?;
        Some((cycle.spec.node_name.clone(), cycle.status.replacements[0].provider_id.clone()))
    };
    world.run_for(2 * MINUTE);
    let (first, replacement) = asking(&world).unwrap();
    let new = world.cluster.nodes.values().find(|it| *it.provider_id == *replacement).unwrap();
    world.cut_power(&new.meta.name.clone());
    let has_moved_on = |world: &World| asking(world).is_some_and(|(node, _)| node != first);
    assert!(world.run_until(2 * MINUTE, has_moved_on), "{:#?}", world.status().waits);
}

#[test]
fn a_deleted_request_gives_its_grant_back() {
    let mut world = guarded(2);
    world.apps[0].stop_time = MINUTE;
    world.begin(World::spec("w", 2));
    assert!(world.run_until(10 * MINUTE, |world| world.verdict().evictions > 0));
    world.delete_request("r");
    assert!(world.run_to_end());
    world.run_for(MINUTE);
    assert!(
        world.cluster.disruptions.is_empty() && world.verdict().breaches.is_empty(),
        "{:?}",
        world.verdict()
    );
}

#[test]
fn the_grant_of_a_workload_that_did_not_recover_does_not_go_to_the_next_node() {
    let mut world = guarded(3);
    world.apps[0].works_up_to_image = 1;
    world.begin(World::spec("w", 3));
    world.fails(&["StatefulSet default/db has 2 of 3 pods Ready"]);
    assert_eq!(world.cluster.pods_of("db").filter(|pod| pod.ready).count(), 2);
}

#[test]
fn whoever_serves_the_kind_decides() {
    let mut world = guarded(2);
    world.budget_settings = None;
    world.begin(World::spec("w", 2));
    for (node, state) in
        [("w-1", NodeDisruptionState::Granted), ("w-2", NodeDisruptionState::Rejected)]
    {
        world.waits(node, &WaitReason::Grant, &["has no answer", "--controllers"]);
        let name =
            world.cluster.disruptions.keys().find(|name| name.contains(node)).unwrap().clone();
        world.cluster.edit(&name, |it: &mut Disruption| {
            (it.status.state, it.status.disrupted_nodes) = (Some(state), vec![node.into()])
        });
    }
    world.fails(&["w-2: NodeDisruption r-w-2-", "is rejected"]);
    assert_eq!(world.terminated()[0], "w-1");
}

#[test]
fn a_budget_that_comes_in_the_middle_of_a_drain_is_asked_too() {
    let mut world = world(group(1), [App::deployment("web", 2).with_budget(1)]);
    world.apps[0].start_time = MINUTE;
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.protect("web", 0, None);
    world.run_for(5 * MINUTE);
    assert!(world.verdict().evictions <= 1 && says(&world, "default/web"));
    world.protect("web", 1, None);
    world.succeeds();
}

#[test]
fn a_pod_that_comes_between_the_grant_and_the_cordon_has_its_budget_asked() {
    let mut world = world(group(1), []);
    world.protect("late", 0, None);
    world.faults.outage =
        Some(|action| matches!(action, Action::Cluster(ClusterCall::Mark { to, .. }) if to.cordon));
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.deploy([App::deployment("late", 1).on("w-1")]);
    world.faults.outage = None;
    world.waits("w-1", &WaitReason::Grant, &["default/late"]);
    assert_eq!(world.verdict().evictions, 0);
}

#[test]
fn an_override_on_the_request_gets_past_an_application_that_prepared_and_died() {
    let mut world = guarded(1);
    world.protect("db", 1, Some(Hooks::v2("db")));
    world.hooks.statuses.extend([("db/ready".into(), 0), ("db/terminate".into(), 0)]);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::Grant, &["no answer"]);
    world.steer("r", |it| it.overrides = vec!["default/db".into()]);
    world.succeeds();
    assert!(world.cluster.disruptions.is_empty());
}

#[test]
fn a_budget_that_the_type_skips_is_named() {
    let mut world = guarded(1);
    world.edit_terms("default/db", |terms| {
        (terms.ceiling, terms.types) = (Ceiling::Disruptions(0), ["reboot"].into_iter().collect())
    });
    world.begin(World::spec("w", 1));
    world.succeeds();
    assert_eq!(world.status().skipped_budgets, ["ApplicationDisruptionBudget default/db"]);
}

#[test]
fn a_grant_is_no_consent_to_lose_a_local_volume() {
    // An operator might answer the cordon by moving its data, so the node is asked for.
    let mut world =
        world(group(1), [App { storage: Some(Storage::Local), ..App::custom("db", 1) }]);
    world.protect("db", 1, Some(Hooks::v2("db")));
    world.begin(spec(1, |settings| settings.max_unavailable = Some(1)));
    world.waits("w-1", &WaitReason::LocalVolume, &["default/data-db-0"]);
    assert_eq!(granted(&world), ["w-1"]);
    world.fails(&["only copy"]);
}

#[test]
fn the_third_promise_catches_an_operator_that_overlooks_a_budget_its_limit_or_its_hook() {
    fn terms(observation: &mut Observation) -> Option<&mut cyclops_plan::model::Terms> {
        let Observation::ApplicationBudget(change) = observation else { return None };
        Some(&mut change.record_mut()?.terms)
    }
    let illusions: [(fn(&mut Observation), _); 3] = [
        (
            |it| {
                if terms(it).is_some() {
                    *it = Observation::NodeBudget(Box::new(Change::ListEnded))
                }
            },
            "without a grant",
        ),
        (
            |it| terms(it).into_iter().for_each(|terms| terms.ceiling = Ceiling::Disruptions(9)),
            "granted past",
        ),
        (|it| terms(it).into_iter().for_each(|terms| terms.hook = None), "the hook of"),
    ];
    for (illusion, breach) in illusions {
        let mut world = guarded(3);
        world.protect("db", 1, Some(Hooks::v1("db")));
        world.illusion = Some(illusion);
        world.begin(World::spec("w", 3));
        assert!(world.run_to_end());
        let mut breaches = world.verdict().breaches.iter();
        assert!(
            breaches.any(|it| it.promise == Promise::NoPodHarmed && it.detail.contains(breach)),
            "{breach}"
        );
    }
}

#[test]
fn a_grant_from_before_the_wait_is_no_slot_to_drain_in() {
    let mut world = world(group(3), [App::stateful_set("db", 3, None)]);
    world.protect("db", 3, None);
    world.begin(spec(1, |it| {
        (it.method, it.wait_before_surge, it.surge) = (CycleMethod::Wait, true, Some(3))
    }));
    let is_draining = |it: &&cyclops_plan::model::Cycle| {
        it.is_at(&Step::Draining) || it.is_at(&Step::Terminating)
    };
    assert!(
        !world.run_until(20 * MINUTE, |it| it.cluster.cycles.values().filter(is_draining).count()
            > 1)
    );
    world.succeeds();
}

#[test]
fn a_node_that_an_application_has_prepared_for_is_not_overtaken_for_ever() {
    let mut world = world(group(9), [App::daemon_set("agent")]);
    world.protect("agent", 1, Some(Hooks::v2("agent")));
    world.cloud.shutdown_time = MINUTE;
    world.begin(spec(1, |it| {
        (it.method, it.wait_before_surge, it.max_waiting) = (CycleMethod::Wait, true, Some(3))
    }));
    assert!(world.run_until(MINUTE, |world| world.hooks.prepared.len() > 1));
    let first: Vec<_> = world.cluster.cycles.values().map(|it| it.spec.node_name.clone()).collect();
    world.succeeds();
    assert!(first.iter().all(|node| world.terminated()[..6].contains(node)), "{first:?}");
}
