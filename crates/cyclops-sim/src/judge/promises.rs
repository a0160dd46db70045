//! One check for each promise. It sees a fact and the world just before it.

use std::{collections::BTreeSet, fmt, time::Duration};

use cyclops_api::atlassian::v1::{CycleNodeRequestPhase as Phase, conditions};
use cyclops_plan::{
    Timestamp,
    record::{Cycle, Name, Node, Removal, Request, Residence},
};

use super::{
    Fact, grants, recovery,
    world::{Run, World},
};
use crate::aws::{Actor, CloudFact};

/// A request that names no wait for this long, and replaces no node, is keeping quiet about one.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    CapacityFirst = 1,
    WithinConcurrency,
    NoPodHarmed,
    OnlyTargets,
    GroupRestored,
    MarksRemoved,
    TrueOutcome,
    WaitsExplained,
    SpecUntouched,
    // From here on, the policies that a user may ask for.
    Pause,
    Schedule,
    Canary,
    Topology,
    Overlap,
    Cap,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self > Self::SpecUntouched {
            write!(f, "the policy {self:?}")
        } else {
            write!(f, "promise {} ({self:?})", *self as u8)
        }
    }
}

/// Returns what is wrong, if anything is.
pub(super) type Check = fn(&World, &Fact, Timestamp) -> Option<String>;

pub(super) const CHECKS: [(Promise, Check); 9] = [
    (Promise::CapacityFirst, capacity_first),
    (Promise::WithinConcurrency, within_concurrency),
    (Promise::NoPodHarmed, |world, fact, now| {
        no_pod_harmed(world, fact, now).or_else(|| grants::check(world, fact, now))
    }),
    (Promise::OnlyTargets, only_targets),
    (Promise::GroupRestored, |world, fact, now| {
        group_restored(world, fact, now).or_else(|| ready_node_kept(world, fact, now))
    }),
    (Promise::MarksRemoved, marks_removed),
    (Promise::TrueOutcome, true_outcome),
    (Promise::WaitsExplained, waits_explained),
    (Promise::SpecUntouched, spec_untouched),
];

/// The running instance that the operator is taking pods or life from.
fn disrupted<'a>(world: &'a World, fact: &'a Fact) -> Option<&'a str> {
    match fact {
        Fact::Evicted(pod) if !world.evicted.contains(pod) => world.instance_under(pod),
        Fact::Cloud(CloudFact::Terminating { instance, by: Actor::Operator }) => Some(instance),
        _ => None,
    }
}

/// The request that ends with this fact, as it then is.
pub(super) fn ending<'a>(world: &'a World, fact: &'a Fact) -> Option<(&'a Run, &'a Request)> {
    let (run, request) = match fact {
        Fact::Request(request) if request.has_ended() => {
            (world.requests.get(&request.meta.name)?, &**request)
        }
        Fact::RequestGone(name) => world.requests.get(name).map(|run| (run, &run.request))?,
        _ => return None,
    };
    (!run.request.has_ended() && run.request.admitted_scope().is_some()).then_some((run, request))
}

fn is_stranded(request: &Request) -> bool {
    request
        .status
        .condition(conditions::STRANDED)
        .is_some_and(|condition| condition.status == "True")
}

fn capacity_first(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let id = disrupted(world, fact)?;
    let (cycle, group) = (world.cycle_replacing(id)?, &world.instances.get(id)?.group);
    if cycle.spec.cycle_settings.drains_first() {
        return (!world.warnings.contains("DrainedWithoutReplacement"))
            .then(|| format!("{id} was drained first, with no warning"));
    }
    let in_group = || world.instances.iter().filter(|(_, instance)| instance.group == *group);
    let is_credit = |id: &str| world.instances.get(id).is_some_and(|instance| instance.is_credit);
    let has_stand_in = cycle.status.replacements.iter().any(|new| is_credit(&new.provider_id))
        || cycle.status.inherited
        || in_group().any(|(_, instance)| instance.weight != 1);
    // The engine's claims could be wrong, so the cloud's own count must agree with them.
    let drained: u32 = in_group()
        .filter(|(other, instance)| instance.is_drained || *other == id)
        .map(|(_, instance)| instance.weight)
        .sum();
    let added: u32 =
        in_group().filter(|(other, _)| is_credit(other)).map(|(_, instance)| instance.weight).sum();
    (!has_stand_in || drained > added).then(|| {
        format!("with {id}, {drained} units of its group were drained, and it had gained {added}")
    })
}

fn within_concurrency(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    match fact {
        Fact::Cycle(cycle) if cycle.is_in_flight() && !cycle.finalizers.is_empty() => {
            let others = || {
                world.cycles.values().filter(|other| {
                    other.is_in_flight()
                        && other.meta.name != cycle.meta.name
                        && !other.finalizers.is_empty()
                })
            };
            if let Some(rival) = others().find(|other| other.spec.node_name == cycle.spec.node_name)
            {
                return Some(format!(
                    "{} is in both {} and {}",
                    cycle.spec.node_name, rival.request, cycle.request
                ));
            }
            let limits = &world.requests.get(&cycle.request)?.limits;
            limits.range(..=cycle.stage()).find_map(|(stage, allowed)| {
                let is_there =
                    |other: &&Cycle| other.owner == cycle.owner && other.stage() >= *stage;
                let (count, request) = (1 + others().filter(is_there).count(), &cycle.request);
                (count > *allowed).then(|| {
                    format!("{request} has {count} nodes from {stage:?} on, but allows {allowed}")
                })
            })
        }
        // With the above, this bounds what happens in the cloud, and not only what is recorded.
        Fact::Cloud(CloudFact::Membership { instance, is_member: false }) => {
            let is_recorded = |cycle: &Cycle| cycle.instance() == instance && cycle.is_in_flight();
            let is_explained = world.cycles.values().any(is_recorded) || world.is_surplus(instance);
            (!is_explained).then(|| format!("{instance} left its group without being in flight"))
        }
        _ => None,
    }
}

fn budget_overrun(world: &World, uid: &Name) -> Option<String> {
    let pod = world.pods.get(uid).filter(|pod| pod.is_available())?;
    world.budgets.values().filter(|budget| budget.covers(pod)).find_map(|budget| {
        let left = world.available(|pod| budget.covers(pod)).saturating_sub(1);
        // The API server counts on the budget's status, which lags behind a node's death.
        let needed = usize::try_from(budget.needed_healthy).ok()?;
        let may_lag =
            world.nodes.values().any(|node| !node.ready) && budget.healthy > budget.needed_healthy;
        (left < needed && !may_lag)
            .then(|| format!("evicting {pod} left {left} of the {needed} pods that {budget} needs"))
    })
}

fn no_pod_harmed(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    match fact {
        Fact::Evicted(uid) if !world.evicted.contains(uid) => budget_overrun(world, uid),
        // Without its labels a pod is as lost to its budget as if it had been evicted.
        Fact::Pod(pod) if pod.release.is_some() && pod.labels.iter().next().is_none() => {
            budget_overrun(world, &pod.meta.uid)
        }
        Fact::CheckSkipped(call) => Some(format!("the operator went on before {call} had passed")),
        Fact::DataLost(claim) => Some(format!("the data of {claim} was destroyed without consent")),
        Fact::Deleted(uid) => {
            let pod = world.pods.get(uid).filter(|pod| pod.node.is_some())?;
            let cycle = world.instance_under(uid).and_then(|it| world.cycle_replacing(it));
            let policy = cycle.and_then(|it| it.spec.cycle_settings.drain.as_ref());
            if policy.is_some_and(|it| it.delete_pods) && world.warnings.contains("PodsDeleted") {
                return None;
            }
            let is_stateful = !pod.claims.is_empty()
                || pod.owner.as_ref().is_some_and(|owner| owner.kind == "StatefulSet");
            let is_told_to = pod.removal == Removal::Allowed
                || world
                    .cycles
                    .values()
                    .any(|cycle| cycle.spec.cycle_settings.terminate_unhealthy_stateful_pods);
            let is_spared =
                pod.ready || pod.removal == Removal::Never || (is_stateful && !is_told_to);
            (is_spared || !world.warnings.contains("UnhealthyPodDeleted"))
                .then(|| format!("{pod} was deleted past its budget"))
        }
        Fact::Cloud(CloudFact::Terminating { instance: id, by }) => {
            let instance = world.instances.get(id).filter(|instance| !instance.is_stopped)?;
            let is_our_doing = match by {
                Actor::Operator => true,
                Actor::ScaleIn => world.groups.get(&instance.group).is_some_and(|sizes| {
                    sizes.last_shrunk_by == Some(Actor::Operator) && !sizes.was_raced
                }),
                Actor::Other => false,
            };
            let policy =
                world.cycle_replacing(id).and_then(|it| it.spec.cycle_settings.drain.as_ref());
            let is_waived = policy
                .is_some_and(|it| it.skip || it.skip_after.is_some() || it.abandon_after.is_some());
            if is_waived && world.warnings.contains("TerminatedUndrained") {
                return None;
            }
            let is_reachable = world.node_of(id).is_some_and(|node| node.ready);
            let mut pods = world
                .pods_on(instance.node.as_ref().filter(|_| is_our_doing)?)
                .filter(|pod| pod.residence == Residence::Movable);
            let pod = pods.find(|pod| {
                let is_in_grace = pod.deletion_deadline.map(|deadline| now < deadline);
                if pod.must_leave() {
                    is_reachable || is_in_grace != Some(false)
                } else {
                    // It has stopped, but a StatefulSet makes no other until the kubelet removes it.
                    is_reachable && is_in_grace == Some(true) && pod.finalizer.is_none()
                }
            })?;
            Some(format!("{id} was terminated with {pod} on it"))
        }
        _ => None,
    }
}

fn only_targets(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    if let Fact::NodeGone(name) = fact {
        let instance = world.instances.get(&*world.nodes.get(name)?.provider_id)?;
        return (!instance.is_terminated && !world.meddled.contains(name))
            .then(|| format!("{name} was deleted before its instance was gone"));
    }
    let id = disrupted(world, fact)?;
    let is_target = world.requests.values().any(|run| run.targets.contains(id));
    let is_surplus = world.is_surplus(id) && world.instances.get(id)?.is_new;
    (!is_target && !is_surplus)
        .then(|| format!("{id} is neither a target nor a surplus replacement"))
}

fn group_restored(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let (_, request) = ending(world, fact)?;
    let named_as_left = |group: &str| {
        world.cycles.values().any(|cycle| {
            cycle.group() == group
                && cycle.status.ledger.as_ref().is_some_and(|ledger| ledger.leftover.is_some())
        })
    };
    let has_leftover = world
        .cycles
        .values()
        .any(|cycle| cycle.owner.as_ref() == Some(&request.meta.uid) && cycle.leftover().is_some());
    if has_leftover && !is_stranded(request) {
        return Some(format!(
            "{} has left something behind, and does not say so",
            request.meta.name
        ));
    }
    request.status.scope.as_ref()?.groups.iter().filter(|group| !named_as_left(group)).find_map(
        |group| {
            let mut outside = world.instances.iter().filter(|(_, instance)| {
                instance.group == *group && !instance.is_member && instance.terminated_by.is_none()
            });
            if let Some((id, _)) = outside.next() {
                return Some(format!("{id} runs outside {group}"));
            }
            let sizes = world.groups.get(group).filter(|sizes| !sizes.was_raced)?;
            (sizes.actual != sizes.owners).then(|| {
                format!(
                    "{group} has the sizes {:?}, but its owners set {:?}",
                    sizes.actual, sizes.owners
                )
            })
        },
    )
}

/// Of an old node and its replacement, the Ready one is not terminated while the other is dead.
fn ready_node_kept(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let Fact::Cloud(CloudFact::Terminating { instance: id, by: Actor::Operator }) = fact else {
        return None;
    };
    world.node_of(id).filter(|node| node.ready)?;
    let is_replacement = |cycle: &&Cycle| {
        cycle.is_undoing() && cycle.status.replacements.iter().any(|new| new.provider_id == *id)
    };
    let other = match world.cycle_replacing(id) {
        // Where weights differ, no one instance stands in for another.
        Some(_) if world.instances.values().any(|it| it.weight != 1) => return None,
        Some(cycle) => &cycle.status.replacements.first()?.provider_id,
        None => world.cycles.values().find(is_replacement)?.instance(),
    };
    let down_since =
        world.instances.get(other).filter(|it| it.terminated_by.is_none())?.down_since?;
    grants::is_known(world, down_since, now)
        .then(|| format!("{id} was Ready, and was given up for {other}, which was not"))
}

fn marks_removed(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    if let Fact::Node { node, .. } = fact {
        let (name, old) = (
            &node.meta.name,
            world
                .nodes
                .get(&node.meta.name)
                .filter(|old| !world.meddled.contains(&old.meta.name))?,
        );
        let lifted_cordon = old.unschedulable && !old.marks.cordon && !node.unschedulable;
        let lifted_shield =
            old.scale_down_disabled && !old.marks.shield && !node.scale_down_disabled;
        let disowned_cordon = old.marks.cordon && !node.marks.cordon && node.unschedulable;
        return (lifted_cordon || lifted_shield || disowned_cordon)
            .then(|| format!("a mark on {name} changed hands, or another's was removed"));
    }
    let (_, request) = ending(world, fact)?;
    let suffix = format!("/{}", request.meta.name);
    if let Some(left) = world.grants.left_by(&suffix).filter(|_| !is_stranded(request)) {
        return Some(format!("NodeDisruption {left} has not been deleted"));
    }
    let stranded: BTreeSet<_> = world
        .cycles
        .values()
        .filter(|cycle| {
            cycle.status.ledger.as_ref().is_some_and(|ledger| ledger.leftover.is_some())
        })
        .flat_map(|cycle| {
            cycle
                .status
                .replacements
                .iter()
                .map(|new| new.provider_id.as_str())
                .chain([cycle.instance()])
        })
        .collect();
    world.nodes.values().filter(|node| !stranded.contains(&*node.provider_id)).find_map(|node| {
        let is_anothers = node.marks.owner.as_ref().is_some_and(|owner| !owner.ends_with(&suffix));
        let residue = world
            .residue
            .get(&node.meta.name)
            .filter(|residue| !residue.is_empty() && !is_anothers)?;
        Some(format!("{} still has {}", node.meta.name, residue.join(", ")))
    })
}

fn true_outcome(world: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    if let Fact::Request(request) = fact
        && let Some(run) =
            world.requests.get(&request.meta.name).filter(|run| run.request.has_ended())
    {
        let (was, is) = (&run.request.status.phase, &request.status.phase);
        return (was != is).then(|| format!("{} went from {was} to {is}", request.meta.name));
    }
    let (run, request) =
        ending(world, fact).filter(|(_, request)| request.status.phase == Phase::Successful)?;
    let is_skipped = |node: &Node| {
        request.status.skipped_nodes.iter().any(|it| **it == *node.meta.name)
            && request.skips(&node.meta.name)
    };
    let left = run
        .targets
        .iter()
        .find(|target| world.node_of(target).is_some_and(|node| !is_skipped(node)))
        .map(|target| format!("{target} is still there"))
        .or_else(|| recovery::shortage(world, &request.meta.name))?;
    Some(format!("{} is Successful, but {left}", request.meta.name))
}

fn waits_explained(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    if let Fact::Request(request) = fact
        && let Some(wait) =
            request.status.waits.iter().find(|wait| wait.message.is_empty() || wait.since.is_none())
    {
        return Some(format!("{} has an incomplete wait: {wait:?}", request.meta.name));
    }
    let available_since = world.available_since?;
    let is_overdue = |run: &&Run| {
        run.silent_since.is_some_and(|since| {
            now.duration_since(since.max(available_since)).unsigned_abs() > LONGEST_SILENCE
        })
    };
    let run = world
        .requests
        .values()
        .filter(|run| !run.request.deleting || !run.request.finalizers.is_empty())
        .find(is_overdue)?;
    Some(format!("{} has not said what it waits for", run.request.meta.name))
}

fn spec_untouched(_: &World, fact: &Fact, _: Timestamp) -> Option<String> {
    let Fact::SpecWritten(name) = fact else { return None };
    Some(format!("the operator wrote to the spec of {name}"))
}
