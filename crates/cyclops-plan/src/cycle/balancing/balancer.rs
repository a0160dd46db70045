//! Finds the load balancers that may send to a group's nodes, and reads their targets.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use crate::{
    Snapshot, Timestamp,
    cycle::{Check, Pass, context::Freshness},
    inquiry::{Inquiry, Target, TargetState},
    model::{Node, Pod},
    time::TimeExt,
};

/// Each target group costs a call at each look, and anybody who can make a Service adds one.
const MOST_TARGET_GROUPS: usize = 100;

/// An account may make ten reads of load balancers a second, and their controller needs some.
const TIME_A_READ: Duration = Duration::from_millis(250);

/// A load balancer gets another target group when its Service or Ingress is edited.
const TARGET_GROUPS_KEPT: Freshness = Freshness::within(Duration::from_mins(5));

/// For what is no reason to hurry.
pub(super) const RECENT: Freshness = Freshness::within(Duration::from_secs(30));

pub(super) struct Balancer<'a> {
    /// The target group, or else the load balancer.
    pub(super) id: &'a str,
    /// The instance's group registers it there. Otherwise Kubernetes does, unless its Node is excluded.
    pub(super) is_attached: bool,
    /// The error says why they cannot be read.
    pub(super) targets: Result<&'a BTreeMap<String, Target>, &'a str>,
}

/// What the cluster's own objects say of a load balancer that sends to nodes.
pub(crate) enum Source<'a> {
    Address { address: &'a str, object: &'a str },
    TargetGroup(&'a str),
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address { object, .. } => write!(f, "the load balancer of {object}"),
            Self::TargetGroup(id) => write!(f, "target group {id}"),
        }
    }
}

/// The key of an instance among targets.
pub(super) fn key_of(instance: &str) -> &str {
    instance.rsplit('/').next().unwrap_or_default()
}

/// For a change that is expected some time after `since`. The interval grows with the wait.
pub(super) fn polled(since: Timestamp, now: Timestamp) -> Freshness {
    let waited = now.elapsed_since(since);
    Freshness { since, age: (waited / 4).clamp(Duration::from_secs(1), Duration::from_secs(15)) }
}

impl Balancer<'_> {
    pub(super) fn target(&self, instance: &str) -> Option<Target> {
        self.targets.ok()?.get(key_of(instance)).copied()
    }

    pub(super) fn is_healthy(&self, instance: &str) -> bool {
        self.target(instance).is_some_and(|it| it.state == TargetState::Healthy)
    }

    /// Whether the pod is what answers the load balancer on its node, so that no other node could.
    pub(super) fn needs_pod(&self, snapshot: &Snapshot, instance: &str, pod: &Pod) -> bool {
        let port = self.target(instance).map(|target| target.port);
        let is_sent_to = |it: i32| self.targets.is_err() || port == Some(it);
        let mut local = snapshot.exposures().filter_map(|it| it.local.as_ref());
        let may_be_host_port = self.is_attached || self.targets.is_ok();
        pod.must_leave()
            && ((may_be_host_port
                && pod.constraints.host_ports.iter().any(|it| is_sent_to(it.port)))
                || local
                    .any(|it| it.ports.iter().any(|it| is_sent_to(*it)) && it.are_served_by(pod)))
    }

    /// Whether the node can be healthy only by a pod that a replacement would not have. That pod may
    /// have left already, since health checks are slow to notice.
    pub(super) fn follows_moving_pod(&self, snapshot: &Snapshot, node: &Node) -> bool {
        let port = self.target(&node.provider_id).map(|target| target.port);
        let local = snapshot.exposures().filter_map(|it| it.local.as_ref());
        let staying = || snapshot.pods_on(&node.meta.name).filter(|it| !it.must_leave());
        !self.pods_needed(snapshot, node).is_empty()
            || local
                .filter(|it| port.is_some_and(|port| it.ports.contains(&port)))
                .any(|it| !staying().any(|pod| pod.is_available() && it.are_served_by(pod)))
    }

    /// The pods that a drain moves, and with them the node's health as a target.
    pub(super) fn pods_needed<'s>(&self, snapshot: &'s Snapshot, node: &Node) -> Vec<&'s Pod> {
        let pods = snapshot.pods_on(&node.meta.name);
        pods.filter(|pod| self.needs_pod(snapshot, &node.provider_id, pod)).collect()
    }
}

/// A target group goes by the name in its ARN.
impl fmt::Display for Balancer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id.split_once(":targetgroup/") {
            Some((_, rest)) => write!(f, "target group {}", rest.split('/').next().unwrap_or(rest)),
            None => write!(f, "load balancer {}", self.id),
        }
    }
}

/// The load balancers that may send to nodes, going by the cluster's objects alone.
pub(crate) fn sources(snapshot: &Snapshot) -> Vec<Source<'_>> {
    let skipping = snapshot.exposures().filter(|it| it.skips_nodes && !it.may_repeat_addresses);
    let skipping: BTreeSet<_> = skipping.flat_map(|it| &it.addresses).collect();
    let (mut seen, mut sources) = (BTreeSet::new(), Vec::new());
    for exposure in snapshot.exposures().filter(|it| !it.skips_nodes) {
        let is_repeated = |it| exposure.may_repeat_addresses && skipping.contains(it);
        let addresses =
            exposure.addresses.iter().filter(|it| !is_repeated(*it) && seen.insert(*it));
        sources
            .extend(addresses.map(|address| Source::Address { address, object: &exposure.object }));
        sources.extend(exposure.target_group.as_deref().map(Source::TargetGroup));
    }
    sources
}

/// Each load balancer of a group's nodes, with the reason if its targets cannot be read.
pub(crate) fn describe<'a>(
    pass: &mut Pass<'a>,
    group: &str,
) -> Check<Vec<(String, Option<&'a str>)>> {
    Ok(read(pass, group, RECENT)?.iter().map(|it| (it.to_string(), it.targets.err())).collect())
}

pub(super) fn read<'a>(
    pass: &mut Pass<'a>,
    name: &str,
    fresh: Freshness,
) -> Check<Vec<Balancer<'a>>> {
    if name.is_empty() {
        return Ok(Vec::new());
    }
    let group = pass.read_cached_group(name)?;
    let (mut managed, unknown) = read_managed(pass, name)?;
    managed.retain(|id| !group.target_groups.iter().any(|own| own == id));
    let unread = |id, is_attached, cause| Balancer { id, is_attached, targets: Err(cause) };
    let classic = group.other_load_balancers.iter();
    let classic = classic.map(|id| unread(id.as_str(), true, "it has no target group"));
    let excess = managed.iter().nth(MOST_TARGET_GROUPS);
    let excess = excess.map(|id| (*id, "the cluster has too many target groups"));
    // One is as good as many, since the same is assumed of each.
    let unknown = unknown.or(excess).map(|(id, cause)| unread(id, false, cause));

    let count = group.target_groups.len() + managed.len().min(MOST_TARGET_GROUPS);
    let least = TIME_A_READ.saturating_mul(count.try_into().unwrap_or(u32::MAX));
    let fresh = Freshness { age: fresh.age.max(least), ..fresh };
    let attached = group.target_groups.iter().map(|id| (id.as_str(), true));
    let managed = managed.into_iter().take(MOST_TARGET_GROUPS).map(|id| (id, false));
    let read = attached.chain(managed).map(|(id, is_attached)| {
        let inquiry = Inquiry::Targets { group: name.to_owned(), target_group: id.to_owned() };
        let targets = pass.inquire(&inquiry, fresh)?.map(|answer| &answer.targets);
        Ok(Balancer { id, is_attached, targets })
    });
    // All are asked for in one pass.
    let read: Vec<_> = read.collect();
    read.into_iter().chain(classic.chain(unknown).map(Ok)).collect()
}

/// A load balancer whose targets cannot be read, and the cause.
type Unread<'a> = (&'a str, &'a str);

/// The target groups that Kubernetes manages, and a load balancer that has none.
fn read_managed<'a>(
    pass: &mut Pass<'a>,
    group: &str,
) -> Check<(BTreeSet<&'a str>, Option<Unread<'a>>)> {
    let (mut found, mut addresses) = (BTreeSet::new(), BTreeSet::new());
    for source in sources(pass.snapshot) {
        match source {
            Source::Address { address, .. } => addresses.insert(address),
            Source::TargetGroup(id) => found.insert(id),
        };
    }
    let forbidden = "the operator may not list Services, Ingresses and TargetGroupBindings";
    let mut unknown = pass.snapshot.lacks_exposures().then_some(("of any Service", forbidden));
    // The cloud is asked about all, since an object may not get the type of target that it asks for.
    let all: BTreeSet<_> = pass.snapshot.exposures().flat_map(|it| &it.addresses).collect();
    if !all.is_empty() {
        let asked = all.into_iter().cloned().collect();
        let inquiry = Inquiry::TargetGroups { group: group.to_owned(), addresses: asked };
        match pass.inquire(&inquiry, TARGET_GROUPS_KEPT)? {
            Ok(answer) => {
                found.extend(answer.target_groups.values().flatten().map(String::as_str));
                let other = addresses.iter().find(|it| !answer.target_groups.contains_key(**it));
                unknown = unknown.or(other.map(|it| (*it, "it is a classic one, or not AWS's")));
            }
            Err(cause) => unknown = addresses.first().map(|it| (*it, cause)).or(unknown),
        }
    }
    Ok((found, unknown))
}
