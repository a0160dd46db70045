use std::{collections::BTreeSet, ops::RangeInclusive};

use k8s_openapi::api::core::v1::ObjectReference;
use schemars::{Schema, transform::Transform};

use super::{
    ClusterUpgradeStrategy, DataDirectories, ETCD, ETCDSnapshotCreate, ETCDSnapshotRestore,
    Networking, RKEMachinePool, RKEProvisioningFiles, RKESystemConfig, Registry,
    RotateCertificates, RotateEncryptionKeys,
};
use crate::{
    FreeMap,
    validation::{Check, Field},
    wire::{apply, object, schema},
};

const HOST_NAME_LIMITS: RangeInclusive<usize> = 10..=63;
const WRITE_HOST_NAME_LIMIT: &str = "write a limit from 10 to 63, or leave it out";

/// Machine pools, how they are rolled, and one-off operations on them.
#[apply(object)]
pub struct RKEConfig {
    /// The pools.
    #[schemars(length(max = 1000), transform = schema::keyed_by("name"))]
    pub machine_pools: Vec<RKEMachinePool>,
    /// For pools that do not set these themselves.
    pub machine_pool_defaults: Option<RKEMachinePoolDefaults>,
    /// An object that must be ready before any rollout.
    pub infrastructure_ref: Option<ObjectReference>,
    /// How many nodes of each role are changed at once, and how they are drained.
    pub upgrade_strategy: Option<ClusterUpgradeStrategy>,
    /// Scheduled snapshots of etcd.
    pub etcd: Option<ETCD>,
    /// Asks for a snapshot of etcd.
    pub etcd_snapshot_create: Option<ETCDSnapshotCreate>,
    /// Asks for etcd to be restored from a snapshot.
    pub etcd_snapshot_restore: Option<ETCDSnapshotRestore>,
    /// Asks for new certificates.
    pub rotate_certificates: Option<RotateCertificates>,
    /// Asks for a new key to encrypt Secrets with.
    pub rotate_encryption_keys: Option<RotateEncryptionKeys>,
    /// Changing it renews every machine.
    pub provision_generation: Option<i64>,
    /// For RKE2 and K3s: Helm values for their bundled charts, by chart name.
    pub chart_values: Option<FreeMap>,
    /// For RKE2 and K3s: settings for every machine.
    pub machine_global_config: Option<FreeMap>,
    /// For RKE2 and K3s: settings for some machines.
    pub machine_selector_config: Vec<RKESystemConfig>,
    /// For RKE2 and K3s: files to put on some machines.
    pub machine_selector_files: Vec<RKEProvisioningFiles>,
    /// For RKE2 and K3s: YAML to apply in the cluster.
    pub additional_manifest: Option<String>,
    /// For RKE2 and K3s: image registries.
    pub registries: Option<Registry>,
    /// For RKE2 and K3s: IP families.
    pub networking: Option<Networking>,
    /// For RKE2 and K3s: directories on the machines.
    pub data_directories: Option<DataDirectories>,
}

/// Settings for pools that do not set them themselves.
#[apply(object)]
pub struct RKEMachinePoolDefaults {
    /// The longest host name, from 10 to 63. Absent or 0 means 63.
    #[schemars(transform = host_name_limit)]
    pub hostname_length_limit: Option<i64>,
}

impl RKEConfig {
    /// The longest host name in a pool: its own limit, else the default one, else 63. A limit
    /// outside 10 to 63 is passed over.
    pub fn hostname_length_limit(&self, pool: &RKEMachinePool) -> usize {
        let default =
            self.machine_pool_defaults.as_ref().and_then(|defaults| defaults.hostname_length_limit);
        [pool.hostname_length_limit, default]
            .into_iter()
            .flatten()
            .find_map(usable_limit)
            .unwrap_or(*HOST_NAME_LIMITS.end())
    }
}

fn usable_limit(limit: i64) -> Option<usize> {
    usize::try_from(limit).ok().filter(|limit| HOST_NAME_LIMITS.contains(limit))
}

pub(super) fn host_name_limit(field: &mut Schema) {
    schema::rule("self == 0 || (self >= 10 && self <= 63)", WRITE_HOST_NAME_LIMIT).transform(field);
}

pub(super) fn check_host_name_limit(limit: Option<i64>, at: &mut Field<'_>) {
    let is_valid = limit.is_none_or(|limit| limit == 0 || usable_limit(limit).is_some());
    at.field("hostnameLengthLimit").require(is_valid, WRITE_HOST_NAME_LIMIT);
}

impl Check for RKEConfig {
    fn check(&self, at: &mut Field<'_>) {
        let mut names = BTreeSet::new();
        for (index, pool) in self.machine_pools.iter().enumerate() {
            let mut pools = at.field("machinePools");
            pool.check(&mut pools.item(index));
            pools
                .item(index)
                .field("name")
                .require(names.insert(&pool.name), "an earlier pool has this name");
        }
        if let Some(defaults) = &self.machine_pool_defaults {
            check_host_name_limit(
                defaults.hostname_length_limit,
                &mut at.field("machinePoolDefaults"),
            );
        }
        at.check("upgradeStrategy", &self.upgrade_strategy);
        at.check("etcdSnapshotRestore", &self.etcd_snapshot_restore);
    }
}
