//! Which waits are a sign of trouble.

use cyclops_api::atlassian::v1::{
    Wait,
    WaitReason::{
        self, Canary, Concurrency, Grant, OtherRequest, OtherRoll, Paused, ProtectedPod, Reboot,
        Replacement, Schedule, Termination, Work,
    },
};

use crate::{Snapshot, model::Request};

/// Whether someone has asked for this wait, so that its length is no reason for an alert.
pub fn is_by_design(snapshot: &Snapshot, request: &Request, wait: &Wait) -> bool {
    matches!(
        wait.reason,
        OtherRequest | OtherRoll | Concurrency | Paused | Schedule | Canary | ProtectedPod | Work
    ) || (wait.reason == Grant && is_under_freeze(snapshot, request, wait.node.as_deref()))
}

/// Whether a frozen budget protects the node, or with none any node that the request selects.
fn is_under_freeze(snapshot: &Snapshot, request: &Request, node: Option<&str>) -> bool {
    let selected = request.validated.iter().flat_map(|validated| snapshot.selected_by(validated));
    let nodes = node.map_or_else(|| selected.map(|it| &*it.meta.name).collect(), |it| vec![it]);
    snapshot.budgets_over(&nodes).iter().any(|usage| {
        usage.budget.terms.freeze.is_some()
            && !usage.budget.is_among(&request.directives.overrides)
            && !request.status.skipped_budgets.contains(&usage.budget.to_string())
    })
}

/// Whether something stands in a node's way, by design or not. The other waits are for its turn, or
/// for the cloud or a Job to do its work.
pub fn blocks(reason: &WaitReason) -> bool {
    !matches!(
        reason,
        Canary | Concurrency | Paused | Reboot | Replacement | Schedule | Termination | Work
    )
}
