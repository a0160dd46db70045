/// What a provider can do with a group.
///
/// Every provider can read groups and instances, and retire a member. One that cannot create can set a
/// size. The default promises detaching too, so a provider that can do no more must say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// An instance can run outside its group. That takes `request_replacements`, `terminate`,
    /// `reinstate`, `withdraw` and `set_max_size`, and allows the Detach strategy.
    pub can_detach: bool,
    /// The group has no size to set, and launches one instance when it is asked. That takes `launch`,
    /// `cancel_launch` and `release_launch`, and allows only the Create strategy.
    pub can_create: bool,
}

impl Capabilities {
    /// The least that a provider offers. Its groups are served by the Resize strategy.
    pub const RESIZE_ONLY: Self = Self { can_detach: false, can_create: false };

    /// The groups are served by the Create strategy.
    pub const ON_DEMAND: Self = Self { can_detach: false, can_create: true };
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { can_detach: true, can_create: false }
    }
}
