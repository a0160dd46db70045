//! Grows the group by one instance, and has it shrink by the old one.

use cyclops_api::atlassian::v1::{FailureReason, GroupChange, GroupChangeKind, WaitReason};

use super::{
    Removal, Strategy,
    scaling_group::{ledger, matching, removal, surge, zones},
};
use crate::{
    cycle::{Attempt, Pass, Stop, Waiting, Work},
    model::{Cycle, Scaling},
};

pub(super) struct Resize;

impl Strategy for Resize {
    fn acquire<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt {
        let Some(group) = surge::check_due(pass, work)? else { return Ok(()) };
        let (cycle, name) = (work.cycle, work.cycle.group());
        if let Some(refusal) = cycle.refusal_of(&GroupChangeKind::Resize) {
            return Err(Stop::RollBack(FailureReason::ReplacementFailed, refusal.to_owned()));
        }
        if group.size + cycle.weight() > group.max_size {
            let problem = format!("group {name} is at its maximum size of {}", group.max_size);
            // Another node is about to give its room back.
            let has_room = |it: &Cycle| it.size_offset() > 0 || it.pending_change().is_some();
            if pass.cycles_in(name).any(|other| !other.has_ended() && has_room(other)) {
                return Err(Waiting::new(WaitReason::Cloud, problem).into());
            }
            let otherwise = if group.scaling == Scaling::Detachable {
                ", or use the Detach strategy"
            } else {
                ""
            };
            let problem = format!("{problem}: raise it{otherwise}");
            let reason = FailureReason::ReplacementFailed;
            return Err(surge::retry_until_timeout(pass, work, reason, problem));
        }
        ledger::check_turn(pass, cycle)?;
        zones::check_before_growth(pass, cycle, group)?;
        let group = ledger::read_group(pass, work)?;
        work.status.bystanders = matching::bystanders(pass, cycle, group);
        let change =
            GroupChange::default().with_kind(GroupChangeKind::Resize).with_from(group.size);
        Err(ledger::intend(pass, work, group, change.with_to(group.size + cycle.weight())))
    }

    fn remove_old<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Removal> {
        removal::through_group(pass, work)
    }
}
