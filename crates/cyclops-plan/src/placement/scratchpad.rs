//! What all the placements in one snapshot have in common.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
};

use rustc_hash::FxHashMap;

use crate::{Snapshot, model::Name};

/// Each value of a label, with the names of the nodes that have it.
type Domains = Rc<[(Box<str>, Vec<Name>)]>;

#[derive(Default)]
pub struct Scratchpad {
    /// The domains of each topology key, found once.
    domains: RefCell<BTreeMap<Name, Domains>>,
    /// How many pods they have compared with selectors, which is most of what they cost.
    pub(crate) comparisons: Cell<usize>,
}

impl Scratchpad {
    pub(super) fn domains_of(&self, snapshot: &Snapshot, key: &Name) -> Domains {
        let find = || {
            let mut nodes: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for node in snapshot.nodes.iter() {
                if let Some(value) = node.labels.get(key) {
                    nodes.entry(value).or_default().push(node.meta.name.clone());
                }
            }
            nodes.into_iter().map(|(value, nodes)| (value.into(), nodes)).collect()
        };
        self.domains.borrow_mut().entry(key.clone()).or_insert_with(find).clone()
    }
}
