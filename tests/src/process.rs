//! Child processes whose output is kept, that cannot hang a test and do not outlive it.

use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fmt, fs, io, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Long enough that only a hang reaches it, however busy the machine is.
const PATIENCE: Duration = Duration::from_mins(10);

/// Polls until `probe` gives a value. `what` completes "gave up waiting for".
pub fn wait_until<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Ways to run a [`Command`] with its standard output and error captured.
pub trait Launch {
    /// Starts it in the background.
    fn start(&mut self) -> Result<Process>;

    /// Runs it to its end, whatever its exit status.
    fn finish(&mut self) -> Result<Outcome> {
        self.start()?.finish()
    }

    /// Runs it to its end, and returns its standard output if it succeeded.
    fn read(&mut self) -> Result<String> {
        Ok(self.finish()?.success()?.stdout)
    }
}

impl Launch for Command {
    fn start(&mut self) -> Result<Process> {
        let (stdout, stderr) = (NamedTempFile::new()?, NamedTempFile::new()?);
        self.stdout(stdout.reopen()?).stderr(stderr.reopen()?);
        let command = format!("{self:?}");
        let child = self.spawn().with_context(|| format!("starting {command}"))?;
        Ok(Process { command, child, stdout, stderr })
    }
}

/// A running child. Dropping it kills it.
pub struct Process {
    command: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Suspends it, so that it takes no CPU and its memory stays as it is.
    pub fn stop(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }

    /// Waits for a line of standard output or error that contains `text`, and returns that line.
    pub fn wait_for(&mut self, text: &str) -> Result<String> {
        wait_until(&format!("{text:?} from {}", self.command), || {
            let was_running = self.is_running()?;
            let (stdout, stderr) = (contents(&self.stdout)?, contents(&self.stderr)?);
            let lines = stdout.split_inclusive('\n').chain(stderr.split_inclusive('\n'));
            let line = lines.filter_map(|line| line.strip_suffix('\n')).find(|l| l.contains(text));
            ensure!(line.is_some() || was_running, "no {text:?} from {}", self.outcome()?);
            Ok(line.map(str::to_owned))
        })
    }

    /// Waits until this process, which must be fsprof, is sampling: it holds a perf event, and has
    /// got as far as sleeping in its event loop.
    pub fn wait_for_events(&mut self) -> Result<()> {
        let pid = self.pid();
        let entries = |dir| fs::read_dir(format!("/proc/{pid}/{dir}")).map(Iterator::flatten);
        let is_sampling = || -> io::Result<bool> {
            let mut files = entries("fd")?.flat_map(|fd| fs::read_link(fd.path()));
            let mut waits =
                entries("task")?.flat_map(|t| fs::read_to_string(t.path().join("wchan")));
            Ok(files.any(|file| file.ends_with("anon_inode:[perf_event]"))
                && waits.any(|function| function.contains("poll")))
        };
        wait_until("fsprof to sample", || {
            ensure!(self.is_running()?, "no sampling from {}", self.outcome()?);
            Ok(is_sampling()?.then_some(()))
        })
    }

    /// Waits for it to end.
    pub fn finish(mut self) -> Result<Outcome> {
        self.outcome()
    }

    fn outcome(&mut self) -> Result<Outcome> {
        let status = wait_until(&self.command, || Ok(self.child.try_wait()?));
        let (stdout, stderr) = (contents(&self.stdout)?, contents(&self.stderr)?);
        let status = status.with_context(|| format!("output so far:\n{stdout}{stderr}"))?;
        Ok(Outcome { command: self.command.clone(), status, stdout, stderr })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn contents(file: &NamedTempFile) -> Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(file)?).into_owned())
}

/// How a process ended. It displays in full, for the message of an assertion.
pub struct Outcome {
    pub command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Fails unless the exit status was 0.
    pub fn success(self) -> Result<Self> {
        ensure!(self.status.success(), "{self}");
        Ok(self)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}
