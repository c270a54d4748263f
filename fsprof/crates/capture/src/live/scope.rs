//! Where perf events are opened, and what opening them takes: permission, and descriptors.

use std::fs::File;
use std::{fmt, io};

use anyhow::{Result, anyhow, ensure};
use fsprof_profile::Cpu;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::machine;
use crate::cgroup::Cgroup;
use crate::perf::{Attributes, Event, EventTarget};

/// A sampling event or two, a ring and its waker, and four watchpoints.
const DESCRIPTORS_PER_CPU: u64 = 10;
const OTHER_DESCRIPTORS: u64 = 128;

/// The error for what the kernel did not permit.
#[derive(Debug)]
pub struct MissingPrivilege(pub &'static str);

impl fmt::Display for MissingPrivilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cure = "run fsprof with sudo, or see what is missing with `fsprof doctor`";
        write!(f, "not permitted to {}: {cure}", self.0)
    }
}

/// Where events are opened: on each online CPU, for one cgroup or for everything.
pub struct EventScope {
    pub cpus: Vec<u32>,
    pub cgroup: Option<File>,
}

impl EventScope {
    pub fn new(cgroup: Option<&Cgroup>) -> Result<Self> {
        let cpus = aya::util::online_cpus()
            .map_err(|(path, error)| anyhow!("cannot read {path}: {error}; mount sysfs"))?;
        allow_descriptors(cpus.len() as u64 * DESCRIPTORS_PER_CPU + OTHER_DESCRIPTORS);
        Ok(Self { cpus, cgroup: cgroup.map(Cgroup::open).transpose()? })
    }

    pub fn on(&self, cpu: u32) -> EventTarget<'_> {
        EventTarget::Cpu { id: cpu, cgroup: self.cgroup.as_ref() }
    }

    /// One event on each CPU.
    pub fn open(&self, attributes: &Attributes) -> io::Result<Vec<(u32, Event)>> {
        self.cpus
            .iter()
            .map(|&cpu| Ok((cpu, Event::open(attributes, self.on(cpu), None)?)))
            .collect()
    }

    pub fn topology(&self) -> Vec<Cpu> {
        self.cpus.iter().map(|&id| machine::describe(id)).collect()
    }
}

/// Adds the cure to the errors that have a known one.
pub fn explain(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            anyhow!(MissingPrivilege("open perf events"))
        }
        Some(libc::EMFILE) => anyhow!("too many open files: raise the limit with `ulimit -n`"),
        _ => anyhow::Error::new(error)
            .context("cannot open a perf event (`fsprof doctor` shows what works here)"),
    }
}

/// Refuses a limit under which any step might fail, each in its own way.
pub fn check_descriptors() -> Result<()> {
    let least = 32 + 4 * aya::util::online_cpus().map_or(0, |cpus| cpus.len() as u64);
    allow_descriptors(least);
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    ensure!(limit >= least, "{limit} open files are too few: allow {least} with `ulimit -n`");
    Ok(())
}

/// Raises the soft limit no further than needed, since a profiled command inherits it.
fn allow_descriptors(needed: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < needed) {
        let current = Some(maximum.map_or(needed, |maximum| maximum.min(needed)));
        // If this fails, so does opening an event, with a message that names the limit.
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
