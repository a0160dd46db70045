//! Builds a request, checks it, and submits it to the cluster in `KUBECONFIG`.
//!
//! **It asks for every node of the group `workers` to be replaced.** Try it on `cargo xtask lab`.

use std::{error::Error, time::Duration};

use cyclops_api::{
    Validate,
    atlassian::v1::{CycleMethod, CycleNodeRequest, CycleNodeRequestSpec, CycleSettings},
    selector::match_labels,
};
use kube::{Api, Client, api::PostParams};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    tokio::time::timeout(Duration::from_secs(30), submit(Client::try_default().await?)).await?
}

pub(crate) async fn submit(client: Client) -> Result<(), Box<dyn Error>> {
    let settings = CycleSettings::new(CycleMethod::Drain)
        .with_concurrency(1)
        .with_cycling_timeout(Duration::from_mins(30));
    let spec = CycleNodeRequestSpec::default()
        .with_node_group_name("workers")
        .with_selector(match_labels([("node-group", "workers")]))
        .with_cycle_settings(settings);
    let request = CycleNodeRequest::new("from-rust", spec);
    request.validate()?;

    Api::namespaced(client, "kube-system").create(&PostParams::default(), &request).await?;
    println!("submitted from-rust");
    Ok(())
}
