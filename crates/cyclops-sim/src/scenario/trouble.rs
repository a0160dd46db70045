//! Faults of calls, misfortunes that last, and what other actors do in flight.

use std::time::Duration;

use cyclops_api::atlassian::v1::CycleNodeRequestSpec;
use cyclops_plan::model::Cycle;
use serde_json::json;

use super::{FIRST, GROUP, SECOND_GROUP, TROUBLE, some_node};
use crate::{
    aws::{Actor, Call, Group, Machine},
    world::{App, Faults, Storage, World},
};

pub(super) fn set_up(world: &mut World, spec: &CycleNodeRequestSpec) {
    for _ in 0..world.rng.u8(..2) {
        misfortune(world);
    }
    for _ in 0..world.rng.u8(..4) {
        let (delay, spec) = (world.some_time(Duration::ZERO..=TROUBLE / 2), spec.clone());
        world.after(delay, move |world| meddle(world, spec));
    }
}

fn some_group(world: &mut World) -> &'static str {
    if world.cloud.groups.contains_key(SECOND_GROUP) && world.rng.bool() {
        SECOND_GROUP
    } else {
        GROUP
    }
}

fn add_foreign_node(world: &mut World, group: &str) {
    let ids = ["gce://project/zone/vm", "aws:///us-east-1a/i-0fffffffffffffff0"];
    if !world.cluster.nodes.contains_key("foreign") {
        let id = ids[world.rng.usize(..2)];
        world.add_foreign_node("foreign", id, group);
        let is_ready = world.chance(0.3);
        world.set_ready("foreign", is_ready);
    }
}

pub(super) fn unreliable_calls(world: &mut World) {
    let mut sometimes = |most: f64| if world.rng.bool() { most * world.rng.f64() } else { 0.0 };
    let faults = Faults {
        crash_share: sometimes(0.02),
        crash: None,
        outage: None,
        error_share: sometimes(0.15),
        lost_reply_share: sometimes(0.15),
        conflict_share: sometimes(0.2),
        watch_lag: Duration::from_secs_f64(sometimes(8.0)),
        cloud_lag: Duration::from_secs_f64(sometimes(4.0)),
        budget_lag: Duration::from_secs_f64(sometimes(5.0)),
        blank_share: sometimes(0.2),
    };
    (world.cloud.throttled_share, world.faults) = (sometimes(0.4), faults);
    let restart = world.some_time(Duration::ZERO..=TROUBLE);
    world.after(restart, World::restart_watches);
    if world.chance(0.1) {
        // The trouble may outlast a limit.
        let [from, lasts] =
            [TROUBLE / 2, TROUBLE * 2].map(|most| world.some_time(Duration::ZERO..=most));
        world.after(from, move |world| world.cut_off_operator(lasts));
    }
    world.after(TROUBLE, |world| {
        (world.faults, world.cloud.throttled_share) = (Faults::default(), 0.0)
    });
}

/// Something that is wrong from the start, and stays so.
fn misfortune(world: &mut World) {
    let (node, group) = (some_node(world), some_group(world));
    match world.rng.u8(..12) {
        0 => world.cloud.release_image(group, Machine::NeverJoins),
        1 => world.cloud.release_image(group, Machine::NeverReady),
        2 => world.cloud.edit_group(group, |group| group.can_launch = false),
        3 => {
            world.cloud.release_image(group, Machine::NeverJoins);
            world.cloud.deleted_images.insert(1);
        }
        4 => {
            world.cloud.release_image(group, Machine::NeverReady);
            world.cloud.denied.insert("UpdateAutoScalingGroup");
        }
        5 => world.deploy([App::deployment("stubborn", 1).with_budget(0).on(&node)]),
        6 => world
            .deploy([App { works_up_to_image: 1, ..App::deployment("fragile", 2).with_budget(1) }]),
        7 => world
            .deploy([App { works_up_to_image: 0, ..App::deployment("broken", 2).with_budget(1) }]),
        8 => {
            let may_lose_data = world.rng.bool();
            world.deploy([App {
                may_lose_data,
                ..App::stateful_set("cache", 1, Some(Storage::Local))
            }]);
        }
        9 => world.cloud.edit_group(group, |group| group.zones = vec!["elsewhere".into()]),
        10 => add_foreign_node(world, group),
        _ => world.silence(&node),
    }
}

/// Something that another actor does in flight.
fn meddle(world: &mut World, spec: CycleNodeRequestSpec) {
    let (node, group) = (some_node(world), some_group(world));
    let Group { size, min_size, max_size, .. } = world.cloud.groups[group];
    let instance = world.rng.choice(world.cloud.instances.keys()).cloned().unwrap_or_default();
    match world.rng.u8(..16) {
        15 => add_foreign_node(world, group),
        13 | 14 => {
            world.cut_power(&node);
            if world.rng.bool() {
                let downtime = world.some_time(Duration::ZERO..=TROUBLE * 4);
                world.after(downtime, move |world| world.power_on(&node));
            }
        }
        12 if !world.cluster.requests.contains_key("malformed") => {
            world.submit("malformed", World::spec("", 1))
        }
        0 | 1 => world.cloud.terminate(&instance, Actor::Other),
        2 => world.cloud.resize(group, (size + 1).min(max_size), max_size, Actor::Other),
        // As the cluster autoscaler shrinks a group: by an instance of its own choice.
        3 if size > min_size
            && world.cluster.nodes.get(&node).is_some_and(|node| !node.scale_down_disabled) =>
        {
            let instance = world
                .cloud
                .instance(&world.cluster.nodes[&node].provider_id)
                .map(|instance| instance.id.clone());
            let call =
                Call::TerminateInGroup { instance: instance.unwrap_or_default(), decrement: true };
            world.cloud.apply(&call, Actor::Other).ok();
        }
        4 => {
            let cordons = world.rng.bool();
            world.meddle_with(&node, &json!({ "spec": { "unschedulable": cordons } }));
        }
        5 => world.delete_node(&node),
        6 | 7 => world.delete_request(FIRST),
        8 if !world.cluster.requests.contains_key("second") => world.submit("second", spec),
        9 => world.edit_request(FIRST, |spec| spec.node_names = vec![node.to_string()]),
        10 => {
            let concurrency = world.rng.i64(1..=4);
            world.edit_request(FIRST, |spec| spec.cycle_settings.concurrency = Some(concurrency));
        }
        _ => {
            let name = world.rng.choice(world.cluster.cycles.keys()).cloned().unwrap_or_default();
            world.cluster.edit(&name, |cycle: &mut Cycle| cycle.deleting = true);
        }
    }
}
