//! What AWS's own features add to a run: hooks, target groups, protection, and other rolls.

use std::{ops::Range, time::Duration};

use cyclops_api::atlassian::v1::CycleNodeRequestSpec;
use cyclops_plan::snapshot::CLOUD_LAG;

use super::{GROUP, SECOND_GROUP, TROUBLE};
use crate::{
    aws::{Image, Machine, TargetGroup},
    world::World,
};

/// The actions that the Go Cyclops's policy lacks, and a request can do without.
const OPTIONAL: [&str; 3] =
    ["DescribeTargetHealth", "DescribeInstanceRefreshes", "DescribeInstanceAttribute"];

/// It has a generator of its own, so that a seed's other choices do not depend on these.
pub(super) fn set_up(world: &mut World, seed: u64, is_benign: bool) {
    let rng = &mut fastrand::Rng::with_seed(seed.rotate_left(32) ^ 0xA55);
    add_target_groups(world, rng);
    if rng.u8(..8) == 0 {
        world.cloud.denied.extend(OPTIONAL);
    }
    for name in [GROUP, SECOND_GROUP] {
        let hook_time = (rng.u8(..5) == 0).then_some(Duration::from_mins(10));
        world.cloud.edit_group(name, |group| group.launch_hook_time = hook_time);
    }
    if seed.is_multiple_of(3) {
        world.cloud.shutdown_spread = Duration::from_secs(90);
    }
    if is_benign {
        return;
    }
    if rng.bool() {
        world.cloud.edit_group(GROUP, |group| group.suspended.clear());
    }
    let group = if rng.bool() && world.cloud.groups.contains_key(SECOND_GROUP) {
        SECOND_GROUP
    } else {
        GROUP
    };
    let mut some_time = |most: Duration| most.mul_f64(rng.f64());
    let (begins, lasts) = (some_time(TROUBLE / 2), some_time(TROUBLE * 6));
    match rng.usize(..24) {
        index @ 0..6 => {
            let process = ["Launch", "Terminate", "AddToLoadBalancer"][index / 2];
            let begins = if index % 2 == 0 { begins } else { Duration::ZERO };
            suspend(world, group, process, begins..begins + lasts);
        }
        6 => world.after(begins, move |world| {
            let refresh = |it: &Image| Image { version: 9, machine: Machine::Healthy, ..*it };
            world.cloud.edit_group(group, |group| group.refresh = Some(refresh(&group.image)));
            // AWS fails a refresh that gets nowhere.
            world.after(Duration::from_hours(1), move |world| {
                world.cloud.edit_group(group, |group| group.refresh = None)
            });
        }),
        7 => world.cloud.edit_instance(&format!("{GROUP}-1"), |instance| {
            instance.image.protection = Some("disableApiStop")
        }),
        8 => world.cloud.edit_group(group, |group| {
            let protection = Some("disableApiTermination");
            group.image = Image { machine: Machine::NeverReady, protection, ..group.image };
        }),
        9 => world.cloud.edit_group(group, |group| {
            (group.retains, group.hook_time) = (true, Duration::from_secs(15))
        }),
        10 => {
            world.cloud.warm_up(group);
            world.run_for(Duration::from_secs(30));
        }
        _ => {}
    }
}

/// Whether a group that evens out its zones can shrink by a given node is a matter of luck.
pub(super) fn allow_shrinking(world: &mut World, spec: &CycleNodeRequestSpec, groups: &[&str]) {
    let settings = &spec.cycle_settings;
    for name in groups.iter().filter(|_| settings.shrink || settings.surge_strategy.is_some()) {
        world.cloud.edit_group(name, |group| group.suspended.extend(["AZRebalance"]));
    }
}

fn add_target_groups(world: &mut World, rng: &mut fastrand::Rng) {
    let mut slow = |name, groups| TargetGroup {
        registration_time: Duration::from_secs(rng.u64(..50)),
        deregistration_time: Duration::from_secs(rng.u64(..100)),
        ..TargetGroup::new(name, groups)
    };
    let (shared, managed) = (slow("shared", &[GROUP, SECOND_GROUP]), slow("web", &[]));
    if rng.u8(..6) == 0 {
        world.cloud.add_target_group(shared);
    }
    if rng.u8(..6) == 0 {
        world.expose(managed, false);
    }
    // No read may lag to before they were there.
    if !world.cloud.target_groups.is_empty() {
        world.run_for(CLOUD_LAG);
    }
}

fn suspend(world: &mut World, group: &'static str, process: &'static str, during: Range<Duration>) {
    world.after(during.start, move |world| {
        world.cloud.edit_group(group, |group| group.suspended.extend([process]))
    });
    world.after(during.end, move |world| {
        world.cloud.edit_group(group, |group| group.suspended.retain(|it| *it != process))
    });
}
