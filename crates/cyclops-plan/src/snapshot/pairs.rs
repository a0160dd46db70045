use std::collections::BTreeSet;

use crate::model::Name;

/// A many-to-many index, which is looked up by its first name.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Pairs(BTreeSet<(Name, Name)>);

impl Pairs {
    pub(super) fn set(&mut self, key: &Name, value: &Name, is_paired: bool) {
        let pair = (key.clone(), value.clone());
        if is_paired {
            self.0.insert(pair);
        } else {
            self.0.remove(&pair);
        }
    }

    pub(super) fn contains(&self, key: &Name, value: &Name) -> bool {
        self.0.contains(&(key.clone(), value.clone()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn under(&self, key: &str) -> impl Iterator<Item = &Name> + use<'_> {
        let key = Name::from(key);
        let pairs = self.0.range((key.clone(), Name::new())..);
        pairs.take_while(move |(found, _)| *found == key).map(|(_, value)| value)
    }
}
