//! What stands in the way of going back to the Go Cyclops.

use cyclops_api::{
    atlassian::v1::{CycleNodeRequestPhase, keys},
    kube::{ResourceExt, core::DynamicObject},
};
use serde_json::Value;

use crate::model::{Cycle, Node, Pod, Removal, Request};

const GO_GROUP_FIELDS: [&str; 11] = [
    "cycleSettings",
    "healthChecks",
    "maxFailedCycleNodeRequests",
    "nodeGroupName",
    "nodeGroupsList",
    "nodeSelector",
    "preTerminationChecks",
    "priority",
    "skipInitialHealthChecks",
    "skipPreTerminationChecks",
    "validationOptions",
];
const GO_SETTINGS: [&str; 6] = [
    "concurrency",
    "cyclingTimeout",
    "ignoreNamespaces",
    "ignorePodsLabels",
    "labelsToRemove",
    "method",
];

pub fn of_request(request: &Request, cycles: &[Cycle]) -> Option<String> {
    let has_records = cycles.iter().any(|cycle| cycle.owner.as_ref() == Some(&request.meta.uid));
    let problem = if !request.has_ended() {
        "has not ended: wait for it, or delete it"
    } else if request.finalizers.iter().any(|it| it == keys::FINALIZER) {
        "still has our finalizer, which the Go manager never removes"
    } else if request.status.phase == CycleNodeRequestPhase::Failed && has_records {
        "has failed and keeps its CycleNodeStatus objects, which could set the Go manager to work \
         on it: delete it"
    } else {
        return None;
    };
    Some(format!("request {} {problem}", request.meta.name))
}

pub fn of_cycle(cycle: &Cycle) -> Option<String> {
    (!cycle.is_done() || cycle.finalizers.iter().any(|it| it == keys::FINALIZER))
        .then(|| format!("CycleNodeStatus {} still has work to do", cycle.meta.name))
}

pub fn of_node(node: &Node) -> Option<String> {
    let owner = node.marks.owner.as_ref()?;
    Some(format!("node {} still has the marks of request {owner}", node.meta.name))
}

pub fn of_pod(pod: &Pod) -> Option<String> {
    if pod.release.is_some() {
        return Some(format!(
            "pod {pod} has been taken out of its ReplicaSet, and has not been put back"
        ));
    }
    let ignored = [
        (pod.drain_order != 0, keys::DRAIN_ORDER),
        (pod.removal == Removal::Never, keys::UNHEALTHY_POD_TERMINATION),
    ];
    let (_, key) = ignored.into_iter().find(|(is_set, _)| *is_set)?;
    Some(format!("pod {pod} relies on {key}, which the Go manager ignores"))
}

pub fn of_node_group(group: &DynamicObject) -> Option<String> {
    let spec = group.data.get("spec").unwrap_or_default();
    let dropped = unknown(spec, &GO_GROUP_FIELDS).map(|field| format!("spec.{field}"));
    let settings = unknown(&spec["cycleSettings"], &GO_SETTINGS)
        .map(|field| format!("spec.cycleSettings.{field}"));
    let dropped: Vec<_> = dropped.chain(settings).collect();
    (!dropped.is_empty()).then(|| {
        let (name, dropped) = (group.name_any(), dropped.join(", "));
        format!("NodeGroup {name} sets what the Go manager would drop: {dropped}")
    })
}

fn unknown<'a>(object: &'a Value, known: &'a [&str]) -> impl Iterator<Item = &'a String> {
    let is_set = |value: &Value| !matches!(value, Value::Null | Value::Bool(false));
    let fields = object.as_object().into_iter().flatten();
    fields
        .filter(move |(name, value)| is_set(value) && !known.contains(&name.as_str()))
        .map(|(name, _)| name)
}
