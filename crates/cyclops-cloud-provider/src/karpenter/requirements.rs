//! What a NodePool allows of a node's labels.

use serde::{Deserialize, Serialize};

/// Without its `minValues`, which is about a choice that we have made, and would refuse one value.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Requirement {
    pub(super) key: String,
    operator: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

impl Requirement {
    pub(super) fn exactly(key: &str, value: &str) -> Self {
        let (key, operator) = (key.to_owned(), "In".to_owned());
        Self { key, operator, values: vec![value.to_owned()] }
    }

    /// `None` is a node without the label. An operator that we do not know allows nothing.
    fn allows(&self, value: Option<&str>) -> bool {
        let is_listed = self.values.iter().any(|it| Some(&**it) == value);
        let order = value.and_then(|it| it.parse::<i64>().ok()).zip(self.bound());
        let order = order.map(|(number, bound)| number.cmp(&bound));
        match &*self.operator {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => order.is_some_and(std::cmp::Ordering::is_gt),
            "Gte" => order.is_some_and(std::cmp::Ordering::is_ge),
            "Lt" => order.is_some_and(std::cmp::Ordering::is_lt),
            "Lte" => order.is_some_and(std::cmp::Ordering::is_le),
            _ => false,
        }
    }

    fn bound(&self) -> Option<i64> {
        self.values.first()?.parse().ok()
    }
}

pub(super) fn allow(all: &[Requirement], key: &str, value: Option<&str>) -> bool {
    all.iter().filter(|it| it.key == key).all(|it| it.allows(value))
}

/// A value that every requirement on the key allows: `preferred` if it can be. `None` if no label is
/// needed, or none would do.
pub(super) fn choose(all: &[Requirement], key: &str, preferred: Option<&str>) -> Option<String> {
    let own = || all.iter().filter(|it| it.key == key);
    let listed = own().flat_map(|it| it.values.iter().cloned());
    let bounds = own().filter_map(Requirement::bound);
    let near_bounds = bounds.flat_map(|it| [it.saturating_add(1), it.saturating_sub(1).max(0)]);
    let others = listed.chain(near_bounds.chain([0]).map(|number| number.to_string()));
    let mut candidates = [preferred.map(str::to_owned), None].into_iter().chain(others.map(Some));
    candidates.find(|value| allow(all, key, value.as_deref()))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_the_old_one_if_that_is_allowed_and_else_one_that_is() {
        for (rules, old, expected) in [
            ("In a b", Some("b"), Some("b")),
            ("In a b", Some("c"), Some("a")),
            ("In a b; NotIn a", None, Some("b")),
            ("NotIn a", Some("a"), None),
            ("Exists", None, Some("0")),
            ("Exists", Some("x"), Some("x")),
            ("DoesNotExist", Some("x"), None),
            ("Gt 4; Lt 9", Some("9"), Some("5")),
            ("Gte 4; Lte 4", None, Some("4")),
            ("Lt 3", Some("x"), Some("2")),
            ("In a; In b", None, None),
        ] {
            let read = |rule: &str| {
                let mut words = rule.split(' ').map(str::to_owned);
                let operator = words.next().unwrap();
                Requirement { key: "k".into(), operator, values: words.collect() }
            };
            let all: Vec<_> = rules.split("; ").map(read).collect();
            assert_eq!(choose(&all, "k", old).as_deref(), expected, "{rules}");
        }
    }
}
