//! The evictions that a PodDisruptionBudget's status does not show yet. Counting them saves asking for more
//! than it can grant.

use std::{collections::BTreeMap, time::Duration};

use crate::{Snapshot, Timestamp, model::Pdb, snapshot::Call, time::TimeExt};

/// An eviction that was granted is not repeated while the watch may yet show it.
pub(crate) const SHOWS_WITHIN: Duration = Duration::from_secs(5);

/// The evictions in flight, by the UID of their PodDisruptionBudget.
pub(crate) struct InFlightEvictions<'a>(BTreeMap<&'a str, InFlight>);

#[derive(Clone, Copy, Default)]
pub(crate) struct InFlight {
    pub(crate) unseen: i32,
    /// Two evictions at once would conflict over the status, and the API server would put one of
    /// them to sleep for half a second.
    pub(crate) is_being_made: bool,
}

pub(crate) fn is_granted(call: &Call, now: Timestamp) -> bool {
    call.failure.is_none() && now < call.ended.plus(SHOWS_WITHIN)
}

impl<'a> InFlightEvictions<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let mut all: BTreeMap<_, InFlight> = BTreeMap::new();
        for (uid, call) in snapshot.calls.of_pods() {
            let Some(asked) = &call.pdb else { continue };
            if !call.is_running && !is_granted(call, now) {
                continue;
            }
            let Some(pod) = snapshot.pods.get(&uid.as_str().into()).filter(|pod| pod.ready) else {
                continue;
            };
            // The pod and the budget have a watch each, and either may be first.
            let is_unchanged = snapshot.pdbs.get(&asked.uid).is_some_and(|now| now.meta == *asked);
            let in_flight = all.entry(&*asked.uid).or_default();
            in_flight.unseen += i32::from(is_unchanged || !pod.is_terminating());
            in_flight.is_being_made |= call.is_running;
        }
        Self(all)
    }

    pub(crate) fn on(&self, pdb: &Pdb) -> InFlight {
        self.0.get(&*pdb.meta.uid).copied().unwrap_or_default()
    }

    pub(crate) fn add(&mut self, pdb: &'a Pdb) {
        let in_flight = self.0.entry(&pdb.meta.uid).or_default();
        *in_flight = InFlight { unseen: in_flight.unseen + 1, is_being_made: true };
    }
}
