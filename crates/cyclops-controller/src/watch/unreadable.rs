//! Names each object that cannot be read: once in the log and in an Event, and in a metric for as
//! long as that lasts.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use cyclops_plan::{
    model::Name,
    task::{Notice, Severity},
};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ApiResource;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{events::Events, metrics::Metrics};

/// The unreadable objects of one kind.
pub(super) struct Unreadable {
    resource: ApiResource,
    events: Events,
    metrics: Arc<Metrics>,
    /// A standby only takes note.
    is_announcing: bool,
    /// The unreadable objects, by UID.
    named: BTreeMap<Name, (ObjectReference, Notice)>,
    /// The UIDs in `named` that the list under way has yet to show.
    unlisted: BTreeSet<Name>,
}

#[derive(Deserialize)]
struct Identified {
    /// The metadata's `name`, `namespace` and `uid` are those of a reference.
    metadata: ObjectReference,
}

impl Unreadable {
    pub(super) fn new(resource: &ApiResource, events: &Events, metrics: &Arc<Metrics>) -> Self {
        Self {
            resource: resource.clone(),
            events: events.clone(),
            metrics: metrics.clone(),
            is_announcing: false,
            named: BTreeMap::new(),
            unlisted: BTreeSet::new(),
        }
    }

    /// Names those that it knows of, and from now on each as it comes.
    pub(super) fn announce(&mut self) {
        self.is_announcing = true;
        self.named.values().for_each(|(reference, notice)| self.name(reference, notice));
    }

    fn name(&self, reference: &ObjectReference, notice: &Notice) {
        if self.is_announcing {
            self.events.publish(reference.clone(), notice);
            self.metrics.show_unreadable(reference, true);
        }
    }

    pub(super) fn begin_list(&mut self) {
        self.unlisted = self.named.keys().cloned().collect();
    }

    pub(super) fn end_list(&mut self) {
        for uid in mem::take(&mut self.unlisted) {
            self.forget(&uid);
        }
        // A later object may have the name, and so the series, of one that has gone.
        for (reference, _) in self.named.values() {
            self.metrics.show_unreadable(reference, self.is_announcing);
        }
    }

    pub(super) fn note(&mut self, uid: &Name, problem: Option<String>, object: &RawValue) {
        self.unlisted.remove(uid);
        let Some(problem) = problem else { return self.forget(uid) };
        if self.named.contains_key(uid) {
            return;
        }
        let Ok(Identified { metadata }) = serde_json::from_str(object.get()) else { return };
        let ApiResource { api_version, kind, .. } = self.resource.clone();
        let path: Vec<_> = metadata.namespace.iter().chain(&metadata.name).cloned().collect();
        let message = format!("{kind} {} cannot be read: {problem}", path.join("/"));
        let reference =
            ObjectReference { api_version: Some(api_version), kind: Some(kind), ..metadata };
        let notice = Notice { severity: Severity::Warning, reason: "Unreadable", message };
        self.name(&reference, &notice);
        self.named.insert(uid.clone(), (reference, notice));
    }

    fn forget(&mut self, uid: &Name) {
        if let Some((reference, _)) = self.named.remove(uid) {
            self.metrics.show_unreadable(&reference, false);
        }
    }
}

impl Drop for Unreadable {
    fn drop(&mut self) {
        self.begin_list();
        self.end_list();
    }
}
