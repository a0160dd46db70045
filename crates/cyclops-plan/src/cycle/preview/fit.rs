//! Whether each node's pods would have somewhere to go, once it had a replacement like itself.

use std::{collections::BTreeSet, sync::Arc};

use super::surroundings::Surroundings;
use crate::{
    Snapshot,
    cycle::{
        Drain, Pass, Targets,
        drain::room,
        finding::{Finding, Hazard},
    },
    model::{Constraints, Node, Pod},
    placement::{Likeness, Placement, Reach, Refusal, Rule, Verdict},
};

pub(super) struct Fitter<'a> {
    pub(super) targets: Targets<'a>,
    pub(super) surroundings: &'a Surroundings,
    /// The owners that have been found to have no room. Each refusal takes a look at every node.
    refused: BTreeSet<&'a str>,
    /// In place: the owners that have been found to have a pod that waits for its node.
    waiting: BTreeSet<&'a str>,
    /// The constraints that have been compared with the nodes that stay.
    compared: BTreeSet<*const Constraints>,
}

impl<'a> Fitter<'a> {
    pub(super) fn new(targets: Targets<'a>, surroundings: &'a Surroundings) -> Self {
        Self {
            targets,
            surroundings,
            refused: BTreeSet::new(),
            waiting: BTreeSet::new(),
            compared: BTreeSet::new(),
        }
    }

    pub(super) fn of_node(&mut self, pass: &Pass<'a>, drain: &Drain<'a>) -> Vec<Finding> {
        let is_skipped = drain.policy().is_some_and(|it| it.skip || it.skip_after.is_some());
        let Some(node) = drain.node.filter(|node| node.ready && !is_skipped) else {
            return Vec::new();
        };
        let (twin, mut findings) = (drain.expected_node(pass), Vec::new());
        let placement = drain.placement(pass, &pass.scratchpad, node, twin.as_ref());
        let (own, mut movers) = (Vec::from_iter(&twin), drain.in_need_of_room(pass));
        let owner = |pod: &'a Pod| pod.owner.as_ref().map_or("", |owner| &*owner.uid);
        loop {
            movers.retain(|pod| !self.refused.contains(owner(pod)));
            let Err(refusal) = placement.fit_all(movers.clone(), Reach::Any(&own)) else { break };
            findings.push(self.of_refusal(drain, &refusal));
            let is_refused = |pod: &&&Pod| pod.meta.uid == refusal.pod.meta.uid;
            self.refused.extend(movers.iter().find(is_refused).map(|pod| owner(pod)));
        }
        if drain.comes_back() {
            findings.extend(self.of_waiters(pass, drain, placement));
        }
        if twin.is_some() {
            let wary = room::twin(pass.snapshot, self.targets.validated, node, Likeness::Wary);
            findings
                .extend(movers.iter().filter_map(|pod| self.of_doubt(pass.snapshot, &wary, pod)));
        }
        if !drain.settings().drains_first() {
            let pods =
                drain.pods(pass).filter(|it| it.must_leave() && !self.refused.contains(owner(it)));
            findings.extend(pods.filter_map(|pod| self.of_zone(pass, drain, node, pod)));
        }
        findings
    }

    /// Warns of the pods that will wait for their own node. Each workload is looked at until one has to.
    fn of_waiters<'r>(
        &mut self,
        pass: &Pass<'a>,
        drain: &Drain<'a>,
        mut placement: Placement<'r>,
    ) -> Vec<Finding>
    where
        'a: 'r,
    {
        let mut findings = Vec::new();
        for pod in drain.movers(pass) {
            let owner = pod.owner.as_ref().map_or("", |owner| &*owner.uid);
            if !self.refused.contains(owner)
                && !self.waiting.contains(owner)
                && let Verdict::Nowhere(refusal) = placement.place(pod, Reach::Any(&[]))
            {
                self.waiting.insert(owner);
                let message = format!(
                    "pod {pod} is down until its node is back, since no other can take it: {refusal}"
                );
                findings.push(Finding::new(
                    Hazard::DownMeanwhile,
                    self.surroundings.source_of(pod).object,
                    message,
                ));
            }
        }
        findings
    }

    fn of_refusal(&self, drain: &Drain<'_>, refusal: &Refusal<'_>) -> Finding {
        let (pod, settings) = (refusal.pod, drain.settings());
        let message = format!("no other node could take pod {pod}: {refusal}");
        let finding =
            Finding::new(Hazard::Unschedulable, self.surroundings.source_of(pod).object, message);
        // The replacements of other nodes are room too, where several are in flight.
        let may_get_more = !settings.drains_first()
            && settings.surge_limit().is_none_or(|limit| limit.get() > 1)
            && !refusal.rules().all(Rule::is_about_node);
        let may_pass = settings.allow_unschedulable || pod.runs_to_completion || may_get_more;
        let remedy = match refusal.rules().next_back() {
            _ if drain.comes_back() => {
                "Make room on another node, or let its PodDisruptionBudget spare all that this one has."
            }
            _ if settings.in_place.is_some() => {
                "Uncordon the node, or skip it: it would stay cordoned."
            }
            Some(Rule::Spread(_)) => {
                "Set nodeTaintsPolicy: Honor on the constraint, so that a cordoned node is no \
                 domain, or use ScheduleAnyway."
            }
            Some(Rule::TooLate) => "Make room on other nodes, or surge: leave out maxUnavailable.",
            Some(rule) if rule.is_about_node() => {
                "Let its pods run on other nodes, or give new nodes what they ask for. A pod that \
                 belongs to one node may have the annotation \
                 cyclops.atlassian.com/allow-unschedulable=true."
            }
            _ => finding.remedy,
        };
        finding.with_remedy(remedy).blocking(!may_pass)
    }

    /// Warns of a pod that needs what a replacement may lack, where no node that stays could take it.
    fn of_doubt(&mut self, snapshot: &Snapshot, wary: &Node, pod: &Pod) -> Option<Finding> {
        let constraints = &pod.constraints;
        let admits =
            |node| constraints.selects(node) && constraints.untolerated(node).next().is_none();
        if admits(wary)
            || constraints.names_nodes()
            || !self.compared.insert(Arc::as_ptr(constraints))
        {
            return None;
        }
        let mut staying = snapshot.nodes.iter().filter(|node| !self.targets.contains(node));
        let condition = match constraints.untolerated(wary).next() {
            _ if staying.any(|node| node.takes_pods() && admits(node)) => return None,
            Some(taint) => format!("loses the taint {}, which the node has", taint.key),
            None => "has the labels that it selects, which may have been set by hand".to_owned(),
        };
        let message = format!("pod {pod} can move only if the replacement {condition}");
        Some(Finding::new(
            Hazard::UnlikeReplacement,
            self.surroundings.source_of(pod).object,
            message,
        ))
    }

    /// Warns of a pod that needs the replacement to come in the zone of its volume.
    fn of_zone(
        &self,
        pass: &Pass<'a>,
        drain: &Drain<'a>,
        node: &Node,
        pod: &Pod,
    ) -> Option<Finding> {
        let snapshot = pass.snapshot;
        let mut volumes = snapshot.volumes_of(pod);
        let (claim, _) = volumes.find(|(claim, it)| !claim.is_ephemeral && !it.reach.is_empty())?;
        if drain.has_data_of(snapshot, pod) || snapshot.moves_itself(pod) {
            return None;
        }
        let verdict =
            Placement::new(snapshot, &pass.scratchpad, Some(node)).place(pod, Reach::Any(&[]));
        let message = format!(
            "no other node in zone {} has room for pod {pod}, whose claim {claim} is there",
            node.zone
        );
        matches!(verdict, Verdict::Nowhere(_)).then(|| {
            Finding::new(Hazard::NoRoomInZone, self.surroundings.source_of(pod).object, message)
        })
    }
}
