//! The states of a node, and the one table of what each means. `cycle/node/machine.rs` has the
//! transitions between them.

#![deny(clippy::wildcard_enum_match_arm)]

use cyclops_api::atlassian::v1::{CycleNodeStatusPhase as Phase, Step};

/// Where a node is on its way. Unlike the stored [`Step`], the type is closed and has one meaning
/// for each value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub enum State {
    /// The node has been chosen, and nothing has been done to it.
    New,
    /// The budgets are asked before the cordon of `waitBeforeSurge`.
    AskingToWait,
    Waiting,
    /// The budgets are asked before the cordon of a node that goes ahead of its replacement.
    AskingToGoFirst,
    Surging,
    Proving,
    Queued,
    /// The budgets are asked before the cordon of a node whose replacement is proven.
    AskingToCordon,
    Cordoning,
    Draining,
    Terminating,
    ShuttingDown,
    Recovered,
    Replacing,
    Emptied,
    /// As `Emptied`, for a node that an earlier Job may have changed.
    Retrying,
    Working,
    Rebooting,
    Verifying,
    /// Stranded in place: the node keeps its cordon and its grant.
    Halted,
    Recovering,
    RollingBack,
    Restoring,
    /// The old instance died inside its group, so a second replacement must be given up.
    Shrinking,
    DrainingSurplus,
    /// A group that can only resize is to terminate the drained surplus, and shrink by it.
    RetiringSurplus,
    TerminatingSurplus,
    Stranded,
    Done,
    /// A later version stored a step that this one does not know. The request is frozen.
    Unknown,
}

/// What a state implies: one row of the table of states.
pub(crate) struct Meaning {
    pub(crate) course: Course,
    pub(crate) spare: Spare,
    /// A node keeps the highest slot that it has taken until it ends, or gives it back.
    pub(crate) slot: Slot,
    /// The highest slot that the node has given back.
    pub(crate) freed: Slot,
    pub(crate) marks: Marking,
    pub(crate) grant: Grant,
    pub(crate) limit: Limit,
    /// The phase of the CycleNodeStatus, unless the node has failed or waits for protected pods.
    pub(crate) phase: Phase,
    pub(crate) shown: Shown,
}

impl State {
    #[rustfmt::skip]
    #[expect(clippy::match_same_arms, reason = "a row for each state")]
    pub(crate) fn meaning(self) -> Meaning {
        use {Course as C, Grant as G, Limit as L, Marking as M, Phase as P, Shown as R, Slot as S, Spare as N};
        let (course, spare, slot, freed, marks, grant, limit, phase, shown) = match self {
            Self::New                => (C::Idle,       N::NotYet,    S::None,  S::None,  M::None,      G::IfWaited, L::None,        P::Pending,         R::Nothing),
            Self::AskingToWait       => (C::Reversible, N::NotYet,    S::None,  S::None,  M::Group,     G::Held,     L::Cycling,     P::Pending,         R::Cordoning),
            Self::Waiting            => (C::Reversible, N::NotYet,    S::None,  S::None,  M::IfWaited,  G::Held,     L::Wait,        P::WaitingPods,     R::Cordoning),
            Self::AskingToGoFirst    => (C::Reversible, N::NotYet,    S::Drain, S::None,  M::Group,     G::Held,     L::Cycling,     P::Pending,         R::Cordoning),
            Self::Surging            => (C::Reversible, N::Requested, S::Surge, S::None,  M::IfWaited,  G::IfWaited, L::Equilibrium, P::Pending,         R::ScalingUp),
            Self::Proving            => (C::Reversible, N::Booting,   S::Surge, S::None,  M::IfWaited,  G::IfWaited, L::ScaleUp,     P::Pending,         R::ScalingUp),
            Self::Queued             => (C::Reversible, N::Proven,    S::Surge, S::None,  M::IfWaited,  G::IfWaited, L::None,        P::Pending,         R::ScalingUp),
            Self::AskingToCordon     => (C::Reversible, N::Proven,    S::Drain, S::None,  M::Group,     G::Held,     L::Cycling,     P::Pending,         R::Cordoning),
            Self::Cordoning          => (C::Reversible, N::Serving,   S::Drain, S::None,  M::PreDrain,  G::Held,     L::Cycling,     P::Pending,         R::Cordoning),
            Self::Draining           => (C::Reversible, N::Serving,   S::Drain, S::None,  M::Excluded,  G::Held,     L::Cycling,     P::DrainingPods,    R::Emptying),
            Self::Terminating        => (C::Committed,  N::Settled,   S::None,  S::None,  M::PostDrain, G::Held,     L::Cycling,     P::TerminatingNode, R::Emptying),
            Self::ShuttingDown       => (C::Committed,  N::Settled,   S::None,  S::Surge, M::PostDrain, G::Held,     L::None,        P::TerminatingNode, R::Recovering),
            Self::Recovered          => (C::Committed,  N::Settled,   S::None,  S::Drain, M::PostDrain, G::Held,     L::None,        P::TerminatingNode, R::Recovering),
            Self::Replacing          => (C::Committed,  N::Booting,   S::None,  S::None,  M::None,      G::Held,     L::ScaleUp,     P::TerminatingNode, R::ScalingUp),
            Self::Emptied            => (C::Reversible, N::Settled,   S::None,  S::None,  M::PostDrain, G::Held,     L::Cycling,     P::Maintaining,     R::Emptying),
            Self::Retrying           => (C::Committed,  N::Settled,   S::None,  S::None,  M::PostDrain, G::Held,     L::Cycling,     P::Maintaining,     R::Emptying),
            Self::Working            => (C::Committed,  N::Settled,   S::None,  S::None,  M::PostDrain, G::Held,     L::Work,        P::Maintaining,     R::Emptying),
            Self::Rebooting          => (C::Committed,  N::Settled,   S::None,  S::None,  M::PostDrain, G::Held,     L::Reboot,      P::Maintaining,     R::Emptying),
            Self::Verifying          => (C::Committed,  N::Settled,   S::None,  S::None,  M::PostDrain, G::Held,     L::Reboot,      P::Maintaining,     R::Emptying),
            Self::Halted             => (C::Committed,  N::Settled,   S::None,  S::None,  M::PostDrain, G::Held,     L::None,        P::Healing,         R::Healing),
            Self::Recovering         => (C::Committed,  N::Settled,   S::None,  S::Surge, M::None,      G::Held,     L::Recovery,    P::TerminatingNode, R::Recovering),
            Self::RollingBack        => (C::Undoing,    N::Requested, S::None,  S::None,  M::Group,     G::None,     L::None,        P::Healing,         R::Healing),
            Self::Restoring          => (C::Undoing,    N::Requested, S::None,  S::None,  M::Group,     G::None,     L::None,        P::Healing,         R::Healing),
            Self::Shrinking          => (C::Undoing,    N::Doubled,   S::None,  S::None,  M::Group,     G::None,     L::None,        P::Healing,         R::Healing),
            Self::DrainingSurplus    => (C::Undoing,    N::Settled,   S::Drain, S::None,  M::Group,     G::None,     L::Cycling,     P::Healing,         R::Healing),
            Self::RetiringSurplus    => (C::Undoing,    N::Settled,   S::Drain, S::None,  M::Group,     G::None,     L::Cycling,     P::Healing,         R::Healing),
            Self::TerminatingSurplus => (C::Undoing,    N::Settled,   S::None,  S::None,  M::Group,     G::None,     L::Cycling,     P::Healing,         R::Healing),
            Self::Stranded           => (C::Undoing,    N::Settled,   S::None,  S::None,  M::Group,     G::None,     L::None,        P::Failed,          R::Healing),
            Self::Done               => (C::Idle,       N::Settled,   S::None,  S::None,  M::None,      G::None,     L::None,        P::Successful,      R::Nothing),
            Self::Unknown            => (C::Idle,       N::Settled,   S::None,  S::None,  M::Group,     G::Held,     L::None,        P::Healing,         R::Nothing),
        };
        Meaning { course, spare, slot, freed, marks, grant, limit, phase, shown }
    }

    /// The step that a record stores for this state.
    pub(crate) fn step(self) -> Option<Step> {
        Some(match self {
            Self::New | Self::Unknown => return None,
            Self::AskingToWait | Self::AskingToGoFirst | Self::AskingToCordon => Step::Asking,
            Self::Waiting => Step::Waiting,
            Self::Surging => Step::Surging,
            Self::Proving => Step::Proving,
            Self::Queued => Step::Queued,
            Self::Cordoning => Step::Cordoning,
            Self::Draining => Step::Draining,
            Self::Terminating => Step::Terminating,
            Self::ShuttingDown => Step::ShuttingDown,
            Self::Recovered => Step::Recovered,
            Self::Replacing => Step::Replacing,
            Self::Recovering => Step::Recovering,
            Self::RollingBack => Step::RollingBack,
            Self::Restoring | Self::Shrinking => Step::Restoring,
            Self::DrainingSurplus | Self::RetiringSurplus => Step::DrainingSurplus,
            Self::TerminatingSurplus => Step::TerminatingSurplus,
            Self::Emptied | Self::Retrying => Step::Emptied,
            Self::Working => Step::Working,
            Self::Rebooting => Step::Rebooting,
            Self::Verifying => Step::Verifying,
            Self::Stranded | Self::Halted => Step::Stranded,
            Self::Done => Step::Done,
        })
    }
}

/// Which way a node is going.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Course {
    Idle,
    /// Forward, and a cancellation still rolls the node back.
    Reversible,
    /// Forward, whatever becomes of the request.
    Committed,
    Undoing,
}

/// How far a node's replacement has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spare {
    NotYet,
    /// A replacement may have been asked for. Only the provider can tell.
    Requested,
    Booting,
    Proven,
    /// The replacement stands in for the cordoned node, unless that goes first.
    Serving,
    /// No more instances are expected.
    Settled,
    /// A second replacement is on its way.
    Doubled,
}

/// Which of its request's limits a node counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    None,
    /// `surge`.
    Surge,
    /// `concurrency`, as well as `surge`.
    Drain,
}

/// The marks on the old node. Each value from `Group` on includes that one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Marking {
    None,
    /// The note of its group, and on the way forward the steering taint.
    Group,
    /// The cordon, if `waitBeforeSurge` began with one.
    IfWaited,
    /// The cordon, and the call for pre-drain hooks.
    PreDrain,
    /// The cordon, and the exclusion from load balancers.
    Excluded,
    /// The cordon, the exclusion, and the call for post-drain hooks.
    PostDrain,
}

/// Whether the old node has a NodeDisruption.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grant {
    None,
    /// The node has a NodeDisruption only if `waitBeforeSurge` began with one.
    IfWaited,
    Held,
}

/// The setting that limits the time in a state.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    None,
    Wait,
    Cycling,
    ScaleUp,
    Equilibrium,
    Recovery,
    Work,
    Reboot,
}

/// What a node makes of its request's phase. The greatest among the unfinished nodes wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Shown {
    Nothing,
    Recovering,
    ScalingUp,
    Cordoning,
    Emptying,
    Healing,
}
