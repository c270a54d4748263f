//! Where a live test runs: a cgroup, a scratch directory and, if it needs them, two CPUs.

use std::env;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::{Cgroup, Launch, Process, paths, turn};

/// Dropping it ends its processes and leaves nothing behind.
pub struct Sandbox {
    // Fields drop in order: the turn must last until the processes are gone.
    cgroup: Cgroup,
    dir: TempDir,
    _turn: Option<File>,
}

impl Sandbox {
    /// For a test whose result does not depend on threads running side by side.
    pub fn new() -> Result<Self> {
        Self::holding(None)
    }

    /// For a test of contention. Waits until two CPUs are idle and no other such test runs, so
    /// build workloads first, and hold one at a time.
    pub fn with_two_cpus() -> Result<Self> {
        Self::holding(Some(turn::take()?))
    }

    fn holding(turn: Option<File>) -> Result<Self> {
        let (cgroup, dir) = (Cgroup::new()?, TempDir::with_prefix("fsprof-test-")?);
        // Some tests drop their privileges.
        fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
        Ok(Self { cgroup, dir, _turn: turn })
    }

    pub fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    /// A path in the scratch directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    /// A command that runs in the cgroup and the scratch directory.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.cgroup.command(program);
        command.current_dir(&self.dir).env_remove("DEBUGINFOD_URLS").env_remove("DOCKER_HOST");
        command
    }

    /// Such a command, run by the user `nobody`, who may be unable to enter the checkout.
    pub fn unprivileged(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.command("setpriv");
        command.args(["--reuid=nobody", "--regid=nogroup", "--clear-groups", "--pdeathsig=keep"]);
        command.arg(program);
        command
    }

    /// Such a command with no capability. It is run by the user who called `sudo`, or else by a
    /// root that the kernel treats as any other user.
    pub fn without_capabilities(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        let (mut command, user) = (self.command("setpriv"), env::var("SUDO_UID").ok());
        chown(&self.dir, user.as_ref().map(|it| it.parse()).transpose()?, None)?;
        command.args(["--bounding-set=-all", "--inh-caps=-all", "--pdeathsig=keep"]);
        command.args(user.map(|user| format!("--reuid={user}"))).arg(program);
        Ok(command)
    }

    /// fsprof, as a command of the sandbox. Give it a target: the whole machine is for a guest.
    pub fn fsprof(&self) -> Result<Command> {
        Ok(self.command(paths::fsprof()?))
    }

    /// Starts a workload, and waits for the line "ready" that it prints once its threads run.
    pub fn start(&self, program: impl AsRef<OsStr>) -> Result<Process> {
        let mut process = self.command(program).start()?;
        process.wait_for("ready")?;
        Ok(process)
    }
}
