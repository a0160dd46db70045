//! Requests as the Go manager leaves them.

use cyclops_api::atlassian::v1::{
    CycleNode, CycleNodeRequestPhase as Phase, CycleNodeStatusPhase as NodePhase,
    CycleNodeStatusSpec, CycleNodeStatusStatus, PreTerminationCheckStatus, PreTerminationStatus,
    keys,
};
use cyclops_plan::model::{Cycle, Marks, Node, Request};
use cyclops_sim::{
    aws::Call,
    world::{Crash, Endpoints},
};

use crate::support::*;

/// What the Go manager does to a node, in its order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Done {
    Held,
    Annotated,
    Detached,
    Replaced,
    Shielded,
    Cordoned,
    Recorded,
    Labelled,
    Drained,
    NodeDeleted,
    Terminated,
    Reaped,
}
use Done::*;

fn listed(world: &World, node: &str) -> CycleNode {
    let instance = world.cloud.instances[&world.instance_of(node)].provider_id();
    CycleNode::default().with_name(node).with_provider_id(instance).with_node_group_name("w")
}

/// A request for `w-1` to `w-3`, with no operator running.
fn begun(spec: CycleNodeRequestSpec, phase: Phase) -> World {
    let mut world =
        world(group(3), [App::deployment("web", 6).with_budget(1), App::daemon_set("agent")]);
    world.submit("r", spec);
    let targets = ["w-1", "w-2", "w-3"].map(|node| listed(&world, node));
    world.cluster.edit("r", |request: &mut Request| {
        (request.status.phase, request.status.nodes_to_terminate) = (phase, targets.into());
    });
    world
}

fn bring(world: &mut World, node: &str, done: Done) {
    let (instance, target) = (world.instance_of(node), listed(world, node));
    world.meddle_with(node, &json!({ "metadata": { "finalizers": [keys::FINALIZER] } }));
    if done >= Annotated {
        world.annotate(node, keys::NODE_GROUP, "w");
    }
    if done >= Detached {
        let detach =
            Call::Detach { group: "w".into(), instances: vec![instance.clone()], decrement: false };
        world.cloud.apply(&detach, Actor::Other).unwrap();
    }
    world.run_for(if done >= Replaced { MINUTE } else { Duration::ZERO });
    if done >= Shielded && done < Reaped {
        let new = world.members().pop().unwrap();
        world.annotate(&new, keys::SCALE_DOWN_DISABLED, "true");
        world.annotate(&new, keys::ANNOTATION_MANAGED, "true");
    }
    let labels = json!({ keys::TERMINATE: (done >= Labelled).then_some("r") });
    let spec = json!({ "unschedulable": done >= Cordoned });
    world.meddle_with(node, &json!({ "metadata": { "labels": labels }, "spec": spec }));
    if done >= Drained {
        let pods: Vec<_> =
            world.cluster.pods_on(node).filter(|pod| pod.must_leave()).cloned().collect();
        for pod in &pods {
            world.delete_pod(&pod.meta.uid.text());
        }
        world.run_for(MINUTE);
    }
    if done >= NodeDeleted {
        world.delete_node(node);
    }
    if done >= Terminated {
        world.cloud.terminate(&instance, Actor::Other);
    }
    let phase = match done {
        Recorded => NodePhase::New,
        Labelled => NodePhase::DrainingPods,
        Drained => NodePhase::DeletingNode,
        NodeDeleted => NodePhase::TerminatingNode,
        Terminated => NodePhase::Successful,
        _ => return,
    };
    let cycle = Cycle {
        meta: world.cluster.meta(&format!("r-{node}")),
        request: "r".into(),
        owner: Some(world.cluster.requests["r"].meta.uid.clone()),
        spec: CycleNodeStatusSpec::default()
            .with_node_name(node)
            .with_cycle_settings(CycleSettings::new(CycleMethod::Drain)),
        status: CycleNodeStatusStatus::default()
            .with_phase(phase)
            .with_current_node(target.with_node_group_name("")),
        ..Cycle::default()
    };
    world.cluster.put(cycle);
}

/// Returns the old nodes whose instances still run.
#[track_caller]
fn take_over(world: &mut World, outcome: &Phase) -> Vec<String> {
    // What the Go manager did is not ours to answer for.
    world.run_for(Duration::ZERO);
    let breaches = world.verdict().breaches.clone();
    world.start_operator();
    assert!(world.run_to_end(), "{:#?}", world.status());
    world.run_for(2 * MINUTE);
    assert_eq!(
        (&world.status().phase, &world.verdict().breaches),
        (outcome, &breaches),
        "{}",
        world.status().message
    );
    assert!(world.cluster.cycles.values().all(Cycle::is_done));
    let old = world
        .cloud
        .instances
        .values()
        .filter(|instance| instance.number <= 3 && instance.is_alive());
    old.map(cyclops_sim::aws::Instance::node_name).collect()
}

#[track_caller]
fn assert_finished(mut world: World) {
    assert_eq!(take_over(&mut world, &Phase::Successful), [""; 0]);
    // Six instances in all: no replacement was replaced, and none was launched twice.
    assert_eq!((world.members().len(), world.cloud.instances.len()), (3, 6));
    assert_eq!((world.status().num_nodes_cycled, world.status().num_nodes), (Some(3), Some(3)));
    let is_clean = |node: &Node| {
        node.marks == Marks::default() && node.finalizers.is_empty() && !node.scale_down_disabled
    };
    assert!(world.cluster.nodes.values().all(is_clean));
}

const STATES: [(Phase, Done); 12] = [
    (Phase::Initialised, Held),
    (Phase::Initialised, Annotated),
    (Phase::Initialised, Detached),
    (Phase::ScalingUp, Replaced),
    (Phase::ScalingUp, Shielded),
    (Phase::CordoningNode, Cordoned),
    (Phase::CordoningNode, Recorded),
    (Phase::WaitingTermination, Labelled),
    (Phase::WaitingTermination, Drained),
    (Phase::WaitingTermination, NodeDeleted),
    (Phase::WaitingTermination, Terminated),
    (Phase::Initialised, Reaped),
];

#[test]
fn a_request_is_finished_from_any_state_of_one_node_with_any_of_an_earlier_batch() {
    for (phase, done) in STATES {
        for earlier in [None, Some(Labelled), Some(NodeDeleted), Some(Reaped)] {
            println!("w-3 is {earlier:?}, w-2 is {done:?}");
            let mut world =
                begun(World::spec("w", 2).with_node_names(["w-3", "w-2", "w-1"]), phase.clone());
            if let Some(earlier) = earlier {
                bring(&mut world, "w-3", earlier);
            }
            bring(&mut world, "w-2", done);
            assert_finished(world);
        }
    }
}

#[test]
fn a_crash_while_taking_over_loses_nothing() {
    for crash in (1..40).flat_map(|action| [Crash::Before(action), Crash::After(action)]) {
        println!("{crash:?}");
        let mut world = begun(World::spec("w", 2), Phase::WaitingTermination);
        bring(&mut world, "w-1", NodeDeleted);
        bring(&mut world, "w-2", Labelled);
        world.faults.crash = Some(crash);
        assert_finished(world);
    }
}

#[test]
fn a_drain_that_was_under_way_stays_cordoned_and_its_replacement_shielded() {
    let mut world = begun(World::spec("w", 1), Phase::WaitingTermination);
    world.settings.scale_up_wait = MINUTE;
    bring(&mut world, "w-1", Labelled);
    world.start_operator();
    let is_draining = |world: &World| world.cluster.cycles["r-w-1"].is_at(&Step::Draining);
    let is_open = |world: &World| {
        !world.cluster.nodes["w-1"].unschedulable || !world.cluster.nodes["w-4"].scale_down_disabled
    };
    assert!(world.run_until(5 * MINUTE, |world| is_draining(world) || is_open(world)));
    assert!(!is_open(&world));
}

#[test]
fn no_drain_goes_on_for_a_replacement_that_the_go_manager_only_assumed() {
    let mut world = begun(World::spec("w", 1), Phase::WaitingTermination);
    world.cloud.edit_group("w", |group| group.can_launch = false);
    bring(&mut world, "w-1", Labelled);
    assert_eq!(take_over(&mut world, &Phase::Failed), ["w-1", "w-2", "w-3"]);
    assert!(world.verdict().evictions == 0 && world.cluster.nodes["w-1"].takes_pods());
}

#[test]
fn a_recorded_trigger_is_not_sent_again_and_an_unrecorded_one_is() {
    let mut world =
        begun(Endpoints::checked(World::spec("w", 2), 20 * MINUTE), Phase::CordoningNode);
    bring(&mut world, "w-1", Cordoned);
    bring(&mut world, "w-2", Cordoned);
    let sent = PreTerminationCheckStatus::default().with_trigger(world.now());
    let key = format!("{}/w-1", listed(&world, "w-1").provider_id);
    world.cluster.edit("r", |request: &mut Request| {
        request
            .status
            .pre_termination_checks
            .insert(key, PreTerminationStatus::default().with_checks([sent]));
    });
    world.endpoints.passed.push("w-1/stop".into());
    assert_eq!(take_over(&mut world, &Phase::Successful), [""; 0]);
    let mut triggers: Vec<_> =
        world.endpoints.passed.iter().filter(|call| call.ends_with("stop")).collect();
    triggers.sort();
    assert_eq!(triggers, ["w-1/stop", "w-2/stop", "w-3/stop"]);
    assert!(
        ["w-4/healthy", "w-5/healthy"].iter().all(|call| world
            .endpoints
            .passed
            .iter()
            .any(|it| it == call))
    );
}

#[test]
fn a_node_that_the_go_manager_failed_gets_another_try() {
    let mut world = begun(World::spec("w", 1), Phase::WaitingTermination);
    bring(&mut world, "w-1", Labelled);
    world.cluster.edit("r-w-1", |cycle: &mut Cycle| cycle.status.phase = NodePhase::Failed);
    assert_finished(world);
}

#[test]
fn a_request_that_was_being_given_up_finishes_only_the_nodes_that_it_had_begun() {
    let mut world = begun(World::spec("w", 1), Phase::Healing);
    bring(&mut world, "w-2", Replaced);
    assert_eq!(take_over(&mut world, &Phase::Failed), ["w-1", "w-3"]);
    assert!(world.status().message.contains("the Go manager was giving it up"));
}

#[test]
fn under_a_failed_request_only_an_instance_that_has_lost_its_node_is_terminated() {
    let mut world = begun(World::spec("w", 2), Phase::Failed);
    bring(&mut world, "w-1", NodeDeleted);
    bring(&mut world, "w-2", Labelled);
    assert_eq!(take_over(&mut world, &Phase::Failed), ["w-2", "w-3"]);
    assert!(world.cluster.nodes.values().all(|node| !node.scale_down_disabled));
}

#[test]
fn an_instance_that_the_go_manager_lost_track_of_is_named_and_not_called_gone() {
    let mut world = begun(World::spec("w", 1), Phase::Initialised);
    bring(&mut world, "w-1", NodeDeleted);
    world.cluster.remove::<Cycle>("r-w-1");
    world.start_operator();
    assert!(world.run_to_end());
    assert!(
        world.status().phase == Phase::Failed && world.status().message.ends_with("still run: w-1")
    );
}
