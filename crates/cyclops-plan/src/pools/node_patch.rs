//! The labels and taints of a pool's nodes, and the tags of its group.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cyclops_api::cyclops::v1alpha1::{keys, rke::shorten_name};
use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Outcome, Step, pool::Pool};
use crate::{
    model::{Meta, Node, PodPhase, Residence},
    text,
    time::TimeExt,
};

const NO_EXECUTE: &str = "NoExecute";
const NO_SCHEDULE: &str = "NoSchedule";

/// The time for the scheduler to see a taint, and for us to see the pods that it placed before.
const FENCE_HOLDS_AFTER: Duration = Duration::from_secs(3);

/// The others come in the next pass, so that a large pool holds up no other.
const NODES_AT_ONCE: usize = 100;

const OF_THE_KUBELET: [&str; 3] =
    ["kubernetes.io/arch", "kubernetes.io/hostname", "kubernetes.io/os"];

/// A change to one node, at the version that was seen.
#[derive(Clone, Debug)]
pub struct NodePatch {
    pub node: Meta,
    /// `None` removes the label.
    pub labels: BTreeMap<String, Option<String>>,
    /// All the node's taints, since a patch replaces the whole list.
    pub taints: Vec<Taint>,
    pub marks: String,
}

impl NodePatch {
    pub fn patch(&self) -> Value {
        json!({
            "metadata": { "labels": self.labels, "annotations": { keys::POOL_MARKS: self.marks } },
            "spec": { "taints": self.taints },
        })
    }
}

/// What we have set on a node. One that was there already is not among them.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Marks {
    labels: BTreeSet<String>,
    /// The taints, as `key:effect`.
    taints: BTreeSet<String>,
}

fn slot(taint: &Taint) -> String {
    format!("{}:{}", taint.key, taint.effect)
}

fn is_same(a: &Taint, b: &Taint) -> bool {
    slot(a) == slot(b)
        && a.value.as_deref().unwrap_or_default() == b.value.as_deref().unwrap_or_default()
}

pub(super) fn nodes(pool: &Pool<'_>, outcome: &mut Outcome) {
    let (config, mut amiss) = (&pool.view.set.spec.rke_config, BTreeMap::<_, Vec<_>>::new());
    let (system, longest) = (pool.spec.operating_system(), config.hostname_length_limit(pool.spec));
    let mut changes = Vec::new();
    for (group, node) in pool.machines.iter().filter_map(|it| Some((it.group, it.node?))) {
        let mut note = |problem: String| amiss.entry(problem).or_default().push(&node.meta.name);
        let taints = taints_for(pool, node, &mut note);
        changes
            .extend(node_patch(node, &labels_of(pool, group, node), &taints).map(Step::NodePatch));
        if node.labels.get("kubernetes.io/os").is_some_and(|it| it != system.as_str()) {
            note(format!("machineOS is {system}, unlike"));
        }
        // The limit is for the host's own name, without its domain.
        if node.hostname().and_then(|it| it.split('.').next()).is_some_and(|it| it.len() > longest)
        {
            note(format!("hostnameLengthLimit is {longest}, too short for"));
        }
    }
    outcome.steps.extend(changes.into_iter().take(NODES_AT_ONCE));
    outcome.notes.extend(
        amiss.iter().map(|(problem, nodes)| format!("{problem} {}", text::some_of(nodes, ", "))),
    );
}

/// A node that someone has taken out of the group would fail each request that selects it.
pub(super) fn strays<'a>(pool: &'a Pool<'_>) -> impl Iterator<Item = Step> + 'a {
    let digest = text::digest(pool.name);
    let nodes = pool.snapshot.nodes.iter();
    let labelled = nodes.filter(move |node| node.labels.get(keys::POOL_GROUP) == Some(&digest));
    let strays = labelled.filter(|node| {
        node.ready
            && !node.is_orphan()
            && !pool.cloud.group.members.contains_key(&*node.provider_id)
    });
    strays.map(|node| {
        Step::NodePatch(NodePatch {
            node: node.meta.clone(),
            labels: [(keys::POOL_GROUP.to_owned(), None)].into(),
            taints: node.stored_taints.to_vec(),
            marks: node.pool_marks.as_deref().unwrap_or_default().to_owned(),
        })
    })
}

fn labels_of(pool: &Pool<'_>, group: &str, node: &Node) -> BTreeMap<String, String> {
    let (spec, mut labels) = (pool.spec, pool.spec.labels.clone());
    labels.retain(|key, _| !OF_THE_KUBELET.contains(&key.as_str()));
    let roles = [
        ("etcd", spec.etcd_role),
        ("control-plane", spec.control_plane_role),
        ("worker", spec.worker_role),
    ];
    for (role, _) in roles.iter().filter(|(_, has)| *has) {
        // kubeadm gives it an empty value, which DaemonSets select on.
        let key = format!("node-role.kubernetes.io/{role}");
        let value = node.labels.get(&key).unwrap_or("true").to_owned();
        labels.entry(key).or_insert(value);
    }
    labels.insert(keys::POOL.to_owned(), shorten_name(&spec.name, 63));
    labels.insert(keys::POOL_GROUP.to_owned(), text::digest(group));
    labels
}

/// A NoExecute taint evicts with no regard for any budget. So it goes on only where every pod
/// tolerates it, and behind a NoSchedule taint that has kept others from coming meanwhile.
fn taints_for(pool: &Pool<'_>, node: &Node, report: &mut impl FnMut(String)) -> Vec<Taint> {
    let spec = pool.spec;
    let roles = [
        ("etcd", NO_EXECUTE, spec.etcd_role),
        ("control-plane", NO_SCHEDULE, spec.control_plane_role),
    ];
    let roles =
        roles.into_iter().filter(|(.., has)| *has && !spec.worker_role).map(|(role, effect, _)| {
            let key = format!("node-role.kubernetes.io/{role}");
            Taint { key, effect: effect.to_owned(), ..Taint::default() }
        });
    let has = |node: &Node, taint: &Taint| node.stored_taints.iter().any(|it| is_same(it, taint));
    let mut taints = Vec::new();
    for taint in spec.taints.iter().cloned().chain(roles) {
        if taint.effect != NO_EXECUTE || has(node, &taint) {
            taints.push(taint);
            continue;
        }
        let pods = pool.snapshot.pods_on(&node.meta.name);
        let mut pods =
            pods.filter(|it| it.phase != PodPhase::Finished && it.residence != Residence::Mirror);
        let would_evict = pods.any(|pod| !pod.tolerates(&taint));
        // The engine takes a replacement for unfit if it has a taint that the old node lacks.
        let targets =
            pool.open_request().and_then(|(_, it)| it.validated.as_ref().ok()).map(|it| &it.names);
        let mut nodes = targets.into_iter().flatten().filter_map(|it| pool.snapshot.nodes.get(it));
        let is_news = nodes.any(|it| !has(it, &taint));
        let stored = |effect: &str| {
            node.stored_taints.iter().find(|it| it.key == taint.key && it.effect == effect)
        };
        if would_evict {
            report(format!("the taint {} would evict pods, and is kept off", slot(&taint)));
        }
        let fence = stored(NO_SCHEDULE).cloned().unwrap_or(Taint {
            effect: NO_SCHEDULE.to_owned(),
            time_added: Some(pool.now.to_time()),
            ..taint.clone()
        });
        if would_evict || is_news {
            taints.extend(stored(NO_EXECUTE).cloned());
        } else if fence
            .time_added
            .as_ref()
            .is_none_or(|it| pool.now >= it.0.plus(FENCE_HOLDS_AFTER))
        {
            taints.push(taint);
        } else {
            taints.extend(stored(NO_EXECUTE).cloned().into_iter().chain([fence]));
        }
    }
    taints
}

fn node_patch(
    node: &Node,
    labels: &BTreeMap<String, String>,
    taints: &[Taint],
) -> Option<NodePatch> {
    // The patch would replace taints that we have not seen.
    if node.meta.unreadable.is_some() {
        return None;
    }
    let old: Marks =
        node.pool_marks.as_ref().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let mut new = Marks::default();

    let dropped = old.labels.iter().filter(|key| !labels.contains_key(*key));
    let mut changes: BTreeMap<_, _> = dropped.map(|key| (key.clone(), None)).collect();
    for (key, value) in labels {
        let is_lacking = node.labels.get(key) != Some(value);
        changes.extend(is_lacking.then(|| (key.clone(), Some(value.clone()))));
        new.labels.extend((is_lacking || old.labels.contains(key)).then(|| key.clone()));
    }

    let mut all = node.stored_taints.to_vec();
    all.retain(|it| {
        !old.taints.contains(&slot(it)) || taints.iter().any(|wanted| slot(wanted) == slot(it))
    });
    let mut slots = BTreeSet::new();
    for taint in taints.iter().filter(|it| slots.insert(slot(it))) {
        let is_lacking = !all.iter().any(|it| is_same(it, taint));
        if is_lacking {
            all.retain(|it| slot(it) != slot(taint));
            all.push(taint.clone());
        }
        new.taints.extend((is_lacking || old.taints.contains(&slot(taint))).then(|| slot(taint)));
    }

    let has_changed = !changes.is_empty() || *all != *node.stored_taints || new != old;
    let marks = json!(new).to_string();
    has_changed.then(|| NodePatch { node: node.meta.clone(), labels: changes, taints: all, marks })
}

fn wanted_tags<'a>(pool: &Pool<'a>) -> BTreeMap<&'a String, &'a String> {
    let spec = pool.spec;
    spec.machine_deployment_annotations.iter().chain(&spec.machine_deployment_labels).collect()
}

/// The keys that are ours: those that we are about to set, and those that we have yet to remove.
pub(super) fn own_tags(pool: &Pool<'_>) -> BTreeSet<String> {
    let (found, wanted) = (&pool.cloud.group.tags, wanted_tags(pool));
    let is_same_group = pool.stored.group.as_deref() == Some(pool.name);
    let earlier = pool.stored.tags.iter().filter(|key| is_same_group && found.contains_key(*key));
    let lacking = wanted.into_iter().filter(|(key, value)| found.get(*key) != Some(value));
    earlier.chain(lacking.map(|(key, _)| key)).cloned().collect()
}

pub(super) fn tags(pool: &Pool<'_>) -> Option<Step> {
    let (found, wanted) = (&pool.cloud.group.tags, wanted_tags(pool));
    let differing =
        own_tags(pool).into_iter().filter(|key| found.get(key) != wanted.get(key).copied());
    let tags: BTreeMap<_, _> =
        differing.map(|key| (key.clone(), wanted.get(&key).map(ToString::to_string))).collect();
    (!tags.is_empty()).then(|| Step::Tag { group: pool.name.to_owned(), tags })
}
