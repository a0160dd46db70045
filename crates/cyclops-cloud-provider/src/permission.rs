use derive_setters::Setters;

/// A part of Cyclops that takes permissions of its own in the cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Feature {
    /// The Detach strategy.
    Detach,
    /// The rollback of a group that is at its limits, or whose members are protected.
    RollBack,
    /// The termination of a member through its group.
    Retire,
    /// The change of a group's size.
    Resize,
    /// Reading the health of load balancers' targets.
    LoadBalancers,
    /// Finding other rolls, protection and the causes of failed launches.
    Preflight,
    /// Comparing members with what their group would launch.
    Observe,
    /// The tags of a machine pool's group.
    Pools,
    /// The Create strategy.
    Create,
}

/// One thing that a feature does in the cloud, and whether it may.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Permission {
    /// The cloud's name for it, as a policy would have it.
    #[setters(skip)]
    pub action: String,
    /// What came of trying it.
    #[setters(skip)]
    pub access: Access,
    /// The feature cannot succeed without it.
    pub is_required: bool,
}

impl Permission {
    /// A permission that the feature can do without.
    pub fn new(action: impl Into<String>, access: Access) -> Self {
        Self { action: action.into(), access, is_required: false }
    }
}

/// Whether the caller has a permission.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// The cloud did not deny it.
    Granted,
    /// Holds the cloud's words.
    Denied(String),
    /// Holds the reason why the trial says nothing.
    Unknown(String),
}
