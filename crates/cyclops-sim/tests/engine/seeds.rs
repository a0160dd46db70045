//! Random runs, and proof that their checks can fail.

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
        SpecUntouched,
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
