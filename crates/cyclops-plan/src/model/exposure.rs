use cyclops_api::{
    Selector,
    kube::core::{ApiResource, DynamicObject, GroupVersionKind},
};
use k8s_openapi::{
    api::{core::v1::Service, networking::v1::Ingress},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};

use super::{Meta, Name, PodTraits, Record, annotation, name, read::value_at};

const BALANCER_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";
const SERVICE_TARGETS: &str = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type";
const INGRESS_TARGETS: &str = "alb.ingress.kubernetes.io/target-type";
const AUTO_MODE_CLASS: &str = "eks.amazonaws.com/nlb";

/// What a Service, an Ingress or a TargetGroupBinding says of traffic from outside the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exposure {
    pub meta: Meta,
    /// The object's kind, namespace and name.
    pub object: String,
    /// The addresses of its load balancers.
    pub addresses: Vec<String>,
    /// The object asks those load balancers to send to pods, and not to nodes.
    pub skips_nodes: bool,
    /// The addresses may be those of a Service, as an Ingress repeats its controller's.
    pub may_repeat_addresses: bool,
    /// The target group in which a controller registers the nodes.
    pub target_group: Option<String>,
    pub local: Option<LocalPorts>,
}

/// Node ports that are served only by the node's own pods: `externalTrafficPolicy: Local`.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalPorts {
    pub ports: Vec<i32>,
    namespace: Name,
    selector: Selector,
}

impl LocalPorts {
    pub(crate) fn are_served_by(&self, pod: &PodTraits) -> bool {
        pod.namespace == self.namespace && pod.labels.satisfy(&self.selector)
    }
}

impl Exposure {
    /// The AWS Load Balancer Controller makes one for each target group that it fills.
    pub fn target_group_binding() -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(
            "elbv2.k8s.aws",
            "v1beta1",
            "TargetGroupBinding",
        ))
    }

    fn of(kind: &str, meta: &ObjectMeta) -> Self {
        let (namespace, own) = (name(meta.namespace.as_ref()), name(meta.name.as_ref()));
        Self { meta: meta.into(), object: format!("{kind} {namespace}/{own}"), ..Self::default() }
    }

    /// Most Services have no part in traffic from outside, and are not kept.
    pub(crate) fn is_empty(&self) -> bool {
        self.addresses.is_empty() && self.target_group.is_none() && self.local.is_none()
    }
}

impl From<Service> for Exposure {
    fn from(Service { metadata, spec, status }: Service) -> Self {
        let spec = spec.unwrap_or_default();
        let balancers = status.and_then(|it| it.load_balancer?.ingress).into_iter().flatten();
        let is_auto_mode = spec.load_balancer_class.as_deref() == Some(AUTO_MODE_CLASS);
        let kind = annotation(&metadata, BALANCER_TYPE);
        // Kubernetes' own cloud controller ignores the type of target, and registers nodes.
        let targets = annotation(&metadata, SERVICE_TARGETS)
            .filter(|_| kind == Some("external") || spec.load_balancer_class.is_some());
        let skips_nodes = spec.allocate_load_balancer_node_ports == Some(false)
            || kind == Some("nlb-ip")
            || targets.map_or(is_auto_mode, |it| it == "ip");
        let labels = spec.selector.filter(|labels| {
            !labels.is_empty() && spec.external_traffic_policy.as_deref() == Some("Local")
        });
        let selector =
            labels.map(|it| LabelSelector { match_labels: Some(it), ..Default::default() });
        let local = selector.and_then(|it| (&it).try_into().ok()).map(|selector| LocalPorts {
            ports: spec.ports.iter().flatten().filter_map(|it| it.node_port).collect(),
            namespace: name(metadata.namespace.as_ref()),
            selector,
        });
        let addresses = balancers.filter_map(|it| it.hostname.or(it.ip)).collect();
        Self { addresses, skips_nodes, local, ..Self::of("Service", &metadata) }
    }
}

impl From<Ingress> for Exposure {
    /// Any address but AWS's own is that of a controller in the cluster, which has a Service.
    fn from(Ingress { metadata, status, .. }: Ingress) -> Self {
        let balancers = status.and_then(|it| it.load_balancer?.ingress).into_iter().flatten();
        let hosts = balancers.filter_map(|it| it.hostname);
        Self {
            addresses: hosts.filter(|host| host.contains(".elb.")).collect(),
            skips_nodes: annotation(&metadata, INGRESS_TARGETS) == Some("ip"),
            may_repeat_addresses: true,
            ..Self::of("Ingress", &metadata)
        }
    }
}

/// Reads a TargetGroupBinding.
impl From<DynamicObject> for Exposure {
    fn from(object: DynamicObject) -> Self {
        let [arn, targets]: [String; 2] =
            ["/spec/targetGroupARN", "/spec/targetType"].map(|path| value_at(&object, path));
        let target_group = Some(arn).filter(|arn| !arn.is_empty() && targets != "ip");
        Self { target_group, ..Self::of("TargetGroupBinding", &object.metadata) }
    }
}

impl Record for Exposure {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn key(&self) -> &Name {
        &self.meta.uid
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_service_sends_to_nodes_unless_it_says_otherwise() {
        for (annotations, spec, skips_nodes) in [
            (json!({}), json!({}), false),
            (json!({ BALANCER_TYPE: "external", SERVICE_TARGETS: "instance" }), json!({}), false),
            (json!({ BALANCER_TYPE: "external", SERVICE_TARGETS: "ip" }), json!({}), true),
            (json!({ BALANCER_TYPE: "nlb", SERVICE_TARGETS: "ip" }), json!({}), false),
            (json!({ SERVICE_TARGETS: "ip" }), json!({ "loadBalancerClass": "any" }), true),
            (json!({ BALANCER_TYPE: "nlb-ip" }), json!({}), true),
            (json!({}), json!({ "allocateLoadBalancerNodePorts": false }), true),
            (json!({}), json!({ "loadBalancerClass": AUTO_MODE_CLASS }), true),
        ] {
            let status = json!({ "loadBalancer": { "ingress": [{ "ip": "192.0.2.1" }] } });
            let service = json!({ "metadata": { "annotations": annotations }, "spec": spec, "status": status });
            let exposure = Exposure::from(from_value::<Service>(service.clone()).unwrap());
            assert_eq!(exposure.addresses, ["192.0.2.1"]);
            assert_eq!(exposure.skips_nodes, skips_nodes, "{service}");
        }
    }
}
