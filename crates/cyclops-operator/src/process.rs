//! Starting and stopping.

use std::{net::SocketAddr, process, sync::Arc};

use anyhow::{Context as _, Result};
use clap::{Arg, ArgAction, Command, FromArgMatches, builder::BoolishValueParser};
use cyclops_cloud_provider::registry::Registry;
use cyclops_controller::{Context, admin, election::Term, metrics::Metrics};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

/// As in the Go Cyclops, every failure to start exits with 1.
pub fn read_flags<F: FromArgMatches>(command: Command) -> F {
    let matches = command.mut_args(switch).args_override_self(true).try_get_matches();
    matches.and_then(|matches| F::from_arg_matches(&matches)).unwrap_or_else(|error| {
        error.print().ok();
        process::exit(error.use_stderr().into())
    })
}

/// Lets a switch be written as Go programs take it too: `--now=true`, or `1` in its variable.
fn switch(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag;
    }
    flag.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .value_name("BOOL")
        .default_value("false")
        .default_missing_value("true")
        .hide_default_value(true)
        .hide_possible_values(true)
        .value_parser(BoolishValueParser::new())
}

pub fn start_logging(debug: bool) {
    let default = if debug { "info,cyclops=debug" } else { "warn,cyclops=info" };
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default.into());
    // `kube_client::client` logs the whole body of an undecodable reply, which may be a Secret.
    let filter =
        "kube_client::client=error".parse().into_iter().fold(filter, EnvFilter::add_directive);
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    if debug { logs.init() } else { logs.json().flatten_event(true).init() }
}

pub async fn listen(address: &[SocketAddr]) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address:?}"))
}

/// Connects to the cluster, and opens the admin port.
pub async fn connect(
    providers: Registry,
    namespace: &str,
    address: &[SocketAddr],
) -> Result<Context> {
    let client = cyclops_controller::connect().await.context("cannot connect to Kubernetes")?;
    let metrics = Arc::new(Metrics::default());
    tokio::spawn(admin::serve(listen(address).await?, metrics.clone()));
    Ok(Context {
        client,
        provider: Arc::new(providers),
        metrics,
        term: Term::default(),
        namespace: namespace.to_owned(),
    })
}

/// Drops the work on SIGTERM or SIGINT. All its state is stored, so nothing has to finish.
pub async fn until_stopped(work: impl Future<Output = Result<()>>) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::select! {
        outcome = work => return outcome,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(())
}

/// The last line of a process that fails is a log line like any other. No other thread is waited
/// for, since it may have stalled.
pub fn exit(outcome: Result<()>) -> ! {
    let failure = outcome.inspect_err(|error| tracing::error!("{error:#}")).err();
    process::exit(failure.is_some().into())
}
