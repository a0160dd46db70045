//! When a pool's unhealthy machines may be replaced.

use std::ops::RangeInclusive;

use super::amount::{Amount, whole_number};

/// What [`RepairLimit::from_range`] accepts, for the API server.
pub(super) const RANGE_PATTERN: &str = "[[][0-9]{1,9}-[0-9]{1,9}[]]|[0-9]{1,9}-[0-9]{1,9}";

/// A pool's circuit breaker. When too many machines are unhealthy at once the fault is probably
/// not theirs, and replacing them would only make it worse.
///
/// ```
/// use cyclops_api::cyclops::v1alpha1::RKEMachinePool;
///
/// let pool = RKEMachinePool::default().with_max_unhealthy("40%");
/// assert!(pool.repair_limit(6)?.allows(2));
/// assert!(!pool.repair_limit(6)?.allows(3));
/// assert!(!pool.repair_limit(2)?.allows(1));
/// # Ok::<(), cyclops_api::FieldError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepairLimit(RangeInclusive<u32>);

impl RepairLimit {
    /// Whether machines may be replaced while this many of the pool's are not healthy. Those that
    /// are still starting count too.
    pub fn allows(&self, unhealthy: u32) -> bool {
        self.0.contains(&unhealthy)
    }

    /// The numbers of unhealthy machines that it allows.
    pub fn range(&self) -> RangeInclusive<u32> {
        self.0.clone()
    }

    pub(super) fn at_most(most: Amount, machines: u32) -> Self {
        Self(0..=most.rounded_down(machines))
    }

    /// The brackets are optional, since Rancher's own documentation leaves them out.
    pub(super) fn from_range(text: &str) -> Result<Self, String> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        match bare
            .split_once('-')
            .and_then(|(least, most)| Some((whole_number(least)?, whole_number(most)?)))
        {
            Some((least, most)) if least <= most => Ok(Self(least..=most)),
            _ => {
                Err(format!("{text:?} is not a range such as [3-5], with the smaller number first"))
            }
        }
    }
}
