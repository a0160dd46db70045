//! The `budgets` controller, with NodeDisruptions that people make.

use cyclops_api::nodedisruption::v1alpha1::{Retry, keys};
use cyclops_plan::model::{Binding, Ceiling, Claim, Disruption, Hook};
use cyclops_sim::world::{Crash, Hooks};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::support::*;

const MOMENT: Duration = Duration::from_secs(2);

/// Four nodes. `db` has a pod on each, and a budget.
fn guarded(most: i64, hook: Option<Hook>) -> World {
    let mut world = world(group(4), [App::stateful_set("db", 4, None)]);
    world.protect("db", most, hook);
    world.start_operator();
    world
}

/// Its state, and the reasons of its entries.
fn answer(world: &World, name: &str) -> String {
    let disruption = &world.cluster.disruptions[name];
    let reasons = disruption.entries().iter().map(|entry| entry.reason.as_str());
    [disruption.state().as_str()]
        .into_iter()
        .chain(reasons.filter(|it| !it.is_empty()))
        .collect::<Vec<_>>()
        .join(": ")
}

fn ask(world: &mut World, name: &str, nodes: &str, retries: bool) -> String {
    world.ask(World::disruption(name, nodes, retries));
    world.run_for(MOMENT);
    answer(world, name)
}

fn release(world: &mut World, name: &str) {
    world.give_back(name);
    world.run_for(MOMENT);
}

const FULL: &str = "rejected: No more disruption allowed";

#[test]
fn an_application_counts_disruptions_and_a_budget_of_nodes_counts_nodes() {
    let mut world = guarded(2, None);
    assert_eq!(ask(&mut world, "rack", "w-1,w-2,w-3", false), "granted");
    world.protect_group("w", 4, 1);
    assert_eq!(ask(&mut world, "one", "w-4", false), FULL);
    assert_eq!(world.cluster.disruptions["one"].budgets().collect::<Vec<_>>(), ["w"]);
    world.protect_group("w", 4, 0);
    assert_eq!(ask(&mut world, "two", "w-3,w-4", false), FULL);
    assert_eq!(ask(&mut world, "three", "w-4", false), "granted");
    assert_eq!(answer(&world, "one"), FULL);
}

#[test]
fn a_grant_is_charged_until_it_is_deleted_even_if_its_node_has_gone() {
    let mut world = guarded(1, None);
    assert_eq!(ask(&mut world, "first", "w-1", false), "granted");
    world.delete_node("w-1");
    world.run_for(2 * MINUTE);
    assert_eq!(ask(&mut world, "second", "w-2", true), "pending: No more disruption allowed");
    assert_eq!(world.cluster.disruptions["first"].status.disrupted_nodes, ["w-1"]);
    release(&mut world, "first");
    assert!(answer(&world, "second").starts_with("pending"));
    world.run_for(MINUTE / 3);
    assert_eq!(answer(&world, "second"), "granted");
}

#[test]
fn a_crowd_gets_exactly_the_budget_whatever_fails() {
    for seed in 0..40 {
        let mut world = guarded(2, (seed % 2 == 0).then(|| Hooks::v1("db")));
        world.rng.seed(seed);
        (world.faults.lost_reply_share, world.faults.crash_share, world.faults.watch_lag) =
            (0.3, 0.01, MOMENT * 4);
        for index in 0..30 {
            world.ask(World::disruption(
                &format!("d-{index}"),
                &format!("w-{}", index % 4 + 1),
                true,
            ));
        }
        world.run_for(5 * MINUTE);
        assert_eq!(
            world.cluster.disruptions.values().filter(|it| it.is_granted()).count(),
            2,
            "seed {seed}"
        );
    }
}

/// Asks for each of 16 nodes at once, and returns how many are granted after `time`.
fn granted_of_sixteen(protect: impl Fn(&mut World), time: Duration) -> usize {
    let mut world = world(group(16), [App::stateful_set("db", 16, None)]);
    protect(&mut world);
    world.start_operator();
    world.run_for(MOMENT);
    for index in 1..=16 {
        world.ask(World::disruption(&format!("d-{index}"), &format!("w-{index}"), true));
    }
    world.run_for(time);
    world.cluster.disruptions.values().filter(|it| it.is_granted()).count()
}

#[test]
fn grants_are_written_side_by_side_as_far_as_the_budgets_have_room_for_all() {
    // A simulated call takes 42 ms on average, so there is time for about five in a row.
    let quickly = Duration::from_millis(220);
    for most in [5_u8, 16] {
        let application = |world: &mut World| world.protect("db", most.into(), None);
        let nodes = |world: &mut World| world.protect_group("w", most.into(), 0);
        for time in [quickly, MINUTE] {
            assert_eq!(granted_of_sixteen(application, time), usize::from(most), "{time:?}");
            assert_eq!(granted_of_sixteen(nodes, time), usize::from(most), "{time:?}");
        }
    }
}

#[test]
fn a_hook_is_asked_again_after_each_grant_under_its_budget() {
    let mut world = guarded(9, Some(Hooks::v1("db")));
    world.run_for(MOMENT);
    for index in 1..=4 {
        world.ask(World::disruption(&format!("d-{index}"), &format!("w-{index}"), true));
    }
    let granted =
        |world: &World| world.cluster.disruptions.values().filter(|it| it.is_granted()).count();
    assert!(world.run_until(MINUTE, |world| granted(world) > 0));
    world.hooks.statuses.insert("db/health".into(), 503);
    world.run_for(MINUTE);
    assert_eq!(granted(&world), 1);
}

#[test]
fn a_freeze_refuses_before_any_hook_and_withdraws_no_grant() {
    let mut world = guarded(2, Some(Hooks::v1("db")));
    assert_eq!(ask(&mut world, "before", "w-1", false), "granted");
    world.edit_terms("default/db", |terms| terms.freeze = Some("sale".into()));
    assert_eq!(ask(&mut world, "after", "w-2", false), "rejected: Budget frozen: sale");
    assert_eq!(
        (answer(&world, "before"), world.hooks.calls),
        ("granted".into(), vec!["db/health before".into()])
    );
}

#[test]
fn types_are_checked_and_the_administrator_sets_defaults_and_namespaces() {
    let mut world = guarded(0, None);
    assert_eq!(ask(&mut world, "any", "w-1", false), FULL);
    world.budget_policy.default_types = vec!["reboot".into()];
    world.start_operator();
    assert_eq!(ask(&mut world, "other", "w-1", false), "granted");
    world.budget_settings.as_mut().unwrap().types = vec!["reboot".into()];
    assert!(
        ask(&mut world, "untyped", "w-2", false)
            .starts_with("rejected: Type of node disruption provided is not allowed")
    );

    let mut world = guarded(0, None);
    world.budget_policy.namespaces = vec!["trusted".into()];
    world.start_operator();
    assert_eq!(ask(&mut world, "elsewhere", "w-1", false), "granted");
}

#[test]
fn of_overlapping_disruptions_the_oldest_proceeds_and_an_empty_one_may_be_refused() {
    let mut world = guarded(9, Some(Hooks::v1("db")));
    assert_eq!(ask(&mut world, "nothing", "nowhere", false), "granted");
    let settings = world.budget_settings.as_mut().unwrap();
    (settings.rejects_empty, settings.rejects_overlapping) = (true, true);
    assert_eq!(
        ask(&mut world, "empty", "nowhere", false),
        "rejected: No node matching label selector"
    );
    world.hooks.statuses.insert("db/health".into(), 0);
    assert_eq!(
        ask(&mut world, "older", "w-1,w-2", true),
        "pending: Unhealthy: no answer: timed out"
    );
    ask(&mut world, "newer", "w-2", true);
    world.hooks.statuses.clear();
    world.run_for(MINUTE);
    assert_eq!(answer(&world, "older"), "granted");
    assert_eq!(
        answer(&world, "newer"),
        "pending: Selected node(s) overlap with another disruption: older"
    );
}

#[test]
fn v2_prepares_once_polls_ready_without_retry_and_terminates_until_that_succeeds() {
    let mut world = guarded(1, Some(Hooks::v2("db")));
    world.hooks.statuses.extend([("db/ready".into(), 425), ("db/terminate".into(), 500)]);
    assert_eq!(
        ask(&mut world, "d", "w-1", false),
        "pending: not ready for disruption: retry later, in 7 seconds"
    );
    world.hooks.statuses.remove("db/ready");
    world.run_for(MINUTE / 2);
    assert_eq!(answer(&world, "d"), "granted");
    assert_eq!(world.hooks.calls, ["db/prepare d", "db/ready d", "db/ready d"]);
    release(&mut world, "d");
    assert!(
        answer(&world, "d").contains("cannot terminate disruption: the answer has the status 500")
    );
    world.hooks.statuses.clear();
    world.run_for(MINUTE);
    assert!(world.cluster.disruptions.is_empty() && world.hooks.prepared.is_empty());
}

#[test]
fn only_200_prepares_and_an_application_that_declined_is_not_told_of_the_end() {
    for status in [204, 424] {
        let mut world = guarded(1, Some(Hooks::v2("db")));
        world.hooks.statuses.insert("db/prepare".into(), status);
        assert!(
            ask(&mut world, "d", "w-1", false).starts_with("rejected: cannot prepare disruption")
        );
        release(&mut world, "d");
        assert!(world.cluster.disruptions.is_empty());
        assert_eq!(world.hooks.calls, ["db/prepare d"]);
    }
}

#[test]
fn an_application_that_may_have_prepared_is_told_of_the_end_whatever_it_says_later() {
    let mut world = guarded(1, Some(Hooks::v2("db")));
    world.hooks.statuses.insert("db/prepare".into(), 0);
    ask(&mut world, "d", "w-1", true);
    world.hooks.statuses.extend([("db/prepare".into(), 425), ("db/terminate".into(), 0)]);
    world.run_for(MINUTE);
    assert!(
        answer(&world, "d").ends_with("no answer at first, and then retry later, in 7 seconds")
    );
    world.give_back("d");
    world.run_for(MINUTE / 2);
    assert!(world.cluster.disruptions.is_empty());
    assert_eq!(world.hooks.calls.last().unwrap(), "db/terminate d");
}

#[test]
fn the_deadline_wins_over_preparing_and_neither_it_nor_a_freeze_loses_the_terminate() {
    let mut world = guarded(1, Some(Hooks::v2("db")));
    world.hooks.statuses.insert("db/ready".into(), 425);
    let mut disruption = World::disruption("d", "w-1", true);
    disruption.spec.retry =
        Some(Retry::default().with_enabled(true).with_deadline(Time(world.now() + MINUTE)));
    world.ask(disruption);
    world.run_for(MOMENT);
    world.edit_terms("default/db", |terms| terms.freeze = Some("sale".into()));
    world.run_for(MINUTE * 3);
    assert!(
        answer(&world, "d").starts_with(
            "rejected: Budget frozen: sale: Failed to grant maintenance before deadline"
        )
    );
    assert_eq!(world.cluster.disruptions["d"].entries().len(), 2);
    release(&mut world, "d");
    assert_eq!(world.hooks.calls.last().unwrap(), "db/terminate d");
}

#[test]
fn a_crash_at_any_point_loses_no_terminate() {
    let run = |crash| {
        let mut world = guarded(1, Some(Hooks::v2("db")));
        world.faults.crash = crash;
        world.ask(World::disruption("d", "w-1", false));
        world.run_until(MINUTE, |world| !world.hooks.prepared.is_empty());
        world.give_back("d");
        world.run_for(MINUTE);
        assert!(
            world.cluster.disruptions.is_empty() && world.hooks.prepared.is_empty(),
            "{crash:?}"
        );
        world.actions
    };
    for action in 1..=run(None) {
        run(Some(Crash::Before(action)));
        run(Some(Crash::After(action)));
    }
}

#[test]
fn a_slow_hook_delays_only_the_disruptions_that_need_it() {
    let mut world = guarded(9, Some(Hooks::v1("db")));
    world.deploy([App::deployment("slow", 1).on("w-1")]);
    world.protect("slow", 1, Some(Hooks::v1("slow")));
    world.hooks.delays.insert("slow".into(), MINUTE);
    assert_eq!(ask(&mut world, "held", "w-1", false), "pending");
    assert_eq!(ask(&mut world, "free", "w-2", false), "granted");
    // By the time that the slow one agrees, the other's yes is out of date.
    world.hooks.statuses.insert("db/health".into(), 503);
    world.run_for(MINUTE);
    assert_eq!(
        answer(&world, "held"),
        "rejected: Unhealthy: http server responded with non 2XX status code: not in sync"
    );
}

#[test]
fn a_claim_protects_its_node_without_a_pod_and_a_lost_one_is_named_and_retried() {
    let mut world = world(group(2), [App::stateful_set("db", 1, Some(Storage::Local)).on("w-1")]);
    world.protect("db", 0, None);
    world.edit_terms("default/db", |terms| terms.pods = None);
    world.start_operator();
    assert_eq!(ask(&mut world, "data", "w-1", false), FULL);
    let bind = |world: &mut World, binding| {
        world.cluster.edit("default/data-db-0", |claim: &mut Claim| claim.binding = binding)
    };
    bind(&mut world, Binding::Lost);
    assert_eq!(
        ask(&mut world, "own", "w-1", false),
        "pending: Cannot tell which nodes it protects: claim default/data-db-0 has lost its volume"
    );
    // Any tenant can make a claim Lost, so it holds only the nodes that its namespace has pods on.
    assert_eq!(ask(&mut world, "other", "w-2", false), "granted");
    let meta = world.cluster.meta("forged");
    let forged = Claim {
        meta,
        key: "default/forged".into(),
        volume: Some("nowhere".into()),
        binding: Binding::Bound,
        ..world.cluster.claims["default/data-db-0"].clone()
    };
    world.cluster.put(forged);
    assert_eq!(ask(&mut world, "another", "w-2", false), "granted");
    world.cluster.remove::<Claim>("default/forged");
    world.edit_terms("default/db", |terms| terms.ceiling = Ceiling::Disruptions(1));
    bind(&mut world, Binding::Bound);
    world.run_for(MINUTE);
    assert_eq!(answer(&world, "own"), "granted");
}

#[test]
fn an_override_passes_one_budget_and_its_failing_terminate_and_leaves_a_warning() {
    let mut world = guarded(1, Some(Hooks::v2("db")));
    world.hooks.statuses.extend([("db/ready".into(), 500), ("db/terminate".into(), 500)]);
    ask(&mut world, "d", "w-1", true);
    world.protect_group("w", 0, 0);
    world.cluster.edit("d", |it: &mut Disruption| {
        it.metadata.annotations =
            Some([(keys::OVERRIDE_BUDGETS.into(), " default/db, typo".into())].into())
    });
    world.run_for(MINUTE);
    assert!(
        answer(&world, "d").starts_with("pending: No more") && world.verdict().warnings.is_empty()
    );
    world.protect_group("w", 1, 0);
    world.run_for(MINUTE);
    assert!(
        answer(&world, "d") == "granted: Overridden"
            && world.verdict().warnings.contains("BudgetOverridden")
    );
    release(&mut world, "d");
    assert!(world.cluster.disruptions.is_empty());
}
