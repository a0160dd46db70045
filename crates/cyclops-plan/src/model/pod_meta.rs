//! A pod's identity in 56 bytes, with no allocation of its own. As a [`Meta`] it takes 176, and a
//! cluster has 150,000 pods.

use std::{cmp::Ordering, fmt, str};

use uuid::Uuid;

use super::{Meta, Name};
use crate::Timestamp;

/// The API server adds this many random characters to a `generateName`.
const SUFFIX: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodMeta {
    pub name: PodName,
    pub uid: Uid,
    pub version: u64,
    created_second: u32,
    /// Zero if it is not known. It differs for each pod, and so is none of the shared traits.
    started_second: u32,
}

impl PodMeta {
    /// The creation time by the API server's clock, in whole seconds.
    pub fn created(&self) -> Timestamp {
        Timestamp::from_second(self.created_second.into()).unwrap_or_default()
    }

    /// When the oldest of the running containers started, by the node's clock.
    pub(crate) fn started(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.started_second.into()).ok().filter(|_| self.started_second > 0)
    }

    #[must_use]
    pub fn started_at(self, started: Option<Timestamp>) -> Self {
        Self { started_second: started.map_or(0, second), ..self }
    }
}

fn second(time: Timestamp) -> u32 {
    time.as_second().max(0).try_into().unwrap_or(u32::MAX)
}

impl From<Meta> for PodMeta {
    fn from(Meta { name, uid, version, created, .. }: Meta) -> Self {
        let (name, uid) = (name.as_str().into(), uid.as_str().into());
        Self { name, uid, version, created_second: second(created), started_second: 0 }
    }
}

impl From<&PodMeta> for Meta {
    fn from(meta: &PodMeta) -> Self {
        let (name, uid) = (meta.name.to_string().into(), meta.uid.text());
        Self { name, uid, version: meta.version, created: meta.created(), unreadable: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uid {
    /// As the API server makes them: in lower case, with hyphens.
    Uuid(Uuid),
    Other(Name),
}

impl Uid {
    pub fn text(&self) -> Name {
        match self {
            Self::Uuid(uuid) => {
                (&*uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())).into()
            }
            Self::Other(text) => text.clone(),
        }
    }
}

impl Default for Uid {
    fn default() -> Self {
        Self::Other(Name::new())
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        let is_spelt_so =
            |uuid: &Uuid| uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == text;
        Uuid::try_parse(text)
            .ok()
            .filter(is_spelt_so)
            .map_or_else(|| Self::Other(text.into()), Self::Uuid)
    }
}

impl From<Name> for Uid {
    fn from(text: Name) -> Self {
        text.as_str().into()
    }
}

impl From<Uid> for Name {
    fn from(uid: Uid) -> Self {
        uid.text()
    }
}

/// The pods of a workload share the stem.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodName {
    stem: Name,
    suffix: Option<[u8; SUFFIX]>,
}

impl PodName {
    /// Swaps the stem for the sibling's copy, and returns whether they are the same.
    pub(crate) fn share_stem(&mut self, sibling: &Self) -> bool {
        let is_same = self.stem == sibling.stem;
        if is_same {
            self.stem.clone_from(&sibling.stem);
        }
        is_same
    }

    fn suffix(&self) -> &str {
        self.suffix.as_ref().and_then(|it| str::from_utf8(it).ok()).unwrap_or_default()
    }

    fn bytes(&self) -> impl Iterator<Item = u8> {
        self.stem.bytes().chain(self.suffix.into_iter().flatten())
    }
}

impl From<&str> for PodName {
    fn from(name: &str) -> Self {
        let parts = name.len().checked_sub(SUFFIX).and_then(|at| name.split_at_checked(at));
        let (stem, suffix) = parts.unwrap_or((name, ""));
        Self { stem: stem.into(), suffix: suffix.as_bytes().try_into().ok() }
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.stem, self.suffix())
    }
}

impl Ord for PodName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for PodName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UUID: &str = "0b9c6e1a-53f4-4c1e-9d3b-7a2f8e5c4d10";

    #[test]
    fn every_name_and_uid_reads_back_as_it_was_stored() {
        let uids = [UUID, &UUID.to_uppercase(), &UUID.replace('-', ""), "7", ""].map(Name::from);
        let names = ["web-5d4f8c7b9-x2x9z", "store-0", "web-1", "a", "éé-éé.", "", "aé1234"];
        for (uid, name) in uids.iter().flat_map(|uid| names.map(|name| (uid.clone(), name.into())))
        {
            let created = Timestamp::from_second(1_800_000_000).unwrap();
            let meta = Meta { name, uid, version: 3, created, unreadable: None };
            assert_eq!(Meta::from(&PodMeta::from(meta.clone())), meta);
        }
        assert!(matches!(Uid::from(UUID), Uid::Uuid(_)));
    }

    #[test]
    fn names_are_ordered_as_their_text_is() {
        let names =
            ["a", "ab-c-1", "ab-c-10", "ab-c-2", "b", "store-0", "store-0-x2x9z", "store-1"];
        assert!(names.is_sorted() && names.map(PodName::from).is_sorted());
    }

    /// With its two counts and the allocator's header, a record of 72 bytes fills a block of 96.
    #[test]
    fn a_pod_keeps_its_size() {
        assert_eq!((size_of::<PodMeta>(), size_of::<crate::model::Pod>()), (56, 72));
    }
}
