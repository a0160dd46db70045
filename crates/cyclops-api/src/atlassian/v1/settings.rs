use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use crate::{
    GoDuration,
    names::check_label_key,
    validation::{Check, Field},
    wire::{apply, object, open_enum},
};

open_enum! {
    #[closed]
    /// How the pods leave a node.
    pub enum CycleMethod {
        /// Evict them.
        Drain = "Drain",
        /// Wait for the protected pods to end, then evict the rest.
        Wait = "Wait",
    }
}

type LabelValues = Vec<String>;

/// How nodes are replaced.
#[apply(object)]
pub struct CycleSettings {
    /// `Drain` evicts a node's pods. `Wait` first waits for every pod that has the annotation
    /// `cyclops.atlassian.com/do-not-disrupt: "true"` to end.
    pub method: CycleMethod,
    /// How many nodes are replaced at once. On a request, absent or less than 1 means all of
    /// them. On a NodeGroup it means that the group is not cycled.
    pub concurrency: Option<i64>,
    /// Label keys to take off each pod as it is evicted.
    pub labels_to_remove: Vec<String>,
    /// Pods that the Wait method does not wait for: a label key, and the values that exempt a pod.
    pub ignore_pods_labels: BTreeMap<String, LabelValues>,
    /// Namespaces whose pods the Wait method does not wait for.
    pub ignore_namespaces: Vec<String>,
    /// How long a node may take from its cordon to being empty, such as `2h`. Absent, zero or
    /// negative means the operator's default.
    pub cycling_timeout: Option<GoDuration>,
}

impl CycleSettings {
    /// Settings with this method and every other default.
    pub fn new(method: CycleMethod) -> Self {
        Self::default().with_method(method)
    }

    /// The concurrency, if it is a positive number.
    pub fn concurrency_limit(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(usize::try_from(self.concurrency?).ok()?)
    }

    /// The cycling timeout, or `default` where none is set.
    pub fn cycling_timeout_or(&self, default: Duration) -> Duration {
        self.cycling_timeout.as_ref().and_then(GoDuration::positive).unwrap_or(default)
    }
}

impl Check for CycleSettings {
    fn check(&self, at: &mut Field<'_>) {
        let method = self.method.as_str();
        at.field("method")
            .require(self.method.is_known(), format!("{method:?} is not Drain or Wait"));
        for (index, key) in self.labels_to_remove.iter().enumerate() {
            at.field("labelsToRemove").item(index).accept(check_label_key(key));
        }
    }
}

/// Which doubts about a request are tolerated.
#[apply(object)]
pub struct ValidationOptions {
    /// Pass over an entry of `nodeNames` that names no selected node, instead of failing.
    pub skip_missing_named_nodes: bool,
}
