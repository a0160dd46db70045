//! Random runs, and proof that their checks can fail.

use cyclops_api::atlassian::v1::{CycleNodeRequestPhase, DrainPolicy};
use cyclops_plan::{
    model::{InstanceState, Pdb},
    snapshot::Observation,
    task::{Action, ClusterCall},
};
use cyclops_sim::{
    judge::Promise,
    scenario::{self, Capabilities, Keep, Kind},
};

use crate::support::*;

#[test]
fn two_thousand_random_runs_keep_every_promise() {
    let failed = scenario::run_all(0..2000, Kind::default());
    assert!(failed.is_empty(), "replay one with `cargo xtask simulate --seed N`: {failed:#?}");
}

#[test]
fn random_runs_keep_every_promise_on_a_provider_that_can_only_resize() {
    let failed = scenario::run_all(0..500, Kind::Replacing(Capabilities::RESIZE_ONLY));
    assert!(
        failed.is_empty(),
        "replay one with `cargo xtask simulate --resize-only --seed N`: {failed:#?}"
    );
}

#[test]
fn random_runs_keep_every_promise_in_karpenters_pools() {
    let failed = scenario::run_all(0..600, Kind::Replacing(Capabilities::ON_DEMAND));
    assert!(
        failed.is_empty(),
        "replay one with `cargo xtask simulate --karpenter --seed N`: {failed:#?}"
    );
}

#[test]
fn random_runs_in_place_keep_every_promise() {
    let failed = scenario::run_all(0..1000, Kind::InPlace);
    assert!(
        failed.is_empty(),
        "replay one with `cargo xtask simulate --in-place --seed N`: {failed:#?}"
    );
}

#[test]
fn random_drains_by_other_tools_overrun_no_budget() {
    let failed = scenario::run_all(0..300, Kind::Guarded);
    assert!(
        failed.is_empty(),
        "replay one with `cargo xtask simulate --guard --seed N`: {failed:#?}"
    );
}

/// Each once found a fault that takes several misfortunes at once.
#[test]
fn rare_runs_keep_every_promise() {
    let replacing = [
        11347, 13696, 18047, 23535, 41070, 45978, 57771, 61075, 62781, 65069, 69991, 70368, 76256,
        78214, 84714, 85049, 88593, 98726, 113_232, 124_665, 128_039, 129_821, 134_703, 141_224,
        141_602, 142_698, 147_900, 149_073, 180_637, 186_299, 201_464,
    ]
    .map(|seed| (seed, Kind::default()));
    let in_place =
        [7118, 17837, 20297, 66711, 129_640, 141_969, 169_819].map(|seed| (seed, Kind::InPlace));
    let in_pools = [
        4135, 5135, 7754, 15512, 17467, 35971, 59342, 62557, 76230, 109_467, 121_880, 159_065,
        166_531, 176_735,
    ]
    .map(|seed| (seed, Kind::Replacing(Capabilities::ON_DEMAND)));
    let resizing = [37455, 68061, 73858, 120_191, 180_387, 183_069]
        .map(|seed| (seed, Kind::Replacing(Capabilities::RESIZE_ONLY)));
    for (seed, kind) in replacing.into_iter().chain(in_place).chain(in_pools).chain(resizing) {
        assert_eq!(scenario::run(seed, kind, Keep::Nothing).problems, [""; 0], "seed {seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        let [first, second] = [(); 2].map(|()| {
            scenario::run(seed, Kind::default(), Keep::Transcript).world.transcript.unwrap()
        });
        assert!(first.lines().count() > 50 && first == second, "seed {seed}");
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

#[track_caller]
fn assert_breach(world: &World, part: &str) {
    let breaches = &world.verdict().breaches;
    assert!(breaches.iter().any(|it| it.detail.contains(part)), "{part}: {breaches:?}");
}

#[test]
fn a_warning_excuses_only_the_claim_that_it_names() {
    let mut world = world(group(1), [App::stateful_set("db", 2, Some(Storage::Local))]);
    world.tampering = Some(|action| {
        if let Action::Cluster(ClusterCall::Announce(event)) = action {
            event.message = event.message.replace("data-db-1", "data-db-0");
        }
    });
    world.begin(spec(1, |it| it.allow_local_volume_loss = true));
    assert!(world.run_to_end());
    assert_breach(&world, "the data of default/data-db-1");
    assert_eq!(world.verdict().breaches.len(), 1);
}

#[test]
fn the_judge_counts_a_budgets_pods_itself_whatever_else_has_failed() {
    let mut world = World::new(1, [group(1), Group::new("other", 1)]);
    world.silence("other-2");
    world.deploy([App::deployment("web", 3).with_budget(1)]);
    world.faults.budget_lag = 600 * MINUTE;
    world.cluster.edit("web-0", |it: &mut Pdb| it.disruptions_allowed = 3);
    world.begin(World::spec("w", 1));
    world.run_for(5 * MINUTE);
    assert_breach(&world, "left 1 of the 2 pods");
}

#[test]
fn the_judge_does_not_wait_for_the_engines_own_account_of_a_request_or_a_node() {
    let mut idle = world(group(1), []);
    idle.tampering = Some(|action| {
        if let Action::Cluster(ClusterCall::WriteRequestStatus { to, .. }) = action {
            to.phase = CycleNodeRequestPhase::Successful;
        }
    });
    idle.begin(World::spec("w", 1));
    assert!(idle.run_to_end());
    assert_breach(&idle, "is still there");

    // It takes the pods of the next node for those of the one in flight.
    let mut hasty = world(group(2), [App::deployment("web", 2)]);
    hasty.illusion = Some(|observation| {
        if let Observation::Pod(change) = observation
            && let Some(pod) = change.record_mut().filter(|it| it.node.as_deref() == Some("w-2"))
        {
            pod.node = Some("w-1".into());
        }
    });
    hasty.begin(World::spec("w", 1).with_node_names(["w-1", "w-2"]));
    hasty.run_for(5 * MINUTE);
    assert_breach(&hasty, "lost a pod while it was not being replaced");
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
    for counted in ["extra instances", "nodes cordoned", "nodes being drained", "nodes in flight"] {
        assert_breach(&world, counted);
    }
}
