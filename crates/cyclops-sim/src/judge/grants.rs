//! The part of promise 3 that is about disruption budgets. It counts pods and nodes, not claims.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use cyclops_api::atlassian::v1::Step;
use cyclops_plan::{
    Timestamp,
    record::{Ceiling, Disruption, DisruptionBudget, Name},
};

use super::{Fact, world::World};

/// What is older than this, the operator's watches must have shown it.
const KNOWN_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Grants {
    /// Each with the time of the last change to its terms.
    budgets: BTreeMap<Name, (DisruptionBudget, Timestamp)>,
    disruptions: BTreeMap<Name, Disruption>,
    /// By granted disruption: its nodes under each budget, at the grant.
    charges: BTreeMap<Name, BTreeMap<Name, BTreeSet<String>>>,
    /// By pod: when it got its node.
    placed: BTreeMap<Name, Timestamp>,
    /// The nodes that have lost a pod to an eviction.
    drained: BTreeSet<Name>,
    /// By node: when its last grant was given back.
    released: BTreeMap<String, Timestamp>,
}

impl Grants {
    /// A disruption of the request whose name ends like this.
    pub(super) fn left_by(&self, suffix: &str) -> Option<&Name> {
        let mut left = self.disruptions.values().filter(|it| it.deleted().is_none());
        Some(
            &left
                .find(|it| it.owner.as_ref().is_some_and(|owner| owner.ends_with(suffix)))?
                .meta
                .name,
        )
    }

    fn is_new_grant(&self, disruption: &Disruption) -> bool {
        disruption.is_granted() && !self.charges.contains_key(&disruption.meta.name)
    }

    fn is_release(&self, disruption: &Disruption) -> bool {
        disruption.deleted().is_some()
            && self.disruptions.get(&disruption.meta.name).is_some_and(holds)
    }
}

fn holds(disruption: &Disruption) -> bool {
    disruption.is_granted() && disruption.deleted().is_none()
}

pub(super) fn is_known(world: &World, since: Timestamp, now: Timestamp) -> bool {
    since + KNOWN_WITHIN <= now
        || world.available_since.is_some_and(|start| since <= start && start <= now)
}

/// The budgets that the operator must have known to protect the disruption's nodes.
fn charges(
    world: &World,
    disruption: &Disruption,
    now: Timestamp,
) -> BTreeMap<Name, BTreeSet<String>> {
    let mut charges: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for name in &disruption.status.disrupted_nodes {
        let is_settled =
            |uid| world.grants.placed.get(uid).is_some_and(|at| is_known(world, *at, now));
        let pods: Vec<_> = world.pods_on(name).filter(|pod| is_settled(&pod.meta.uid)).collect();
        for (budget, since) in world.grants.budgets.values() {
            let by_pod = budget.terms.pods.iter().any(|selector| {
                pods.iter()
                    .any(|pod| pod.namespace == budget.namespace && pod.labels.satisfy(selector))
            });
            let by_label = budget.terms.nodes.iter().any(|selector| {
                world.nodes.get(&**name).is_some_and(|node| node.labels.satisfy(selector))
            });
            if (by_pod || by_label)
                && is_known(world, *since, now)
                && budget.applies_to(disruption.type_())
            {
                charges.entry(budget.meta.name.clone()).or_default().insert(name.clone());
            }
        }
    }
    charges
}

pub(super) fn apply(world: &mut World, now: Timestamp, fact: &Fact) {
    match fact {
        Fact::Pod(pod) if pod.node.is_some() => {
            world.grants.placed.entry(pod.meta.uid.clone()).or_insert(now);
        }
        Fact::Evicted(uid) => {
            world.grants.drained.extend(world.pods.get(uid).and_then(|pod| pod.node.clone()))
        }
        Fact::DisruptionBudget(budget) => {
            let unchanged = world
                .grants
                .budgets
                .get(&budget.meta.name)
                .filter(|(old, _)| old.terms == budget.terms);
            let since = unchanged.map_or(now, |(_, since)| *since);
            world.grants.budgets.insert(budget.meta.name.clone(), ((**budget).clone(), since));
        }
        Fact::DisruptionBudgetGone(name) => drop(world.grants.budgets.remove(name)),
        Fact::Disruption(disruption) => {
            let name = &disruption.meta.name;
            if world.grants.is_new_grant(disruption) {
                let charges = charges(world, disruption, now);
                world.grants.charges.insert(name.clone(), charges);
            }
            if world.grants.is_release(disruption) {
                world.grants.released.extend(
                    disruption.status.disrupted_nodes.iter().map(|node| (node.clone(), now)),
                );
            }
            world.grants.disruptions.insert(name.clone(), (**disruption).clone());
        }
        Fact::DisruptionGone(name) => {
            world.grants.disruptions.remove(name);
            world.grants.charges.remove(name);
        }
        _ => {}
    }
}

pub(super) fn check(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    match fact {
        Fact::Evicted(uid) if !world.evicted.contains(uid) => {
            ungranted(world, world.pods.get(uid)?.node.as_ref()?, now, now)
        }
        Fact::Node { node, .. }
            if node.marks.cordon && !world.nodes.get(&node.meta.name)?.marks.cordon =>
        {
            let cycle = world.cycle_replacing(&node.provider_id)?;
            ungranted(
                world,
                &node.meta.name,
                cycle.began(&Step::Waiting).or(cycle.began(&Step::Cordoning))?,
                now,
            )
        }
        Fact::Disruption(disruption) if world.grants.is_new_grant(disruption) => {
            overrun(world, disruption, now)
        }
        Fact::Disruption(disruption) if world.grants.is_release(disruption) => {
            released_early(world, disruption)
        }
        _ => None,
    }
}

fn ungranted(world: &World, node: &Name, decided: Timestamp, now: Timestamp) -> Option<String> {
    let grants = &world.grants;
    let must_ask = world.nodes.contains_key(node)
        && grants.budgets.values().any(|(_, since)| is_known(world, *since, decided));
    let is_granted = grants
        .disruptions
        .values()
        .any(|it| holds(it) && it.status.disrupted_nodes.iter().any(|it| **it == **node));
    let was_granted =
        grants.released.get(&**node).is_some_and(|at| decided < *at + KNOWN_WITHIN && *at <= now);
    (must_ask && !is_granted && !was_granted)
        .then(|| format!("{node} was disrupted without a grant"))
}

fn overrun(world: &World, disruption: &Disruption, now: Timestamp) -> Option<String> {
    charges(world, disruption, now).into_iter().find_map(|(name, nodes)| {
        let (budget, _) = world.grants.budgets.get(&name)?;
        let others = world.grants.charges.values().filter_map(|charges| charges.get(&name));
        let (used, most) = match budget.terms.ceiling {
            Ceiling::Disruptions(most) => (others.count() + 1, most),
            Ceiling::Nodes { most_disrupted, .. } => {
                (others.flatten().chain(&nodes).collect::<BTreeSet<_>>().len(), most_disrupted)
            }
        };
        let is_overridden =
            budget.is_among(&disruption.overrides()) && world.warnings.contains("BudgetOverridden");
        let is_open =
            budget.terms.freeze.is_none() && i64::try_from(used).is_ok_and(|used| used <= most);
        (!is_open && !is_overridden)
            .then(|| format!("{} was granted past {budget}", disruption.meta.name))
    })
}

fn released_early(world: &World, disruption: &Disruption) -> Option<String> {
    let name = &disruption.meta.name;
    let mut cycles = world.cycles.values().filter(|cycle| {
        let is_drained = cycle.began(&Step::Draining).is_some()
            && world.grants.drained.contains(&*cycle.spec.node_name);
        is_drained
            && !cycle.has_ended()
            && cycle.began(&Step::RollingBack).or(cycle.began(&Step::Restoring)).is_none()
    });
    let cycle = cycles.find(|cycle| {
        name.starts_with(&*cycle.meta.name)
            && disruption.status.disrupted_nodes.contains(&cycle.spec.node_name)
    })?;
    (!world.meddled.contains(name))
        .then(|| format!("{name} was given back while {} was in flight", cycle.spec.node_name))
}
