use std::{path::PathBuf, process::Command};

use cyclops_lab::{ControlPlane, Lab, Operator, Result};

pub(crate) struct Run {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) log: String,
}

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_kubectl-cycle");

fn command(plane: &ControlPlane, aws: &str, args: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .env_clear()
        .env("KUBECONFIG", plane.kubeconfig())
        .envs(cyclops_lab::aws::environment(aws))
        .args(args.split_whitespace());
    command
}

fn run(mut command: Command) -> Run {
    let output = command.output().unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code().unwrap(), out, log }
}

/// With no cloud to be reached.
pub(crate) fn cycle(plane: &ControlPlane, args: &str) -> Run {
    run(command(plane, "http://127.0.0.1:1", args))
}

/// The lab goes on meanwhile.
pub(crate) async fn in_lab(lab: &Lab, args: &str) -> Run {
    let command = command(&lab.plane, lab.aws().url(), args);
    tokio::task::spawn_blocking(move || run(command)).await.unwrap()
}

/// Cargo builds the operator beside this package's binary when it tests the workspace.
pub(crate) fn operator_path() -> PathBuf {
    let binary = PathBuf::from(BINARY).with_file_name("cyclops");
    assert!(
        binary.exists(),
        "run `cargo test --test cli` for the whole workspace, which builds the operator too"
    );
    binary
}

pub(crate) async fn operator(lab: &Lab) -> Result<Operator> {
    lab.start_operator(&operator_path(), &["--no-leader-elect"]).await
}

#[track_caller]
pub(crate) fn assert_ends(run: &Run, code: i32, parts: &[&str]) {
    let text = format!("{}{}", run.out, run.log);
    assert!(
        run.code == code && parts.iter().all(|part| text.contains(part)),
        "{}, {parts:?}: {text}",
        run.code
    );
}

/// A trial is a call that AWS refuses, or a dry run.
#[track_caller]
pub(crate) fn assert_only_read(lab: &Lab) {
    let is_read = |action: &str| action.starts_with("Describe") || action.starts_with("Get");
    let calls = lab.cloud().calls.clone();
    assert!(calls.keys().all(|action| is_read(action) || *action == "trials"), "{calls:?}");
}
