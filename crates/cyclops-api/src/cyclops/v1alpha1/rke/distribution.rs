//! Settings of RKE2 and K3s. Cyclops installs neither, so it only keeps these intact.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{
    FreeMap,
    wire::{apply, object, open_enum, schema},
};

/// Settings for some machines.
#[apply(object)]
pub struct RKESystemConfig {
    /// Which machines. Absent means all.
    #[schemars(transform = schema::atomic)]
    pub machine_label_selector: Option<LabelSelector>,
    /// The settings.
    pub config: Option<FreeMap>,
}

/// Files to put on some machines.
#[apply(object)]
pub struct RKEProvisioningFiles {
    /// Which machines. Absent means all.
    #[schemars(transform = schema::atomic)]
    pub machine_label_selector: Option<LabelSelector>,
    /// Where the files come from.
    pub file_sources: Vec<ProvisioningFileSource>,
}

/// Where files come from.
#[apply(object)]
pub struct ProvisioningFileSource {
    /// A Secret.
    pub secret: Option<K8sObjectFileSource>,
    /// A ConfigMap.
    pub config_map: Option<K8sObjectFileSource>,
}

/// A Secret or ConfigMap whose keys become files.
#[apply(object)]
pub struct K8sObjectFileSource {
    /// Its name.
    pub name: Option<String>,
    /// The mode of files that set none, such as `"0644"`.
    pub default_permissions: Option<String>,
    /// The files.
    pub items: Vec<KeyToPath>,
}

/// One key, and the file that it becomes.
#[apply(object)]
pub struct KeyToPath {
    /// The key.
    pub key: Option<String>,
    /// The file's path on the machine.
    pub path: Option<String>,
    /// Its mode.
    pub permissions: Option<String>,
    /// The hash that its content must have.
    pub hash: Option<String>,
    /// A change to it restarts nothing.
    pub dynamic: bool,
}

/// Image registries.
#[apply(object)]
pub struct Registry {
    /// Mirrors, by the registry that they stand for.
    pub mirrors: BTreeMap<String, Mirror>,
    /// How to reach each registry, by its host.
    pub configs: BTreeMap<String, RegistryConfig>,
}

/// The mirrors of one registry.
#[apply(object)]
pub struct Mirror {
    /// Their URLs, in the order in which they are tried.
    pub endpoint: Vec<String>,
    /// Rewrites of image names: a regular expression, and what replaces it.
    pub rewrite: BTreeMap<String, String>,
}

/// How to reach one registry.
#[apply(object)]
pub struct RegistryConfig {
    /// The Secret with the login.
    pub auth_config_secret_name: Option<String>,
    /// The Secret with the client certificate.
    pub tls_secret_name: Option<String>,
    /// The authorities to trust for it, in base64.
    pub ca_bundle: Option<String>,
    /// Do not verify its certificate.
    pub insecure_skip_verify: bool,
}

/// IP families.
#[apply(object)]
pub struct Networking {
    /// Which loopback address the nodes' probes use: `ipv4`, `ipv6` or `dual`.
    pub stack_preference: Option<StackPreference>,
}

open_enum! {
    /// Which loopback address a node's probes use.
    pub enum StackPreference {
        /// That of IPv4.
        Ipv4 = "ipv4",
        /// That of IPv6.
        Ipv6 = "ipv6",
        /// Either.
        Dual = "dual",
    }
}

/// Directories on the machines.
#[apply(object)]
pub struct DataDirectories {
    /// For Rancher's system agent.
    pub system_agent: Option<String>,
    /// For provisioning.
    pub provisioning: Option<String>,
    /// For RKE2 or K3s itself.
    pub k8s_distro: Option<String>,
}
