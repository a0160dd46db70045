//! What makes a node outdated.

use std::collections::BTreeMap;

use cyclops_api::{
    GoDuration,
    atlassian::v1::{OutdatedNode, OutdatedReason},
};

use super::{Drifts, Settings};
use crate::{
    Snapshot, Timestamp,
    model::{Node, NodeGroup, PodPhase, REVISION_HASH},
    text,
    time::TimeExt,
};

/// How the members of a NodeGroup's cloud groups compare with what those would launch now.
#[derive(Clone, Debug, Default)]
pub struct Drift {
    /// How each outdated instance differs, by provider ID.
    pub outdated: BTreeMap<String, Difference>,
    pub doubts: Vec<String>,
    /// When the cloud will remove an instance for its age, by provider ID.
    pub expiries: BTreeMap<String, Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub has: String,
    pub wants: String,
    pub needs_opt_in: bool,
}

pub(super) struct Finding<'a> {
    pub(super) node: &'a Node,
    pub(super) reason: OutdatedReason,
    pub(super) difference: Difference,
}

#[derive(Default)]
pub(super) struct Findings<'a> {
    pub(super) nodes: usize,
    /// The findings, sorted by node. A node's findings that are acted on come first.
    pub(super) outdated: Vec<Finding<'a>>,
    pub(super) doubts: Vec<String>,
    is_cloud_unread: bool,
}

impl Finding<'_> {
    pub(super) fn describe(&self) -> OutdatedNode {
        let Difference { has, wants, needs_opt_in } = &self.difference;
        OutdatedNode::default()
            .with_name(&*self.node.meta.name)
            .with_reason(self.reason.clone())
            .with_message(format!("it has {has}, and should have {wants}"))
            .with_needs_opt_in(*needs_opt_in)
    }
}

impl<'a> Findings<'a> {
    pub(super) fn of(
        snapshot: &'a Snapshot,
        group: &NodeGroup,
        drifts: &Drifts,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let Ok(selector) = &group.selector else {
            return Self { doubts: vec!["the NodeGroup is invalid".to_owned()], ..Self::default() };
        };
        let is_in_place = group.object.spec.cycle_settings.in_place.is_some();
        let unread = if is_in_place {
            Ok(Drift::default())
        } else {
            Err("the cloud has not been asked yet".to_owned())
        };
        let drift = drifts.get(&group.meta.name).unwrap_or(&unread);
        let mut findings = Self {
            doubts: drift
                .as_ref()
                .map_or_else(|error| vec![error.clone()], |drift| drift.doubts.clone()),
            is_cloud_unread: drift.is_err(),
            ..Self::default()
        };
        let spec = &group.object.spec;
        for node in snapshot.nodes.iter().filter(|node| node.labels.satisfy(selector)) {
            let in_cloud =
                drift.iter().find_map(|drift| drift.outdated.get(&*node.provider_id)).cloned();
            let in_cloud = in_cloud.map(|it| Difference {
                needs_opt_in: it.needs_opt_in && !spec.cycle_on_any_drift,
                ..it
            });
            let end = drift.iter().find_map(|drift| drift.expiries.get(&*node.provider_id));
            let expiring = end.and_then(|end| near_end(node, group, *end, now));
            // A reboot renews no pod of a DaemonSet.
            let daemons = old_daemons(snapshot, node, settings).filter(|_| !is_in_place);
            let mut found: Vec<_> = (in_cloud.map(|it| (OutdatedReason::Cloud, it)).into_iter())
                .chain(daemons.map(|it| (OutdatedReason::DaemonSet, it)))
                .chain(mark(node, group, now).map(|it| (OutdatedReason::Marked, it)))
                .chain(old_versions(node, group).map(|it| (OutdatedReason::Version, it)))
                .chain(old_age(node, group, now).map(|it| (OutdatedReason::Age, it)))
                .chain(expiring.map(|it| (OutdatedReason::Expiry, it)))
                .collect();
            found.sort_by_key(|(_, difference)| difference.needs_opt_in);
            let finding = |(reason, difference)| Finding { node, reason, difference };
            findings.outdated.extend(found.into_iter().map(finding));
            findings.nodes += 1;
        }
        findings
    }

    /// The first finding of each node.
    pub(super) fn by_node(&self) -> impl Iterator<Item = &Finding<'a>> {
        self.outdated.chunk_by(|a, b| a.node.meta.uid == b.node.meta.uid).filter_map(<[_]>::first)
    }

    /// The findings that are acted on.
    pub(super) fn due(&self) -> impl Iterator<Item = &Finding<'a>> {
        self.outdated.iter().filter(|finding| !finding.difference.needs_opt_in)
    }

    pub(super) fn may_be_due(&self) -> bool {
        self.is_cloud_unread || self.due().next().is_some()
    }
}

fn old_daemons<'a>(
    snapshot: &'a Snapshot,
    node: &Node,
    settings: &'a Settings,
) -> impl Iterator<Item = Difference> + use<'a> {
    snapshot.pods_on(&node.meta.name).filter(|pod| pod.phase == PodPhase::Running).filter_map(
        |pod| {
            let set = snapshot.daemon_sets.get(&pod.owner.as_ref()?.uid)?;
            let is_watched = settings.daemon_set_namespaces.iter().any(|it| *it == *set.namespace);
            let (has, wants) =
                (pod.labels.get(REVISION_HASH)?, snapshot.latest_revision(set)?.hash.as_deref()?);
            let named =
                |hash| format!("revision {hash} of DaemonSet {}/{}", set.namespace, set.meta.name);
            (set.updates_on_delete && is_watched && has != wants).then(|| Difference {
                has: named(has),
                wants: named(wants),
                needs_opt_in: false,
            })
        },
    )
}

/// The label or annotation by which the node asks for maintenance.
fn mark(node: &Node, group: &NodeGroup, now: Timestamp) -> Option<Difference> {
    let when = group.object.spec.maintain_when.as_ref()?;
    if node.system.stamp.as_ref().is_some_and(|it| now < it.at.plus(when.interval())) {
        return None;
    }
    let label = when.labels.iter().find(|mark| {
        let (key, value) = key_and_value(mark);
        node.labels.get(key).is_some_and(|own| value.is_none_or(|it| it == own))
    });
    let annotation = when.annotations.iter().find(|mark| {
        let (key, value) = key_and_value(mark);
        node.annotations.contain(key, value)
    });
    let label = label.map(|it| format!("the label {it}"));
    let has = label.or(annotation.map(|it| format!("the annotation {it}")))?;
    Some(Difference { has, wants: "maintenance".to_owned(), needs_opt_in: false })
}

fn key_and_value(mark: &str) -> (&str, Option<&str>) {
    mark.split_once('=').map_or((mark, None), |(key, value)| (key, Some(value)))
}

fn old_versions(node: &Node, group: &NodeGroup) -> impl Iterator<Item = Difference> {
    let expected = group.object.spec.cycle_settings.in_place.iter().flat_map(|it| &it.expect);
    let differences = expected.flat_map(|it| node.system.versions.differences(it));
    differences.map(|(has, wants)| Difference { has, wants, needs_opt_in: false })
}

/// When the node was last maintained, if that counts for its age.
fn maintained(node: &Node, group: &NodeGroup) -> Option<Timestamp> {
    group
        .object
        .spec
        .cycle_settings
        .in_place
        .as_ref()
        .and(node.system.stamp.as_ref())
        .map(|it| it.at)
}

/// When the node is too old, if it ever is.
pub(super) fn expiry(node: &Node, group: &NodeGroup) -> Option<Timestamp> {
    let max_age = group.object.spec.max_node_age.as_ref().and_then(GoDuration::positive)?;
    Some(maintained(node, group).unwrap_or(node.meta.created).plus(max_age))
}

/// A lead that is longer than a node's life must not have each new node replaced at once.
fn near_end(node: &Node, group: &NodeGroup, end: Timestamp, now: Timestamp) -> Option<Difference> {
    let lead = group.object.spec.replace_before_expiry.as_ref()?.positive()?;
    let lead = lead.min(end.elapsed_since(node.meta.created) / 2);
    (now >= end.minus(lead)).then(|| Difference {
        has: format!("a NodeClaim that expires at {end}"),
        wants: format!("one that lasts past {end}"),
        needs_opt_in: false,
    })
}

fn old_age(node: &Node, group: &NodeGroup, now: Timestamp) -> Option<Difference> {
    let expiry = expiry(node, group).filter(|expiry| now >= *expiry)?;
    let (has, since) = match maintained(node, group) {
        Some(at) => ("had no maintenance", at),
        None => ("been there", node.meta.created),
    };
    Some(Difference {
        has: format!("{has} since {since}"),
        wants: format!("an age below {}", text::span(expiry.elapsed_since(since))),
        needs_opt_in: false,
    })
}
