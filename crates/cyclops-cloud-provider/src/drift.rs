use std::{collections::BTreeMap, time::SystemTime};

use derive_setters::Setters;

/// How the members of some groups compare with what those groups would launch now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Drift {
    /// How each outdated instance differs, by provider ID.
    pub outdated: BTreeMap<String, Difference>,
    /// What could not be compared, in words for a status. Those members count as current.
    pub doubts: Vec<String>,
    /// When the cloud will remove a member for its age, by provider ID.
    pub expiries: BTreeMap<String, SystemTime>,
}

impl Drift {
    /// Takes in what was found of other groups.
    pub fn merge(&mut self, other: Self) {
        let Self { outdated, doubts, expiries } = other;
        self.outdated.extend(outdated);
        self.doubts.extend(doubts);
        self.expiries.extend(expiries);
    }
}

/// How one member is outdated.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Difference {
    /// What the instance was launched from.
    #[setters(skip)]
    pub has: String,
    /// What would be launched instead. The text must stay the same for as long as the launch does.
    #[setters(skip)]
    pub wants: String,
    /// The Go Cyclops would not have seen it, so users must ask for it to be acted on.
    pub needs_opt_in: bool,
}

impl Difference {
    /// A difference that is acted on by default.
    pub fn new(has: impl Into<String>, wants: impl Into<String>) -> Self {
        Self { has: has.into(), wants: wants.into(), needs_opt_in: false }
    }
}
