//! The nodes that requests and disruptions select. They are kept up as nodes change, since reading
//! the labels of 5,000 in each pass would be half its cost.

use std::{collections::BTreeMap, sync::Arc};

use cyclops_api::Selector;

use super::Table;
use crate::model::{Name, Node};

#[derive(Debug, Default)]
pub(super) struct Selections(BTreeMap<Name, Selection>);

#[derive(Debug)]
struct Selection {
    selector: Selector,
    nodes: BTreeMap<Name, Arc<Node>>,
}

impl Selection {
    fn new(selector: &Selector, nodes: &Table<Node>) -> Self {
        let selected = nodes.all_shared().filter(|node| node.labels.satisfy(selector));
        let nodes = selected.map(|node| (node.meta.name.clone(), node.clone())).collect();
        Self { selector: selector.clone(), nodes }
    }

    /// Returns whether the node has come or gone.
    fn update(&mut self, nodes: &Table<Node>, name: &Name) -> bool {
        match nodes.shared(name).filter(|node| node.labels.satisfy(&self.selector)) {
            Some(node) => self.nodes.insert(name.clone(), node.clone()).is_none(),
            None => self.nodes.remove(name).is_some(),
        }
    }
}

impl Selections {
    pub(super) fn of(&self, key: &str) -> impl Iterator<Item = &Node> + use<'_> {
        self.0.get(key).into_iter().flat_map(|it| it.nodes.values()).map(AsRef::as_ref)
    }

    pub(super) fn set(&mut self, key: &str, selector: Option<&Selector>, nodes: &Table<Node>) {
        if self.0.get(key).map(|known| &known.selector) != selector {
            self.0.remove(key);
            self.0.extend(selector.map(|selector| (key.into(), Selection::new(selector, nodes))));
        }
    }

    pub(super) fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| keep(key));
    }

    /// With no name, any node may have changed. Returns the keys whose nodes may be others now.
    pub(super) fn follow_nodes(&mut self, nodes: &Table<Node>, name: Option<&Name>) -> Vec<Name> {
        let follow = |selection: &mut Selection| {
            let Some(name) = name else {
                *selection = Selection::new(&selection.selector, nodes);
                return true;
            };
            selection.update(nodes, name)
        };
        self.0.iter_mut().filter_map(|(key, it)| follow(it).then(|| key.clone())).collect()
    }
}
