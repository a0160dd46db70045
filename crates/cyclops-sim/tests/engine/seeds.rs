//! Random runs, and proof that their checks can fail.

use cyclops_api::atlassian::v1::DrainPolicy;
use cyclops_plan::{
    record::InstanceState,
    snapshot::Observation,
    task::{Action, ClusterCall},
};
use cyclops_sim::{judge::Promise, scenario};

use crate::support::*;

#[test]
fn two_thousand_random_runs_keep_every_promise() {
    let failed = scenario::run_all(0..2000);
    assert!(failed.is_empty(), "replay one with `cargo xtask simulate --seed N`: {failed:#?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| scenario::run(seed, true).world.trace.unwrap());
        assert!(first.len() > 50 && first == second, "seed {seed}");
    }
}

#[test]
fn each_check_catches_an_engine_that_breaks_its_promise() {
    use Promise::*;
    for promise in [
        CapacityFirst,
        WithinConcurrency,
        NoPodHarmed,
        OnlyTargets,
        GroupRestored,
        MarksRemoved,
        TrueOutcome,
        WaitsExplained,
        HarmContained,
    ] {
        let broken = |sabotage| {
            let mut world = world(group(3), [App::deployment("web", 6).with_budget(1)]);
            world.sabotage = sabotage;
            if matches!(promise, CapacityFirst | GroupRestored | WaitsExplained) {
                world.cloud.release_image("w", Machine::NeverReady);
            }
            let names = if promise == OnlyTargets { &["w-1"][..] } else { &[] };
            world.begin(World::spec("w", 1).with_node_names(names.to_vec()));
            world.run_for(20 * MINUTE);
            world.verdict().breaches.iter().map(|breach| breach.promise).collect::<Vec<_>>()
        };
        assert_eq!(broken(None), [], "{promise}");
        assert!(broken(Some(promise)).contains(&promise), "{promise} was broken unnoticed");
    }
}

#[test]
fn a_warning_excuses_only_the_node_that_it_names() {
    fn forget_the_second(action: &mut Action) {
        if let Action::Cluster(ClusterCall::Announce(event)) = action {
            event.message = event.message.replace("w-2", "w-1");
        }
    }
    let overrides: [fn(&mut CycleSettings); 3] = [
        |it| it.max_unavailable = Some(1),
        |it| it.drain = Some(DrainPolicy::default().with_skip(true)),
        |it| it.drain = Some(DrainPolicy::default().with_delete_pods(true)),
    ];
    for allow in overrides {
        let breaches = [None, Some(forget_the_second as fn(&mut Action))].map(|tampering| {
            let mut world = world(group(2), [App::deployment("web", 4)]);
            world.tampering = tampering;
            world.begin(spec(1, allow));
            assert!(world.run_to_end());
            !world.verdict().breaches.is_empty()
        });
        assert_eq!(breaches, [false, true], "{:?}", spec(1, allow).cycle_settings);
    }
}

#[test]
fn the_judge_catches_an_engine_that_takes_a_foreign_node_for_a_terminated_one() {
    let mut world = world(group(1), []);
    world.add_foreign_node("far", "gce://project/zone/vm", "w");
    world.illusion = Some(|observation| {
        let Observation::Instances { states, .. } = observation else { return };
        for (_, instance) in states.iter_mut().filter(|(_, it)| it.state == InstanceState::Unlisted)
        {
            instance.state = InstanceState::Terminated;
        }
    });
    world.begin(World::spec("w", 1));
    world.run_for(20 * MINUTE);
    let breaches = &world.verdict().breaches;
    assert!(breaches.iter().any(|it| it.promise == Promise::OnlyTargets), "{breaches:?}");
}

#[test]
fn promise_2_is_counted_in_the_cluster_and_the_cloud_and_not_only_in_the_records() {
    let mut world = world(group(3), [App::deployment("web", 6)]);
    world.sabotage = Some(Promise::WithinConcurrency);
    world.begin(World::spec("w", 1));
    assert!(world.run_to_end());
    let breaches = &world.verdict().breaches;
    for counted in ["extra instances", "nodes cordoned", "nodes being drained", "nodes in flight"] {
        assert!(breaches.iter().any(|it| it.detail.contains(counted)), "{counted}: {breaches:?}");
    }
}
