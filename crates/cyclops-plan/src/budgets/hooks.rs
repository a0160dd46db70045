//! Asking an application itself.

use std::{collections::BTreeMap, time::Duration};

use cyclops_api::nodedisruption::v1alpha1::{
    NodeDisruption, NodeDisruptionState, NodeDisruptionStatus, keys,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::{
    Pass,
    preparation::{
        CANNOT_PREPARE, INTENT, NO_ANSWER, Preparation, is_from_v2_hook, is_owed_terminate,
    },
    turns::CALLS_IN_NAMESPACE,
};
use crate::{
    Timestamp,
    hook::{HookCall, HookKind},
    model::{Disruption, Entry, Name, budget_of},
    snapshot::{BudgetUsage, Call},
    task::{Action, FailureKind, Subject},
    time::TimeExt,
};

/// How long a yes may wait for the other hooks before it is asked for again.
const YES_STANDS: Duration = Duration::from_secs(30);
/// The entries that a v1 hook is sent. With all, a thousand hooks would be sent a million.
const ENTRIES_SENT: usize = 20;

enum Reply {
    Given(Entry),
    Awaited,
    /// The next call is made once this entry is stored.
    AfterStoring(Entry),
    /// This call is due.
    Unasked(HookKind),
}

/// Whatever an attempt found, the applications that are owed a `/terminate` stay on record.
pub(super) fn keeping_debts(mut entries: Vec<Entry>, earlier: &[Entry]) -> Vec<Entry> {
    let mut by_budget: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, entry) in entries.iter().enumerate() {
        by_budget.entry(budget_of(entry)).or_default().push(index);
    }
    for debt in earlier.iter().filter(|entry| is_owed_terminate(entry)) {
        let mut same = by_budget.get(&budget_of(debt)).into_iter().flatten().copied();
        let index = same.find(|it| debt.preparing || entries.get(*it).is_some_and(is_from_v2_hook));
        match index.and_then(|index| entries.get_mut(index)) {
            Some(entry) => entry.preparing |= debt.preparing,
            None => entries.push(debt.clone()),
        }
    }
    entries
}

/// The budgets' answers, or while some are outstanding the entries that are to be stored meanwhile.
pub(super) fn ask_all<'a>(
    pass: &mut Pass<'a>,
    disruption: &Disruption,
    budgets: &[BudgetUsage<'a>],
) -> Result<Vec<Entry>, Vec<Entry>> {
    let debts = disruption.entries().iter().filter(|entry| is_owed_terminate(entry));
    let debts: BTreeMap<_, _> = debts.rev().filter_map(|it| Some((budget_of(it)?, it))).collect();
    // A namespace's hooks may have to take turns, and its first yes must last until its last is asked.
    let mut hooks: BTreeMap<&Name, usize> = BTreeMap::new();
    for usage in budgets.iter().filter(|it| it.budget.terms.hook.is_some()) {
        *hooks.entry(&usage.budget.namespace).or_default() += 1;
    }
    let reply_of = |usage: &BudgetUsage<'a>| {
        let stored = debts.get(usage.name()).copied();
        let rounds = hooks.get(&usage.budget.namespace).unwrap_or(&0).div_ceil(CALLS_IN_NAMESPACE);
        let yes_stands = YES_STANDS.saturating_mul(rounds.try_into().unwrap_or(u32::MAX));
        reply(pass, disruption, *usage, stored, yes_stands)
    };
    let replies: Vec<_> = budgets.iter().map(reply_of).collect();
    let is_refused = replies.iter().any(|it| matches!(it, Reply::Given(entry) if !entry.ok));

    let (mut given, mut to_store, mut is_open, mut turn) = (Vec::new(), BTreeMap::new(), false, 0);
    for (usage, reply) in budgets.iter().zip(replies) {
        turn += usize::from(usage.budget.terms.hook.is_some());
        match reply {
            Reply::Given(entry) => given.push(entry),
            // One refusal settles the attempt, so the hooks of later rounds are spared.
            Reply::Unasked(_) if is_refused && turn > CALLS_IN_NAMESPACE => {}
            Reply::Unasked(kind) => {
                call(pass, disruption, *usage, kind);
                is_open = true;
            }
            Reply::Awaited => is_open = true,
            Reply::AfterStoring(entry) => drop(to_store.insert(usage.name().clone(), entry)),
        }
    }
    if !is_open && to_store.is_empty() {
        return Ok(given);
    }
    let mut stored = disruption.entries().to_vec();
    stored.retain(|old| budget_of(old).is_none_or(|budget| !to_store.contains_key(&budget)));
    Err(stored.into_iter().chain(to_store.into_values()).collect())
}

/// `stored` is the budget's entry, if that is owed a `/terminate`.
fn reply(
    pass: &Pass<'_>,
    disruption: &Disruption,
    usage: BudgetUsage<'_>,
    stored: Option<&Entry>,
    yes_stands: Duration,
) -> Reply {
    let entry = usage.budget.entry();
    let Some(hook) = &usage.budget.terms.hook else { return Reply::Given(entry.with_ok(true)) };
    let preparing = stored.is_some_and(|stored| stored.preparing);
    let (kind, prefix) = match (hook.is_v2, preparing) {
        (false, _) => (HookKind::Health, "Unhealthy: "),
        (true, false) => (HookKind::Prepare, CANNOT_PREPARE),
        (true, true) => (HookKind::Ready, "not ready for disruption: "),
    };
    let entry = entry.with_preparing(preparing);
    let due = disruption.status.next_retry_date.as_ref().map_or(Timestamp::MIN, |time| time.0);
    match last_call(pass, disruption, usage, kind) {
        Some(Call { failure: None, .. }) if kind == HookKind::Prepare => Reply::AfterStoring(
            entry.with_preparing(true).with_reason("preparing for the disruption"),
        ),
        Some(Call { failure: Some(failure), asked, .. }) if *asked >= due => {
            // A refusal does not undo what an earlier call that got no answer may have done.
            let was_in_doubt = kind == HookKind::Prepare
                && stored.is_some_and(|it| {
                    Preparation::of(it) != Preparation::Intended
                        || pass.snapshot.calls.get(&super::subject(disruption)).is_none()
                });
            let cause = match failure.kind {
                FailureKind::Unknown => {
                    format!("{NO_ANSWER}: {}", failure.message.trim_start_matches("no answer: "))
                }
                _ if was_in_doubt => format!("{NO_ANSWER} at first, and then {}", failure.message),
                _ => failure.message.clone(),
            };
            Reply::Given(entry.with_reason(format!("{prefix}{cause}")))
        }
        // A yes from before another grant, or its end, says nothing of how things are now.
        Some(Call { failure: None, asked, ended, .. })
            if *asked >= due.max(usage.changed()) && pass.now < ended.plus(yes_stands) =>
        {
            Reply::Given(entry.with_ok(true))
        }
        _ if kind == HookKind::Prepare && stored.is_none() => {
            Reply::AfterStoring(entry.with_reason(INTENT))
        }
        _ if pass.effects.is_busy(&subject(disruption, usage, kind)) => Reply::Awaited,
        _ => Reply::Unasked(kind),
    }
}

pub(super) fn subject(disruption: &Disruption, usage: BudgetUsage<'_>, kind: HookKind) -> Subject {
    Subject::Hook { budget: usage.name().clone(), disruption: disruption.meta.uid.clone(), kind }
}

/// The last call of this hook for the disruption, unless it is still running.
pub(super) fn last_call<'a>(
    pass: &Pass<'a>,
    disruption: &Disruption,
    usage: BudgetUsage<'_>,
    kind: HookKind,
) -> Option<&'a Call> {
    pass.snapshot.calls.get(&subject(disruption, usage, kind)).filter(|call| !call.is_running)
}

/// Plans the call, if it has its turn.
pub(super) fn call<'a>(
    pass: &mut Pass<'a>,
    disruption: &Disruption,
    usage: BudgetUsage<'a>,
    kind: HookKind,
) {
    let (subject, hook) = (subject(disruption, usage, kind), &usage.budget.terms.hook);
    let has_turn = pass.turns.is_free(usage.name(), kind)
        && !pass.effects.is_busy(&subject)
        && pass.effects.set_backoff(&subject).has_fired();
    let Some(hook) = hook.as_ref().filter(|_| has_turn) else { return };
    let mut nodes = pass.snapshot.nodes_under(disruption);
    let body = if kind == HookKind::Health {
        whole(disruption, nodes)
    } else {
        nodes.retain(|node| usage.watches(node));
        summary(disruption, &nodes)
    };
    let call = HookCall {
        kind,
        budget: usage.name().clone(),
        url: hook.url.clone(),
        ca_bundle: hook.ca_bundle.clone(),
        body,
        asked: pass.now,
    };
    pass.turns.take(usage.name(), kind);
    pass.effects.run(subject, vec![Action::Hook(call)]);
}

/// The body for v1.
fn whole(disruption: &Disruption, nodes: Vec<&str>) -> Value {
    let mut object = NodeDisruption::new("", disruption.spec.clone());
    object.metadata = disruption.metadata.clone();
    let entries = disruption.entries().iter().take(ENTRIES_SENT).cloned();
    let mut status = NodeDisruptionStatus::default()
        .with_state(NodeDisruptionState::Pending)
        .with_disrupted_nodes(nodes)
        .with_disrupted_disruption_budgets(entries);
    status.next_retry_date.clone_from(&disruption.status.next_retry_date);
    object.status = Some(status);
    json!(object)
}

/// The body for v2.
fn summary(disruption: &Disruption, nodes: &[&str]) -> Value {
    let Disruption { meta, metadata, spec, .. } = disruption;
    let date = |time: Option<&Time>| {
        time.map_or("0001-01-01T00:00:00.000Z".to_owned(), |time| format!("{:.3}", time.0))
    };
    let mut body = json!({
        "uid": meta.uid,
        "name": meta.name,
        "type": disruption.type_(),
        "nodes": nodes,
        "createdBy": metadata.labels.as_ref().and_then(|labels| labels.get(keys::CREATED_BY)),
        "creationDate": date(Some(&Time(meta.created))),
        "startDate": date(spec.start_date.as_ref()),
        "deadlineDate": date(spec.retry.as_ref().and_then(|retry| retry.deadline.as_ref())),
        "duration": spec.expected_duration().map(|duration| duration.as_secs()),
    });
    if let Value::Object(fields) = &mut body {
        fields.retain(|_, value| !value.is_null() && *value != "" && *value != 0);
    }
    body
}
