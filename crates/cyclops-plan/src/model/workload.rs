use k8s_openapi::api::{
    apps::v1::{ReplicaSet, StatefulSet},
    core::v1::PodTemplateSpec,
};

use super::{Meta, Name, Record};

/// A ReplicaSet or StatefulSet.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub meta: Meta,
    pub wanted: u32,
    /// The node that its template names, past the scheduler.
    pub node_name: Option<Name>,
    /// The revision of a StatefulSet's template.
    pub revision: Option<Name>,
}

impl Workload {
    fn new(meta: Meta, replicas: Option<i32>, template: Option<PodTemplateSpec>) -> Self {
        let node_name = template.and_then(|it| it.spec?.node_name).filter(|it| !it.is_empty());
        Self {
            meta,
            wanted: replicas.map_or(1, |replicas| replicas.try_into().unwrap_or(0)),
            node_name: node_name.map(Name::from),
            revision: None,
        }
    }
}

impl From<ReplicaSet> for Workload {
    fn from(set: ReplicaSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        Self::new((&set.metadata).into(), spec.replicas, spec.template)
    }
}

impl From<StatefulSet> for Workload {
    fn from(set: StatefulSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        let revision = set.status.and_then(|status| status.update_revision).map(Name::from);
        Self { revision, ..Self::new((&set.metadata).into(), spec.replicas, Some(spec.template)) }
    }
}

impl Record for Workload {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.meta.uid
    }
}
