//! Promise 3, for what a group does by itself.

use crate::{CloudFact, Fact, Timestamp, world::World};

/// A group whose zones are uneven terminates a node with its pods on it.
pub(super) fn kept_even(world: &World, fact: &Fact, now: Timestamp) -> Option<String> {
    let Fact::Cloud(CloudFact::Unbalanced { instance }) = fact else { return None };
    let group = world.cycle_replacing(instance)?.group();
    let is_known = world.groups.get(group)?.last_stirred.is_none_or(|at| world.is_known(at, now));
    is_known.then(|| format!("the zones of {group} are uneven without {instance}"))
}
