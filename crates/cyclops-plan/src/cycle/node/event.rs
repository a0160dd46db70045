/// How a step has ended. The machine decides where that leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::VariantArray))]
pub(super) enum Event {
    /// The step has done its job.
    Completed,
    /// There is nothing to replace, to undo or to wait for.
    NothingLeft,
    /// The instance has no pods to drain, or someone else is terminating it. In place: the Node is gone.
    AlreadyEmpty,
    /// An earlier request has asked for the replacement already.
    AlreadySurged,
    /// A limit, a pause, the schedule or a pod with nowhere to go holds the node.
    Held,
    /// The replacement was fit for use, and no longer is.
    ReplacementLost,
    /// The instance has begun to shut down.
    Ending,
    /// The instance is shutting down, and the displaced workloads are whole.
    Whole,
    /// The instance is gone, and its replacement is still to come.
    Vacated,
    /// The instance died by itself, and its group is replacing it a second time.
    ReplacedTwice,
    /// The surplus replacement must be drained.
    SurplusInUse,
    /// The surplus replacement is drained, and can leave its group only by being terminated.
    SurplusDrained,
    /// The surplus replacement has left its group, and still runs.
    SurplusLeft,
    /// All has been put back.
    Undone,
    /// The work Job has been made, and can be recorded.
    WorkDue,
    /// The reboot Job has been made, and can be recorded.
    RebootDue,
    /// A node that is stranded in place is given up.
    Released,
    /// All has been put back, and another replacement may do better. In place: a person has asked.
    TryAgain,
    /// Something cannot be put back.
    Stuck,
    RolledBack,
    Failed,
}
