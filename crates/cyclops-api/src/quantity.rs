//! Amounts of resources, such as `500m` and `1.5Gi`.

/// Thousandths, rounded up as the API server rounds them. An amount past 9 petabytes saturates.
pub fn thousandths(quantity: &str) -> Option<i64> {
    let end = quantity.find(|it: char| !it.is_ascii_digit() && it != '.');
    let (number, suffix) = quantity.split_at(end.unwrap_or(quantity.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let power =
        |prefixes: &[&str]| (0..).zip(prefixes).find(|(_, it)| **it == suffix).map(|it| it.0);
    let binary = power(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]);
    let exponent: i32 = match power(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        _ if binary.is_some() => 0,
        Some(index) => index * 3 - 9,
        None => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    let digits = digits.saturating_mul(1 << (binary.unwrap_or(0) * 10));
    let exponent = exponent.saturating_add(3).saturating_sub(fraction.len().try_into().ok()?);
    let scale = 10_u128.saturating_pow(exponent.unsigned_abs());
    let amount = if exponent < 0 { digits.div_ceil(scale) } else { digits.saturating_mul(scale) };
    Some(amount.try_into().unwrap_or(i64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact_with_every_kind_of_suffix() {
        for (text, expected) in [
            ("2", 2000),
            ("500m", 500),
            ("1.5Ki", 1_536_000),
            ("1G", 1_000_000_000_000),
            ("12e3", 12_000_000),
            ("16777217", 16_777_217_000),
            ("100u", 1),
            ("7Ei", i64::MAX),
            ("1e2147483647", i64::MAX),
        ] {
            assert_eq!(thousandths(text), Some(expected), "{text}");
        }
        assert_eq!([thousandths("1GB"), thousandths(""), thousandths("-1")], [None; 3]);
    }
}
