//! The command line. Where the Go Cyclops has a flag, ours has its name and default.

use std::{
    env,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    process,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::{CommandFactory, FromArgMatches, Parser, ValueEnum, builder::NonEmptyStringValueParser};
use cyclops_api::{GoDuration, Limit};
use cyclops_cloud_provider::aws::Aws;
use cyclops_controller::Settings;
use ipnet::IpNet;

/// Replaces the nodes that CycleNodeRequests name, as fast as their applications allow.
///
/// It reaches Kubernetes through KUBECONFIG or its service account, and AWS through the standard
/// credentials and AWS_REGION.
#[derive(Debug, Parser)]
#[command(name = "cyclops", version)]
#[expect(clippy::struct_excessive_bools, reason = "flags")]
pub(crate) struct Flags {
    /// The controllers to run
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "cycle")]
    controllers: Vec<Controller>,

    /// Where requests are served, and where the Lease is kept
    #[arg(long, default_value = "kube-system", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) namespace: String,

    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080", value_parser = parse_address)]
    pub(crate) address: Box<[SocketAddr]>,

    /// Act without holding the Lease. Safe only if no other operator can be running
    #[arg(long)]
    pub(crate) no_leader_elect: bool,

    /// The least time from asking for a node's replacement to cordoning the node
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    cnr_scale_up_wait: Duration,

    /// How long a replacement may take to become fit for use
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = parse_limit)]
    cnr_scale_up_limit: Duration,

    /// How long to bear with a cloud that refuses a call, or an instance that is not in service
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_limit)]
    cnr_node_equilibrium_wait_limit: Duration,

    /// The cyclingTimeout of requests that set none
    #[arg(long, value_name = "DURATION", default_value = "3h", value_parser = parse_limit)]
    default_cns_cycling_expiry: Duration,

    /// How long the workloads of a terminated node may take to have their pods Ready again
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_limit)]
    recovery_limit: Duration,

    /// How long the volumes of a drained node may take to detach before it is terminated anyway
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    volume_detach_limit: Duration,

    /// The least time from taking a node out of load balancers to terminating it
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse_duration)]
    load_balancer_delay: Duration,

    /// How long a stateless pod may be unready before it is deleted in spite of its budget
    #[arg(long, value_name = "DURATION|never", default_value = "5m", value_parser = parse_duration_or_never)]
    unhealthy_pod_termination_after: Limit,

    /// Delete old Successful requests, but for those that a GitOps tool would create anew
    #[arg(long, overrides_with = "no_delete_cnr")]
    delete_cnr: bool,

    #[arg(long, hide = true)]
    no_delete_cnr: bool,

    /// The age at which --delete-cnr deletes a request
    #[arg(long, value_name = "DURATION", default_value = "168h", value_parser = parse_duration)]
    delete_cnr_expiry: Duration,

    /// In a group with load balancers, the share of instances that may await replacement at once
    #[arg(long, value_name = "PERCENT", default_value_t = Aws::DEFAULT_LOAD_BALANCER_SHARE, value_parser = parse_percent)]
    pub(crate) load_balancer_share: u8,

    /// Loopback or link-local addresses that checks may call. No effect: this version runs no checks
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    allow_http_cidr: Vec<IpNet>,

    /// Log more, as text instead of JSON
    #[arg(long, short)]
    pub(crate) debug: bool,
}

#[derive(Clone, Debug, ValueEnum)]
enum Controller {
    /// Carries out CycleNodeRequests
    Cycle,
}

impl Flags {
    /// Each flag can also come from `CYCLOPS_` and its name. An empty variable counts as unset.
    pub(crate) fn read() -> Self {
        let command = Self::command().mut_args(|flag| {
            let variable = format!("CYCLOPS_{}", flag.get_id().as_str().to_uppercase());
            if env::var_os(&variable).is_some_and(|value| value.is_empty()) {
                flag
            } else {
                flag.env(variable)
            }
        });
        command
            .try_get_matches()
            .and_then(|matches| Self::from_arg_matches(&matches))
            .unwrap_or_else(|error| {
                error.print().ok();
                // As in the Go Cyclops, every failure to start exits with 1.
                process::exit(error.use_stderr().into())
            })
    }

    pub(crate) fn settings(&self, own_node: Option<String>) -> Settings {
        Settings {
            namespace: self.namespace.clone(),
            scale_up_wait: self.cnr_scale_up_wait,
            scale_up_limit: self.cnr_scale_up_limit,
            equilibrium_limit: self.cnr_node_equilibrium_wait_limit,
            default_cycling_timeout: self.default_cns_cycling_expiry,
            recovery_limit: self.recovery_limit,
            volume_detach_limit: self.volume_detach_limit,
            load_balancer_delay: self.load_balancer_delay,
            unhealthy_pod_termination_after: self.unhealthy_pod_termination_after.duration(),
            delete_requests_after: (self.delete_cnr && !self.no_delete_cnr)
                .then_some(self.delete_cnr_expiry),
            own_node,
        }
    }
}

/// With no host, every address: of both families where the machine has IPv6.
fn parse_address(text: &str) -> Result<Box<[SocketAddr]>> {
    match text.strip_prefix(':').map(str::parse::<u16>) {
        Some(Ok(port)) => {
            Ok([(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()].into())
        }
        _ => Ok(text.to_socket_addrs()?.collect()),
    }
}

fn parse_percent(text: &str) -> Result<u8> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse().ok();
    percent.filter(|percent| *percent <= 100).context("expected a percentage from 0 to 100")
}

/// Go's syntax, with leading weeks and days as the Go Cyclops's flags allow: `1w2d3h`.
fn parse_duration(text: &str) -> Result<Duration> {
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

fn parse_duration_or_never(text: &str) -> Result<Limit> {
    if text == "never" { Ok(Limit::NEVER) } else { parse_duration(text).map(Limit::from) }
}

fn parse_limit(text: &str) -> Result<Duration> {
    let limit = parse_duration(text)?;
    if limit.is_zero() {
        bail!("a limit of zero would fail every request");
    }
    Ok(limit)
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
    fn an_address_may_lack_its_host() {
        assert_eq!(parse_address(":80").unwrap()[1].to_string(), "0.0.0.0:80");
        assert_eq!(parse_address("[::1]:80").unwrap()[0].to_string(), "[::1]:80");
        assert!(parse_address("8080").is_err());
    }
}
