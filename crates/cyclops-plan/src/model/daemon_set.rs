//! Which pods a DaemonSet would make now.

use k8s_openapi::api::apps::v1 as apps;

use super::{Constraints, Index, Labels, Listing, Meta, Name, Record, name};

/// The label on a DaemonSet's pods and on its revisions.
pub(crate) const REVISION_HASH: &str = "controller-revision-hash";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSet {
    pub meta: Meta,
    pub namespace: Name,
    /// The DaemonSet's pods are renewed only when they are deleted, or their nodes replaced.
    pub updates_on_delete: bool,
    /// A pod does not show the node affinity of its template: the controller replaces that.
    pub template: Constraints,
}

impl From<apps::DaemonSet> for DaemonSet {
    fn from(set: apps::DaemonSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        let strategy = spec.update_strategy.and_then(|strategy| strategy.type_);
        Self {
            meta: (&set.metadata).into(),
            namespace: name(set.metadata.namespace.as_ref()),
            updates_on_delete: strategy.as_deref() == Some("OnDelete"),
            template: Constraints::read(
                &spec.template.spec.unwrap_or_default(),
                &Labels::default(),
            ),
        }
    }
}

impl Record for DaemonSet {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.meta.uid
    }
}

/// A ControllerRevision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Revision {
    pub meta: Meta,
    /// The UID of its owner, if that is a DaemonSet.
    pub daemon_set: Option<Name>,
    pub number: i64,
    pub hash: Option<Name>,
}

impl From<apps::ControllerRevision> for Revision {
    fn from(revision: apps::ControllerRevision) -> Self {
        let meta = &revision.metadata;
        let owner = meta.owner_references.iter().flatten().find(|owner| owner.kind == "DaemonSet");
        Self {
            meta: meta.into(),
            daemon_set: owner.map(|owner| owner.uid.as_str().into()),
            number: revision.revision,
            hash: meta.labels.as_ref().and_then(|labels| labels.get(REVISION_HASH)).map(Name::from),
        }
    }
}

impl Record for Revision {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.meta.uid
    }

    fn listings(&self) -> [Option<Listing<'_>>; 2] {
        [Index::Owner.of(self.daemon_set.as_ref()), None]
    }
}
