use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use crate::{CloudProvider, Error, Group};

/// Keeps a group that nobody asks about from staying in memory.
const KEPT_FOR: Duration = Duration::from_mins(10);

/// One view of a cloud's groups for all that ask, since calls are rationed across an account.
pub struct SharedView {
    provider: Arc<dyn CloudProvider>,
    reads: Mutex<BTreeMap<String, Read>>,
}

struct Read {
    began: Instant,
    group: Option<Arc<Group>>,
}

impl SharedView {
    /// A view that has read nothing yet.
    pub fn new(provider: Arc<dyn CloudProvider>) -> Self {
        Self { provider, reads: Mutex::default() }
    }

    /// The groups with these names, from reads that began at `since` or later. Those that need a
    /// new read share one call. A name that the cloud does not know is left out.
    pub async fn groups(&self, names: &[String], since: Instant) -> Result<Vec<Arc<Group>>, Error> {
        // Held across the call, so that whoever asks meanwhile can use its answer.
        let mut reads = self.reads.lock().await;
        reads.retain(|_, read| read.began.elapsed() < KEPT_FOR);

        let is_stale = |name: &&String| reads.get(*name).is_none_or(|read| read.began < since);
        let stale: Vec<_> = names.iter().filter(is_stale).cloned().collect();
        if !stale.is_empty() {
            let began = Instant::now();
            let found = self.provider.groups(&stale).await?;
            reads.extend(stale.into_iter().map(|name| (name, Read { began, group: None })));
            for group in found {
                reads.insert(group.name.clone(), Read { began, group: Some(Arc::new(group)) });
            }
        }
        Ok(names.iter().filter_map(|name| reads.get(name)?.group.clone()).collect())
    }
}
