//! Whether the cluster can do without one more node. Nothing stands in for one that is maintained.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::{CycleSettings, WaitReason};

use super::templates;
use crate::{
    cycle::{Check, Drain, Pass, View, Waiting, drain::room},
    model::{Course, Cycle, Node, Slot, State, ValidatedSpec},
    task::Subject,
    text,
};

/// The other cycles that have taken their nodes. With `or_are_about_to`, also those whose records are
/// being written.
fn others<'p, 'a>(
    pass: &'p Pass<'a>,
    own: &'p Cycle,
    or_are_about_to: bool,
) -> impl Iterator<Item = &'a Cycle> + use<'p, 'a> {
    pass.cycles.iter().copied().filter(move |other| {
        let is_being_written = || pass.is_busy(&Subject::Cycle(other.meta.name.clone()));
        other.meta.uid != own.meta.uid
            && (other.state() != State::New || (or_are_about_to && is_being_written()))
    })
}

/// Asks once of what is stored, and then once of what may be: that wait is over in a moment.
fn twice(check: impl Fn(bool) -> Check) -> Check {
    check(false)?;
    check(true).map_err(Waiting::briefly)
}

/// Keeps a node out of two requests. Those for cloud groups take turns by their groups, but a label
/// may bring a node into a request in place at any time.
pub(crate) fn check_unshared(pass: &Pass<'_>, cycle: &Cycle) -> Check {
    twice(|or_are_about_to| {
        let rival = others(pass, cycle, or_are_about_to).find(|other| {
            other.spec.node_name == cycle.spec.node_name
                && (other.is_in_place() || cycle.is_in_place())
        });
        rival.map_or(Ok(()), |other| {
            let message = format!("request {} is working on the node", other.request);
            Err(Waiting::new(WaitReason::OtherRequest, message))
        })
    })
}

/// Waits until the node may be taken down.
pub(crate) fn check(
    pass: &Pass<'_>,
    cycle: &Cycle,
    validated: &ValidatedSpec,
    node: &Node,
) -> Check {
    if !node.ready && !cycle.in_place().is_some_and(|it| templates::are_all_errands(pass, it)) {
        let message = "the node is not Ready, so no Job can run on it. Mend it, or skip it";
        return Err(Waiting::new(WaitReason::NodeDown, message));
    }
    twice(|or_are_about_to| {
        let taken = others(pass, cycle, or_are_about_to).filter(|it| !it.has_freed(Slot::Drain));
        let taken: Vec<_> = taken.collect();
        check_control_plane(pass, &taken, node)?;
        check_renewals(&taken)?;
        // A node that is down already takes nothing away.
        if node.ready { check_count(pass, (cycle, &taken), validated) } else { Ok(()) }
    })
}

/// Waits for room that other nodes in maintenance take away. They come back, so it has no limit.
pub(crate) fn check_room<'a>(pass: &mut Pass<'a>, cycle: &Cycle, drain: &Drain<'a>) -> Check {
    let is_due_back = |it: &&Cycle| {
        it.is_in_place() && !it.is_undoing() && !it.is_halted() && it.emptied_at().is_none()
    };
    let away: Vec<_> = others(pass, cycle, true).filter(is_due_back).collect();
    if away.is_empty() {
        return Ok(());
    }
    let is_draining =
        |it: &&Cycle| it.state() == State::New || it.meaning().course == Course::Reversible;
    let draining: Vec<_> = away.iter().copied().filter(is_draining).collect();
    let outcome = if draining.is_empty() {
        room::check_node(pass, drain)
    } else {
        room::check_together(pass, drain, &draining)
    };
    outcome.map_err(|waiting| {
        let nodes = text::some_of(away.iter().map(|it| &it.spec.node_name), ", ");
        let message = format!("it waits for {nodes}, without which {}", waiting.message);
        Waiting { reason: WaitReason::Concurrency, message, ..waiting }
    })
}

/// A cordoned node that must ask anew comes first. One that took the grant from it might have to wait
/// for its pods.
fn check_renewals(taken: &[&Cycle]) -> Check {
    let asks_anew = |cycle: &&&Cycle| {
        let wait = cycle.status.wait.as_ref();
        cycle.is_being_maintained() && wait.is_some_and(|it| it.reason == WaitReason::Grant)
    };
    taken.iter().find(asks_anew).map_or(Ok(()), |other| {
        let message = format!("{} is cordoned, and gets its grant first", other.spec.node_name);
        Err(Waiting::new(WaitReason::Concurrency, message))
    })
}

/// The control plane's quorum does not care which request has taken a member.
fn check_control_plane(view: &View<'_>, taken: &[&Cycle], node: &Node) -> Check {
    let mut busy = taken.iter().filter_map(|cycle| view.snapshot.nodes.get(&cycle.spec.node_name));
    match busy.find(|other| node.is_control_plane() && other.is_control_plane()) {
        Some(other) => Err(one_at_a_time(WaitReason::Concurrency, other, "has yet to be back")),
        None => check_quorum(view, node),
    }
}

/// Keeps a control-plane node up while another is down. A drain takes long, so each Job asks again.
pub(crate) fn check_quorum(view: &View<'_>, node: &Node) -> Check {
    if !node.ready || !node.is_control_plane() {
        return Ok(());
    }
    let down = view.snapshot.nodes.iter().find(|it| !it.ready && it.is_control_plane());
    down.map_or(Ok(()), |other| Err(one_at_a_time(WaitReason::NodeDown, other, "is not Ready")))
}

fn one_at_a_time(reason: WaitReason, other: &Node, state: &str) -> Waiting {
    let name = &other.meta.name;
    Waiting::new(reason, format!("control-plane nodes go one at a time, and {name} {state}"))
}

/// Counts the selected nodes that are down, beside those that any request has taken.
fn check_count(
    pass: &Pass<'_>,
    (own, taken): (&Cycle, &[&Cycle]),
    validated: &ValidatedSpec,
) -> Check {
    let (snapshot, request) = (pass.snapshot, pass.snapshot.owner_of(own));
    let is_selected =
        |name| snapshot.nodes.get(name).is_some_and(|it| it.labels.satisfy(&validated.selector));
    let taken = taken.iter().filter(|it| it.owner == own.owner || is_selected(&it.spec.node_name));
    let taken: BTreeSet<_> = taken.map(|it| &*it.spec.node_name).collect();
    let down = snapshot.selected_by(validated).filter(|it| !it.ready).map(|it| &*it.meta.name);
    let down: Vec<_> =
        down.filter(|it| !taken.contains(it) && request.is_none_or(|own| !own.skips(it))).collect();
    let limit = CycleSettings::drain_limit(&validated.spec.cycle_settings).map_or(1, usize::from);
    if taken.len() + down.len() < limit {
        return Ok(());
    }
    Err(if taken.len() >= limit {
        let message = format!("as many nodes are in maintenance as the request allows: {limit}");
        Waiting::new(WaitReason::Concurrency, message)
    } else {
        let down = text::some_of(down, ", ");
        let message = format!(
            "the request allows {limit} down at once, and these nodes are not Ready: {down}. Mend \
             them, or skip them"
        );
        Waiting::new(WaitReason::NodeDown, message)
    })
}
