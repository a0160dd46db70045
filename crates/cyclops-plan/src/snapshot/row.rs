//! What a table needs to know of its records.

use std::{borrow::Borrow, cmp::Ordering, fmt::Debug, marker::PhantomData, sync::Arc};

use crate::model::{Index, Listing, Name, Pod, Record, Subset, Uid};

pub trait Row {
    /// A key or a UID.
    type Id: Ord + Clone + Debug + Borrow<Self::Key> + From<Name> + Into<Name> + Send + Sync;
    /// The borrowed form of an `Id`.
    type Key: Ord + Debug + Send + Sync + ?Sized;

    /// Unique in the table.
    fn key(&self) -> &Self::Id;

    fn uid(&self) -> &Self::Id;

    fn version(&self) -> u64;

    /// Where the table lists the record, beside its key.
    fn listings(&self) -> [Option<Listing<'_>>; 2];

    /// Why the object cannot be read whole, or what it holds that only a later version knows.
    fn problem(&self) -> Option<String>;
}

impl<T: Record> Row for T {
    type Id = Name;
    type Key = str;

    fn key(&self) -> &Name {
        Record::key(self)
    }

    fn uid(&self) -> &Name {
        &self.meta().uid
    }

    fn version(&self) -> u64 {
        self.meta().version
    }

    fn listings(&self) -> [Option<Listing<'_>>; 2] {
        Record::listings(self)
    }

    fn problem(&self) -> Option<String> {
        Record::problem(self)
    }
}

impl Row for Pod {
    type Id = Uid;
    type Key = Uid;

    /// A StatefulSet's next pod has the same name.
    fn key(&self) -> &Uid {
        &self.meta.uid
    }

    fn uid(&self) -> &Uid {
        &self.meta.uid
    }

    fn version(&self) -> u64 {
        self.meta.version
    }

    fn problem(&self) -> Option<String> {
        self.unreadable.as_ref().map(Name::to_string)
    }

    fn listings(&self) -> [Option<Listing<'_>>; 2] {
        let owner = Index::Owner.of(self.owner.as_ref().map(|owner| &owner.uid));
        let node = Index::Node.of(self.node.as_ref()).or(Subset::Unscheduled.when(true));
        let released = Subset::Released.when(self.release.is_some());
        [node, owner.or(released).or(Index::Namespace.of(Some(&self.namespace)))]
    }
}

/// A record that is ordered by its key. A set of these spares a map's second copy of each key.
///
/// `K` is `T::Key`. As a projection, it would overlap with the standard `Borrow<T> for T`.
#[derive(Debug)]
pub(super) struct Keyed<T, K: ?Sized>(pub(super) Arc<T>, PhantomData<K>);

impl<T, K: ?Sized> Keyed<T, K> {
    pub(super) fn new(record: Arc<T>) -> Self {
        Self(record, PhantomData)
    }
}

impl<T: Row<Key = K>, K: ?Sized> Borrow<K> for Keyed<T, K> {
    fn borrow(&self) -> &K {
        self.0.key().borrow()
    }
}

impl<T: Row, K: ?Sized> Ord for Keyed<T, K> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.key().cmp(other.0.key())
    }
}

impl<T: Row, K: ?Sized> PartialOrd for Keyed<T, K> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Row, K: ?Sized> PartialEq for Keyed<T, K> {
    fn eq(&self, other: &Self) -> bool {
        self.0.key() == other.0.key()
    }
}

impl<T: Row, K: ?Sized> Eq for Keyed<T, K> {}
