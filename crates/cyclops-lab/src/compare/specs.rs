//! Random pod specs, with every field that the scheduler's filters read.

use fastrand::Rng;
use serde_json::{Value, json};

pub(super) const HOST: &str = "kubernetes.io/hostname";
pub(super) const ZONE: &str = "topology.kubernetes.io/zone";
pub(super) const NAMESPACES: [&str; 2] = ["default", "kube-public"];
pub(super) const PRIORITY_CLASSES: [(&str, i32, &str); 3] = [
    ("low", -10, "PreemptLowerPriority"),
    ("high", 10, "PreemptLowerPriority"),
    ("polite", 20, "Never"),
];

pub(super) fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// `Null`, which the API server takes for absent, but for one time in `odds`.
pub(super) fn rarely(rng: &mut Rng, odds: u8, make: impl FnOnce(&mut Rng) -> Value) -> Value {
    if rng.u8(..odds) == 0 { make(rng) } else { Value::Null }
}

fn some(rng: &mut Rng, make: impl Fn(&mut Rng) -> Value) -> Value {
    (0..rng.usize(1..=2)).map(|_| make(rng)).collect()
}

pub(super) fn taint(rng: &mut Rng, key: &str) -> Value {
    let effect = pick(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"]);
    json!({ "key": key, "value": pick(rng, &["", "x"]), "effect": effect })
}

fn toleration(rng: &mut Rng) -> Value {
    let key = pick(rng, &["one", "two", "node.kubernetes.io/unschedulable"]);
    match rng.u8(..5) {
        0 => json!({ "operator": "Exists" }),
        1 => json!({ "key": key, "operator": "Exists" }),
        2 => {
            json!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 60 })
        }
        _ => taint(rng, key),
    }
}

fn requests(rng: &mut Rng) -> Value {
    let mut requests = json!({
        "cpu": pick(rng, &["0", "100m", "250m", "0.5", "1", "1501m"]),
        "memory": pick(rng, &["0", "128Mi", "1G", "1Gi", "1073741825"]),
    });
    if rng.u8(..8) == 0 {
        requests["ephemeral-storage"] = "4Gi".into();
    }
    let gpus = rarely(rng, 12, |_| json!({ "example.com/gpu": "1" }));
    json!({ "requests": requests, "limits": gpus })
}

fn container(rng: &mut Rng, name: &str) -> Value {
    let port = |rng: &mut Rng| {
        let (port, address) =
            (pick(rng, &[80, 81]), pick(rng, &["", "0.0.0.0", "127.0.0.2", "127.0.0.3"]));
        let protocol = pick(rng, &["TCP", "TCP", "UDP"]);
        json!([{ "containerPort": port, "hostPort": port, "hostIP": address, "protocol": protocol }])
    };
    let ports = if name == "second" { Value::Null } else { rarely(rng, 5, port) };
    json!({ "name": name, "image": name, "resources": requests(rng), "ports": ports })
}

fn node_term(rng: &mut Rng, nodes: &[String]) -> Value {
    let expression = |rng: &mut Rng| match rng.u8(..5) {
        0 => json!({ "key": "disk", "operator": pick(rng, &["Exists", "DoesNotExist"]) }),
        1 => json!({ "key": "rank", "operator": pick(rng, &["Gt", "Lt"]), "values": ["2"] }),
        2 => {
            json!({ "key": "disk", "operator": pick(rng, &["In", "NotIn"]), "values": ["", "slow"] })
        }
        _ => {
            json!({ "key": ZONE, "operator": pick(rng, &["In", "NotIn"]), "values": [pick(rng, &["a", "b"])] })
        }
    };
    let field = json!({ "key": "metadata.name", "operator": pick(rng, &["In", "NotIn"]), "values": [pick(rng, nodes)] });
    match rng.u8(..8) {
        0 => json!({}),
        1 => json!({ "matchFields": [field] }),
        _ => json!({ "matchExpressions": some(rng, expression) }),
    }
}

fn pod_selector(rng: &mut Rng, own: &str) -> Value {
    let other = pick(rng, &["red", "green", "blue"]);
    match rng.u8(..12) {
        0 => Value::Null,
        1 => json!({}),
        2 => {
            json!({ "matchExpressions": [{ "key": "app", "operator": "NotIn", "values": [other] }] })
        }
        3..=5 => json!({ "matchLabels": { "app": other } }),
        _ => json!({ "matchLabels": { "app": own } }),
    }
}

/// The API server refuses `matchLabelKeys` without a selector.
fn with_selector(rng: &mut Rng, own: &str, mut rule: Value) -> Value {
    rule["labelSelector"] = pod_selector(rng, own);
    if !rule["labelSelector"].is_null() {
        rule["matchLabelKeys"] = rarely(rng, 5, |_| json!(["version"]));
    }
    rule
}

fn pod_terms(rng: &mut Rng, own: &str) -> Value {
    let term = |rng: &mut Rng| {
        let mut term = json!({ "topologyKey": pick(rng, &[HOST, HOST, ZONE, "disk"]) });
        let named = json!({ "kubernetes.io/metadata.name": pick(rng, &NAMESPACES) });
        match rng.u8(..16) {
            0 | 1 => term["namespaces"] = json!([pick(rng, &NAMESPACES)]),
            2 => term["namespaceSelector"] = json!({}),
            3 => term["namespaceSelector"] = json!({ "matchLabels": named }),
            4 => term["namespaceSelector"] = json!({ "matchLabels": { "team": "a" } }),
            _ => {}
        }
        with_selector(rng, own, term)
    };
    json!({ "requiredDuringSchedulingIgnoredDuringExecution": some(rng, term) })
}

fn spread(rng: &mut Rng, own: &str) -> Value {
    let keys = pick(rng, &[&[HOST][..], &[ZONE], &[ZONE, HOST]]);
    let constraint = |key: &&str| {
        let policy = |rng: &mut Rng| pick(rng, &[None, Some("Honor"), Some("Ignore")]);
        let constraint = json!({
            "topologyKey": key,
            "maxSkew": pick(rng, &[1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            "minDomains": rarely(rng, 4, |rng| rng.u8(2..6).into()),
            "nodeAffinityPolicy": policy(rng),
            "nodeTaintsPolicy": policy(rng),
        });
        with_selector(rng, own, constraint)
    };
    keys.iter().map(constraint).collect()
}

/// A pod that may name these nodes, and use these claims of its namespace.
pub(super) fn pod(rng: &mut Rng, name: &str, nodes: &[String], claims: &[String]) -> Value {
    let app = pick(rng, &["red", "red", "green", "blue"]);
    let mut containers = vec![container(rng, "main")];
    containers.extend((rng.u8(..4) == 0).then(|| container(rng, "second")));
    let init = |rng: &mut Rng| {
        let steps = ["before", "after"].map(|name| {
            let mut step = container(rng, name);
            step["restartPolicy"] = rarely(rng, 2, |_| "Always".into());
            step
        });
        json!(steps)
    };
    let volumes = |rng: &mut Rng| {
        let volume = |index| json!({ "name": format!("v{index}"), "persistentVolumeClaim": { "claimName": pick(rng, claims) } });
        (0..2).map(volume).collect()
    };
    let node_affinity = |rng: &mut Rng| {
        let terms = some(rng, |rng| node_term(rng, nodes));
        json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } })
    };
    let init_containers = rarely(rng, 5, init);
    let may_ask_as_a_whole = containers.len() == 1 && init_containers.is_null();
    let whole = rarely(rng, 12, |_| json!({ "requests": { "cpu": "2", "memory": "2Gi" } }));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": { "app": app, "version": pick(rng, &["1", "2"]) } },
        "spec": {
            "terminationGracePeriodSeconds": 0,
            "containers": containers,
            "initContainers": init_containers,
            "resources": may_ask_as_a_whole.then_some(whole),
            "runtimeClassName": rarely(rng, 10, |_| "heavy".into()),
            "priorityClassName": rarely(rng, 3, |rng| pick(rng, &PRIORITY_CLASSES).0.into()),
            "tolerations": rarely(rng, 2, |rng| some(rng, toleration)),
            "nodeSelector": rarely(rng, 10, |rng| json!({ "disk": pick(rng, &["fast", ""]) })),
            "volumes": rarely(rng, 5, volumes),
            "topologySpreadConstraints": rarely(rng, 3, |rng| spread(rng, app)),
            "affinity": {
                "nodeAffinity": rarely(rng, 5, node_affinity),
                "podAffinity": rarely(rng, 6, |rng| pod_terms(rng, app)),
                "podAntiAffinity": rarely(rng, 6, |rng| pod_terms(rng, app)),
            },
        },
    })
}
