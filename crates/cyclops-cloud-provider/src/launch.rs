use std::collections::BTreeMap;

use derive_setters::Setters;

/// A request for one instance, to replace a member of a group that launches on demand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Launch {
    /// A DNS label. The same name never launches a second instance while the first exists.
    #[setters(into)]
    pub name: String,
    /// The `namespace/name` of the request, which the new Node's marks must name.
    #[setters(into)]
    pub owner: String,
    /// The provider ID of the member that is to be replaced.
    #[setters(into)]
    pub replaces: String,
    /// The labels of that member's Node, which tell its zone and its type.
    pub labels: BTreeMap<String, String>,
    /// What that Node's pods request in all, in thousandths of each resource's unit.
    pub requests: BTreeMap<String, i64>,
    /// Any type of machine that holds those pods will do, and not only the member's own.
    pub is_type_open: bool,
}

/// How far a [`Launch`] has come, until it is released or gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct LaunchStatus {
    /// The launch's name.
    #[setters(into)]
    pub name: String,
    /// The provider ID of its instance, once it has one. That instance is a member.
    #[setters(into)]
    pub instance: Option<String>,
    /// Why it has no instance yet, if the cloud says.
    #[setters(into)]
    pub problem: Option<String>,
    /// How it differs from what the group would launch now, if it does.
    #[setters(into)]
    pub drift: Option<String>,
    /// It is being taken away, which cannot be undone.
    pub is_ending: bool,
}
