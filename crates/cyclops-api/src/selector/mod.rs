//! Label selectors that validate, match, print and parse as Kubernetes's do.

mod parse;

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

pub use self::parse::ParseSelectorError;
use crate::{
    names::{check_label_key, check_label_value},
    validation::{self, Check, Field, FieldErrors},
};

/// A valid label selector.
///
/// Objects store a [`LabelSelector`], which can hold nonsense. Converting one to a `Selector`
/// validates it. The empty selector matches everything; where a kind reads it otherwise, that
/// kind's own helper says so.
///
/// ```
/// use std::collections::BTreeMap;
/// use cyclops_api::Selector;
///
/// let selector: Selector = "role=node, zone in (b, a), !spot".parse()?;
/// assert_eq!(selector.to_string(), "role=node,!spot,zone in (a,b)");
///
/// let labels = BTreeMap::from([("role".into(), "node".into()), ("zone".into(), "a".into())]);
/// assert!(selector.matches(&labels));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// It serializes as its text.
#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    schemars::JsonSchema,
)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    /// Sorted by key.
    requirements: Arc<[Requirement]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Requirement {
    key: Box<str>,
    operator: Operator,
    /// Sorted.
    values: Box<[String]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operator {
    Equals,
    DoubleEquals,
    NotEquals,
    In,
    NotIn,
    Exists,
    DoesNotExist,
    GreaterThan,
    LessThan,
}

impl Selector {
    fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_by(|a, b| a.key.cmp(&b.key));
        for requirement in &mut requirements {
            requirement.values.sort();
        }
        Self { requirements: requirements.into() }
    }

    /// Whether the selector has no requirements, and so matches everything.
    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// The label keys that it looks at.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.requirements.iter().map(|requirement| &*requirement.key)
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.matches_by(|key| labels.get(key).map(String::as_str))
    }

    /// Like [`Self::matches`], for labels that are held in some other way.
    pub fn matches_by<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.requirements.iter().all(|requirement| requirement.admits(label(&requirement.key)))
    }

    /// The form that objects store, unless it compares with `<` or `>`, which that form lacks.
    pub fn to_label_selector(&self) -> Option<LabelSelector> {
        let mut labels = BTreeMap::new();
        let mut expressions = Vec::new();
        for Requirement { key, operator, values } in &*self.requirements {
            let (key, values) = (key.to_string(), values.to_vec());
            let operator = match (operator, values.as_slice()) {
                (Operator::Equals | Operator::DoubleEquals, [value])
                    if !labels.contains_key(&key) =>
                {
                    labels.insert(key, value.clone());
                    continue;
                }
                (Operator::Equals | Operator::DoubleEquals | Operator::In, _) => "In",
                (Operator::NotEquals | Operator::NotIn, _) => "NotIn",
                (Operator::Exists, _) => "Exists",
                (Operator::DoesNotExist, _) => "DoesNotExist",
                (Operator::GreaterThan | Operator::LessThan, _) => return None,
            };
            let values = (!values.is_empty()).then_some(values);
            expressions.push(LabelSelectorRequirement { key, operator: operator.into(), values });
        }
        Some(LabelSelector {
            match_labels: (!labels.is_empty()).then_some(labels),
            match_expressions: (!expressions.is_empty()).then_some(expressions),
        })
    }

    /// Reads what is valid of `stored`, and reports the rest.
    pub(crate) fn read(stored: &LabelSelector, at: &mut Field<'_>) -> Self {
        let mut requirements = Vec::new();
        if let Some(labels) = &stored.match_labels {
            at.field("matchLabels").check_labels(labels);
        }
        for (key, value) in stored.match_labels.iter().flatten() {
            let (key, values) = (key.as_str().into(), [value.clone()].into());
            requirements.push(Requirement { key, operator: Operator::Equals, values });
        }
        for (index, expression) in stored.match_expressions.iter().flatten().enumerate() {
            let mut expressions = at.field("matchExpressions");
            requirements.extend(Requirement::read(expression, &mut expressions.item(index)));
        }
        Self::new(requirements)
    }
}

impl Requirement {
    fn read(stored: &LabelSelectorRequirement, at: &mut Field<'_>) -> Option<Self> {
        at.field("key").accept(check_label_key(&stored.key));
        let (operator, takes_values) = match stored.operator.as_str() {
            "In" => (Operator::In, true),
            "NotIn" => (Operator::NotIn, true),
            "Exists" => (Operator::Exists, false),
            "DoesNotExist" => (Operator::DoesNotExist, false),
            other => {
                at.field("operator")
                    .refuse(format!("{other:?} is not In, NotIn, Exists or DoesNotExist"));
                return None;
            }
        };
        let values = stored.values.clone().unwrap_or_default();
        let mut at = at.field("values");
        if takes_values == values.is_empty() {
            let needs = if takes_values { "needs at least one value" } else { "takes no values" };
            at.refuse(format!("{} {needs}", stored.operator));
        }
        for (index, value) in values.iter().enumerate() {
            at.item(index).accept(check_label_value(value));
        }
        Some(Self { key: stored.key.as_str().into(), operator, values: values.into() })
    }

    fn admits(&self, label: Option<&str>) -> bool {
        let is_listed = || {
            label.is_some_and(|label| self.values.binary_search_by(|it| (**it).cmp(label)).is_ok())
        };
        let numbers =
            || Some((label?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::Equals | Operator::DoubleEquals | Operator::In => is_listed(),
            Operator::NotEquals | Operator::NotIn => !is_listed(),
            Operator::Exists => label.is_some(),
            Operator::DoesNotExist => label.is_none(),
            Operator::GreaterThan => numbers().is_some_and(|(label, bound)| label > bound),
            Operator::LessThan => numbers().is_some_and(|(label, bound)| label < bound),
        }
    }
}

/// The stored form of a selector for objects that have all of these labels.
pub fn match_labels(
    labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
) -> LabelSelector {
    let labels = labels.into_iter().map(|(key, value)| (key.into(), value.into()));
    LabelSelector { match_labels: Some(labels.collect()), match_expressions: None }
}

impl Check for LabelSelector {
    fn check(&self, at: &mut Field<'_>) {
        Selector::read(self, at);
    }
}

impl TryFrom<&LabelSelector> for Selector {
    type Error = FieldErrors;

    fn try_from(stored: &LabelSelector) -> Result<Self, FieldErrors> {
        let mut selector = Self::default();
        validation::collect(|at| selector = Self::read(stored, at))?;
        Ok(selector)
    }
}

/// Parses the syntax of `kubectl --selector`.
impl FromStr for Selector {
    type Err = ParseSelectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse::requirements(text).map(Self::new)
    }
}

impl TryFrom<String> for Selector {
    type Error = ParseSelectorError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.to_string()
    }
}

/// Prints the syntax of `kubectl --selector`.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let requirements: Vec<_> = self.requirements.iter().map(ToString::to_string).collect();
        f.pad(&requirements.join(","))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, self.values.join(","));
        match self.operator {
            Operator::Equals => write!(f, "{key}={values}"),
            Operator::DoubleEquals => write!(f, "{key}=={values}"),
            Operator::NotEquals => write!(f, "{key}!={values}"),
            Operator::In => write!(f, "{key} in ({values})"),
            Operator::NotIn => write!(f, "{key} notin ({values})"),
            Operator::Exists => write!(f, "{key}"),
            Operator::DoesNotExist => write!(f, "!{key}"),
            Operator::GreaterThan => write!(f, "{key}>{values}"),
            Operator::LessThan => write!(f, "{key}<{values}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stored(value: serde_json::Value) -> LabelSelector {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn negative_requirements_match_an_absent_label() {
        let labels = BTreeMap::from([("cores".to_owned(), "8".to_owned())]);
        for (text, expected) in [
            ("", true),
            ("zone!=a", true),
            ("zone notin (a)", true),
            ("!zone", true),
            ("zone", false),
            ("zone=", false),
            ("cores>7,cores<9", true),
            ("cores>8", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), expected, "{text}");
        }
    }

    #[test]
    fn an_invalid_stored_selector_names_each_field() {
        let errors = Selector::try_from(&stored(json!({
            "matchLabels": { "role": "not valid" },
            "matchExpressions": [
                { "key": "a", "operator": "NotIn" },
                { "key": "b", "operator": "Exists", "values": ["x"] },
                { "key": "-", "operator": "in", "values": ["x"] },
            ],
        })))
        .unwrap_err();
        let paths: Vec<_> = errors.as_slice().iter().map(|error| error.path.as_str()).collect();
        assert_eq!(
            paths,
            [
                "matchLabels[role]",
                "matchExpressions[0].values",
                "matchExpressions[1].values",
                "matchExpressions[2].key",
                "matchExpressions[2].operator",
            ]
        );
    }

    #[test]
    fn two_equalities_on_one_key_both_reach_the_stored_form() {
        let selector: Selector = "a=1,a=2".parse().unwrap();
        let expected = json!({
            "matchLabels": { "a": "1" },
            "matchExpressions": [{ "key": "a", "operator": "In", "values": ["2"] }],
        });
        assert_eq!(selector.to_label_selector(), Some(stored(expected)));
        assert_eq!("a>1".parse::<Selector>().unwrap().to_label_selector(), None);
    }
}
