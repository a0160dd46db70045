//! Maintenance in place: its namespace, its templates and its requests.

use cyclops_api::atlassian::v1::{CycleNodeRequest, InPlace};
use serde_json::{Value, json};

use crate::{
    Lab, Machines, Result,
    control_plane::APPLY,
    judge::{Act, Fact},
};

pub const NAMESPACE: &str = "maintenance";

/// The operator's flags for a cluster that has no cloud.
pub const FLAGS: [&str; 2] = ["--cloud-provider=none", "--maintenance-namespace=maintenance"];

/// A PodTemplate whose container has this image.
pub fn template(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": { "name": name, "namespace": NAMESPACE },
        "template": { "spec": { "containers": [{ "name": name, "image": image }] } },
    })
}

/// A request for every node with the group's label, with the templates `work` and `reboot`.
pub fn request(name: &str, group: &str, concurrency: i64) -> CycleNodeRequest {
    let mut request = Lab::request(name, group, concurrency);
    request.spec.node_group_name.clear();
    let in_place = InPlace::default().with_work("work").with_reboot("reboot");
    request.spec.cycle_settings.in_place = Some(in_place);
    request
}

impl Lab {
    /// Applies the chart's namespace, roles and template `reboot`, and adds a template `work`.
    /// Simulated machines run no command, so the chart's does no harm.
    pub async fn allow_maintenance(&self) -> Result<()> {
        let values = format!("--set=maintenance.namespace={NAMESPACE},nodeConditions=true");
        for file in ["maintenance", "rbac"] {
            let only = format!("--show-only=templates/{file}.yaml");
            let rendered = self
                .plane
                .helm(&["template", "cyclops", &self.plane.chart, &only, &values])
                .await?;
            self.plane.kubectl_with_input(&APPLY, &rendered).await?;
        }
        self.plane.apply([template("work", "work")]).await.map(drop)
    }
}

impl<M: Machines> Lab<M> {
    /// The nodes that a Job has done this to, in order.
    pub async fn nodes_with(&self, wanted: Act) -> Vec<String> {
        let named = |(_, fact)| match fact {
            Fact::Maintained { node, act } if act == wanted => Some(node.to_string()),
            _ => None,
        };
        self.history().await.into_iter().filter_map(named).collect()
    }
}
