//! What the judge has found, and the figures that it has gathered on the way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use crate::{Actor, CloudFact, Fact, Promise, app_of, world::World};

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub breaches: BTreeSet<Breach>,
    /// The instances that the operator terminated.
    pub terminated: Vec<String>,
    pub evictions: usize,
    /// The most nodes that were in flight at once.
    pub widest: usize,
    /// The availability of the applications running when the first request came, by `app` label.
    pub apps: BTreeMap<String, Availability>,
    /// The reasons of the Warning events.
    pub warnings: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Breach {
    pub promise: Promise,
    pub detail: String,
}

/// Counts of Ready pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Availability {
    pub at_start: usize,
    pub lowest: usize,
    /// What the application's PodDisruptionBudget needs, if it has one.
    pub needed: Option<usize>,
    /// How many of its pods a drain moves.
    pub movable: usize,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.promise, self.detail)
    }
}

impl Verdict {
    /// `world` has the fact already.
    pub(crate) fn measure(&mut self, world: &World, fact: &Fact) {
        match fact {
            Fact::Request(_) if self.apps.is_empty() => self.count_apps(world),
            Fact::Evicted(_) => self.evictions = world.evicted.len(),
            Fact::Cycle(_) => {
                let in_flight = world.cycles.values().filter(|cycle| cycle.is_in_flight());
                self.widest = self.widest.max(in_flight.count());
            }
            Fact::Cloud(CloudFact::Terminating { instance, by: Actor::Operator }) => {
                self.terminated.push(instance.clone())
            }
            Fact::Warning(warning) => drop(self.warnings.insert(warning.reason.clone())),
            _ => {}
        }
    }

    fn count_apps(&mut self, world: &World) {
        for pod in world.pods.values().filter(|pod| pod.is_available()) {
            let Some(name) = app_of(pod) else { continue };
            let app = self.apps.entry(name.to_owned()).or_default();
            app.at_start += 1;
            app.lowest += 1;
            app.movable += usize::from(!pod.belongs_to_node());
            if app.at_start == 1 {
                let budget = world.budgets.values().find(|budget| budget.selects(pod));
                app.needed = budget.map(|budget| budget.desired_healthy);
            }
        }
    }
}
