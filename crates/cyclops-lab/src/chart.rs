//! The Helm chart, with the real `helm`.

use std::time::Duration;

use crate::{ControlPlane, NAMESPACE, Result, control_plane::APPLY, process::output_of};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../charts/cyclops");

impl ControlPlane {
    /// Runs `helm` in the operator's namespace.
    pub async fn helm(&self, args: &[&str]) -> Result<String> {
        let kubeconfig = format!("--kubeconfig={}", self.kubeconfig().display());
        let args = [&[&*kubeconfig, "--namespace", NAMESPACE], args].concat();
        output_of(&self.helm_path, args, "", Duration::from_mins(5)).await
    }

    /// The chart's roles and bindings, as YAML.
    pub async fn roles(&self, controllers: &str) -> Result<String> {
        let controllers = format!("--set=controllers={{{controllers}}}");
        self.helm(&[
            "template",
            "cyclops",
            &self.chart,
            "--show-only=templates/rbac.yaml",
            &controllers,
        ])
        .await
    }

    /// Gives operators the rights that the chart does for these controllers.
    pub async fn grant(&self, controllers: &str) -> Result<()> {
        let roles = self.roles(controllers).await?;
        self.kubectl_with_input(&APPLY, &roles).await.map(drop)
    }
}
