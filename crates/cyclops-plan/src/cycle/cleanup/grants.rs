//! Gives back each NodeDisruption that no state calls for.

use std::{collections::BTreeSet, time::Duration};

use super::Unsettled;
use crate::{
    cycle::{
        Pass,
        grants::{ANSWERED_WITHIN, delete, name_of},
    },
    model::{Cycle, Grant, Name, State},
    task::{ClusterCall, Subject},
    time::TimeExt,
};

/// How long the end of a request waits for a disruption that a finalizer holds.
const GONE_WITHIN: Duration = Duration::from_secs(15);

/// The instances for which the cycle holds a grant, or asks for one.
fn asked_for(cycle: &Cycle) -> impl Iterator<Item = &str> {
    let has_grant = match cycle.meaning().grant {
        Grant::None => false,
        Grant::IfWaited => cycle.has_waited(),
        Grant::Held => true,
    };
    let old = Some(cycle.instance()).filter(|_| has_grant && !cycle.has_ended());
    let surplus = cycle.status.replacements.iter();
    let surplus = surplus.filter(|new| cycle.gives_up(new) && cycle.state() != State::Stranded);
    old.into_iter().chain(surplus.map(|new| new.provider_id.as_str()))
}

/// An override must reach a deleted disruption too, which a dead application's hook may be holding.
pub(super) fn pass_on_overrides(pass: &mut Pass<'_>) {
    let snapshot = pass.snapshot;
    for request in
        snapshot.requests.iter().filter(|request| !request.directives.overrides.is_empty())
    {
        let owner = pass.owner_named(&request.meta.name);
        for disruption in
            snapshot.owned_disruptions().filter(|it| it.owner.as_ref() == Some(&owner))
        {
            let mut budgets = BTreeSet::from_iter(disruption.overrides());
            if request.directives.overrides.iter().any(|budget| !budgets.contains(budget)) {
                budgets.extend(request.directives.overrides.clone());
                let budgets = Vec::from_iter(budgets).join(",");
                let call = ClusterCall::Override { disruption: disruption.meta.clone(), budgets };
                // A webhook may take the annotation off again each time.
                let subject = Subject::Permit(disruption.meta.name.clone());
                if pass.effects.set_cooldown(&subject, ANSWERED_WITHIN).has_fired() {
                    pass.run(subject, vec![call.into()]);
                }
            }
        }
    }
}

/// Deletes those of our disruptions that are no longer needed.
pub(super) fn give_back(pass: &mut Pass<'_>, unsettled: &mut Unsettled) {
    let snapshot = pass.snapshot;
    let releasing = |pass: &Pass<'_>, name: &Name| {
        let doing = format!("deleting NodeDisruption {name}");
        pass.waiting_for_api(&Subject::Permit(name.clone()), doing)
    };
    let of_cycle = |cycle: &&Cycle| {
        asked_for(cycle).map(|instance| name_of(cycle, instance)).collect::<Vec<_>>()
    };
    let needed: BTreeSet<_> = pass.cycles.iter().flat_map(of_cycle).collect();
    for disruption in snapshot.owned_disruptions().filter(|it| !needed.contains(&it.meta.name)) {
        let may_go = |owner: &&Name| pass.is_ours(owner) && !pass.frozen.has_owner(owner);
        let Some(owner) = disruption.owner.as_ref().filter(may_go) else { continue };
        match disruption.deleted() {
            None => delete(pass, disruption),
            Some(deleted) if pass.set_timer(deleted.plus(GONE_WITHIN)).has_fired() => continue,
            Some(_) => {}
        }
        unsettled.note(owner, || releasing(pass, &disruption.meta.name));
    }
    // A NodeDisruption whose write is still in flight is not in the snapshot yet.
    for (subject, call) in snapshot.calls.open().filter(|(_, call)| call.is_busy()) {
        if let (Subject::Permit(name), Some(owner)) = (subject, &call.marks_of)
            && !needed.contains(name)
        {
            unsettled.note(owner, || releasing(pass, name));
        }
    }
}
