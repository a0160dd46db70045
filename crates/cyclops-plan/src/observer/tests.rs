use std::time::Duration;

use cyclops_api::{Validate, kube::core::DynamicObject};
use k8s_openapi::api::{apps::v1 as apps, core::v1 as core};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{
    snapshot::{Change::Watched, Observation},
    time::TimeExt,
};

/// Each NodeGroup has a cloud group and a label of its own name. Times are in hours.
#[derive(Default)]
struct Cluster {
    snapshot: Snapshot,
    drifts: Drifts,
}

fn hour(hours: u64) -> Timestamp {
    Timestamp::UNIX_EPOCH.plus(Duration::from_hours(hours))
}

fn object<T: DeserializeOwned>(name: &str, created: u64, mut object: Value) -> T {
    let meta = &mut object["metadata"];
    (meta["name"], meta["uid"], meta["creationTimestamp"]) =
        (name.into(), name.into(), json!(hour(created)));
    serde_json::from_value(object).unwrap()
}

impl Cluster {
    fn observe(&mut self, observation: Observation) -> &mut Self {
        self.snapshot.observe(observation, hour(0));
        self
    }

    fn group(&mut self, name: &str, mut spec: Value, status: &Value) -> &mut Self {
        spec["nodeGroupName"] = name.into();
        spec["nodeSelector"] = json!({ "matchLabels": { "group": name } });
        if spec["cycleSettings"].is_null() {
            spec["cycleSettings"] = json!({ "method": "Drain", "concurrency": 1 });
        }
        self.drifts.entry(name.into()).or_insert(Ok(Drift::default()));
        let group: DynamicObject = object(name, 0, json!({ "spec": spec, "status": status }));
        self.observe(Observation::NodeGroup(Box::new(Watched(group.into()))))
    }

    fn node(
        &mut self,
        group: &str,
        name: &str,
        created: u64,
        lacks: Option<(&str, bool)>,
    ) -> &mut Self {
        if let (Some((wants, needs_opt_in)), Some(Ok(drift))) = (lacks, self.drifts.get_mut(group))
        {
            drift.outdated.insert(
                name.into(),
                Difference { has: "v0".into(), wants: wants.into(), needs_opt_in },
            );
        }
        let node =
            json!({ "metadata": { "labels": { "group": group } }, "spec": { "providerID": name } });
        self.observe(Observation::Node(Watched(object::<core::Node>(name, created, node).into())))
    }

    /// Adds a group with the one node `<name>-1`, which lacks `v1`.
    fn outdated(&mut self, name: &str, spec: Value) -> &mut Self {
        self.group(name, spec, &Value::Null).node(
            name,
            &format!("{name}-1"),
            0,
            Some(("v1", false)),
        )
    }

    fn request(&mut self, group: &str, name: &str, created: u64, phase: &str) -> &mut Self {
        let complete = json!({ "type": "Complete", "status": "True", "reason": "", "message": "", "lastTransitionTime": hour(created + 2) });
        let status = json!({ "phase": phase, "message": "", "conditions": [complete] });
        let request = json!({ "spec": { "nodeGroupsList": [group] }, "status": status });
        let request: DynamicObject = object(name, created, request);
        self.observe(Observation::Request(Box::new(Watched(request.into()))))
    }

    fn survey(&self) -> Vec<Survey> {
        let settings = Settings {
            namespace: "ns".into(),
            daemon_set_namespaces: vec!["watched".into()],
            report_only: false,
        };
        survey(&self.snapshot, &self.drifts, &settings, hour(100))
    }

    /// For each group: the nodes of its request, or else why it has none.
    fn outcomes(&self) -> Vec<String> {
        let outcome = |survey: Survey| match survey.request {
            Some((request, _)) => request.spec.node_names.join(","),
            None => survey.status.condition(conditions::HELD).unwrap().reason.clone(),
        };
        self.survey().into_iter().map(outcome).collect()
    }
}

#[test]
fn drift_that_the_go_observer_would_miss_is_only_reported_until_the_group_opts_in() {
    let mut cluster = Cluster::default();
    cluster.group("a", json!({}), &Value::Null).node("a", "current", 0, None).node(
        "a",
        "old",
        0,
        Some(("ami", true)),
    );
    assert_eq!(cluster.outcomes(), ["NotOptedIn"]);
    let status = cluster.survey().remove(0).status;
    assert_eq!((status.num_nodes, status.num_outdated_nodes), (Some(2), Some(1)));
    assert_eq!(status.outdated_nodes[0].message, "it has v0, and should have ami");

    assert_eq!(
        cluster.group("a", json!({ "cycleOnAnyDrift": true }), &Value::Null).outcomes(),
        ["old"]
    );
    let spec = json!({ "cycleOnAnyDrift": true, "reportOnly": true });
    assert_eq!(cluster.group("a", spec, &Value::Null).outcomes(), ["ReportOnly"]);
}

#[test]
fn a_bad_or_disabled_group_harms_only_itself() {
    let mut cluster = Cluster::default();
    for (name, settings) in [
        ("a", json!({ "method": "Drain", "concurrency": 1, "cyclingTimeout": "1d" })),
        ("b", json!({ "method": "Drain" })),
        ("c", json!({ "method": "Drain", "concurrency": 1, "cyclingTimeout": "-1m" })),
    ] {
        cluster.outdated(name, json!({ "cycleSettings": settings, "priority": -1 }));
    }
    assert_eq!(
        cluster.outdated("d", json!({})).outcomes(),
        ["Unusable", "Unusable", "Unusable", "d-1"]
    );
}

#[test]
fn failures_lock_a_group_past_its_limit_and_until_a_request_succeeds() {
    let mut cluster = Cluster::default();
    cluster.outdated("a", json!({ "maxFailedCycleNodeRequests": 1 }));
    assert_eq!(cluster.request("a", "one", 1, "Failed").outcomes(), ["a-1"]);
    assert_eq!(cluster.request("a", "two", 2, "Failed").outcomes(), ["TooManyFailures"]);
    assert_eq!(cluster.request("a", "three", 3, "").outcomes(), ["RequestRunning"]);
    assert_eq!(cluster.request("a", "three", 3, "Successful").outcomes(), ["a-1"]);
}

#[test]
fn later_priorities_wait_for_earlier_ones_but_not_for_a_tolerated_failure() {
    let mut cluster = Cluster::default();
    cluster.outdated("a", json!({ "priority": -1, "maxFailedCycleNodeRequests": 1 }));
    cluster.outdated("b", json!({})).outdated("c", json!({}));
    assert_eq!(cluster.outcomes(), ["a-1", "Priority", "Priority"]);

    cluster.drifts.insert("a".into(), Err("throttled".into()));
    assert_eq!(cluster.outcomes(), ["Free", "Priority", "Priority"]);
    assert_eq!(
        cluster.survey()[0].status.condition(conditions::OUTDATED).unwrap().status,
        "Unknown"
    );

    cluster.drifts.insert("a".into(), Ok(Drift::default()));
    assert_eq!(
        cluster.request("a", "one", 1, "ScalingUp").outcomes(),
        ["RequestRunning", "Priority", "Priority"]
    );
    assert_eq!(cluster.request("a", "one", 1, "Failed").outcomes(), ["Free", "b-1", "c-1"]);
    assert_eq!(
        cluster.request("a", "two", 2, "Failed").outcomes(),
        ["TooManyFailures", "Priority", "Priority"]
    );
}

#[test]
fn it_stops_when_a_replacement_lacks_what_it_was_to_bring_but_not_for_a_newer_release() {
    let last = json!({ "lastRequest": { "name": "last", "at": hour(10), "goals": ["v1"] } });
    let mut cluster = Cluster::default();
    cluster.group("a", json!({}), &last);
    assert_eq!(cluster.node("a", "left", 9, Some(("v1", false))).outcomes(), ["left"]);
    assert_eq!(cluster.node("a", "new", 11, Some(("v2", false))).outcomes(), ["left,new"]);
    assert_eq!(
        cluster.node("a", "new", 11, Some(("v1", false))).outcomes(),
        ["ReplacementOutdated"]
    );
    cluster.request("a", "last", 10, "Successful");
    assert_eq!(cluster.outcomes(), ["ReplacementOutdated"]);
    assert_eq!(cluster.node("a", "new", 13, Some(("v1", false))).outcomes(), ["left,new"]);
}

#[test]
fn old_nodes_are_replaced_unless_the_last_request_outlasted_its_own() {
    for (age, outcome) in [("90h0m0s", "Free"), ("89h0m0s", "n"), ("1h0m0s", "ReplacementOutdated")]
    {
        let last = json!({ "lastRequest": { "name": "last", "at": hour(10), "goals": [format!("an age below {age}")] } });
        let mut cluster = Cluster::default();
        cluster.group("a", json!({ "maxNodeAge": age }), &last).node("a", "n", 11, None);
        assert_eq!(cluster.request("a", "last", 10, "Successful").outcomes(), [outcome]);
    }
}

#[test]
fn a_daemon_set_counts_if_it_updates_on_delete_and_only_its_own_revisions_do() {
    let mut cluster = Cluster::default();
    cluster.group("a", json!({}), &Value::Null);
    for (name, namespace, strategy, revisions) in [
        ("outdated", "watched", "OnDelete", &["running", "next"][..]),
        ("current", "watched", "OnDelete", &["last", "running"]),
        ("bare", "watched", "OnDelete", &[]),
        ("rolling", "watched", "RollingUpdate", &["running", "next"]),
        ("elsewhere", "other", "OnDelete", &["running", "next"]),
    ] {
        let owned = |hash: &str| {
            let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": name, "uid": name, "controller": true });
            json!({ "labels": { "controller-revision-hash": hash }, "ownerReferences": [owner] })
        };
        let set = json!({ "metadata": { "namespace": namespace }, "spec": { "updateStrategy": { "type": strategy } } });
        let pod = json!({ "metadata": owned("running"), "spec": { "nodeName": name }, "status": { "phase": "Running" } });
        cluster.node("a", name, 0, None);
        cluster.observe(Observation::DaemonSet(Watched(
            object::<apps::DaemonSet>(name, 0, set).into(),
        )));
        cluster.observe(Observation::Pod(Watched(object::<core::Pod>(name, 0, pod).into())));
        for (number, hash) in revisions.iter().enumerate() {
            let revision = json!({ "metadata": owned(hash), "revision": number });
            let revision: apps::ControllerRevision = object(&format!("{name}-{hash}"), 0, revision);
            cluster.observe(Observation::Revision(Watched(revision.into())));
        }
    }
    assert_eq!(cluster.outcomes(), ["outdated"]);
}

#[test]
fn a_request_is_valid_and_small_for_any_group_and_is_named_alike_until_it_is_seen() {
    let name = format!("{}.example", "x".repeat(50));
    let mut cluster = Cluster::default();
    cluster.group(&name, json!({ "skipInitialHealthChecks": true }), &Value::Null);
    for index in 0..5000 {
        cluster.node(
            &name,
            &format!("ip-10-0-0-{index}.eu-central-1.compute.internal"),
            0,
            Some(("v1", false)),
        );
    }
    let make = |cluster: &Cluster| cluster.survey().remove(0).request.unwrap().0;
    let request = make(&cluster);
    assert_eq!(request.validate(), Ok(()));
    assert!(request.spec.skip_initial_health_checks && request.spec.skips_missing_named_nodes());
    assert!(json!(request).to_string().len() < 128 * 1024);
    assert_eq!(make(&cluster).metadata.name, request.metadata.name);
    assert_ne!(
        make(cluster.request(&name, "seen", 1, "Successful")).metadata.name,
        request.metadata.name
    );
}

#[test]
fn in_place_a_mark_an_old_version_or_the_age_of_the_last_maintenance_outdates_a_node() {
    let mut cluster = Cluster::default();
    let in_place = json!({ "reboot": "reboot", "expect": { "kernelVersion": "6.2" } });
    let spec = json!({
        "nodeSelector": { "matchLabels": { "group": "a" } },
        "cycleSettings": { "method": "Drain", "inPlace": in_place },
        "maintainWhen": { "labels": ["reboot=true"], "annotations": ["update"] },
        "maxNodeAge": "50h",
    });
    let group: DynamicObject = object("a", 0, json!({ "spec": spec }));
    cluster.observe(Observation::NodeGroup(Box::new(Watched(group.into()))));
    for (name, label, annotation, kernel, maintained) in [
        ("annotated", "", "update", "6.2", 90),
        ("current", "false", "other", "6.2", 90),
        ("just-done", "true", "update", "6.2", 95),
        ("labelled", "true", "other", "6.2", 90),
        ("long-ago", "", "other", "6.2", 50),
        ("old-kernel", "", "other", "6.1", 90),
    ] {
        let annotations = json!({
            annotation: "x",
            "cyclops.atlassian.com/maintained-at": hour(maintained),
            "cyclops.atlassian.com/maintained-for": "1",
        });
        let metadata =
            json!({ "labels": { "group": "a", "reboot": label }, "annotations": annotations });
        let node =
            json!({ "metadata": metadata, "status": { "nodeInfo": { "kernelVersion": kernel } } });
        cluster.observe(Observation::Node(Watched(object::<core::Node>(name, 0, node).into())));
    }
    assert_eq!(cluster.outcomes(), ["annotated,labelled,long-ago,old-kernel"]);
    assert_eq!(cluster.survey().remove(0).request.unwrap().0.validate(), Ok(()));
}
