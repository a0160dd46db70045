//! Breaks the engine on purpose, to show that each promise's check can fail.
//!
//! The engine has no switch for this. It is given a false view, or its actions are altered, which
//! from outside is the same as a bug in it.

use std::sync::Arc;

use cyclops_plan::{
    model::{Marks, Request, ValidatedSpec},
    snapshot::{Change, Observation},
    task::{Action, CloudChange, ClusterCall, Failure},
};

use super::World;
use crate::judge::Promise;

fn misread(
    change: &mut Change<Request>,
    edit: impl FnOnce(&mut cyclops_api::atlassian::v1::CycleNodeRequestSpec),
) {
    if let Some(request) = change.record_mut()
        && let Ok(mut spec) = request.validated.as_ref().map(|validated| validated.spec.clone())
    {
        edit(&mut spec);
        request.validated = ValidatedSpec::new(&request.meta.name, spec).map(Arc::new);
    }
}

impl World {
    pub(super) fn distort(&self, mut observation: Observation) -> Option<Observation> {
        self.illusion.inspect(|falsify| falsify(&mut observation));
        match (self.sabotage, &mut observation) {
            // The operator takes any node for a good one.
            (Some(Promise::CapacityFirst), Observation::Node(change)) => {
                if let Some(node) = change.record_mut() {
                    (node.ready, node.taints) = (true, Vec::new());
                }
            }
            (Some(Promise::WithinConcurrency), Observation::Request(change)) => {
                misread(change, |spec| spec.cycle_settings.concurrency = Some(100));
            }
            // The operator overlooks pods.
            (Some(Promise::NoPodHarmed), Observation::Pod(change)) => {
                change.record_mut().map_or(Some(()), |_| None)?
            }
            (Some(Promise::OnlyTargets), Observation::Request(change)) => {
                misread(change, |spec| spec.node_names.clear());
            }
            // The operator overlooks a node.
            (Some(Promise::TrueOutcome), Observation::Node(change)) => change
                .record_mut()
                .filter(|node| node.meta.name.ends_with("-1"))
                .map_or(Some(()), |_| None)?,
            // The operator forgets the shields that it has put up.
            (Some(Promise::MarksRemoved), Observation::Node(change)) => {
                if let Some(node) = change.record_mut().filter(|node| node.marks.shield) {
                    node.marks = Marks::default();
                }
            }
            _ => {}
        }
        Some(observation)
    }

    pub(super) fn carry_out(&mut self, mut action: Action) -> Result<Option<Observation>, Failure> {
        self.tampering.inspect(|alter| alter(&mut action));
        self.log(|| match &action {
            Action::Cloud(change) => format!("call {change:?}"),
            other => format!("call {other:?}").chars().take(60).collect(),
        });
        match (self.sabotage, &mut action) {
            (Some(Promise::CapacityFirst), Action::Cluster(ClusterCall::ConfirmUsable { .. }))
            | (Some(Promise::NoPodHarmed), Action::Cluster(ClusterCall::ConfirmEmpty { .. })) => {
                return Ok(None);
            }
            // The operator takes the replacement out, and leaves the group to launch another.
            (Some(Promise::GroupRestored), Action::Cloud(change)) => {
                if let CloudChange::Withdraw { group, instance } = change.clone() {
                    *change = CloudChange::RequestReplacements { group, instances: vec![instance] };
                }
            }
            (Some(Promise::MarksRemoved), Action::Cluster(ClusterCall::Mark { node, to, .. }))
                if !to.shield =>
            {
                if let Some(node) =
                    self.cluster.nodes.get(&node.name).filter(|node| node.marks.shield)
                {
                    *to = node.marks.clone();
                }
            }
            (
                Some(Promise::WaitsExplained),
                Action::Cluster(ClusterCall::WriteRequestStatus { to, .. }),
            ) => to.waits.clear(),
            // The operator writes its defaults back, as the Go Cyclops does.
            (Some(Promise::HarmContained), Action::Cluster(ClusterCall::CreateCycle(_))) => {
                for name in self.cluster.requests.keys().cloned().collect::<Vec<_>>() {
                    self.write_spec(&name, |spec| spec.cycle_settings.surge = Some(1));
                }
            }
            _ => {}
        }
        self.call(&action)
    }
}
