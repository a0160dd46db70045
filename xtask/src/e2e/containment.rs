//! A lab with real machines changes nothing on the host, and leaves nothing there.

use std::{collections::BTreeMap, env, fs, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use cyclops_lab::{
    eventually,
    real::{Enclosure, RealLab},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use super::support::web;

/// The test whose whole `cargo xtask e2e` is run a second time, and killed.
pub(super) const VICTIM: &str = "a_lab_that_is_killed_leaves_nothing_behind";

const VICTIM_VARIABLE: &str = "CYCLOPS_E2E_VICTIM";
const IS_UP: &str = "the pods are running";

/// What a kubelet or kube-proxy would change on a host of its own, and what shows a mount or a link.
const HOST_FILES: [&str; 11] = [
    "/proc/self/mounts",
    "/proc/net/route",
    "/proc/sys/kernel/hostname",
    "/proc/sys/kernel/keys/root_maxbytes",
    "/proc/sys/kernel/keys/root_maxkeys",
    "/proc/sys/kernel/panic",
    "/proc/sys/kernel/panic_on_oops",
    "/proc/sys/net/ipv4/ip_forward",
    "/proc/sys/net/netfilter/nf_conntrack_max",
    "/proc/sys/vm/overcommit_memory",
    "/proc/sys/vm/panic_on_oom",
];

pub(super) fn is_victim() -> bool {
    env::var_os(VICTIM_VARIABLE).is_some()
}

/// The victim's part.
pub(super) async fn a_lab_that_is_killed_leaves_nothing_behind(lab: &mut RealLab) -> Result<()> {
    lab.deploy(web()).await?;
    let routes = fs::read_to_string("/proc/net/route")?;
    let mut links =
        routes.lines().skip(1).map(|route| route.split('\t').take(2).collect::<Vec<_>>());
    ensure!(links.all(|it| it[0] == "lab" && it[1] != "00000000"), "a route leads out:\n{routes}");
    println!("{IS_UP}");
    std::future::pending().await
}

pub(super) async fn kill_and_search(image: &str) -> Result<()> {
    let before = host();
    let mut victim = Command::new(env::current_exe()?)
        .args(["e2e", VICTIM, image])
        .env(VICTIM_VARIABLE, "1")
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let id = victim.id().context("the victim has exited")?;
    let mut lines = BufReader::new(victim.stdout.take().context("it has no output")?).lines();
    let is_up = async {
        while lines.next_line().await?.context("the victim has exited")? != IS_UP {}
        anyhow::Ok(())
    };
    timeout(Duration::from_mins(5), is_up).await??;

    let (cgroups, processes) = (Enclosure::cgroups_of(id)?, processes_in(id)?);
    for program in ["containerd", "httpd", "kube-apiserver", "kubelet"] {
        ensure!(processes.values().any(|it| it == program), "{program} is not in its cgroups");
    }
    ensure!(!cgroups.is_empty() && host() == before, "the host has changed: {:#?}", host());

    victim.kill().await?;
    eventually("the lab to be gone", async || {
        let runs = |process: &String| Path::new(process).join("exe").exists();
        Ok((Enclosure::cgroups_of(id)?.is_empty() && !processes.keys().any(runs)).then_some(()))
    })
    .await?;
    ensure!(host() == before, "the host has changed: {:#?}", host());
    println!("  {} processes and {} trees of cgroups are gone", processes.len(), cgroups.len());
    Ok(())
}

fn host() -> [Option<String>; HOST_FILES.len()] {
    HOST_FILES.map(|path| fs::read_to_string(path).ok())
}

/// The name of each process in the cgroups that the victim has made, by its folder in `/proc`.
fn processes_in(victim: u32) -> Result<BTreeMap<String, String>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir("/proc")? {
        let folder = entry?.path();
        let read = |file| fs::read_to_string(folder.join(file)).unwrap_or_default();
        if read("cgroup").contains(&format!("/cyclops-lab-{victim}-")) {
            found.insert(folder.display().to_string(), read("comm").trim().to_owned());
        }
    }
    Ok(found)
}
