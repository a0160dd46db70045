//! Gives the operator a core of its own, so that a figure is its own and not the control plane's.

use std::{
    fs, io,
    time::{Duration, Instant},
};

use rustix::{
    process::{Pid, setpriority_process},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

use crate::{ControlPlane, Error, Operator, Result};

const NICENESS_OF_SERVERS: i32 = 15;
/// The API server answers ahead of its clients, which in a real cluster have other machines.
const NICENESS_OF_CONTROLLERS: i32 = 19;

/// Dropping it gives this process all its cores back.
pub struct CoreSetAside {
    all: CpuSet,
    others: CpuSet,
}

/// How long a process's threads have waited for a core, until some moment.
pub struct Waits {
    process: u32,
    at: Instant,
    nanoseconds: u64,
}

impl CoreSetAside {
    /// This process and the standby keep to the other cores. The control plane may use what the
    /// leader leaves of its core.
    pub fn new(leader: &Operator, standby: &Operator, plane: &ControlPlane) -> Result<Self> {
        let all = sched_getaffinity(None).map_err(io::Error::from)?;
        let second = (0..CpuSet::MAX_CPU).filter(|core| all.is_set(*core)).nth(1);
        let core = second.ok_or_else(|| Error::Setup("this takes two cores".into()))?;
        let (mut own, mut others) = (CpuSet::new(), all);
        own.set(core);
        others.unset(core);
        let places = [(leader.id(), own), (standby.id(), others), (std::process::id(), others)];
        for (process, cores) in places {
            each_thread(process, |thread| sched_setaffinity(Some(thread), &cores))?;
        }
        for (name, process) in plane.processes() {
            let is_server = matches!(name, "etcd" | "kube-apiserver");
            let niceness = if is_server { NICENESS_OF_SERVERS } else { NICENESS_OF_CONTROLLERS };
            each_thread(process.id(), |thread| setpriority_process(Some(thread), niceness))?;
        }
        Ok(Self { all, others })
    }

    /// Holds the control plane to the other cores too.
    pub fn keep_off(&self, plane: &ControlPlane) -> Result<()> {
        for (_, process) in plane.processes() {
            each_thread(process.id(), |thread| sched_setaffinity(Some(thread), &self.others))?;
        }
        Ok(())
    }
}

impl Drop for CoreSetAside {
    fn drop(&mut self) {
        each_thread(std::process::id(), |thread| sched_setaffinity(Some(thread), &self.all)).ok();
    }
}

impl Waits {
    pub fn so_far(operator: &Operator) -> Result<Self> {
        Self::of(operator.id())
    }

    fn of(process: u32) -> Result<Self> {
        let mut nanoseconds = 0;
        for thread in fs::read_dir(format!("/proc/{process}/task"))? {
            let times = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanoseconds += times.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0);
        }
        Ok(Self { process, at: Instant::now(), nanoseconds })
    }

    /// The share of the time since then that they have waited.
    pub fn share_since(&self) -> Result<f64> {
        let waited = Self::of(self.process)?.nanoseconds.saturating_sub(self.nanoseconds);
        Ok(Duration::from_nanos(waited).div_duration_f64(self.at.elapsed()))
    }
}

/// Linux keeps both settings for each thread, and a new thread takes its parent's.
fn each_thread(process: u32, set: impl Fn(Pid) -> rustix::io::Result<()>) -> io::Result<()> {
    for entry in fs::read_dir(format!("/proc/{process}/task"))? {
        let id = entry?.file_name().to_str().and_then(|it| Pid::from_raw(it.parse().ok()?));
        match id.map(&set) {
            Some(Err(error)) if error != rustix::io::Errno::SRCH => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}
