//! Whether a new node can take over from the old one.

use cyclops_api::atlassian::v1::{NodeProfile, WaitReason};

use crate::{
    Snapshot,
    cycle::{Check, Targets, Waiting, Work},
    model::{Group, MemberState, Node, Owner, Pod, Residence},
    placement::runs_daemon,
};

pub(crate) const NONE_HAS_JOINED: &str = "no replacement has joined the cluster";

const CORDON: &str = "node.kubernetes.io/unschedulable";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rigour {
    /// Before the old node is drained, the replacement must have all that the old node has.
    Full,
    /// During the drain, the replacement must still take pods.
    Serving,
}

pub(crate) fn unfit(message: impl Into<String>) -> Waiting {
    Waiting::new(WaitReason::Replacement, message)
}

fn ready_daemons<'a>(snapshot: &'a Snapshot, node: &Node) -> impl Iterator<Item = &'a Owner> {
    let is_ready_daemon = |pod: &&Pod| pod.residence == Residence::Daemon && pod.is_available();
    snapshot.pods_on(&node.meta.name).filter(is_ready_daemon).filter_map(|pod| pod.owner.as_deref())
}

/// What the old node has. It is recorded, since the old Node may go before its replacement comes.
pub(crate) fn profile(snapshot: &Snapshot, node: &Node) -> NodeProfile {
    let mut profile = NodeProfile::default();
    profile.hostname = node.hostname().map(str::to_owned);
    profile
        .with_zone(&*node.zone)
        .with_taints(node.taints.iter().map(ToString::to_string))
        .with_extended_resources(node.allocatable.extended())
        .with_daemon_sets(ready_daemons(snapshot, node).map(|owner| &*owner.uid))
}

/// A taint that the profile does not have, or an extended resource that it does. A cordon is judged apart.
pub(super) fn lack(profile: &NodeProfile, node: &Node) -> Option<String> {
    let mut taints = node.taints.iter().filter(|it| !node.unschedulable || it.key != CORDON);
    if let Some(taint) = taints.find(|it| !profile.taints.contains(&it.to_string())) {
        return Some(format!("has the taint {taint}"));
    }
    let resource = profile.extended_resources.iter().find(|it| node.allocatable.get(it) == 0)?;
    Some(format!("does not offer {resource}"))
}

/// What a replacement is measured against.
pub(crate) struct Standard<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) old: Option<&'a Node>,
    pub(crate) targets: Option<Targets<'a>>,
    profile: Option<&'a NodeProfile>,
    rigour: Rigour,
    is_karpenters: bool,
}

impl<'a> Standard<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, work: &Work<'a>, rigour: Rigour) -> Self {
        let targets = work.request.and_then(Targets::of);
        let (profile, is_karpenters) = (work.cycle.profile(), work.cycle.is_karpenters());
        Self { snapshot, old: work.node, targets, profile, rigour, is_karpenters }
    }

    pub(crate) fn selects(&self, node: &Node) -> bool {
        self.targets.is_none_or(|targets| targets.selects(node))
    }

    /// The instance's Node, if it is fit for use.
    pub(crate) fn check(&self, group: &Group, instance: &str) -> Check<&'a Node> {
        let unjoined = || unfit(format!("replacement {instance} has not joined the cluster"));
        let new = self.snapshot.node_of(instance).ok_or_else(unjoined)?;
        let flaw = if !new.ready {
            Some("is not Ready".to_owned())
        } else if new.deleting {
            Some("is being deleted".to_owned())
        } else if self.is_karpenters && !new.is_initialized() {
            Some("has not been initialized by Karpenter".to_owned())
        } else if !new.takes_pods() {
            Some("is cordoned".to_owned())
        } else if group.state_of(instance) != Some(MemberState::InService) {
            Some("is not in service in its group".to_owned())
        } else {
            (self.rigour == Rigour::Full).then(|| self.shortcoming(new)).flatten()
        };
        flaw.map_or(Ok(new), |flaw| Err(unfit(format!("replacement {} {flaw}", new.meta.name))))
    }

    fn shortcoming(&self, new: &Node) -> Option<String> {
        if !self.selects(new) {
            return Some("does not match the request's selector".to_owned());
        }
        let old = self.profile?;
        if let Some(lack) = lack(old, new) {
            return Some(format!("{lack}, unlike the old node"));
        }
        let (namespace, name) = self.missing_daemon(old, new)?;
        Some(format!("has no Ready pod of DaemonSet {namespace}/{name}"))
    }

    /// A DaemonSet that would run on the new node, and is not Ready there. One that is broken on the
    /// old node too says nothing of the new one.
    fn missing_daemon(&self, profile: &NodeProfile, new: &Node) -> Option<(&'a str, &'a str)> {
        let snapshot = self.snapshot;
        let uids =
            |node| ready_daemons(snapshot, node).map(|owner| &*owner.uid).collect::<Vec<_>>();
        let recorded = || profile.daemon_sets.iter().map(String::as_str).collect();
        let (had, has) = (self.old.map_or_else(recorded, uids), uids(new));
        let is_lacking = |uid: &str, template| !has.contains(&uid) && runs_daemon(template, new);
        // Where DaemonSets may not be read, their pods show all of a template but its node affinity.
        if snapshot.daemon_sets.count() == 0 {
            return had.iter().find_map(|uid| {
                let pod =
                    snapshot.pods_of(uid).next().filter(|it| is_lacking(uid, &it.constraints))?;
                Some((&*pod.namespace, &*pod.owner.as_ref()?.name))
            });
        }
        let set = snapshot.daemon_sets.iter().find(|set| {
            let is_news = || self.old.is_some_and(|old| !set.template.selects(old));
            is_lacking(&set.meta.uid, &set.template) && (had.contains(&&*set.meta.uid) || is_news())
        })?;
        Some((&set.namespace, &set.meta.name))
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1 as core;
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::{
        Timestamp,
        model::Member,
        snapshot::{Change, Observation},
    };

    /// The flaw of a replacement that differs from a GPU node by this merge of fields.
    fn flaw(rigour: Rigour, state: MemberState, changes: &Value, has_agent: bool) -> String {
        let mut snapshot = Snapshot::default();
        for (name, changes) in [("old", &Value::Null), ("new", changes)] {
            let gpus = changes["gpus"].as_str().unwrap_or("1");
            let node = json!({
                "metadata": { "name": name },
                "spec": { "providerID": name, "unschedulable": changes["cordoned"], "taints": changes["taints"] },
                "status": {
                    "allocatable": { "nvidia.com/gpu": gpus },
                    "conditions": [{ "type": "Ready", "status": changes["ready"].as_str().unwrap_or("True") }],
                },
            });
            let owner = json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "agent", "controller": true });
            let ready = if name == "old" || has_agent { "True" } else { "False" };
            let pod = json!({
                "metadata": { "name": name, "uid": name, "namespace": "ns", "ownerReferences": [owner] },
                "spec": { "nodeName": name, "containers": [] },
                "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": ready }] },
            });
            let node = Change::Watched(from_value::<core::Node>(node).unwrap().into());
            let pod = Change::Watched(from_value::<core::Pod>(pod).unwrap().into());
            for observation in [Observation::Node(node), Observation::Pod(pod)] {
                snapshot.observe(observation, Timestamp::UNIX_EPOCH);
            }
        }
        let member = Member { state, zone: String::new(), weight: 1, is_protected: false };
        let group =
            Group { members: [("new".into(), member)].into_iter().collect(), ..Group::default() };
        let old = snapshot.nodes.get("old");
        let profile = &profile(&snapshot, old.unwrap());
        let standard = Standard {
            snapshot: &snapshot,
            old,
            targets: None,
            profile: Some(profile),
            rigour,
            is_karpenters: false,
        };
        standard.check(&group, "new").err().map(|it| it.message).unwrap_or_default()
    }

    #[test]
    fn a_replacement_must_have_what_the_old_node_has_and_later_only_take_pods() {
        use MemberState::{InService, Launching};
        let taint = |effect| json!({ "taints": [{ "key": "starting", "effect": effect }] });
        for (state, changes, has_agent, expected, also_stops_a_drain) in [
            (InService, json!({}), true, "", false),
            (InService, taint("PreferNoSchedule"), true, "", false),
            (InService, json!({ "ready": "Unknown" }), true, "is not Ready", true),
            (InService, json!({ "cordoned": true }), true, "is cordoned", true),
            (Launching, json!({}), true, "is not in service", true),
            (InService, taint("NoSchedule"), true, "has the taint starting:NoSchedule", false),
            (InService, json!({ "gpus": "0" }), true, "does not offer nvidia.com/gpu", false),
            (InService, json!({}), false, "has no Ready pod of DaemonSet ns/agent", false),
        ] {
            let full = flaw(Rigour::Full, state, &changes, has_agent);
            assert!(
                full.contains(expected) && full.is_empty() == expected.is_empty(),
                "{changes}: {full}"
            );
            let serving = flaw(Rigour::Serving, state, &changes, has_agent);
            assert_eq!(!serving.is_empty(), also_stops_a_drain, "{changes}: {serving}");
        }
    }
}
