//! Hears what happened, in order, and says which promises were broken.
//!
//! The judge shares no decision with the engine. It reads the Kubernetes [`objects`] itself, and
//! takes from `cyclops-api` only the shapes of the custom resources, durations and the calendar of a
//! schedule. This crate is internal, and is never linked into the product.

#![allow(missing_docs, reason = "internal: items are documented where the name is not enough")]

mod fact;
pub mod objects;
mod policies;
mod promises;
mod verdict;
mod world;

use std::collections::BTreeMap;

pub use k8s_openapi::jiff::Timestamp;

pub use self::{
    fact::{Act, Actor, CloudFact, Fact, Health},
    promises::Promise,
    verdict::{Availability, Breach, Verdict},
};
use self::{objects::Pod, world::World};

pub type Name = arcstr::ArcStr;

#[derive(Default)]
pub struct Judge {
    world: World,
    verdict: Verdict,
    now: Timestamp,
    /// The number of Ready pods of each application.
    available: BTreeMap<String, usize>,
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
    pod.meta.labels.get("app")
}

impl Judge {
    pub fn hear(&mut self, at: Timestamp, fact: &Fact) {
        self.now = self.now.max(at);
        let completed = match fact {
            Fact::Cycle(cycle) => {
                self.world.maintenance.complete(cycle).map(|it| Fact::Cycle(it.into()))
            }
            _ => None,
        };
        let fact = completed.as_ref().unwrap_or(fact);
        for (promise, check) in promises::CHECKS.iter().chain(&policies::CHECKS) {
            let breach = |detail| Breach { promise: *promise, detail };
            self.verdict.breaches.extend(check(&self.world, fact, self.now).map(breach));
        }
        let before = self.app_served_by_pod_of(fact);
        self.world.apply(self.now, fact);
        self.count_ready_pods(before, self.app_served_by_pod_of(fact));
        self.verdict.measure(&self.world, fact);
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    /// Whether the object with this UID has a Warning with this reason, which has the name in it.
    pub fn is_warned(&self, object: &str, reason: &str, name: &str) -> bool {
        self.world.is_warned(object, reason, &[name])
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
}
