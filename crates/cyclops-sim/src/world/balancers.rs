//! Services of type LoadBalancer, and the controller that registers nodes for them.

use std::collections::BTreeSet;

use cyclops_plan::model::{Exposure, Node};
use k8s_openapi::api::core::v1::Service;
use serde_json::{from_value, json};

use super::World;
use crate::aws::TargetGroup;

impl World {
    /// Adds a Service for the application whose name the target group has. With `is_local`, a node
    /// answers only while it has a pod of it.
    pub fn expose(&mut self, mut group: TargetGroup, is_local: bool) {
        self.add_service(&group.name, &group.address(), is_local.then_some(group.port));
        group.answering = is_local.then(BTreeSet::new);
        self.fill_target_group(&mut group);
        self.cloud.add_target_group(group);
    }

    /// Adds a Service whose load balancer has this address.
    pub fn add_service(&mut self, app: &str, address: &str, local_port: Option<u16>) {
        let service = json!({
            "metadata": { "namespace": "default", "name": app },
            "spec": {
                "selector": { "app": app },
                "externalTrafficPolicy": local_port.map(|_| "Local"),
                "ports": [{ "port": 80, "nodePort": local_port }],
            },
            "status": { "loadBalancer": { "ingress": [{ "hostname": address }] } },
        });
        let exposure = Exposure::from(from_value::<Service>(service).unwrap_or_default());
        let meta = self.cluster.meta(app);
        self.cluster.put(Exposure { meta, ..exposure });
    }

    pub(super) fn register_targets(&mut self) {
        let mut groups = std::mem::take(&mut self.cloud.target_groups);
        let managed = groups.values_mut().filter(|group| group.groups.is_empty());
        managed.for_each(|group| self.fill_target_group(group));
        self.cloud.target_groups = groups;
    }

    fn fill_target_group(&self, group: &mut TargetGroup) {
        let id = |node: &Node| Some(self.cloud.instance(&node.provider_id)?.id.clone());
        let nodes = self.cluster.nodes.values().filter(|node| node.ready && !node.is_excluded);
        let is_selected = |id: &String| group.selected.as_ref().is_none_or(|it| it.contains(id));
        group.wanted = nodes.filter_map(id).filter(is_selected).collect();
        if let Some(answering) = &mut group.answering {
            let pods = self.cluster.pods_of(&group.name).filter(|pod| pod.is_available());
            *answering =
                pods.filter_map(|it| id(self.cluster.nodes.get(it.node.as_ref()?)?)).collect();
        }
    }
}
