/// What a provider can do with a group.
///
/// Every provider can read groups and instances, set a size, and retire a member. The default
/// promises the rest too, so a provider that can do no more must say so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// An instance can run outside its group. That takes `request_replacements`, `terminate`,
    /// `reinstate`, `withdraw` and `set_max_size`, and allows the Detach strategy.
    pub can_detach: bool,
}

impl Capabilities {
    /// The least that a provider offers. Its groups are served by the Resize strategy.
    pub const RESIZE_ONLY: Self = Self { can_detach: false };
}

impl Default for Capabilities {
    fn default() -> Self {
        Self { can_detach: true }
    }
}
