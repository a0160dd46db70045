use cyclops_api::{
    etcd::v1beta2::{ClusterStatus, EtcdCluster},
    kube::core::DynamicObject,
};

use super::{
    Meta, Name, Record, name,
    read::{known_part, part, unknown_value},
};

/// An EtcdCluster. There are few, and their decisions read all of one, so it is kept whole.
#[derive(Clone, Debug, Default)]
pub struct Etcd {
    pub meta: Meta,
    pub namespace: Name,
    pub object: EtcdCluster,
    /// Why the cluster's spec cannot be read.
    pub malformed: Option<String>,
}

impl Etcd {
    /// The annotation's trimmed value, unless it is absent or blank.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        super::annotation(&self.object.metadata, key).map(str::trim).filter(|it| !it.is_empty())
    }
}

impl From<DynamicObject> for Etcd {
    fn from(stored: DynamicObject) -> Self {
        let (spec, status) = (part(&stored, "spec"), known_part(&stored, "status"));
        let malformed = spec.as_ref().err().cloned();
        let unread = match &status {
            Ok(status) => Option::as_ref(status).and_then(unknown_phase),
            Err(problem) => Some(problem.clone()),
        };
        let mut object = EtcdCluster::new("", spec.unwrap_or_default());
        (object.metadata, object.status) = (stored.metadata, status.unwrap_or_default());
        object.metadata.managed_fields = None;
        Self {
            meta: Meta::from(&object.metadata).unreadable_for(unread),
            namespace: name(object.metadata.namespace.as_ref()),
            object,
            malformed,
        }
    }
}

fn unknown_phase(status: &ClusterStatus) -> Option<String> {
    let operations = status.snapshot.iter().chain(&status.restore).map(|it| &it.phase);
    let mut phases = (operations.map(|it| (it.is_known(), it.as_str())))
        .chain([(status.phase.is_known(), status.phase.as_str())]);
    let (_, phase) = phases.find(|(is_known, phase)| !is_known && !phase.is_empty())?;
    Some(unknown_value("status", phase))
}

impl Record for Etcd {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.meta.uid
    }
}
