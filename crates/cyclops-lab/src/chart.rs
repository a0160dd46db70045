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
        self.roles_with(controllers, &[]).await
    }

    async fn roles_with(&self, controllers: &str, values: &[&str]) -> Result<String> {
        let controllers = format!("--set=controllers={{{controllers}}}");
        let only = "--show-only=templates/rbac.yaml";
        self.helm(&[&["template", "cyclops", &self.chart, only, &controllers], values].concat())
            .await
    }

    /// Gives operators the rights that the chart does for these controllers.
    pub async fn grant(&self, controllers: &str) -> Result<()> {
        self.grant_with(controllers, &[]).await
    }

    /// The same with these arguments of Helm.
    pub async fn grant_with(&self, controllers: &str, values: &[&str]) -> Result<()> {
        let roles = self.roles_with(controllers, values).await?;
        self.kubectl_with_input(&APPLY, &roles).await.map(drop)
    }
}
