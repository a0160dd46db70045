//! A cycle beside `kubectl drain` and its own plan, for the manual's recipes and a few seeds.

use cyclops_lab::{
    Result,
    compare::{
        case::{Case, Controller, Imitation, Workload},
        drain::{self, Programs},
    },
};
use serde_json::json;

use crate::support::{BINARY, operator_path};

/// Each case with whether its cycle succeeds, and what its plan and its request say.
fn known_cases() -> Vec<(Case, bool, &'static [&'static str])> {
    use Controller::{Custom, Deployment, Job};
    let one_down = json!({ "maxUnavailable": 1 });
    let spread =
        |policy| Workload::new("web", Deployment, 8).with_pdb(one_down.clone()).spread(policy);
    let unscaled = Workload::new("machines", Custom, 1).with_pdb(one_down.clone());
    let mut cases = vec![
        (
            Case::of("picky", [Workload::new("web", Deployment, 2).picky()]),
            false,
            &["Unschedulable!", "nodeSelector"][..],
        ),
        (Case::of("spread", [spread("Ignore")]), false, &["Unschedulable!", "topology spread"]),
        (Case::of("honouring", [spread("Honor")]), true, &["plan []"]),
        (Case::of("unscaled", [unscaled]), false, &["BudgetNeedsOwner", "SyncFailed"]),
        (Case::of("job", [Workload::new("once", Job, 1)]), true, &["JobFails"]),
    ];
    cases.extend(Imitation::ALL.map(|it| (Case::recipe(it), true, &[][..])));
    cases
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_empties_what_kubectl_drain_empties_and_the_plan_foresees_the_rest() -> Result<()> {
    let known = known_cases();
    let cases = known.iter().map(|(case, ..)| case.clone()).chain((0..3).map(Case::random));
    let programs = Programs { operator: &operator_path(), plug_in: BINARY.as_ref() };
    let (outcomes, verdict) = drain::compare(cases.collect(), programs).await?;
    let all = outcomes.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n");
    println!("{all}");
    for outcome in &outcomes {
        assert_eq!(outcome.fault(), None, "{outcome}");
    }
    for ((_, succeeds, parts), outcome) in known.iter().zip(&outcomes) {
        let is_as_expected = parts.iter().all(|part| outcome.to_string().contains(part));
        assert!(is_as_expected && outcome.has_succeeded() == *succeeds, "{outcome}");
    }
    assert!(verdict.breaches.is_empty(), "{:#?}", verdict.breaches);
    Ok(())
}
