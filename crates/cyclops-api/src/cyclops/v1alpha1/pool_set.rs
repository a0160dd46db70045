use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::Condition};

use super::rke::{ETCDSnapshotCreate, ETCDSnapshotRestore, RKEConfig, RotateEncryptionKeys};
use crate::{
    FieldError, FieldErrors, Validate, validation,
    wire::{apply, crd::Column, kind, object, open_enum, schema},
};

kind! {
    /// Machine pools, declared as in the `rkeConfig` of a Rancher cluster.
    pub struct MachinePoolSet {
        spec: MachinePoolSetSpec,
        status: MachinePoolSetStatus,
    }
    list: MachinePoolSetList,
    api: "cyclops.atlassian.com" / "v1alpha1" / "machinepoolsets",
    scope: NamespaceResourceScope,
    short_names: ["mps"],
    columns: [
        Column::string("Ready", ".status.conditions[?(@.type==\"Ready\")].status"),
        Column::AGE,
    ],
}

/// The pools that are wanted.
#[apply(object)]
pub struct MachinePoolSetSpec {
    /// Exactly what Rancher takes in `spec.rkeConfig`.
    pub rke_config: RKEConfig,
    /// The EtcdCluster that snapshots and restores act on.
    pub etcd_cluster_ref: Option<NameReference>,
    /// The Secret with the API server's encryption configuration, for `rotateEncryptionKeys`.
    pub encryption_config_secret_ref: Option<NameReference>,
    /// The Secret with the cloud credentials of pools that name none of their own.
    pub cloud_credential_secret_name: Option<String>,
    /// For Cluster API pools: the Cluster that their machines belong to.
    pub cluster_name: Option<String>,
    /// For Cluster API pools: the version of Kubernetes on their machines.
    pub kubernetes_version: Option<String>,
    /// For Cluster API pools: the template that bootstraps their machines.
    pub bootstrap_template_ref: Option<ObjectReference>,
}

/// Names an object in the same namespace.
#[apply(object)]
pub struct NameReference {
    /// Its name.
    pub name: String,
}

/// What is known of the pools, and which one-off operations have been taken up.
#[apply(object)]
pub struct MachinePoolSetStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, and Unsupported, which names each field that is set and has no effect.
    #[schemars(transform = schema::keyed_by("type"))]
    pub conditions: Vec<Condition>,
    /// Each pool.
    #[schemars(transform = schema::keyed_by("name"))]
    pub pools: Vec<MachinePoolStatus>,
    /// The last request for a snapshot that was taken up.
    pub etcd_snapshot_create: Option<ETCDSnapshotCreate>,
    /// How far it has come: Started, and at last Finished or Failed.
    pub etcd_snapshot_create_phase: Option<OperationPhase>,
    /// The last request for a restore that was taken up.
    pub etcd_snapshot_restore: Option<ETCDSnapshotRestore>,
    /// How far it has come: Started, Restore, and at last Finished or Failed.
    pub etcd_snapshot_restore_phase: Option<OperationPhase>,
    /// The last generation of `rotateCertificates` that was carried out.
    pub certificate_rotation_generation: Option<i64>,
    /// The last request to rotate the encryption keys that was taken up.
    pub rotate_encryption_keys: Option<RotateEncryptionKeys>,
    /// How far it has come: at last Done or Failed.
    pub rotate_encryption_keys_phase: Option<OperationPhase>,
}

open_enum! {
    /// How far a one-off operation has come. The phases in between differ by operation.
    pub enum OperationPhase {
        /// It has been taken up.
        Started = "Started",
        /// A snapshot or a restore has succeeded.
        Finished = "Finished",
        /// A rotation of keys has succeeded.
        Done = "Done",
        /// It has failed.
        Failed = "Failed",
    }
}

/// What is known of one pool.
#[apply(object)]
pub struct MachinePoolStatus {
    /// The pool's name.
    pub name: String,
    /// Its caption.
    pub display_name: Option<String>,
    /// How many machines it should have.
    pub wanted: Option<u32>,
    /// How many have a Ready node.
    pub ready: Option<u32>,
    /// How many need no replacing.
    pub up_to_date: Option<u32>,
    /// What it waits for, or what is wrong with it.
    pub message: Option<String>,
}

impl Validate for MachinePoolSet {
    fn validate(&self) -> Result<(), FieldErrors> {
        validation::collect(|at| at.check("spec.rkeConfig", &self.spec.rke_config))
    }

    fn warnings(&self) -> Vec<FieldError> {
        validation::list(|root| {
            let mut pools = root.field("spec.rkeConfig.machinePools");
            for (index, pool) in self.spec.rke_config.machine_pools.iter().enumerate() {
                pool.warn(&mut pools.item(index));
            }
        })
    }
}
