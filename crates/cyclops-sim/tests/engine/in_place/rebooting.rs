//! Each node is rebooted once, and is back in service only when it has been proven.

use cyclops_api::atlassian::v1::NodeVersions;
use cyclops_plan::model::Node;
use cyclops_sim::world::{Endpoints, RebootPod};

use super::*;

#[test]
fn nodes_with_no_provider_id_are_patched_rebooted_and_left_with_nothing_but_their_stamp() {
    let mut world = served(3);
    for node in ["w-1", "w-2", "w-3"] {
        world.meddle_with(node, &json!({ "spec": { "providerID": null } }));
    }
    let before = world.cluster.nodes.clone();
    world.begin(one_by_one_with(|it| {
        it.expect = Some(NodeVersions::default().with_kernel_version("6.2"))
    }));
    world.succeeds();
    let each = ["w-1", "w-2", "w-3"]
        .map(|node| [Act::Work, Act::Reboot].map(|act| (node.to_owned(), act)));
    assert_eq!(world.maintenance.acts, each.concat());
    assert!(world.cloud.calls.is_empty() && world.cluster.jobs.is_empty());
    for (name, node) in &world.cluster.nodes {
        let Node { marks, conditions, taints, labels, .. } = &before[name];
        assert_eq!(
            (&node.marks, &node.conditions, &node.taints, &node.labels),
            (marks, conditions, taints, labels)
        );
        assert!(!node.unschedulable && node.system.stamp.is_some());
    }
}

#[test]
fn either_job_may_be_absent() {
    for (work, reboot, act) in
        [(Some("work"), None, Act::Work), (None, Some("reboot"), Act::Reboot)]
    {
        let mut world = served(2);
        world.begin(one_by_one_with(|it| {
            (it.work, it.reboot) = (work.map(Into::into), reboot.map(Into::into))
        }));
        world.succeeds();
        assert_eq!(world.maintenance.acts, [("w-1".into(), act), ("w-2".into(), act)]);
    }
}

#[test]
fn a_node_is_rebooted_once_with_a_crash_at_any_action_and_whatever_becomes_of_the_jobs_pod() {
    for (template, pod) in [
        ("reboot", RebootPod::Succeeds),
        ("reboot", RebootPod::Fails),
        ("reboot", RebootPod::RunsAgain),
        ("bmc", RebootPod::Succeeds),
    ] {
        with_a_crash_at_every_action(
            || {
                let mut world = served(2);
                world.protect("web", 1, None);
                world.maintenance.reboot_pod = pod;
                world
            },
            |world| {
                world.begin(one_by_one_with(|it| it.reboot = Some(template.into())));
                world.succeeds();
                world.run_for(10 * MINUTE);
                assert_eq!(rebooted(world), ["w-1", "w-2"]);
                assert_eq!(world.maintenance.nodes_with(Act::Work), ["w-1", "w-2"]);
                assert!(cordoned(world).is_empty() && world.cluster.jobs.is_empty());
            },
        );
    }
}

#[test]
fn a_reboot_that_comes_long_after_its_job_has_succeeded_finds_the_node_still_cordoned() {
    let mut world = served(2);
    world.maintenance.reboot_delay = 5 * MINUTE;
    world.begin(one_by_one());
    world.waits("w-1", &WaitReason::Reboot, &["no new boot ID", "has succeeded"]);
    world.run_for(4 * MINUTE);
    assert_eq!(cordoned(&world), ["w-1"]);
    world.succeeds();
}

#[test]
fn the_next_node_waits_although_the_last_one_and_its_daemon_say_ready_all_through_the_reboot() {
    let slow = App { start_time: MINUTE, ..App::daemon_set("agent") };
    let mut world = metal(2, [slow]);
    world.run_for(MINUTE);
    world.begin(one_by_one());
    world.reach("w-1", &Step::Verifying);
    assert!(world.cluster.nodes["w-1"].ready && world.cluster.pods_on("w-1").any(|it| it.ready));
    world.waits("w-1", &WaitReason::Proof, &["DaemonSet default/agent Ready since its boot"]);
    assert_eq!(cordoned(&world), ["w-1"]);
    world.succeeds();
}

#[test]
fn a_persons_cordon_stays() {
    let mut world = served(3);
    world.cordon("w-2", true);
    world.begin(one_by_one());
    world.succeeds();
    assert_eq!((rebooted(&world).len(), cordoned(&world)), (3, vec!["w-2"]));
}

#[test]
fn no_job_starts_while_a_volume_is_attached() {
    let db =
        App { detach_time: MINUTE, ..App::stateful_set("db", 1, Some(Storage::Zonal)).on("w-1") };
    let mut world = metal(1, [db]);
    world.begin(one_by_one());
    world.waits("w-1", &WaitReason::VolumeDetachment, &[]);
    assert!(world.run_until(10 * MINUTE, |world| !world.maintenance.acts.is_empty()));
    assert!(world.cluster.attachments.is_empty());
    world.succeeds();
}

#[test]
fn a_boot_that_outlasts_the_default_tolerations_does_not_hang_the_request() {
    let mut world = served(2);
    (world.maintenance.boot_time, world.maintenance.reboot_pod) =
        (8 * MINUTE, RebootPod::RunsAgain);
    world.begin(one_by_one());
    world.succeeds();
    assert_eq!(rebooted(&world), ["w-1", "w-2"]);
}

#[test]
fn a_reboot_job_that_is_cleaned_away_is_not_made_again() {
    let mut world = served(2);
    world.begin(one_by_one());
    assert!(world.run_until(10 * MINUTE, |world| !rebooted(world).is_empty()));
    for job in world.cluster.jobs.keys().cloned().collect::<Vec<_>>() {
        world.delete_job(&job);
    }
    world.stop_operator();
    world.start_operator();
    world.waits("w-1", &WaitReason::Reboot, &["its Job has been deleted"]);
    world.succeeds();
    assert_eq!(rebooted(&world), ["w-1", "w-2"]);
}

#[test]
fn the_operators_own_node_goes_last_and_once_though_its_reboot_ends_the_operator() {
    let mut world = served(3);
    (world.settings.own_node, world.maintenance.operator_on) =
        (Some("w-1".into()), Some("w-1".into()));
    world.maintenance.api_server_on = Some("w-2".into());
    world.begin(World::spec_in_place("w", 3));
    world.succeeds();
    world.run_for(60 * MINUTE);
    assert_eq!((rebooted(&world).len(), rebooted(&world)[2]), (3, "w-1"));
}

#[test]
fn the_requests_checks_are_part_of_the_proof() {
    let mut world = served(2);
    world.begin(Endpoints::checked(one_by_one(), MINUTE));
    world.reach("w-1", &Step::Rebooting);
    world.endpoints.statuses.insert("w-1/healthy".into(), 503);
    world.fails(&["w-1"]);
    assert_eq!((rebooted(&world), cordoned(&world)), (vec!["w-1"], vec!["w-1"]));
}

#[test]
fn every_kind_of_cycle_publishes_the_nodes_conditions_and_takes_them_away() {
    for (spec, last) in [(one_by_one(), Step::Working), (World::spec("w", 1), Step::Terminating)] {
        let mut world = metal(2, [App { stop_time: MINUTE, ..App::deployment("web", 2) }]);
        let types = |world: &World, node: &str| {
            let all = world.cluster.whole_nodes[node]
                .status
                .iter()
                .flat_map(|it| it.conditions.iter().flatten());
            let mut types: Vec<_> =
                all.map(|it| it.type_.clone()).filter(|it| it != "Ready").collect();
            types.sort();
            types
        };
        world.cloud.shutdown_time = MINUTE;
        world.begin(spec.with_node_names(["w-1", "w-2"]));
        world.reach("w-1", &Step::Draining);
        world.run_for(MINUTE / 4);
        assert_eq!(types(&world, "w-1"), ["DrainInProgress", "MaintenancePlanned"]);
        assert_eq!(types(&world, "w-2"), ["MaintenancePlanned"]);
        world.reach("w-1", &last);
        world.run_for(MINUTE / 6);
        assert_eq!(types(&world, "w-1"), ["Drained", "MaintenanceInProgress"]);
        world.steer("r", |it| it.skipped.push("w-2".into()));
        world.succeeds();
        world.run_for(MINUTE);
        assert!(world.cluster.nodes.keys().all(|node| types(&world, node).is_empty()));
    }
}
