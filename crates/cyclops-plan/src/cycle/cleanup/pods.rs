//! The pods that an overlap has taken out of their ReplicaSets.

use std::collections::BTreeMap;

use super::Unsettled;
use crate::{
    Timestamp,
    cycle::{
        Pass,
        context::SHOWS_WITHIN,
        drain::overlap::{stand_in_settles, subject, write},
    },
    model::{Membership, Pod},
    task::FailureKind,
    time::TimeExt,
};

/// Pods returned at once in each namespace. Whoever owns pods can mark thousands as released.
const RETURNS_AT_ONCE: usize = 4;

/// Puts back each pod whose node is no longer being emptied, or whose ReplicaSet has been scaled to
/// zero. The ReplicaSet then drops the pod that it does not want, which no PDB prevents.
/// A withdrawn pod whose second has failed returns to its Services, whatever its drain waits for.
pub(super) fn put_back(pass: &mut Pass<'_>, unsettled: &mut Unsettled) {
    let snapshot = pass.snapshot;
    let mut under_way = BTreeMap::new();
    let is_stray = |pod: &&Pod| !pod.is_terminating() && pod.unreadable.is_none();
    for pod in snapshot.released_pods().filter(is_stray) {
        let may_return = |owner: &str| pass.is_ours(owner) && !pass.frozen.has_owner(owner);
        let Some(release) = pod.release.as_ref().filter(|it| may_return(&it.request)) else {
            continue;
        };
        let under_way: &mut usize = under_way.entry(&pod.namespace).or_default();
        if *under_way >= RETURNS_AT_ONCE {
            continue;
        }
        let node = pod.node.as_ref().and_then(|node| snapshot.nodes.get(node));
        let is_unwanted =
            snapshot.workload(&release.replica_set).is_none() && !release.is_withdrawn();
        if is_unwanted || !node.is_some_and(|node| node.marks.is_emptying()) {
            let waiting = write(pass, pod, (**release).clone(), Membership::Owned);
            // Whoever owns a pod can write these annotations, and must not be able to hold a request.
            if pass.refusal(&subject(pod), Timestamp::MIN).is_none() {
                unsettled.note(&release.request, || waiting);
            }
        } else if release.is_withdrawn() && stand_in_settles(snapshot, pod, release).is_none() {
            write(pass, pod, (**release).clone(), Membership::Released);
        }
        *under_way += usize::from(pass.effects.is_running(&subject(pod)));
    }
}

/// A release that is on its way, or has had no answer, may show on no pod yet.
pub(super) fn await_unseen(pass: &mut Pass<'_>, unsettled: &mut Unsettled) {
    for (subject, call) in pass.snapshot.calls.of_releases() {
        let is_unanswered = call.failure.as_ref().is_some_and(|it| it.kind == FailureKind::Unknown);
        if let Some(owner) = &call.marks_of
            && (call.is_busy()
                || (is_unanswered && !pass.set_timer(call.ended.plus(SHOWS_WITHIN)).has_fired()))
        {
            unsettled.note(owner, || pass.waiting_for_api(subject, "updating a pod's labels"));
        }
    }
}
