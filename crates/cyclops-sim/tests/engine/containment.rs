//! One bad object, tenant or account harms only itself.

use cyclops_api::atlassian::v1::DrainPolicy;
use cyclops_plan::{
    model::{Ceiling, DisruptionBudget, Pdb, Terms},
    task::{Action, CloudRead},
    waits::is_by_design,
};
use cyclops_sim::{judge::Promise, world::Hooks};

use crate::support::*;

/// The groups `w`, with `w-1` and `w-2`, and `other`, with `other-3`.
fn two_groups() -> World {
    let mut world = World::new(1, [group(2), Group::new("other", 1)]);
    world.deploy([App::deployment("web", 4).with_budget(1)]);
    world.cloud.release_image("w", Machine::Healthy);
    world
}

#[test]
fn a_group_that_cannot_be_read_fails_only_the_request_that_names_it() {
    for bad in ["other".to_owned(), "x".repeat(256)] {
        let mut world = two_groups();
        world.cloud.locked.insert("other".to_owned());
        world.submit("doomed", World::spec("other", 1).with_node_group_name(&bad));
        world.spare("r", &bad);
        world.begin(World::spec("w", 1));
        world.succeeds();
        assert_eq!(world.cluster.requests["doomed"].status.phase.as_str(), "Failed");
    }
}

#[test]
fn the_judge_catches_an_engine_that_reads_all_groups_in_one_call() {
    let mut world = two_groups();
    world.cloud.locked.insert("other".to_owned());
    world.tampering = Some(|action| {
        if let Action::Read(CloudRead::Groups { names, .. }) = action {
            names.push("other".to_owned());
        }
    });
    world.spare("r", "other");
    world.begin(World::spec("w", 1));
    world.run_for(20 * MINUTE);
    let breaches = &world.verdict().breaches;
    assert!(breaches.iter().any(|it| it.promise == Promise::HarmContained), "{breaches:?}");
}

#[test]
fn a_pod_that_cannot_be_read_holds_its_own_node_and_no_other() {
    let mut world = two_groups();
    let pod = world.start_unreadable_pod("other-3");
    world.spare("r", "tenant");
    world.begin(World::spec("w", 1));
    world.succeeds();

    world.delete_request("r");
    world.run_for(MINUTE);
    world.submit("its-own", World::spec("other", 1));
    world.run_for(5 * MINUTE);
    let waits = &world.cluster.requests["its-own"].status.waits;
    assert!(waits.iter().any(|it| it.reason == WaitReason::Unreadable), "{waits:?}");
    assert!(!world.cluster.pods[&pod.meta.uid.text()].is_terminating());
}

#[test]
fn a_pod_under_more_requirements_than_the_limit_is_left_to_the_api_server_whatever_the_drain_policy()
 {
    let policy = DrainPolicy::default;
    for policy in [policy(), policy().with_delete_pods(true), policy().with_skip(true)] {
        let mut world = world(group(1), [App::deployment("web", 1).with_budget(0)]);
        let absent: Vec<_> = (0..1000).map(|key| format!("key-{key}")).collect();
        for index in 0..6 {
            let meta = world.cluster.meta(&format!("long-{index}"));
            world.cluster.put(Pdb::new(meta, "default".into(), absent.join(",").parse().ok()));
        }
        world.begin(spec(1, |it| it.drain = Some(policy)));
        world.waits("w-1", &WaitReason::DisruptionBudget, &["more than 5000 requirements"]);
        assert_eq!(world.cluster.pods_on("w-1").filter(|pod| pod.is_available()).count(), 1);
    }
}

#[test]
fn a_thousand_hooks_on_one_pod_take_turns_and_one_refusal_spares_the_rest() {
    for (status, answer, calls) in [(200, "granted", 1000), (500, "rejected", 32)] {
        let mut world = world(group(1), [App::deployment("web", 1)]);
        for index in 0..1000 {
            let (ceiling, pods) = (Ceiling::Disruptions(1), "app=web".parse().ok());
            let terms = Terms { ceiling, pods, hook: Some(Hooks::v1("web")), ..Terms::default() };
            let meta = world.cluster.meta(&format!("b-{index:04}"));
            world.cluster.put(DisruptionBudget::new(meta, "default".into(), terms));
        }
        world.hooks.delays.insert("web".into(), Duration::from_secs(4));
        world.hooks.statuses.insert("web/health".into(), status);
        world.start_operator();
        world.ask(World::disruption("d", "w-1", false));
        world.run_for(Duration::from_secs(3));
        assert_eq!(world.hooks.calls.len(), 32);
        assert!(
            world.run_until(10 * MINUTE, |it| it.cluster.disruptions["d"].state().as_str()
                == answer)
        );
        assert!(
            (calls..calls + 32).contains(&world.hooks.calls.len()),
            "{}",
            world.hooks.calls.len()
        );
    }
}

#[test]
fn only_a_freeze_makes_a_wait_for_a_grant_by_design_whatever_its_message_says() {
    for is_frozen in [false, true] {
        let mut world = world(group(1), [App::deployment("web", 1)]);
        world.protect("web", 0, None);
        world.edit_terms("default/web", |terms| terms.freeze = is_frozen.then(|| "sale".into()));
        world.begin(World::spec("w", 1));
        world.run_for(5 * MINUTE);
        let request = &world.cluster.requests["r"];
        let mut wait =
            request.status.waits.iter().find(|it| it.reason == WaitReason::Grant).unwrap().clone();
        wait.message = if is_frozen { "no" } else { "Unhealthy: Budget frozen" }.to_owned();
        assert_eq!(is_by_design(world.snapshot().unwrap(), request, &wait), is_frozen);
    }
}
