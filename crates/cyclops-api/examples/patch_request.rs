//! Widens the request that `submit_request` made.
//!
//! A patch names only what changes. Reading the object and writing it back would erase every field
//! that this build of `cyclops-api` is too old to know.

use std::{error::Error, time::Duration};

use cyclops_api::atlassian::v1::CycleNodeRequest;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    tokio::time::timeout(Duration::from_secs(30), widen(Client::try_default().await?)).await?
}

pub(crate) async fn widen(client: Client) -> Result<(), Box<dyn Error>> {
    let requests = Api::<CycleNodeRequest>::namespaced(client, "kube-system");
    let patch = Patch::Merge(json!({ "spec": { "cycleSettings": { "concurrency": 4 } } }));
    let request = requests.patch("from-rust", &PatchParams::default(), &patch).await?;
    println!(
        "from-rust is in phase {:?}, and now replaces 4 nodes at once",
        request.phase().as_str()
    );
    Ok(())
}
