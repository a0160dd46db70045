#![doc = include_str!("../README.md")]
#![deny(clippy::indexing_slicing, clippy::string_slice)]

pub mod atlassian;
pub mod cyclops;
pub mod duration;
pub mod etcd;
mod free_map;
mod limit;
#[doc(hidden)]
pub mod names;
pub mod node;
pub mod nodedisruption;
#[doc(hidden)]
pub mod pattern;
#[doc(hidden)]
pub mod quantity;
pub mod selector;
#[doc(hidden)]
pub mod url_template;
mod validation;
mod wire;

pub use ipnet;
pub use k8s_openapi;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
pub use kube;
use kube::CustomResourceExt;

pub use crate::{
    duration::GoDuration,
    free_map::FreeMap,
    limit::TimeLimit,
    selector::Selector,
    validation::{FieldError, FieldErrors, Validate},
};

#[doc(hidden)]
pub use crate::{pattern::Pattern, url_template::UrlTemplate};

/// The definition of every kind in this crate.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        atlassian::v1::CycleNodeRequest::crd(),
        atlassian::v1::CycleNodeStatus::crd(),
        atlassian::v1::NodeGroup::crd(),
        cyclops::v1alpha1::MachinePoolSet::crd(),
        etcd::v1beta2::EtcdCluster::crd(),
        nodedisruption::v1alpha1::ApplicationDisruptionBudget::crd(),
        nodedisruption::v1alpha1::NodeDisruption::crd(),
        nodedisruption::v1alpha1::NodeDisruptionBudget::crd(),
    ]
}
