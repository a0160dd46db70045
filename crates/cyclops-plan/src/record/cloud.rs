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
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub state: MemberState,
    pub zone: String,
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

    /// How many instances it has yet to launch. Below zero, it is about to terminate some.
    pub(crate) fn shortfall(&self) -> i64 {
        self.size - self.members.values().map(|member| i64::from(member.counts())).sum::<i64>()
    }
}
