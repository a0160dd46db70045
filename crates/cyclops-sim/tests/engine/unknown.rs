//! Unknown is not gone: nothing destructive follows from an absence, from one read, or from what only a
//! later version knows.

use cyclops_api::atlassian::v1::{GroupChange, GroupChangeKind, GroupLedger};
use cyclops_plan::{
    model::{Cycle, DisruptionBudget, Instance, InstanceState, Request, Terms},
    snapshot::Observation,
};
use cyclops_sim::world::Hooks;

use crate::support::*;

#[test]
fn a_silent_node_of_another_cloud_or_account_makes_the_request_invalid() {
    for id in ["gce://project/zone/vm", "aws:///us-east-1a/i-0fffffffffffffff0"] {
        let mut world = world(group(2), []);
        world.add_foreign_node("far", id, "w");
        world.begin(World::spec("w", 1));
        world.fails(&["far"]);
        world.run_for(10 * MINUTE);
        assert!(world.status().conditions.iter().any(|it| it.reason == "Invalid"), "{id}");
        assert_eq!(world.cluster.pods_on("far").count(), 1);
        assert!(world.cluster.nodes.contains_key("far") && world.terminated().is_empty());
    }
}

#[test]
fn a_node_of_another_cloud_that_comes_into_the_selector_in_flight_is_not_touched() {
    let mut world = world(group(2), []);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Proving);
    world.add_foreign_node("far", "gce://project/zone/vm", "w");
    world.fails(&["far"]);
    assert_eq!(world.cluster.pods_on("far").count(), 1);
}

#[test]
fn one_read_that_lists_nothing_is_not_believed_at_any_point() {
    for seconds in (0..120).step_by(3) {
        let mut world = world(group(2), [App::deployment("web", 4).with_budget(1)]);
        world.run_for(10 * MINUTE);
        world.after(Duration::from_secs(seconds), |world| world.faults.blank_share = 1.0);
        world.after(3 * MINUTE, |world| world.faults.blank_share = 0.0);
        world.begin(World::spec("w", 1));
        world.succeeds();
    }
}

#[test]
fn what_a_later_version_stored_is_frozen_until_it_can_be_read() {
    let later_versions: [(fn(&mut World), _); 4] = [
        (
            |world| {
                world
                    .cluster
                    .edit("r-w-1", |it: &mut Cycle| it.status.step = Some("Hibernating".into()));
            },
            "Hibernating",
        ),
        (
            |world| {
                let kind = GroupChangeKind::from("ReserveCapacity");
                let change = GroupChange::default().with_kind(kind).with_from(2).with_to(7);
                let ledger = GroupLedger::default().with_pending(change);
                world.cluster.edit("r-w-1", |it: &mut Cycle| it.status.ledger = Some(ledger));
            },
            "ReserveCapacity",
        ),
        (
            |world| {
                world
                    .cluster
                    .edit("r-w-1", |it: &mut Cycle| it.meta.unreadable = Some("odd".into()));
            },
            "odd",
        ),
        (
            |world| {
                world.cluster.edit("r", |it: &mut Request| it.meta.unreadable = Some("odd".into()));
            },
            "odd",
        ),
    ];
    for ((store, cause), is_deleted) in
        later_versions.into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let mut world = world(group(2), [App::deployment("stubborn", 1).with_budget(0).on("w-1")]);
        world.protect_group("w", 1, 0);
        world.begin(World::spec("w", 1));
        world.reach("w-1", &Step::Draining);
        world.run_for(MINUTE);
        world.stop_operator();
        store(&mut world);
        if is_deleted {
            world.delete_request("r");
        }
        let state = |world: &World| {
            let cluster = &world.cluster;
            let sizes = (world.cloud.groups["w"].size, world.members());
            format!("{:?}", (&cluster.nodes, &cluster.cycles, &cluster.disruptions, sizes))
        };
        let before = state(&world);
        world.start_operator();
        world.run_for(120 * MINUTE);
        assert_eq!(state(&world), before, "{cause}");
        world.holds(&WaitReason::Unreadable, cause);
    }
}

#[test]
fn an_outage_of_the_api_server_or_the_operator_counts_against_no_limit() {
    let outages: [fn(&mut World); 2] = [
        |world| world.cut_off_operator(30 * MINUTE),
        |world| {
            world.stop_operator();
            world.after(30 * MINUTE, World::start_operator);
        },
    ];
    for step in [Step::Surging, Step::Proving, Step::Draining, Step::Terminating] {
        for outage in outages {
            let mut world = world(group(2), [App::deployment("web", 6).with_budget(1)]);
            world.begin(World::spec("w", 1));
            world.reach("w-1", &step);
            outage(&mut world);
            world.succeeds();
        }
    }
}

#[test]
fn an_application_is_owed_its_terminate_while_its_budget_cannot_be_read() {
    let mut world = world(group(2), [App::stateful_set("db", 2, None)]);
    world.protect("db", 1, Some(Hooks::v2("db")));
    world.start_operator();
    world.ask(World::disruption("d", "w-1", true));
    assert!(world.run_until(MINUTE, |world| world.cluster.disruptions["d"].is_granted()));

    let readable = world.cluster.disruption_budgets["default/db"].terms.clone();
    world.cluster.edit("default/db", |it: &mut DisruptionBudget| {
        it.terms = Terms { malformed: Some("odd".into()), hook: None, ..readable.clone() }
    });
    world.run_for(MINUTE);
    world.give_back("d");
    world.run_for(10 * MINUTE);
    assert!(world.cluster.disruptions["d"].entries()[0].reason.contains("cannot be read"));

    world.edit_terms("default/db", |terms| *terms = readable);
    world.run_for(MINUTE);
    assert!(world.cluster.disruptions.is_empty() && world.hooks.prepared.is_empty());
}

#[test]
fn an_old_member_that_one_read_lacks_is_not_taken_for_a_replacement() {
    let mut world = world(group(2), []);
    world.run_for(10 * MINUTE);
    world.begin(World::spec("w", 1).with_node_names(["w-1"]));
    world.reach("w-1", &Step::Proving);
    world.cloud.edit_group("w", |group| group.can_launch = false);
    world.delete_node("w-2");
    world.stop_operator();
    world.run_for(Duration::from_secs(1));
    world.start_operator();
    let old = world.cloud.instance(&world.instance_of("w-2")).unwrap().provider_id();
    let unlisted = Instance { state: InstanceState::Unlisted, launched: None, is_exact: false };
    world.observe(Observation::Instances { states: vec![(old, unlisted)], at: world.now() });
    world.run_to_end();
    assert!(!world.terminated().contains(&"w-2".to_owned()));
    assert_eq!(world.verdict().breaches.len(), 0);
}
