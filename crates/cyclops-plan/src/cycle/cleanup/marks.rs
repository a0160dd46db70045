//! The marks on nodes.

use std::{collections::BTreeMap, ptr};

use cyclops_api::atlassian::v1::Replacement;
use rustc_hash::FxHashSet;

use super::Unsettled;
use crate::{
    Timestamp,
    cycle::{Pass, Waiting, drain::policy},
    model::{Cycle, Marking, Marks, Name, Node, Request},
    task::{ClusterCall, Subject},
};

/// Thousands of targets are tainted in the background, so that the nodes in flight never wait.
const TAINTS_AT_ONCE: usize = 4;

/// The marks that a running request wants, beside those of its nodes' states.
pub(crate) struct WantedMarks<'a> {
    pub(crate) request: &'a Request,
    /// The targets that pods should keep away from.
    pub(crate) outgoing: Vec<&'a Node>,
    /// The targets whose turn is still to come, if conditions are published.
    pub(crate) planned: Vec<&'a Node>,
    /// The finished nodes whose replacements are canaries, and so must not be scaled away.
    pub(crate) on_trial: Vec<&'a Cycle>,
}

/// The marks that each node should have, by node name.
type Wanted<'a> = BTreeMap<&'a str, (&'a Node, Marks)>;

pub(super) fn plan<'a>(pass: &mut Pass<'a>, all: &[WantedMarks<'a>], unsettled: &mut Unsettled) {
    let mut wanted = Wanted::new();
    let Taints { outgoing, unmarked } = want_taints(pass, all, &mut wanted);
    want_canary_shields(pass, all, &mut wanted);
    want_marks_of_cycles(pass, &mut wanted);
    for node in
        pass.snapshot.marked_nodes().filter(|node| !outgoing.contains(&ptr::from_ref(*node)))
    {
        if !is_foreign(pass, node) && !wanted.contains_key(&*node.meta.name) {
            wanted.insert(&node.meta.name, (node, left_on_unowned(pass, node, unsettled)));
        }
    }

    // A mark that is on its way shows on no node yet.
    let mut under_way = 0;
    for (subject, call) in pass.snapshot.calls.open().filter(|(_, call)| call.is_busy()) {
        if let (Subject::Node(node), Some(owner)) = (subject, &call.marks_of) {
            unsettled.note(owner, || updating(pass, node));
            under_way += 1;
        }
    }
    for (node, wanted) in wanted.values() {
        if !node.marks.is_only_steering() || !wanted.is_only_steering() {
            apply(pass, node, wanted.clone(), unsettled);
        } else if under_way < TAINTS_AT_ONCE {
            under_way += usize::from(apply(pass, node, wanted.clone(), unsettled));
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
                under_way += usize::from(apply(pass, node, marks.clone(), unsettled));
            }
        }
    }
}

/// A node of another cloud may come into the selector after the request has been admitted.
fn is_member(pass: &Pass<'_>, request: &Request, node: &Node) -> bool {
    let mut reads = request.groups.iter().filter_map(|name| pass.snapshot.cloud.last_read(name));
    request.is_in_place() || reads.any(|group| group.members.contains_key(&*node.provider_id))
}

fn is_foreign(pass: &Pass<'_>, node: &Node) -> bool {
    node.marks.owner.as_ref().is_some_and(|owner| !pass.is_ours(owner))
}

#[derive(Default)]
struct Taints<'a> {
    /// Every node that should have the taint.
    outgoing: FxHashSet<*const Node>,
    /// The nodes that have no mark yet, with what they are to get. There may be thousands, and a pass
    /// gets to only a few.
    unmarked: Vec<(&'a Request, Marks, Vec<&'a Node>)>,
}

fn want_taints<'a>(
    pass: &Pass<'a>,
    all: &[WantedMarks<'a>],
    wanted: &mut Wanted<'a>,
) -> Taints<'a> {
    let mut taints = Taints::default();
    for wishes in all {
        let request = &wishes.request.meta.name;
        let may_be_ending = pass.is_busy(&Subject::Request(request.clone()));
        let steered =
            Marks { owner: Some(pass.owner_named(request)), steer: true, ..Marks::default() };
        let mut unmarked = Vec::new();
        taints.outgoing.reserve(wishes.outgoing.len());
        // The note of its group on an orphan may be all that says where its instance belongs.
        for &node in wishes.outgoing.iter().filter(|it| !is_foreign(pass, it) && !it.is_orphan()) {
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
        taints.unmarked.push((wishes.request, steered, unmarked));
    }
    taints
}

fn want_canary_shields<'a>(pass: &Pass<'a>, all: &[WantedMarks<'a>], wanted: &mut Wanted<'a>) {
    for cycle in all
        .iter()
        .flat_map(|it| &it.on_trial)
        .filter(|it| it.is_karpenters() || wants_shields(pass, it))
    {
        let owner = Some(pass.owner_named(&cycle.request));
        let marks = Marks { owner, ..shielded(cycle, true) };
        let nodes = pass.snapshot.replacement_nodes(cycle);
        wanted.extend(nodes.map(|node| (&*node.meta.name, (node, marks.clone()))));
    }
}

fn want_marks_of_cycles<'a>(pass: &Pass<'a>, wanted: &mut Wanted<'a>) {
    // Oldest first, so a request that has taken over a stranded instance has the last word.
    for cycle in &pass.cycles {
        let replacements = cycle.status.replacements.iter();
        let new = replacements
            .map(|new| (pass.snapshot.node_of(&new.provider_id), on_replacement(pass, cycle, new)));
        for (node, marks) in new.chain([(pass.snapshot.node_for(cycle), on_old_node(pass, cycle))])
        {
            if let Some(node) = node.filter(|_| marks != Marks::default()) {
                let owner = Some(pass.owner_named(&cycle.request));
                wanted.insert(&node.meta.name, (node, Marks { owner, ..marks }));
            }
        }
    }
}

/// Returns whether it has planned a call.
fn apply(pass: &mut Pass<'_>, node: &Node, wanted: Marks, unsettled: &mut Unsettled) -> bool {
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
        karpenter_shield: wanted.karpenter_shield && !node.is_undisruptable(),
        exclusion: wanted.exclusion && (node.marks.exclusion || !node.is_excluded),
        ..wanted
    };
    let was_undone = (to.cordon && !node.unschedulable)
        || (to.exclusion && !node.is_excluded)
        || (to.shield && !node.scale_down_disabled)
        || (to.karpenter_shield && !node.do_not_disrupt);
    if to == node.marks && !was_undone {
        return false;
    }
    for owner in [&node.marks.owner, &to.owner].into_iter().flatten() {
        unsettled.note(owner, || updating(pass, &node.meta.name));
    }
    let (from, taints) = (node.marks.clone(), node.stored_taints.clone());
    let mark = ClusterCall::Mark { node: node.meta.clone(), from, to, taints };
    pass.run(subject, vec![mark.into()])
}

fn updating(pass: &Pass<'_>, node: &Name) -> Waiting {
    let doing = format!("updating our marks on {node}");
    pass.waiting_for_api(&Subject::Node(node.clone()), doing)
}

/// If the record is lost while the instance is outside its group, the node's mark is all that says
/// where it belongs. That one stays, for a later request to find.
fn left_on_unowned(pass: &mut Pass<'_>, node: &Node, unsettled: &mut Unsettled) -> Marks {
    if may_be_unrecorded_replacement(pass, node) {
        return node.marks.clone();
    }
    let has_record =
        || pass.snapshot.cycles.iter().any(|cycle| *cycle.instance() == *node.provider_id);
    let Marks { owner: Some(owner), group: Some(name), .. } = &node.marks else {
        return Marks::default();
    };
    if !node.ready || has_record() {
        return Marks::default();
    }
    pass.view.reader = owner.rsplit('/').next().unwrap_or_default().into();
    let kept = Marks { group: Some(name.clone()), ..Marks::default() };
    match pass.read_group(name) {
        Ok(group) if group.members.contains_key(&*node.provider_id) => Marks::default(),
        Ok(_) => kept,
        Err(waiting) => {
            let message = format!("before unmarking {}, {}", node.meta.name, waiting.message);
            unsettled.note(owner, || Waiting { message, ..waiting });
            Marks { owner: Some(owner.clone()), ..kept }
        }
    }
}

/// A Node gets our shield from its NodeClaim, and may join before its instance has been recorded.
fn may_be_unrecorded_replacement(pass: &Pass<'_>, node: &Node) -> bool {
    let is_waiting = |cycle: &&Cycle| {
        cycle.status.launch.is_some()
            && cycle.replacement().is_none()
            && cycle.meta.created <= node.meta.created
            && node.marks.owner == Some(pass.owner_named(&cycle.request))
    };
    let is_recorded =
        |it: &Cycle| it.replacements().any(|new| *new.provider_id == *node.provider_id);
    node.marks.karpenter_shield
        && pass.cycles.iter().any(is_waiting)
        && !pass.snapshot.cycles.iter().any(is_recorded)
}

fn on_old_node(pass: &Pass<'_>, cycle: &Cycle) -> Marks {
    let (is_cordoned, exclusion) = match cycle.meaning().marks {
        Marking::None => return Marks::default(),
        Marking::Group => (false, false),
        Marking::IfWaited => (cycle.has_waited(), false),
        Marking::PreDrain => (true, false),
        Marking::Excluded | Marking::PostDrain => (true, true),
    };
    // A drain that the Go manager began stays closed while its replacement is proven again.
    let is_resumed = cycle.status.inherited
        && cycle.awaits_cordon()
        && pass.snapshot.node_of(cycle.instance()).is_some_and(|node| node.marks.cordon);
    let (leaving, may_be_outside) = (is_cordoned || is_resumed, !cycle.has_only_grown_group());
    let group = Some(cycle.group().to_owned())
        .filter(|group| may_be_outside && !group.is_empty() && !cycle.is_karpenters());
    let settings = pass.snapshot.owner_of(cycle).and_then(Request::settings);
    let steer =
        may_be_outside && !cycle.is_undoing() && settings.is_some_and(|it| !it.disable_steering);
    let gate = policy::gate(cycle).map(|(gate, _)| gate.into());
    let marks =
        Marks { group, leaving, cordon: leaving, exclusion, steer, gate, ..Marks::default() };
    if !cycle.is_in_place() {
        return Marks { karpenter_shield: cycle.is_karpenters(), ..marks };
    }
    // An autoscaler would take the empty node for one that is not needed.
    let shield = leaving && wants_shields(pass, cycle);
    let karpenter_shield =
        leaving && pass.snapshot.node_for(cycle).is_some_and(Node::is_karpenters);
    Marks { leaving: false, maintenance: leaving, shield, karpenter_shield, ..marks }
}

fn on_replacement(pass: &Pass<'_>, cycle: &Cycle, replacement: &Replacement) -> Marks {
    let leaving = cycle.gives_up(replacement);
    let is_shielded = cycle.is_karpenters() || (!cycle.is_undoing() && wants_shields(pass, cycle));
    // A shield does not keep Karpenter from consolidating other nodes onto this one. The taint does.
    let steers = !cycle.spec.cycle_settings.disable_steering;
    let steer = steers && cycle.is_karpenters() && cycle.awaits_cordon();
    Marks { leaving, cordon: leaving, exclusion: leaving, steer, ..shielded(cycle, is_shielded) }
}

/// The shield against whichever autoscaler has the cycle's group.
fn shielded(cycle: &Cycle, is_on: bool) -> Marks {
    let (shield, karpenter_shield) =
        (is_on && !cycle.is_karpenters(), is_on && cycle.is_karpenters());
    Marks { shield, karpenter_shield, ..Marks::default() }
}

fn wants_shields(pass: &Pass<'_>, cycle: &Cycle) -> bool {
    let request = pass.snapshot.owner_of(cycle);
    let mut unshielded = pass.snapshot.node_groups.iter().filter(|group| !group.wants_shields);
    !unshielded.any(|group| {
        request.is_some_and(|it| it.is_for(&group.groups, group.selector.as_ref().ok()))
    })
}
