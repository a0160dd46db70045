//! A deleted disruption goes once every application that prepared for it has been told.

use cyclops_api::nodedisruption::v1alpha1::keys;

use super::{Pass, hooks, override_warning, set_finalizers, subject, write};
use crate::{
    hook::HookKind,
    model::{Disruption, Entry, Hook, Terms, budget_of},
    snapshot::{BudgetUsage, Call},
};

/// Tries of `/terminate` (about 13 s) if `/prepare` never answered: the application may not exist.
const TRIES_IF_UNANSWERED: u32 = 9;

pub(super) fn plan(pass: &mut Pass<'_>, disruption: &Disruption) {
    let mut finalizers = disruption.finalizers().to_vec();
    finalizers.retain(|it| it != keys::FINALIZER && it != keys::LEGACY_FINALIZER);
    if finalizers == disruption.finalizers() {
        return;
    }
    let (snapshot, overrides) = (pass.snapshot, disruption.overrides());
    let (mut status, mut actions, mut is_settled) = (disruption.status.clone(), Vec::new(), true);
    for entry in
        status.disrupted_disruption_budgets.iter_mut().filter(|it| super::is_owed_terminate(it))
    {
        let Some(budget) =
            budget_of(entry).and_then(|name| snapshot.application_budgets.get(&name))
        else {
            continue;
        };
        let usage = snapshot.usage(&budget.meta.name);
        let is_stuck = match usage.map(|it| (it, &it.budget.terms)) {
            Some((usage, Terms { hook: Some(Hook { is_v2: true, .. }), .. })) => {
                if terminate(pass, disruption, usage, entry) {
                    continue;
                }
                let terminate = hooks::subject(disruption, usage, HookKind::Terminate);
                snapshot.calls.failure(&terminate).is_some()
            }
            Some((_, Terms { malformed: None, .. })) => continue,
            // The budget cannot be read or counted, and may well have its hook still.
            _ => {
                if entry.preparing {
                    "cannot terminate disruption: the budget cannot be read, or its namespace is past a limit"
                        .clone_into(&mut entry.reason);
                }
                true
            }
        };
        if is_stuck && budget.is_among(&overrides) {
            let what = "goes although this budget's /terminate fails";
            actions.push(override_warning(budget, disruption, what));
        } else {
            is_settled = false;
        }
    }
    if is_settled {
        actions.push(set_finalizers(disruption, finalizers));
        pass.effects.run(subject(disruption), actions);
    } else {
        write(pass, disruption, status, Vec::new());
    }
}

/// Returns whether nothing more is owed, and notes in the entry how it stands.
fn terminate<'a>(
    pass: &mut Pass<'a>,
    disruption: &Disruption,
    usage: BudgetUsage<'a>,
    entry: &mut Entry,
) -> bool {
    if pass.effects.is_busy(&hooks::subject(disruption, usage, HookKind::Prepare)) {
        return false;
    }
    let prepare = hooks::last_call(pass, disruption, usage, HookKind::Prepare);
    entry.preparing |= prepare.is_some_and(|call| call.failure.is_none());
    let is_done = |call: &Call| {
        call.failure.is_none()
            || (!entry.preparing && call.failures_in_a_row >= TRIES_IF_UNANSWERED)
    };
    let last = hooks::last_call(pass, disruption, usage, HookKind::Terminate);
    if last.is_some_and(is_done) {
        (entry.preparing, entry.reason) = (false, String::new());
        return true;
    }
    if let Some(failure) = last.and_then(|call| call.failure.as_ref()).filter(|_| entry.preparing) {
        entry.reason = format!("cannot terminate disruption: {}", failure.message);
    }
    hooks::call(pass, disruption, usage, HookKind::Terminate);
    false
}
