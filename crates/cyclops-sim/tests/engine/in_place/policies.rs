//! The policies and the steering of replacements hold in place too.

use cyclops_api::atlassian::v1::{Canary, Schedule, Window};

use super::*;

#[test]
fn a_window_opens_for_a_canary_which_soaks_before_the_others_go() {
    let (mut world, mut spec) = (served(3), World::spec_in_place("w", 2));
    let window = Window::default().with_start("02:00").with_end("05:00");
    spec.cycle_settings.schedule =
        Some(Schedule::default().with_time_zone("UTC").with_windows([window]));
    spec.cycle_settings.canary = Some(Canary::default().with_nodes(1u32).with_soak(30 * MINUTE));
    world.begin(spec);
    world.holds(&WaitReason::Schedule, "opens at 2030-01-01T02:00:00Z");
    world.run_for(110 * MINUTE);
    assert!(world.maintenance.acts.is_empty());
    world.run_for(35 * MINUTE);
    assert!(rebooted(&world).len() == 1 && cordoned(&world).is_empty());
    world.succeeds();
}

#[test]
fn the_nodes_that_are_away_share_a_zone_and_keep_within_the_operators_cap() {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let (mut world, mut spec) = (metal(9, []), World::spec_in_place("w", 9));
    spec.cycle_settings.topology_key = Some(ZONE.into());
    world.cap_operator(2);
    world.begin(spec);
    assert!(world.run_until(10 * MINUTE, |world| cordoned(world).len() == 2));
    assert!(!world.run_until(60 * MINUTE, |world| {
        let zones: Vec<_> =
            cordoned(world).iter().map(|it| world.cluster.nodes[*it].labels.get(ZONE)).collect();
        zones.len() > 2 || zones.first() != zones.last()
    }));
    world.succeeds();
}

#[test]
fn a_pause_lets_a_node_that_has_had_its_work_finish_and_starts_no_other() {
    let mut world = served(2);
    world.begin(one_by_one());
    world.reach("w-1", &Step::Working);
    world.steer("r", |it| it.paused = true);
    world.run_for(60 * MINUTE);
    assert!(rebooted(&world) == ["w-1"] && cordoned(&world).is_empty());
    world.steer("r", |it| it.paused = false);
    world.succeeds();
}

#[test]
fn a_cancellation_before_the_work_uncordons_the_node() {
    let mut world = metal(2, [App { stop_time: MINUTE, ..App::deployment("web", 2) }]);
    world.begin(one_by_one());
    world.reach("w-1", &Step::Draining);
    world.steer("r", |it| it.cancelled = true);
    world.fails(&["cancelled"]);
    assert!(world.maintenance.acts.is_empty() && cordoned(&world).is_empty());
}
