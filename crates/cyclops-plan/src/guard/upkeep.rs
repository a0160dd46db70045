//! The leader's part: it hurries the guard's NodeDisruptions along, and gives them back.

use std::time::Duration;

use cyclops_api::atlassian::v1::DisplacedWorkload;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::{GIVEN_UP_AFTER, HONOURED_FOR, Settings, YIELDS_AFTER, record, signs};
use crate::{
    Snapshot, Timestamp, displaced,
    effects::Effects,
    model::{Disruption, ForeignDrain, Meta, Node, Pod, budget_of},
    snapshot::BudgetUsage,
    task::{ClusterCall, Event, Kind, Plan, Severity, Subject},
    text,
    time::TimeExt,
};

/// For the replicas' clocks to differ, and for the last eviction under a lease to reach our cache.
const LEASE_MARGIN: Duration = Duration::from_secs(5);

struct Upkeep<'a, 'e> {
    snapshot: &'a Snapshot,
    settings: &'a Settings,
    effects: &'e mut Effects<'a>,
    disruption: &'a Disruption,
    drain: &'a ForeignDrain,
    /// `None` once it is gone.
    node: Option<&'a Node>,
}

pub(crate) fn plan(snapshot: &Snapshot, settings: &Settings, now: Timestamp) -> Plan {
    let mut effects = Effects::new(snapshot, now);
    let is_listed = snapshot.knows_budgets()
        && snapshot.replica_sets.is_complete()
        && snapshot.stateful_sets.is_complete();
    for disruption in snapshot.guarded_disruptions().filter(|_| is_listed) {
        let Some(drain) = disruption.drain.as_deref() else { continue };
        let node = snapshot.nodes.get(&drain.node).filter(|it| it.meta.uid == drain.node_uid);
        Upkeep { snapshot, settings, effects: &mut effects, disruption, drain, node }.run();
    }
    effects.into_plan()
}

impl Upkeep<'_, '_> {
    fn run(&mut self) {
        if self.disruption.deleted().is_some() {
            self.override_if_waived();
        } else if self.disruption.is_granted() {
            self.keep_grant();
        } else if self.check_idle(HONOURED_FOR + LEASE_MARGIN) && !self.check_wanted() {
            self.delete(Severity::Normal, "DrainEnded", "was not granted, and is no longer needed");
        } else {
            self.override_if_waived();
            self.wake_if_room();
        }
    }

    fn subject(&self) -> Subject {
        Subject::Permit(self.disruption.meta.name.clone())
    }

    /// Says whether no eviction has been asked for in this time, and sets a timer for when none has.
    fn check_idle(&mut self, time: Duration) -> bool {
        self.effects.set_timer(self.drain.last_eviction.0.plus(time)).has_fired()
    }

    fn check_wanted(&mut self) -> bool {
        let is_held = |node: &Node| {
            signs::is_draining(node)
                && !signs::is_doomed(node)
                && !record::has_others_grant(self.snapshot, node)
                && record::protected_pods(self.snapshot, self.settings, node).next().is_some()
        };
        self.is_forced() || (self.node.is_some_and(is_held) && !self.check_idle(GIVEN_UP_AFTER))
    }

    /// Whether a waived drain is sure of its grant. Its pods may have left while nobody led.
    fn is_forced(&self) -> bool {
        let (asked, overrides) = (self.disruption, self.disruption.overrides());
        let deciding = self.snapshot.budgets_deciding(asked, &[&self.drain.node]);
        !deciding.is_empty()
            && deciding.iter().all(|it| it.budget.is_among(&overrides))
            && asked.entries().iter().all(|entry| budget_of(entry).is_some())
            && !asked.state().is_terminal()
    }

    /// A drain that passes without a grant is granted all the same, so that it counts against others.
    fn override_if_waived(&mut self) {
        let (Some(node), asked) = (self.node, self.disruption) else { return };
        // The limit is on holding a drain: not on a hook's `/terminate`, nor on a drainer that has left.
        let (held, at) =
            (Some(asked).filter(|it| it.deleted().is_none()), self.drain.last_eviction.0);
        let Some(cause) = signs::waiver(self.settings, node, held, at) else { return };
        // A webhook may take the annotation off again each time.
        if let Some(call) = record::overriding(self.snapshot, node, asked)
            && self.effects.set_cooldown(&self.subject(), LEASE_MARGIN).has_fired()
        {
            // The next eviction may find the grant, and then no replica reports it as waived.
            let event =
                self.event(Severity::Warning, "GuardSkipped", &format!("is forced: {cause}"));
            self.effects.run_with_events(self.subject(), vec![call.into()], vec![event]);
        }
    }

    /// A refused disruption sleeps until its retry, but a drainer has only so much patience.
    fn wake_if_room(&mut self) {
        let (snapshot, asked, now) = (self.snapshot, self.disruption, self.effects.now);
        if asked.status.next_retry_date.as_ref().is_none_or(|due| due.0 <= now) {
            return;
        }
        let subject = Subject::Disruption(asked.meta.name.clone());
        let overrides = asked.overrides();
        let mut refusals = asked.entries().iter().filter(|entry| !entry.ok);
        // A hook that has refused is asked again only at its time.
        let may_have_passed = refusals.all(|entry| {
            let budget = budget_of(entry).map(|name| snapshot.usage(&name));
            BudgetUsage::is_frozen_or_full(&entry.reason)
                || budget.is_some_and(|it| it.is_none_or(|it| it.budget.is_among(&overrides)))
        });
        let nodes = [&*self.drain.node];
        let mut deciding = snapshot.budgets_deciding(asked, &nodes).into_iter();
        if may_have_passed
            && deciding.all(|it| it.budget.is_among(&overrides) || it.refusal(&nodes).is_none())
            && self.effects.set_cooldown(&subject, Duration::from_secs(1)).has_fired()
        {
            let from = Box::new(asked.status.clone());
            let to = Box::new(asked.status.clone().with_next_retry_date(now.to_time()));
            let call =
                ClusterCall::WriteDisruptionStatus { disruption: asked.meta.clone(), from, to };
            self.effects.run(subject, vec![call.into()]);
        }
    }

    fn keep_grant(&mut self) {
        let since = self.drain.recovering_since.as_ref().map(|time| time.0);
        if !self.check_over() {
            return self.record_recovery(None);
        }
        if !self.check_idle(HONOURED_FOR + LEASE_MARGIN) {
            return;
        }
        let short: Vec<_> =
            self.drain.displaced.iter().filter_map(|it| self.check_shortage(it)).collect();
        match since {
            _ if short.is_empty() => self.delete(Severity::Normal, "DrainEnded", "is given back"),
            None => self.record_recovery(Some(self.effects.now.to_time())),
            Some(since) => {
                let limit = self.settings.recovery_limit;
                if self.effects.set_timer(since.plus(limit)).has_fired() {
                    let (limit, short) = (text::span(limit), text::some_of(short, "; "));
                    let fate = format!("is given back after {limit}, although {short}");
                    self.delete(Severity::Warning, "NotRecovered", &fate);
                }
            }
        }
    }

    fn record_recovery(&mut self, recovering_since: Option<Time>) {
        if recovering_since != self.drain.recovering_since {
            let drain = Box::new(ForeignDrain { recovering_since, ..self.drain.clone() });
            let call = ClusterCall::RecordDrain { disruption: self.disruption.meta.clone(), drain };
            self.effects.run(self.subject(), vec![call.into()]);
        }
    }

    /// Says whether the node is gone, is back in service, or has been left by its drainer.
    fn check_over(&mut self) -> bool {
        let Some(node) = self.node else { return true };
        if node.ready && !signs::is_draining(node) {
            return true;
        }
        // A pod that tolerates the cordon may have come back to a node that was emptied.
        let is_left = |pod: &Pod| {
            pod.must_leave()
                && !pod.is_terminating()
                && (!pod.constraints.tolerates_cordon()
                    || (pod.meta.created() < self.disruption.meta.created
                        && !record::budgets_of(self.snapshot, self.settings, pod).is_empty()))
        };
        if node.ready && self.snapshot.pods_on(&node.meta.name).any(is_left) {
            return self.check_idle(GIVEN_UP_AFTER);
        }
        self.check_in_the_way(node) && self.check_idle(YIELDS_AFTER)
    }

    /// Whoever moves to a new pool drains every old node before deleting any, and would wait for ever.
    fn check_in_the_way(&mut self, node: &Node) -> bool {
        let Self { snapshot, disruption, drain, .. } = *self;
        let mut budgets = disruption.budgets().filter_map(|name| snapshot.usage(&name));
        record::is_awaited(snapshot, disruption)
            && !budgets.any(|it| it.budget.namespace.is_empty() && it.watches(&node.meta.name))
            && drain.displaced.iter().all(|it| self.check_shortage(it).is_none())
    }

    fn check_shortage(&mut self, workload: &DisplacedWorkload) -> Option<String> {
        let snapshot = self.snapshot;
        if displaced::awaited_until(snapshot, workload, self.drain.last_eviction.0)
            .is_some_and(|until| !self.effects.set_timer(until).has_fired())
        {
            return Some(format!("{} has no pod", workload.name));
        }
        // A pod that was not drained stays Ready until Kubernetes collects it, though its node is gone.
        let has_node =
            |pod: &Pod| pod.node.as_ref().is_some_and(|it| snapshot.nodes.get(it).is_some());
        let pods = snapshot.pods_of(&workload.uid);
        let ready = displaced::count(pods, |pod| pod.is_available() && has_node(pod));
        let (_, needed) = displaced::needed_pods(snapshot, workload);
        (ready < needed).then(|| format!("{} has {ready} of {needed} pods Ready", workload.name))
    }

    fn delete(&mut self, severity: Severity, reason: &'static str, fate: &str) {
        let call = ClusterCall::DeleteUnchanged { disruption: self.disruption.meta.clone() };
        let event = self.event(severity, reason, fate);
        self.effects.run_with_events(self.subject(), vec![call.into()], vec![event]);
    }

    /// An Event on the node, which may be gone.
    fn event(&self, severity: Severity, reason: &'static str, fate: &str) -> Event {
        let (name, uid) = (self.drain.node.clone(), self.drain.node_uid.clone());
        let object = Meta { name, uid, ..Meta::default() };
        let message = format!("NodeDisruption {} {fate}", self.disruption.meta.name);
        Event { kind: Kind::Node, object, severity, reason, message }
    }
}
