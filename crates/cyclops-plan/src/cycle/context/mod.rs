//! One pass of the engine. A function that takes a [`View`] or a `&Pass` only reads. One that takes
//! a `&mut Pass` may plan a task, ask for a read of the cloud, or set a timer.

mod cloud_reads;
mod evictions;
mod frozen;
mod inquiries;
mod view;
mod waiting;

use std::{collections::BTreeMap, ops::Deref, rc::Rc, time::Duration};

use cyclops_api::atlassian::v1::keys;

use self::cloud_reads::WantedReads;
pub(super) use self::{
    evictions::{InFlightEvictions, SHOWS_WITHIN, is_granted},
    inquiries::Freshness,
    view::View,
    waiting::{Check, Waiting},
};
use crate::{
    Settings, Snapshot, Timestamp,
    effects::{Effects, Timer},
    model::{Group, Member, Meta},
    placement::Scratchpad,
    task::{Action, ClusterCall, Kind, Plan, Subject},
    time::TimeExt,
};

/// About two milliseconds' worth of placement.
const COMPARISONS_A_PASS: usize = 4000;

pub(super) struct Pass<'a> {
    pub(super) view: View<'a>,
    pub(super) effects: Effects<'a>,
    pub(super) evictions: InFlightEvictions<'a>,
    pub(super) batch: Batch<'a>,
    pub(super) scratchpad: Rc<Scratchpad>,
    /// A search of all nodes has found no room for some pod. One such search is enough for a pass.
    pub(super) has_refused_pod: bool,
    /// Placement has cost so much that the other nodes are left to the next pass.
    pub(super) is_cut_short: bool,
    reads: WantedReads,
}

/// What is worked out, or asked for, once in a pass for all the nodes of a group.
#[derive(Default)]
pub(super) struct Batch<'a> {
    /// The members that may have come since the oldest cycle with work left began.
    pub(super) newcomers: BTreeMap<*const Group, Vec<(&'a str, &'a Member)>>,
    /// By group, then by cycle name: the instance that it is matched with.
    pub(super) matches: BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>,
    /// By group: the instances whose replacements are to be asked for in one call.
    pub(super) surges: BTreeMap<&'a str, Vec<String>>,
}

impl<'a> Deref for Pass<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

impl<'a> Pass<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, settings: &'a Settings, now: Timestamp) -> Self {
        Self {
            view: View::new(snapshot, settings, now),
            effects: Effects::new(snapshot, now),
            evictions: InFlightEvictions::of(snapshot, now),
            batch: Batch::default(),
            scratchpad: Rc::default(),
            has_refused_pod: false,
            is_cut_short: false,
            reads: WantedReads::default(),
        }
    }

    pub(super) fn into_plan(mut self) -> Plan {
        self.plan_reads();
        self.effects.into_plan()
    }

    pub(super) fn has_cost_enough(&self) -> bool {
        self.scratchpad.comparisons.get() > COMPARISONS_A_PASS
    }

    /// Runs one node's step. Only a step that has paid for a task may cut the pass short: one that
    /// waits would do so in every pass, and the nodes behind it would never get their turn.
    pub(super) fn metered(&mut self, step: impl FnOnce(&mut Self)) {
        let before = (self.scratchpad.comparisons.get(), self.effects.planned());
        step(self);
        if self.has_cost_enough()
            && self.scratchpad.comparisons.get() > before.0
            && self.effects.planned() > before.1
        {
            self.is_cut_short = true;
            self.set_timer(self.now.plus(Duration::from_millis(1)));
        }
    }

    pub(super) fn is_busy(&self, subject: &Subject) -> bool {
        self.effects.is_busy(subject)
    }

    pub(super) fn run(&mut self, subject: Subject, actions: Vec<Action>) -> bool {
        self.effects.run(subject, actions)
    }

    pub(super) fn set_timer(&mut self, at: Timestamp) -> Timer {
        self.effects.set_timer(at)
    }

    /// Sets a timer for a limit whose end fails something. Pauses and outages stop its clock.
    pub(super) fn set_deadline(&mut self, since: Timestamp, limit: Duration) -> Timer {
        self.deadline(since, limit).map_or(Timer::Pending, |end| self.set_timer(end))
    }

    /// Adds or removes our finalizer. Returns whether it is as wanted already.
    pub(super) fn set_finalizer(
        &mut self,
        kind: Kind,
        object: &Meta,
        finalizers: &[String],
        wanted: bool,
    ) -> bool {
        if finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER) == wanted {
            return true;
        }
        let others = finalizers.iter().filter(|finalizer| *finalizer != keys::FINALIZER).cloned();
        let finalizers = others.chain(wanted.then(|| keys::FINALIZER.to_owned())).collect();
        let call = ClusterCall::SetFinalizers { kind, object: object.clone(), finalizers };
        self.run(kind.subject(object.name.clone()), vec![call.into()]);
        false
    }
}
