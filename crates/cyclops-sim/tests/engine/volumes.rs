//! Workloads whose data ties them down.

use cyclops_plan::model::Claim;

use crate::support::*;

fn database(storage: Storage) -> App {
    App::stateful_set("db", 1, Some(storage)).on("w-1")
}

#[test]
fn volumes_detach_before_termination_or_their_limit_passes_with_a_warning() {
    for (detach_time, is_late) in [(MINUTE, false), (60 * MINUTE, true)] {
        let mut world = world(group(1), [App { detach_time, ..database(Storage::Zonal) }]);
        world.begin(World::spec("w", 1));
        world.waits("w-1", &WaitReason::VolumeDetachment, &["pv-db-0"]);
        assert!(world.run_until(3 * MINUTE, |world| !world.terminated().is_empty()));
        assert_eq!(
            world.cluster.attachments.values().any(|attachment| &*attachment.node == "w-1"),
            is_late
        );
        world.succeeds();
        assert_eq!(world.verdict().warnings.contains("VolumesStillAttached"), is_late);
    }
}

#[test]
fn the_volume_of_a_pod_that_stays_is_not_waited_for() {
    let mut world =
        world(group(1), [App { storage: Some(Storage::Zonal), ..App::daemon_set("agent") }]);
    world.begin(World::spec("w", 1));
    world.succeeds();
    assert!(world.verdict().warnings.is_empty());
}

#[test]
fn a_node_fails_after_three_replacements_in_the_wrong_zone() {
    let mut world = world(group(2), [database(Storage::Zonal)]);
    world.cloud.edit_group("w", |group| drop(group.zones.remove(0)));
    world.begin(World::spec("w", 1));
    world.fails(&["w-1: no other node in zone us-east-1a has room for pod default/db-0"]);
    assert_eq!(
        (world.terminated(), world.verdict().evictions),
        (["w-3", "w-4", "w-5", "w-2"].map(String::from).into(), 0)
    );
}

#[test]
fn a_second_try_may_bring_a_replacement_in_the_right_zone() {
    let mut world = world(group(1), [database(Storage::Zonal)]);
    let zones = world.cloud.groups["w"].zones.clone();
    world.cloud.edit_group("w", |group| drop(group.zones.remove(0)));
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::RollingBack);
    world.cloud.edit_group("w", |group| group.zones = zones);
    world.succeeds();
    assert_eq!(world.terminated(), ["w-2", "w-1"]);
}

#[test]
fn a_full_node_in_the_zone_is_no_room() {
    let heavy = |app: App| app.asking(40, json!({}));
    let mut world = world(
        Group { zones: vec!["a".into()], ..group(2) },
        [heavy(database(Storage::Zonal)), heavy(App::deployment("other", 1).on("w-2"))],
    );
    world.cloud.edit_group("w", |group| group.zones = vec!["b".into()]);
    world.begin(World::spec("w", 1).with_node_names(["w-1"]));
    world.fails(&["no other node in zone a has room"]);
}

#[test]
fn a_local_volume_holds_its_node_even_with_no_pod_on_it() {
    let mut world = world(group(2), [database(Storage::Local)]);
    world.apps[0].replicas = 0;
    let uid = world.cluster.pods_of("db").next().unwrap().meta.uid.text();
    world.delete_pod(&uid);
    world.begin(World::spec("w", 2));
    world.waits("w-1", &WaitReason::LocalVolume, &["default/data-db-0", "allow-loss"]);
    world.fails(&["w-1", "default/data-db-0"]);
    assert_eq!(
        (world.terminated(), world.cluster.claims.len(), world.cloud.instances.len()),
        (vec!["w-2".to_owned()], 1, 3)
    );
}

#[test]
fn once_its_loss_is_allowed_a_local_claim_is_deleted_after_termination_and_rebuilt() {
    let consents: [fn(&mut World); 2] = [
        |world| {
            drop(
                world
                    .cluster
                    .edit("default/data-db-0", |claim: &mut Claim| claim.may_be_lost = true),
            )
        },
        |world| world.edit_request("r", |spec| spec.cycle_settings.allow_local_volume_loss = true),
    ];
    for consent in consents {
        let mut world = world(group(1), [database(Storage::Local)]);
        let old = world.cluster.claims["default/data-db-0"].meta.uid.clone();
        world.begin(World::spec("w", 1));
        world.waits("w-1", &WaitReason::LocalVolume, &[]);
        consent(&mut world);
        assert!(world.run_until(5 * MINUTE, |world| {
            !world.cluster.claims.values().any(|claim| claim.meta.uid == old)
        }));
        assert!(!world.cluster.nodes.contains_key("w-1"));
        world.succeeds();
        assert!(
            world.cluster.pods_of("db").all(|pod| pod.ready)
                && world.verdict().warnings.contains("LocalVolumeLost")
        );
    }
}

#[test]
fn deleting_its_node_is_no_consent_to_lose_a_local_volume() {
    let mut world = world(group(1), [database(Storage::Local)]);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::LocalVolume, &[]);
    world.delete_node("w-1");
    world.fails(&["default/data-db-0"]);
    assert!(world.terminated().is_empty());
}

#[test]
fn a_rollback_keeps_a_replacement_that_has_gained_a_local_volume() {
    let mut world = world(group(1), [App::deployment("stubborn", 1).with_budget(0)]);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::DisruptionBudget, &[]);
    world.deploy([App { may_lose_data: true, ..database(Storage::Local) }]);
    world.fails(&["the replacement could not be drained"]);
    assert!(world.terminated().is_empty());
}

#[test]
fn two_pods_are_not_promised_the_same_room_nor_one_a_node_with_its_sibling() {
    let in_one_zone = |size| Group { zones: vec!["a".into()], ..group(size) };
    let heavy =
        |name| App::stateful_set(name, 1, Some(Storage::Zonal)).on("w-1").asking(40, json!({}));
    let spread =
        App::stateful_set("db", 2, Some(Storage::Zonal)).asking(1, json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [among("db")] } } }));
    for apps in [vec![heavy("one"), heavy("two")], vec![spread]] {
        let mut world = world(in_one_zone(2), apps);
        world.cloud.edit_group("w", |group| group.zones = vec!["b".into()]);
        world.begin(World::spec("w", 1).with_node_names(["w-1"]));
        world.fails(&["no other node in zone a has room"]);
        assert_eq!(world.verdict().evictions, 0);
    }
}
