//! What makes a cycle quick and cheap.

use cyclops_plan::{
    model::{Cycle, Pdb},
    snapshot::Observation,
    task::{Action, CloudChange, ClusterCall},
};
use cyclops_sim::aws::Power;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn eight_apps() -> impl Iterator<Item = App> {
    (0..8).map(|index| App::deployment(&format!("app{index}"), 6).with_budget(1))
}

fn steered(world: &World) -> usize {
    world.cluster.nodes.values().filter(|node| node.marks.steer).count()
}

fn count_at(world: &World, step: &Step) -> usize {
    world.cluster.cycles.values().filter(|cycle| cycle.is_at(step)).count()
}

#[test]
fn steering_moves_each_pod_once_unless_it_is_turned_off() {
    let evictions = [false, true].map(|is_off| {
        let mut world = world(group(12), [App::deployment("web", 48).with_budget(1).on("w-1")]);
        world.begin(spec(3, |settings| settings.disable_steering = is_off));
        world.run_for(10 * SECOND);
        assert_eq!(steered(&world), if is_off { 0 } else { 12 });
        world.succeeds();
        world.verdict().evictions
    });
    assert!(evictions[0] == 48 && evictions[1] > 48, "{evictions:?}");
}

#[test]
fn only_targets_are_tainted_and_only_while_they_are_still_to_go() {
    let mut world = world(group(9), []);
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(World::spec("w", 1).with_node_names((1..=8).map(|index| format!("w-{index}"))));
    world.run_for(10 * SECOND);
    assert!(steered(&world) == 8 && !world.cluster.nodes["w-9"].marks.steer);
    world.fails(&["no replacement was ready"]);
    assert_eq!(steered(&world), 0);
}

#[test]
fn a_refused_eviction_is_repeated_slowly_and_at_once_when_its_budget_changes() {
    let broken = App { works_up_to_image: 0, ..App::deployment("broken", 2).with_budget(1) };
    let mut world = world(group(1), [broken]);
    world.settings.unhealthy_pod_termination_after = None;
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::DisruptionBudget, &["could not be evicted"]);
    world.run_for(2 * MINUTE);
    let asked = world.evictions_asked;
    world.run_for(3 * MINUTE);
    assert_eq!(world.evictions_asked - asked, 2 * 3, "once a minute for each pod");

    world.apps[0].budgets = vec![2];
    world.cluster.touch::<Pdb>("broken-0");
    assert!(world.run_until(SECOND / 5, |world| world.verdict().evictions > 0));
}

#[test]
fn the_longest_chain_starts_first_beside_a_node_that_shares_no_budget_with_it() {
    let mut group = group(4);
    group.zones.truncate(1);
    let mut world = world(group, []);
    // A pinned pod stays where it was first placed.
    for (node, replicas) in [("w-1", 1), ("w-2", 2), ("w-4", 5)] {
        let app = App::deployment("tight", replicas).with_budget(1).on(node);
        match world.apps.first_mut() {
            Some(tight) => (tight.replicas, tight.pinned_to) = (replicas, app.pinned_to),
            None => world.deploy([app]),
        }
        world.deploy([]);
    }
    world.deploy([App::deployment("other", 1).with_budget(1).on("w-3")]);
    world.begin(World::spec("w", 2));
    world.run_for(10 * SECOND);
    assert_eq!(
        world.cluster.cycles.keys().map(|name| &**name).collect::<Vec<_>>(),
        ["r-w-3", "r-w-4"]
    );
}

#[test]
fn with_surge_replacements_boot_while_no_more_than_concurrency_drain() {
    let took = [None, Some(4)].map(|surge| {
        let mut world = world(group(8), [App::deployment("web", 8).with_budget(2)]);
        let began = world.elapsed();
        world.begin(spec(1, |settings| settings.surge = surge));
        let is_overrun = |world: &World| {
            let cordoned = world.cluster.nodes.values().filter(|node| node.unschedulable);
            let instances = cordoned.filter_map(|node| world.cloud.instance(&node.provider_id));
            instances.filter(|instance| instance.is_alive()).count() > 1
        };
        world.run_until(20 * MINUTE, |world| {
            is_overrun(world) || world.status().phase.is_terminal()
        });
        assert!(!is_overrun(&world));
        world.succeeds();
        assert_eq!(world.verdict().widest, surge.unwrap_or(1) as usize);
        world.elapsed().checked_sub(began).unwrap()
    });
    assert!(took[1] * 2 < took[0], "{took:?}");
}

#[test]
fn a_queued_node_says_so_and_is_not_drained_after_a_workload_failed_to_recover() {
    let fragile = App { works_up_to_image: 1, ..App::deployment("fragile", 3) };
    let mut world = world(group(3), [fragile]);
    world.begin(spec(1, |settings| settings.surge = Some(3)));
    assert!(world.run_until(MINUTE, |world| count_at(world, &Step::Queued) == 2));
    world.run_for(20 * SECOND);
    assert!(world.status().waits.iter().any(|wait| wait.reason == WaitReason::Concurrency));
    world.fails(&["fragile", "its turn had not come"]);
    assert_eq!((world.verdict().evictions, world.cloud.groups["w"].size), (1, 3));
}

#[test]
fn a_rollback_drains_no_more_replacements_at_once_than_concurrency_allows() {
    let apps = [App::deployment("web", 12), App::deployment("stubborn", 4).with_budget(0)];
    let mut world = world(group(4), apps);
    world.begin(spec(1, |settings| settings.surge = Some(4)));
    assert!(world.run_until(MINUTE, |world| count_at(world, &Step::Queued) == 3));
    world.delete_request("r");
    assert!(!world.run_until(10 * MINUTE, |world| count_at(world, &Step::DrainingSurplus) > 1));
    assert_eq!((world.cluster.requests.len(), world.members().len()), (0, 4));
}

#[test]
fn a_surplus_replacement_that_gets_pods_outside_its_group_waits_for_a_place_to_drain() {
    let mut world = world(group(2), [App { stop_time: 5 * MINUTE, ..App::deployment("web", 2) }]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.edit_request("r", |spec| spec.cycle_settings.surge = Some(2));
    world.reach("w-2", &Step::Proving);
    world.faults.outage = Some(|action| match action {
        Action::Cluster(ClusterCall::Mark { node, .. }) => node.name == "w-4",
        Action::Cloud(change) => matches!(change, CloudChange::Terminate { .. }),
        _ => false,
    });
    world.cluster.edit("r-w-2", |cycle: &mut Cycle| cycle.deleting = true);
    world.reach("w-2", &Step::TerminatingSurplus);
    world.run_for(MINUTE);
    world.deploy([App::deployment("late", 1).on("w-4")]);
    world.faults.outage = None;
    world.waits("w-2", &WaitReason::Concurrency, &["being drained"]);
    assert_eq!(world.cluster.pods_on("w-4").filter(|pod| pod.is_available()).count(), 1);
    world.fails(&["w-2", "was deleted"]);
}

#[test]
fn a_tainted_node_is_not_detached_before_its_group_is_noted_on_it() {
    let mut world = world(group(1), []);
    world.faults.outage = Some(
        |action| matches!(action, Action::Cluster(ClusterCall::Mark { to, .. }) if to.group.is_some()),
    );
    world.begin(World::spec("w", 1));
    world.waits("w-1", &WaitReason::ApiServer, &["marking the node"]);
    assert!(steered(&world) == 1 && world.members() == ["w-1"]);
}

#[test]
fn a_long_list_of_waits_is_cut_and_keeps_the_one_that_needs_a_person() {
    let mut world = world(group(25), [App::deployment("stubborn", 25).with_budget(0)]);
    world.begin(spec(1, |settings| settings.surge = Some(25)));
    world.run_for(2 * MINUTE);
    let status = world.status();
    assert_eq!((status.waits.len(), status.waits_omitted), (20, Some(5)));
    assert_eq!(status.waits[0].reason, WaitReason::DisruptionBudget);
}

fn wait_first(max_waiting: u32) -> CycleNodeRequestSpec {
    spec(1, |settings| {
        (settings.method, settings.wait_before_surge) = (CycleMethod::Wait, true);
        settings.max_waiting = Some(max_waiting);
    })
}

#[test]
fn long_waits_have_a_limit_of_their_own_and_take_no_place_of_a_drain() {
    let mut world = world(group(6), []);
    let jobs = ["w-1", "w-2"].map(|node| world.start_job(node));
    world.begin(wait_first(3));
    assert!(!world.run_until(10 * MINUTE, |world| count_at(world, &Step::Waiting) > 3));
    assert_eq!((world.terminated().len(), count_at(&world, &Step::Waiting)), (4, 2));
    for job in &jobs {
        world.finish_job(job);
    }
    world.succeeds();
}

#[test]
fn no_more_nodes_wait_cordoned_than_max_unavailable_allows() {
    let mut world = world(group(2), [App::deployment("web", 4).with_budget(1)]);
    let mut spec = wait_first(2);
    spec.cycle_settings.max_unavailable = Some(1);
    world.begin(spec);
    world.succeeds();
    assert_eq!(world.verdict().widest, 1);
}

#[test]
fn a_node_whose_record_goes_as_its_request_ends_is_not_tainted_anew() {
    for seed in 0..200 {
        let mut world = world(group(1), []);
        world.rng.seed(seed);
        world.begin(World::spec("w", 1));
        world.reach("w-1", &Step::Proving);
        world.cluster.edit("r-w-1", |cycle: &mut Cycle| cycle.deleting = true);
        assert!(world.run_to_end());
        assert!(world.verdict().breaches.is_empty(), "{seed}: {:?}", world.verdict().breaches);
    }
}

#[test]
fn nodes_that_wait_are_let_go_when_a_replacement_fails() {
    let mut world = world(group(3), []);
    world.start_job("w-3");
    world.cloud.release_image("w", Machine::NeverJoins);
    world.begin(wait_first(3));
    world.fails(&["no replacement was ready", "its turn had not come"]);
    assert!(world.cloud.instances.len() == 4 && world.elapsed() < 10 * MINUTE);
}

#[test]
fn at_real_boot_times_the_calls_stay_within_their_allowance() {
    let slow = |app| App { start_time: 10 * SECOND, stop_time: 10 * SECOND, ..app };
    let group = Group { boot_time: MINUTE..=2 * MINUTE, ..group(24) };
    let mut world = world(group, eight_apps().chain([App::daemon_set("agent")]).map(slow));
    (world.cloud.shutdown_time, world.cloud.shutdown_spread) = (30 * SECOND, MINUTE);
    world.begin(World::spec("w", 3));
    world.succeeds();
    let to_cloud: usize = world.cloud.calls.values().sum();
    assert!(to_cloud <= 8 * 24, "{:?}", world.cloud.calls);
    assert!(world.actions - to_cloud <= 20 * 24 + 48 * 6 / 5, "{}", world.actions - to_cloud);
}

#[test]
fn a_node_that_goes_first_loses_time_to_a_shutdown_only_as_far_as_that_outlasts_the_boot() {
    let took = |shutdown| {
        let mut world = world(Group { boot_time: MINUTE..=MINUTE, ..group(2) }, []);
        world.cloud.shutdown_time = shutdown * SECOND;
        let mut spec = World::spec("w", 1);
        spec.cycle_settings.max_unavailable = Some(1);
        world.begin(spec);
        world.succeeds();
        world.elapsed()
    };
    let (slower, slow, quick) = (took(70), took(55), took(1));
    assert!(slow <= quick + 15 * SECOND, "{slow:?} {quick:?}");
    assert!(slower <= quick + 40 * SECOND, "{slower:?} {quick:?}");
}

#[test]
fn a_request_stays_small_at_any_size_and_says_when_its_lists_are_left_out() {
    // As long as the names that EC2 gives.
    let name = "ip-172-131-200.ap-southeast-2.compute.internal";
    for (size, listed) in [(500, 500), (501, 0)] {
        let mut world = World::new(1, [Group::new(name, size)]);
        world.begin(World::spec(name, 20));
        assert!(world.run_until(MINUTE, |world| world.cluster.cycles.values().any(Cycle::is_done)));
        let status = world.status();
        assert_eq!(
            (status.nodes_to_terminate.len(), status.node_lists_omitted),
            (listed, listed == 0)
        );
        assert!(serde_json::to_vec(status).unwrap().len() < 240 * 1024);
    }
}

fn running(world: &World) -> usize {
    world.cloud.instances.values().filter(|it| it.is_alive()).count()
}

#[test]
fn the_next_node_waits_for_no_shutdown_but_the_request_waits_for_all() {
    let ways: [fn(&mut CycleSettings); 3] =
        [|_| {}, |it| it.surge_strategy = Some(SurgeStrategy::Resize), |it| it.shrink = true];
    for way in ways {
        let mut world = world(group(4), [App::deployment("web", 4).with_budget(1)]);
        world.cloud.shutdown_time = 20 * MINUTE;
        world.begin(spec(1, way).with_node_names(["w-1", "w-2", "w-3"]));
        assert!(world.run_until(10 * MINUTE, |world| count_at(world, &Step::Recovered) == 3));
        assert!(!world.status().phase.is_terminal());
        assert!(world.cluster.nodes["w-1"].unschedulable && world.cluster.nodes["w-1"].is_excluded);
        world.start_operator();
        world.succeeds();
        assert!(world.cloud.instances.values().all(|it| it.power != Power::ShuttingDown));
        assert!(!world.cluster.nodes.contains_key("w-3"));
    }
}

#[test]
fn an_instance_that_a_lifecycle_hook_holds_still_counts_as_running() {
    let mut world = world(Group { hook_time: 5 * MINUTE, ..group(3) }, []);
    world.begin(spec(1, |it| it.surge_strategy = Some(SurgeStrategy::Resize)));
    assert!(!world.run_until(20 * MINUTE, |world| running(world) > 4));
    world.succeeds();
}

fn slow_to_start() -> World {
    let mut world = world(group(2), [App::deployment("web", 2)]);
    (world.apps[0].start_time, world.cloud.shutdown_time) = (3 * MINUTE, 5 * MINUTE);
    world
}

#[test]
fn the_next_replacement_boots_while_workloads_recover_and_the_next_drain_waits() {
    let mut world = slow_to_start();
    world.begin(World::spec("w", 1));
    world.waits("w-2", &WaitReason::Concurrency, &["recovered from"]);
    world.waits("w-1", &WaitReason::Recovery, &["has 1 of 2 pods Ready"]);
    assert!(world.cluster.nodes["w-4"].ready && !world.cluster.nodes["w-2"].unschedulable);
    world.succeeds();
}

#[test]
fn the_judge_catches_a_drain_that_begins_before_the_last_has_been_recovered_from() {
    let mut world = slow_to_start();
    world.illusion = Some(|observation| {
        if let Observation::Pod(change) = observation {
            change.record_mut().into_iter().for_each(|pod| pod.ready = true);
        }
    });
    world.begin(World::spec("w", 1));
    assert!(world.run_to_end());
    let breaches = &world.verdict().breaches;
    assert!(breaches.iter().any(|it| it.detail.contains("recovered from")), "{breaches:?}");
}

#[test]
fn a_replacement_that_booted_meanwhile_is_given_up_if_the_workloads_never_recover() {
    let fragile = App { works_up_to_image: 1, ..App::deployment("fragile", 3) };
    let mut world = world(group(3), [fragile]);
    world.begin(World::spec("w", 1));
    world.fails(&["fragile", "its turn had not come"]);
    assert_eq!((world.verdict().evictions, world.members().len()), (1, 3));
}

#[test]
fn a_workload_that_breaks_during_the_last_shutdown_fails_the_request() {
    let mut world = world(group(1), [App::deployment("web", 1)]);
    world.cloud.shutdown_time = 2 * MINUTE;
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Recovered);
    world.cloud.stop(&world.instance_of("w-2"));
    world.fails(&["ReplicaSet default/web"]);
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_kept_from_a_node_that_is_shutting_down() {
    let mut world = world(group(2), [App::deployment("csi", 1).on("w-2").tolerating_all()]);
    world.cloud.shutdown_time = 5 * MINUTE;
    world.begin(World::spec("w", 1).with_node_names(["w-1", "w-2"]));
    world.waits("w-2", &WaitReason::Termination, &["stays until Node w-1 is gone"]);
    assert_eq!(world.verdict().evictions, 0);
    world.succeeds();
}

#[test]
fn a_long_shutdown_neither_uses_up_the_next_nodes_time_for_a_grant_nor_many_calls() {
    for has_budget in [true, false] {
        let mut world = world(group(2), []);
        world.cloud.shutdown_time = 40 * MINUTE;
        if has_budget {
            world.protect_group("w", 1, 0);
        }
        world.begin(World::spec("w", 1));
        world.succeeds();
        assert!(world.cloud.calls["DescribeInstances"] < 200, "{:?}", world.cloud.calls);
    }
}
