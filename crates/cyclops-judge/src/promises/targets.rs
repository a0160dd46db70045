//! Promise 4: only targets are removed.

use cyclops_api::atlassian::v1::keys;

use super::disrupted;
use crate::{Actor, Fact, Timestamp, world::World};

pub(super) fn only_targets_go(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    if let Fact::NodeGone(name) = fact {
        let node = world.nodes.get(name)?;
        let instance = world.instances.get(&*node.provider_id)?;
        // The Go manager deletes a Node first, and then takes its finalizer off.
        let is_gos = node.meta.deleted.is_some()
            && node.meta.finalizers.iter().any(|it| **it == *keys::FINALIZER);
        // Karpenter lets a Node go before its claim, which is all that shows the machine's end.
        let is_karpenters =
            instance.terminated_by.is_some() && node.meta.labels.has("karpenter.sh/nodepool");
        return (!instance.is_terminated
            && !is_gos
            && !is_karpenters
            && !world.meddled.contains(name))
        .then(|| format!("{name} was deleted before its instance was gone"));
    }
    let (id, instance) = world.instances.get_key_value(disrupted(world, fact)?)?;
    let is_target = (world.requests.values()).any(|run| {
        run.targets.contains(id)
            && (run.groups.contains(&instance.group) || run.request.is_in_place())
    });
    let is_surplus = instance.is_new && world.cycle_withdrawing(id).is_some();
    // Our termination was judged when it came. A pod of that machine may be evicted as its request goes.
    let is_judged =
        matches!(fact, Fact::Evicted(_)) && instance.terminated_by == Some(Actor::Operator);
    (!is_target && !is_surplus && !is_judged)
        .then(|| format!("{id} is neither a target nor a surplus replacement"))
}

/// A node is foreign if our cloud never launched it. It is a target only in place.
pub(super) fn foreign_nodes_untouched(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (node, what) = match fact {
        Fact::Node(node) if node.marks().next().is_some() => (&**node, "was marked"),
        Fact::NodeGone(name) => (&**world.nodes.get(name)?, "was deleted"),
        Fact::Evicted(pod) | Fact::Deleted(pod) => (world.node_under(pod)?, "lost a pod"),
        _ => return None,
    };
    let is_in_place =
        world.requests.values().any(|it| it.request.is_in_place() && it.request.asks_for(node));
    let is_foreign = !world.instances.contains_key(&*node.provider_id) && !is_in_place;
    (is_foreign && !world.meddled.contains(&node.meta.name))
        .then(|| format!("{} {what}, but is a node of another cloud or account", node.meta))
}
