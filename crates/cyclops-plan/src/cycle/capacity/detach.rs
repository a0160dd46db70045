//! Takes the instance out of its group, which then launches another. That needs no headroom.

use cyclops_api::atlassian::v1::FailureReason;

use super::{
    Removal, Strategy,
    scaling_group::{removal, surge},
    termination,
};
use crate::{
    cycle::{Attempt, Drain, Pass, Stop, Work},
    task::{Action, CloudChange, Subject},
};

pub(super) struct Detach;

impl Strategy for Detach {
    fn most_awaiting(&self, most: Option<usize>) -> Option<usize> {
        most
    }

    fn acquire<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt {
        if surge::check_due(pass, work)?.is_none() {
            return Ok(());
        }
        let (name, began) = (work.cycle.group(), work.step_began());
        let subject = Subject::Surge(name.to_owned());
        let patience = pass.settings.scale_up_limit.min(pass.settings.equilibrium_limit);
        if let Some(refusal) = pass.refusal(&subject, began)
            && pass.set_deadline(began, patience).has_fired()
        {
            return Err(Stop::RollBack(FailureReason::ReplacementFailed, refusal.to_owned()));
        }
        // The mark is how a person finds the instance's group if we never come back.
        if let Some(node) = work.node.filter(|node| node.marks.group.as_deref() != Some(name)) {
            let subject = Subject::Node(node.meta.name.clone());
            return Err(pass.waiting_for_api(&subject, "marking the node").into());
        }
        pass.batch.surges.entry(name).or_default().push(work.cycle.instance().to_owned());
        Err(pass.waiting_for_cloud(&subject, "requesting a replacement").into())
    }

    fn remove_old<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Removal> {
        let drain = &Drain::of_old_node(pass, work);
        removal::check_due(pass, work, drain)?
            .ok_or_else(|| termination::terminate(pass, work, drain).into())
    }
}

/// Asks each group for all the replacements of this pass in one call.
pub(crate) fn send_batch(pass: &mut Pass<'_>) {
    for (group, instances) in std::mem::take(&mut pass.batch.surges) {
        let change = CloudChange::RequestReplacements { group: group.to_owned(), instances };
        pass.run(Subject::Surge(group.to_owned()), vec![Action::Cloud(change)]);
    }
}
