use cyclops_api::{
    atlassian::v1::{
        CycleNodeStatusSpec, CycleNodeStatusStatus, DisplacedWorkload, GroupChange,
        GroupChangeKind, NodeProfile, Step, keys,
    },
    kube::core::DynamicObject,
};

use super::{
    Meta, Name, Record,
    read::{known_part, unknown_value, value_at},
};
use crate::Timestamp;

/// Indexes the records that still have work left, or a finalizer.
static OPEN: Name = Name::new();

/// How far a node has come, in terms of the limits on how many may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// No replacement has been asked for.
    Waiting,
    Surging,
    Draining,
}

/// A CycleNodeStatus: one node's way through its replacement.
#[derive(Clone, Debug, Default)]
pub struct Cycle {
    pub meta: Meta,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// The name of the request that made it.
    pub request: Name,
    /// The UID of the request that owns it, unless it has been orphaned or was made by hand.
    pub owner: Option<Name>,
    pub spec: CycleNodeStatusSpec,
    pub status: CycleNodeStatusStatus,
    /// What is wrong with the spec of a record that has no status, and so was made by hand.
    pub malformed: Option<String>,
}

impl Cycle {
    pub fn is_at(&self, step: &Step) -> bool {
        self.status.step.as_ref() == Some(step)
    }

    pub fn stage(&self) -> Stage {
        let stage_of = |step: &Step| match step {
            Step::Cordoning | Step::DrainingSurplus => Stage::Draining,
            Step::Asking if !self.asks_before_waiting() => Stage::Draining,
            Step::Surging | Step::Proving => Stage::Surging,
            _ => Stage::Waiting,
        };
        let stages = self.status.timeline.iter().map(|record| stage_of(&record.step));
        stages.max().unwrap_or(Stage::Waiting)
    }

    /// Whether its replacement has been asked for, and its own turn has not come.
    pub(crate) fn awaits_cordon(&self) -> bool {
        matches!(self.status.step, Some(Step::Proving | Step::Queued))
            || (self.is_at(&Step::Asking) && self.began(&Step::Proving).is_some())
    }

    /// `waitBeforeSurge` begins with the cordon, so that is when the budgets must be asked.
    pub(crate) fn asks_before_waiting(&self) -> bool {
        self.spec.cycle_settings.wait_before_surge && !self.status.inherited
    }

    /// Whether it takes up a place in its request's window.
    pub fn is_in_flight(&self) -> bool {
        !self.has_ended() && !self.is_at(&Step::Recovering)
    }

    /// Whether its outcome is known. If it is stranded, there is still work to do.
    pub fn has_ended(&self) -> bool {
        self.status.phase.is_terminal()
    }

    pub fn is_done(&self) -> bool {
        self.has_ended() && self.status.step.as_ref().is_none_or(|step| *step == Step::Done)
    }

    pub fn instance(&self) -> &str {
        &self.status.current_node.provider_id
    }

    pub fn group(&self) -> &str {
        &self.status.current_node.node_group_name
    }

    /// Whether it is at one of the steps of a rollback.
    pub fn is_undoing(&self) -> bool {
        use Step::{DrainingSurplus, Restoring, RollingBack, Stranded, TerminatingSurplus};
        matches!(
            self.status.step,
            Some(RollingBack | Restoring | DrainingSurplus | TerminatingSurplus | Stranded)
        )
    }

    /// The workloads that its drain has begun to move.
    pub(crate) fn moved(&self) -> &[DisplacedWorkload] {
        if self.began(&Step::Draining).is_some() { &self.status.displaced } else { &[] }
    }

    pub(crate) fn profile(&self) -> Option<&NodeProfile> {
        self.status.profile.as_ref()
    }

    pub(crate) fn zone(&self) -> &str {
        self.profile().map_or("", |profile| &profile.zone)
    }

    pub(crate) fn weight(&self) -> i64 {
        self.profile().and_then(|profile| profile.weight).unwrap_or(1)
    }

    /// How much larger its group is on its account.
    pub fn size_offset(&self) -> i64 {
        self.status.ledger.as_ref().map_or(0, |ledger| ledger.size_offset)
    }

    pub fn pending_change(&self) -> Option<&GroupChange> {
        self.status.ledger.as_ref()?.pending.as_ref()
    }

    pub(crate) fn refusal_of(&self, kind: &GroupChangeKind) -> Option<&str> {
        self.status
            .ledger
            .as_ref()?
            .refused
            .iter()
            .find(|change| change.kind == *kind)?
            .refusal
            .as_deref()
    }

    /// What its rollback could not put back.
    pub fn leftover(&self) -> Option<&str> {
        self.status.ledger.as_ref()?.leftover.as_deref().filter(|_| !self.is_done())
    }

    /// Whether all that its rollback has left is a larger group, with every instance in use.
    pub(crate) fn has_only_grown_group(&self) -> bool {
        self.has_ended()
            && self.size_offset() > 0
            && self.status.replacements.iter().all(|replacement| !replacement.withdrawn)
    }

    /// When it last began this step.
    pub fn began(&self, step: &Step) -> Option<Timestamp> {
        Some(self.status.timeline.iter().rfind(|record| record.step == *step)?.at.as_ref()?.0)
    }

    /// The first value that decisions read, and that only a later version knows.
    fn unknown_value(&self) -> Option<String> {
        let (status, settings) = (&self.status, &self.spec.cycle_settings);
        let steps = status.step.iter().chain(status.timeline.iter().map(|record| &record.step));
        let changes = status.ledger.iter().flat_map(|it| it.pending.iter().chain(&it.refused));
        // A record with no step has touched nothing, and is refused when its settings are checked.
        let begun = status.step.as_ref().map(|_| settings);
        let strategy = begun.and_then(|it| it.surge_strategy.as_ref());
        let mut values = (steps.map(|it| ("status.step", it.is_known(), it.as_str())))
            .chain([("status.phase", status.phase.is_known(), status.phase.as_str())])
            .chain(status.reason.iter().map(|it| ("status.reason", it.is_known(), it.as_str())))
            .chain(changes.map(|it| ("status.ledger", it.kind.is_known(), it.kind.as_str())))
            .chain(begun.map(|it| ("spec.cycleSettings", it.method.is_known(), it.method.as_str())))
            .chain(strategy.map(|it| ("spec.cycleSettings", it.is_known(), it.as_str())));
        let (field, _, value) =
            values.find(|(_, is_known, value)| !is_known && !value.is_empty())?;
        Some(unknown_value(field, value))
    }

    pub fn started(&self) -> Option<Timestamp> {
        Some(self.status.timeline.first()?.at.as_ref()?.0)
    }
}

impl From<DynamicObject> for Cycle {
    fn from(object: DynamicObject) -> Self {
        let spec = known_part::<CycleNodeStatusSpec>(&object, "spec");
        let status = known_part::<CycleNodeStatusStatus>(&object, "status");
        let is_unused = object.metadata.finalizers.as_ref().is_none_or(Vec::is_empty)
            && status.as_ref().is_ok_and(|status| status.step.is_none());
        let (malformed, unread) = match spec.as_ref().err().cloned() {
            problem if is_unused => (problem, None),
            problem => (None, status.as_ref().err().cloned().or(problem)),
        };
        let spec = spec.unwrap_or_else(|_| {
            let node: String = value_at(&object, "/spec/nodeName");
            CycleNodeStatusSpec::default().with_node_name(node)
        });
        let status = status.unwrap_or_else(|_| {
            let mut salvaged = CycleNodeStatusStatus::default();
            salvaged.phase = value_at(&object, "/status/phase");
            salvaged.step = value_at(&object, "/status/step");
            salvaged.current_node = value_at(&object, "/status/currentNode");
            salvaged
        });
        let meta = object.metadata;
        let owner = meta
            .owner_references
            .iter()
            .flatten()
            .find(|owner| owner.controller == Some(true) && owner.kind == "CycleNodeRequest");
        Self {
            meta: Meta::from(&meta).unreadable_for(unread),
            deleting: meta.deletion_timestamp.is_some(),
            request: super::name(
                meta.labels.as_ref().and_then(|labels| labels.get(keys::REQUEST_NAME_LABEL)),
            ),
            owner: owner.map(|owner| owner.uid.as_str().into()),
            malformed,
            spec,
            status,
            finalizers: meta.finalizers.unwrap_or_default(),
        }
    }
}

impl Record for Cycle {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn index_keys(&self) -> [Option<&Name>; 2] {
        [self.owner.as_ref(), (!self.is_done() || !self.finalizers.is_empty()).then_some(&OPEN)]
    }

    fn problem(&self) -> Option<String> {
        let unreadable = self.meta.unreadable.as_ref().map(Name::to_string);
        unreadable.or_else(|| self.unknown_value()).filter(|_| !self.is_done())
    }
}
