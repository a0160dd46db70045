//! Maintenance in place.

mod availability;
mod judge;
mod policies;
mod rebooting;
mod stranding;

use cyclops_api::atlassian::v1::InPlace;
use cyclops_sim::judge::Act;

use crate::support::*;

/// Nodes `w-1` and so on, on which Jobs may run.
fn metal(size: u32, apps: impl IntoIterator<Item = App>) -> World {
    let mut world = world(group(size), apps);
    world.allow_maintenance();
    world
}

/// A Deployment with a budget of one, and a DaemonSet.
fn served(size: u32) -> World {
    metal(size, [App::deployment("web", 3).with_budget(1), App::daemon_set("agent")])
}

fn one_by_one() -> CycleNodeRequestSpec {
    World::spec_in_place("w", 1)
}

fn one_by_one_with(edit: impl FnOnce(&mut InPlace)) -> CycleNodeRequestSpec {
    let mut spec = one_by_one();
    edit(spec.cycle_settings.in_place.as_mut().unwrap());
    spec
}

fn rebooted(world: &World) -> Vec<&str> {
    world.maintenance.nodes_with(Act::Reboot)
}

fn cordoned(world: &World) -> Vec<&str> {
    world.cluster.nodes.values().filter(|it| it.unschedulable).map(|it| &*it.meta.name).collect()
}

fn label(world: &mut World, node: &str, key: &str, value: &str) {
    world.meddle_with(node, &json!({ "metadata": { "labels": { key: value } } }));
}
