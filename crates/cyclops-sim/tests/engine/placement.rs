//! No pod is evicted that has nowhere to go.

use cyclops_api::atlassian::v1::FailureReason;
use cyclops_plan::{
    model::{Pod, TEMPLATE_HASH},
    snapshot::Observation,
};

use crate::support::*;

/// Two replicas that only `w-1` can take, by a label that somebody has set on it.
fn world_with_hand_set_label(size: u32) -> World {
    let mut world = world(Group { zones: vec!["a".into()], ..group(size) }, []);
    world.meddle_with("w-1", &json!({ "metadata": { "labels": { "disk": "fast" } } }));
    world.deploy([
        App::deployment("picky", 2).asking(1, json!({ "nodeSelector": { "disk": "fast" } }))
    ]);
    world
}

fn was_cordoned(world: &World, node: &str) -> bool {
    let timeline = &world.cluster.cycles[&*format!("r-{node}")].status.timeline;
    timeline.iter().any(|it| matches!(it.step, Step::Waiting | Step::Cordoning))
}

#[test]
fn a_node_whose_pods_have_nowhere_to_go_goes_last_and_is_never_cordoned() {
    let ways: [fn(&mut CycleSettings); 4] = [
        |_| {},
        |settings| settings.surge_strategy = Some(SurgeStrategy::Resize),
        |settings| settings.max_unavailable = Some(1),
        |settings| (settings.method, settings.wait_before_surge) = (CycleMethod::Wait, true),
    ];
    for way in ways {
        let mut world = world_with_hand_set_label(3);
        world.begin(spec(1, way));
        world.waits("w-1", &WaitReason::Unschedulable, &["default/picky-", "nodeSelector"]);
        assert_eq!(world.terminated(), ["w-2", "w-3"]);
        world.fails(&["w-1: the node could not be cordoned within 4m", "default/picky-"]);
        assert_eq!((world.verdict().evictions, was_cordoned(&world, "w-1")), (0, false));
    }
}

#[test]
fn the_node_goes_on_when_room_comes() {
    let mut world = world_with_hand_set_label(1);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::Unschedulable, &[]);
    world.meddle_with("w-2", &json!({ "metadata": { "labels": { "disk": "fast" } } }));
    world.succeeds();
}

#[test]
fn with_leave_a_pod_is_evicted_but_its_old_instance_is_kept_until_it_has_a_node() {
    let mut world = world_with_hand_set_label(1);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::Unschedulable, &[]);
    world.edit_request("r", |spec| spec.cycle_settings.allow_unschedulable = true);
    world.waits("w-1", &WaitReason::Unschedulable, &["the scheduler says: 0 nodes are available"]);
    world.run_for(3 * MINUTE);
    assert_eq!((world.verdict().evictions, world.terminated().len()), (2, 0));
    world.meddle_with("w-2", &json!({ "metadata": { "labels": { "disk": "fast" } } }));
    world.succeeds();
}

#[test]
fn a_pod_that_belongs_to_its_node_holds_nothing() {
    let pinned = App::deployment("crash-collector", 1)
        .asking(1, json!({ "nodeSelector": { "kubernetes.io/hostname": "w-1" } }))
        .with_pods(|pod| pod.may_be_unschedulable = true);
    let mut world = world(group(1), [pinned]);
    world.begin(World::spec("w", 1));
    world.succeeds();
}

#[test]
fn the_scheduler_overrules_the_model_and_the_pod_gets_its_node_back() {
    for app in [App::deployment("odd", 1), App::stateful_set("odd", 1, None)] {
        let app =
            App { confined_to: Some("w-1".into()), reaction_time: Duration::from_secs(3), ..app };
        let mut world = world(group(2), [app]);
        world.begin(World::spec("w", 1).with_node_names(["w-1", "w-2"]));
        world.waits("w-1", &WaitReason::Unschedulable, &["default/odd-", "the scheduler says"]);
        world.fails(&["for 4m0s a pod has had nowhere to go"]);
        assert_eq!(world.cluster.cycles["r-w-1"].status.reason, Some(FailureReason::NotRecovered));
        assert_eq!(world.terminated(), ["w-3"]);
        assert!(
            world.run_until(MINUTE, |world| world.cluster.pods_of("odd").all(Pod::is_available))
        );
    }
}

#[test]
fn a_start_up_taint_that_the_old_nodes_have_too_holds_the_cordon_until_it_is_lifted() {
    let mut world = world(group(1), [App::deployment("web", 3)]);
    let taints = |it| json!({ "spec": { "taints": it } });
    let starting = json!([{ "key": "agent-not-ready", "effect": "NoSchedule" }]);
    world.meddle_with("w-1", &taints(starting.clone()));
    world.begin(World::spec("w", 1));
    assert!(world.run_until(5 * MINUTE, |world| world.cluster.nodes.contains_key("w-2")));
    world.meddle_with("w-2", &taints(starting));
    world.waits("w-1", &WaitReason::Unschedulable, &["untolerated taint agent-not-ready"]);
    assert_eq!(world.verdict().evictions, 0);
    world.meddle_with("w-2", &taints(json!([])));
    world.succeeds();
}

#[test]
fn a_spread_that_counts_the_cordoned_node_holds_it_unless_it_honours_taints() {
    for policy in ["Ignore", "Honor"] {
        let mut spread = among("web");
        (spread["maxSkew"], spread["whenUnsatisfiable"]) = (1.into(), "DoNotSchedule".into());
        spread["nodeTaintsPolicy"] = policy.into();
        let web = App::deployment("web", 12).with_budget(1);
        let mut world =
            world(group(3), [web.asking(1, json!({ "topologySpreadConstraints": [spread] }))]);
        world.begin(World::spec("w", 1).with_node_names(["w-1"]));
        if policy == "Honor" {
            world.succeeds();
        } else {
            world.fails(&["default/web-", "topology spread constraints (kubernetes.io/hostname)"]);
            assert_eq!((world.verdict().evictions, world.members().len()), (0, 3));
        }
    }
}

#[test]
fn a_shrink_needs_room_on_the_nodes_that_stay() {
    let heavy = |name, node| App::deployment(name, 1).on(node).asking(40, json!({}));
    let mut world = world(group(2).with_limits(0, 2), [heavy("one", "w-1"), heavy("two", "w-2")]);
    world.begin(spec(1, |settings| settings.shrink = true).with_node_names(["w-1"]));
    world.fails(&["default/one-", "1 node with insufficient cpu"]);
    assert!(!was_cordoned(&world, "w-1"));
}

#[test]
fn a_replacement_must_run_the_daemon_sets_of_its_own_image_and_not_those_of_the_old() {
    let driver = |image: &str| {
        App::daemon_set(&format!("driver-{image}"))
            .asking(1, json!({ "nodeSelector": { "image": image } }))
    };
    let mut healthy = world(group(1), [driver("1"), driver("2")]);
    healthy.begin(World::spec("w", 1));
    healthy.succeeds();

    let mut broken = world(group(1), [driver("1"), App { never_starts: true, ..driver("2") }]);
    broken.begin(World::spec("w", 1));
    broken.fails(&["has no Ready pod of DaemonSet default/driver-2"]);
}

#[test]
fn enough_nodes_stay_untainted_for_pods_that_prefer_to_be_apart() {
    let preferred = json!([{ "weight": 100, "podAffinityTerm": among("dns") }]);
    let apart = json!({ "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": preferred } } });
    let mut world = world(group(8), [App::deployment("dns", 2).asking(1, apart)]);
    world.begin(World::spec("w", 1));
    let count = |world: &World, is_tainted: bool| {
        world.cluster.nodes.values().filter(|it| it.ready && it.marks.steer == is_tainted).count()
    };
    assert!(world.run_until(MINUTE, |world| count(world, true) == 4));
    // A taint comes off one node just as another's goes on.
    assert!(!world.run_until(20 * MINUTE, |world| count(world, false) < 3));
    world.succeeds();
}

#[test]
fn a_dead_nodes_volumes_are_freed_once_its_instance_has_ended() {
    let db = App::stateful_set("db", 1, Some(Storage::Zonal)).on("w-1");
    let mut world = world(group(1), [db]);
    world.silence("w-1");
    world.begin(World::spec("w", 1));
    let is_out = |world: &World| {
        let mut taints = world.cluster.nodes.values().flat_map(|node| &node.taints);
        taints.any(|taint| taint.to_string() == "node.kubernetes.io/out-of-service:NoExecute")
    };
    assert!(world.run_until(10 * MINUTE, is_out));
    assert!(!world.cloud.instances[&world.instance_of("w-1")].is_alive());
    world.succeeds();
}

#[test]
fn the_judge_catches_an_engine_that_overlooks_a_selector_or_the_schedulers_answer() {
    let mut world = world_with_hand_set_label(1);
    world.illusion = Some(|observation| {
        if let Observation::Pod(change) = observation
            && let Some(pod) = change.record_mut()
        {
            pod.may_be_unschedulable = true;
        }
    });
    // The judge allows the operator some seconds to hear of a Pending pod.
    world.apps[0].stop_time = Duration::from_secs(20);
    world.begin(World::spec("w", 1));
    world.run_for(5 * MINUTE);
    let breaches = format!("{:?}", world.verdict().breaches);
    assert!(
        breaches.contains("meets its selector") && breaches.contains("had no node"),
        "{breaches}"
    );
}

fn following(app: &str, key: &str) -> serde_json::Value {
    let mut term = among(app);
    term["topologyKey"] = key.into();
    json!({ "affinity": { "podAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
}

#[test]
fn a_pod_is_not_refused_because_its_companion_moves_too() {
    let (host, zone) = ("kubernetes.io/hostname", "topology.kubernetes.io/zone");
    for (of_one, of_two) in [
        (json!({ "schedulerName": "other" }), following("one", host)),
        (following("two", zone), following("one", zone)),
    ] {
        let apps = [
            App::deployment("one", 1).asking(1, of_one),
            App::deployment("two", 1).asking(1, of_two),
        ];
        let mut world = world(Group { zones: vec!["a".into()], ..group(1) }, apps);
        world.begin(World::spec("w", 1));
        world.succeeds();
    }
}

#[test]
fn a_replacement_that_comes_after_the_drain_is_room_only_for_pods_that_can_wait() {
    for (app, can_wait) in [
        (App::deployment("web", 2).with_budget(2), true),
        (App::deployment("web", 2).with_budget(1), false),
        (App::overlapping("web"), false),
    ] {
        let mut world = world(group(1), [app]);
        world.begin(spec(1, |settings| settings.max_unavailable = Some(1)));
        if can_wait {
            world.succeeds();
        } else {
            world.fails(&["could not be cordoned", "comes after the drain"]);
            assert_eq!(world.verdict().evictions, 0);
        }
    }
}

#[test]
fn two_drains_that_may_lose_local_volumes_do_not_wait_for_each_others_pods() {
    let db = App { may_lose_data: true, ..App::stateful_set("db", 2, Some(Storage::Local)) };
    let boot_time = Duration::from_secs(20)..=Duration::from_secs(20);
    let mut world = world(Group { boot_time, ..group(2) }, [db]);
    world.begin(World::spec("w", 2));
    world.succeeds();
}

#[test]
fn a_replacement_in_another_zone_is_not_blamed_for_a_label_that_it_lacks() {
    let mut world = world(group(1), []);
    world.meddle_with("w-1", &json!({ "metadata": { "labels": { "disk": "fast" } } }));
    world.deploy([
        App::deployment("picky", 1).asking(1, json!({ "nodeSelector": { "disk": "fast" } }))
    ]);
    world.cloud.groups.get_mut("w").unwrap().zones = vec!["elsewhere".into()];
    world.begin(World::spec("w", 1));
    world.fails(&["could not be cordoned within 4m", "nodeSelector"]);
}

#[test]
fn drains_that_begin_together_do_not_count_on_each_others_nodes() {
    let boot_time = Duration::from_secs(20)..=Duration::from_secs(20);
    let db = App::stateful_set("db", 2, Some(Storage::Zonal));
    let mut world = world(Group { boot_time, zones: vec!["a".into()], ..group(2) }, [db]);
    world.cloud.groups.get_mut("w").unwrap().zones = vec!["elsewhere".into()];
    world.begin(World::spec("w", 2));
    world.fails(&["default/db-"]);
    assert!(world.run_until(MINUTE, |world| world.cluster.pods_of("db").all(Pod::is_available)));
}

#[test]
fn the_replica_sets_of_a_rollout_count_as_one_workload() {
    let revision = |hash: &str| {
        let preferred = json!([{ "weight": 100, "podAffinityTerm": among("dns") }]);
        let apart = json!({ "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": preferred } } });
        let labels = [("app", "dns"), (TEMPLATE_HASH, hash)].into_iter().collect();
        App::deployment(&format!("dns-{hash}"), 1)
            .with_pods(|it| it.labels = labels)
            .asking(1, apart)
    };
    let mut world = world(group(8), [revision("old"), revision("new")]);
    world.begin(World::spec("w", 1));
    world.run_for(Duration::from_secs(10));
    assert_eq!(world.cluster.nodes.values().filter(|it| it.marks.steer).count(), 4);
}

#[test]
fn a_pod_stays_beside_a_companion_that_cannot_be_evicted() {
    let leader = || App::deployment("leader", 1);
    for leader in [leader().with_budget(0), App { is_guarded: true, ..leader() }] {
        let follower =
            App::deployment("follower", 1).asking(1, following("leader", "kubernetes.io/hostname"));
        let mut world = world(group(1), [leader, follower]);
        world.begin(World::spec("w", 1));
        world.fails(&["default/"]);
        assert_eq!(world.verdict().evictions, 0);
    }
}

#[test]
fn a_node_whose_room_goes_while_it_waits_for_its_grant_is_not_cordoned() {
    let mut world = world_with_hand_set_label(1);
    let label_spare = |world: &mut World, disk: Option<&str>| {
        world.meddle_with("w-2", &json!({ "metadata": { "labels": { "disk": disk } } }));
    };
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::Unschedulable, &[]);
    world.protect("picky", 0, None);
    // The two changes come by different watches.
    world.run_for(Duration::from_secs(1));
    label_spare(&mut world, Some("fast"));
    world.waits("w-1", &WaitReason::Grant, &["default/picky"]);
    label_spare(&mut world, None);
    world.steer("r", |it| it.overrides = vec!["default/picky".into()]);
    world.waits("w-1", &WaitReason::Unschedulable, &["default/picky-"]);
    world.run_for(Duration::from_secs(5));
    assert!(world.cluster.disruptions.is_empty() && !was_cordoned(&world, "w-1"));
}

#[test]
fn nodes_that_cost_too_much_to_choose_in_one_pass_still_start_together() {
    let apps = (0..25).map(|index| {
        let name = format!("app-{index}");
        let apart = json!({ "requiredDuringSchedulingIgnoredDuringExecution": [among(&name)] });
        App::deployment(&name, 20).asking(0, json!({ "affinity": { "podAntiAffinity": apart } }))
    });
    let mut world = world(group(20), apps);
    world.begin(World::spec("w", 20));
    world.run_for(Duration::from_secs(2));
    assert_eq!(world.cluster.cycles.len(), 20);
}
