use std::{collections::BTreeMap, iter::Sum};

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

/// Cores and bytes. They serve only to tell whether a pod fits, so they need not be exact.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resources {
    pub cpu: f32,
    pub memory: f32,
}

impl Resources {
    pub(super) fn read(quantities: Option<&BTreeMap<String, Quantity>>) -> Self {
        let amount =
            |name| quantities.and_then(|quantities| parse(&quantities.get(name)?.0)).unwrap_or(0.0);
        Self { cpu: amount("cpu"), memory: amount("memory") }
    }

    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.cpu <= room.cpu && self.memory <= room.memory
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            cpu: sum.cpu + part.cpu,
            memory: sum.memory + part.memory,
        })
    }
}

fn parse(quantity: &str) -> Option<f32> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = quantity.strip_prefix(number)?;
    let (base, prefix) =
        suffix.strip_suffix('i').map_or((1000.0_f32, suffix), |prefix| (1024.0, prefix));
    let prefixes = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let (power, _) = (-3..).zip(prefixes).find(|(_, known)| *known == prefix.replace('K', "k"))?;
    Some(number.parse::<f32>().ok()? * base.powi(power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_have_decimal_and_binary_suffixes() {
        for (text, expected) in
            [("2", 2.0), ("500m", 0.5), ("1.5Ki", 1536.0), ("1G", 1e9), ("12e3", 12e3)]
        {
            assert!((parse(text).unwrap() / expected - 1.0).abs() < 1e-6, "{text}");
        }
        assert_eq!(parse("1GB"), None);
    }
}
