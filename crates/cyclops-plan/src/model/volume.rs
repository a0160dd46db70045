//! Where pods' data is, and where it can go.

use std::{fmt, sync::Arc};

use cyclops_api::atlassian::v1::keys;
use k8s_openapi::api::{
    core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim},
    storage::v1::{CSINode, VolumeAttachment},
};

use super::{Affinity, Index, Labels, Listing, Meta, Name, Node, Record, annotation, name};

#[derive(Clone, Debug, Default, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts about a claim")]
pub struct Claim {
    pub meta: Meta,
    /// `namespace/name`.
    pub key: Name,
    pub namespace: Name,
    pub labels: Labels,
    pub volume: Option<Name>,
    pub binding: Binding,
    pub deleting: bool,
    /// The claim's owner has said that its data may go with a node.
    pub may_be_lost: bool,
    /// The claim belongs to one pod, and ends with it anyway.
    pub is_ephemeral: bool,
    /// Pods on several nodes may use it at once.
    pub is_shared: bool,
}

/// A claim's phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Binding {
    #[default]
    Pending,
    Bound,
    Lost,
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.key)
    }
}

pub(super) fn claim_key(namespace: &str, claim: &str) -> Name {
    format!("{namespace}/{claim}").into()
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(claim: PersistentVolumeClaim) -> Self {
        let (meta, namespace) =
            (Meta::from(&claim.metadata), name(claim.metadata.namespace.as_ref()));
        Self {
            key: claim_key(&namespace, &meta.name),
            meta,
            namespace,
            is_shared: (claim.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten()))
                .any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany"),
            volume: claim.spec.and_then(|spec| spec.volume_name).map(Name::from),
            labels: claim.metadata.labels.iter().flatten().collect(),
            binding: match claim.status.and_then(|status| status.phase).as_deref() {
                None | Some("Pending") => Binding::Pending,
                Some("Bound") => Binding::Bound,
                Some(_) => Binding::Lost,
            },
            deleting: claim.metadata.deletion_timestamp.is_some(),
            may_be_lost: annotation(&claim.metadata, keys::ALLOW_LOSS) == Some("true"),
            is_ephemeral: (claim.metadata.owner_references.iter().flatten())
                .any(|it| it.kind == "Pod"),
        }
    }
}

impl Record for Claim {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.key
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    pub meta: Meta,
    /// The key of the claim that it is, or was, bound to.
    pub claim: Option<Name>,
    /// The nodes that can use it: those that match any of these. Empty means all.
    pub reach: Vec<Affinity>,
    /// What may be the name of the one node that has its data.
    pub host: Option<Name>,
    /// Its CSI driver.
    pub driver: Option<Name>,
}

impl Volume {
    pub fn reaches(&self, node: &Node) -> bool {
        self.reach.is_empty() || self.reach.iter().any(|term| term.matches(node))
    }
}

impl From<PersistentVolume> for Volume {
    fn from(volume: PersistentVolume) -> Self {
        let spec = volume.spec.unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        let terms = required.unwrap_or_default().node_selector_terms;
        Self {
            meta: (&volume.metadata).into(),
            claim: spec
                .claim_ref
                .and_then(|claim| Some(claim_key(&claim.namespace?, &claim.name?))),
            reach: terms.iter().filter_map(Affinity::read).collect(),
            host: host_of(&terms),
            driver: spec.csi.map(|csi| csi.driver.into()),
        }
    }
}

/// Each driver of local storage has a label of its own for the node, so the value is the sign: one
/// that turns out to be a node's name pins the volume to that node.
fn host_of(terms: &[NodeSelectorTerm]) -> Option<Name> {
    let [term] = terms else { return None };
    let pins =
        term.match_fields.iter().chain(&term.match_expressions).flatten().filter(|requirement| {
            requirement.operator == "In"
                && requirement.values.as_ref().is_some_and(|values| values.len() == 1)
        });
    let names_a_node = |key: &str| {
        ["name", "node", "host"]
            .iter()
            .any(|word| key.rsplit('/').next().is_some_and(|key| key.contains(word)))
    };
    let pin = pins.min_by_key(|requirement| !names_a_node(&requirement.key))?;
    pin.values.as_ref()?.first().map(|host| host.as_str().into())
}

impl Record for Volume {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn listings(&self) -> [Option<Listing<'_>>; 2] {
        [Index::Node.of(self.host.as_ref()), None]
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub meta: Meta,
    pub node: Name,
    pub volume: Name,
}

impl From<VolumeAttachment> for Attachment {
    fn from(attachment: VolumeAttachment) -> Self {
        Self {
            meta: (&attachment.metadata).into(),
            node: attachment.spec.node_name.into(),
            volume: name(attachment.spec.source.persistent_volume_name.as_ref()),
        }
    }
}

impl Record for Attachment {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn listings(&self) -> [Option<Listing<'_>>; 2] {
        [Index::Node.of(Some(&self.node)), None]
    }
}

/// How many volumes each CSI driver can attach to the node of the same name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsiNode {
    pub meta: Meta,
    pub limits: Arc<[(Name, usize)]>,
}

impl From<CSINode> for CsiNode {
    fn from(node: CSINode) -> Self {
        let limits = node.spec.drivers.into_iter().filter_map(|driver| {
            Some((driver.name.into(), driver.allocatable?.count?.try_into().ok()?))
        });
        // Only a watch tells of these, so no UID is needed to order it with the replies to our calls.
        let meta = Meta { uid: Name::new(), ..(&node.metadata).into() };
        Self { meta, limits: limits.collect() }
    }
}

impl Record for CsiNode {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_local_volume_is_known_whatever_label_its_driver_uses() {
        let only =
            |key: &str, value: &str| json!({ "key": key, "operator": "In", "values": [value] });
        for term in [
            json!({ "matchExpressions": [only("kubernetes.io/hostname", "n1")] }),
            json!({ "matchExpressions": [only("topology.kubernetes.io/zone", "a"), only("topology.topolvm.io/node", "n1")] }),
            json!({ "matchFields": [only("metadata.name", "n1")] }),
        ] {
            assert_eq!(host_of(&[serde_json::from_value(term).unwrap()]).as_deref(), Some("n1"));
        }
    }
}
