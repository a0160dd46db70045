//! Promise 10: a pod is evicted only when some other node could take it.

use std::{collections::BTreeMap, time::Duration};

use cyclops_api::atlassian::v1::WaitReason;

use super::{node::Drain, overlap};
use crate::{
    Snapshot,
    cycle::{Check, Pass, View, Waiting, context::is_granted},
    model::{Cycle, Marking, Node, Pod, ValidatedSpec},
    placement::{Likeness, Placement, Reach, Refusal, Scratchpad, Verdict, twin_of},
    task::Subject,
    time::TimeExt,
};

/// The most pods of other nodes that get the first call on the room.
const MOST_RIVALS: usize = 128;

/// A refusal takes a look at every node, so it stands for a tenth of the time that it has lasted.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(10);

/// Whether anything is going to make the pod again, and ask the scheduler for a node.
pub(crate) fn needs_node(snapshot: &Snapshot, pod: &Pod) -> bool {
    pod.must_leave()
        && pod.owner.as_ref().is_some_and(|owner| owner.kind != "Node")
        && !pod.may_be_unschedulable
        && !snapshot.moves_itself(pod)
}

/// The replacement that a node of this request can be expected to get.
pub(crate) fn twin(
    snapshot: &Snapshot,
    validated: &ValidatedSpec,
    node: &Node,
    likeness: Likeness,
) -> Node {
    let is_selected = |key: &str| validated.selector.keys().any(|selected| selected == key);
    twin_of(node, snapshot.selected_by(validated), is_selected, likeness)
}

/// The placement in which `node` is cordoned. Its pods that have no PDB all leave at once.
fn after_cordon<'r>(
    snapshot: &'r Snapshot,
    scratchpad: &'r Scratchpad,
    node: &'r Node,
) -> Placement<'r> {
    let mut placement = Placement::new(snapshot, scratchpad, Some(node));
    let is_free = |pod: &&Pod| snapshot.pdbs_of(pod).is_some_and(|pdbs| pdbs.is_empty());
    let leaving = snapshot.pods_on(&node.meta.name).filter(|pod| pod.must_leave());
    leaving.filter(is_free).for_each(|pod| placement.lift(pod));
    placement
}

/// Whether the pods would all fit on the twin, if it had no others.
pub(crate) fn fit_on_twin(
    snapshot: &Snapshot,
    scratchpad: &Scratchpad,
    (node, pods): (&Node, Vec<&Pod>),
    (twin, afterwards): (&Node, bool),
) -> bool {
    let mut placement = after_cordon(snapshot, scratchpad, node);
    placement.add_twin(twin, afterwards);
    placement.fit_all(pods, Reach::Only(&[twin])).is_ok()
}

impl<'a> Drain<'a> {
    /// The placement from which the node's pods start, with the twin of [`Self::expected_node`].
    pub(crate) fn placement<'r>(
        &self,
        view: &View<'a>,
        scratchpad: &'r Scratchpad,
        node: &'r Node,
        twin: Option<&'r Node>,
    ) -> Placement<'r>
    where
        'a: 'r,
    {
        let mut placement = after_cordon(view.snapshot, scratchpad, node);
        let afterwards = self.settings().drains_first();
        if let Some(twin) = twin {
            placement.add_twin(twin, afterwards);
        }
        if afterwards {
            self.hurried(view).into_iter().for_each(|pod| placement.hurry(pod));
        }
        placement
    }

    /// The pods that must be running again before the drain can end: those that ask for an overlap,
    /// and those past what their PDB can spare at once.
    fn hurried(&self, view: &View<'a>) -> Vec<&'a Pod> {
        if self.policy().is_some_and(|it| it.delete_pods) {
            return Vec::new();
        }
        let (mut pods, mut spared) = (self.movers(view), BTreeMap::new());
        // In place, the operator's own pod stays if it has nowhere to go.
        let own = view.settings.own_pod.as_deref().filter(|_| self.cycle.is_in_place());
        pods.retain(|pod| own != Some(&pod.meta.uid.text()));
        pods.sort_by_key(|pod| &pod.meta.name);
        pods.retain(|pod| {
            let mut pdbs = view.snapshot.pdbs_of(pod).into_iter().flatten().filter(|_| pod.ready);
            overlap::overlaps(view.snapshot, pod)
                || pdbs.any(|pdb| {
                    let spared = spared.entry(&pdb.meta.uid).or_insert(0);
                    *spared += 1;
                    *spared > pdb.allowance().max(1)
                })
        });
        pods
    }

    /// Whether a replacement in the node's own zone would take its pods, and one like `new` would not.
    pub(crate) fn needs_own_zone(&self, pass: &Pass<'a>, new: &Node) -> bool {
        let request = pass.snapshot.owner_of(self.cycle).and_then(|it| it.validated.as_ref().ok());
        let Some((validated, old)) = request.zip(self.node) else { return false };
        let fit_on_one_like = |model| {
            let twin = twin(pass.snapshot, validated, model, Likeness::Hopeful);
            fit_on_twin(pass.snapshot, &pass.scratchpad, (old, self.movers(pass)), (&twin, false))
        };
        new.zone != old.zone && fit_on_one_like(old) && !fit_on_one_like(new)
    }

    /// The node's pods that must find another. The Wait method lets protected pods end where they
    /// are, and a pod with a local volume is a matter of consent to lose that.
    pub(crate) fn movers(&self, view: &View<'a>) -> Vec<&'a Pod> {
        let pods = self.pods(view).filter(|pod| !pod.is_terminating());
        pods.filter(|pod| self.is_mover(view.snapshot, pod)).collect()
    }

    fn is_mover(&self, snapshot: &Snapshot, pod: &Pod) -> bool {
        let loses_data = !self.cycle.is_in_place() && self.has_data_of(snapshot, pod);
        !self.protects(pod) && !loses_data && needs_node(snapshot, pod)
    }

    /// Whether the node itself will take pods again. One that someone else has cordoned stays so.
    pub(crate) fn comes_back(&self) -> bool {
        self.cycle.is_in_place() && self.node.is_some_and(|it| !it.unschedulable || it.marks.cordon)
    }

    /// The movers that cannot wait for the node to come back.
    pub(crate) fn in_need_of_room(&self, view: &View<'a>) -> Vec<&'a Pod> {
        if self.comes_back() { self.hurried(view) } else { self.movers(view) }
    }

    /// The twin that stands for a replacement which has not been asked for yet.
    pub(crate) fn expected_node(&self, view: &View<'a>) -> Option<Node> {
        let settings = self.settings();
        let is_to_come = self.is_of_old_node()
            && !settings.shrink
            && !self.cycle.is_in_place()
            && (settings.drains_first() || self.cycle.surged_at().is_none())
            && !self.cycle.status.inherited;
        let request = view.snapshot.owner_of(self.cycle).filter(|_| is_to_come)?;
        Some(twin(view.snapshot, request.validated.as_ref().ok()?, self.node?, Likeness::Hopeful))
    }
}

/// The room that is left for one node's pods, in one pass.
pub(crate) struct Room<'r> {
    twin: Option<&'r Node>,
    scratchpad: &'r Scratchpad,
    /// Made once a pod needs it.
    placement: Option<Placement<'r>>,
    /// The pods of other nodes have been placed too.
    has_rivals: bool,
}

impl<'r> Room<'r> {
    pub(crate) fn new(scratchpad: &'r Scratchpad, twin: Option<&'r Node>) -> Self {
        Self { twin, scratchpad, placement: None, has_rivals: false }
    }

    /// Waits until the pod has somewhere to go, and keeps that room for it.
    pub(super) fn check_pod<'a: 'r>(
        &mut self,
        pass: &mut Pass<'a>,
        drain: &Drain<'a>,
        pod: &'a Pod,
    ) -> Check {
        let may_wait = drain.comes_back() && !overlap::overlaps(pass.snapshot, pod);
        if may_wait || !drain.is_reachable() || !drain.is_mover(pass.snapshot, pod) {
            return Ok(());
        }
        check_no_trap(pass, pod)?;
        self.check(pass, drain, Subject::Room(pod.meta.uid.text()), |placement, reach| {
            match placement.place(pod, reach) {
                Verdict::Nowhere(refusal) => Err(refusal),
                Verdict::Fits(_) | Verdict::Unknown(_) => Ok(()),
            }
        })
    }

    /// Tries the node's own replacements first. They nearly always do, whatever the cluster's size.
    fn check<'a: 'r>(
        &mut self,
        pass: &mut Pass<'a>,
        drain: &Drain<'a>,
        subject: Subject,
        attempt: impl Fn(&mut Placement<'r>, Reach<'_, 'r>) -> Result<(), Refusal<'r>>,
    ) -> Check {
        let Some(node) = drain.node.filter(|_| !drain.may_strand_pods) else { return Ok(()) };
        let own: Vec<_> = if drain.is_of_old_node() {
            pass.snapshot.replacement_nodes(drain.cycle).chain(self.twin).collect()
        } else {
            Vec::from_iter(pass.snapshot.node_of(drain.cycle.instance()))
        };
        let placement = self.placement.get_or_insert_with(|| {
            let mut placement = drain.placement(pass, self.scratchpad, node, self.twin);
            for pod in drain.pods(pass).filter(|pod| is_between_nodes(pass, pod)) {
                placement.place(pod, Reach::Only(&own));
            }
            placement
        });
        if attempt(placement, Reach::Only(&own)).is_ok() {
            return Ok(());
        }
        if pass.has_refused_pod || !set_rest(pass, drain.cycle, &subject) {
            return Err(Waiting::new(WaitReason::Unschedulable, "looking for room").briefly());
        }
        if !std::mem::replace(&mut self.has_rivals, true) {
            place_rivals(pass, drain, placement);
        }
        attempt(placement, Reach::Any(&own)).map_err(|refusal| {
            // The task does nothing. Its end starts the rest, and the next pass.
            pass.has_refused_pod = pass.run(subject, Vec::new());
            refused(pass.snapshot, drain, node, &refusal)
        })
    }
}

/// Holds a pod that tolerates the cordon while an empty Node is left of an instance that is shutting
/// down. The scheduler would favour that Node, where nothing starts.
fn check_no_trap(view: &View<'_>, pod: &Pod) -> Check {
    let ending = view.cycles.iter().filter(|it| it.is_shutting_down());
    let mut nodes = ending.filter_map(|it| view.snapshot.node_of(it.instance()));
    let trap =
        pod.constraints.tolerates_cordon().then(|| nodes.find(|it| pod.constraints.selects(it)));
    trap.flatten().map_or(Ok(()), |node| {
        let name = &node.meta.name;
        let message =
            format!("pod {pod} tolerates the cordon, so it stays until Node {name} is gone");
        Err(Waiting::new(WaitReason::Termination, message))
    })
}

/// Says whether the subject's last refusal is old enough to be looked at again.
fn set_rest(pass: &mut Pass<'_>, cycle: &Cycle, subject: &Subject) -> bool {
    let since = cycle.status.wait.as_ref().and_then(|wait| wait.since.as_ref());
    let refused = pass.snapshot.calls.ended(subject);
    let waited = since.zip(refused).map(|(since, at)| at.elapsed_since(since.0));
    let rest = (waited.unwrap_or_default() / 10).clamp(SHORTEST_REST, LONGEST_REST);
    !pass.is_busy(subject) && pass.effects.set_cooldown(subject, rest).has_fired()
}

/// Whether the pod is leaving, and its successor has yet to be made. A ReplicaSet or a Job makes one
/// as soon as a pod is terminating.
fn is_between_nodes(pass: &Pass<'_>, pod: &Pod) -> bool {
    let subject = Subject::Pod(pod.meta.uid.text());
    let is_leaving = if pod.is_terminating() {
        pod.owner.as_ref().is_some_and(|it| !matches!(&*it.kind, "ReplicaSet" | "Job"))
    } else {
        pass.is_busy(&subject)
            || pass.snapshot.calls.get(&subject).is_some_and(|call| is_granted(call, pass.now))
    };
    is_leaving && needs_node(pass.snapshot, pod)
}

/// Gives room to the pods that other drains have set moving, and to those in the scheduler's queue.
fn place_rivals<'r, 'a: 'r>(pass: &Pass<'a>, drain: &Drain<'a>, placement: &mut Placement<'r>) {
    let snapshot = pass.snapshot;
    let others = pass.cycles.iter().filter(|cycle| {
        cycle.meaning().marks == Marking::Excluded && cycle.meta.uid != drain.cycle.meta.uid
    });
    // Drains that begin together must not count on each other's nodes.
    others.clone().for_each(|cycle| placement.cordon(&cycle.spec.node_name));
    let evicted = others.flat_map(|cycle| {
        let pods = snapshot.pods_on(&cycle.spec.node_name);
        pods.filter(|pod| is_between_nodes(pass, pod)).map(move |pod| (pod, Some(*cycle)))
    });
    let queued = snapshot
        .unscheduled_pods()
        .take(MOST_RIVALS)
        .filter(|pod| pod.unschedulable.is_none() && pod.must_leave() && is_fresh(pass, pod));
    for (pod, cycle) in evicted.chain(queued.map(|pod| (pod, None))).take(MOST_RIVALS) {
        let own: Vec<_> = cycle.into_iter().flat_map(|it| snapshot.replacement_nodes(it)).collect();
        if matches!(placement.place(pod, Reach::Any(&own)), Verdict::Nowhere(_)) {
            break;
        }
    }
}

/// A pod that the scheduler has ignored for long has a gate, or another scheduler.
fn is_fresh(view: &View<'_>, pod: &Pod) -> bool {
    view.now < pod.meta.created().plus(LONGEST_REST)
}

fn refused(snapshot: &Snapshot, drain: &Drain<'_>, old: &Node, refusal: &Refusal<'_>) -> Waiting {
    let (pod, zone) = (refusal.pod, &old.zone);
    let new: Vec<_> = snapshot.replacement_nodes(drain.cycle).collect();
    let is_zone_missed = drain.is_of_old_node()
        && !drain.cycle.is_in_place()
        && new.iter().all(|new| new.zone != *zone);
    let zonal = snapshot.volumes_of(pod).find(|(claim, volume)| {
        !claim.is_ephemeral && !volume.reach.is_empty() && !new.iter().any(|it| volume.reaches(it))
    });
    match zonal.filter(|_| is_zone_missed) {
        Some((claim, _)) => Waiting::new(
            WaitReason::ZonalVolume,
            format!(
                "no other node in zone {zone} has room for pod {pod}, whose claim {claim} is \
                 there: {refusal}"
            ),
        ),
        None => Waiting::new(
            WaitReason::Unschedulable,
            format!("no other node can take pod {pod}: {refusal}"),
        ),
    }
}

/// Waits until all of the node's pods have somewhere to go. It is asked before the cordon.
pub(crate) fn check_node<'a>(pass: &mut Pass<'a>, drain: &Drain<'a>) -> Check {
    if drain.policy().is_some_and(|it| it.skip || it.skip_after.is_some()) {
        return Ok(());
    }
    // An operator may answer the cordon by moving its data. Kubernetes's own controllers do not.
    let is_stuck = |pod: &Pod| {
        pod.must_leave()
            && pod.owner.as_ref().is_some_and(|owner| !owner.is_custom)
            && drain.has_data_of(pass.snapshot, pod)
    };
    if drain.is_reachable() && drain.pods(pass).any(is_stuck) {
        drain.check_data(pass)?;
    }
    let mut movers = drain.in_need_of_room(pass);
    // A dead node's pods lose nothing by leaving, but its replacement should be beside their volumes.
    movers.retain(|pod| drain.is_reachable() || !pod.claims.is_empty());
    if movers.is_empty() {
        return Ok(());
    }
    let (scratchpad, twin) = (pass.scratchpad.clone(), drain.expected_node(pass));
    let subject = Subject::Room(drain.cycle.meta.uid.clone());
    let outcome =
        Room::new(&scratchpad, twin.as_ref()).check(pass, drain, subject, |placement, reach| {
            placement.fit_all(movers.clone(), reach)
        });
    outcome.or_else(|waiting| {
        let matters = waiting.is_brief || waiting.reason == WaitReason::ZonalVolume;
        if drain.is_reachable() || matters { Err(waiting) } else { Ok(()) }
    })
}

/// Waits until this node and others that are being drained in place have room for all their pods
/// without each other. Else each drain might spend a PDB that the other needs, and neither would end.
pub(crate) fn check_together<'a>(
    pass: &mut Pass<'a>,
    drain: &Drain<'a>,
    others: &[&'a Cycle],
) -> Check {
    let (snapshot, scratchpad) = (pass.snapshot, pass.scratchpad.clone());
    let hosts = || others.iter().map(|it| &*it.spec.node_name);
    let theirs = hosts().flat_map(|host| snapshot.pods_on(host));
    let mut pods = drain.movers(pass);
    pods.extend(theirs.filter(|pod| !pod.is_terminating() && needs_node(snapshot, pod)));
    // With no PDB and no overlap, no drain waits for any pod.
    let is_guarded = |pod: &&Pod| {
        overlap::overlaps(snapshot, pod) || snapshot.pdbs_of(pod).is_none_or(|it| !it.is_empty())
    };
    if !pods.iter().any(is_guarded) {
        return Ok(());
    }
    let subject = Subject::Room(drain.cycle.meta.uid.clone());
    Room::new(&scratchpad, None).check(pass, drain, subject, |placement, reach| {
        hosts().for_each(|host| placement.cordon(host));
        placement.fit_all(pods.clone(), reach)
    })
}
