use cyclops_api::kube::core::DynamicObject;
use k8s_openapi::api::core::v1 as core;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Snapshot, Timestamp,
    snapshot::{Change, Observation},
};

fn observe(snapshot: &mut Snapshot, observation: Observation) {
    snapshot.observe(observation, Timestamp::UNIX_EPOCH);
}

/// Ends the lists, which also recomputes every budget.
fn end_lists(snapshot: &mut Snapshot) {
    use Change::ListEnded;
    snapshot.coverage.is_built = false;
    for ended in [
        Observation::Node(ListEnded),
        Observation::Pod(ListEnded),
        Observation::Claim(ListEnded),
        Observation::Volume(ListEnded),
        Observation::ApplicationBudget(ListEnded.into()),
        Observation::NodeBudget(ListEnded.into()),
        Observation::Disruption(ListEnded.into()),
    ] {
        observe(snapshot, ended);
    }
}

fn empty() -> Snapshot {
    let mut snapshot = Snapshot::default();
    end_lists(&mut snapshot);
    snapshot
}

/// An object with no fields is news of its deletion.
fn put(snapshot: &mut Snapshot, kind: &str, name: &str, mut object: Value) {
    fn change<K: DeserializeOwned, R: From<K>>(object: Value, is_gone: bool) -> Change<R> {
        let record = serde_json::from_value::<K>(object).unwrap().into();
        if is_gone { Change::Deleted(record) } else { Change::Watched(record) }
    }
    let is_gone = object.is_null();
    let meta = &mut object["metadata"];
    (meta["name"], meta["uid"]) = (name.into(), name.into());
    if matches!(kind, "pod" | "claim" | "adb") && meta["namespace"].is_null() {
        meta["namespace"] = "ns".into();
    }
    let observation = match kind {
        "node" => Observation::Node(change::<core::Node, _>(object, is_gone)),
        "pod" => Observation::Pod(change::<core::Pod, _>(object, is_gone)),
        "claim" => Observation::Claim(change::<core::PersistentVolumeClaim, _>(object, is_gone)),
        "volume" => Observation::Volume(change::<core::PersistentVolume, _>(object, is_gone)),
        "nd" => Observation::Disruption(change::<DynamicObject, _>(object, is_gone).into()),
        _ if object["metadata"]["namespace"].is_null() => {
            Observation::NodeBudget(change::<DynamicObject, _>(object, is_gone).into())
        }
        _ => Observation::ApplicationBudget(change::<DynamicObject, _>(object, is_gone).into()),
    };
    observe(snapshot, observation);
}

fn selector(app: &str) -> Value {
    json!({ "matchLabels": { "app": app } })
}

fn pod(app: &str, node: &str) -> Value {
    json!({ "metadata": { "labels": { "app": app } }, "spec": { "nodeName": node } })
}

fn claim(app: &str, volume: &str, phase: &str) -> Value {
    json!({ "metadata": { "labels": { "app": app } }, "spec": { "volumeName": volume }, "status": { "phase": phase } })
}

fn volume(claim: &str, terms: &Value) -> Value {
    json!({ "spec": { "claimRef": { "namespace": "ns", "name": claim }, "nodeAffinity": { "required": { "nodeSelectorTerms": terms } } } })
}

fn watched(snapshot: &Snapshot, budget: &str) -> String {
    snapshot.usage(budget).unwrap().status().watched_nodes.join(" ")
}

#[test]
fn a_pod_that_changes_recomputes_only_the_budgets_that_it_touches() {
    let mut snapshot = empty();
    for index in 0..1000 {
        put(
            &mut snapshot,
            "adb",
            &format!("b{index}"),
            json!({ "spec": { "maxDisruptions": 1, "podSelector": selector(&format!("a{index}")) } }),
        );
    }
    let mut cost = |name, pod| {
        let before = snapshot.budget_recomputations();
        put(&mut snapshot, "pod", name, pod);
        snapshot.budget_recomputations() - before
    };
    assert_eq!(cost("p", pod("a7", "n")), 1);
    assert_eq!(
        [
            cost("p", pod("a7", "n")),
            cost("sibling", pod("a7", "n")),
            cost("stranger", pod("other", "n"))
        ],
        [0; 3]
    );
    assert_eq!(
        [cost("sibling", Value::Null), cost("p", pod("a8", "n")), cost("p", Value::Null)],
        [0, 2, 1]
    );
}

#[test]
fn an_empty_selector_matches_nothing_and_a_malformed_one_its_whole_namespace() {
    let mut snapshot = empty();
    put(&mut snapshot, "pod", "own", pod("a", "n1"));
    put(
        &mut snapshot,
        "pod",
        "foreign",
        json!({ "metadata": { "namespace": "other" }, "spec": { "nodeName": "n2" } }),
    );
    put(&mut snapshot, "adb", "b", json!({ "spec": { "maxDisruptions": 1, "podSelector": {} } }));
    assert_eq!(watched(&snapshot, "ns/b"), "");
    put(
        &mut snapshot,
        "adb",
        "b",
        json!({ "spec": { "maxDisruptions": 1, "podSelector": selector("not a label") } }),
    );
    assert_eq!(watched(&snapshot, "ns/b"), "n1");
    assert!(
        snapshot.budgets_over(&["n1"])[0].refusal(&["n1"]).unwrap().contains("spec.podSelector")
    );
    assert!(snapshot.budgets_over(&["n2"]).is_empty());
}

#[test]
fn a_volume_reaches_the_nodes_that_kubernetes_would_let_use_it() {
    let mut snapshot = empty();
    for (name, disks) in [("n1", "1"), ("n2", "2"), ("n3", "3")] {
        put(&mut snapshot, "node", name, json!({ "metadata": { "labels": { "disks": disks } } }));
    }
    put(
        &mut snapshot,
        "adb",
        "b",
        json!({ "spec": { "maxDisruptions": 1, "pvcSelector": selector("a") } }),
    );
    put(&mut snapshot, "claim", "c", claim("a", "v", "Bound"));
    let disks =
        |operator, value| json!([{ "key": "disks", "operator": operator, "values": [value] }]);
    let name = |operator, value| json!([{ "key": "metadata.name", "operator": operator, "values": [value] }]);
    for (terms, expected) in [
        (json!([]), ""),
        (json!([{}]), ""),
        (json!([{ "matchExpressions": disks("In", "2") }]), "n2"),
        (
            json!([{ "matchExpressions": disks("Lt", "2") }, { "matchExpressions": disks("Gt", "2") }]),
            "n1 n3",
        ),
        (json!([{ "matchFields": name("In", "n3") }]), "n3"),
        (
            json!([{ "matchFields": name("NotIn", "n3"), "matchExpressions": disks("Gt", "1") }]),
            "n2",
        ),
    ] {
        put(&mut snapshot, "volume", "v", volume("c", &terms));
        assert_eq!(watched(&snapshot, "ns/b"), expected, "{terms}");
    }
}

fn random_change(snapshot: &mut Snapshot, rng: &mut fastrand::Rng) {
    let kind = ["node", "pod", "claim", "volume", "adb", "ndb", "nd"][rng.usize(..7)];
    let (index, app, node) =
        (rng.u8(..3), ["a", "b"][rng.usize(..2)], format!("node{}", rng.u8(..3)));
    let term =
        json!([{ "matchExpressions": [{ "key": "app", "operator": "In", "values": [app] }] }]);
    let object = match kind {
        _ if rng.u8(..4) == 0 => Value::Null,
        "node" => json!({ "metadata": { "labels": { "app": app } } }),
        "pod" => pod(app, &node),
        "claim" => claim(
            app,
            &format!("volume{index}"),
            ["Bound", "Bound", "Pending", "Lost"][rng.usize(..4)],
        ),
        "volume" => volume(&format!("claim{index}"), &term),
        "adb" => {
            json!({ "spec": { "maxDisruptions": 1, "podSelector": selector(app), "pvcSelector": rng.bool().then(|| selector("a")) } })
        }
        "ndb" => {
            json!({ "spec": { "maxDisruptedNodes": 2, "minUndisruptedNodes": 1, "nodeSelector": selector(app) } })
        }
        _ => {
            let entry = json!({ "reference": { "kind": "NodeDisruptionBudget", "namespace": "", "name": "ndb0" }, "ok": true, "reason": "" });
            let nodes = [node, "node0".into()][..rng.usize(..3)].to_vec();
            let state = if rng.bool() { "granted" } else { "pending" };
            json!({ "spec": { "nodeSelector": selector(app) }, "status": { "state": state, "disruptedNodes": nodes, "disruptedDisruptionBudgets": [entry] } })
        }
    };
    put(snapshot, kind, &format!("{kind}{index}"), object);
}

#[test]
fn following_each_change_gives_what_starting_over_does() {
    let summary = |snapshot: &Snapshot| {
        let coverage = &snapshot.coverage;
        let covers = coverage.covers.values().map(|it| (it.status(), &it.nodes, &it.doubt));
        let indexes = [&coverage.by_node, &coverage.by_disruption, &coverage.with_lost_claims];
        format!("{:?} {indexes:?} {:?}", covers.collect::<Vec<_>>(), coverage.loads)
    };
    for seed in 0..300 {
        let (mut snapshot, mut rng) = (empty(), fastrand::Rng::with_seed(seed));
        (0..rng.u8(..80)).for_each(|_| random_change(&mut snapshot, &mut rng));
        let followed = summary(&snapshot);
        end_lists(&mut snapshot);
        assert_eq!(followed, summary(&snapshot), "seed {seed}");
    }
}

#[test]
fn a_namespace_past_a_limit_holds_only_its_own_nodes_until_it_is_back_within_it() {
    let absent = |key| json!({ "key": format!("k{key}"), "operator": "DoesNotExist" });
    let long = json!({ "matchExpressions": (0..1000).map(absent).collect::<Vec<_>>() });
    for (most, (field, each), claims, cause) in [
        (2000, ("podSelector", selector("none")), 0, "2000 budgets"),
        (50, ("podSelector", long.clone()), 0, "50000 requirements"),
        (5, ("pvcSelector", long), 1000, "5000000 pairs"),
    ] {
        let mut snapshot = empty();
        let mut stranger = pod("a", "theirs");
        stranger["metadata"]["namespace"] = "other".into();
        put(&mut snapshot, "pod", "stranger", stranger);
        put(&mut snapshot, "pod", "own", pod("a", "ours"));
        for index in 0..claims {
            put(&mut snapshot, "claim", &format!("c{index}"), claim("a", "", "Pending"));
        }
        let budget = json!({ "spec": { "maxDisruptions": 1, field: each } });
        let closures = |snapshot: &Snapshot| -> Vec<_> {
            snapshot.coverage.covers().filter_map(|it| it.budget.terms.malformed.clone()).collect()
        };
        for index in 0..most {
            put(&mut snapshot, "adb", &format!("b{index}"), budget.clone());
        }
        assert_eq!(
            (snapshot.coverage.covers().count(), closures(&snapshot).len()),
            (most, 0),
            "{cause}"
        );

        put(&mut snapshot, "adb", "last", budget);
        assert_eq!(snapshot.coverage.covers().count(), 1, "{cause}");
        assert!(closures(&snapshot)[0].contains(cause), "{:?}", closures(&snapshot));
        let held = ["ours", "theirs"].map(|node| snapshot.coverage.over(&snapshot, node).len());
        assert_eq!(held, [1, 0], "{cause}");

        put(&mut snapshot, "adb", "last", Value::Null);
        let later = Timestamp::UNIX_EPOCH + super::load::RECOUNT_AFTER;
        snapshot.observe(Observation::OutageEnded, later);
        assert_eq!(
            (snapshot.coverage.covers().count(), closures(&snapshot).len()),
            (most, 0),
            "{cause}"
        );
    }
}
