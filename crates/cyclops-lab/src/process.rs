//! Child processes that cannot outlive us.

use std::{
    ffi::OsStr,
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::AsyncWriteExt;

use crate::{Error, Result};

/// Becomes the program, and leaves a watchdog that kills the process group when its standard input
/// closes. We hold the other end, so that happens however we end, even by SIGKILL.
const WITH_WATCHDOG: &str =
    r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-"#;

pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

/// What a process has used since it started.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub peak_resident_bytes: u64,
    pub cpu: Duration,
}

impl Usage {
    pub(crate) fn of(process: u32) -> Result<Self> {
        let read = |file| fs::read_to_string(format!("/proc/{process}/{file}"));
        let number = |text: &str, after: &str, index| {
            let field = text.rsplit_once(after)?.1.split_whitespace().nth(index)?;
            field.parse::<u64>().ok()
        };
        let (stat, status) = (read("stat")?, read("status")?);
        let usage = || {
            // User and system time, in the hundredths of a second that Linux always reports.
            let ticks = number(&stat, ")", 11)? + number(&stat, ")", 12)?;
            Some(Self {
                peak_resident_bytes: number(&status, "VmHWM:", 0)? * 1024,
                cpu: Duration::from_millis(ticks * 10),
            })
        };
        usage().ok_or_else(|| Error::Setup("the process has exited".into()))
    }
}

impl Process {
    /// A command for [`Self::spawn`]. It inherits no variable, so no real credential reaches it.
    pub(crate) fn command(program: &Path) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WITH_WATCHDOG, "sh"]).arg(program).env_clear();
        command
    }

    pub(crate) fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        let child = command
            .stdin(Stdio::piped())
            .stdout(file.try_clone()?)
            .stderr(file)
            .process_group(0)
            .spawn()?;
        Ok(Self { child, log })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal).map_err(std::io::Error::from)?)
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub(crate) fn usage(&self) -> Result<Usage> {
        Usage::of(self.child.id())
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Fails, with the end of its log, if the process has exited.
    pub(crate) fn check(&mut self) -> Result<()> {
        if self.exit_status().is_none() {
            return Ok(());
        }
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let output = lines[lines.len().saturating_sub(20)..].join("\n");
        Err(Error::Command {
            command: self.log.file_stem().unwrap_or_default().display().to_string(),
            output,
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The watchdog keeps the group, and so its number, alive until now.
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.child.wait().ok();
    }
}

/// Runs a program to its end, and returns what it printed.
pub(crate) async fn output_of(
    program: impl AsRef<OsStr>,
    args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    input: &str,
    limit: Duration,
) -> Result<String> {
    let mut command = tokio::process::Command::new(program);
    command
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    let name = format!("{:?}", command.as_std());
    let mut child = command
        .spawn()
        .map_err(|error| Error::Command { command: name.clone(), output: error.to_string() })?;
    let run = async {
        if let Some(mut stdin) = child.stdin.take() {
            // If the process has exited already, its own message says more than a broken pipe.
            stdin.write_all(input.as_bytes()).await.ok();
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(limit, run)
        .await
        .map_err(|_| Error::TimedOut { what: name.clone(), limit })??;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() {
        Ok(text)
    } else {
        Err(Error::Command { command: name, output: text })
    }
}

/// A free port on a loopback address of its own, where nothing else will take it before it is used.
pub fn free_address() -> Result<SocketAddr> {
    let host = Ipv4Addr::new(127, fastrand::u8(128..255), fastrand::u8(..), fastrand::u8(1..255));
    Ok(TcpListener::bind((host, 0))?.local_addr()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_child_dies_when_our_end_of_its_pipe_closes() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let mut process = Process::spawn(
            Process::command(Path::new("/bin/sleep")).arg("600"),
            folder.path().join("log"),
        )?;
        tokio::time::sleep(Duration::from_millis(100)).await;
        process.check()?;

        // This is all that the kernel does for us when we are killed.
        drop(process.child.stdin.take());
        crate::eventually("the child to die", async || Ok(process.exit_status())).await.map(drop)
    }
}
