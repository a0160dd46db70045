//! What the strategies share whose groups keep themselves at a size.

pub(super) mod binding;
pub(super) mod cover;
pub(super) mod ledger;
mod leftover;
pub(super) mod matching;
mod moves;
pub(super) mod preview;
pub(super) mod removal;
pub(super) mod surge;
pub(crate) mod surplus;
pub(super) mod undo;

use std::collections::BTreeMap;

use crate::{
    cycle::context::Pass,
    model::{Group, Member},
    task::{Action, CloudChange, Subject},
};

/// What is worked out, or asked for, once in a pass for all the nodes of a group.
#[derive(Default)]
pub(crate) struct Batch<'a> {
    /// The members that may have come since the oldest cycle with work left began.
    newcomers: BTreeMap<*const Group, Vec<(&'a str, &'a Member)>>,
    /// By group, then by cycle name: the instance that it is matched with.
    matches: BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>,
    /// By group: the instances whose replacements are to be asked for in one call.
    pub(super) detaches: BTreeMap<&'a str, Vec<String>>,
}

impl Batch<'_> {
    pub(crate) fn send(self, pass: &mut Pass<'_>) {
        for (group, instances) in self.detaches {
            let change = CloudChange::RequestReplacements { group: group.to_owned(), instances };
            pass.run(Subject::Surge(group.to_owned()), vec![Action::Cloud(change)]);
        }
    }
}
