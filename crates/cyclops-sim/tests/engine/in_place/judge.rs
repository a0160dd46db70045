//! The judge catches an engine that maintains nodes badly.

use cyclops_plan::{model::Node, snapshot::Observation};
use cyclops_sim::judge::{Fact, Promise};

use super::*;

#[track_caller]
fn assert_breach(mut world: World, part: &str) {
    world.run_for(30 * MINUTE);
    let breaches = &world.verdict().breaches;
    assert!(breaches.iter().any(|it| it.detail.contains(part)), "{part}: {breaches:?}");
}

fn seen_node(observation: &mut Observation) -> Option<&mut Node> {
    let Observation::Node(change) = observation else { return None };
    change.record_mut()
}

#[test]
fn a_second_reboot_and_one_out_of_turn_are_caught() {
    for (node, part) in
        [("w-1", "had a second Reboot"), ("w-2", "while it was not being maintained")]
    {
        let mut world = served(2);
        world.begin(one_by_one());
        world.reach("w-1", &Step::Verifying);
        world.cluster.facts.push(Fact::Maintained { node: node.into(), act: Act::Reboot });
        assert_breach(world, part);
    }
}

#[test]
fn a_job_on_a_node_that_has_pods_is_caught() {
    let mut world = served(2);
    world.sabotage = Some(Promise::NoPodHarmed);
    world.begin(one_by_one());
    assert_breach(world, "had its Work with default/web");
}

#[test]
fn taking_a_node_while_another_is_down_is_caught() {
    let mut world = served(3);
    world.silence("w-3");
    world.run_for(MINUTE);
    world.illusion = Some(|it| seen_node(it).into_iter().for_each(|node| node.ready = true));
    world.begin(one_by_one());
    assert_breach(world, "2 nodes are away, and 1 may be");
}

#[test]
fn an_uncordon_before_the_reboot_is_caught() {
    let mut world = metal(1, []);
    world.maintenance.reboot_delay = 5 * MINUTE;
    world.begin(one_by_one());
    world.waits("w-1", &WaitReason::Reboot, &["has succeeded"]);
    world.illusion = Some(|it| {
        if let Some(node) = seen_node(it) {
            node.system.boot_id = "imagined".into();
        }
    });
    label(&mut world, "w-1", "touched", "");
    assert_breach(world, "uncordoned before it was back");
}

#[test]
fn more_nodes_than_the_request_allows_are_caught() {
    let mut world = served(3);
    world.sabotage = Some(Promise::WithinConcurrency);
    world.begin(one_by_one());
    assert_breach(world, "nodes are away");
}
