//! Gives the operator a core of its own, so that a figure is its own and not the control plane's.

use std::{fs, io};

use rustix::{
    process::{Pid, setpriority_process},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};

use crate::{ControlPlane, Error, Operator, Result};

/// The API server answers ahead of its clients, which in a real cluster have other machines.
const NICENESS_OF_CONTROLLERS: i32 = 10;

/// Dropping it gives this process all its cores back.
pub struct CoreSetAside(CpuSet);

impl CoreSetAside {
    /// The control plane and this process keep the other cores.
    pub fn new(operators: &[&Operator], plane: &ControlPlane) -> Result<Self> {
        let all = sched_getaffinity(None).map_err(io::Error::from)?;
        let second = (0..CpuSet::MAX_CPU).filter(|core| all.is_set(*core)).nth(1);
        let core = second.ok_or_else(|| Error::Setup("this takes two cores".into()))?;
        let (mut own, mut others) = (CpuSet::new(), all);
        own.set(core);
        others.unset(core);
        for operator in operators {
            each_thread(operator.id(), |thread| sched_setaffinity(Some(thread), &own))?;
        }
        for process in plane.processes().map(|(_, it)| it.id()).chain([std::process::id()]) {
            each_thread(process, |thread| sched_setaffinity(Some(thread), &others))?;
        }
        for controller in plane.controllers() {
            each_thread(controller.id(), |it| {
                setpriority_process(Some(it), NICENESS_OF_CONTROLLERS)
            })?;
        }
        Ok(Self(all))
    }
}

impl Drop for CoreSetAside {
    fn drop(&mut self) {
        each_thread(std::process::id(), |thread| sched_setaffinity(Some(thread), &self.0)).ok();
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
