use std::{cmp::Ordering, fmt};

use cyclops_api::Selector;

use super::Name;

/// Nearly every pod or node has these, so each is stored as the control character with its index.
const COMMON_KEYS: [&str; 24] = [
    "app.kubernetes.io/component",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/name",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/version",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "controller-revision-hash",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "node.kubernetes.io/instance-type",
    "pod-template-hash",
    "statefulset.kubernetes.io/pod-name",
    "topology.ebs.csi.aws.com/zone",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// An object's labels as one string, in the order of their keys. That takes a quarter of the memory
/// of a map. The API server allows no separator or control character in a label.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Labels(Box<str>);

impl Labels {
    /// A binary search, since a pod may have thousands of labels and a selector a thousand keys.
    pub fn get(&self, key: &str) -> Option<&str> {
        let mut pairs = &*self.0;
        loop {
            let first_half = pairs.as_bytes().get(..pairs.len() / 2)?;
            let start = first_half.iter().rposition(|byte| *byte == b',').map_or(0, |at| at + 1);
            let (before, rest) = pairs.split_at_checked(start)?;
            let (pair, after) = rest.split_once(',')?;
            let (own, value) = split(pair)?;
            pairs = match key.cmp(own) {
                Ordering::Equal => return Some(value),
                Ordering::Less => before,
                Ordering::Greater => after,
            };
        }
    }

    pub fn satisfy(&self, selector: &Selector) -> bool {
        selector.matches_by(|key| self.get(key))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split_terminator(',').filter_map(split)
    }

    /// Every [`anchor`] under which a selector that matches these labels can be indexed.
    pub(crate) fn anchors(&self, namespace: &str) -> impl Iterator<Item = String> {
        let labelled =
            self.iter().map(move |(key, value)| [namespace, " ", key, "=", value].concat());
        labelled.chain([format!("{namespace} ")])
    }
}

fn split(pair: &str) -> Option<(&str, &str)> {
    match COMMON_KEYS.get(usize::from(pair.bytes().next()?)) {
        Some(key) => Some((*key, pair.get(1..)?)),
        None => pair.split_once('='),
    }
}

/// The namespace, with a label that all of the selector's matches have, if there is one.
pub(super) fn anchor(namespace: &str, selector: Option<&Selector>) -> Name {
    let required = selector.and_then(|selector| selector.to_label_selector()?.match_labels);
    // Any required label would do. A long value is likelier to be a name than a word like "server".
    let label = required.into_iter().flatten().max_by_key(|(_, value)| value.len());
    let pair = label.map(|(key, value)| format!("{key}={value}")).unwrap_or_default();
    format!("{namespace} {pair}").into()
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        let (mut labels, mut text) = (Vec::from_iter(labels), String::new());
        labels.sort_by(|(a, _), (b, _)| a.as_ref().cmp(b.as_ref()));
        for (key, value) in labels {
            match (0_u8..).zip(COMMON_KEYS).find(|(_, common)| *common == key.as_ref()) {
                Some((index, _)) => text.push(index.into()),
                None => text.extend([key.as_ref(), "="]),
            }
            text.extend([value.as_ref(), ","]);
        }
        Self(text.as_str().into())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_not_found_in_a_longer_key_or_in_a_value() {
        let labels = Labels::from_iter([("application", "app"), ("my/app", "b"), ("spot", "")]);
        assert_eq!([labels.get("app"), labels.get("my/app")], [None, Some("b")]);
        assert_eq!([labels.get("spot"), labels.get("")], [Some(""), None]);
    }

    #[test]
    fn common_keys_read_back_like_any_other() {
        let keys = COMMON_KEYS.into_iter().chain(["0", "kubernetes.io/os2"]);
        let mut pairs: Vec<_> = keys.zip(["", "a.b"].into_iter().cycle()).collect();
        let labels = Labels::from_iter(pairs.clone());
        pairs.sort_unstable();
        assert_eq!(labels.iter().collect::<Vec<_>>(), pairs);
        assert!(pairs.iter().all(|(key, value)| labels.get(key) == Some(value)));
        assert_eq!(labels.get("kubernetes.io/os"), Some("a.b"));
        assert!(labels.anchors("ns").any(|anchor| anchor == "ns kubernetes.io/os=a.b"));
    }
}
