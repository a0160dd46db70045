//! The crate as another tool would use it, without a cluster.

#![cfg(test)]

use std::{num::NonZeroU32, time::Duration};

use cyclops_api::{
    FieldError, Validate,
    atlassian::v1::*,
    cyclops::v1alpha1::{rke::*, *},
    etcd::v1beta2::*,
    k8s_openapi::api::core::v1::{Node, NodeSpec, Toleration},
    node::*,
    nodedisruption::v1alpha1::*,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn paths(errors: impl IntoIterator<Item = FieldError>) -> Vec<String> {
    errors.into_iter().map(|error| error.path).collect()
}

#[test]
fn errors_carry_the_path_of_each_field() {
    let check = |wait: &str| json!({ "endpoint": "http://{{ .NodeIP }}", "waitPeriod": wait });
    let request: CycleNodeRequest = read(json!({
        "metadata": { "name": "Bad" },
        "spec": {
            "nodeGroupName": "",
            "selector": {},
            "cycleSettings": { "method": "drain" },
            "healthChecks": [check("5m"), check("0s")],
            "preTerminationChecks": [{ "triggerEndpoint": "x", "healthCheck": check("1s"), "tls": { "key": "K" } }],
        },
    }));
    assert_eq!(
        paths(request.validate().unwrap_err()),
        [
            "metadata.name",
            "spec.nodeGroupName",
            "spec.selector",
            "spec.cycleSettings.method",
            "spec.healthChecks[1].waitPeriod",
            "spec.preTerminationChecks[0].triggerEndpoint",
            "spec.preTerminationChecks[0].tls",
        ]
    );
    assert_eq!(paths(request.warnings()), ["spec.cycleSettings.concurrency"]);
}

#[test]
fn a_request_belongs_to_the_node_group_with_the_same_cloud_groups() {
    let spec = CycleNodeRequestSpec::default().with_node_groups_list(["b", "", "a", "b"]);
    let request = CycleNodeRequest::new("request", spec);
    let group = |list: &[&str]| {
        NodeGroup::new(
            "any",
            NodeGroupSpec::default().with_node_group_name("a").with_node_groups_list(list.to_vec()),
        )
    };
    assert!(request.belongs_to(&group(&["b"])));
    assert!(!request.belongs_to(&group(&[])) && !request.belongs_to(&group(&["b", "c"])));
}

#[test]
fn the_cluster_name_and_an_unknown_phase_are_written_back_as_they_came() {
    let written = json!({
        "apiVersion": "atlassian.com/v1",
        "kind": "CycleNodeRequest",
        "metadata": {},
        "clusterName": "production",
        "spec": { "nodeGroupName": "", "selector": {}, "cycleSettings": { "method": "Wait", "cyclingTimeout": "1.5h" } },
        "status": { "phase": "Soaking", "message": "" },
    });
    let request: CycleNodeRequest = read(written.clone());
    assert!(!request.phase().is_known() && !request.phase().is_terminal());
    assert_eq!(serde_json::to_value(&request).unwrap(), written);
}

#[test]
fn one_kind_is_not_read_as_another() {
    let error =
        serde_json::from_value::<NodeGroup>(json!({ "kind": "CycleNodeRequest" })).unwrap_err();
    assert_eq!(error.to_string(), r#"kind is "CycleNodeRequest", not "NodeGroup""#);
}

#[test]
fn null_reads_as_absent() {
    let nulls = json!({ "machinePools": [null], "etcd": null, "machineSelectorConfig": null, "registries": { "mirrors": { "a": null } } });
    assert_eq!(read::<RKEConfig>(nulls), RKEConfig::default().with_registries(Registry::default()));
    assert_eq!(
        read::<NodeDisruption>(json!({ "metadata": null, "spec": null, "status": null })),
        NodeDisruption::default()
    );
    assert_eq!(
        read::<ClusterStatus>(json!({ "phase": null, "members": null, "controlPaused": null })),
        ClusterStatus::default()
    );

    let from_go: NodeDisruptionSpec = read(
        json!({ "retry": { "deadline": null }, "startDate": null, "duration": "0s", "nodeSelector": {} }),
    );
    assert_eq!(
        (from_go.deadline(), from_go.expected_duration(), from_go.node_selector()),
        (None, None, Ok(None))
    );
}

#[test]
fn values_whose_presence_is_their_meaning_are_kept() {
    let options = json!({ "ignoreDaemonSets": false, "gracePeriod": 0 });
    assert_eq!(serde_json::to_value(read::<DrainOptions>(options.clone())).unwrap(), options);
    let free = json!({ "machineGlobalConfig": { "profile": null, "nested": { "list": [null] } } });
    assert_eq!(serde_json::to_value(read::<RKEConfig>(free.clone())).unwrap(), free);
    let spec = json!({ "size": 1, "selfHosted": {}, "stray": 1, "pod": { "livenessProbe": {} } });
    assert_eq!(serde_json::to_value(read::<ClusterSpec>(spec.clone())).unwrap(), spec);
}

#[test]
fn budget_statuses_have_the_fields_that_go_clients_require() {
    let status = json!({ "currentDisruptions": 0, "disruptionsAllowed": 0, "disruptions": [] });
    assert_eq!(serde_json::to_value(DisruptionBudgetStatus::default()).unwrap(), status);
    let entry: DisruptedBudgetStatus = read(json!({ "ok": false, "reason": "" }));
    assert_eq!(
        serde_json::to_value(entry).unwrap(),
        json!({ "ok": false, "reason": "", "preparing": false })
    );
}

#[test]
fn a_budget_with_no_types_applies_to_all_and_a_v2_hook_replaces_the_v1() {
    let hook = |url: &str| Hook::default().with_url(url);
    let budget = ApplicationDisruptionBudgetSpec::default()
        .with_health_hook(hook("http://one"))
        .with_hook_v2_base_path(hook(""));
    assert!(
        budget.applies_to("anything") && budget.v1_hook().is_some() && budget.v2_hook().is_none()
    );
    let budget = budget
        .with_supported_node_disruption_types(["reboot"])
        .with_hook_v2_base_path(hook("http://two"));
    assert!(budget.applies_to("reboot") && !budget.applies_to("") && budget.v1_hook().is_none());
}

#[test]
fn an_etcd_cluster_keeps_the_version_that_it_has() {
    let cluster = EtcdCluster::new(
        "store",
        ClusterSpec::default().with_base_image("old").with_repository(""),
    );
    assert_eq!(cluster.image(), format!("old:v{}", EtcdCluster::DEFAULT_VERSION));
    assert_eq!(
        cluster.with_status(ClusterStatus::default().with_current_version("3.3.15")).image(),
        "old:v3.3.15"
    );
}

#[test]
fn an_invalid_etcd_cluster_names_each_field() {
    let cluster: EtcdCluster = read(json!({ "spec": {
        "size": 8,
        "version": "3.4",
        "pod": { "labels": { "etcd_x": "" }, "etcdEnv": [{ "name": "ETCD_NAME" }], "ClusterDomain": "local" },
        "TLS": { "static": { "operatorSecret": "client" } },
        "Tls": {},
    }}));
    assert_eq!(
        paths(cluster.validate().unwrap_err()),
        [
            "spec.size",
            "spec.version",
            "spec.pod.labels[etcd_x]",
            "spec.pod.etcdEnv[0].name",
            "spec.pod.ClusterDomain",
            "spec.TLS.static",
            "spec.Tls"
        ]
    );
}

#[test]
fn surge_rounds_up_and_unavailability_down() {
    for (quantity, update, expected) in [
        (10, json!({ "maxSurge": "30%", "maxUnavailable": "30%" }), (3, 3)),
        (5, json!({ "maxSurge": "25%", "maxUnavailable": "25%" }), (2, 1)),
        (3, json!({ "maxSurge": 0, "maxUnavailable": "10%" }), (0, 1)),
        (3, json!(null), (1, 0)),
        (3, json!({ "maxUnavailable": 9 }), (1, 3)),
    ] {
        let pool: RKEMachinePool =
            read(json!({ "name": "a", "machineConfigRef": {}, "rollingUpdate": update }));
        let limits = pool.rollout_limits(quantity).unwrap();
        assert_eq!((limits.surge, limits.unavailable), expected, "{update}");
    }
}

#[test]
fn a_range_overrides_max_unhealthy() {
    let pool = RKEMachinePool::default();
    assert_eq!(pool.repair_limit(6).unwrap().range(), 0..=6);
    let pool = pool.with_max_unhealthy("2");
    assert_eq!(pool.repair_limit(6).unwrap().range(), 0..=2);
    for range in ["[3-5]", "3-5"] {
        assert_eq!(
            pool.clone().with_unhealthy_range(range).repair_limit(6).unwrap().range(),
            3..=5
        );
    }
    for range in ["[5-3]", "[3-5", "3", "[+3-5]", "[-1-5]", "[3-99999999999]"] {
        assert_eq!(
            pool.clone().with_unhealthy_range(range).repair_limit(6).unwrap_err().path,
            "unhealthyRange"
        );
    }
}

#[test]
fn health_is_checked_only_with_a_node_timeout() {
    let pool = RKEMachinePool::default().with_unhealthy_node_timeout(Duration::ZERO);
    assert_eq!((pool.unhealthy_timeout(), pool.startup_timeout()), (None, None));
    let pool = pool.with_unhealthy_node_timeout(Duration::from_mins(5));
    assert_eq!(pool.startup_timeout(), Some(Duration::from_mins(10)));
    assert_eq!(pool.with_node_startup_timeout(Duration::ZERO).startup_timeout(), None);
}

#[test]
fn only_a_concurrency_of_zero_is_unlimited() {
    for (written, expected) in [("", 1), ("0", 0), ("3", 3), ("25%", 3), ("0%", 1)] {
        let strategy = ClusterUpgradeStrategy::default().with_worker_concurrency(written);
        assert_eq!(strategy.worker_limit(10), Ok(NonZeroU32::new(expected)), "{written:?}");
    }
}

#[test]
fn a_host_name_limit_out_of_range_gives_way_to_the_default() {
    let config = RKEConfig::default().with_machine_pool_defaults(
        RKEMachinePoolDefaults::default().with_hostname_length_limit(15),
    );
    let limit = |config: &RKEConfig, own| {
        config.hostname_length_limit(&RKEMachinePool::default().with_hostname_length_limit(own))
    };
    assert_eq!(
        [limit(&config, 20), limit(&config, 9), limit(&RKEConfig::default(), 0)],
        [20, 15, 63]
    );
    assert!(shorten_name(&"é".repeat(20), 10).len() <= 10);
}

#[test]
fn an_invalid_pool_names_each_field() {
    let pool = json!({ "name": "Workers", "machineConfigRef": {}, "rollingUpdate": { "maxSurge": "many" }, "taints": [{ "key": "a", "effect": "Never" }] });
    let set: MachinePoolSet = read(json!({ "spec": { "rkeConfig": { "machinePools": [pool] } } }));
    let expected =
        [".name", ".machineConfigRef", "", ".taints[0].effect", ".rollingUpdate.maxSurge"];
    assert_eq!(
        paths(set.validate().unwrap_err()),
        expected.map(|field| format!("spec.rkeConfig.machinePools[0]{field}"))
    );
}

#[test]
fn provider_ids_of_any_cloud_parse() {
    for (text, zone, instance) in [
        ("aws:///eu-west-1a/i-0abc", Some("eu-west-1a"), Some("i-0abc")),
        ("aws:////i-0abc", None, Some("i-0abc")),
        ("aws:///eu-west-1a/0abc/fargate-ip-10-0-0-1", None, None),
        ("azure:///subscriptions/1/virtualMachines/i-0abc", None, None),
        ("k3s://i-0abc", None, None),
    ] {
        let id: ProviderId = text.parse().unwrap();
        assert_eq!(
            (id.to_string().as_str(), id.aws_zone(), id.aws_instance_id()),
            (text, zone, instance)
        );
    }
    for text in ["", "i-0abc", "://x", "aws:///"] {
        assert!(text.parse::<ProviderId>().is_err(), "{text:?}");
    }
}

#[test]
fn a_node_with_fields_that_kubernetes_has_dropped_still_reads() {
    let node: Node = read(json!({ "spec": {
        "externalID": "i-0abc",
        "configSource": { "configMapRef": { "name": "kubelet" } },
        "providerID": "",
    }}));
    assert_eq!(node.parsed_provider_id(), Ok(None));
    assert_eq!(node.spec.unwrap().external_id.as_deref(), Some("i-0abc"));
}

#[test]
fn a_taint_is_known_by_its_key_and_effect() {
    let mut spec = NodeSpec::default();
    assert!(spec.add_taint(taint("a", None, TaintEffect::NoSchedule)));
    assert!(!spec.add_taint(taint("a", Some(""), TaintEffect::NoSchedule)));
    assert!(spec.add_taint(taint("a", Some("1"), TaintEffect::NoSchedule)));
    assert!(spec.add_taint(taint("a", None, TaintEffect::NoExecute)));
    assert_eq!(spec.taints().len(), 2);
    assert!(spec.remove_taint("a", Some(TaintEffect::NoExecute)) && !spec.remove_taint("b", None));
    assert!(spec.remove_taint("a", None));
    assert_eq!(spec, NodeSpec::default());
}

#[test]
fn tolerations_match_as_the_scheduler_has_them() {
    let dedicated = taint("dedicated", Some("db"), TaintEffect::NoSchedule);
    for (toleration, expected) in [
        (json!({ "operator": "Exists" }), true),
        (json!({ "key": "dedicated", "value": "db" }), true),
        (json!({ "key": "dedicated", "operator": "Exists", "effect": "" }), true),
        (json!({ "key": "dedicated" }), false),
        (json!({ "key": "other", "operator": "Exists" }), false),
        (json!({ "key": "dedicated", "operator": "Exists", "effect": "NoExecute" }), false),
    ] {
        assert_eq!(tolerates(&read(toleration.clone()), &dedicated), expected, "{toleration}");
    }

    let mut spec = NodeSpec::default();
    spec.add_taint(taint("a", None, TaintEffect::PreferNoSchedule));
    assert!(spec.is_schedulable_for(&[]));
    spec.unschedulable = Some(true);
    let daemon: Toleration =
        read(json!({ "key": "node.kubernetes.io/unschedulable", "operator": "Exists" }));
    assert!(!spec.is_schedulable_for(&[]) && spec.is_schedulable_for(&[daemon]));
}

#[test]
fn pod_cidrs_agree_on_the_first_and_have_one_of_each_family() {
    let networks = |spec| {
        read::<NodeSpec>(spec)
            .pod_networks()
            .map(|networks| networks.len())
            .map_err(|error| error.path)
    };
    assert_eq!(networks(json!({ "podCIDR": "10.0.0.0/24" })), Ok(1));
    assert_eq!(
        networks(json!({ "podCIDR": "fd00::/64", "podCIDRs": ["fd00:0::/64", "10.0.0.0/24"] })),
        Ok(2)
    );
    assert_eq!(
        networks(json!({ "podCIDR": "10.0.1.0/24", "podCIDRs": ["10.0.0.0/24"] })),
        Err("spec.podCIDRs[0]".into())
    );
    assert_eq!(
        networks(json!({ "podCIDRs": ["10.0.0.0/24", "10.0.1.0/24"] })),
        Err("spec.podCIDRs".into())
    );
    assert_eq!(networks(json!({ "podCIDR": "10.0.0.0" })), Err("spec.podCIDR".into()));

    let mut node = Node::default();
    node.set_pod_networks(&["fd00::/64".parse().unwrap(), "10.0.0.0/24".parse().unwrap()]).unwrap();
    assert_eq!(
        serde_json::to_value(node.spec).unwrap(),
        json!({ "podCIDR": "fd00::/64", "podCIDRs": ["fd00::/64", "10.0.0.0/24"] })
    );
}

#[test]
fn a_deadline_at_the_end_of_time_reads() {
    let retry: Retry = read(json!({ "deadline": "9999-12-31T23:59:59Z" }));
    assert_eq!(retry.deadline.unwrap().0.to_string(), "9999-12-30T22:00:00Z");
}

#[test]
fn a_nodes_own_address_is_the_first_of_its_family() {
    for (addresses, own) in [
        (&["10.0.0.1", "10.0.0.2"][..], Some("10.0.0.1")),
        (&["fd00::1", "10.0.0.1", "10.0.0.2"], Some("10.0.0.1")),
        (&["10.0.0.1", "fd00::1", "fd00::2"], Some("fd00::1")),
        (&[], None),
    ] {
        let internal = addresses.iter().map(|it| json!({ "type": "InternalIP", "address": it }));
        let external = json!({ "type": "ExternalIP", "address": "192.0.2.1" });
        let listed: Vec<_> = internal.chain([external]).collect();
        assert_eq!(read::<Node>(json!({ "status": { "addresses": listed } })).internal_ip(), own);
    }
}
