//! The observer by itself, with the Go observer's flags.

#![deny(clippy::indexing_slicing, clippy::string_slice)]

use std::{net::SocketAddr, time::Duration};

use anyhow::Result;
use clap::{Arg, ArgAction, CommandFactory, Parser, builder::NonEmptyStringValueParser};
use cyclops_cloud_provider::{
    karpenter,
    registry::{Options, Registry},
};
use cyclops_controller::{Controllers, permissions::Role, preflight};
use cyclops_operator::{
    ObserverFlags, process,
    values::{Providers, parse_address, parse_duration},
};

const PAUSE_OF_ONE_RUN: Duration = Duration::from_secs(5);
const KLOG_SWITCHES: [&str; 6] = [
    "logtostderr",
    "alsologtostderr",
    "add_dir_header",
    "skip_headers",
    "skip_log_headers",
    "one_output",
];
const KLOG_VALUES: [&str; 6] =
    ["vmodule", "stderrthreshold", "log_dir", "log_file", "log_file_max_size", "log_backtrace_at"];

/// Makes a CycleNodeRequest for each NodeGroup that has outdated nodes.
///
/// It also accepts klog's flags, which but for -v have no effect.
#[derive(Debug, Parser)]
#[command(name = "observer", version)]
struct Flags {
    /// Where requests are looked for and made
    #[arg(long, default_value = "kube-system", value_parser = NonEmptyStringValueParser::new())]
    namespace: String,

    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, value_name = "[HOST]:PORT", default_value = ":8080", value_parser = parse_address)]
    addr: Box<[SocketAddr]>,

    /// The clouds that the nodes are in, with commas between them, or none
    #[arg(long, value_name = "NAMES", default_value = "aws")]
    cloud_provider: Providers,

    /// Look once, with a wait of 5 seconds, and exit
    #[arg(long)]
    once: bool,

    /// Have the API server check each request, and store nothing
    #[arg(long)]
    dry: bool,

    /// No effect
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    node_startup_time: Option<Duration>,

    /// From 4 on, log more, as text instead of JSON
    #[arg(short, long = "v", value_name = "LEVEL", default_value_t = 0)]
    verbosity: u32,

    #[command(flatten)]
    observer: ObserverFlags,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let idle = |name: &'static str| Arg::new(name).long(name).hide(true);
    let switches = KLOG_SWITCHES.map(|name| idle(name).action(ArgAction::SetTrue));
    let flags: Flags =
        process::read_flags(Flags::command().args(switches).args(KLOG_VALUES.map(idle)));
    process::start_logging(flags.verbosity >= 4);
    process::exit(process::until_stopped(Box::pin(run(&flags))).await)
}

async fn run(flags: &Flags) -> Result<()> {
    let providers = Registry::connect(&flags.cloud_provider.0, Options::default()).await?;
    let context = process::connect(providers, &flags.namespace, &flags.addr).await?;
    let of_karpenter =
        flags.cloud_provider.0.contains(&karpenter::NAME).then_some(Role::KarpenterDrift);
    let roles = [Role::Observer].into_iter().chain(of_karpenter);
    let permissions = roles.flat_map(|role| role.permissions(&flags.namespace)).collect();
    preflight::await_clearance(&context.client, &permissions).await;

    let mut options = flags.observer.options(&flags.namespace);
    options.is_dry = flags.dry;
    if flags.once {
        (options.first_run_after, options.check_interval) = (Duration::ZERO, None);
        options.wait_interval = PAUSE_OF_ONE_RUN;
    }
    Ok(Controllers { observer: Some(options), ..Controllers::default() }.run(context).await?)
}
