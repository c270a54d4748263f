//! The command that fsprof starts and profiles, with all the processes that it starts in turn.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow};
use fsprof_capture::live::{ProcessTree, procfs};
use fsprof_report::render::words::counted;
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, set_child_subreaper, wait, waitpid,
};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{sleep, timeout};

use super::sudo_user::SudoUser;

/// How long a command gets to end by itself after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
/// What is still there this long after its launcher, or after SIGKILL, is worth a message.
const MOMENT: Duration = Duration::from_millis(500);

/// What a command gets for its standard streams.
#[derive(Clone, Copy)]
pub(crate) enum Streams {
    Inherited,
    /// Its output goes to standard error.
    SparingStdout,
    None,
}

pub(crate) struct Child {
    pid: u32,
    is_held: bool,
    status: Option<WaitStatus>,
    /// The children that fsprof had before.
    strangers: Vec<u32>,
    exits: unix::Signal,
}

impl Child {
    /// `None` if there are no words. One that `is_held` runs nothing until it is released.
    pub(crate) fn start(
        words: &[OsString],
        streams: Streams,
        sudo_user: Option<SudoUser>,
        is_held: bool,
    ) -> Result<Option<Self>> {
        let Some((program, arguments)) = words.split_first() else {
            return Ok(None);
        };
        let mut command = Command::new(program);
        match streams {
            Streams::Inherited => &mut command,
            Streams::SparingStdout => command.stdout(io::stderr()),
            Streams::None => {
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null())
            }
        };
        if let Some(sudo_user) = sudo_user {
            sudo_user.own(&mut command)?;
        }
        if is_held {
            // SAFETY: this makes one system call. A traced process stops once its program is loaded.
            unsafe { command.pre_exec(|| Ok(nix::sys::ptrace::traceme()?)) };
        }
        // Orphans come to fsprof, so a daemon stays in the tree.
        set_child_subreaper(Some(getpid()))?;
        let (strangers, exits) =
            (ProcessTree::read().own_children(), unix::signal(SignalKind::child())?);
        let process = command.args(arguments).spawn().map_err(|error| {
            let name = program.display();
            match (error.kind(), sudo_user) {
                (ErrorKind::NotFound, _) => anyhow!(
                    "cannot run {name}: command not found; give its path, since sudo has a PATH \
                     of its own"
                ),
                (ErrorKind::PermissionDenied, Some(SudoUser { uid, .. })) => anyhow!(
                    "cannot run {name} as user {uid}, who called sudo: {error}; give the path of \
                     a file that this user may execute, or add --as-root"
                ),
                _ => anyhow!("cannot run {name}: {error}; check that it is an executable file"),
            }
        })?;
        if is_held {
            waitpid(Some(Pid::from_child(&process)), WaitOptions::empty())?;
        }
        Ok(Some(Self { pid: process.id(), is_held, status: None, strangers, exits }))
    }

    pub(crate) fn release(&self) {
        if self.is_held {
            // This fails only if the process has been killed.
            _ = nix::sys::ptrace::detach(nix::unistd::Pid::from_raw(self.pid.cast_signed()), None);
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid
    }

    /// Waits until the command and all that it started have ended.
    pub(crate) async fn ended(&mut self) {
        while !self.reap() {
            self.exits.recv().await;
        }
    }

    /// The same, but says so if the command leaves processes to wait for.
    pub(crate) async fn ended_aloud(&mut self) {
        while !self.reap() && self.status.is_none() {
            self.exits.recv().await;
        }
        if timeout(MOMENT, self.ended()).await.is_err() {
            log::info!(
                "the command has exited and left {} running; profiling goes on until Ctrl-C, \
                 --duration or their end",
                list(&self.running())
            );
            self.ended().await;
        }
    }

    /// Ends all that still runs, for this `reason`. Gives the command's status, as a shell would,
    /// if it failed by itself.
    pub(crate) async fn stop(mut self, reason: &str) -> Option<u8> {
        let is_over = self.reap();
        let failure = self.status.and_then(failure);
        if !is_over {
            self.end_all(reason).await;
        }
        failure
    }

    async fn end_all(&mut self, reason: &str) {
        let running = self.running();
        if !running.is_empty() {
            log::info!("{reason}, so the command is ended: SIGTERM to {}", list(&running));
        }
        send(Signal::TERM, &running);
        send(Signal::CONT, &running);
        if timeout(GRACE, self.ended()).await.is_ok() {
            return;
        }
        log::warn!(
            "still running after {} s: SIGKILL to {}",
            GRACE.as_secs(),
            list(&self.running())
        );
        let kill_all = async {
            // A process can fork between the listing and the signal.
            while !self.reap() {
                send(Signal::KILL, &self.running());
                sleep(MOMENT / 50).await;
            }
        };
        if timeout(GRACE, kill_all).await.is_err() {
            log::warn!("could not end {}; use `sudo kill -9`", list(&self.running()));
        }
    }

    /// Collects the children that have ended, and tells whether the command has none left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    let pid = pid.as_raw_pid().cast_unsigned();
                    self.status = self.status.or((pid == self.pid).then_some(status));
                    self.strangers.retain(|&stranger| stranger != pid);
                }
                Err(Errno::INTR) => {}
                Err(_) => return true,
                Ok(None) if self.status.is_none() || self.strangers.is_empty() => return false,
                Ok(None) => return ProcessTree::read().own_children() == self.strangers,
            }
        }
    }

    fn running(&self) -> Vec<u32> {
        let mut pids = ProcessTree::read().below([std::process::id()], &self.strangers);
        pids.retain(|&pid| procfs::is_running(pid));
        pids
    }
}

fn send(signal: Signal, pids: &[u32]) {
    for pid in pids.iter().filter_map(|pid| Pid::from_raw(pid.cast_signed())) {
        // What survives is reported at the end.
        _ = kill_process(pid, signal);
    }
}

/// `server[41], worker[42] and 3 others`.
fn list(pids: &[u32]) -> String {
    const MOST_NAMED: usize = 3;
    let name = |&pid: &u32| format!("{}[{pid}]", procfs::name(pid).unwrap_or_default());
    let named = pids.iter().take(MOST_NAMED).map(name).collect::<Vec<_>>().join(", ");
    match pids.len().saturating_sub(MOST_NAMED) {
        0 => named,
        rest => format!("{named} and {}", counted(rest, "other")),
    }
}

/// What comes from the terminal reaches the command too, and is no failure of its own.
fn failure(status: WaitStatus) -> Option<u8> {
    let is_own = |signal: &i32| ![libc::SIGINT, libc::SIGQUIT, libc::SIGHUP].contains(signal);
    let signal = status.terminating_signal().filter(is_own);
    let code = status.exit_status().or(signal.map(|signal| 128 + signal))?;
    u8::try_from(code).ok().filter(|&code| code != 0)
}
