use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Arc,
};

use super::row::{Keyed, Row};
use crate::model::{Index, Listing, Name, Subset};

/// News of one kind of object.
#[derive(Clone, Debug)]
pub enum Change<T> {
    /// The watch starts over, and will list every object again.
    ListBegan,
    Listed(T),
    /// The version of the whole list, just before its end.
    ListedAt(u64),
    ListEnded,
    /// The kind may not be listed, and is taken to have no objects.
    Forbidden,
    Watched(T),
    Deleted(T),
    /// The object from the reply to a call of ours, which may overtake the watch or trail it.
    Replied(T),
    /// A reply said that the object with this key and UID no longer exists.
    FoundGone {
        key: Name,
        uid: Name,
    },
}

impl<T: Row> Change<T> {
    /// The object's key, if the change is to only one object.
    pub(super) fn key(&self) -> Option<T::Id> {
        match self {
            Self::Listed(record)
            | Self::Watched(record)
            | Self::Replied(record)
            | Self::Deleted(record) => Some(record.key().clone()),
            Self::FoundGone { key, .. } => Some(key.clone().into()),
            Self::ListBegan | Self::ListedAt(_) | Self::ListEnded | Self::Forbidden => None,
        }
    }

    /// The object as it now is, if the news is of one that exists.
    pub fn record_mut(&mut self) -> Option<&mut T> {
        match self {
            Self::Listed(record) | Self::Watched(record) | Self::Replied(record) => Some(record),
            _ => None,
        }
    }
}

/// Records in the order of their versions.
type List<T> = Vec<Arc<T>>;

/// The cache of one kind. It never goes back in time, so the engine reads its own writes.
#[derive(Debug)]
pub struct Table<T: Row> {
    rows: BTreeSet<Keyed<T, T::Key>>,
    indexes: BTreeMap<Index, BTreeMap<Name, List<T>>>,
    subsets: BTreeMap<Subset, List<T>>,
    /// The watch has delivered everything up to this version.
    watched_version: u64,
    /// Objects that are gone, although the watch has yet to say so.
    buried: BTreeSet<T::Id>,
    /// The rows that the list under way has yet to touch. Those left at its end are gone.
    unlisted: BTreeSet<T::Id>,
    /// The rows that only a reply has vouched for since that list began.
    replied: BTreeSet<T::Id>,
    is_complete: bool,
    is_forbidden: bool,
}

impl<T: Row> Default for Table<T> {
    fn default() -> Self {
        Self {
            rows: BTreeSet::new(),
            indexes: BTreeMap::new(),
            subsets: BTreeMap::new(),
            watched_version: 0,
            buried: BTreeSet::new(),
            unlisted: BTreeSet::new(),
            replied: BTreeSet::new(),
            is_complete: false,
            is_forbidden: false,
        }
    }
}

impl<T: Row> Table<T> {
    pub fn get(&self, key: &T::Key) -> Option<&T> {
        self.shared(key).map(AsRef::as_ref)
    }

    pub(super) fn shared(&self, key: &T::Key) -> Option<&Arc<T>> {
        self.rows.get(key).map(|row| &row.0)
    }

    pub(super) fn all_shared(&self) -> impl Iterator<Item = &Arc<T>> {
        self.rows.iter().map(|row| &row.0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.all_shared().map(AsRef::as_ref)
    }

    pub(super) fn with_prefix(&self, prefix: Name) -> impl Iterator<Item = &Arc<T>>
    where
        T: Row<Id = Name, Key = str>,
    {
        let rows = self.rows.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        rows.map(|row| &row.0).take_while(move |record| record.key().starts_with(&*prefix))
    }

    pub(crate) fn count(&self) -> usize {
        self.rows.len()
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.is_forbidden
    }

    pub(super) fn find<'a>(
        &'a self,
        index: Index,
        key: &str,
    ) -> impl DoubleEndedIterator<Item = &'a T> + use<'a, T> {
        self.indexes.get(&index).and_then(|it| it.get(key)).into_iter().flatten().map(AsRef::as_ref)
    }

    /// Finds the records of many keys in rising order, in one walk of the index.
    pub(super) fn finder<'a>(&'a self, index: Index) -> impl FnMut(&str) -> &'a [Arc<T>] {
        let mut entries = self.entries(index).peekable();
        move |key| {
            while entries.next_if(|(passed, _)| passed.as_str() < key).is_some() {}
            entries.next_if(|(found, _)| *found == key).map_or(&[], |(_, records)| records)
        }
    }

    /// Swaps the key for the index's own copy of it, if there is one.
    pub(super) fn share_key(&self, index: Index, key: &mut Name) {
        if let Some((known, _)) = self.indexes.get(&index).and_then(|it| it.get_key_value(key)) {
            key.clone_from(known);
        }
    }

    pub(super) fn entries(&self, index: Index) -> impl Iterator<Item = (&Name, &List<T>)> {
        self.indexes.get(&index).into_iter().flatten()
    }

    pub(super) fn indexed(&self, index: Index) -> impl Iterator<Item = &T> {
        self.entries(index).flat_map(|(_, records)| records).map(AsRef::as_ref)
    }

    pub(super) fn subset(&self, subset: Subset) -> impl Iterator<Item = &T> {
        self.subsets.get(&subset).into_iter().flatten().map(AsRef::as_ref)
    }

    fn list(&mut self, listing: Listing<'_>) -> &mut List<T> {
        match listing {
            Listing::Under(index, key) => {
                self.indexes.entry(index).or_default().entry(key.clone()).or_default()
            }
            Listing::In(subset) => self.subsets.entry(subset).or_default(),
        }
    }

    pub(super) fn apply(&mut self, change: Change<T>) {
        match change {
            Change::ListBegan => {
                self.unlisted = self.iter().map(|record| record.key().clone()).collect();
                self.is_complete = false;
                // A list is never behind our replies, and after a restore of etcd versions restart.
                self.watched_version = 0;
                self.buried.clear();
            }
            Change::Forbidden => {
                *self = Self { is_complete: true, is_forbidden: true, ..Self::default() }
            }
            Change::ListedAt(version) => {
                self.watched_version = version;
                // A reply may be older than the list, and of an object that went in between.
                for key in std::mem::take(&mut self.replied) {
                    if self.get(key.borrow()).is_some_and(|record| record.version() <= version) {
                        self.remove(key.borrow());
                    }
                }
            }
            Change::ListEnded => {
                self.replied.clear();
                for key in std::mem::take(&mut self.unlisted) {
                    self.remove(key.borrow());
                }
                // Rows that come in order leave each node of the tree half empty, and this fills them.
                self.rows = std::mem::take(&mut self.rows).into_iter().collect();
                let lists = self.indexes.values_mut().flat_map(BTreeMap::values_mut);
                lists.for_each(Vec::shrink_to_fit);
                (self.is_complete, self.is_forbidden) = (true, false);
            }
            Change::Listed(record) => {
                self.replied.remove(record.key().borrow());
                self.put(record);
            }
            Change::Watched(record) => {
                self.watched_version = record.version();
                self.put(record);
            }
            Change::Replied(record) => {
                if record.version() > self.watched_version {
                    let key = record.key().borrow();
                    let is_listed = self.rows.contains(key) && !self.unlisted.contains(key);
                    if !self.is_complete && !is_listed {
                        self.replied.insert(record.key().clone());
                    }
                    self.put(record);
                }
            }
            Change::Deleted(record) => {
                self.watched_version = record.version();
                self.buried.remove(record.uid().borrow());
                self.remove_if_same(record.key().borrow(), record.uid());
            }
            Change::FoundGone { key, uid } => {
                let (key, uid) = (T::Id::from(key), T::Id::from(uid));
                if self.remove_if_same(key.borrow(), &uid) {
                    self.buried.insert(uid);
                }
            }
        }
    }

    fn put(&mut self, record: T) {
        let key = record.key().borrow();
        let is_newer =
            |stored: &T| stored.version() > record.version() && !self.unlisted.contains(key);
        if self.buried.contains(record.uid().borrow()) || self.get(key).is_some_and(is_newer) {
            return;
        }
        self.remove(key);
        let record = Arc::new(record);
        for listing in record.listings().into_iter().flatten() {
            let records = self.list(listing);
            let at = records.partition_point(|it| it.version() <= record.version());
            records.insert(at, record.clone());
        }
        self.rows.insert(Keyed::new(record));
    }

    fn remove_if_same(&mut self, key: &T::Key, uid: &T::Id) -> bool {
        let is_same = self.get(key).is_some_and(|record| record.uid() == uid);
        if is_same {
            self.remove(key);
        }
        is_same
    }

    fn remove(&mut self, key: &T::Key) {
        self.unlisted.remove(key);
        let Some(record) = self.rows.take(key).map(|row| row.0) else { return };
        for listing in record.listings().into_iter().flatten() {
            let records = self.list(listing);
            let first = records.partition_point(|it| it.version() < record.version());
            if let Some(offset) = records.iter().skip(first).position(|it| Arc::ptr_eq(it, &record))
            {
                records.remove(first + offset);
            }
            if let (true, Listing::Under(index, key)) = (records.is_empty(), listing) {
                self.indexes.entry(index).or_default().remove(key);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Change::*, *};
    use crate::model::{Meta, Node};

    fn node(version: u64) -> Node {
        let meta = Meta { name: "a".into(), uid: "uid".into(), version, ..Meta::default() };
        Node { meta, provider_id: "id".into(), ..Node::default() }
    }

    fn version_after(changes: impl IntoIterator<Item = Change<Node>>) -> Option<u64> {
        let mut table = Table::default();
        changes.into_iter().for_each(|change| table.apply(change));
        assert_eq!(table.find(Index::Instance, "id").count(), table.iter().count());
        table.get("a").map(|node| node.meta.version)
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        assert_eq!(version_after([Replied(node(5)), Watched(node(4))]), Some(5));
    }

    #[test]
    fn a_late_reply_does_not_revive_a_deleted_object() {
        assert_eq!(version_after([Watched(node(4)), Deleted(node(6)), Replied(node(5))]), None);
    }

    #[test]
    fn a_lagging_watch_does_not_revive_what_we_deleted() {
        let gone = FoundGone { key: "a".into(), uid: "uid".into() };
        assert_eq!(version_after([Watched(node(4)), gone, Watched(node(5))]), None);
    }

    #[test]
    fn a_new_list_drops_what_it_lacks_but_keeps_what_we_wrote_meanwhile() {
        assert_eq!(version_after([Watched(node(4)), ListBegan, ListEnded]), None);
        assert_eq!(
            version_after([ListBegan, Replied(node(5)), Listed(node(4)), ListEnded]),
            Some(5)
        );
    }

    #[test]
    fn a_reply_from_before_a_list_does_not_revive_what_the_list_lacks() {
        let during = |version| [ListBegan, Replied(node(version)), ListedAt(6), ListEnded];
        assert_eq!([5, 7].map(|version| version_after(during(version))), [None, Some(7)]);
        assert_eq!(version_after([ListBegan, ListedAt(6), ListEnded, Replied(node(5))]), None);
    }

    #[test]
    fn a_new_list_is_believed_when_versions_have_gone_back() {
        assert_eq!(
            version_after([Watched(node(9)), ListBegan, Listed(node(2)), ListEnded]),
            Some(2)
        );
    }
}
