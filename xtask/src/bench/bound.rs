//! How fast a world could be cycled by a tool that took no time itself.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use cyclops_lab::aws::Cloud;

use super::world::World;

/// The times that a run has drawn. They go by the order of the launches and of the terminations,
/// whichever nodes those are for.
pub(super) struct Draws {
    /// From each launch until its old node could be empty: the boot, the start of the DaemonSet's
    /// pod, and the stop of the old node's pods.
    pub(super) spans: Vec<Duration>,
    pub(super) shutdowns: Vec<Duration>,
}

impl Draws {
    /// Only the `occupied` nodes have pods to stop, and they are taken to go first.
    pub(super) fn of(world: &World, cloud: &Cloud, occupied: usize) -> Self {
        let replacements = cloud.instances.values().skip(world.nodes as usize).enumerate();
        let pod_times = |index| world.pod_time * if index < occupied { 2 } else { 1 };
        let spans = replacements.map(|(index, it)| it.boot_time + pod_times(index)).collect();
        Self { spans, shutdowns: cloud.shutdown_times.clone() }
    }

    /// The earliest that the last termination could be, and then its shutdown.
    pub(super) fn lower_bound(&self, world: &World) -> Duration {
        let by_budget = world.apps.iter().map(|app| {
            // A StatefulSet makes the next pod only once the last has stopped.
            let round = world.pod_time * if app.is_stateful { 2 } else { 1 };
            round * app.replicas.div_ceil(app.max_unavailable)
        });
        let by_slots = self.spans.iter().sum::<Duration>() / world.concurrency;
        by_budget.fold(by_slots, Duration::max) + self.shutdowns.last().copied().unwrap_or_default()
    }

    /// The shortest run, with no wait for any budget. Nothing beats launching each replacement as
    /// soon as a slot is free.
    pub(super) fn best_schedule(&self, world: &World) -> Duration {
        let mut free_at: BinaryHeap<_> =
            (0..world.concurrency).map(|_| Reverse(Duration::ZERO)).collect();
        let mut terminations = Vec::new();
        for span in &self.spans {
            if let Some(mut first) = free_at.peek_mut() {
                first.0 += *span;
                terminations.push(first.0);
            }
        }
        terminations.sort();
        let ends = terminations.into_iter().zip(&self.shutdowns).map(|(at, takes)| at + *takes);
        ends.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use cyclops_lab::Scoring;

    use super::*;

    #[test]
    fn the_bound_is_the_boots_or_the_tightest_budget_and_then_the_last_shutdown() {
        let mut world = World::small(Scoring::default());
        let seconds = |all: [u64; 4]| all.map(Duration::from_secs).into();
        let mut draws = Draws { spans: seconds([6, 6, 6, 12]), shutdowns: seconds([1, 1, 1, 2]) };
        assert_eq!(draws.lower_bound(&world).as_secs(), 12);
        assert_eq!(draws.best_schedule(&world).as_secs(), 20);
        world.apps[0].is_stateful = true;
        assert_eq!(draws.lower_bound(&world).as_secs(), 14);
        draws.shutdowns[0] = Duration::from_secs(30);
        assert_eq!(draws.best_schedule(&world).as_secs(), 36);
    }
}
