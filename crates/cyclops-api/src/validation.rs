//! Validation that names the field at fault.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
};

use crate::names::{check_label_key, check_label_value};

const MOST_SHOWN: usize = 20;

/// A value that can say what is wrong with it.
pub trait Validate {
    /// Returns every problem found, not only the first.
    fn validate(&self) -> Result<(), FieldErrors>;

    /// What may not change from `old`, the stored object, to this one.
    fn validate_change(&self, _old: &Self) -> Result<(), FieldErrors>
    where
        Self: Sized,
    {
        Ok(())
    }

    /// What is allowed, but has no effect or is probably not what was meant.
    fn warnings(&self) -> Vec<FieldError> {
        Vec::new()
    }
}

/// One problem with one field.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}: {message}")]
#[non_exhaustive]
pub struct FieldError {
    /// Where it is, such as `spec.healthChecks[1].waitPeriod`.
    pub path: String,
    /// What is wrong.
    pub message: String,
}

impl FieldError {
    /// A problem with the field at `path`.
    pub fn new(path: &str, message: impl Display) -> Self {
        Self { path: path.to_owned(), message: message.to_string() }
    }
}

impl From<FieldError> for FieldErrors {
    fn from(error: FieldError) -> Self {
        Self(vec![error])
    }
}

/// One or more problems with a value. Its text names the first 20.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldErrors(Vec<FieldError>);

impl FieldErrors {
    /// The problems, in the order of their fields.
    pub fn as_slice(&self) -> &[FieldError] {
        &self.0
    }
}

impl Display for FieldErrors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut problems: Vec<_> =
            self.0.iter().take(MOST_SHOWN).map(ToString::to_string).collect();
        if self.0.len() > MOST_SHOWN {
            problems.push(format!("and {} more", self.0.len() - MOST_SHOWN));
        }
        f.write_str(&problems.join("; "))
    }
}

impl std::error::Error for FieldErrors {}

impl IntoIterator for FieldErrors {
    type Item = FieldError;
    type IntoIter = std::vec::IntoIter<FieldError>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// A part of an object that reports its problems at whatever path it sits.
pub(crate) trait Check {
    fn check(&self, at: &mut Field<'_>);
}

impl<T: Check> Check for Option<T> {
    fn check(&self, at: &mut Field<'_>) {
        if let Some(value) = self {
            value.check(at);
        }
    }
}

impl<T: Check> Check for Vec<T> {
    fn check(&self, at: &mut Field<'_>) {
        for (index, item) in self.iter().enumerate() {
            item.check(&mut at.item(index));
        }
    }
}

/// A position in the object under validation.
pub(crate) struct Field<'a> {
    path: String,
    errors: &'a mut Vec<FieldError>,
}

/// Runs `check` at the root of an object.
pub(crate) fn collect(check: impl FnOnce(&mut Field<'_>)) -> Result<(), FieldErrors> {
    let errors = list(check);
    if errors.is_empty() { Ok(()) } else { Err(FieldErrors(errors)) }
}

/// Runs `check` at the root of an object, and returns the errors as a plain list.
pub(crate) fn list(check: impl FnOnce(&mut Field<'_>)) -> Vec<FieldError> {
    let mut errors = Vec::new();
    check(&mut Field { path: String::new(), errors: &mut errors });
    errors
}

impl Field<'_> {
    pub(crate) fn field(&mut self, name: &str) -> Field<'_> {
        let separator = if self.path.is_empty() { "" } else { "." };
        Field { path: format!("{}{separator}{name}", self.path), errors: self.errors }
    }

    pub(crate) fn item(&mut self, key: impl Display) -> Field<'_> {
        Field { path: format!("{}[{key}]", self.path), errors: self.errors }
    }

    pub(crate) fn check(&mut self, name: &str, value: &impl Check) {
        value.check(&mut self.field(name));
    }

    pub(crate) fn check_labels(&mut self, labels: &BTreeMap<String, String>) {
        for (key, value) in labels {
            self.accept(check_label_key(key));
            self.item(key).accept(check_label_value(value));
        }
    }

    pub(crate) fn refuse(&mut self, message: impl Display) {
        self.errors.push(FieldError::new(&self.path, message));
    }

    pub(crate) fn require(&mut self, holds: bool, message: impl Display) {
        if !holds {
            self.refuse(message);
        }
    }

    pub(crate) fn accept<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.refuse(error)).ok()
    }
}
