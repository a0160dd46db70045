//! Schedules, canaries, topology, overlaps and the operator's cap.

use std::sync::Arc;

use cyclops_api::atlassian::v1::{Canary, Schedule, ScheduleFreeze, Window, conditions};
use cyclops_plan::{
    model::{Deployment, Name, Pod, ValidatedSpec},
    snapshot::Observation,
};
use cyclops_sim::judge::Promise;

use crate::support::*;

const HOUR: Duration = Duration::from_hours(1);
const ZONE: &str = "topology.kubernetes.io/zone";

/// The world begins at midnight UTC, which is 01:00 here.
fn daily(start: &str, end: &str) -> Schedule {
    Schedule::default()
        .with_time_zone("Europe/Berlin")
        .with_windows([Window::default().with_start(start).with_end(end)])
}

fn canary(nodes: u32) -> Canary {
    Canary::default().with_nodes(nodes).with_soak(10 * MINUTE)
}

fn lowest(world: &World, app: &str) -> usize {
    world.verdict().apps[app].lowest
}

#[test]
fn a_request_waits_for_its_window_stops_when_that_closes_and_goes_on_in_the_next() {
    let mut world = world(group(4), [App::deployment("web", 4)]);
    world.begin(spec(1, |settings| settings.schedule = Some(daily("03:00", "03:01"))));
    world.holds(&WaitReason::Schedule, "opens at 2030-01-01T02:00:00Z");
    world.run_for(HOUR);
    assert_eq!(world.cloud.instances.len(), 4);
    world.run_for(2 * HOUR);
    assert!(
        (1..4).contains(&world.terminated().len())
            && world.cluster.nodes.values().all(|node| !node.unschedulable)
    );
    assert_eq!(world.status().next_opening.as_ref().unwrap().0.to_string(), "2030-01-02T02:00:00Z");
    world.run_for(48 * HOUR);
    world.succeeds();
    assert_eq!(world.status().next_opening, None);
}

#[test]
fn a_job_that_outlasts_the_window_leaves_the_evictions_to_the_next() {
    let mut world = world(group(1), [App::deployment("web", 1)]);
    let job = world.start_job("w-1");
    world.begin(spec(1, |it| {
        (it.method, it.schedule) = (CycleMethod::Wait, Some(daily("01:00", "01:05")))
    }));
    world.after(10 * MINUTE, move |world| world.finish_job(&job));
    world.run_for(20 * HOUR);
    assert_eq!(world.verdict().evictions, 0);
    world.succeeds();
}

#[test]
fn a_mistake_in_a_closed_schedule_opens_nothing() {
    let mut world = world(group(1), [App::deployment("web", 1)]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Proving);
    world.edit_request("r", |it| it.cycle_settings.schedule = Some(daily("12:00", "13:00")));
    world.reach("w-1", &Step::Queued);
    world.edit_request("r", |it| it.cycle_settings.schedule = Some(daily("noon", "13:00")));
    world.fails(&["\"noon\" is not a time"]);
    assert_eq!(world.verdict().evictions, 0);
}

#[test]
fn an_override_of_a_freeze_is_recorded_before_it_counts() {
    let mut world = world(group(1), []);
    let freeze = ScheduleFreeze::default()
        .with_from("2029-12-20")
        .with_to("2030-01-06")
        .with_reason("the sale");
    world.begin(spec(1, |settings| {
        settings.schedule = Some(daily("00:00", "24:00").with_freezes([freeze]))
    }));
    world
        .holds(&WaitReason::Schedule, "(the sale), and the schedule opens at 2030-01-06T23:00:00Z");
    world.steer("r", |it| it.schedule_override = Some("kernel fix".into()));
    world.succeeds();
    assert_eq!(
        world.status().condition(conditions::SCHEDULE_OVERRIDDEN).unwrap().message,
        "kernel fix"
    );
}

#[test]
fn after_its_soak_a_canary_goes_to_full_width() {
    let mut world = world(group(5), [App::deployment("web", 10)]);
    world.begin(spec(3, |settings| settings.canary = Some(canary(2))));
    world.holds(&WaitReason::Canary, "soak until");
    world.run_for(9 * MINUTE);
    assert_eq!((world.terminated().len(), world.verdict().widest), (2, 2));
    assert!(world.cluster.nodes["w-6"].scale_down_disabled);
    world.succeeds();
    assert_eq!(world.verdict().widest, 3);
}

#[test]
fn a_replacement_or_a_displaced_pod_that_falters_in_the_soak_fails_the_request() {
    let flap: fn(&mut World) = |world| {
        let uid = world.cluster.pods_on("w-4").next().unwrap().meta.uid.text();
        world.cluster.edit(&uid, |pod: &mut Pod| pod.ready = false);
        world.after(Duration::from_secs(3), move |world| {
            drop(world.cluster.edit(&uid, |pod: &mut Pod| pod.ready = true))
        });
    };
    for (mishap, cause) in [
        (flap, "ReplicaSet default/web has 2 of 3 pods Ready"),
        (|world| world.set_ready("w-4", false), "replacement w-4 is not Ready"),
    ] {
        let mut world = world(group(3), [App::deployment("web", 3)]);
        world.begin(spec(3, |settings| settings.canary = Some(canary(1))));
        world.holds(&WaitReason::Canary, "soak");
        world.after(5 * MINUTE, mishap);
        world.fails(&["during the soak", cause]);
        assert_eq!(world.terminated().len(), 1);
    }
}

#[test]
fn zones_go_one_after_another_each_at_full_width() {
    let mut world = world(group(9), [App::deployment("web", 9)]);
    world.begin(spec(5, |settings| settings.topology_key = Some(ZONE.into())));
    world.succeeds();
    let mut zones: Vec<_> = world
        .verdict()
        .terminated
        .iter()
        .map(|id| &world.cloud.instance(id).unwrap().zone)
        .collect();
    zones.dedup();
    assert_eq!((zones.len(), world.verdict().widest), (3, 3));
}

#[test]
fn the_cap_holds_across_requests() {
    let mut world = World::new(1, [group(3), Group::new("x", 3)]);
    world.cap_operator(2);
    world.submit("other", World::spec("x", 3));
    world.begin(World::spec("w", 3));
    world.holds(&WaitReason::Concurrency, "--max-nodes-in-flight allows: 2");
    world.succeeds();
    assert_eq!((world.terminated().len(), world.verdict().widest), (6, 2));
}

#[test]
fn a_single_replica_is_never_down_whenever_the_operator_crashes() {
    let run = |crash| {
        let mut world = world(group(1), [App::overlapping("solo").with_budget(0)]);
        world.faults.crash = crash;
        world.begin(World::spec("w", 1));
        world.succeeds();
        assert_eq!((lowest(&world, "solo-1"), world.cluster.pods.len()), (1, 1), "{crash:?}");
        world.actions
    };
    for action in 1..=run(None) {
        run(Some(cyclops_sim::world::Crash::Before(action)));
        run(Some(cyclops_sim::world::Crash::After(action)));
    }
}

#[test]
fn a_second_pod_that_never_comes_up_leaves_the_first_in_its_replica_set() {
    let mut world = world(group(1), [App { works_up_to_image: 1, ..App::overlapping("solo") }]);
    let first = world.cluster.pods.keys().next().unwrap().clone();
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::StandIn, &["until a second one is Ready"]);
    world.fails(&["until a second one is Ready"]);
    let left: Vec<_> = world.cluster.pods_of("solo-1").map(|pod| pod.meta.uid.text()).collect();
    assert_eq!((left, lowest(&world, "solo-1")), (vec![first], 1));
}

fn is_withdrawn(pod: &Pod) -> bool {
    pod.release.is_some() && pod.labels.get("app").is_none()
}

/// Runs until the second pod of `solo` is Ready. Returns the UIDs of the first and the second.
fn overlapped(world: &mut World) -> [Name; 2] {
    let first = world.cluster.pods.keys().next().unwrap().clone();
    let second = |world: &World| {
        let mut pods = world.cluster.pods_of("solo-1").filter(|pod| pod.ready);
        pods.find(|pod| pod.meta.uid.text() != first).map(|pod| pod.meta.uid.text())
    };
    world.begin(World::spec("w", 1));
    assert!(world.run_until(HOUR, |world| second(world).is_some()));
    [first.clone(), second(world).unwrap()]
}

#[test]
fn the_first_pod_leaves_its_services_after_the_second_has_settled_and_before_its_eviction() {
    for (min_ready, has_pre_stop, expected) in
        [(0, false, (Some(5), 10)), (60, false, (Some(60), 65)), (60, true, (None, 60))]
    {
        let app = App::overlapping("solo").with_pods(|pod| pod.has_pre_stop = has_pre_stop);
        let mut world = world(group(1), [app.with_budget(0)]);
        let min_ready = Duration::from_secs(min_ready);
        world.cluster.edit("default/solo", |it: &mut Deployment| it.min_ready = min_ready);
        let ([first, _], ready) = (overlapped(&mut world), world.elapsed());
        let mut seconds_until = |holds: &dyn Fn(&Pod) -> bool| {
            assert!(world.run_until(HOUR, |world| holds(&world.cluster.pods[&first])));
            let seconds = world.elapsed().saturating_sub(ready).as_secs();
            (!world.cluster.pods[&first].is_terminating(), seconds)
        };
        let (is_before, withdrawn) =
            seconds_until(&|pod| is_withdrawn(pod) || pod.is_terminating());
        let (_, evicted) = seconds_until(&Pod::is_terminating);
        assert_eq!((is_before.then_some(withdrawn), evicted), expected);
        world.succeeds();
    }
}

#[test]
fn a_withdrawn_pod_gets_its_labels_back_if_the_second_fails_or_the_request_is_cancelled() {
    for is_cancelled in [false, true] {
        let mut world = world(group(1), [App::overlapping("solo")]);
        let [first, second] = overlapped(&mut world);
        assert!(world.run_until(HOUR, |world| is_withdrawn(&world.cluster.pods[&first])));
        if is_cancelled {
            world.steer("r", |it| it.cancelled = true);
        } else {
            world.cluster.edit(&second, |pod: &mut Pod| pod.ready = false);
        }
        world.run_for(Duration::from_secs(8));
        let pod = &world.cluster.pods[&first];
        assert!(pod.is_available() && pod.labels.get("app") == Some("solo-1"));
        assert_eq!(pod.owner.is_some(), is_cancelled);
    }
}

#[test]
fn a_withdrawn_pod_serves_again_when_the_node_of_the_second_dies() {
    let mut world = world(group(1), [App::overlapping("solo")]);
    let [first, _] = overlapped(&mut world);
    assert!(world.run_until(HOUR, |world| is_withdrawn(&world.cluster.pods[&first])));
    world.silence("w-2");
    world.run_for(Duration::from_secs(2));
    assert!(
        world.cluster.pods[&first].is_available() && !is_withdrawn(&world.cluster.pods[&first])
    );
}

#[test]
fn the_withdrawal_is_left_out_if_it_is_refused_but_not_if_an_eviction_was() {
    for needs_labels in [false, true] {
        let app = App { needs_labels, is_guarded: true, ..App::overlapping("solo") };
        let mut world = world(group(1), [app]);
        let [first, _] = overlapped(&mut world);
        world.waits("w-1", &WaitReason::EvictionRefused, &["guard"]);
        world.apps[0].is_guarded = false;
        assert!(world.run_until(HOUR, |world| world.cluster.pods[&first].is_terminating()));
        assert_eq!(is_withdrawn(&world.cluster.pods[&first]), !needs_labels);
        world.succeeds();
    }
}

#[test]
fn a_pod_is_not_withdrawn_past_a_budget_that_could_not_spare_it() {
    let mut world = world(group(1), [App::overlapping("solo").with_budget(-1)]);
    let [first, _] = overlapped(&mut world);
    assert!(!world.run_until(10 * MINUTE, |world| is_withdrawn(&world.cluster.pods[&first])));
    world.fails(&["PodDisruptionBudget"]);
}

#[test]
fn there_is_no_overlap_for_recreate_or_a_single_writer() {
    for storage in [None, Some(Storage::Zonal)] {
        let mut world = world(group(1), [App { storage, ..App::overlapping("solo") }]);
        world
            .cluster
            .edit("default/solo", |it: &mut Deployment| it.forbids_overlap = storage.is_none());
        world.begin(World::spec("w", 1));
        assert!(
            !world.run_until(HOUR, |world| world
                .cluster
                .pods
                .values()
                .any(|pod| pod.release.is_some()))
        );
        world.succeeds();
    }
}

#[test]
fn each_check_catches_an_operator_that_overlooks_its_policy() {
    fn overlook(observation: &mut Observation) {
        match observation {
            Observation::Request(change) => {
                if let Some(request) = change.record_mut() {
                    request.validated = ValidatedSpec::new("r", World::spec("w", 3)).map(Arc::new);
                }
            }
            Observation::Deployment(change) => {
                change.record_mut().into_iter().for_each(|it| it.wants_overlap = false)
            }
            _ => {}
        }
    }
    for (policy, asked) in [
        (Promise::Pause, World::spec("w", 3).with_paused(true)),
        (Promise::Schedule, spec(3, |it| it.schedule = Some(daily("12:00", "13:00")))),
        (Promise::Canary, spec(3, |it| it.canary = Some(canary(1)))),
        (Promise::Topology, spec(3, |it| it.topology_key = Some(ZONE.into()))),
        (Promise::Overlap, World::spec("w", 3)),
        (Promise::Cap, World::spec("w", 3)),
    ] {
        let is_broken = |is_overlooked: bool| {
            let mut world = world(group(3), [App::overlapping("solo")]);
            world.cap_operator(2);
            if is_overlooked {
                world.illusion = Some(overlook);
                world.settings.max_nodes_in_flight = None;
            }
            world.begin(asked.clone());
            world.run_for(HOUR);
            world.verdict().breaches.iter().any(|breach| breach.promise == policy)
        };
        assert_eq!([false, true].map(is_broken), [false, true], "{policy}");
    }
}
