//! The syntax of Kubernetes names and labels.

/// Why a string is not the kind of name that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {rule}")]
pub struct InvalidName {
    text: String,
    rule: &'static str,
}

fn require(holds: bool, text: &str, rule: &'static str) -> Result<(), InvalidName> {
    if holds { Ok(()) } else { Err(InvalidName { text: text.to_owned(), rule }) }
}

/// Checks a label or annotation key, such as `app` or `example.com/role`.
pub(crate) fn check_label_key(key: &str) -> Result<(), InvalidName> {
    let valid = match key.split_once('/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_label_name(name),
        None => is_label_name(key),
    };
    require(
        valid,
        key,
        "a label key: an optional DNS name and '/', then up to 63 letters, digits, '-', '_' or \
         '.', with a letter or digit at each end",
    )
}

/// Checks a label value, which may be empty.
pub(crate) fn check_label_value(value: &str) -> Result<(), InvalidName> {
    require(
        value.is_empty() || is_label_name(value),
        value,
        "a label value: up to 63 letters, digits, '-', '_' or '.', with a letter or digit at each \
         end",
    )
}

/// Checks a DNS-1035 label, the strictest form of object name.
pub fn check_dns_1035_label(name: &str) -> Result<(), InvalidName> {
    require(
        name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_lowercase()) && is_dns_part(name),
        name,
        "a DNS-1035 label: up to 63 lower-case letters, digits or '-', starting with a letter",
    )
}

/// Checks a DNS subdomain, the form that most object names have.
pub fn check_dns_subdomain(name: &str) -> Result<(), InvalidName> {
    require(
        is_dns_subdomain(name),
        name,
        "an object name: up to 253 lower-case letters, digits, '-' or '.', with a letter or digit \
         at each end",
    )
}

fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_part)
}

fn is_dns_part(part: &str) -> bool {
    is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

fn is_label_name(name: &str) -> bool {
    name.len() <= 63 && is_word(name, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_word(text: &str, is_letter: fn(char) -> bool, inner_only: &str) -> bool {
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|c| is_letter(c) || inner_only.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_keys_may_have_one_dns_prefix() {
        for key in ["a", "A_b.c-9", "app.kubernetes.io/name", &"x".repeat(63)] {
            assert_eq!(check_label_key(key), Ok(()));
        }
        for key in ["", "/a", "a/", "a/b/c", "A.io/b", "-a", "a b", "é", &"x".repeat(64)] {
            assert!(check_label_key(key).is_err(), "{key:?}");
        }
    }

    #[test]
    fn a_dns_1035_label_starts_with_a_letter_and_has_no_dots() {
        assert_eq!(check_dns_1035_label("kernel-2"), Ok(()));
        for name in ["", "2-kernel", "a.b", "Kernel", "a-", &"x".repeat(64)] {
            assert!(check_dns_1035_label(name).is_err(), "{name:?}");
        }
    }
}
