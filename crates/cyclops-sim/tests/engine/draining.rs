//! Awkward workloads.

use cyclops_api::{TimeLimit, atlassian::v1::DrainPolicy};
use cyclops_plan::{
    model::{Cycle, Pod, Removal, Residence},
    snapshot::{Change, Observation},
    task::{Action, ClusterCall},
};

use crate::support::*;

fn crash_looping(app: App) -> App {
    App { works_up_to_image: 0, ..app.with_budget(1) }
}

#[test]
fn a_blocked_node_is_named_with_its_blocker_and_the_others_go_on() {
    let app = || App::deployment("app", 1).on("w-1");
    for (app, reason, parts) in [
        (
            app().with_budget(1).with_budget(1),
            WaitReason::DisruptionBudget,
            &["default/app-0 and default/app-1"][..],
        ),
        (app().with_budget(0), WaitReason::DisruptionBudget, &["default/app-0 can never spare"]),
        (
            App { never_stops: true, ..app() },
            WaitReason::PodShutdown,
            &["shutting down: default/app"],
        ),
        (app().tolerating_all(), WaitReason::ReturningPod, &["keep coming back"]),
        (App { is_guarded: true, ..app() }, WaitReason::EvictionRefused, &["admission webhook"]),
    ] {
        let mut world = world(group(3), [app]);
        world.begin(spec(2, |settings| settings.wait_for_returning_pods = true));
        world.waits("w-1", &reason, parts);
        world.fails(&[&["w-1: the node was not empty"], parts].concat());
        assert_eq!(world.status().num_nodes_cycled, Some(2), "{reason}");
        assert!(
            world.verdict().evictions < 20 && world.members().contains(&"w-1".to_owned()),
            "{reason}"
        );
    }
}

#[test]
fn pods_that_have_not_started_are_evicted_but_mirror_and_daemon_pods_stay() {
    let mirror = App::deployment("mirror", 1).with_pods(|pod| pod.residence = Residence::Mirror);
    let mut world = world(
        group(1),
        [
            App { never_starts: true, ..App::deployment("initialising", 1) },
            mirror,
            App::daemon_set("agent"),
        ],
    );
    world.begin(World::spec("w", 1));
    world.succeeds();
    assert_eq!(world.verdict().evictions, 1);
}

#[test]
fn pods_leave_in_their_order_and_critical_ones_last() {
    let app = |name, order, critical| {
        App::deployment(name, 1)
            .with_pods(|pod| (pod.drain_order, pod.critical) = (order, critical))
    };
    let mut world = world(
        group(1),
        [
            app("storage", 5, false),
            app("dns", 0, true),
            app("web", 0, false),
            app("proxy", -1, false),
        ],
    );
    world.begin(World::spec("w", 1));
    for (next, left) in [("proxy", 4), ("web", 3), ("dns", 2), ("storage", 1)] {
        assert!(
            world.run_until(5 * MINUTE, |world| world
                .cluster
                .pods_of(next)
                .any(Pod::is_terminating))
        );
        assert_eq!(
            (
                world.cluster.pods_on("w-1").count(),
                world.cluster.pods.values().filter(|pod| pod.is_terminating()).count()
            ),
            (left, 1),
            "{next}"
        );
    }
    world.succeeds();
}

#[test]
fn the_instance_outlives_each_pods_shutdown() {
    let mut world = world(group(1), [App { stop_time: 10 * MINUTE, ..App::deployment("slow", 1) }]);
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::PodShutdown, &["default/slow"]);
    world.run_for(9 * MINUTE);
    assert!(world.terminated().is_empty());
    world.succeeds();
}

#[test]
fn an_eviction_does_not_follow_a_pod_to_its_next_node() {
    let mut world = world(group(2), [App::stateful_set("db", 1, None).with_budget(0).on("w-1")]);
    world.begin(World::spec("w", 1).with_node_names(["w-1"]));
    world.waits("w-1", &WaitReason::DisruptionBudget, &["default/db-0"]);
    world.faults.watch_lag = Duration::from_secs(20);
    let uid = world.cluster.pods_of("db").next().unwrap().meta.uid.text();
    world.delete_pod(&uid);
    world.succeeds();
    assert_eq!(world.verdict().evictions, 0);
}

#[test]
fn a_long_unready_stateless_pod_is_deleted_with_its_grace_period_and_a_warning() {
    let mut world = world(
        group(1),
        [App { stop_time: Duration::from_secs(20), ..crash_looping(App::deployment("broken", 2)) }],
    );
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::DisruptionBudget, &["unhealthyPodEvictionPolicy"]);
    assert!(
        world.run_until(10 * MINUTE, |world| world.cluster.pods.values().any(Pod::is_terminating))
    );
    let deleted = world.elapsed();
    world.reach("w-1", &Step::Terminating);
    assert!(deleted > 5 * MINUTE && world.elapsed() >= deleted + Duration::from_secs(20));
    world.succeeds();
    assert!(world.verdict().warnings.contains("UnhealthyPodDeleted"));
}

#[test]
fn an_unready_pod_is_spared_if_it_is_stateful_or_anyone_says_never() {
    let (web, db) = (
        || crash_looping(App::deployment("web", 2)),
        || crash_looping(App::stateful_set("db", 2, None)),
    );
    let plain: fn(&mut CycleSettings) = |_| {};
    for (case, app, settings, is_deleted) in [
        ("a StatefulSet", db(), plain, false),
        ("a claim", App { storage: Some(Storage::Zonal), ..web() }, plain, false),
        ("never on the pod", web().with_pods(|pod| pod.removal = Removal::Never), plain, false),
        (
            "never on the request",
            web(),
            |settings| settings.unhealthy_pod_termination_after = Some(TimeLimit::NEVER),
            false,
        ),
        (
            "never on the operator",
            web(),
            |settings| settings.unhealthy_pod_termination_after = Some(MINUTE.into()),
            false,
        ),
        ("allowed by the pod", db().with_pods(|pod| pod.removal = Removal::Allowed), plain, true),
        (
            "allowed by the request",
            db(),
            |settings| settings.terminate_unhealthy_stateful_pods = true,
            true,
        ),
    ] {
        let mut world = world(group(1), [app]);
        world.settings.unhealthy_pod_termination_after.take_if(|_| case == "never on the operator");
        world.begin(spec(1, settings));
        if is_deleted {
            world.succeeds()
        } else {
            world.fails(&["disruption budget"])
        }
        assert_eq!(world.verdict().warnings.contains("UnhealthyPodDeleted"), is_deleted, "{case}");
    }
}

#[test]
fn a_node_that_is_off_is_not_waited_for_but_one_that_is_only_silent_is() {
    for is_off in [true, false] {
        let mut world = world(group(1), [App::stateful_set("db", 2, None).with_budget(1)]);
        if is_off {
            world.cloud.stop(&world.instance_of("w-1"))
        } else {
            world.silence("w-1")
        }
        world.begin(World::spec("w", 1));
        if !is_off {
            // Until Kubernetes itself deletes the pods, after five minutes.
            world.waits("w-1", &WaitReason::DisruptionBudget, &["disruption budget"]);
        }
        let is_soon = world.run_until(4 * MINUTE, |world| !world.terminated().is_empty());
        assert_eq!(is_soon, is_off);
        world.succeeds();
    }
}

#[test]
fn a_workload_that_does_not_recover_stops_further_nodes_and_is_named() {
    let mut world =
        world(group(3), [App { works_up_to_image: 1, ..App::deployment("fragile", 1).on("w-1") }]);
    world.apps[0].pinned_to = Some("w-4".into());
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::Recovery, &["ReplicaSet default/fragile has 0 of 1"]);
    world.fails(&["w-1", "ReplicaSet default/fragile"]);
    // The next replacement booted meanwhile, and was given up.
    assert_eq!(world.terminated(), ["w-1", "w-5"]);
    assert_eq!(world.members(), ["w-2", "w-3", "w-4"]);
}

#[test]
fn a_node_leaves_its_load_balancers_before_its_pods_and_well_before_its_end() {
    let mut world = world(group(2), [App::deployment("web", 2)]);
    world.begin(spec(1, |settings| settings.load_balancer_delay = Some((3 * MINUTE).into())));
    assert!(world.run_until(5 * MINUTE, |world| world.cluster.nodes["w-1"].is_excluded));
    let excluded = world.elapsed();
    assert_eq!(world.verdict().evictions, 0);
    assert!(!world.cluster.nodes["w-2"].is_excluded && !world.cluster.nodes["w-2"].unschedulable);
    world.waits("w-1", &WaitReason::LoadBalancer, &["3m0s"]);
    assert!(world.run_until(5 * MINUTE, |world| !world.terminated().is_empty()));
    assert!(world.elapsed() >= excluded + 3 * MINUTE);
}

#[test]
fn the_two_nodes_of_an_ingress_are_never_both_out_of_the_load_balancers() {
    let ingress =
        App { start_time: Duration::from_secs(12), ..App::deployment("ingress", 2).with_budget(1) };
    let mut world = world(Group { boot_time: MINUTE..=MINUTE, ..group(2) }, [ingress]);
    world.begin(World::spec("w", 2));
    let is_dark = |world: &World| {
        let is_reachable = |pod: &Pod| {
            pod.node
                .as_ref()
                .and_then(|node| world.cluster.nodes.get(node))
                .is_some_and(|node| !node.is_excluded)
        };
        !world.cluster.pods_of("ingress").any(|pod| pod.is_available() && is_reachable(pod))
    };
    assert!(!world.run_until(10 * MINUTE, is_dark));
    world.succeeds();
}

#[test]
fn a_protected_pod_that_lands_just_after_the_cordon_is_waited_for() {
    let mut world = world(group(1), []);
    world.begin(spec(1, |settings| settings.method = CycleMethod::Wait));
    world.reach("w-1", &Step::Terminating);
    world.faults.watch_lag = Duration::from_secs(30);
    let job = world.start_job("w-1");
    world.waits("w-1", &WaitReason::ProtectedPod, &["job"]);
    world.finish_job(&job);
    world.succeeds();
    assert_eq!(world.verdict().evictions, 0);
}

#[test]
fn a_job_of_days_is_waited_for_with_no_replacement_idling() {
    let mut world = world(group(1), []);
    let job = world.start_job("w-1");
    world.begin(spec(1, |settings| {
        (settings.method, settings.wait_before_surge, settings.wait_timeout) =
            (CycleMethod::Wait, true, Some(TimeLimit::NEVER))
    }));
    world.waits("w-1", &WaitReason::ProtectedPod, &["job"]);
    world.run_for(3 * 24 * 60 * MINUTE);
    assert!(world.cloud.instances.len() == 1 && world.cluster.nodes["w-1"].unschedulable);
    world.finish_job(&job);
    world.succeeds();
}

#[test]
fn the_operators_own_node_goes_last() {
    let mut world = world(group(3), []);
    world.settings.own_node = Some("w-1".into());
    world.begin(World::spec("w", 3));
    world.reach("w-1", &Step::Surging);
    assert_eq!(world.terminated().len(), 2);
    world.succeeds();
}

#[test]
fn a_drain_that_its_own_unrecovered_pod_blocks_stops_further_nodes() {
    let mut world = world(
        group(2),
        [App { works_up_to_image: 1, ..App::deployment("fragile", 2).with_budget(1).on("w-1") }],
    );
    world.apps[0].pinned_to = Some("w-3".into());
    world.begin(World::spec("w", 1));
    world.fails(&["ReplicaSet default/fragile has 1 of 2"]);
    assert_eq!(world.cluster.cycles.len(), 1);
}

#[test]
fn an_instance_outlives_its_evicted_pods_but_not_one_that_a_finalizer_keeps() {
    for (finalizer, seconds) in [(None, 1..3), (Some("example.com/keep"), 29..33)] {
        let app = App::stateful_set("db", 1, None);
        let mut world =
            world(group(1), [app.with_pods(|it| it.finalizer = finalizer.map(Into::into))]);
        world.begin(World::spec("w", 1));
        let has_stopped = |world: &World| !world.cluster.pods.values().any(Pod::must_leave);
        assert!(world.run_until(10 * MINUTE, has_stopped));
        let stopped = world.elapsed();
        if finalizer.is_some() {
            world.waits("w-1", &WaitReason::PodFinalizer, &["example.com/keep"]);
        }
        assert!(world.run_until(10 * MINUTE, |world| !world.terminated().is_empty()));
        let waited = world.elapsed().saturating_sub(stopped).as_secs();
        assert!(seconds.contains(&waited), "{finalizer:?}: {waited}");
        world.succeeds();
    }
}

#[test]
fn a_custom_resource_has_recovered_only_when_it_has_as_many_ready_pods_as_before() {
    for runs_to_completion in [false, true] {
        let app = App { reaction_time: 5 * MINUTE, ..App::custom("etcd", 3) };
        let app = app.with_pods(|pod| pod.runs_to_completion = runs_to_completion);
        let mut world = world(group(3), [app]);
        world.begin(World::spec("w", 1).with_node_names(["w-1"]));
        if !runs_to_completion {
            world.waits("w-1", &WaitReason::Recovery, &["Cluster default/etcd has 2 of 3 pods"]);
        }
        world.succeeds();
        let ready = world.cluster.pods.values().filter(|pod| pod.is_available()).count();
        assert_eq!(ready, if runs_to_completion { 2 } else { 3 });
    }
}

#[test]
fn a_pod_that_an_operator_adds_at_the_cordon_is_not_counted_as_its_size() {
    let mut world = world(group(3), [App::custom("etcd", 3)]);
    let job = world.start_job("w-1");
    world.begin(spec(1, |it| it.method = CycleMethod::Wait).with_node_names(["w-1"]));
    world.reach("w-1", &Step::Cordoning);
    world.apps[0].replicas = 4;
    world.run_for(MINUTE);
    world.finish_job(&job);
    world.reach("w-1", &Step::Draining);
    world.apps[0].replicas = 3;
    world.succeeds();
}

#[test]
fn a_custom_resource_that_goes_with_its_only_pod_is_waited_for_only_a_minute() {
    let mut world = world(group(1), [App::custom("server", 1)]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.apps[0].replicas = 0;
    world.waits("w-1", &WaitReason::Recovery, &["Cluster default/server has no pod"]);
    assert!(world.run_until(MINUTE, |world| world.cluster.requests["r"].has_ended()));
    world.succeeds();
    assert!(world.verdict().warnings.contains("WorkloadGone"));
}

#[test]
fn deleting_a_record_does_not_make_its_request_succeed_without_the_workload() {
    let mut world = world(group(1), [App { works_up_to_image: 1, ..App::deployment("web", 1) }]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Recovering);
    world.cluster.edit("r-w-1", |cycle: &mut Cycle| cycle.deleting = true);
    world.fails(&["has 0 of 1 pods Ready"]);
    assert!(world.run_until(MINUTE, |world| world.cluster.cycles.is_empty()));
}

#[test]
fn the_minute_of_a_custom_resource_begins_when_its_undrained_pod_has_been_collected() {
    let slow = App { reaction_time: Duration::from_secs(45), ..App::custom("server", 1) };
    let mut world = world(group(1), [slow]);
    world.begin(spec(1, |it| it.drain = Some(DrainPolicy::default().with_skip(true))));
    world.succeeds();
    assert!(!world.verdict().warnings.contains("WorkloadGone"));
    assert_eq!(world.cluster.pods.values().filter(|pod| pod.is_available()).count(), 1);
}

#[test]
fn no_pod_goes_from_a_node_that_has_the_name_of_one_that_the_cache_shows_as_deleted() {
    for delete_pods in [false, true] {
        let mut world = world(group(1), [App::deployment("web", 1)]);
        world.faults.outage = Some(|action| {
            matches!(
                action,
                Action::Cluster(ClusterCall::Evict { .. } | ClusterCall::DeletePod { .. })
            )
        });
        world.begin(spec(1, |it| {
            it.drain = Some(DrainPolicy::default().with_delete_pods(delete_pods))
        }));
        world.reach("w-1", &Step::Draining);
        world.run_for(Duration::from_secs(2));
        world.observe(Observation::Node(Change::Deleted(world.cluster.nodes["w-1"].clone())));
        world.faults.outage = None;
        world.run_for(MINUTE);
        assert_eq!(world.cluster.pods_on("w-1").filter(|pod| pod.is_available()).count(), 1);

        world.restart_watches();
        world.succeeds();
    }
}
