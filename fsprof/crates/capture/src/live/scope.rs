//! Where perf events are opened, and what opening them takes: permission, and descriptors.

use std::fs::{self, File};
use std::{fmt, io};

use anyhow::{Result, anyhow, bail, ensure};
use fsprof_profile::Cpu;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{machine, procfs, target};
use crate::cgroup::Cgroup;
use crate::perf::{self, Attributes, Event, EventTarget};

/// A sampling event or two, their rings and a waker, and four watchpoints.
const DESCRIPTORS_PER_CPU: u64 = 12;
const OTHER_DESCRIPTORS: u64 = 128;
/// On each CPU: the sideband, and the timer or three events of a hardware source.
const DESCRIPTORS_PER_THREAD: [u64; 2] = [2, 4];

/// The error for what the kernel did not permit.
#[derive(Debug)]
pub struct MissingPrivilege(pub &'static str);

impl fmt::Display for MissingPrivilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not permitted to {}", self.0)?;
        match paranoia() {
            Some(level @ 3..) => write!(
                f,
                ", since kernel.perf_event_paranoid is {level}: run fsprof with sudo, or allow \
                 users their own processes with `sudo sysctl kernel.perf_event_paranoid=2`"
            ),
            _ => f.write_str(": run fsprof with sudo, or see what is missing with `fsprof doctor`"),
        }
    }
}

pub fn paranoia() -> Option<i32> {
    fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()
}

/// Where events are opened, and where their samples go.
pub struct EventScope {
    pub cpus: Vec<u32>,
    pub cgroup: Option<File>,
    /// Without them, the events see all that runs on a CPU, or in the cgroup.
    pub tasks: Option<Tasks>,
    /// Whether the samples go to perf rings, and not to BPF.
    pub in_rings: bool,
}

/// Whom the events follow, with all the threads and children that those start later.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tasks {
    /// The command that this thread will start.
    NextCommand,
    ThisThread,
    Processes(Vec<u32>),
}

impl EventScope {
    pub fn new(cgroup: Option<&Cgroup>) -> Result<Self> {
        let cpus = aya::util::online_cpus()
            .map_err(|(path, error)| anyhow!("cannot read {path}: {error}; mount sysfs"))?;
        allow_descriptors(cpus.len() as u64 * DESCRIPTORS_PER_CPU + OTHER_DESCRIPTORS);
        Ok(Self {
            cpus,
            cgroup: cgroup.map(Cgroup::open).transpose()?,
            tasks: None,
            in_rings: false,
        })
    }

    /// The scope that needs no privileges.
    pub fn of_tasks(tasks: Tasks) -> Result<Self> {
        let scope = Self { tasks: Some(tasks), in_rings: true, ..Self::new(None)? };
        let (cpus, threads) = (scope.cpus.len() as u64, scope.threads().len() as u64);
        let [least, most] =
            DESCRIPTORS_PER_THREAD.map(|each| each * cpus * threads.saturating_sub(1));
        allow_descriptors(most + cpus * DESCRIPTORS_PER_CPU + OTHER_DESCRIPTORS);
        let least = least + fewest_descriptors(cpus);
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        ensure!(
            limit >= least,
            "without root, {threads} threads on {cpus} CPUs take {least} open files, and {limit} \
             are allowed: raise that with `ulimit -n`, start the program under fsprof, or use sudo"
        );
        Ok(scope)
    }

    /// The like for fsprof's own work on one CPU, with samples in the form that BPF gets.
    pub(crate) fn for_trial(&self, cpu: u32) -> Self {
        let tasks = self.tasks.as_ref().map(|_| Tasks::ThisThread);
        Self { cpus: vec![cpu], cgroup: None, tasks, in_rings: false }
    }

    /// For a scope without tasks.
    pub fn on(&self, cpu: u32) -> EventTarget<'_> {
        EventTarget::Cpu { id: cpu, cgroup: self.cgroup.as_ref() }
    }

    /// One event on each CPU, or for each thread on each CPU.
    pub fn open(&self, attributes: &Attributes) -> io::Result<Vec<(u32, Event)>> {
        let attributes = self.adapted(*attributes);
        self.open_with(&self.cpus, |subject| Event::open(&attributes, subject, None))
    }

    /// Leaves out the threads that have just ended, and those of other users.
    pub(crate) fn open_with<T>(
        &self,
        cpus: &[u32],
        open: impl Fn(EventTarget<'_>) -> io::Result<T>,
    ) -> io::Result<Vec<(u32, T)>> {
        let mut opened = Vec::new();
        for tid in self.threads() {
            for &cpu in cpus {
                let thread = EventTarget::Thread { tid, cpu: Some(cpu) };
                match open(if self.tasks.is_some() { thread } else { self.on(cpu) }) {
                    Ok(event) => opened.push((cpu, event)),
                    Err(error) if tid != 0 && is_out_of_reach(&error) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(opened)
    }

    pub(crate) fn adapted(&self, mut attributes: Attributes) -> Attributes {
        let Some(tasks) = &self.tasks else { return attributes };
        attributes.set_inherit(1);
        attributes.set_enable_on_exec((*tasks == Tasks::NextCommand).into());
        perf::without_kernel(attributes)
    }

    /// Whether the kernel enables the events, so that they never count fsprof itself.
    pub(crate) fn starts_by_itself(&self) -> bool {
        self.tasks == Some(Tasks::NextCommand)
    }

    pub fn topology(&self) -> Vec<Cpu> {
        self.cpus.iter().map(|&id| machine::describe(id)).collect()
    }

    /// The oldest come first, since they are the likeliest to start others meanwhile.
    fn threads(&self) -> Vec<u32> {
        let Some(Tasks::Processes(pids)) = &self.tasks else { return vec![0] };
        let mut pids = target::with_descendants(pids);
        pids.sort_unstable();
        pids.dedup();
        pids.into_iter().flat_map(procfs::threads).collect()
    }
}

pub fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EACCES))
}

/// Fails unless events may follow each of the processes.
pub fn check_access(pids: &[u32]) -> Result<()> {
    let nothing = perf::without_kernel(perf::dummy());
    Event::open(&nothing, EventTarget::ThisThread, None).map_err(explain)?;
    for &pid in pids {
        let open = |tid| Event::open(&nothing, EventTarget::Thread { tid, cpu: None }, None);
        let outcome = procfs::threads(pid).last().map(open);
        if outcome
            .is_some_and(|it| it.is_err_and(|it| it.kind() == io::ErrorKind::PermissionDenied))
        {
            bail!("process {pid} is another user's, or has privileges: run fsprof with sudo");
        }
    }
    Ok(())
}

/// Adds the cure to the errors that have a known one.
pub fn explain(error: io::Error) -> anyhow::Error {
    match error.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => {
            anyhow!(MissingPrivilege("open perf events"))
        }
        Some(libc::EMFILE) => anyhow!("too many open files: raise the limit with `ulimit -n`"),
        None if error.kind() == io::ErrorKind::QuotaExceeded => anyhow!(
            "too little memory may be locked: raise `ulimit -l` or kernel.perf_event_mlock_kb, or \
             stop your other profilers"
        ),
        _ => anyhow::Error::new(error)
            .context("cannot open a perf event (`fsprof doctor` shows what works here)"),
    }
}

/// Refuses a limit under which any step might fail, each in its own way.
pub fn check_descriptors() -> Result<()> {
    let least = fewest_descriptors(aya::util::online_cpus().map_or(0, |cpus| cpus.len() as u64));
    allow_descriptors(least);
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    ensure!(limit >= least, "{limit} open files are too few: allow {least} with `ulimit -n`");
    Ok(())
}

fn fewest_descriptors(cpus: u64) -> u64 {
    32 + 5 * cpus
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
