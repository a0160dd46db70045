//! The judge's own reading of each Kubernetes object. The keys of our marks are spelt out anew, so
//! that a change to one in the product is seen.

mod budgets;
mod node;
mod pod;
mod request;

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{
    api::core::v1::Event,
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};

pub use self::{
    budgets::{Disruption, DisruptionBudget, PodBudget, Terms},
    node::Node,
    pod::{Deployment, Pod},
    request::{Cycle, Request},
};
use crate::{Name, Timestamp};

#[derive(Clone, Debug)]
pub struct Meta {
    pub name: Name,
    /// Empty for an object of the whole cluster.
    pub namespace: Name,
    pub uid: Name,
    pub created: Timestamp,
    /// The deletion timestamp. For a pod, this is the end of its grace period.
    pub deleted: Option<Timestamp>,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub finalizers: Vec<String>,
    pub controller: Option<Controller>,
}

#[derive(Clone, Debug)]
pub struct Controller {
    pub kind: String,
    pub name: String,
    pub uid: Name,
}

/// Labels or annotations.
#[derive(Clone, Debug, Default)]
pub struct Pairs(Box<[(String, String)]>);

/// An Event of that type.
#[derive(Clone, Debug)]
pub struct Warning {
    pub reason: String,
    /// The UID of the object that it is on.
    pub object: Name,
    pub message: String,
}

impl From<ObjectMeta> for Meta {
    fn from(meta: ObjectMeta) -> Self {
        let name = |text: Option<String>| Name::from(text.unwrap_or_default());
        let pairs = |map: Option<BTreeMap<_, _>>| Pairs(map.into_iter().flatten().collect());
        let mut owners = meta.owner_references.into_iter().flatten();
        Self {
            name: name(meta.name),
            namespace: name(meta.namespace),
            uid: name(meta.uid),
            created: meta.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            deleted: meta.deletion_timestamp.map(|time| time.0),
            labels: pairs(meta.labels),
            annotations: pairs(meta.annotations),
            finalizers: meta.finalizers.unwrap_or_default(),
            controller: (owners.find(|owner| owner.controller == Some(true)))
                .map(|it| Controller { kind: it.kind, name: it.name, uid: it.uid.into() }),
        }
    }
}

impl Meta {
    /// The name of the request that has signed it.
    pub fn marked_by(&self) -> Option<&str> {
        self.annotations.get("cyclops.atlassian.com/marked-by")?.rsplit('/').next()
    }

    /// Whether this annotation, which people write as a list, has the item.
    fn lists(&self, annotation: &str, item: &str) -> bool {
        self.annotations.get(annotation).is_some_and(|list| has_word(list, item))
    }
}

impl fmt::Display for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == key).map(|(_, value)| value.as_str())
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    pub fn satisfy(&self, selector: &LabelSelector) -> bool {
        let mut equalities = selector.match_labels.iter().flatten();
        let mut expressions = selector.match_expressions.iter().flatten();
        equalities.all(|(key, value)| self.get(key) == Some(value))
            && expressions.all(|expression| {
                let own = self.get(&expression.key);
                let is_in = expression.values.iter().flatten().any(|it| Some(it.as_str()) == own);
                match expression.operator.as_str() {
                    "In" => is_in,
                    "NotIn" => !is_in,
                    "Exists" => own.is_some(),
                    "DoesNotExist" => own.is_none(),
                    _ => false,
                }
            })
    }
}

impl Warning {
    pub fn of(event: Event) -> Option<Self> {
        Some(Self {
            reason: event.reason.filter(|_| event.type_.as_deref() == Some("Warning"))?,
            object: event.involved_object.uid.unwrap_or_default().into(),
            message: event.message.unwrap_or_default(),
        })
    }
}

/// Whether the text has this name, and not only a longer one. It may follow a namespace.
pub(crate) fn has_word(text: &str, name: &str) -> bool {
    let is_part_of_a_name = |it: char| it.is_alphanumeric() || it == '-';
    text.match_indices(name).any(|(at, _)| {
        !text[..at].ends_with(is_part_of_a_name)
            && !text[at + name.len()..].starts_with(is_part_of_a_name)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_name_is_not_found_in_a_longer_one() {
        assert!(has_word("w-1: pod default/web goes", "w-1") && has_word("default/web", "web"));
        assert!(!has_word("w-12: pod default/my-web", "w-1") && !has_word("my-web", "web"));
    }

    #[test]
    fn each_operator_of_a_selector_is_read_as_kubernetes_reads_it() -> serde_json::Result<()> {
        let meta: Meta = from_value::<ObjectMeta>(json!({ "labels": { "a": "1" } }))?.into();
        for (key, operator, holds) in [
            ("a", "In", true),
            ("b", "In", false),
            ("a", "NotIn", false),
            ("b", "NotIn", true),
            ("a", "Exists", true),
            ("b", "Exists", false),
            ("a", "DoesNotExist", false),
            ("b", "DoesNotExist", true),
        ] {
            let expression = json!({ "key": key, "operator": operator, "values": ["1"] });
            let selector = from_value(json!({ "matchExpressions": [expression] }))?;
            assert_eq!(meta.labels.satisfy(&selector), holds, "{key} {operator}");
        }
        Ok(())
    }
}
