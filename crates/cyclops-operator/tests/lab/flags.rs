//! The Go programs' flags and variables. No test here gets as far as a connection.

use std::process::{Command, Output};

use crate::support::*;

const MANAGER: &str = "debug=false cloud-provider=aws messaging-provider= address=:8080 namespace=ns \
     health-check-timeout=5s delete-cnr=true delete-cnr-expiry=1w delete-cnr-requeue=1d \
     default-cns-cycling-expiry=3h unhealthy-pod-termination-after=5m \
     node-controller-reconcile-concurrency=1 node-controller-requeue-after=5m \
     cnr-scale-up-wait=1m cnr-scale-up-limit=20m cnr-node-equilibrium-wait-limit=5m \
     cnr-transition-duration=10s cnr-requeue-duration=30s cns-transition-duration=10s \
     cns-waiting-pods-requeue=60s cns-removing-labels-pods-requeue=1s \
     cns-draining-pods-requeue=30s cns-draining-retry-requeue=15s";
const OBSERVER: &str = "--addr=:8080 --cloud-provider aws --namespace=ns --namespaces=a,b \
                        --namespaces c --check-interval=5m --wait-interval=2m --now --once=true \
                        --dry=false --node-startup-time=2m -v 2 -v=2 --v=3 --vmodule=a=1 \
                        --logtostderr --alsologtostderr=true --stderrthreshold=INFO --log_dir=. \
                        --log_file=a --log_file_max_size=1 --log_backtrace_at=a:1 \
                        --add_dir_header --skip_headers --skip_log_headers --one_output";

fn run(program: &str, args: &[&str], variables: &[(String, &str)]) -> Output {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(cyclops_lab::aws::environment("http://127.0.0.1:1"))
        .env("KUBECONFIG", "/dev/null");
    command.envs(variables.iter().cloned()).args(args).output().unwrap()
}

fn cyclops(args: &[&str], variables: &[(String, &str)]) -> Output {
    run(env!("CARGO_BIN_EXE_cyclops"), args, variables)
}

fn variable(flag: &str) -> String {
    format!("CYCLOPS_{}", flag.to_uppercase().replace('-', "_"))
}

/// It exits with 1, and its last words are a line of JSON.
#[track_caller]
fn assert_stops_at(output: &Output, cause: &str) {
    let log = String::from_utf8_lossy(&output.stderr);
    let last: Value =
        serde_json::from_str(log.lines().last().unwrap()).unwrap_or_else(|_| panic!("{log}"));
    assert_mentions(last["message"].as_str().unwrap(), &[cause]);
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn every_flag_and_variable_of_the_go_manager_is_read() {
    let settings: Vec<_> =
        MANAGER.split(' ').map(|setting| setting.split_once('=').unwrap()).collect();
    let flags: Vec<_> = MANAGER.split(' ').map(|setting| format!("--{setting}")).collect();
    let flags: Vec<_> =
        flags.iter().map(String::as_str).chain(["--no-debug", "--no-delete-cnr"]).collect();
    assert_stops_at(&cyclops(&flags, &[]), "cannot connect to Kubernetes");

    let mut variables: Vec<_> =
        settings.iter().map(|(flag, value)| (variable(flag), *value)).collect();
    // Kubernetes sets these for Services named cyclops and cyclops-webhook.
    variables.extend(
        ["port", "service-port", "webhook-port", "webhook-service-host"]
            .map(|it| (variable(it), "tcp://127.0.0.1:1")),
    );
    assert_stops_at(&cyclops(&[], &variables), "cannot connect to Kubernetes");

    for (flag, _) in settings.iter().filter(|(flag, _)| *flag != "namespace") {
        let refusal = cyclops(&[], &[(variable(flag), "?")]);
        assert_mentions(
            &String::from_utf8_lossy(&refusal.stderr),
            &["invalid value", &format!("--{flag}")],
        );
        assert_eq!(refusal.status.code(), Some(1));
    }
}

#[test]
fn the_help_says_which_flags_have_no_effect() {
    let help = String::from_utf8(cyclops(&["--help"], &[]).stdout).unwrap();
    let is_idle = |flag: &str| {
        help.split("\n      --")
            .any(|entry| entry.starts_with(&format!("{flag} ")) && entry.contains("No effect"))
    };
    for (flag, _) in MANAGER.split(' ').filter_map(|setting| setting.split_once('=')) {
        assert_eq!(
            is_idle(flag),
            ["requeue", "transition", "reconcile"].iter().any(|word| flag.contains(word)),
            "{flag}"
        );
    }
}

#[test]
fn every_flag_of_the_go_observer_is_accepted() {
    let output = run(env!("CARGO_BIN_EXE_observer"), &OBSERVER.split(' ').collect::<Vec<_>>(), &[]);
    assert_stops_at(&output, "cannot connect to Kubernetes");
}

#[test]
fn every_flag_of_criteos_controller_is_accepted() {
    let flags = "--controllers=budgets --retry-interval=1m --healthhook-timeout=1m \
                 --reject-empty-node-disruption --reject-overlapping-disruption=false \
                 --node-disruption-types=a,,b --default-node-disruption-types=b, \
                 --metrics-bind-address=:8080 --health-probe-bind-address=:8081 --leader-elect";
    let mut flags: Vec<_> = flags.split(' ').collect();
    assert_stops_at(&cyclops(&flags, &[]), "cannot connect to Kubernetes");
    flags.push("--default-node-disruption-types=c");
    assert_stops_at(&cyclops(&flags, &[]), "\"c\", which --node-disruption-types lacks");
}

#[test]
fn a_missing_variable_is_named() {
    let set = |name: &str, value| [(name.to_owned(), value)];
    assert_stops_at(&cyclops(&[], &set("KUBERNETES_SERVICE_HOST", "127.0.0.1")), "set POD_NAME");
    let slack = ["--messaging-provider=slack"];
    assert_stops_at(&cyclops(&slack, &[]), "set SLACK_BOT_USER_OAUTH_ACCESS_TOKEN");
    assert_stops_at(
        &cyclops(&slack, &set("SLACK_BOT_USER_OAUTH_ACCESS_TOKEN", "token")),
        "set SLACK_CHANNEL_ID",
    );
    assert_stops_at(
        &cyclops(&slack, &set("SLACK_BOT_USER_OAUTH_ACCESS_TOKEN_FILE", "/dev/null")),
        "one word",
    );
}
