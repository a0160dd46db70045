//! Which version of etcd a cluster may move to, and what each can do.

use cyclops_api::etcd::v1beta2::EtcdCluster;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version {
    minor: (u32, u32),
    patch: u32,
}

impl Version {
    /// A suffix belongs to the image's tag, and etcd does not report it.
    pub(super) fn read(text: &str) -> Self {
        let numbers = text.trim_start_matches('v').split(['.', '-']);
        let mut numbers = numbers.map(|it| it.parse().unwrap_or(0));
        let mut next = || numbers.next().unwrap_or(0);
        Self { minor: (next(), next()), patch: next() }
    }

    pub(super) fn has_learners(self) -> bool {
        self.minor >= (3, 4)
    }

    pub(super) fn moves_leader(self) -> bool {
        self.minor >= (3, 3)
    }

    pub(super) fn has_metrics_port(self) -> bool {
        self.minor >= (3, 3)
    }

    pub(super) fn has_etcdutl(self) -> bool {
        self.minor >= (3, 6)
    }
}

/// The version to run, and why that is not the spec's if it is not. `oldest` is that of the members.
pub(super) fn target(cluster: &EtcdCluster, oldest: Option<&str>) -> (String, Option<String>) {
    let wanted = cluster.version();
    let Some(oldest) = oldest else { return (wanted.to_owned(), None) };
    let ((major, minor), to) = (Version::read(oldest).minor, Version::read(wanted).minor);
    // Before 3.5.26, a promotion or a removal may be missing from the store that 3.6 reads.
    if to == (3, 6) && minor == 5 && Version::read(oldest) < Version::read("3.5.26") {
        let problem =
            format!("etcd cannot go from {oldest} to {wanted}: go to 3.5.26 or later first");
        return (oldest.to_owned(), Some(problem));
    }
    if to == (major, minor) || to == (major, minor.saturating_add(1)) {
        return (wanted.to_owned(), None);
    }
    let problem = format!(
        "etcd cannot go from {oldest} to {wanted}: it stays on a minor version, or moves to the \
         next"
    );
    (oldest.to_owned(), Some(problem))
}
