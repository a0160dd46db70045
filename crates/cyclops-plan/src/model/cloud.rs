use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use cyclops_api::atlassian::v1::SurgeStrategy;

/// A cloud group. One that the cloud does not know is the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub exists: bool,
    pub size: i64,
    pub min_size: i64,
    pub max_size: i64,
    pub members: Members,
    /// No longer members, but the group has yet to let go of them.
    pub leaving: BTreeSet<String>,
    pub max_awaiting_replacement: Option<usize>,
    /// Why the group would not launch a usable replacement now.
    pub obstacle: Option<String>,
    /// Why it would not terminate a member now.
    pub retirement_obstacle: Option<String>,
    /// Why it would not take an instance back now.
    pub reinstatement_obstacle: Option<String>,
    /// The members whose launch a hook holds, or whose termination the group has given up.
    pub held: BTreeSet<String>,
    /// The zones that the group keeps even, by terminating members of its own choice.
    pub balanced_zones: Vec<String>,
    pub target_groups: Vec<String>,
    /// Its load balancers that have no target group.
    pub other_load_balancers: Vec<String>,
    /// The service that owns the group, and rolls it too.
    pub manager: Option<String>,
    /// The group keeps instances in reserve, which are not members.
    pub has_reserve: bool,
    pub scaling: Scaling,
    pub tags: BTreeMap<String, String>,
    /// Our launches that have not been released, by name.
    pub launches: BTreeMap<String, Launched>,
    /// How the group replaces outdated members by itself, and how to stop that.
    pub own_roll: Option<String>,
}

/// How a group comes by a new member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scaling {
    /// It keeps a size that we can set, and an instance can run outside it.
    #[default]
    Detachable,
    /// It keeps a size that we can set, and no instance can be taken out or put in.
    ResizeOnly,
    /// It has no size, and launches one instance when it is asked: a Karpenter pool.
    OnDemand,
    /// It keeps a size that we cannot set: a static Karpenter pool.
    Static,
}

impl Scaling {
    /// The strategy that the group's records name, where there is no choice.
    pub(crate) fn only_strategy(self) -> Option<SurgeStrategy> {
        match self {
            Self::Detachable => None,
            Self::ResizeOnly => Some(SurgeStrategy::Resize),
            Self::OnDemand | Self::Static => Some(SurgeStrategy::Create),
        }
    }

    pub(crate) fn is_karpenters(self) -> bool {
        matches!(self, Self::OnDemand | Self::Static)
    }
}

/// How far one of our launches has come.
#[derive(Clone, Debug, PartialEq)]
pub struct Launched {
    pub instance: Option<String>,
    /// Why it has no instance yet.
    pub problem: Option<String>,
    /// How it differs from what its group would launch now.
    pub drift: Option<String>,
    pub is_ending: bool,
}

/// A group's members by provider ID, with sums that each node's decisions would else recompute.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Members {
    by_id: BTreeMap<String, Member>,
    units: i64,
    are_weighted: bool,
}

impl FromIterator<(String, Member)> for Members {
    fn from_iter<I: IntoIterator<Item = (String, Member)>>(members: I) -> Self {
        let by_id = BTreeMap::from_iter(members);
        Self {
            units: by_id.values().filter(|it| it.counts()).map(|it| it.weight).sum(),
            are_weighted: by_id.values().any(|member| member.weight != 1),
            by_id,
        }
    }
}

impl Deref for Members {
    type Target = BTreeMap<String, Member>;

    fn deref(&self) -> &Self::Target {
        &self.by_id
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub state: MemberState,
    pub zone: String,
    /// How much the member counts for in the group's size.
    pub weight: i64,
    /// The member is protected from scale-in.
    pub is_protected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberState {
    Launching,
    InService,
    SetAside,
    Terminating,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Running,
    Stopped,
    Terminating,
    Terminated,
    /// The cloud does not list it: it is long gone, or very new.
    Unlisted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    pub state: InstanceState,
    /// The launch time, by the cloud's clock.
    pub launched: Option<crate::Timestamp>,
    /// The provider's reads do not lag, so an instance that it does not list is none of its own.
    pub is_exact: bool,
}

impl InstanceState {
    /// Whether the instance has been terminated, or is being. That cannot be undone.
    pub(crate) fn is_ending(self) -> bool {
        matches!(self, Self::Terminating | Self::Terminated)
    }
}

impl Member {
    /// Whether the member counts towards the group's size.
    pub(crate) fn counts(&self) -> bool {
        matches!(self.state, MemberState::Launching | MemberState::InService)
    }
}

impl Group {
    pub(crate) fn state_of(&self, instance: &str) -> Option<MemberState> {
        self.members.get(instance).map(|member| member.state)
    }

    pub(crate) fn counts(&self, instance: &str) -> bool {
        self.members.get(instance).is_some_and(Member::counts)
    }

    /// Whether the group keeps an instance that it was terminating, for a person to look at.
    pub(crate) fn retains(&self, instance: &str) -> bool {
        self.held.contains(instance) && self.state_of(instance) == Some(MemberState::Terminating)
    }

    /// How much the group has yet to launch. Below zero, it may be about to terminate something.
    pub fn shortfall(&self) -> i64 {
        self.size - self.members.units
    }

    pub(crate) fn is_weighted(&self) -> bool {
        self.members.are_weighted
    }

    pub(crate) fn weight_of(&self, instance: &str) -> i64 {
        self.members.get(instance).map_or(1, |member| member.weight)
    }
}
