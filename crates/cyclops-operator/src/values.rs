//! The values of flags.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use cyclops_api::{GoDuration, TimeLimit};
use cyclops_cloud_provider::registry;

/// The value of `--cloud-provider`.
#[derive(Clone, Debug, PartialEq)]
pub struct Providers(pub Vec<&'static str>);

impl FromStr for Providers {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let known = |name: &str| {
            registry::names().find(|known| *known == name.trim()).with_context(|| {
                let names = registry::names().collect::<Vec<_>>().join(", ");
                format!("{name:?} is no provider: expected a list of these, or none alone: {names}")
            })
        };
        let names = text.split(',').filter(|_| text.trim() != "none");
        Ok(Self(names.map(known).collect::<Result<_>>()?))
    }
}

/// An address with no host means every address, of both families where the machine has IPv6.
pub fn parse_address(text: &str) -> Result<Box<[SocketAddr]>> {
    match text.strip_prefix(':').map(str::parse::<u16>) {
        Some(Ok(port)) => {
            Ok([(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()].into())
        }
        _ => Ok(text.to_socket_addrs()?.collect()),
    }
}

pub fn parse_percent(text: &str) -> Result<u8> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|percent| *percent <= 100).context("expected a percentage from 0 to 100")
}

/// Go's syntax, with leading weeks and days as the Go Cyclops's flags allow: `1w2d3h`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let length =
        |text: &str| text.parse::<GoDuration>()?.to_std().context("a duration cannot be negative");
    let (mut total, mut rest) = (Duration::ZERO, text);
    for (unit, hours) in [('w', 7 * 24), ('d', 24)] {
        if let Some((number, after)) = rest.split_once(unit) {
            number
                .parse::<f64>()
                .ok()
                .with_context(|| format!("expected a number before {unit:?}"))?;
            total += length(&format!("{number}h"))? * hours;
            rest = if after.is_empty() { "0" } else { after };
        }
    }
    Ok(total + length(rest)?)
}

pub fn parse_duration_or_never(text: &str) -> Result<TimeLimit> {
    if text == "never" { Ok(TimeLimit::NEVER) } else { parse_duration(text).map(TimeLimit::from) }
}

pub fn parse_limit(text: &str) -> Result<Duration> {
    let limit = parse_duration(text)?;
    if limit.is_zero() {
        bail!("must be above zero");
    }
    Ok(limit)
}

/// The items of a comma-separated flag, as people type them.
pub fn items(list: &[String]) -> Vec<String> {
    list.iter().map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_may_have_weeks_and_days() {
        for (text, hours) in [("0s", 0), ("3h", 3), ("1.5d", 36), ("1w2d3h", 219)] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_hours(hours), "{text}");
        }
        for text in ["", "d", "5", "-1m", "-1d", "1h2d", "1d2w", "infd"] {
            assert!(parse_duration(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn providers_are_a_list_or_none() {
        for (text, names) in [("aws", &["aws"][..]), ("aws, aws", &["aws", "aws"]), ("none", &[])] {
            assert_eq!(text.parse::<Providers>().unwrap().0, names);
        }
        for text in ["", "gce", "aws,none", "aws,"] {
            assert!(text.parse::<Providers>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn an_address_may_lack_its_host() {
        assert_eq!(parse_address(":80").unwrap()[1].to_string(), "0.0.0.0:80");
        assert_eq!(parse_address("[::1]:80").unwrap()[0].to_string(), "[::1]:80");
        assert!(parse_address("8080").is_err());
    }
}
