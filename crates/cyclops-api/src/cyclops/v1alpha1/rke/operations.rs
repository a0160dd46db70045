//! Snapshots, and the one-off operations. The status remembers the last request of each sort, and
//! any edit of a request asks again, not only a higher generation.

use crate::{
    validation::{Check, Field},
    wire::{apply, object, open_enum, schema},
};

const WRITE_SCOPE: &str = "write none, kubernetesVersion or all";

/// Scheduled snapshots of etcd.
#[apply(object)]
pub struct ETCD {
    /// Take none.
    pub disable_snapshots: bool,
    /// When, as five cron fields, such as `0 */5 * * *`.
    pub snapshot_schedule_cron: Option<String>,
    /// How many to keep.
    pub snapshot_retention: Option<i64>,
    /// Where to keep them.
    pub s3: Option<ETCDSnapshotS3>,
}

/// An S3-compatible store for snapshots.
#[apply(object)]
pub struct ETCDSnapshotS3 {
    /// The store's host.
    pub endpoint: Option<String>,
    /// The authority to trust for it.
    #[serde(rename = "endpointCA")]
    pub endpoint_ca: Option<String>,
    /// Do not verify its certificate.
    #[serde(rename = "skipSSLVerify")]
    pub skip_ssl_verify: bool,
    /// The bucket.
    pub bucket: Option<String>,
    /// The bucket's region.
    pub region: Option<String>,
    /// The folder in the bucket.
    pub folder: Option<String>,
    /// The Secret with `accessKey` and `secretKey`.
    pub cloud_credential_name: Option<String>,
    /// How many snapshots to keep there.
    pub retention: Option<i64>,
}

/// A request for a snapshot of etcd.
#[apply(object)]
pub struct ETCDSnapshotCreate {
    /// Change it to ask again.
    pub generation: Option<i64>,
}

/// A request to restore etcd from a snapshot.
#[apply(object)]
pub struct ETCDSnapshotRestore {
    /// The snapshot.
    pub name: Option<String>,
    /// Change it to ask again.
    pub generation: Option<i64>,
    /// What is restored besides the data: `none`, the default, `kubernetesVersion` or `all`.
    #[serde(rename = "restoreRKEConfig")]
    #[schemars(transform = schema::pattern("none|kubernetesVersion|all", WRITE_SCOPE))]
    pub restore_rke_config: Option<RestoreScope>,
}

open_enum! {
    /// What a restore brings back besides etcd's data.
    pub enum RestoreScope = "none" {
        /// Nothing.
        None = "none",
        /// The version of Kubernetes.
        KubernetesVersion = "kubernetesVersion",
        /// That, and the configuration but for the pools.
        All = "all",
    }
}

impl ETCDSnapshotRestore {
    /// What is restored besides the data, with its default.
    pub fn scope(&self) -> RestoreScope {
        self.restore_rke_config
            .clone()
            .filter(|scope| !scope.as_str().is_empty())
            .unwrap_or_default()
    }
}

impl Check for ETCDSnapshotRestore {
    fn check(&self, at: &mut Field<'_>) {
        at.field("restoreRKEConfig").require(self.scope().is_known(), WRITE_SCOPE);
    }
}

/// A request for new certificates. The authorities stay.
#[apply(object)]
pub struct RotateCertificates {
    /// Change it to ask again.
    pub generation: Option<i64>,
    /// Whose certificates, such as `etcd` or `kubelet`. Empty means all.
    pub services: Vec<String>,
}

/// A request for a new key to encrypt Secrets with.
#[apply(object)]
pub struct RotateEncryptionKeys {
    /// Change it to ask again.
    pub generation: Option<i64>,
}
