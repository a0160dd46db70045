use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

use crate::wire::{apply, object, open_enum};

/// What one node's replacement has done to its cloud group. Sizes are changed only by these
/// recorded differences, so a resize by the group's owners is never overwritten.
#[apply(object)]
pub struct GroupLedger {
    /// The sum of our changes to the group's size.
    pub size_change: i64,
    /// The part of that which is still to be undone. A resize by the owners cancels it.
    pub size_offset: i64,
    /// How far we have raised the group's maximum size.
    pub max_size_offset: i64,
    /// The group's size without any change of ours. When this moves, the owners have resized it.
    pub owners_size: Option<i64>,
    /// The same for its maximum size.
    pub owners_max_size: Option<i64>,
    /// The change that is being made.
    pub pending: Option<GroupChange>,
    /// The changes that the cloud has refused in this attempt.
    pub refused: Vec<GroupChange>,
    /// The cloud's last refusal to take the old instance back. While it is recent, no room is made
    /// for another try.
    pub refused_reinstatement: Option<GroupChange>,
    /// An instance that counted for more or less than one has been withdrawn.
    pub has_weights: bool,
    /// The surplus replacement could not be drained, so it stays while it has pods.
    pub surplus_kept: bool,
    /// What could not be put back, and how to mend it.
    pub leftover: Option<String>,
}

open_enum! {
    /// A sort of change to a cloud group.
    pub enum GroupChangeKind {
        /// Put an instance back into the group, which grows by it.
        Reinstate = "Reinstate",
        /// Take an instance out of the group, which shrinks by it.
        Withdraw = "Withdraw",
        /// Terminate a member through the group, which may shrink by it.
        Retire = "Retire",
        /// Protect a member from scale-in.
        Protect = "Protect",
        /// Change the group's size.
        Resize = "Resize",
        /// Change the group's maximum size.
        MoveMaximum = "MoveMaximum",
    }
}

/// One change to a cloud group.
#[apply(object)]
pub struct GroupChange {
    /// Reinstate, Withdraw, Retire, Protect, Resize or MoveMaximum.
    pub kind: GroupChangeKind,
    /// The instance, where the change is about one.
    pub provider_id: Option<String>,
    /// The size, or the maximum size, before the change.
    pub from: i64,
    /// The same number after it.
    pub to: i64,
    /// When it was decided on.
    pub at: Option<MicroTime>,
    /// The cloud's reason for refusing it.
    pub refusal: Option<String>,
}
