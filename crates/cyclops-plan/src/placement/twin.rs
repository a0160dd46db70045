//! The replacement of a node, before it exists.

use crate::model::{Meta, Node};

/// No Node can have this name.
const NAME: &str = "(replacement)";

const PEERS_COMPARED: usize = 64;

/// How to settle what cannot be known: whether a label or a taint was set by hand.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Likeness {
    /// The twin has each label that any peer has too, and no taint.
    Hopeful,
    /// The twin has the labels that all peers have, and the node's taints.
    Wary,
}

/// Every cloud and installer has a label of its own for a node's group.
fn names_group(key: &str) -> bool {
    key.ends_with("instance-type") || key.contains("group") || key.contains("pool")
}

/// Kubelets and cloud controllers set the labels of Kubernetes's own domains.
fn is_automatic(key: &str) -> bool {
    names_group(key) || key.contains("kubernetes.io/") || key.contains("k8s.io/")
}

/// A new node like `old`. Its peers are those of `others` that seem to be of its group.
pub(crate) fn twin_of<'a>(
    old: &Node,
    others: impl Iterator<Item = &'a Node>,
    is_certain: impl Fn(&str) -> bool,
    likeness: Likeness,
) -> Node {
    let group: Vec<_> = old.labels.iter().filter(|(key, _)| names_group(key)).collect();
    let is_peer = |node: &&Node| {
        node.meta.uid != old.meta.uid
            && node.taints.iter().all(|it| old.taints.contains(it) || is_automatic(&it.key))
            && old.taints.iter().all(|it| node.taints.contains(it) || is_automatic(&it.key))
            && group.iter().all(|(key, value)| node.labels.get(key) == Some(value))
    };
    let peers: Vec<_> = others.filter(is_peer).take(PEERS_COMPARED).collect();
    let is_kept = |key: &str| {
        let mut have = peers.iter().map(|peer| peer.labels.get(key).is_some());
        match likeness {
            _ if is_certain(key) => true,
            Likeness::Hopeful => peers.is_empty() || have.any(|has| has),
            Likeness::Wary => (!peers.is_empty() || is_automatic(key)) && have.all(|has| has),
        }
    };
    let names_old = |value: &str| value == old.meta.name || Some(value) == old.hostname();
    let labels = old.labels.iter().filter(|(key, _)| is_kept(key));
    let labels = labels.map(|(key, value)| (key, if names_old(value) { NAME } else { value }));
    let taints = old.stored_taints.iter();
    let taints = taints.filter(|it| likeness == Likeness::Wary && !is_automatic(&it.key));
    Node {
        meta: Meta { name: NAME.into(), ..Meta::default() },
        labels: labels.collect(),
        stored_taints: taints.cloned().collect(),
        zone: old.zone.clone(),
        allocatable: old.allocatable.clone(),
        ready: true,
        ..Node::default()
    }
}
