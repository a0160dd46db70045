//! No load balancer loses its last healthy target, whichever group or request the others are in.

use std::{collections::BTreeSet, time::Duration};

use cyclops_api::atlassian::v1::WaitReason;

use super::{
    balancer::{self, Balancer, RECENT, key_of},
    handover::{set_delay, waiting_time},
};
use crate::{
    cycle::{Check, Pass, Waiting, Work, context::Freshness},
    inquiry::TargetState,
    model::{Cycle, Group, MemberState, Node, Pod, PodPhase, Slot},
    task::Subject,
    text,
    time::TimeExt,
};

const LATEST: Freshness = Freshness::within(Duration::from_secs(5));

/// How a node is about to leave load balancers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Exit {
    /// Its instance is detached, and so leaves those of its group.
    Detachment,
    /// Its drain begins, after which it leaves them all.
    Drain,
}

pub(crate) enum Hold {
    /// Something is under way that may bring another target.
    Passing(Waiting),
    Lasting(Waiting),
}

impl Hold {
    pub(crate) fn into_waiting(self) -> Waiting {
        let (Self::Passing(waiting) | Self::Lasting(waiting)) = self;
        waiting
    }
}

fn has(group: &Group, balancer: &Balancer<'_>) -> bool {
    group.target_groups.iter().chain(&group.other_load_balancers).any(|id| id == balancer.id)
}

/// Whether one of its group's target groups has no other target that is healthy, or on its way in or out.
pub(crate) fn read_only_target(pass: &mut Pass<'_>, group: &str, node: &Node) -> Check<bool> {
    let balancers = balancer::read(pass, group, LATEST)?;
    Ok(balancers.iter().filter(|it| it.is_attached && it.is_healthy(&node.provider_id)).any(|it| {
        let targets = it.targets.into_iter().flat_map(|targets| targets.values());
        targets.filter(|target| target.state != TargetState::Unhealthy).count() == 1
    }))
}

/// Holds the node while it is all that some load balancer would have left.
///
/// With nothing to wait for, the node may go if the targets cannot be read, or if the user has set a
/// delay. The result then has the words for a Warning.
pub(crate) fn check_not_last<'a>(
    pass: &mut Pass<'a>,
    work: &Work<'a>,
    (group, node): (&str, &Node),
    exit: Exit,
) -> Result<Option<String>, Hold> {
    if work.cycle.is_in_place() {
        return Ok(None);
    }
    let balancers = balancer::read(pass, group, LATEST).map_err(Hold::Passing)?;
    let mut taken = Vec::new();
    for balancer in balancers.iter().filter(|it| it.is_attached || exit == Exit::Drain) {
        let census = Census { view: pass, work, balancer, node };
        if !census.is_target(group) || census.has_other_target(&census.leaving(true)) {
            continue;
        }
        let message = match balancer.targets {
            Ok(_) => format!("{} is the last healthy target of {balancer}", node.meta.name),
            Err(cause) => format!(
                "{} may be the last healthy target of {balancer}. A new node gets {} to become \
                 one, since its targets cannot be read: {cause}",
                node.meta.name,
                text::span(waiting_time(work.settings(), pass.settings))
            ),
        };
        let waiting = Waiting::new(WaitReason::LoadBalancer, message);
        if census.has_other_target(&census.leaving(false)) {
            return Err(Hold::Passing(waiting.briefly()));
        }
        let may_pass = if let Some(has_sibling) = census.follows_pods() {
            has_sibling
        } else if census.may_get_target(exit) {
            true
        } else if balancer.targets.is_ok() && set_delay(work.settings(), pass.settings).is_none() {
            let remedy = "Give it a second target, or give the group room for the Resize strategy";
            let message = format!("{}. {remedy}", waiting.message);
            return Err(Hold::Lasting(Waiting::new(waiting.reason, message)));
        } else {
            false
        };
        if may_pass {
            pass.set_timer(pass.now.plus(LATEST.age));
            return Err(Hold::Passing(waiting));
        }
        taken.push(balancer);
    }
    let (name, taken) = (&node.meta.name, text::some_of(taken, ", "));
    Ok((!taken.is_empty()).then(|| format!("nothing can take over from {name} in {taken}")))
}

/// The targets of one load balancer, as they matter to one node.
struct Census<'c, 'a> {
    view: &'c Pass<'a>,
    work: &'c Work<'a>,
    balancer: &'c Balancer<'a>,
    node: &'c Node,
}

impl<'a> Census<'_, 'a> {
    fn others(&self) -> impl Iterator<Item = &'a Cycle> {
        let others = self.view.cycles.iter().copied();
        others.filter(|other| other.meta.uid != self.work.cycle.meta.uid)
    }

    fn is_in_group_of(&self, cycle: &Cycle) -> bool {
        self.view.snapshot.cloud.last_read(cycle.group()).is_some_and(|it| has(it, self.balancer))
    }

    fn is_target(&self, group: &str) -> bool {
        let (id, group) = (&*self.node.provider_id, self.view.snapshot.cloud.last_read(group));
        match self.balancer.targets {
            Ok(_) => self.balancer.is_healthy(id),
            Err(_) if self.balancer.is_attached => {
                self.node.ready && group.is_some_and(|it| it.counts(id))
            }
            Err(_) => self.node.ready && !self.node.is_excluded,
        }
    }

    /// The keys of this instance, and of those that have just left or that other cycles have begun to
    /// take out. A record that is being written may be about to say so too.
    fn leaving(&self, with_unwritten: bool) -> BTreeSet<&str> {
        let mut leaving = BTreeSet::from([key_of(&self.node.provider_id)]);
        // The targets may have been read before an instance ended, or before it left and was rolled back.
        let since = self.view.now.minus(RECENT.age);
        leaving.extend(self.view.snapshot.cloud.ending_instances(since).map(key_of));
        let cycles = self.view.snapshot.cycles.iter();
        let returning = cycles.filter(|it| it.rolled_back_at() > Some(since));
        leaving.extend(returning.filter(|it| self.has_left(it)).map(|it| key_of(it.instance())));
        for other in self.others() {
            let is_unwritten =
                with_unwritten && self.view.is_busy(&Subject::Cycle(other.meta.name.clone()));
            if other.is_undoing() {
                let surplus = other.status.replacements.iter();
                let surplus = surplus.filter(|new| is_unwritten || other.gives_up(new));
                leaving.extend(surplus.map(|new| key_of(&new.provider_id)));
            } else if is_unwritten || self.has_left(other) {
                let unbound = self.view.snapshot.nodes.get(&other.spec.node_name);
                leaving.insert(key_of(other.instance()));
                leaving.extend(unbound.map(|node| key_of(&node.provider_id)));
            }
        }
        leaving
    }

    fn has_left(&self, cycle: &Cycle) -> bool {
        cycle.drain_began_at().is_some()
            || cycle.is_committed()
            || (cycle.detaches() && cycle.slot() >= Slot::Surge && self.is_in_group_of(cycle))
    }

    fn has_other_target(&self, leaving: &BTreeSet<&str>) -> bool {
        let snapshot = self.view.snapshot;
        let counts =
            |node: &Node| !leaving.contains(key_of(&node.provider_id)) && self.has_joined(node);
        match self.balancer.targets {
            Ok(targets) => (targets.iter())
                .any(|(key, it)| it.state == TargetState::Healthy && !leaving.contains(&**key)),
            Err(_) if self.balancer.is_attached => {
                let groups = snapshot.cloud.last_reads().filter(|it| has(it, self.balancer));
                groups.flat_map(|group| snapshot.nodes_of(group)).any(|(_, member, node)| {
                    member.state == MemberState::InService && node.is_some_and(counts)
                })
            }
            Err(_) => snapshot.nodes.iter().any(|node| !node.is_excluded && counts(node)),
        }
    }

    /// Whether the node has had the time to become a target, since it came or was rolled back.
    fn has_joined(&self, node: &Node) -> bool {
        let (view, delay) = (self.view, waiting_time(self.work.settings(), self.view.settings));
        let mut cycles = view.snapshot.cycles.iter().filter(|it| it.instance() == node.provider_id);
        let returned = cycles.find_map(|it| it.rolled_back_at().filter(|_| self.has_left(it)));
        let is_new = self.work.request.is_none_or(|it| node.meta.created > it.meta.created);
        // An instance from a warm pool has an old Node, and a reinstatement may come late.
        let listed = view.snapshot.cloud.first_listed(&node.provider_id);
        let since = returned.or(is_new.then_some(node.meta.created)).max(listed);
        node.ready && since.is_none_or(|since| view.now >= since.plus(delay))
    }

    /// If the node's health follows its pods: whether a sibling serves on another node, or soon may.
    fn follows_pods(&self) -> Option<bool> {
        let snapshot = self.view.snapshot;
        let pods = self.balancer.pods_needed(snapshot, self.node);
        let owners = pods.iter().filter_map(|pod| pod.owner.as_ref());
        let mut siblings = owners.flat_map(|owner| snapshot.pods_of(&owner.uid));
        let may_serve = |pod: &Pod| {
            let is_starting = !pod.is_terminating()
                && pod.phase != PodPhase::Finished
                && self.view.now < pod.meta.created().plus(self.view.settings.recovery_limit);
            pod.node.as_ref() != Some(&self.node.meta.name) && (pod.is_available() || is_starting)
        };
        (self.balancer.targets.is_ok() && !pods.is_empty()).then(|| siblings.any(may_serve))
    }

    fn may_get_target(&self, exit: Exit) -> bool {
        let own = self.work.cycle;
        let is_near = |other: &Cycle| !self.balancer.is_attached || self.is_in_group_of(other);
        let snapshot = self.view.snapshot;
        let is_young = |node: &Node| node.ready && !self.has_joined(node);
        let groups = snapshot.cloud.last_reads().filter(|it| has(it, self.balancer));
        let mut members = groups.flat_map(|it| snapshot.nodes_of(it)).filter_map(|(.., it)| it);
        own.is_undoing()
            || (exit == Exit::Drain && own.surged_at().is_some())
            || self.others().any(|it| !it.has_ended() && is_near(it) && self.has_left(it))
            || match self.balancer.targets {
                Ok(all) => all.values().any(|it| it.state == TargetState::Registering),
                Err(_) if self.balancer.is_attached => members.any(is_young),
                Err(_) => snapshot.nodes.iter().any(is_young),
            }
    }
}
