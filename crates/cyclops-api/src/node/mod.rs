//! Helpers on k8s-openapi's own [`Node`] and [`NodeSpec`].
//!
//! ```
//! use cyclops_api::{k8s_openapi::api::core::v1::Node, node::{NodeExt, NodeSpecExt, TaintEffect, taint}};
//!
//! let mut node: Node = serde_json::from_str(r#"{"spec": {"providerID": "aws:///us-east-1a/i-0abc"}}"#)?;
//! assert_eq!(node.parsed_provider_id()?.unwrap().aws_instance_id(), Some("i-0abc"));
//!
//! assert!(node.add_taint(taint("example.com/retiring", None, TaintEffect::NoSchedule)));
//! assert!(!node.is_schedulable_for(&[]) && !node.is_ready());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod pod_cidr;
mod provider_id;
mod taints;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{Node, NodeSpec, Taint, Toleration};

use self::sealed::HasSpec;
pub use self::{
    provider_id::{ParseProviderIdError, ProviderId},
    taints::{TaintEffect, taint, tolerates},
};
use crate::{FieldError, wire::null};

mod sealed {
    use super::{Node, NodeSpec};

    /// Private, so that the public traits can gain methods.
    pub trait HasSpec {
        fn node_spec(&self) -> Option<&NodeSpec>;
        fn node_spec_mut(&mut self) -> &mut NodeSpec;
    }

    impl HasSpec for NodeSpec {
        fn node_spec(&self) -> Option<&NodeSpec> {
            Some(self)
        }

        fn node_spec_mut(&mut self) -> &mut NodeSpec {
            self
        }
    }

    impl HasSpec for Node {
        fn node_spec(&self) -> Option<&NodeSpec> {
            self.spec.as_ref()
        }

        fn node_spec_mut(&mut self) -> &mut NodeSpec {
            self.spec.get_or_insert_default()
        }
    }
}

/// What a node's spec says, on both [`Node`] and [`NodeSpec`].
pub trait NodeSpecExt: HasSpec {
    /// The provider ID, if the node has one yet.
    fn parsed_provider_id(&self) -> Result<Option<ProviderId>, ParseProviderIdError> {
        self.node_spec()
            .and_then(|spec| null::text(spec.provider_id.as_ref()))
            .map(str::parse)
            .transpose()
    }

    /// The taints.
    fn taints(&self) -> &[Taint] {
        self.node_spec().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
    }

    /// Adds the taint, in place of one with the same key and effect. Returns whether that changed
    /// anything; if not, the old one keeps its `timeAdded`.
    fn add_taint(&mut self, taint: Taint) -> bool {
        let taints = self.node_spec_mut().taints.get_or_insert_default();
        match taints.iter_mut().find(|old| old.key == taint.key && old.effect == taint.effect) {
            Some(old) if null::text(old.value.as_ref()) == null::text(taint.value.as_ref()) => {
                return false;
            }
            Some(old) => *old = taint,
            None => taints.push(taint),
        }
        true
    }

    /// Removes the taints with this key: of one effect, or with `None` of all. Returns whether
    /// there were any.
    fn remove_taint(&mut self, key: &str, effect: Option<TaintEffect>) -> bool {
        let is_meant = |taint: &Taint| {
            taint.key == key && effect.as_ref().is_none_or(|effect| effect.as_str() == taint.effect)
        };
        let found = self.taints().iter().any(is_meant);
        if found {
            let taints = &mut self.node_spec_mut().taints;
            taints.get_or_insert_default().retain(|taint| !is_meant(taint));
            taints.take_if(|taints| taints.is_empty());
        }
        found
    }

    /// Whether the node is cordoned.
    fn is_cordoned(&self) -> bool {
        self.node_spec().is_some_and(|spec| spec.unschedulable == Some(true))
    }

    /// Whether the node's cordon and taints let the scheduler place a pod with these tolerations.
    /// Resources and affinities play no part.
    fn is_schedulable_for(&self, tolerations: &[Toleration]) -> bool {
        // The scheduler reads a cordon as this taint, even before the taint itself is there.
        let cordon = self
            .is_cordoned()
            .then(|| taint("node.kubernetes.io/unschedulable", None, TaintEffect::NoSchedule));
        let mut barriers = self
            .taints()
            .iter()
            .chain(&cordon)
            .filter(|taint| TaintEffect::from(&*taint.effect).keeps_pods_away());
        barriers.all(|taint| tolerations.iter().any(|toleration| tolerates(toleration, taint)))
    }

    /// The ranges that its pods' addresses come from: `podCIDRs`, or else `podCIDR`. It is an
    /// error if the two disagree on the first, or if there are two of one IP family.
    fn pod_networks(&self) -> Result<Vec<IpNet>, FieldError> {
        self.node_spec().map_or(Ok(Vec::new()), pod_cidr::read)
    }

    /// Sets `podCIDRs`, and `podCIDR` to the first. With two of one IP family it changes nothing.
    fn set_pod_networks(&mut self, networks: &[IpNet]) -> Result<(), FieldError> {
        pod_cidr::check_families(networks)?;
        let spec = self.node_spec_mut();
        spec.pod_cidr = networks.first().map(ToString::to_string);
        spec.pod_cidrs =
            spec.pod_cidr.as_ref().map(|_| networks.iter().map(ToString::to_string).collect());
        Ok(())
    }
}

impl NodeSpecExt for NodeSpec {}
impl NodeSpecExt for Node {}

/// What only a whole [`Node`] says.
pub trait NodeExt: NodeSpecExt {
    /// Whether the node's Ready condition is true.
    fn is_ready(&self) -> bool;

    /// The internal address that requests record: the first of the family that is listed last. Later
    /// ones may belong to pods.
    fn internal_ip(&self) -> Option<&str>;
}

impl NodeExt for Node {
    fn is_ready(&self) -> bool {
        let mut conditions =
            self.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
    }

    fn internal_ip(&self) -> Option<&str> {
        let addresses = self.status.as_ref()?.addresses.iter().flatten();
        let internal = addresses.filter(|it| it.type_ == "InternalIP");
        let mut internal = internal.map(|it| it.address.as_str());
        let is_v6 = internal.clone().next_back()?.contains(':');
        internal.find(|address| address.contains(':') == is_v6)
    }
}
