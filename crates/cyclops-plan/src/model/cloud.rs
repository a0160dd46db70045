use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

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
    /// The provider can only resize the group, not take an instance out or put one in.
    pub resizes_only: bool,
    pub tags: BTreeMap<String, String>,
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
