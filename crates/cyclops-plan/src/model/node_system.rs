//! What a Node tells of the system on its machine, and of that system's last maintenance.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use cyclops_api::atlassian::v1::{NodeVersions, keys};
use k8s_openapi::{api::core::v1::NodeSystemInfo, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::{Name, annotation};
use crate::{Timestamp, text};

const LONGEST_BOOT_ID: usize = 64;
const LONGEST_VERSION: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct System {
    /// Empty unless it is a plain word. A kubelet writes it, and a Job on another node is given it.
    pub boot_id: Name,
    /// Most nodes share one copy.
    pub versions: Arc<Versions>,
    pub stamp: Option<Box<Stamp>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Versions {
    kernel: String,
    image: String,
    kubelet: String,
}

/// What a node keeps of its last maintenance in place.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub at: Timestamp,
    /// The run of the request: see [`Request::run`](super::Request::run).
    pub run: Name,
}

impl System {
    pub(super) fn read(meta: &ObjectMeta, info: &NodeSystemInfo) -> Self {
        let is_plain = info.boot_id.len() <= LONGEST_BOOT_ID
            && info.boot_id.starts_with(|it: char| it.is_ascii_alphanumeric())
            && info.boot_id.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
        let [kernel, image, kubelet] =
            [&info.kernel_version, &info.os_image, &info.kubelet_version]
                .map(|it| text::clipped_to(it, LONGEST_VERSION));
        let at = annotation(meta, keys::MAINTAINED_AT).and_then(|it| it.parse().ok());
        let run = annotation(meta, keys::MAINTAINED_FOR).unwrap_or_default();
        Self {
            boot_id: if is_plain { info.boot_id.as_str().into() } else { Name::new() },
            versions: Arc::new(Versions { kernel, image, kubelet }),
            stamp: at.map(|at| Box::new(Stamp { at, run: run.into() })),
        }
    }
}

impl Versions {
    /// What the node has and what it should have, for each version that is not as expected.
    pub(crate) fn differences(&self, expected: &NodeVersions) -> Vec<(String, String)> {
        let all = [
            ("kernelVersion", &self.kernel, &expected.kernel_version),
            ("osImage", &self.image, &expected.os_image),
            ("kubeletVersion", &self.kubelet, &expected.kubelet_version),
        ];
        let difference = |(field, has, wants): (_, &String, &Option<String>)| {
            let wants = wants.as_ref().filter(|wants| *wants != has)?;
            Some((format!("{field} {has:?}"), format!("{field} {wants:?}")))
        };
        all.into_iter().filter_map(difference).collect()
    }
}

/// Digests of an object's annotations, whose values may be long.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Annotations(Box<[u64]>);

impl Annotations {
    pub(super) fn read(meta: &ObjectMeta) -> Self {
        let pairs = meta.annotations.iter().flatten();
        Self(pairs.flat_map(|(key, value)| [digest(key, None), digest(key, Some(value))]).collect())
    }

    /// Whether there is one with this key, and with this value if one is given.
    pub(crate) fn contain(&self, key: &str, value: Option<&str>) -> bool {
        self.0.contains(&digest(key, value))
    }
}

fn digest(key: &str, value: Option<&str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (key, value).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boot_id_that_could_be_more_than_a_word_is_none() {
        let read = |id: &str| {
            let info = NodeSystemInfo { boot_id: id.into(), ..NodeSystemInfo::default() };
            System::read(&ObjectMeta::default(), &info).boot_id
        };
        for id in ["0b9c6e1a-53f4-4c1e-9d3b-7a2f8e5c4d10", "17"] {
            assert_eq!(read(id), id);
        }
        for id in ["a; poweroff", "$(PASSWORD)", "--all", "a\n", &"a".repeat(65)] {
            assert_eq!(read(id), "");
        }
    }
}
