//! A cgroup v2 of the test's own. fsprof opens its events on the target's cgroup, so inside one
//! it sees nothing else of the machine.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, geteuid, kill_process, set_parent_process_death_signal};

use crate::{Unavailable, wait_until};

/// The start of a cgroup's name. The id of the process that made it follows.
const PREFIX: &str = "fsprof-test-";

/// Dropping it kills its processes and removes it, with any cgroups below.
pub struct Cgroup {
    path: PathBuf,
    name: PathBuf,
    procs: Arc<File>,
}

impl Cgroup {
    /// Makes a child of the cgroup that this process is in.
    pub fn new() -> Result<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let needs_root = Unavailable::Required("this needs root: run `cargo xtask test`".into());
        ensure!(geteuid().is_root(), needs_root);
        let mounts = fs::read_to_string("/proc/self/mountinfo")?;
        let mount = unified_mount(&mounts)
            .ok_or_else(|| Unavailable::Required("cgroup v2 is not mounted".into()))?;
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"));
        let own = Path::new(own.context("this process is in no cgroup v2")?);
        remove_abandoned(&mount.join(own))?;
        let leaf = format!("{PREFIX}{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        Self::create(mount.join(own).join(&leaf), Path::new("/").join(own).join(leaf))
    }

    pub fn child(&self, name: &str) -> Result<Self> {
        Self::create(self.path.join(name), self.name.join(name))
    }

    fn create(path: PathBuf, name: PathBuf) -> Result<Self> {
        fs::create_dir_all(&path).with_context(|| format!("creating {}", path.display()))?;
        let procs = File::options().write(true).open(path.join("cgroup.procs"))?.into();
        Ok(Self { path, name, procs })
    }

    /// Its directory in the cgroup file system.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its name as `/proc/PID/cgroup` prints it.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Its processes, without those of the cgroups below.
    pub fn pids(&self) -> Result<Vec<u32>> {
        let members = fs::read_to_string(self.path.join("cgroup.procs"))?;
        Ok(members.lines().map(str::parse).collect::<Result<_, _>>()?)
    }

    /// Waits until its processes have run for this much longer. Unlike time on the clock, that
    /// means a number of samples.
    pub fn wait_for_cpu_time(&self, more: Duration) -> Result<()> {
        let goal = self.cpu_time()? + more;
        wait_until("the workload to run", || Ok((self.cpu_time()? >= goal).then_some(())))
    }

    fn cpu_time(&self) -> Result<Duration> {
        let statistics = fs::read_to_string(self.path.join("cpu.stat"))?;
        let usage = statistics.lines().find_map(|line| line.strip_prefix("usage_usec "));
        Ok(Duration::from_micros(usage.context("cpu.stat has no usage")?.parse()?))
    }

    /// A command that is in this cgroup from its first instruction, and dies with this thread.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let procs = Arc::clone(&self.procs);
        let join = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            procs.as_ref().write_all(b"0")
        };
        let mut command = Command::new(program);
        // SAFETY: `join` makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(join) };
        // fsprof would run its command as whoever started the tests.
        command.stdin(Stdio::null()).env_remove("SUDO_UID");
        command
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let what = format!("the removal of {}", self.path.display());
        let gone = || remove(&self.path).is_ok() || !self.path.exists();
        if let Err(error) = wait_until(&what, || Ok(gone().then_some(()))) {
            eprintln!("{error}");
        }
    }
}

/// Fails for as long as a killed process has not left.
fn remove(cgroup: &Path) -> io::Result<()> {
    // A threaded cgroup lists no processes: its domain does.
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    for pid in members.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
        // It may have ended by itself.
        let _ = kill_process(pid, Signal::KILL);
    }
    for child in fs::read_dir(cgroup)?.flatten().map(|entry| entry.path()).filter(|p| p.is_dir()) {
        remove(&child)?;
    }
    fs::remove_dir(cgroup)
}

/// Clears away what a killed test run left, once its workloads have ended by themselves.
fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let name = entry.file_name();
        let maker = name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('-').next());
        if maker.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            // The kernel refuses while it is in use.
            let _ = fs::remove_dir(entry.path());
        }
    }
    Ok(())
}

fn unified_mount(mountinfo: &str) -> Option<&Path> {
    let line = mountinfo.lines().find(|line| line.contains(" - cgroup2 "))?;
    line.split(' ').nth(4).map(Path::new)
}
