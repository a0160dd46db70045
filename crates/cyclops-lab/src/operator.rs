//! The real `cyclops` or `observer` binary, or a predecessor, pointed at the lab.

use std::{net::SocketAddr, path::Path, process::ExitStatus};

use rustix::process::Signal;

use crate::{
    ControlPlane, Result, Usage, aws,
    credentials::OPERATOR_KUBECONFIG,
    eventually,
    judge::Fact,
    process::{Process, free_address},
    recorder::Recorder,
};

/// Dropping it is a `kill -9`.
pub struct Operator {
    process: Process,
    address: SocketAddr,
    recorder: Recorder,
}

impl Operator {
    /// Starts it with no flag but `--address` and those given. A `NAME=value` among them is a variable.
    pub fn spawn(
        binary: &Path,
        plane: &ControlPlane,
        aws_url: &str,
        flags: &[&str],
    ) -> Result<Self> {
        let address = free_address()?;
        let (flags, variables): (Vec<&str>, Vec<&str>) =
            flags.iter().partition(|flag| flag.starts_with('-'));
        let mut command = Process::command(binary);
        command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        command
            .arg(format!(
                "--{}={address}",
                if binary.ends_with("observer") { "addr" } else { "address" }
            ))
            .args(flags)
            .env("KUBECONFIG", plane.folder().join(OPERATOR_KUBECONFIG))
            .envs(aws::environment(aws_url));
        let process = Process::spawn(
            &mut command,
            plane.folder().join(format!("cyclops-{}.log", address.port())),
        )?;
        Ok(Self::of(process, address))
    }

    pub(crate) fn of(process: Process, address: SocketAddr) -> Self {
        Self { process, address, recorder: Recorder::default() }
    }

    /// From now on the operator is held to its promises.
    pub(crate) fn report_to(mut self, recorder: Recorder) -> Self {
        recorder.note(Fact::Available(true));
        self.recorder = recorder;
        self
    }

    pub(crate) async fn await_ready(mut self) -> Result<Self> {
        eventually("the operator to be ready", async || {
            self.process.check()?;
            Ok(self.get("/readyz").await.ok())
        })
        .await?;
        Ok(self)
    }

    /// A page of its admin port.
    pub async fn get(&self, path: &str) -> Result<String> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(std::time::Duration::from_secs(10))
            .build()?;
        Ok(client
            .get(format!("http://{}{path}", self.address))
            .send()
            .await?
            .error_for_status()?
            .text()
            .await?)
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn usage(&self) -> Result<Usage> {
        self.process.usage()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// `kill -9`, where it cannot be dropped.
    pub fn kill(&self) -> Result<()> {
        self.process.signal(Signal::KILL)
    }

    pub fn freeze(&self) -> Result<()> {
        self.process.signal(Signal::STOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.process.signal(Signal::CONT)
    }

    pub async fn await_log(&mut self, part: &str) -> Result<()> {
        eventually(&format!("the operator to log {part:?}"), async || {
            self.process.check()?;
            Ok(self.log().contains(part).then_some(()))
        })
        .await
    }

    pub async fn await_exit(&mut self) -> Result<ExitStatus> {
        eventually("the operator to exit", async || Ok(self.process.exit_status())).await
    }

    /// Fails if it has exited.
    pub fn check(&mut self) -> Result<()> {
        self.process.check()
    }

    /// Sends SIGTERM, and waits for it to exit.
    pub async fn stop(mut self) -> Result<ExitStatus> {
        self.process.signal(Signal::TERM)?;
        self.await_exit().await
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.recorder.note(Fact::Available(false));
        if std::thread::panicking() {
            eprintln!("--- the operator's log ---\n{}", self.log());
        }
    }
}
