//! How long instances take to shut down, so that the cloud is asked about when it will say yes.

use std::{collections::BTreeMap, time::Duration};

use crate::{Timestamp, time::TimeExt};

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// Where shutdowns usually take less than this, a node waits for its own without recording a step.
const BRIEF: Duration = Duration::from_millis(600);

#[derive(Debug, Default)]
pub(crate) struct Shutdowns {
    /// When we terminated each instance that we have not seen gone.
    begun: BTreeMap<String, Timestamp>,
    usual: Option<Duration>,
}

impl Shutdowns {
    pub(super) fn begin(&mut self, instance: &str, now: Timestamp) {
        self.begun.insert(instance.to_owned(), now);
    }

    /// The instance was still there at `last_look`, and is gone `now`.
    pub(super) fn end(&mut self, instance: &str, last_look: Timestamp, now: Timestamp) {
        let Some(begun) = self.begun.remove(instance) else { return };
        let (least, most) = (last_look.elapsed_since(begun), now.elapsed_since(begun));
        // If the first look was late enough, an earlier one may be too.
        let took = if least.is_zero() { most * 15 / 16 } else { (least + most) / 2 };
        // One instance that hangs must not make us slow to look at the next.
        self.usual = Some(self.usual.map_or(took, |usual| took.min(usual * 2 + SHORTEST_PAUSE)));
    }

    /// When an instance that we terminated should have ended, if shutdowns here take only a moment.
    pub(crate) fn brief_until(&self, instance: &str) -> Option<Timestamp> {
        self.usual.filter(|usual| *usual < BRIEF)?;
        Some(self.begun.get(instance)?.plus(BRIEF * 2))
    }

    /// When to poll an instance that we terminated: when it is usually gone, then with backoff.
    pub(crate) fn next_look(&self, instance: &str, last_look: Timestamp) -> Option<Timestamp> {
        let begun = *self.begun.get(instance)?;
        let Some(usual) = self.usual else {
            // No shutdown has ended yet, and this one will hardly be quicker than the first.
            let waited = last_look.elapsed_since(*self.begun.values().min()?);
            return Some(last_look.plus(waited.max(SHORTEST_PAUSE)));
        };
        let due = begun.plus(usual.max(SHORTEST_PAUSE));
        let pause = last_look.elapsed_since(due).max(usual / 8).max(SHORTEST_PAUSE);
        Some(if last_look < due { due } else { last_look.plus(pause) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The looks that it takes to see an instance gone, and how late the last is.
    fn follow(shutdowns: &mut Shutdowns, takes: Duration) -> (usize, Duration) {
        let mut looks = vec![Timestamp::UNIX_EPOCH];
        shutdowns.begin("i", looks[0]);
        while looks[looks.len() - 1] < looks[0].plus(takes) {
            looks.extend(shutdowns.next_look("i", looks[looks.len() - 1]));
        }
        let [first, .., last] = looks[..] else { unreachable!() };
        shutdowns.end("i", looks[looks.len() - 2], last);
        (looks.len() - 1, last.elapsed_since(first.plus(takes)))
    }

    #[test]
    fn after_a_few_instances_an_end_is_seen_soon_and_in_few_looks() {
        let (mut shutdowns, takes) = (Shutdowns::default(), Duration::from_secs(45));
        let runs: Vec<_> = (0..20).map(|_| follow(&mut shutdowns, takes)).collect();
        assert!(
            runs[5..].iter().all(|(looks, late)| *looks <= 2 && *late <= takes / 8),
            "{runs:?}"
        );

        follow(&mut shutdowns, Duration::from_hours(1));
        assert!(follow(&mut shutdowns, takes).1 < takes * 2);
    }
}
