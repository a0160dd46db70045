//! What a later version has stored is left exactly as it is. This version cannot know what undoing
//! it takes, so one such record stops its whole request: no step, mark, grant or size changes.

use std::collections::BTreeMap;

use cyclops_api::atlassian::v1::WaitReason;

use super::waiting::Waiting;
use crate::{
    Snapshot,
    model::{Cycle, Record},
};

#[derive(Default)]
pub(crate) struct Frozen<'a> {
    /// What cannot be read of each frozen request, by request name.
    requests: BTreeMap<&'a str, String>,
    /// The name of the frozen request in each group.
    groups: BTreeMap<&'a str, &'a str>,
}

impl<'a> Frozen<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Self {
        let mut frozen = Self::default();
        for request in snapshot.requests.iter() {
            let Some(problem) = request.problem() else { continue };
            frozen.requests.insert(&request.meta.name, format!("the request: {problem}"));
        }
        // A record with neither a finalizer nor an owner was made by hand, and has touched nothing.
        let is_in_use = |it: &&Cycle| !it.finalizers.is_empty() || snapshot.owner_of(it).is_some();
        for cycle in snapshot.open_cycles().filter(is_in_use) {
            if let Some(problem) = cycle.problem() {
                let cause = format!("CycleNodeStatus {}: {problem}", cycle.meta.name);
                frozen.requests.entry(&cycle.request).or_insert(cause);
            }
        }
        let requests = snapshot.requests.iter().filter(|it| !it.finalizers.is_empty());
        let named =
            requests.flat_map(|it| it.groups.iter().map(|group| (&**group, &*it.meta.name)));
        let recorded = snapshot.open_cycles().map(|cycle| (cycle.group(), &*cycle.request));
        let is_frozen = |(group, request): &(&str, &str)| {
            !group.is_empty() && frozen.requests.contains_key(request)
        };
        frozen.groups = named.chain(recorded).filter(is_frozen).collect();
        frozen
    }

    pub(crate) fn has_request(&self, name: &str) -> bool {
        self.requests.contains_key(name)
    }

    /// Whether the request that a mark names, as `namespace/name`, is frozen.
    pub(crate) fn has_owner(&self, owner: &str) -> bool {
        !self.requests.is_empty() && owner.rsplit('/').next().is_some_and(|it| self.has_request(it))
    }

    pub(crate) fn has_cycle(&self, cycle: &Cycle) -> bool {
        self.has_request(&cycle.request)
            || self.request_in(cycle.group()).is_some()
            || cycle.problem().is_some()
    }

    pub(crate) fn request_in(&self, group: &str) -> Option<&'a str> {
        self.groups.get(group).copied()
    }

    /// What the request's status says, if it is frozen.
    pub(crate) fn wait_of(&self, request: &str) -> Option<Waiting> {
        let message = format!(
            "frozen, with nothing changed, until the version that stored it runs again. This one \
             cannot read {}",
            self.requests.get(request)?
        );
        Some(Waiting::new(WaitReason::Unreadable, message))
    }
}
