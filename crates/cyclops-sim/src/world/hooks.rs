//! What applications answer to their budgets' hooks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cyclops_plan::{
    hook::{HookCall, HookKind},
    model::{Hook, Name},
    task::{Action, Failure, FailureKind},
};

use super::World;

/// A hook's URL is its application's name, and a call is known by `app/health`, `app/prepare` and so on.
#[derive(Default)]
pub struct Hooks {
    /// The status of each that does not answer 200. With 0, it does not answer.
    pub statuses: BTreeMap<String, u16>,
    /// How long each application's answers take.
    pub delays: BTreeMap<String, Duration>,
    /// How long after its creation a pod is in sync, by application. Until all its pods are, the
    /// application says no.
    pub sync_times: BTreeMap<String, Duration>,
    /// Each call with its disruption's name, in order.
    pub calls: Vec<String>,
    /// The budgets and disruptions for which a `/prepare` has had no `/terminate`.
    pub prepared: BTreeSet<(Name, String)>,
    agreed: BTreeSet<(Name, String)>,
}

impl Hooks {
    pub fn v1(app: &str) -> Hook {
        Hook { url: app.to_owned(), ..Hook::default() }
    }

    pub fn v2(app: &str) -> Hook {
        Hook { is_v2: true, ..Self::v1(app) }
    }

    pub(super) fn delay_of(&self, action: &Action) -> Duration {
        let Action::Hook(call) = action else { return Duration::ZERO };
        self.delays.get(&call.url).copied().unwrap_or_default()
    }
}

impl World {
    /// How many of the application's replicas are missing, unready or catching up.
    pub fn out_of_sync(&self, app: &str) -> usize {
        let sync_time = self.hooks.sync_times.get(app).copied().unwrap_or_default();
        let replicas =
            self.apps.iter().find(|it| it.owner.name == app).map_or(0, |it| it.replicas as usize);
        let pods = self
            .cluster
            .pods_of(app)
            .filter(|pod| pod.is_available() && pod.meta.created() + sync_time <= self.now());
        replicas.saturating_sub(pods.count())
    }

    pub(super) fn answer_hook(&mut self, call: &HookCall) -> Result<(), Failure> {
        let name = call.body["name"]
            .as_str()
            .or(call.body["metadata"]["name"].as_str())
            .unwrap_or_default();
        let (app, key) = (&call.url, (call.budget.clone(), name.to_owned()));
        let endpoint = format!("{app}/{}", call.kind.suffix().unwrap_or("health"));
        self.hooks.calls.push(format!("{endpoint} {name}"));
        let is_question = matches!(call.kind, HookKind::Health | HookKind::Ready);
        let is_behind =
            is_question && self.hooks.sync_times.contains_key(app) && self.out_of_sync(app) > 0;
        match self.hooks.statuses.get(&endpoint).copied().unwrap_or(if is_behind {
            503
        } else {
            200
        }) {
            0 => {
                return Err(Failure::new(FailureKind::Unknown, "no answer: timed out"));
            }
            code if !call.accepts(code) => {
                return Err(Failure::new(
                    FailureKind::Refused,
                    call.refusal(code, Some(7), "not in sync"),
                ));
            }
            _ => {}
        }
        match call.kind {
            HookKind::Prepare => self.hooks.prepared.insert(key),
            HookKind::Terminate => self.hooks.prepared.remove(&key),
            HookKind::Health | HookKind::Ready => self.hooks.agreed.insert(key),
        };
        Ok(())
    }

    /// A hook that should have agreed before the disruption was granted, and has not.
    pub(super) fn skipped_hook(&self, name: &Name) -> Option<String> {
        let disruption = self
            .cluster
            .disruptions
            .get(name)
            .filter(|it| it.is_granted() && it.deleted().is_none())?;
        let agreeing = disruption
            .entries()
            .iter()
            .filter(|entry| entry.ok)
            .filter_map(cyclops_plan::model::budget_of);
        let mut budgets =
            agreeing.filter_map(|budget| self.cluster.disruption_budgets.get(&budget));
        let skipped = budgets.find(|budget| {
            budget.terms.hook.is_some()
                && !budget.is_among(&disruption.overrides())
                && !self.hooks.agreed.contains(&(budget.meta.name.clone(), name.to_string()))
        })?;
        Some(format!("the hook of {skipped}"))
    }
}
