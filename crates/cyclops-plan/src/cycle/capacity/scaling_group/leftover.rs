//! The words for what a rollback could not put back.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::GroupLedger;

use super::moves::Surplus;
use crate::{
    model::{Cycle, Group},
    text,
};

/// What is not as it was, why, and how to mend it.
pub(super) fn describe(
    cycle: &Cycle,
    group: &Group,
    ledger: &GroupLedger,
    outside: Option<&str>,
    surplus: Surplus<'_>,
) -> Option<String> {
    let (name, is_needed) = (cycle.group(), surplus == Surplus::Needed);
    let is_last_target = surplus == Surplus::LastTarget;
    let surplus = cycle.replacement().map_or("another instance", |it| &it.provider_id);
    let mut left = Vec::new();
    let mut remedies = Vec::new();
    if let Some(old) = outside {
        left.push(format!("instance {old} still runs outside group {name}"));
        remedies.push(format!(
            "attach it to the group in place of {surplus}, or replace it with a new request once \
             the group is healthy"
        ));
    }
    if ledger.size_offset != 0 {
        let owners_size = group.size - ledger.size_offset;
        left.push(format!("group {name} has size {} instead of {owners_size}", group.size));
        remedies.push(if ledger.size_offset > 0 && group.shortfall() <= 0 {
            format!("drain {surplus} and remove it with a decrement")
        } else {
            format!("set the group's size to {owners_size}")
        });
    }
    if ledger.max_size_offset != 0 {
        let owners_max_size = group.max_size - ledger.max_size_offset;
        let max_size = group.max_size;
        left.push(format!("group {name} has maximum size {max_size} instead of {owners_max_size}"));
        remedies.push(format!("set the group's maximum size to {owners_max_size}"));
    }
    let reinstatement = ledger.refused_reinstatement.iter().filter(|_| outside.is_some());
    let refused = ledger.refused.iter().chain(reinstatement);
    let mut causes = Vec::from_iter(
        refused.filter_map(|change| change.refusal.as_deref()).collect::<BTreeSet<_>>(),
    );
    causes.extend(ledger.surplus_kept.then_some("the replacement could not be drained"));
    causes.extend(
        is_last_target.then_some("the replacement is a load balancer's last healthy target"),
    );
    causes.extend(group.reinstatement_obstacle.as_deref().filter(|_| outside.is_some()));
    causes.extend(group.retirement_obstacle.as_deref().filter(|_| ledger.size_offset > 0));
    if causes.is_empty() {
        causes.push(if group.exists {
            "the group has no instance to spare"
        } else {
            "the group no longer exists"
        });
    }
    let needed = needed(cycle, surplus);
    if is_needed {
        causes = vec![&needed];
        remedies = vec![if outside.is_some() {
            "bring the node back, terminate its instance, or replace it with a new request".into()
        } else {
            "bring the node back, or terminate its instance with a decrement".into()
        }];
    }
    let (what, causes, remedies) =
        (left.join(", and "), causes.join("; "), remedies.join(", and "));
    let message = format!("{what} ({causes}). To mend this, {remedies}");
    (!left.is_empty()).then(|| text::clipped(message))
}

/// Describes a replacement that had left its group when the old node died.
pub(super) fn needed_outside(cycle: &Cycle, replacement: &str) -> String {
    let (group, cause) = (cycle.group(), needed(cycle, replacement));
    let remedy = "bring the node back, or terminate its instance";
    format!("instance {replacement} runs outside group {group} ({cause}). To mend this, {remedy}")
}

fn needed(cycle: &Cycle, replacement: &str) -> String {
    format!("{} is not Ready, so its replacement {replacement} stays", cycle.spec.node_name)
}
