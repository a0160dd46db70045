//! Marks, conditions, grants, Jobs and released pods follow from the recorded states, and from nothing
//! else. So one rule for each puts them on, takes them off, and collects those whose owner is gone.

mod conditions;
mod grants;
mod jobs;
mod marks;
mod pods;

use std::collections::BTreeMap;

pub(super) use self::marks::WantedMarks;
use super::{Pass, Waiting};

/// Why the objects that a request owns are not yet as they should be, by request name.
#[derive(Default)]
pub(super) struct Unsettled(BTreeMap<String, Waiting>);

impl Unsettled {
    pub(super) fn take(&mut self, request: &str) -> Option<Waiting> {
        self.0.remove(request)
    }

    fn note(&mut self, owner: &str, waiting: impl FnOnce() -> Waiting) {
        let request = owner.rsplit('/').next().unwrap_or(owner);
        if self.0.get(request).is_none_or(|known| known.is_brief) {
            self.0.insert(request.to_owned(), waiting());
        }
    }
}

pub(super) fn plan<'a>(pass: &mut Pass<'a>, running: &[WantedMarks<'a>]) -> Unsettled {
    let mut unsettled = Unsettled::default();
    marks::plan(pass, running, &mut unsettled);
    conditions::publish(pass, running, &mut unsettled);
    jobs::collect(pass, &mut unsettled);
    grants::give_back(pass, &mut unsettled);
    grants::pass_on_overrides(pass);
    pods::put_back(pass, &mut unsettled);
    pods::await_unseen(pass, &mut unsettled);
    unsettled
}
