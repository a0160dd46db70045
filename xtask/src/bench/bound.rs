//! How fast a world could be cycled by a tool that took no time itself.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use super::world::World;

/// A node's boot, its DaemonSet pod's start, and the stop of the old node's pods.
fn spans(world: &World, boots: &[Duration]) -> impl Iterator<Item = Duration> {
    boots.iter().map(|boot| *boot + world.pod_time * 2)
}

pub(super) fn lower_bound(world: &World, boots: &[Duration]) -> Duration {
    let by_budget = world.apps.iter().map(|app| {
        // A StatefulSet makes the next pod only once the last has stopped.
        let round = world.pod_time * if app.is_stateful { 2 } else { 1 };
        round * app.replicas.div_ceil(app.max_unavailable)
    });
    by_budget.fold(spans(world, boots).sum::<Duration>() / world.concurrency, Duration::max)
}

/// The shortest run, with no wait for any budget. The boots come in the order of the launches, so
/// nothing beats launching each as soon as a slot is free.
pub(super) fn best_schedule(world: &World, boots: &[Duration]) -> Duration {
    let mut free_at: BinaryHeap<_> =
        (0..world.concurrency).map(|_| Reverse(Duration::ZERO)).collect();
    for span in spans(world, boots) {
        if let Some(mut first) = free_at.peek_mut() {
            first.0 += span;
        }
    }
    free_at.into_iter().map(|end| end.0).max().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use cyclops_lab::Scoring;

    use super::*;

    #[test]
    fn the_bound_is_the_boots_or_the_tightest_budget() {
        let mut world = World::small(Scoring::default());
        let boots = [4, 4, 4, 10].map(Duration::from_secs);
        assert_eq!(lower_bound(&world, &boots).as_secs(), 10);
        assert_eq!(best_schedule(&world, &boots).as_secs(), 18);
        world.apps[0].is_stateful = true;
        assert_eq!(lower_bound(&world, &boots).as_secs(), 12);
    }
}
