//! What a group would mean for a request, for `kubectl cycle plan`.

use std::collections::BTreeSet;

use cyclops_api::atlassian::v1::{CycleSettings, SurgeStrategy};

use crate::{
    cycle::{
        capacity::{mismatch, settings_in},
        finding::{Finding, Hazard},
    },
    model::{Group, Node, Scaling},
    text,
};

/// What a preview needs to know of a cloud group.
#[derive(Clone, Debug, Default)]
pub struct CloudGroup {
    pub name: String,
    pub exists: bool,
    pub is_at_maximum: bool,
    pub scaling: Scaling,
    /// How many of its instances may be detached and await their replacements, if it limits that.
    pub most_awaiting: Option<usize>,
    pub members: BTreeSet<String>,
    /// The provider IDs of the members known to match what the group would launch now.
    pub current: BTreeSet<String>,
}

impl CloudGroup {
    pub fn of(name: &str, group: &Group) -> Self {
        Self {
            name: name.to_owned(),
            exists: group.exists,
            is_at_maximum: group.exists
                && group.size >= group.max_size
                && !group.scaling.is_karpenters(),
            scaling: group.scaling,
            most_awaiting: group.max_awaiting_replacement,
            members: group.members.keys().cloned().collect(),
            current: BTreeSet::new(),
        }
    }

    pub(crate) fn findings(&self, settings: &CycleSettings, targets: &[&Node]) -> Vec<Finding> {
        let about = |hazard, message: &str| {
            Finding::new(hazard, format!("cloud group {}", self.name), message)
        };
        let mismatch = mismatch(&self.name, self.scaling, settings).filter(|_| self.exists);
        let of_strategy = mismatch.map(|it| about(Hazard::Invalid, &it));
        let settings = settings_in(self.scaling, settings);
        let of_size =
            (self.is_at_maximum && !settings.drains_first()).then(|| match settings.strategy() {
                SurgeStrategy::Resize => about(
                    Hazard::NoHeadroom,
                    "it is at its maximum size, so the Resize strategy cannot grow it",
                ),
                _ => about(
                    Hazard::AtMaximum,
                    "it is at its maximum size, so a rollback must make room before it can take a \
                     node back",
                ),
            });
        let current = targets.iter().filter(|node| self.current.contains(&*node.provider_id));
        let current = text::some_of(current.map(|node| &node.meta.name), ", ");
        let of_image = (!current.is_empty()).then(|| {
            let message = "the replacements of these nodes would have the same image";
            about(Hazard::SameImage, &format!("{message}: {current}"))
        });
        let place =
            if self.scaling.is_karpenters() { "cluster has" } else { "account and region have" };
        let of_launch = (!self.exists)
            .then(|| about(Hazard::CannotLaunch, &format!("this {place} no such group")));
        [of_strategy, of_launch, of_size, of_image].into_iter().flatten().collect()
    }
}
