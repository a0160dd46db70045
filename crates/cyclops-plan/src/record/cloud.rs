use std::collections::{BTreeMap, BTreeSet};

/// A cloud group. One that the cloud does not know is the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub exists: bool,
    pub size: i64,
    pub min_size: i64,
    pub max_size: i64,
    /// By provider ID.
    pub members: BTreeMap<String, Member>,
    /// No longer members, but the group has yet to let go of them.
    pub leaving: BTreeSet<String>,
    pub max_awaiting_replacement: Option<usize>,
    /// Why it would not launch a usable replacement now.
    pub obstacle: Option<String>,
    /// It keeps instances in reserve, which are not members.
    pub has_reserve: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub state: MemberState,
    pub zone: String,
    /// How much it counts for in the size.
    pub weight: i64,
    /// From scale-in.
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
    /// By the cloud's clock.
    pub launched: Option<crate::Timestamp>,
}

impl Member {
    /// Whether it counts towards the group's size.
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

    /// How much it has yet to launch. Below zero, it may be about to terminate something.
    pub(crate) fn shortfall(&self) -> i64 {
        self.size
            - self
                .members
                .values()
                .filter(|member| member.counts())
                .map(|member| member.weight)
                .sum::<i64>()
    }

    pub(crate) fn is_weighted(&self) -> bool {
        self.members.values().any(|member| member.weight != 1)
    }

    pub(crate) fn weight_of(&self, instance: &str) -> i64 {
        self.members.get(instance).map_or(1, |member| member.weight)
    }
}
