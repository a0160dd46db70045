//! The namespaces and cgroups that hold a lab with real machines, and keep it off the host.
//!
//! The program that wants such a lab runs itself again as the first process of new network, mount
//! and PID namespaces. When that process ends, the kernel takes away every process, mount, link and
//! file of the lab. Only cgroups would stay, and a janitor outside removes those.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use super::cgroups::Cgroups;
use crate::{Error, Result, binaries::on_path};

/// Set in an enclosure. Its value is the name of the enclosure's cgroups.
const VARIABLE: &str = "CYCLOPS_LAB_ENCLOSURE";

/// Gets a tmpfs of the enclosure's own, for all the lab's files.
pub(super) const FILES: &str = "/dev/shm";

/// The programs that the host must have, each with where to get it.
const HOST_PROGRAMS: [(&str, &str); 9] = [
    ("apt-get", "Debian's apt"),
    ("dpkg-deb", "Debian's dpkg"),
    ("ip", "Debian's iproute2"),
    ("kill", "Debian's procps"),
    ("ldd", "Debian's libc-bin"),
    ("micromamba", "the mamba project"),
    ("mount", "Debian's mount"),
    ("nsenter", "Debian's util-linux"),
    ("unshare", "Debian's util-linux"),
];

/// Dropping it kills all that it holds, and returns once nothing is left.
pub struct Enclosure {
    process: Child,
    janitor: Child,
}

impl Enclosure {
    /// Fails with all that this host lacks for real machines.
    pub fn check_host() -> Result<()> {
        let mut missing = Vec::new();
        if !rustix::process::geteuid().is_root() {
            missing.push("root, to make namespaces and cgroups".to_owned());
        }
        if !Cgroups::named("lab").is_ok_and(|cgroups| cgroups.are_v1()) {
            missing.push(
                "Linux with cgroup v1, as systemd.unified_cgroup_hierarchy=0 gives".to_owned(),
            );
        }
        if !fs::read_to_string("/proc/filesystems").is_ok_and(|list| list.contains("overlay")) {
            missing.push("the kernel module overlay".to_owned());
        }
        if !Path::new("/proc/sys/net/netfilter/nf_conntrack_max").exists() {
            missing.push("the kernel module nf_conntrack".to_owned());
        }
        let absent = HOST_PROGRAMS.iter().filter(|(program, _)| on_path(program).is_none());
        missing.extend(absent.map(|(program, source)| format!("{program}, from {source}")));
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::Setup(format!(
            "real nodes cannot run here. Missing:\n  {}",
            missing.join("\n  ")
        )))
    }

    /// Whether this is the first process of an enclosure.
    pub fn is_inside() -> bool {
        std::process::id() == 1 && env::var_os(VARIABLE).is_some()
    }

    /// Readies an enclosure for a lab that needs no network but loopback.
    pub async fn raise_loopback() -> Result<()> {
        super::network::ip("link set lo up").await
    }

    /// Runs this program again, in a new enclosure.
    pub fn start(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Self> {
        let name = format!("cyclops-lab-{}-{:04x}", std::process::id(), fastrand::u16(..));
        let cgroups = Cgroups::named(&name)?;
        // Both have process groups of their own, so that Ctrl-C reaches only us.
        let janitor = Command::new("/bin/sh")
            .args(["-c", include_str!("janitor.sh"), "sh"])
            .args(&cgroups.folders)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()?;
        cgroups.create()?;
        // Niceness does not count between cgroups, so any build beside the lab would take a core.
        cgroups.favour("")?;
        let process = Command::new("/bin/sh")
            .args(cgroups.join())
            .args(["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"])
            .arg(env::current_exe()?)
            .args(args)
            .envs([(VARIABLE, &*name), ("TMPDIR", FILES)])
            .stdin(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self { process, janitor })
    }

    /// The folders of the cgroups that a child of this process has made, and that still exist.
    pub fn cgroups_of(child: u32) -> Result<Vec<PathBuf>> {
        let (mut left, prefix) = (Vec::new(), format!("cyclops-lab-{child}-"));
        for folder in Cgroups::named("lab")?.folders.iter().filter_map(|it| it.parent()) {
            for entry in fs::read_dir(folder)? {
                let entry = entry?;
                left.extend(
                    entry.file_name().to_string_lossy().starts_with(&prefix).then(|| entry.path()),
                );
            }
        }
        Ok(left)
    }

    pub async fn exit_status(&mut self) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.process.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Drop for Enclosure {
    fn drop(&mut self) {
        // Waiting closes the janitor's standard input first.
        self.janitor.wait().ok();
        self.process.wait().ok();
    }
}
