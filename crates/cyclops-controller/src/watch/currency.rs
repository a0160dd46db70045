//! How far the watches that a standby keeps have come.

use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Stage {
    Cold,
    /// The kind has been listed, or is one that need not be.
    Warm,
    /// The term has started, and the kind has caught up with it or is being listed anew.
    Current,
}

#[derive(Clone, Default)]
pub(crate) struct Currency(watch::Sender<Vec<Stage>>);

/// One kind's entry.
pub(super) struct Progress {
    all: Currency,
    index: usize,
}

impl Currency {
    pub(super) fn add(&self) -> Progress {
        let index = self.0.borrow().len();
        self.0.send_modify(|stages| stages.push(Stage::Cold));
        Progress { all: self.clone(), index }
    }

    pub(crate) fn is_warm(&self) -> bool {
        have_reached(&self.0.borrow(), Stage::Warm)
    }

    pub(crate) fn is_current(&self) -> bool {
        have_reached(&self.0.borrow(), Stage::Current)
    }

    pub(crate) async fn until_current(&self) {
        self.0.subscribe().wait_for(|stages| have_reached(stages, Stage::Current)).await.ok();
    }
}

fn have_reached(stages: &[Stage], least: Stage) -> bool {
    stages.iter().all(|stage| *stage >= least)
}

impl Progress {
    pub(super) fn set(&self, stage: Stage) {
        self.all.0.send_modify(|stages| {
            if let Some(own) = stages.get_mut(self.index) {
                *own = stage;
            }
        });
    }
}
