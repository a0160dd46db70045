//! Hears what happened, in order, and says which promises were broken.

mod fact;
mod grants;
mod policies;
mod promises;
mod recovery;
mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use cyclops_plan::{Timestamp, record::Pod};

use self::world::World;
pub use self::{fact::Fact, promises::Promise};
use crate::aws::{Actor, CloudFact};

#[derive(Default)]
pub struct Judge {
    world: World,
    verdict: Verdict,
    now: Timestamp,
    /// By application: its Ready pods.
    available: BTreeMap<String, usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub breaches: BTreeSet<Breach>,
    /// The instances that the operator terminated.
    pub terminated: Vec<String>,
    pub evictions: usize,
    /// The most nodes that were in flight at once.
    pub widest: usize,
    /// By the label `app`, for those that were running when the first request came.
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
    /// What its PodDisruptionBudget needs, if it has one.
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
    pub fn on(history: &[(Timestamp, Fact)]) -> Self {
        let mut judge = Judge::default();
        for (at, fact) in history {
            judge.hear(*at, fact);
        }
        judge.verdict
    }
}

fn app_of(pod: &Pod) -> Option<&str> {
    pod.labels.get("app")
}

impl Judge {
    pub fn hear(&mut self, at: Timestamp, fact: &Fact) {
        self.now = self.now.max(at);
        for (promise, check) in promises::CHECKS.into_iter().chain(policies::CHECKS) {
            self.verdict.breaches.extend(
                check(&self.world, fact, self.now).map(|detail| Breach { promise, detail }),
            );
        }
        let before = self.app_served_by_pod_of(fact);
        self.world.apply(self.now, fact);
        self.count_ready_pods(before, self.app_served_by_pod_of(fact));
        self.measure(fact);
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    fn app_served_by_pod_of(&self, fact: &Fact) -> Option<String> {
        let uid = match fact {
            Fact::Pod(pod) => &pod.meta.uid,
            Fact::PodGone(uid) | Fact::Evicted(uid) => uid,
            _ => return None,
        };
        let pod = self.world.pods.get(uid).filter(|pod| self.world.is_available(pod))?;
        app_of(pod).map(str::to_owned)
    }

    fn count_ready_pods(&mut self, lost_by: Option<String>, gained_by: Option<String>) {
        if let Some(app) = gained_by {
            *self.available.entry(app).or_default() += 1;
        }
        if let Some((count, app)) =
            lost_by.and_then(|app| Some((self.available.get_mut(&app)?, app)))
        {
            *count -= 1;
            self.verdict.apps.entry(app).and_modify(|app| app.lowest = app.lowest.min(*count));
        }
    }

    fn measure(&mut self, fact: &Fact) {
        let (world, verdict) = (&self.world, &mut self.verdict);
        match fact {
            Fact::Request(_) if verdict.apps.is_empty() => {
                for pod in world.pods.values().filter(|pod| pod.is_available()) {
                    let Some(app) =
                        app_of(pod).map(|app| verdict.apps.entry(app.to_owned()).or_default())
                    else {
                        continue;
                    };
                    app.at_start += 1;
                    app.lowest += 1;
                    app.movable += usize::from(pod.must_leave());
                    if app.at_start == 1 {
                        let budget = world.budgets.values().find(|budget| budget.covers(pod));
                        app.needed =
                            budget.and_then(|budget| budget.needed_healthy.try_into().ok());
                    }
                }
            }
            Fact::Evicted(_) => verdict.evictions = world.evicted.len(),
            Fact::Cycle(_) => {
                verdict.widest = verdict
                    .widest
                    .max(world.cycles.values().filter(|cycle| cycle.is_in_flight()).count())
            }
            Fact::Cloud(CloudFact::Terminating { instance, by: Actor::Operator }) => {
                verdict.terminated.push(instance.clone())
            }
            Fact::Warning(reason) => drop(verdict.warnings.insert(reason.clone())),
            _ => {}
        }
    }
}
