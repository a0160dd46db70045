use std::{collections::HashSet, hash::Hash, sync::Arc};

/// One copy of each distinct value, for the many records that have it in common.
#[derive(Debug)]
pub(super) struct Copies<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Copies<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: ?Sized + Eq + Hash> Copies<T> {
    pub(super) fn share(&mut self, value: &mut Arc<T>) {
        match self.0.get(value) {
            Some(known) => value.clone_from(known),
            None => drop(self.0.insert(value.clone())),
        }
    }

    /// Drops the values that no record has any more.
    pub(super) fn sweep(&mut self) {
        self.0.retain(|it| Arc::strong_count(it) > 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_one_copy_until_the_last_is_dropped() {
        let mut copies = Copies::<str>::default();
        let mut values = ["a", "b", "a"].map(Arc::from);
        for value in &mut values {
            copies.share(value);
        }
        let [first, other, last] = values;
        assert!(Arc::ptr_eq(&first, &last));
        drop((first, other));
        copies.sweep();
        assert_eq!(copies.0, HashSet::from([last]));
    }
}
