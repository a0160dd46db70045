//! The text form of a selector.
//!
//! ```text
//! selector    = [ requirement { "," requirement } ]
//! requirement = [ "!" ] key
//!             | key ( "=" | "==" | "!=" | ">" | "<" ) [ value ]
//!             | key ( "in" | "notin" ) "(" [ value ] { "," [ value ] } ")"
//! ```

use std::collections::BTreeSet;

use super::{Operator, Requirement};
use crate::names::{InvalidName, check_label_key, check_label_value};

/// Why a string is not a [`Selector`](super::Selector).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(transparent)]
pub struct ParseSelectorError(Problem);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("expected {expected}, found {found:?}")]
    Unexpected { expected: &'static str, found: String },
    #[error("expected {0}, found the end of the selector")]
    Truncated(&'static str),
    #[error("'<' and '>' compare with a whole number, which {0:?} is not")]
    NotANumber(String),
    #[error(transparent)]
    Name(#[from] InvalidName),
}

/// Longest first, so that `!=` is not read as `!`.
const SYMBOLS: [&str; 9] = ["==", "!=", "=", "!", "(", ")", ",", ">", "<"];
const SPACES: [char; 4] = [' ', '\t', '\r', '\n'];

pub(super) fn requirements(text: &str) -> Result<Vec<Requirement>, ParseSelectorError> {
    Parser { rest: text }.selector().map_err(ParseSelectorError)
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn selector(&mut self) -> Result<Vec<Requirement>, Problem> {
        let mut requirements = Vec::new();
        while self.peek().is_some() {
            if !requirements.is_empty() {
                self.expect(",", "',' between requirements")?;
            }
            requirements.push(self.requirement()?);
        }
        Ok(requirements)
    }

    fn requirement(&mut self) -> Result<Requirement, Problem> {
        let negated = self.eat("!");
        let key = self.word().ok_or_else(|| self.unexpected("a label key"))?;
        check_label_key(key)?;
        let operator = match self.peek() {
            _ if negated => Operator::DoesNotExist,
            None | Some(",") => Operator::Exists,
            Some(_) => self.operator()?,
        };
        let values = match operator {
            Operator::Exists | Operator::DoesNotExist => BTreeSet::new(),
            Operator::In | Operator::NotIn => self.value_set()?,
            _ => BTreeSet::from([self.word().unwrap_or_default()]),
        };
        for value in &values {
            check_label_value(value)?;
            let compares = matches!(operator, Operator::GreaterThan | Operator::LessThan);
            if compares && value.parse::<i64>().is_err() {
                return Err(Problem::NotANumber((*value).to_owned()));
            }
        }
        let values = values.into_iter().map(str::to_owned).collect();
        Ok(Requirement { key: key.into(), operator, values })
    }

    fn operator(&mut self) -> Result<Operator, Problem> {
        [
            ("=", Operator::Equals),
            ("==", Operator::DoubleEquals),
            ("!=", Operator::NotEquals),
            ("in", Operator::In),
            ("notin", Operator::NotIn),
            (">", Operator::GreaterThan),
            ("<", Operator::LessThan),
        ]
        .into_iter()
        .find_map(|(token, operator)| self.eat(token).then_some(operator))
        .ok_or_else(|| self.unexpected("one of =, ==, !=, in, notin, > and <"))
    }

    fn value_set(&mut self) -> Result<BTreeSet<&'a str>, Problem> {
        self.expect("(", "'(' before the values")?;
        let mut values = BTreeSet::from([self.word().unwrap_or_default()]);
        let mut trailing_commas = 0;
        while self.eat(",") {
            let value = self.word();
            trailing_commas = if value.is_some() { 0 } else { trailing_commas + 1 };
            values.insert(value.unwrap_or_default());
        }
        // Kubernetes takes commas in pairs, and wants something after a pair: `(a,)` but not `(a,,)`.
        if trailing_commas > 0 && trailing_commas % 2 == 0 {
            return Err(self.unexpected("a value"));
        }
        self.expect(")", "',' or ')' after a value")?;
        Ok(values)
    }

    fn peek(&mut self) -> Option<&'a str> {
        self.rest = self.rest.trim_start_matches(SPACES);
        let ends_word =
            |c| SPACES.contains(&c) || SYMBOLS.iter().any(|symbol| symbol.starts_with(c));
        let symbol = SYMBOLS.into_iter().find(|symbol| self.rest.starts_with(symbol));
        symbol.or_else(|| self.rest.split(ends_word).next().filter(|word| !word.is_empty()))
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == Some(token);
        if found {
            self.rest = self.rest.get(token.len()..).unwrap_or_default();
        }
        found
    }

    fn word(&mut self) -> Option<&'a str> {
        let word = self.peek().filter(|token| !SYMBOLS.contains(token))?;
        self.eat(word);
        Some(word)
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<(), Problem> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected(expected)) }
    }

    fn unexpected(&mut self, expected: &'static str) -> Problem {
        match self.peek() {
            Some(found) => Problem::Unexpected { expected, found: found.to_owned() },
            None => Problem::Truncated(expected),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::Selector;

    #[test]
    fn prints_what_it_parsed_in_canonical_form() {
        for (text, canonical) in [
            (" b = 1 ,\ta ", "a,b=1"),
            ("a==1", "a==1"),
            ("in in (notin,in,in)", "in in (in,notin)"),
            ("a notin()", "a notin ()"),
            ("a in (x,)", "a in (,x)"),
            ("! a", "!a"),
            ("a!=", "a!="),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn errors_say_what_was_expected() {
        for (text, message) in [
            ("a,", "expected a label key, found the end of the selector"),
            ("!a=1", "expected ',' between requirements, found \"=\""),
            ("a in (b,,)", "expected a value, found \")\""),
            ("a in b", "expected '(' before the values, found \"b\""),
            ("a>x", "'<' and '>' compare with a whole number, which \"x\" is not"),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap_err().to_string(), message);
        }
    }
}
