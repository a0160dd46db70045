//! Machines that lose power in flight, while the cloud still says that they run.

use cyclops_api::atlassian::v1::conditions;

use crate::support::*;

const STRATEGIES: [SurgeStrategy; 2] = [SurgeStrategy::Detach, SurgeStrategy::Resize];

fn slow(name: &str, stop_time: Duration) -> App {
    App { stop_time, ..App::deployment(name, 1) }
}

fn is_stranded(world: &World) -> bool {
    world.status().condition(conditions::STRANDED).is_some_and(|it| it.status == "True")
}

fn takes_pods(world: &World, node: &str) -> bool {
    world.cluster.nodes.get(node).is_some_and(cyclops_plan::model::Node::takes_pods)
}

/// The only node dies in a drain that outlasts the `cyclingTimeout`. Its replacement has no pod.
fn timed_out_on_a_dead_node(strategy: SurgeStrategy) -> World {
    let mut world = world(group(1), [App::stateful_set("db", 1, None)]);
    world.apps[0].stop_time = 60 * MINUTE;
    world.begin(spec(1, |it| it.surge_strategy = Some(strategy)));
    world.reach("w-1", &Step::Draining);
    world.cut_power("w-1");
    world.waits("w-1", &WaitReason::PodShutdown, &["is not Ready"]);
    world.fails(&["is not Ready", "so its replacement", "stays"]);
    world
}

#[test]
fn a_node_that_dies_in_its_drain_is_replaced_once_its_pods_have_had_their_grace() {
    let mut world = world(group(1), [slow("web", 3 * MINUTE)]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.cut_power("w-1");
    world.succeeds();
    assert_eq!(world.members(), ["w-2"]);
}

#[test]
fn a_ready_replacement_stays_until_the_dead_node_comes_back() {
    for strategy in STRATEGIES {
        let mut world = timed_out_on_a_dead_node(strategy);
        world.run_for(20 * MINUTE);
        assert!(world.terminated().is_empty() && takes_pods(&world, "w-2") && is_stranded(&world));

        world.power_on("w-1");
        assert!(world.run_until(90 * MINUTE, |world| !is_stranded(world)), "{:?}", world.status());
        assert_eq!((world.members(), world.cloud.groups["w"].size), (vec!["w-1".into()], 1));
        assert_eq!(world.verdict().breaches.first(), None);
    }
}

#[test]
fn terminating_the_dead_instance_ends_the_rollback_and_so_does_a_new_request() {
    let mends: [fn(&mut World); 2] = [
        |world| world.cloud.terminate(&world.instance_of("w-1"), Actor::Other),
        |world| world.submit("again", World::spec("w", 1).with_node_names(["w-1"])),
    ];
    for mend in mends {
        let mut world = timed_out_on_a_dead_node(SurgeStrategy::Detach);
        world.run_for(60 * MINUTE);
        mend(&mut world);
        assert!(world.run_until(30 * MINUTE, |world| !is_stranded(world)), "{:?}", world.status());
        assert_eq!((world.members(), world.cloud.groups["w"].size), (vec!["w-2".into()], 1));
        assert_eq!(world.verdict().breaches.first(), None);
    }
}

#[test]
fn at_no_step_of_a_rollback_is_a_ready_replacement_given_up_for_a_dead_node() {
    for step in
        [Step::RollingBack, Step::Restoring, Step::DrainingSurplus, Step::TerminatingSurplus]
    {
        let mut world = world(Group { has_load_balancer: true, ..group(1) }, []);
        (world.settings.scale_up_wait, world.cloud.connection_draining) = (5 * MINUTE, MINUTE);
        world.begin(World::spec("w", 1));
        world.run_for(2 * MINUTE);
        world.steer("r", |it| it.cancelled = true);
        world.reach("w-1", &step);
        world.silence("w-1");
        world.fails(&["cancelled", "is not Ready"]);
        world.run_for(20 * MINUTE);
        assert!(world.terminated().is_empty() && takes_pods(&world, "w-2"), "{step}");
    }
}

#[test]
fn a_replacement_that_dies_after_its_proof_is_rolled_back_within_the_scale_up_limit() {
    for (strategy, step) in STRATEGIES.iter().flat_map(|strategy| {
        [Step::Draining, Step::Terminating].map(|step| (strategy.clone(), step))
    }) {
        let mut world = world(group(1), [slow("web", 2 * MINUTE)]);
        world.settings.default_cycling_timeout = 180 * MINUTE;
        world.settings.load_balancer_delay = Some(4 * MINUTE);
        world.begin(spec(1, |it| it.surge_strategy = Some(strategy)));
        world.reach("w-1", &step);
        world.run_for(Duration::from_secs(5));
        world.cut_power("w-2");
        let limit = world.settings.scale_up_limit + 3 * MINUTE;
        assert!(world.run_until(limit, |world| takes_pods(world, "w-1")), "{step}");
        world.fails(&["w-2 is not Ready"]);
        assert_eq!((world.members(), world.terminated()), (vec!["w-1".into()], vec!["w-2".into()]));
    }
}

#[test]
fn a_replacement_that_comes_back_in_time_lets_the_drain_go_on() {
    let mut world = world(group(1), [slow("web", 2 * MINUTE)]);
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::Draining);
    world.cut_power("w-2");
    world.waits("w-1", &WaitReason::Replacement, &["w-2 is not Ready"]);
    world.power_on("w-2");
    world.succeeds();
}

#[test]
fn a_replacement_that_turns_ready_as_it_is_terminated_is_not_said_to_stay() {
    let mut world = world(group(1), []);
    world.cloud.release_image("w", Machine::NeverReady);
    world.cloud.shutdown_time = MINUTE;
    world.begin(World::spec("w", 1));
    world.reach("w-1", &Step::TerminatingSurplus);
    assert!(world.run_until(MINUTE, |world| world.terminated() == ["w-2"]));
    // The reply is lost with the process.
    world.start_operator();
    world.silence("w-1");
    world.set_ready("w-2", true);
    assert!(!world.run_until(5 * MINUTE, |world| is_stranded(world) || takes_pods(world, "w-2")));
    world.fails(&["no replacement was ready"]);
}

#[test]
fn a_surplus_replacement_whose_node_was_deleted_is_not_terminated_under_its_pods() {
    for strategy in STRATEGIES {
        let apps = [App::deployment("web", 1), App::deployment("stubborn", 1).with_budget(0)];
        let mut world = world(group(1), apps);
        world.begin(spec(1, |it| it.surge_strategy = Some(strategy)));
        assert!(world.run_until(5 * MINUTE, |it| it.cluster.pods_on("w-2").any(|pod| pod.ready)));
        world.delete_node("w-2");
        world.steer("r", |it| it.cancelled = true);
        world.fails(&["cancelled"]);
        assert_eq!(world.terminated(), ["w-2"]);
    }
}
