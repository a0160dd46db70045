//! Which nodes a request is to replace.

use cyclops_api::atlassian::v1::{CycleNode, Scope};

use crate::{
    Snapshot, Timestamp,
    model::{Cycle, Node, Request, ValidatedSpec},
    text,
};

const LONGEST_NAME: usize = 253;

#[derive(Clone, Copy)]
pub(super) struct Targets<'a> {
    pub(super) validated: &'a ValidatedSpec,
    pub(super) cut_off: Timestamp,
    request: &'a Request,
}

impl<'a> Targets<'a> {
    /// `None` until the request has a scope, and again if its spec no longer agrees with that.
    pub(super) fn of(request: &'a Request) -> Option<Self> {
        let Scope { cut_off, digest, .. } = request.status.scope.as_ref()?;
        let validated =
            request.validated.as_ref().ok().filter(|validated| validated.digest == *digest)?;
        Some(Self { validated, cut_off: cut_off.as_ref()?.0, request })
    }

    pub(super) fn groups(self) -> &'a [String] {
        &self.validated.groups
    }

    pub(super) fn selects(self, node: &Node) -> bool {
        node.labels.satisfy(&self.validated.selector)
    }

    pub(super) fn is_old_enough(self, node: &Node) -> bool {
        node.meta.created <= self.cut_off
    }

    pub(super) fn takes(self, selected: &Node) -> bool {
        !self.request.has_done(selected) && self.validated.takes(selected, self.cut_off)
    }

    pub(super) fn contains(self, node: &Node) -> bool {
        self.selects(node) && self.takes(node)
    }

    /// The instances that have no Node, each with the name that stands for one in its record.
    pub(super) fn unjoined(self) -> impl Iterator<Item = (String, &'a str)> {
        self.validated.spec.instances.iter().map(|it| (Cycle::unjoined_name(it), it.as_str()))
    }

    pub(super) fn nodes(self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Node> {
        snapshot.selected_by(self.validated).filter(move |node| self.takes(node))
    }
}

pub(super) fn describe(node: &Node, group: &str) -> CycleNode {
    let mut described = CycleNode::default()
        .with_name(&*node.meta.name)
        .with_provider_id(&*node.provider_id)
        .with_node_group_name(group);
    described.private_ip.clone_from(&node.private_ip);
    described
}

/// The name is always the same for one request and node, so that the node cannot be chosen twice.
pub(super) fn cycle_name(request: &Request, node: &str) -> String {
    let name = format!("{}-{node}", request.meta.name);
    if name.len() <= LONGEST_NAME {
        name
    } else {
        format!("{}-{}", request.meta.name, text::digest(node))
    }
}

/// Whether the record has that name. It is asked of thousands in each pass, so it seldom builds one.
pub(super) fn is_named_for(cycle: &Cycle, request: &Request) -> bool {
    let (name, node) = (&*cycle.meta.name, &*cycle.spec.node_name);
    let suffix = name.strip_prefix(&*request.meta.name).and_then(|rest| rest.strip_prefix('-'));
    suffix == Some(node) || name == cycle_name(request, node)
}
