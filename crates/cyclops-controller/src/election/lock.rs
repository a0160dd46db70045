//! The Go manager's lock: a ConfigMap that its leader's pod owns, and that goes with that pod.
//!
//! A Go leader never looks at its lock again, so taking it away would not stop it. One of ours
//! has stopped by the time that we hold its Lease.

use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use tokio::time::sleep;

use super::{LeadershipLost, RETRY};
use crate::client::{describe, in_time};

pub(crate) const NAME: &str = "cyclops-lock";
/// The key under which a lock of ours names the namespace of its holder's Lease.
const LEASE_NAMESPACE: &str = "cyclops.atlassian.com/lease-namespace";

pub struct Lock {
    api: Api<ConfigMap>,
    pod: OwnerReference,
    lease_namespace: String,
}

impl Lock {
    /// The lock is in the client's own namespace, which is the pod's.
    pub fn new(client: Client, pod: &Pod, lease_namespace: &str) -> Self {
        Self {
            api: Api::default_namespaced(client),
            pod: pod.owner_ref(&()).unwrap_or_default(),
            lease_namespace: lease_namespace.to_owned(),
        }
    }

    pub(super) async fn acquire(&self) {
        let mut last_holder = None;
        loop {
            match in_time(self.claim(true)).await {
                Ok(None) => return tracing::info!("holding {NAME}"),
                Ok(holder) if holder == last_holder => {}
                Ok(holder) => {
                    tracing::warn!(
                        holder,
                        "doing nothing until another manager's {NAME} goes with its pod"
                    );
                    last_holder = holder;
                }
                Err(error) => tracing::warn!(error = describe(&error), "could not claim {NAME}"),
            }
            sleep(RETRY).await;
        }
    }

    /// The garbage collector may yet delete it for its last owner, so it is made again if it goes.
    pub(super) async fn keep(&self) -> LeadershipLost {
        loop {
            sleep(RETRY).await;
            match in_time(self.claim(false)).await {
                Ok(None) => {}
                Ok(Some(holder)) => return LeadershipLost::Lock(holder),
                Err(error) => tracing::warn!(error = describe(&error), "could not check {NAME}"),
            }
        }
    }

    /// Returns the holder, if that is another.
    async fn claim(&self, takes_over: bool) -> kube::Result<Option<String>> {
        let stored = self.api.get_opt(NAME).await?;
        let mut lock = stored.clone().unwrap_or_default();
        let is_signed = lock.annotations().get(LEASE_NAMESPACE) == Some(&self.lease_namespace);
        let owner = lock.owner_references().first();
        let is_own = owner.is_some_and(|owner| owner.uid == self.pod.uid);
        if is_signed && (is_own || !takes_over) {
            return Ok(None);
        }
        if stored.is_some() && !is_own && !is_signed {
            return Ok(Some(
                owner.map_or("no pod".to_owned(), |owner| format!("pod {}", owner.name)),
            ));
        }
        lock.metadata.name = Some(NAME.to_owned());
        lock.metadata.owner_references = Some(vec![self.pod.clone()]);
        lock.annotations_mut().insert(LEASE_NAMESPACE.to_owned(), self.lease_namespace.clone());
        // Both calls fail if a rival has written since our read.
        let written = match stored {
            None => self.api.create(&PostParams::default(), &lock).await,
            Some(_) => self.api.replace(NAME, &PostParams::default(), &lock).await,
        };
        match written {
            // Where only those who may delete an object may change its owner, older roles forbid
            // this. The last leader's lock keeps a Go manager out just as well.
            Err(kube::Error::Api(status)) if status.code == 403 && is_signed => Ok(None),
            written => written.map(|_| None),
        }
    }
}
