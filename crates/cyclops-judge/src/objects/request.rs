use cyclops_api::atlassian::v1::{
    CycleNodeRequest, CycleNodeRequestPhase as Phase, CycleNodeRequestSpec, CycleNodeRequestStatus,
    CycleNodeStatus, CycleNodeStatusPhase as NodePhase, CycleNodeStatusSpec, CycleNodeStatusStatus,
    GroupChange, Step,
};

use super::{Meta, Node};
use crate::Timestamp;

/// A CycleNodeRequest.
#[derive(Clone, Debug)]
pub struct Request {
    pub meta: Meta,
    pub spec: CycleNodeRequestSpec,
    pub status: CycleNodeRequestStatus,
}

impl From<CycleNodeRequest> for Request {
    fn from(CycleNodeRequest { metadata, spec, status, .. }: CycleNodeRequest) -> Self {
        Self { meta: metadata.into(), spec, status: status.unwrap_or_default() }
    }
}

impl Request {
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase, Phase::Successful | Phase::Failed)
    }

    /// Whether the operator has begun to work on it.
    pub fn is_admitted(&self) -> bool {
        self.status.scope.is_some() && !matches!(self.status.phase, Phase::New | Phase::Pending)
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = &String> {
        self.spec.node_groups_list.iter().chain([&self.spec.node_group_name])
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.spec.cycle_settings.in_place.is_some()
    }

    pub(crate) fn asks_for(&self, node: &Node) -> bool {
        let spec = &self.spec;
        let names_none = spec.node_names.is_empty() && spec.instances.is_empty();
        node.meta.labels.satisfy(&spec.selector)
            && (names_none || spec.node_names.iter().any(|name| **name == *node.meta.name))
    }

    pub(crate) fn is_paused_or_cancelled(&self) -> bool {
        let is_set = |key| self.meta.annotations.get(key) == Some("true");
        let is_paused = self.spec.paused || is_set("cyclops.atlassian.com/paused");
        (is_paused && self.meta.deleted.is_none()) || is_set("cyclops.atlassian.com/cancelled")
    }

    pub(crate) fn skips(&self, node: &str) -> bool {
        self.meta.lists("cyclops.atlassian.com/skip-nodes", node)
    }

    pub(crate) fn overrides_schedule(&self) -> bool {
        self.meta.annotations.has("cyclops.atlassian.com/override-schedule")
    }

    pub(crate) fn is_stranded(&self) -> bool {
        self.leftovers().is_some()
    }

    pub(crate) fn reports_as_stranded(&self, node: &str) -> bool {
        let named = format!("{node}: ");
        self.leftovers().is_some_and(|all| all.split("; ").any(|it| it.starts_with(&named)))
    }

    fn leftovers(&self) -> Option<&str> {
        let mut conditions = self.status.conditions.iter();
        Some(&conditions.find(|it| it.type_ == "Stranded" && it.status == "True")?.message)
    }
}

/// A CycleNodeStatus. It is the operator's own account, so no check rests on it alone where the
/// cluster or the cloud can tell.
#[derive(Clone, Debug)]
pub struct Cycle {
    pub meta: Meta,
    pub spec: CycleNodeStatusSpec,
    pub status: CycleNodeStatusStatus,
}

impl From<CycleNodeStatus> for Cycle {
    fn from(CycleNodeStatus { metadata, spec, status, .. }: CycleNodeStatus) -> Self {
        Self { meta: metadata.into(), spec, status: status.unwrap_or_default() }
    }
}

impl Cycle {
    /// The name of the cycle's request.
    pub(crate) fn request(&self) -> &str {
        self.meta.labels.get("name").unwrap_or_default()
    }

    /// The UID of its request.
    pub(crate) fn owner(&self) -> Option<&str> {
        self.meta.controller.as_ref().map(|owner| owner.uid.as_str())
    }

    /// The Go Cyclops's records have no finalizer, and ours lose theirs at the end.
    pub(crate) fn is_held(&self) -> bool {
        !self.meta.finalizers.is_empty()
    }

    pub(crate) fn instance(&self) -> &str {
        &self.status.current_node.provider_id
    }

    pub(crate) fn group(&self) -> &str {
        &self.status.current_node.node_group_name
    }

    pub(crate) fn replacements(&self) -> impl Iterator<Item = &str> {
        self.status.replacements.iter().map(|new| new.provider_id.as_str())
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.status.phase, NodePhase::Successful | NodePhase::Failed)
    }

    pub(crate) fn is_done(&self) -> bool {
        self.has_ended() && matches!(self.status.step, None | Some(Step::Done))
    }

    pub(crate) fn is_in_flight(&self) -> bool {
        let later = [Step::ShuttingDown, Step::Recovered, Step::Recovering];
        !self.has_ended() && self.status.step.as_ref().is_none_or(|step| !later.contains(step))
    }

    pub(crate) fn is_rolling_back(&self) -> bool {
        use Step::{DrainingSurplus, Restoring, RollingBack, Stranded, TerminatingSurplus};
        let steps = [RollingBack, Restoring, DrainingSurplus, TerminatingSurplus, Stranded];
        self.status.step.as_ref().is_some_and(|step| steps.contains(step))
    }

    /// When the cycle last began this step.
    pub(crate) fn began(&self, step: &Step) -> Option<Timestamp> {
        Some(self.status.timeline.iter().rfind(|record| record.step == *step)?.at.as_ref()?.0)
    }

    pub(crate) fn size_offset(&self) -> i64 {
        self.status.ledger.as_ref().map_or(0, |ledger| ledger.size_offset)
    }

    pub fn pending_change(&self) -> Option<&GroupChange> {
        self.status.ledger.as_ref()?.pending.as_ref()
    }

    /// Whether the record names something that its rollback could not put back.
    pub(crate) fn has_leftover(&self) -> bool {
        self.status.ledger.as_ref().is_some_and(|ledger| ledger.leftover.is_some())
            || self.status.in_place.as_ref().is_some_and(|it| it.leftover.is_some())
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.spec.cycle_settings.in_place.is_some()
    }

    /// The boot ID from before its reboot Job.
    pub(crate) fn boot_id(&self) -> Option<&str> {
        self.status.in_place.as_ref()?.boot_id.as_deref()
    }
}
