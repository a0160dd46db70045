//! Has the group terminate the instance, and only then launch another, or shrink.

use super::{Removal, Strategy, create, scaling_group::removal};
use crate::{
    cycle::{Attempt, Pass, Rigour, Work},
    model::Node,
};

pub(super) struct RemoveFirst;

impl Strategy for RemoveFirst {
    fn removes_first(&self) -> bool {
        true
    }

    /// The end of the old instance is what prompts the launch.
    fn acquire<'a>(&self, _: &mut Pass<'a>, _: &mut Work<'a>) -> Attempt {
        Ok(())
    }

    /// Nothing need stand in, but no pod is evicted while the group cannot be read.
    fn stand_ins<'a>(
        &self,
        pass: &mut Pass<'a>,
        work: &mut Work<'a>,
        _: Rigour,
    ) -> Attempt<Vec<&'a Node>> {
        if !work.cycle.is_in_place() {
            pass.read_cached_group(work.cycle.group())?;
        }
        Ok(Vec::new())
    }

    fn remove_old<'a>(&self, pass: &mut Pass<'a>, work: &mut Work<'a>) -> Attempt<Removal> {
        let remove =
            if work.cycle.is_karpenters() { create::remove } else { removal::through_group };
        let removal = remove(pass, work)?;
        let is_refilled = !work.cycle.group().is_empty() && !work.settings().shrink;
        Ok(if removal == Removal::Gone && is_refilled { Removal::Vacated } else { removal })
    }
}
