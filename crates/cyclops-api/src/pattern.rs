//! Regular expressions as Go reads them.

use std::{
    collections::BTreeMap,
    str::FromStr,
    sync::{Mutex, PoisonError},
};

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ast::{self, Ast, ClassSetItem, Flag, FlagsItemKind, GroupKind};

const LONGEST_TEXT: usize = 4096;
const LARGEST_PROGRAM: usize = 1 << 20;

/// To ignore case, each character of a class is looked at: some milliseconds for all of Unicode.
const MOST_FOLDED: u32 = 16 * UNICODE;
const UNICODE: u32 = char::MAX as u32 + 1;

const MOST_REMEMBERED: usize = 1024;

/// A regular expression in RE2's syntax, of at most 4,096 bytes.
///
/// ```
/// use cyclops_api::Pattern;
///
/// let pattern: Pattern = r#"{"status":\s*"ok"}"#.parse()?;
/// assert!(pattern.is_found_in(br#"{"status": "ok"}"#));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

/// Why a string is not a [`Pattern`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("is not a usable regular expression: {0}")]
pub struct ParsePatternError(String);

impl Pattern {
    /// Whether the pattern matches anywhere in the text.
    pub fn is_found_in(&self, text: &[u8]) -> bool {
        self.0.is_match(text)
    }

    /// Whether the text parses. An object is validated each time that it changes, and compiling its
    /// patterns is by far the most of that, so the answers are remembered.
    pub(crate) fn check(text: &str) -> Result<(), ParsePatternError> {
        static ANSWERS: Mutex<BTreeMap<String, Result<(), ParsePatternError>>> =
            Mutex::new(BTreeMap::new());
        let answers = || ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(answer) = answers().get(text) {
            return answer.clone();
        }
        let (answer, mut answers) = (text.parse::<Self>().map(drop), answers());
        if answers.len() >= MOST_REMEMBERED {
            answers.clear();
        }
        answers.extend((text.len() <= LONGEST_TEXT).then(|| (text.to_owned(), answer.clone())));
        answer
    }
}

impl FromStr for Pattern {
    type Err = ParsePatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.len() > LONGEST_TEXT {
            return Err(ParsePatternError(format!("it is longer than {LONGEST_TEXT} bytes")));
        }
        let text = translate(text);
        if characters_to_fold(&text) > MOST_FOLDED {
            let cause = "it ignores case in more than 16 classes as large as Unicode";
            return Err(ParsePatternError(cause.to_owned()));
        }
        let regex = RegexBuilder::new(&text).octal(true).size_limit(LARGEST_PROGRAM).build();
        regex.map(Self).map_err(|error| {
            // The lines before the last draw the translation, which its author has never seen.
            let error = error.to_string();
            let cause = error.lines().next_back().unwrap_or_default();
            ParsePatternError(cause.trim_start_matches("error: ").to_owned())
        })
    }
}

/// At most how many characters' cases compiling the pattern looks up. Zero if it does not parse.
fn characters_to_fold(pattern: &str) -> u32 {
    let parsed = ast::parse::ParserBuilder::new().octal(true).build().parse(pattern);
    parsed.ok().and_then(|it| ast::visit(&it, Folding::default()).ok()).unwrap_or(0)
}

#[derive(Default)]
struct Folding {
    ignores_case: bool,
    characters: u32,
}

impl ast::Visitor for Folding {
    type Output = u32;
    type Err = ();

    fn finish(self) -> Result<u32, ()> {
        Ok(if self.ignores_case { self.characters } else { 0 })
    }

    fn visit_pre(&mut self, part: &Ast) -> Result<(), ()> {
        let flags = match part {
            Ast::Flags(set) => &set.flags,
            Ast::Group(group) if let GroupKind::NonCapturing(flags) = &group.kind => flags,
            Ast::ClassUnicode(_) => {
                self.characters = self.characters.saturating_add(UNICODE);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let flag = FlagsItemKind::Flag(Flag::CaseInsensitive);
        self.ignores_case |= flags.items.iter().any(|item| item.kind == flag);
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), ()> {
        self.characters = self.characters.saturating_add(match item {
            ClassSetItem::Range(range) => {
                u32::from(range.end.c).saturating_sub(range.start.c.into())
            }
            ClassSetItem::Unicode(_) => UNICODE,
            ClassSetItem::Ascii(class) if class.negated => UNICODE,
            ClassSetItem::Bracketed(class) if class.negated => UNICODE,
            _ => 0,
        });
        Ok(())
    }
}

/// Rewrites what the `regex` crate reads otherwise than RE2: stray braces, the operators in a
/// class, quoting, and the shorthand classes, which RE2 keeps to ASCII.
fn translate(mut rest: &str) -> String {
    let (mut out, mut in_class) = (String::new(), false);
    while let Some(first) = rest.chars().next() {
        let start = |length: usize| rest.get(..length).unwrap_or(rest);
        let through = |end: &str| rest.find(end).map_or(rest, |at| start(at + end.len()));
        let mut token = start(first.len_utf8());
        let mut rewritten = None;
        match (first, rest.chars().nth(1)) {
            ('\\', Some('p' | 'P' | 'x')) if rest.chars().nth(2) == Some('{') => {
                token = through("}")
            }
            ('\\', Some('Q')) => {
                token = through(r"\E");
                rewritten = Some(regex::escape(
                    token.strip_prefix(r"\Q").unwrap_or(token).trim_end_matches(r"\E"),
                ));
            }
            ('\\', Some(escaped)) => {
                token = start(1 + escaped.len_utf8());
                rewritten = shorthand(escaped).map(str::to_owned);
            }
            ('[', Some(':')) if in_class => token = through(":]"),
            ('[', _) if !in_class => {
                let opening = ["[^]", "[^", "[]"].into_iter().find(|it| rest.starts_with(it));
                (token, in_class) = (opening.unwrap_or(token), true);
            }
            (']', _) => in_class = false,
            ('[' | '&' | '~', _) if in_class => rewritten = Some(format!(r"\{first}")),
            ('{', _) if !is_count(through("}")) => rewritten = Some(r"\{".to_owned()),
            _ => {}
        }
        out.push_str(rewritten.as_deref().unwrap_or(token));
        rest = rest.strip_prefix(token).unwrap_or_default();
    }
    out
}

fn shorthand(escaped: char) -> Option<&'static str> {
    Some(match escaped {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        _ => return None,
    })
}

/// `{2}`, `{2,}` or `{2,5}`.
fn is_count(braced: &str) -> bool {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    braced.strip_prefix('{').and_then(|it| it.strip_suffix('}')).is_some_and(|count| {
        let (least, most) = count.split_once(',').unwrap_or((count, ""));
        !least.is_empty() && digits(least) && digits(most)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_in_go() {
        for (pattern, found_in, not_in) in [
            (r#"{"ok":true}"#, r#"[{"ok":true}]"#, r#""ok":true"#),
            (r"^a{2,3}b{,2}$", "aab{,2}", "aabb"),
            (r"^\d+\s\w$", "12 a", "١٢ a"),
            (r"[\d.]+%", "99.5%", "x%"),
            (r"\Qa.b\E+", "a.bb", "axb"),
            (r"^[a&&b[]+$", "a&[", "c"),
            (r"^[]x]{2}[[:upper:]]\p{Greek}$", "]xAα", "]xaα"),
            (r"\<ok\>", "<ok>", "ok"),
            (r"(?i)\bready\b", "READYé", "unready"),
        ] {
            let parsed: Pattern = pattern.parse().unwrap();
            assert!(parsed.is_found_in(found_in.as_bytes()), "{pattern}");
            assert!(!parsed.is_found_in(not_in.as_bytes()), "{pattern}");
        }
    }

    #[test]
    fn a_broken_or_huge_pattern_is_refused_with_its_cause() {
        let cause = |pattern: &str| pattern.parse::<Pattern>().unwrap_err().0;
        assert_eq!(cause("(ok"), "unclosed group");
        assert!(cause("(a{1000}){1000}").contains("size limit"));
        assert!(cause(&"a".repeat(4097)).contains("longer"));
    }

    #[test]
    fn ignoring_case_in_many_vast_classes_is_refused_before_it_is_compiled() {
        for class in [r"[\x{0}-\x{10FFFF}]", r"\p{Any}", r"[a\S]", "[a[:^digit:]]"] {
            let parse =
                |flags, times| format!("{flags}{})", class.repeat(times)).parse::<Pattern>();
            for flags in ["(?i)(", "(?si:"] {
                assert!(parse(flags, 200).unwrap_err().0.contains("ignores case"), "{class}");
            }
            assert!(parse("(", 200).is_ok() && parse("(?i:", 1).is_ok(), "{class}");
        }
        assert!(format!("(?i){}", r"[а-я]\S[^x].".repeat(100)).parse::<Pattern>().is_ok());
    }
}
