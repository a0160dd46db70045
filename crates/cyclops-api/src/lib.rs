//! The custom resources of Cyclops, with their defaults and validation.

pub mod atlassian;
pub mod duration;
pub mod names;
pub mod selector;
pub mod validation;
mod wire;

pub use k8s_openapi;
pub use kube;

pub use crate::{
    duration::GoDuration,
    selector::Selector,
    validation::{FieldError, FieldErrors, Validate},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The definition of every kind in this crate.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        atlassian::v1::CycleNodeRequest::crd(),
        atlassian::v1::CycleNodeStatus::crd(),
        atlassian::v1::NodeGroup::crd(),
    ]
}
