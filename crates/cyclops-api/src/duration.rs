//! Durations in the syntax of Go's `time.ParseDuration`.

use std::{borrow::Cow, cmp::Ordering, fmt, hash, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000 * MICROSECOND;
const SECOND: u64 = 1_000 * MILLISECOND;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;

/// The magnitude of `i64::MIN`, the largest that a duration can have.
const LARGEST: u64 = 1 << 63;

/// A signed span of time, written as in Go: `90s`, `1.5h`, `10h2m1s`.
///
/// It compares by length and displays in Go's canonical form. A parsed value serializes as the
/// text that it came from, so reading and writing an object changes nothing in it.
///
/// ```
/// use cyclops_api::GoDuration;
///
/// let limit: GoDuration = "1.5h".parse()?;
/// assert_eq!(limit.to_string(), "1h30m0s");
/// assert_eq!(serde_json::to_string(&limit)?, r#""1.5h""#);
/// assert!("1d".parse::<GoDuration>().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct GoDuration {
    nanos: i64,
    written: Option<Box<str>>,
}

impl GoDuration {
    /// The syntax, as a CEL rule.
    pub(crate) const SYNTAX_RULE: &str =
        "self.matches('^[-+]?(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)([nu\u{b5}\u{3bc}m]?s|m|h))+)$')";

    /// A duration of this many nanoseconds.
    pub const fn from_nanos(nanos: i64) -> Self {
        Self { nanos, written: None }
    }

    /// The length in nanoseconds.
    pub const fn as_nanos(&self) -> i64 {
        self.nanos
    }

    /// The length, unless it is negative.
    pub fn to_std(&self) -> Option<Duration> {
        u64::try_from(self.nanos).ok().map(Duration::from_nanos)
    }

    /// The length, if it is above zero. Most fields read zero or less as "not set".
    pub fn positive(&self) -> Option<Duration> {
        self.to_std().filter(|duration| !duration.is_zero())
    }
}

/// Why a string is not a [`GoDuration`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a duration: {problem}")]
pub struct ParseDurationError {
    text: String,
    problem: Problem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Problem {
    #[error("expected a number, as in 90s or 1h30m")]
    Number,
    #[error("each number needs one of the units ns, us, ms, s, m and h (a day is 24h)")]
    Unit,
    #[error("it is longer than 292 years")]
    Overflow,
}

impl FromStr for GoDuration {
    type Err = ParseDurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match parse(text) {
            Ok(nanos) => Ok(Self { nanos, written: Some(text.into()) }),
            Err(problem) => Err(ParseDurationError { text: text.to_owned(), problem }),
        }
    }
}

fn parse(text: &str) -> Result<i64, Problem> {
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Ok(0);
    }
    let mut total = 0_i128;
    loop {
        total += i128::from(parse_term(&mut rest)?);
        if rest.is_empty() {
            let signed = if text.starts_with('-') { -total } else { total };
            return i64::try_from(signed).map_err(|_| Problem::Overflow);
        }
    }
}

/// Takes one number and its unit off the front of `rest`.
fn parse_term(rest: &mut &str) -> Result<u64, Problem> {
    let whole = take_while(rest, |c| c.is_ascii_digit());
    let mut fraction = "";
    if let Some(after_point) = rest.strip_prefix('.') {
        *rest = after_point;
        fraction = take_while(rest, |c| c.is_ascii_digit());
    }
    if whole.is_empty() && fraction.is_empty() {
        return Err(Problem::Number);
    }
    let unit = match take_while(rest, |c| c != '.' && !c.is_ascii_digit()) {
        "ns" => 1,
        "us" | "\u{b5}s" | "\u{3bc}s" => MICROSECOND,
        "ms" => MILLISECOND,
        "s" => SECOND,
        "m" => MINUTE,
        "h" => HOUR,
        _ => return Err(Problem::Unit),
    };
    whole
        .bytes()
        .try_fold(0, append_digit)
        .and_then(|whole| whole.checked_mul(unit)?.checked_add(fraction_of(unit, fraction)))
        .ok_or(Problem::Overflow)
}

/// Go computes this in floating point, so we must too if the last nanosecond is to agree.
#[expect(clippy::cast_possible_truncation, clippy::cast_precision_loss, clippy::cast_sign_loss)]
fn fraction_of(unit: u64, digits: &str) -> u64 {
    let (mut value, mut scale) = (0, 1.0);
    for digit in digits.bytes() {
        let Some(longer) = append_digit(value, digit) else { break };
        value = longer;
        scale *= 10.0;
    }
    (value as f64 * (unit as f64 / scale)) as u64
}

fn append_digit(value: u64, digit: u8) -> Option<u64> {
    let longer = value.checked_mul(10)?.checked_add(u64::from(digit - b'0'))?;
    (longer <= LARGEST).then_some(longer)
}

fn take_while<'a>(rest: &mut &'a str, wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, left) = rest.split_at(rest.find(|c| !wanted(c)).unwrap_or(rest.len()));
    *rest = left;
    taken
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.nanos < 0 { "-" } else { "" };
        let nanos = self.nanos.unsigned_abs();
        let seconds = || decimal(nanos % MINUTE, SECOND);
        let magnitude = match nanos {
            0 => "0s".to_owned(),
            1..MICROSECOND => format!("{nanos}ns"),
            MICROSECOND..MILLISECOND => format!("{}\u{b5}s", decimal(nanos, MICROSECOND)),
            MILLISECOND..SECOND => format!("{}ms", decimal(nanos, MILLISECOND)),
            SECOND..MINUTE => format!("{}s", seconds()),
            MINUTE..HOUR => format!("{}m{}s", nanos / MINUTE, seconds()),
            HOUR.. => format!("{}h{}m{}s", nanos / HOUR, nanos % HOUR / MINUTE, seconds()),
        };
        f.pad(&format!("{sign}{magnitude}"))
    }
}

/// `nanos / unit` without trailing zeros, where `unit` is a power of ten.
fn decimal(nanos: u64, unit: u64) -> String {
    let places = unit.ilog10() as usize;
    let text = format!("{}.{:0places$}", nanos / unit, nanos % unit);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Saturates at 292 years.
impl From<Duration> for GoDuration {
    fn from(duration: Duration) -> Self {
        Self::from_nanos(i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX))
    }
}

impl TryFrom<String> for GoDuration {
    type Error = ParseDurationError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// The text that the duration was parsed from, or else its canonical form.
impl From<GoDuration> for String {
    fn from(duration: GoDuration) -> Self {
        match duration.written {
            Some(text) => text.into(),
            None => duration.to_string(),
        }
    }
}

impl PartialEq for GoDuration {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for GoDuration {}

impl PartialOrd for GoDuration {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for GoDuration {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl hash::Hash for GoDuration {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 64,
            "x-kubernetes-validations": [{
                // The pattern gives the helpful message; the conversion catches overflow.
                "rule": format!("{} && duration(self) == duration(self)", Self::SYNTAX_RULE),
                "message": "write a duration such as 90s, 5m or 1h30m; the largest unit is h, so a day is 24h",
            }],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn parses_and_prints_as_go_does() {
        for (text, canonical) in [
            ("0", "0s"),
            ("-0", "0s"),
            ("+5s", "5s"),
            ("90s", "1m30s"),
            ("5m", "5m0s"),
            ("-5m", "-5m0s"),
            ("1.5h", "1h30m0s"),
            (".5s", "500ms"),
            ("5.s", "5s"),
            ("10h2m1s", "10h2m1s"),
            ("1s1h", "1h0m1s"),
            ("1100ns", "1.1\u{b5}s"),
            ("2200us", "2.2ms"),
            ("3\u{3bc}s", "3\u{b5}s"),
            ("100s", "1m40s"),
            ("0.3333333333333333333h", "20m0s"),
            ("0.100000000000000000000h", "6m0s"),
            ("9223372036854775807ns", "2562047h47m16.854775807s"),
            ("-9223372036854775808ns", "-2562047h47m16.854775808s"),
        ] {
            assert_eq!(text.parse::<GoDuration>().unwrap().to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for (text, expected) in [
            ("", Problem::Number),
            ("-", Problem::Number),
            ("--5s", Problem::Number),
            (".s", Problem::Number),
            ("s", Problem::Number),
            (" 5s", Problem::Number),
            ("30", Problem::Unit),
            ("00", Problem::Unit),
            ("1d", Problem::Unit),
            ("5 m", Problem::Unit),
            ("1s0", Problem::Unit),
            ("1.2.3s", Problem::Unit),
            ("3000000h", Problem::Overflow),
            ("9223372036854775808ns", Problem::Overflow),
            ("99999999999999999999999ns", Problem::Overflow),
        ] {
            assert_eq!(parse(text), Err(expected), "{text:?}");
        }
    }

    #[test]
    fn a_negative_duration_has_no_length() {
        assert_eq!("-5m".parse::<GoDuration>().unwrap().to_std(), None);
        assert_eq!(GoDuration::default().positive(), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_printed_parses_back(nanos: i64, shift in 0..63_u32) {
            let duration = GoDuration::from_nanos(nanos >> shift);
            prop_assert_eq!(duration.to_string().parse(), Ok(duration));
        }
    }
}
