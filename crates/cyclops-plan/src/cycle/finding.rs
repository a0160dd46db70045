//! What a preview finds in a request's way.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Hazard {
    Invalid,
    BudgetNeverAllows,
    SeveralBudgets,
    BudgetClosed,
    LocalVolume,
    Unreadable,
    CannotLaunch,
    NoHeadroom,
    DataLoss,
    NoController,
    SingleReplica,
    HostPath,
    ProtectedPod,
    NoRoomInZone,
    SameImage,
    AtMaximum,
    BudgetExhausted,
    BudgetSkipped,
    LongWait,
    OtherRequest,
    Held,
    Unschedulable,
    SparedPod,
    BudgetNeedsOwner,
    EvictionWebhook,
    UnlikeReplacement,
    ReturningPod,
    JobFails,
    CannotTerminate,
    Protected,
    UnevenZones,
    LastTarget,
    MissingPermission,
    OtherRoll,
    ManagedGroup,
    WarmPool,
    UnreadLoadBalancer,
    DownMeanwhile,
    NodeDown,
    NoTemplate,
    RollsItself,
}

/// Something that will block a request, or hurt.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The request cannot succeed until it is mended.
    pub blocks: bool,
    pub hazard: Hazard,
    /// The kind and name of the object that the finding is about.
    pub object: String,
    /// The first node on which the finding shows.
    pub node: Option<String>,
    pub message: String,
    pub remedy: &'static str,
}

impl Finding {
    pub(super) fn new(
        hazard: Hazard,
        object: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        let (blocks, remedy) = hazard.verdict();
        Self { blocks, hazard, object: object.into(), node: None, message: message.into(), remedy }
    }

    pub(super) fn with_remedy(self, remedy: &'static str) -> Self {
        Self { remedy, ..self }
    }

    pub(super) fn blocking(self, blocks: bool) -> Self {
        Self { blocks, ..self }
    }

    pub(super) fn on(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }
}

impl Hazard {
    pub(super) fn remedy(self) -> &'static str {
        self.verdict().1
    }

    #[expect(clippy::too_many_lines, reason = "a row for each hazard")]
    fn verdict(self) -> (bool, &'static str) {
        match self {
            Self::Invalid => (true, "Correct the request, or its NodeGroup."),
            Self::BudgetNeverAllows => {
                (true, "Loosen the budget. Under minAvailable, another replica will do too.")
            }
            Self::SeveralBudgets => (true, "Delete one of the budgets, or narrow its selector."),
            Self::BudgetClosed => (
                true,
                "Ask its owner to open it, or name it in the request's annotation \
                 cyclops.atlassian.com/override-budgets.",
            ),
            Self::LocalVolume => (
                true,
                "Move the data. If its application can rebuild it, annotate the claim with \
                 cyclops.atlassian.com/allow-loss=true.",
            ),
            Self::Unreadable => (true, "Ask its owner to correct it, or to delete it."),
            Self::CannotLaunch | Self::CannotTerminate => (true, "Mend that in the cloud first."),
            Self::NoHeadroom => {
                (true, "Raise the group's maximum size, or use the Detach strategy.")
            }
            Self::DataLoss => (false, "Make sure that its application can rebuild it."),
            Self::NoController => (false, "Give it a controller, or create it again afterwards."),
            Self::SingleReplica => (false, "Add a replica, or cycle when it may be down."),
            Self::HostPath => (false, "Copy what must be kept, or move it to a claim."),
            Self::ProtectedPod => (false, "Use the Wait method."),
            Self::NoRoomInZone => (
                false,
                "Make sure that the group launches in that zone. Otherwise add a node there first.",
            ),
            Self::SameImage => {
                (false, "Change the launch template first, if a new image is the aim.")
            }
            Self::AtMaximum => (false, "Raise the group's maximum size by the concurrency."),
            Self::BudgetExhausted => (false, "Get its pods healthy first."),
            Self::BudgetSkipped => (
                false,
                "If it should have a say, set cycleSettings.disruptionType to one of its types.",
            ),
            Self::LongWait => (false, "Allow for it in cyclingTimeout, or set waitBeforeSurge."),
            Self::OtherRequest => (false, "Wait for it, or cancel it."),
            Self::Held => (
                false,
                "End a pause with kubectl cycle resume. Wait for a closed schedule, or pass it \
                 with --override-schedule REASON.",
            ),
            Self::Unschedulable => (
                true,
                "Add a node that can take it, or loosen that rule. Where an autoscaler adds room, \
                 set cycleSettings.allowUnschedulable.",
            ),
            Self::SparedPod => (true, "Remove the pod, or change cycleSettings.drain."),
            Self::BudgetNeedsOwner => (
                false,
                "The drain waits until the pod ends, or an operator moves it or lifts the budget. \
                 If nothing will, loosen the budget.",
            ),
            Self::EvictionWebhook => (false, "Make sure that it lets the pod go, or moves it."),
            Self::UnlikeReplacement => (false, "Make sure that the group's new nodes do."),
            Self::ReturningPod => (
                false,
                "Narrow its tolerations, so that none covers node.kubernetes.io/unschedulable.",
            ),
            Self::Protected => {
                (true, "Turn that off, skip those nodes, or use the Resize strategy.")
            }
            Self::UnevenZones => (
                true,
                "Replace as many nodes at once as the group has zones, with room for them. Or \
                 suspend its AZRebalance process, or use the Detach strategy.",
            ),
            Self::LastTarget => (
                true,
                "Give that a second target, or raise the group's maximum size and use the Resize \
                 strategy.",
            ),
            Self::MissingPermission => (
                false,
                "If they are the operator's, grant it. kubectl cycle doctor lists them all.",
            ),
            Self::OtherRoll => (false, "The request waits until that has ended."),
            Self::ManagedGroup => (
                false,
                "Let that service roll out new images, and do not update the group during a request.",
            ),
            Self::RollsItself => (false, "Set that budget, and keep the pool's others beside it."),
            Self::WarmPool => {
                (false, "Empty the pool first, or replacements may have an old image.")
            }
            Self::UnreadLoadBalancer => (
                false,
                "Give the operator the IAM statement LoadBalancers, or set loadBalancerDelay to \
                 the time that it needs.",
            ),
            Self::DownMeanwhile => {
                (false, "Make sure that its application can do without it for that long.")
            }
            Self::NodeDown => (false, "Mend the node, or leave it out with kubectl cycle skip."),
            Self::NoTemplate => {
                (true, "Ask an administrator for that PodTemplate, or name another.")
            }
            Self::JobFails => (
                false,
                "Let it finish first. For later runs, raise backoffLimit, or ignore \
                 DisruptionTarget in podFailurePolicy.",
            ),
        }
    }
}
