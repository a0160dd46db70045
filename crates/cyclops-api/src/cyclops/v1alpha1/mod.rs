//! Version `v1alpha1` of `cyclops.atlassian.com`.

mod pool_set;
pub mod rke;

pub use self::{
    pool_set::{
        MachinePoolSet, MachinePoolSetList, MachinePoolSetSpec, MachinePoolSetStatus,
        MachinePoolStatus, NameReference, OperationPhase,
    },
    rke::{RKEConfig, RKEMachinePool, RKEMachinePoolDefaults, RKEMachinePoolRollingUpdate},
};
