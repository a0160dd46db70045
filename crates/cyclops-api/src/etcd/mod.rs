//! The `etcd.database.coreos.com` API group: etcd clusters, as CoreOS's etcd-operator declared them.

pub mod v1beta2;
