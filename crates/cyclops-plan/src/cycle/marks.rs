//! The marks on nodes follow from the recorded steps, and from nothing else. So one rule puts them
//! on, takes them off, and collects those whose owner is gone.

use std::{collections::BTreeMap, ptr};

use cyclops_api::atlassian::v1::{Replacement, Step, WaitReason};
use rustc_hash::FxHashSet;

use super::{
    pass::{Pass, Waiting},
    request::{Progress, on_trial},
};
use crate::{
    Timestamp,
    record::{Cycle, Marks, Name, Node, Request},
    task::{ClusterCall, Subject},
};

/// Thousands of targets are tainted in the background, so that the nodes in flight never wait.
const TAINTS_AT_ONCE: usize = 4;

/// By request name: why its marks and disruptions are not yet as they should be.
#[derive(Default)]
pub(super) struct Unsettled(BTreeMap<String, Waiting>);

impl Unsettled {
    pub(super) fn take(&mut self, request: &str) -> Option<Waiting> {
        self.0.remove(request)
    }

    pub(super) fn note(&mut self, owner: &str, waiting: impl FnOnce() -> Waiting) {
        let request = owner.rsplit('/').next().unwrap_or(owner);
        if self.0.get(request).is_none_or(|known| known.is_brief) {
            self.0.insert(request.to_owned(), waiting());
        }
    }
}

/// By node name.
type Wanted<'a> = BTreeMap<&'a str, (&'a Node, Marks)>;

pub(super) fn plan<'a>(pass: &mut Pass<'a>, running: &[Progress<'a>]) -> Unsettled {
    let (mut wanted, mut unsettled) = (Wanted::new(), Unsettled::default());
    let Taints { outgoing, unmarked } = want_taints(pass, running, &mut wanted);
    want_shields_of_canaries(pass, running, &mut wanted);
    want_marks_of_cycles(pass, &mut wanted);
    for node in pass.seen.marked_nodes().filter(|node| !outgoing.contains(&ptr::from_ref(*node))) {
        if !is_foreign(pass, node) && !wanted.contains_key(&*node.meta.name) {
            wanted.insert(&node.meta.name, (node, left_on_unowned(pass, node, &mut unsettled)));
        }
    }

    // A mark that is on its way shows on no node yet.
    let mut under_way = 0;
    for (subject, call) in pass.seen.calls.open().filter(|(_, call)| call.is_busy()) {
        if let (Subject::Node(node), Some(owner)) = (subject, &call.marks_of) {
            unsettled.note(owner, || updating(pass, node));
            under_way += 1;
        }
    }
    for (node, wanted) in wanted.values() {
        if !is_only_steering(&node.marks) || !is_only_steering(wanted) {
            bring_about(pass, node, wanted.clone(), &mut unsettled);
        } else if under_way < TAINTS_AT_ONCE {
            under_way += usize::from(bring_about(pass, node, wanted.clone(), &mut unsettled));
        } else if let Some(owner) = node.marks.owner.as_ref().filter(|_| node.marks != *wanted) {
            unsettled.note(owner, || updating(pass, &node.meta.name));
        }
    }
    for (request, marks, nodes) in unmarked {
        for node in nodes.into_iter().filter(|node| !wanted.contains_key(&*node.meta.name)) {
            if under_way >= TAINTS_AT_ONCE {
                break;
            }
            if is_member(pass, request, node) {
                under_way += usize::from(bring_about(pass, node, marks.clone(), &mut unsettled));
            }
        }
    }
    unsettled
}

/// A node of another cloud may come into the selector after the request has been admitted.
fn is_member(pass: &Pass<'_>, request: &Request, node: &Node) -> bool {
    let mut reads =
        request.groups.iter().filter_map(|name| pass.seen.cloud.group(name)?.read.as_ref());
    reads.any(|read| read.value.members.contains_key(&*node.provider_id))
}

pub(super) fn owner_named(pass: &Pass<'_>, request: &str) -> Name {
    format!("{}/{request}", pass.settings.namespace).into()
}

/// Another operator may serve another namespace.
pub(super) fn is_ours(pass: &Pass<'_>, owner: &str) -> bool {
    owner.strip_prefix(&pass.settings.namespace).is_some_and(|rest| rest.starts_with('/'))
}

fn is_foreign(pass: &Pass<'_>, node: &Node) -> bool {
    node.marks.owner.as_ref().is_some_and(|owner| !is_ours(pass, owner))
}

#[derive(Default)]
struct Taints<'a> {
    /// Every node that should have the taint.
    outgoing: FxHashSet<*const Node>,
    /// Those that have no mark yet, with what they are to get. There may be thousands, and a pass
    /// gets to only a few.
    unmarked: Vec<(&'a Request, Marks, Vec<&'a Node>)>,
}

fn want_taints<'a>(
    pass: &Pass<'a>,
    running: &[Progress<'a>],
    wanted: &mut Wanted<'a>,
) -> Taints<'a> {
    let mut taints = Taints::default();
    for progress in running {
        let request = &progress.request.meta.name;
        let may_be_ending = pass.is_busy(&Subject::Request(request.clone()));
        let steered =
            Marks { owner: Some(owner_named(pass, request)), steer: true, ..Marks::default() };
        let mut unmarked = Vec::new();
        taints.outgoing.reserve(progress.remaining.len());
        // The note of its group on an orphan may be all that says where its instance belongs.
        for node in
            progress.outgoing(pass).filter(|node| !is_foreign(pass, node) && !node.is_orphan())
        {
            taints.outgoing.insert(ptr::from_ref(node));
            if may_be_ending || node.marks == steered {
                continue;
            }
            if node.marks == Marks::default() {
                unmarked.push(node);
            } else {
                let marks = Marks { group: node.marks.group.clone(), ..steered.clone() };
                wanted.insert(&node.meta.name, (node, marks));
            }
        }
        taints.unmarked.push((progress.request, steered, unmarked));
    }
    taints
}

fn want_shields_of_canaries<'a>(
    pass: &Pass<'a>,
    running: &[Progress<'a>],
    wanted: &mut Wanted<'a>,
) {
    for cycle in running.iter().flat_map(on_trial).filter(|cycle| wants_shields(pass, cycle)) {
        let marks = Marks {
            owner: Some(owner_named(pass, &cycle.request)),
            shield: true,
            ..Marks::default()
        };
        let nodes =
            cycle.status.replacements.iter().filter_map(|new| pass.seen.node_of(&new.provider_id));
        wanted.extend(nodes.map(|node| (&*node.meta.name, (node, marks.clone()))));
    }
}

fn want_marks_of_cycles<'a>(pass: &Pass<'a>, wanted: &mut Wanted<'a>) {
    // Oldest first, so a request that has taken over a stranded instance has the last word.
    for cycle in &pass.cycles {
        let replacements = cycle.status.replacements.iter();
        let instances =
            replacements.map(|new| (new.provider_id.as_str(), on_replacement(pass, cycle, new)));
        for (instance, marks) in instances.chain([(cycle.instance(), on_old_node(pass, cycle))]) {
            if let Some(node) = pass.seen.node_of(instance).filter(|_| marks != Marks::default()) {
                let owner = Some(owner_named(pass, &cycle.request));
                wanted.insert(&node.meta.name, (node, Marks { owner, ..marks }));
            }
        }
    }
}

fn is_only_steering(marks: &Marks) -> bool {
    let Marks { group, leaving, cordon, exclusion, shield, .. } = marks;
    group.is_none() && !(*leaving || *cordon || *exclusion || *shield)
}

/// Returns whether it has planned a call.
fn bring_about(pass: &mut Pass<'_>, node: &Node, wanted: Marks, unsettled: &mut Unsettled) -> bool {
    let mut owners = node.marks.owner.iter().chain(&wanted.owner);
    if node.meta.unreadable.is_some() || owners.any(|owner| pass.frozen.has_owner(owner)) {
        return false;
    }
    // A policy may forbid taints. That must not keep the other marks off.
    let subject = Subject::Node(node.meta.name.clone());
    let was_refused = pass.refusal(&subject, Timestamp::MIN).is_some();
    let to = Marks {
        steer: wanted.steer && (node.marks.steer || !was_refused),
        cordon: wanted.cordon && (node.marks.cordon || !node.unschedulable),
        shield: wanted.shield && (node.marks.shield || !node.scale_down_disabled),
        exclusion: wanted.exclusion && (node.marks.exclusion || !node.is_excluded),
        ..wanted
    };
    let was_undone = (to.cordon && !node.unschedulable)
        || (to.exclusion && !node.is_excluded)
        || (to.shield && !node.scale_down_disabled);
    if to == node.marks && !was_undone {
        return false;
    }
    for owner in [&node.marks.owner, &to.owner].into_iter().flatten() {
        unsettled.note(owner, || updating(pass, &node.meta.name));
    }
    let mark = ClusterCall::Mark {
        node: node.meta.clone(),
        from: node.marks.clone(),
        to,
        taints: node.stored_taints.clone(),
    };
    pass.run(subject, vec![mark.into()])
}

fn updating(pass: &Pass<'_>, node: &Name) -> Waiting {
    let doing = format!("updating our marks on {node}");
    pass.waiting_for(&Subject::Node(node.clone()), WaitReason::ApiServer, doing)
}

/// If the record is lost while the instance is outside its group, the node's mark is all that says
/// where it belongs. That one stays, for a later request to find.
fn left_on_unowned(pass: &mut Pass<'_>, node: &Node, unsettled: &mut Unsettled) -> Marks {
    let has_record = || pass.seen.cycles.iter().any(|cycle| *cycle.instance() == *node.provider_id);
    let Marks { owner: Some(owner), group: Some(name), .. } = &node.marks else {
        return Marks::default();
    };
    if !node.ready || has_record() {
        return Marks::default();
    }
    pass.reader = owner.rsplit('/').next().unwrap_or_default().into();
    let kept = Marks { group: Some(name.clone()), ..Marks::default() };
    match pass.group(name) {
        Ok(group) if group.members.contains_key(&*node.provider_id) => Marks::default(),
        Ok(_) => kept,
        Err(waiting) => {
            let message = format!("before unmarking {}, {}", node.meta.name, waiting.message);
            unsettled.note(owner, || Waiting { message, ..waiting });
            Marks { owner: Some(owner.clone()), ..kept }
        }
    }
}

fn on_old_node(pass: &Pass<'_>, cycle: &Cycle) -> Marks {
    let Some(step) = &cycle.status.step else { return Marks::default() };
    let exclusion = matches!(step, Step::Draining | Step::Terminating);
    let has_waited = cycle.began(&Step::Waiting).is_some()
        && matches!(step, Step::Waiting | Step::Surging | Step::Proving | Step::Queued);
    // A drain that the Go manager began stays closed while its replacement is proven again.
    let is_resumed = cycle.status.inherited
        && cycle.awaits_cordon()
        && pass.seen.node_of(cycle.instance()).is_some_and(|node| node.marks.cordon);
    let leaving = exclusion || has_waited || is_resumed || *step == Step::Cordoning;
    let may_be_outside =
        !matches!(step, Step::Replacing | Step::Recovering) && !cycle.has_only_grown_group();
    let group = Some(cycle.group().to_owned()).filter(|group| may_be_outside && !group.is_empty());
    let order = pass.seen.owner_of(cycle).and_then(|request| request.order.as_ref().ok());
    let steer = may_be_outside
        && !cycle.is_undoing()
        && order.is_some_and(|order| !order.spec.cycle_settings.disable_steering);
    let gate = super::node::gate(cycle).map(|(gate, _)| gate.into());
    Marks { group, leaving, cordon: leaving, exclusion, steer, gate, ..Marks::default() }
}

/// Whether the replacement is surplus, and between the start of its drain and its termination.
pub(super) fn is_leaving(cycle: &Cycle, replacement: &Replacement) -> bool {
    let is_next =
        cycle.is_at(&Step::DrainingSurplus) && super::node::claimed(cycle) == Some(replacement);
    // One that had left its group when the old node died serves on, while the rollback is stranded.
    let is_kept = cycle.is_at(&Step::Stranded)
        && cycle.status.ledger.as_ref().is_some_and(|ledger| ledger.surplus_kept);
    is_next || (replacement.withdrawn && !is_kept) || replacement.drained
}

fn on_replacement(pass: &Pass<'_>, cycle: &Cycle, replacement: &Replacement) -> Marks {
    let leaving = is_leaving(cycle, replacement);
    let shield = !cycle.is_undoing() && wants_shields(pass, cycle);
    Marks { leaving, cordon: leaving, exclusion: leaving, shield, ..Marks::default() }
}

fn wants_shields(pass: &Pass<'_>, cycle: &Cycle) -> bool {
    let scope = pass.seen.owner_of(cycle).and_then(|request| request.status.scope.as_ref());
    let mut node_groups = pass.seen.node_groups.iter();
    !node_groups.any(|group| {
        !group.wants_shields && scope.is_some_and(|scope| scope.groups == group.groups)
    })
}
