//! Text for statuses, which must stay small whatever goes into them.

use std::{fmt::Display, time::Duration};

use cyclops_api::GoDuration;
use sha2::{Digest, Sha256};

const LISTED: usize = 5;
const LONGEST_MESSAGE: usize = 4096;

/// The first few items, and a count of the rest.
pub(crate) fn some_of(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<_> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        rest => shown.push(format!("and {rest} more")),
    }
    shown.join(separator)
}

/// Cuts text that others wrote, such as a webhook's refusal, to one line of a bounded length.
#[expect(clippy::needless_pass_by_value, reason = "callers hand over a message")]
pub(crate) fn clipped(text: String) -> String {
    clipped_to(&text, LONGEST_MESSAGE)
}

pub(crate) fn clipped_to(text: &str, bytes: usize) -> String {
    let (kept, rest) = text.split_at(text.floor_char_boundary(bytes));
    one_line(kept) + if rest.is_empty() { "" } else { "…" }
}

/// Puts a space for each character that could forge a line, reorder one, or drive a terminal.
pub fn one_line(text: &str) -> String {
    text.replace(is_layout, " ")
}

/// Control characters, line and paragraph separators, and Unicode's `Bidi_Control` characters.
pub fn is_layout(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61C}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}'
        )
}

/// Whether an administrator's list has the name. Entries may end in `*`. An empty list has all.
pub(crate) fn is_listed(name: &str, patterns: &[String]) -> bool {
    let admits = |pattern: &String| {
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    };
    patterns.is_empty() || patterns.iter().any(admits)
}

pub(crate) fn span(duration: Duration) -> GoDuration {
    duration.into()
}

/// Stored in requests, so it must give the same answer in every release.
pub fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text).into_iter().take(8).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_list_is_counted() {
        assert_eq!(some_of(1..=5, ", "), "1, 2, 3, 4, 5");
        assert_eq!(some_of(1..=7, ", "), "1, 2, 3, 4, 5, and 2 more");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(clipped("€".repeat(2000)), "€".repeat(1365) + "…");
    }

    #[test]
    fn others_text_can_neither_begin_a_line_nor_turn_one_round() {
        assert_eq!(clipped("a\nBLOCKER\u{202E}b\u{2028}\x1b[2J é".into()), "a BLOCKER b  [2J é");
    }

    #[test]
    fn the_digest_is_the_start_of_sha_256() {
        assert_eq!(digest("abc"), "ba7816bf8f01cfea");
    }
}
