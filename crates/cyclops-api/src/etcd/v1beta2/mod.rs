//! Version `v1beta2` of `etcd.database.coreos.com`.

mod cluster;
mod pod;
mod status;
mod tls;

pub use self::{
    cluster::{ClusterSpec, EtcdCluster, EtcdClusterList, SelfHostedPolicy},
    pod::PodPolicy,
    status::{ClusterCondition, ClusterPhase, ClusterStatus, MembersStatus},
    tls::{MemberSecret, StaticTLS, TLSPolicy},
};
