//! For controllers that must ask something besides the API server: a task for each object, so that
//! one that is slow to answer holds up no other.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::{Duration, Instant},
};

use cyclops_plan::{Snapshot, model::Name};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::cache::Cache;

/// A large cluster always has news.
const GLANCE: Duration = Duration::from_millis(100);

/// Keeps a worker running for each of the keys, and for no other.
pub(crate) async fn supervise<W: Future<Output = Infallible> + Send + 'static>(
    cache: &Cache,
    keys: impl Fn(&Snapshot) -> BTreeSet<Name>,
    worker: impl Fn(Name) -> W,
) -> Infallible {
    let (mut tasks, mut running) = (JoinSet::new(), BTreeMap::new());
    loop {
        let wanted = keys(&cache.lock());
        for (_, task) in running.extract_if(.., |key, _| !wanted.contains(key)) {
            tokio::task::AbortHandle::abort(&task);
        }
        for key in &wanted {
            running.entry(key.clone()).or_insert_with(|| tasks.spawn(worker(key.clone())));
        }
        tokio::select! {
            () = until_changed(cache, &keys, &wanted) => {}
            Some(Err(error)) = tasks.join_next() => if error.is_panic() {
                std::panic::resume_unwind(error.into_panic());
            }
        }
    }
}

async fn until_changed<T: PartialEq>(cache: &Cache, read: impl Fn(&Snapshot) -> T, last: &T) {
    let mut news = cache.news();
    loop {
        sleep(GLANCE).await;
        news.mark_unchanged();
        if read(&cache.lock()) != *last || news.changed().await.is_err() {
            return;
        }
    }
}

/// The longer nothing happens, the less often a worker looks.
pub(crate) struct Pace {
    stirred: Instant,
    longest: Duration,
}

impl Pace {
    pub(crate) fn new(longest: Duration) -> Self {
        Self { stirred: Instant::now(), longest }
    }

    /// Something has been done, and its effect is expected soon.
    pub(crate) fn stir(&mut self) {
        self.stirred = Instant::now();
    }

    /// Returns early if `read` no longer gives `last`.
    pub(crate) async fn rest<T: PartialEq>(
        &mut self,
        cache: &Cache,
        read: impl Fn(&Snapshot) -> T,
        last: &T,
    ) {
        let pause = (self.stirred.elapsed() / 4).clamp(GLANCE, self.longest);
        if timeout(pause, until_changed(cache, read, last)).await.is_ok() {
            self.stir();
        }
    }
}
