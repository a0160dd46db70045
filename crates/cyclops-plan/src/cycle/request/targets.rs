//! Which nodes a request is to replace.

use cyclops_api::atlassian::v1::{CycleNode, Scope};

use crate::{
    Snapshot, Timestamp,
    cycle::pass::{Pass, Waiting},
    record::{Cycle, InstanceState, Node, Order, Request},
    text,
};

const LONGEST_NAME: usize = 253;

/// Begins the name that stands for the Node of an instance that has none.
pub(in crate::cycle) const UNJOINED: &str = "unjoined-";

#[derive(Clone, Copy)]
pub(in crate::cycle) struct Targets<'a> {
    pub(super) order: &'a Order,
    pub(super) cut_off: Timestamp,
}

impl<'a> Targets<'a> {
    /// `None` until the request has a scope, and again if its spec no longer agrees with that.
    pub(in crate::cycle) fn of(request: &'a Request) -> Option<Self> {
        let Scope { cut_off, digest, .. } = request.status.scope.as_ref()?;
        let order = request.order.as_ref().ok().filter(|order| order.digest == *digest)?;
        Some(Self { order, cut_off: cut_off.as_ref()?.0 })
    }

    pub(in crate::cycle) fn groups(self) -> &'a [String] {
        &self.order.groups
    }

    pub(in crate::cycle) fn selects(self, node: &Node) -> bool {
        node.labels.satisfy(&self.order.selector)
    }

    pub(in crate::cycle) fn is_old_enough(self, node: &Node) -> bool {
        node.meta.created <= self.cut_off
    }

    fn takes(self, selected: &Node) -> bool {
        self.order.takes(selected, self.cut_off)
    }

    pub(in crate::cycle) fn contains(self, node: &Node) -> bool {
        self.selects(node) && self.takes(node)
    }

    /// Each with the name that stands for its Node in its record.
    pub(in crate::cycle) fn unjoined(self) -> impl Iterator<Item = (String, &'a str)> {
        self.order
            .spec
            .instances
            .iter()
            .map(|it| (format!("{UNJOINED}{}", text::digest(it)), it.as_str()))
    }

    pub(super) fn nodes(self, seen: &'a Snapshot) -> impl Iterator<Item = &'a Node> {
        seen.selected_by(self.order).filter(move |node| self.takes(node))
    }
}

/// Where a node's instance is.
#[derive(Clone, Copy)]
pub(in crate::cycle) enum Place<'a> {
    Member(&'a str),
    /// An earlier request took it out of this group, and did not finish with it.
    LeftOutside(&'a str),
    /// In a warm pool, as far as can be told: its kubelet is off, and a group has such a pool.
    Reserve,
    Gone,
    Foreign,
}

pub(in crate::cycle) fn place_of<'a>(
    pass: &mut Pass<'_>,
    request: &Request,
    node: &Node,
    groups: &'a [String],
) -> Result<Place<'a>, Waiting> {
    let reads: Vec<_> = groups.iter().map(|name| pass.group(name)).collect();
    let mut has_reserve = false;
    for (name, group) in groups.iter().zip(reads) {
        let group = group?;
        has_reserve |= group.has_reserve;
        if group.members.contains_key(&*node.provider_id) {
            return Ok(Place::Member(name));
        }
    }
    if node.provider_id.is_empty() {
        return Ok(Place::Foreign);
    }
    let (id, since) = (&*node.provider_id, pass.oldest_usable_read());
    let marked = groups.iter().find(|name| node.marks.group.as_ref() == Some(name));
    let mut admitted = request.status.nodes_to_terminate.iter();
    let admitted = admitted.find(|it| it.provider_id == id).map(|it| &it.node_group_name);
    // The cloud does not list the machines of another cloud or account either.
    let state = match marked.or(admitted).filter(|group| !group.is_empty()) {
        Some(group) => pass.own_instance((id, group), since, node.meta.created)?,
        None => pass.instance(id, since)?,
    };
    Ok(match (state, marked) {
        (InstanceState::Terminating | InstanceState::Terminated, _) => Place::Gone,
        (_, Some(name)) => Place::LeftOutside(name),
        (InstanceState::Running | InstanceState::Stopped, None) if has_reserve && !node.ready => {
            Place::Reserve
        }
        (_, None) => Place::Foreign,
    })
}

/// The group that last listed the node, without asking the cloud.
pub(super) fn last_group_of<'a>(seen: &Snapshot, node: &Node, groups: &'a [String]) -> &'a str {
    let lists_it = |name: &&String| {
        let read = seen.cloud.group(name).and_then(|view| view.read.as_ref());
        read.is_some_and(|read| read.value.members.contains_key(&*node.provider_id))
    };
    groups.iter().find(lists_it).map_or("", String::as_str)
}

pub(in crate::cycle) fn describe(node: &Node, group: &str) -> CycleNode {
    let mut described = CycleNode::default()
        .with_name(&*node.meta.name)
        .with_provider_id(&*node.provider_id)
        .with_node_group_name(group);
    described.private_ip.clone_from(&node.private_ip);
    described
}

/// Always the same for one request and node, so that the node cannot be chosen twice.
pub(in crate::cycle) fn cycle_name(request: &Request, node: &str) -> String {
    let name = format!("{}-{node}", request.meta.name);
    if name.len() <= LONGEST_NAME {
        name
    } else {
        format!("{}-{}", request.meta.name, text::digest(node))
    }
}

/// Whether the record has that name. It is asked of thousands in each pass, so it seldom builds one.
pub(in crate::cycle) fn is_named_for(cycle: &Cycle, request: &Request) -> bool {
    let (name, node) = (&*cycle.meta.name, &*cycle.spec.node_name);
    let suffix = name.strip_prefix(&*request.meta.name).and_then(|rest| rest.strip_prefix('-'));
    suffix == Some(node) || name == cycle_name(request, node)
}
