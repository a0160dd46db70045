//! HTTP checks.

use cyclops_api::atlassian::v1::TlsConfig;
use cyclops_sim::{
    aws::Image,
    world::{Crash, Endpoints},
};

use crate::support::*;

fn checked(concurrency: i64) -> CycleNodeRequestSpec {
    Endpoints::checked(World::spec("w", concurrency), 20 * MINUTE)
}

fn busy(size: u32, statuses: &[(&str, u16)]) -> World {
    let mut world = world(group(size), [App::deployment("web", size * 2)]);
    world
        .endpoints
        .statuses
        .extend(statuses.iter().map(|(call, status)| ((*call).to_owned(), *status)));
    world
}

fn count(world: &World, call: &str) -> usize {
    world.endpoints.passed.iter().filter(|passed| *passed == call).count()
}

#[test]
fn the_checks_run_once_each_in_their_order_and_are_recorded_as_in_the_go_cyclops() {
    let mut world = busy(1, &[]);
    world.begin(checked(1));
    world.succeeds();
    assert_eq!(world.endpoints.passed, ["w-1/healthy", "w-2/healthy", "w-1/stop", "w-1/idle"]);
    let key =
        |node| format!("{}/{node}", world.cloud.instances[&world.instance_of(node)].provider_id());
    assert_eq!(world.status().health_checks[&key("w-2")].checks, [true]);
    assert!(world.status().pre_termination_checks[&key("w-1")].checks[0].check);
}

#[test]
fn an_old_node_that_keeps_failing_its_check_fails_the_request_with_nothing_touched() {
    let mut world = busy(2, &[("w-2/healthy", 500)]);
    world.begin(checked(1));
    world.fails(&["healthChecks[0] of w-2", "status 500"]);
    assert_eq!(world.cloud.instances.len(), 2);
}

#[test]
fn the_first_checks_bear_with_a_hiccup_pass_over_broken_nodes_and_can_be_skipped() {
    let mut hiccup = busy(1, &[("w-1/healthy", 500)]);
    hiccup.after(MINUTE / 2, |world| world.endpoints.statuses.clear());
    let mut broken = busy(2, &[("w-1/healthy", 500)]);
    broken.silence("w-1");
    for (mut world, skips) in [Box::new(hiccup), Box::new(broken)]
        .map(|world| (world, false))
        .into_iter()
        .chain([(Box::new(busy(1, &[("w-1/healthy", 500)])), true)])
    {
        world.begin(checked(1).with_skip_initial_health_checks(skips));
        world.succeeds();
    }
}

#[test]
fn a_replacement_that_never_passes_is_rolled_back_and_no_more_start() {
    let mut world = busy(2, &[("w-3/healthy", 503)]);
    world.begin(checked(1));
    world.waits("w-1", &WaitReason::Check, &["healthChecks[0] of w-3", "503"]);
    world.fails(&["after 20m0s"]);
    assert_eq!((world.members(), count(&world, "w-1/stop")), (vec!["w-1".into(), "w-2".into()], 0));
}

#[test]
fn a_node_that_winds_down_slowly_holds_up_no_other_and_loses_none_of_its_time_to_drain() {
    let mut world = busy(3, &[("w-1/idle", 503)]);
    world.begin(checked(2));
    world.run_for(world.settings.default_cycling_timeout + MINUTE);
    assert_eq!(world.terminated(), ["w-2", "w-3"]);
    world.endpoints.statuses.clear();
    world.succeeds();
    assert_eq!(count(&world, "w-1/stop"), 1);
}

#[test]
fn a_trigger_that_is_answered_with_an_error_is_not_repeated() {
    let mut world = busy(1, &[("w-1/stop", 500)]);
    world.begin(checked(1));
    world.reach("w-1", &Step::Cordoning);
    world.after(Duration::from_secs(2), |world| world.endpoints.statuses.clear());
    world.fails(&["preTerminationChecks[0].triggerEndpoint of w-1", "status 500"]);
    assert_eq!(count(&world, "w-1/stop"), 0);
}

#[test]
fn a_broken_node_that_cannot_answer_its_trigger_stops_no_other() {
    let mut world = busy(2, &[("w-1/stop", 500)]);
    world.silence("w-1");
    world.begin(checked(1));
    world.fails(&["w-1: the node is not Ready", "triggerEndpoint"]);
    assert!(world.terminated().contains(&"w-2".to_owned()));
}

#[test]
fn a_crash_at_any_point_repeats_a_trigger_at_most_once_and_never_loses_it() {
    let run = |crash| {
        let mut world = busy(1, &[]);
        world.faults.crash = crash;
        world.begin(checked(1));
        world.succeeds();
        (world.actions, count(&world, "w-1/stop"))
    };
    let crashes =
        (1..=run(None).0).flat_map(|action| [Crash::Before(action), Crash::After(action)]);
    let triggers: Vec<_> = crashes.map(|crash| run(Some(crash)).1).collect();
    assert!(triggers.iter().all(|sent| (1..=2).contains(sent)), "{triggers:?}");
    // Only between the trigger and the write that follows it.
    assert_eq!(triggers.iter().filter(|sent| **sent == 2).count(), 2, "{triggers:?}");
}

#[test]
fn checks_can_be_added_or_skipped_in_flight() {
    let mut world = busy(2, &[("w-2/idle", 503)]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Proving);
    world.edit_request("r", |spec| *spec = checked(1));
    world.waits("w-2", &WaitReason::Check, &["preTerminationChecks[0].healthCheck"]);
    world.edit_request("r", |spec| spec.skip_pre_termination_checks = true);
    world.succeeds();
    assert_eq!(world.endpoints.passed, ["w-4/healthy", "w-2/stop"]);
}

#[test]
fn every_new_node_of_a_weighted_group_is_checked() {
    let heavy = Group { image: Image { weight: 2, ..group(2).image }, ..group(2) };
    let mut world = world(heavy, [App::deployment("web", 2)]);
    world.cloud.edit_group("w", |group| group.image.weight = 1);
    world.endpoints.statuses.insert("w-3/healthy".into(), 503);
    world.begin(checked(1));
    world.waits("w-1", &WaitReason::Check, &["w-3"]);
    world.endpoints.statuses.clear();
    world.succeeds();
}

#[test]
fn a_mistyped_variable_fails_the_request_before_anything_is_touched() {
    let (mut world, mut spec) = (busy(1, &[]), checked(1));
    spec.pre_termination_checks[0].tls = Some(TlsConfig::default().with_root_ca("AGENT_AC"));
    world.begin(spec);
    world.fails(&[
        "preTerminationChecks[0].triggerEndpoint",
        "no environment variable \"AGENT_AC\"",
    ]);
    assert_eq!(world.cloud.instances.len(), 1);
}
