use cyclops_api::{
    atlassian::v1::{
        CycleNodeStatusSpec, CycleNodeStatusStatus, DisplacedWorkload, GroupChange,
        GroupChangeKind, InPlace, NodeProfile, Replacement, Step, SurgeStrategy, keys,
    },
    kube::core::DynamicObject,
};

use super::{
    Index, Listing, Meta, Name, Record, Stage, Subset, annotation,
    read::{known_part, unknown_value, value_at},
    state::{Course, Meaning, Slot, Spare, State},
};
use crate::{Timestamp, text};

const MOST_RETRIES: u32 = 2;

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
    /// The number of the last retry that a person has asked for.
    pub retry_asked: u32,
    pub is_release_asked: bool,
}

/// What a person has decided for a node that is stranded in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Retry,
    Release,
}

impl Cycle {
    pub fn is_at(&self, step: &Step) -> bool {
        self.status.step.as_ref() == Some(step)
    }

    pub fn state(&self) -> State {
        self.status.step.as_ref().map_or(State::New, |step| self.state_at(step))
    }

    /// The only place that reads a stored step. Some steps stand for several states each.
    fn state_at(&self, step: &Step) -> State {
        match step {
            Step::Asking if self.waits_first() => State::AskingToWait,
            Step::Asking if self.surged_at().is_some() => State::AskingToCordon,
            Step::Asking => State::AskingToGoFirst,
            Step::Waiting => State::Waiting,
            Step::Surging => State::Surging,
            Step::Proving => State::Proving,
            Step::Queued => State::Queued,
            Step::Cordoning => State::Cordoning,
            Step::Draining => State::Draining,
            Step::Terminating => State::Terminating,
            Step::ShuttingDown => State::ShuttingDown,
            Step::Recovered => State::Recovered,
            Step::Replacing => State::Replacing,
            Step::Recovering => State::Recovering,
            Step::RollingBack => State::RollingBack,
            Step::Restoring if self.status.reason.is_none() => State::Shrinking,
            Step::Restoring => State::Restoring,
            Step::DrainingSurplus if self.replacement().is_some_and(|it| it.drained) => {
                State::RetiringSurplus
            }
            Step::DrainingSurplus => State::DrainingSurplus,
            Step::TerminatingSurplus => State::TerminatingSurplus,
            Step::Stranded if self.is_in_place() => State::Halted,
            Step::Stranded => State::Stranded,
            Step::Emptied if self.retries() > 0 => State::Retrying,
            Step::Emptied => State::Emptied,
            Step::Working => State::Working,
            Step::Rebooting => State::Rebooting,
            Step::Verifying => State::Verifying,
            Step::Done => State::Done,
            _ => State::Unknown,
        }
    }

    pub(crate) fn meaning(&self) -> Meaning {
        self.state().meaning()
    }

    /// The node's steps, from the last. A node that goes back from asking for its grant has touched
    /// nothing, and must not keep the slot of that step from the nodes that are ready.
    fn steps_with_slots(&self) -> impl Iterator<Item = &Step> {
        let mut went_back = false;
        self.status.timeline.iter().rev().map(|it| &it.step).filter(move |step| {
            went_back |= matches!(step, Step::Proving | Step::Queued);
            !went_back || **step != Step::Asking
        })
    }

    /// The highest slot that the node has taken.
    pub(crate) fn slot(&self) -> Slot {
        let slots = self.steps_with_slots().map(|step| self.state_at(step).meaning().slot);
        slots.max().unwrap_or(Slot::None)
    }

    /// The highest slot that the node has taken since it was last stranded, which gave them all up.
    pub(crate) fn held_slot(&self) -> Slot {
        let steps = self.steps_with_slots();
        let since = steps.take_while(|step| !self.has_ended() || **step != Step::Stranded);
        since.map(|step| self.state_at(step).meaning().slot).max().unwrap_or(Slot::None)
    }

    /// Whether the node has given this slot back, or would have if it had taken it.
    pub(crate) fn has_freed(&self, slot: Slot) -> bool {
        self.meaning().freed >= slot
    }

    /// Whether the node's replacement has been asked for, and its own turn has not come.
    pub(crate) fn awaits_cordon(&self) -> bool {
        let Meaning { course, spare, .. } = self.meaning();
        course == Course::Reversible && matches!(spare, Spare::Booting | Spare::Proven)
    }

    pub(crate) fn is_asking(&self) -> bool {
        self.is_at(&Step::Asking)
    }

    /// Whether the cycle begins with the cordon of `waitBeforeSurge`.
    pub(crate) fn waits_first(&self) -> bool {
        self.spec.cycle_settings.wait_before_surge && !self.status.inherited
    }

    /// Whether the instance leaves its group before its replacement is launched.
    pub(crate) fn detaches(&self) -> bool {
        let settings = &self.spec.cycle_settings;
        self.status.inherited
            || (!settings.drains_first() && settings.strategy() == SurgeStrategy::Detach)
    }

    /// Whether the node is of a Karpenter pool.
    pub(crate) fn is_karpenters(&self) -> bool {
        self.spec.cycle_settings.surge_strategy == Some(SurgeStrategy::Create)
    }

    /// Whether the node takes up a slot in its request's window.
    pub fn is_in_flight(&self) -> bool {
        !self.has_ended() && !self.has_freed(Slot::Surge)
    }

    /// Whether the cycle's outcome is known. A stranded cycle still has work to do.
    pub fn has_ended(&self) -> bool {
        self.status.phase.is_terminal()
    }

    pub fn is_done(&self) -> bool {
        self.has_ended() && self.status.step.as_ref().is_none_or(|step| *step == Step::Done)
    }

    pub(crate) fn in_place(&self) -> Option<&InPlace> {
        self.spec.cycle_settings.in_place.as_ref()
    }

    pub fn is_in_place(&self) -> bool {
        self.in_place().is_some()
    }

    /// Whether the node is stranded in place. Its request ends without it.
    pub fn is_halted(&self) -> bool {
        self.state() == State::Halted
    }

    pub fn retries(&self) -> u32 {
        self.status.retries.unwrap_or(0)
    }

    /// Whether the node may start over once more, for a better replacement.
    pub(crate) fn has_tries_left(&self) -> bool {
        self.retries() < MOST_RETRIES
    }

    pub(crate) fn verdict(&self) -> Option<Verdict> {
        let retry = (self.retry_asked > self.retries()).then_some(Verdict::Retry);
        self.is_release_asked.then_some(Verdict::Release).or(retry)
    }

    pub(crate) fn job_uid(&self, stage: Stage) -> Option<&str> {
        let status = self.status.in_place.as_ref()?;
        match stage {
            Stage::Work => status.work_job.as_deref(),
            Stage::Reboot => status.reboot_job.as_deref(),
        }
    }

    /// Empty in place, so that no release which reads the record could terminate the machine.
    pub fn instance(&self) -> &str {
        &self.status.current_node.provider_id
    }

    pub fn group(&self) -> &str {
        &self.status.current_node.node_group_name
    }

    /// Whether the cycle is at one of the steps of a rollback.
    pub fn is_undoing(&self) -> bool {
        self.meaning().course == Course::Undoing
    }

    /// The name that stands for the Node of an instance that has none.
    pub(crate) fn unjoined_name(instance: &str) -> String {
        format!("unjoined-{}", text::digest(instance))
    }

    pub(crate) fn is_of_unjoined(&self) -> bool {
        self.spec.node_name == Self::unjoined_name(self.instance())
    }

    /// The members of its group that stand in for the node.
    pub(crate) fn replacements(&self) -> impl Iterator<Item = &Replacement> {
        self.status.replacements.iter().filter(|replacement| !replacement.withdrawn)
    }

    pub(crate) fn replacement(&self) -> Option<&Replacement> {
        self.replacements().next()
    }

    /// The replacement that a rollback has taken out of the group.
    pub(crate) fn withdrawn(&self) -> Option<&str> {
        Some(&self.status.replacements.iter().find(|it| it.withdrawn)?.provider_id)
    }

    /// Whether the replacement is surplus, and between the start of its drain and its termination.
    pub(crate) fn gives_up(&self, new: &Replacement) -> bool {
        let is_next = self.state() == State::DrainingSurplus && self.replacement() == Some(new);
        // A surplus that had left its group when the old node died serves on, while that is stranded.
        let is_kept = self.state() == State::Stranded && self.keeps_surplus();
        is_next || (new.withdrawn && !is_kept) || new.drained
    }

    /// The workloads that its drain has begun to move, and that it has not seen whole again.
    pub(crate) fn moved(&self) -> &[DisplacedWorkload] {
        let is_moving = self.drain_began_at().is_some() && !self.has_freed(Slot::Drain);
        if is_moving { &self.status.displaced } else { &[] }
    }

    /// Whether its replacement could not be drained, or is needed, and so stays.
    pub(crate) fn keeps_surplus(&self) -> bool {
        self.status.ledger.as_ref().is_some_and(|ledger| ledger.surplus_kept)
    }

    pub(crate) fn profile(&self) -> Option<&NodeProfile> {
        self.status.profile.as_ref()
    }

    /// Whether a local volume that names this host is on the cycle's node.
    pub(crate) fn is_on_host(&self, host: &str) -> bool {
        let hostname = self.profile().and_then(|it| it.hostname.as_deref());
        self.spec.node_name == host || hostname == Some(host)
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
        let mut refused = self.status.ledger.as_ref()?.refused.iter();
        refused.find(|change| change.kind == *kind)?.refusal.as_deref()
    }

    /// What the cycle's rollback could not put back, or how its node is stranded in place.
    pub fn leftover(&self) -> Option<&str> {
        let of_rollback = self.status.ledger.as_ref().and_then(|it| it.leftover.as_deref());
        let in_place = self.status.in_place.as_ref().and_then(|it| it.leftover.as_deref());
        of_rollback.or(in_place).filter(|_| !self.is_done())
    }

    /// Whether all that its rollback has left is a larger group, with every instance in use.
    pub(crate) fn has_only_grown_group(&self) -> bool {
        self.has_ended()
            && self.size_offset() > 0
            && self.status.replacements.iter().all(|replacement| !replacement.withdrawn)
    }

    /// When the cycle last began this step.
    pub fn began(&self, step: &Step) -> Option<Timestamp> {
        Some(self.status.timeline.iter().rfind(|record| record.step == *step)?.at.as_ref()?.0)
    }

    /// When the cycle last entered the step that stands for this state.
    pub(crate) fn entered(&self, state: State) -> Option<Timestamp> {
        self.began(&state.step()?)
    }

    /// Whether nothing can keep the node from going any more.
    pub fn is_committed(&self) -> bool {
        self.meaning().course == Course::Committed
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        matches!(self.state(), State::ShuttingDown | State::Recovered)
    }

    /// Whether the node is in place between its cordon and the recovery of its workloads.
    pub(crate) fn is_being_maintained(&self) -> bool {
        self.is_in_place()
            && self.cordoned_at().is_some()
            && !self.is_undoing()
            && !matches!(self.state(), State::Halted | State::Done)
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.began(&Step::Waiting).is_some()
    }

    pub(crate) fn surged_at(&self) -> Option<Timestamp> {
        self.began(&Step::Proving)
    }

    pub(crate) fn cordoned_at(&self) -> Option<Timestamp> {
        self.began(&Step::Cordoning)
    }

    pub(crate) fn drain_began_at(&self) -> Option<Timestamp> {
        self.began(&Step::Draining)
    }

    /// From when the displaced workloads have all the room that they will get on this node's account.
    pub(crate) fn emptied_at(&self) -> Option<Timestamp> {
        self.began(if self.is_in_place() { &Step::Recovering } else { &Step::Terminating })
    }

    /// Since when only the displaced workloads are waited for.
    pub(crate) fn recovering_since(&self) -> Option<Timestamp> {
        self.last_step_began().filter(|_| self.state() == State::Recovering)
    }

    /// When a rollback began to put the node back.
    pub(crate) fn rolled_back_at(&self) -> Option<Timestamp> {
        self.began(&Step::RollingBack)
    }

    pub(crate) fn last_step_began(&self) -> Option<Timestamp> {
        self.entered(self.state())
    }

    pub(crate) fn surplus_drain_began_at(&self) -> Option<Timestamp> {
        self.began(&Step::DrainingSurplus)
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
        let directive = |key| annotation(&meta, key).unwrap_or_default().trim();
        let owner = super::controller(&meta).filter(|owner| owner.kind == "CycleNodeRequest");
        Self {
            meta: Meta::from(&meta).unreadable_for(unread),
            deleting: meta.deletion_timestamp.is_some(),
            request: super::name(super::label(&meta, keys::REQUEST_NAME_LABEL)),
            owner: owner.map(|owner| owner.uid.as_str().into()),
            malformed,
            retry_asked: directive(keys::RETRY).parse().unwrap_or(0),
            is_release_asked: directive(keys::RELEASE).eq_ignore_ascii_case("true"),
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

    fn listings(&self) -> [Option<Listing<'_>>; 2] {
        let is_open = !self.is_done() || !self.finalizers.is_empty();
        [Index::Owner.of(self.owner.as_ref()), Subset::Open.when(is_open)]
    }

    fn problem(&self) -> Option<String> {
        let unreadable = self.meta.unreadable.as_ref().map(Name::to_string);
        unreadable.or_else(|| self.unknown_value()).filter(|_| !self.is_done())
    }
}
