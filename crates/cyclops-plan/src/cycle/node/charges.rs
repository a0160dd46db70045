//! The evictions that a budget's status does not show yet. Counting them saves asking for more
//! than it can grant.

use std::{collections::BTreeMap, time::Duration};

use crate::{Snapshot, Timestamp, record::Budget, snapshot::Call, time::TimeExt};

/// An eviction that was granted is not repeated while the watch may yet show it.
pub(super) const SHOWS_WITHIN: Duration = Duration::from_secs(5);

/// By budget UID.
pub(in crate::cycle) struct Charges<'a>(BTreeMap<&'a str, Charge>);

#[derive(Clone, Copy, Default)]
pub(super) struct Charge {
    pub(super) unseen: i32,
    /// Two evictions at once would conflict over its status, and the API server would put one of
    /// them to sleep for half a second.
    pub(super) is_being_made: bool,
}

pub(super) fn is_granted(call: &Call, now: Timestamp) -> bool {
    call.failure.is_none() && now < call.ended.plus(SHOWS_WITHIN)
}

impl<'a> Charges<'a> {
    pub(in crate::cycle) fn of(seen: &'a Snapshot, now: Timestamp) -> Self {
        let mut charges: BTreeMap<_, Charge> = BTreeMap::new();
        for (uid, call) in seen.calls.of_pods() {
            let Some(asked) = &call.budget else { continue };
            if !call.is_running && !is_granted(call, now) {
                continue;
            }
            let Some(pod) = seen.pods.get(uid).filter(|pod| pod.ready) else { continue };
            // The pod and the budget have a watch each, and either may be first.
            let is_unchanged = seen.budgets.get(&asked.uid).is_some_and(|now| now.meta == *asked);
            let charge = charges.entry(&*asked.uid).or_default();
            charge.unseen += i32::from(is_unchanged || !pod.is_terminating());
            charge.is_being_made |= call.is_running;
        }
        Self(charges)
    }

    pub(super) fn on(&self, budget: &Budget) -> Charge {
        self.0.get(&*budget.meta.uid).copied().unwrap_or_default()
    }

    pub(super) fn add(&mut self, budget: &'a Budget) {
        let charge = self.0.entry(&budget.meta.uid).or_default();
        *charge = Charge { unseen: charge.unseen + 1, is_being_made: true };
    }
}
