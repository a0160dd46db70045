//! Prints what each disruption budget of the cluster in `KUBECONFIG` allows now.

use std::{error::Error, time::Duration};

use cyclops_api::nodedisruption::v1alpha1::{
    ApplicationDisruptionBudget, DisruptionBudgetStatus, NodeDisruptionBudget,
};
use kube::{Api, Client, ResourceExt, api::ListParams};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    for line in tokio::time::timeout(Duration::from_secs(30), budgets(Client::try_default().await?))
        .await??
    {
        println!("{line}");
    }
    Ok(())
}

pub(crate) async fn budgets(client: Client) -> Result<Vec<String>, kube::Error> {
    let mut lines = Vec::new();
    for budget in
        Api::<ApplicationDisruptionBudget>::all(client.clone()).list(&ListParams::default()).await?
    {
        let name = format!("{}/{}", budget.namespace().unwrap_or_default(), budget.name_any());
        lines.push(describe(&name, budget.spec.is_frozen(), budget.status.as_ref()));
    }
    for budget in Api::<NodeDisruptionBudget>::all(client).list(&ListParams::default()).await? {
        lines.push(describe(&budget.name_any(), budget.spec.is_frozen(), budget.status.as_ref()));
    }
    Ok(lines)
}

fn describe(name: &str, is_frozen: bool, status: Option<&DisruptionBudgetStatus>) -> String {
    match status {
        _ if is_frozen => format!("{name} is frozen"),
        Some(status) => format!(
            "{name} allows {} more on {} nodes",
            status.disruptions_allowed.max(0),
            status.watched_nodes.len()
        ),
        None => format!("{name} has no status yet"),
    }
}
