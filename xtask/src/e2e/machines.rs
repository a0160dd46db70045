//! The real machines themselves.

use anyhow::{Result, ensure};
use cyclops_lab::{lifecycle, real::RealLab};

use super::WORKERS;

/// `cargo test` holds the simulated machines to the same record.
pub(super) async fn kubelets_do_what_is_on_record(lab: &mut RealLab) -> Result<()> {
    let seen = lifecycle::record(lab, WORKERS).await?;
    ensure!(seen == lifecycle::OF_REAL_KUBELET, "lifecycle.txt is not what happened:\n{seen}");
    Ok(())
}
