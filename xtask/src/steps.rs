//! Runs the steps of a long task, some at the same time, and says how each went.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;
use std::{env, fmt, fs, panic, thread};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

/// The error of a step for which the machine lacks something. It fails the task only in CI.
#[derive(Debug)]
pub(crate) struct Lacking(pub(crate) String);

impl fmt::Display for Lacking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this machine lacks {}", self.0)
    }
}

impl std::error::Error for Lacking {}

/// Fails with [`Lacking`] unless these programs are on `PATH`.
pub(crate) fn need(programs: &[&str]) -> Result<()> {
    let path = env::var_os("PATH").unwrap_or_default();
    for &program in programs {
        let is_there = env::split_paths(&path).any(|dir| dir.join(program).is_file());
        ensure!(is_there, Lacking(program.to_owned()));
    }
    Ok(())
}

pub(crate) struct Steps {
    start: Instant,
    records: Mutex<Vec<Record>>,
}

struct Record {
    name: String,
    seconds: u64,
    error: Option<anyhow::Error>,
}

impl Steps {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), records: Mutex::default() }
    }

    /// Gives the step's result if it succeeded. A failure is kept for [`Self::finish`].
    pub(crate) fn run<T>(&self, name: &str, step: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("==> {name}, at {} s", self.start.elapsed().as_secs());
        let start = Instant::now();
        let (value, error) = step().map_or_else(|error| (None, Some(error)), |it| (Some(it), None));
        let record = Record { name: name.to_owned(), seconds: start.elapsed().as_secs(), error };
        eprintln!("<== {record}");
        self.records.lock().unwrap_or_else(PoisonError::into_inner).push(record);
        value
    }

    /// Prints the time of each step, and fails if one did.
    pub(crate) fn finish(self) -> Result<()> {
        let records = self.records.into_inner().unwrap_or_else(PoisonError::into_inner);
        eprintln!();
        for record in &records {
            eprintln!("{record}");
        }
        eprintln!("{:>5} s  in all; some steps ran side by side", self.start.elapsed().as_secs());
        let failed: Vec<_> = records.iter().filter(|it| it.failed()).map(|it| &*it.name).collect();
        ensure!(failed.is_empty(), "these steps failed: {}", failed.join(", "));
        Ok(())
    }
}

impl Record {
    fn failed(&self) -> bool {
        self.error.as_ref().is_some_and(|it| !it.is::<Lacking>() || env::var_os("CI").is_some())
    }
}

impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>5} s  {}", self.seconds, self.name)?;
        let word = if self.failed() { "FAILED" } else { "SKIPPED" };
        self.error.iter().try_for_each(|error| write!(f, "  {word}: {error:#}"))
    }
}

/// Does both at once.
pub(crate) fn side_by_side<A, B: Send>(
    sh: &Shell,
    first: impl FnOnce(&Shell) -> A,
    second: impl FnOnce(&Shell) -> B + Send,
) -> (A, B) {
    thread::scope(|scope| {
        let second_shell = sh.clone();
        let second = scope.spawn(move || second(&second_shell));
        (first(sh), second.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    })
}

/// From now on, this thread and what it starts get little but the CPU time that others leave.
pub(crate) fn lower_priority(sh: &Shell) -> Result<()> {
    let link = fs::read_link("/proc/thread-self")?;
    let thread = link.file_name().context("this thread has no id")?;
    Ok(cmd!(sh, "renice 19 -p {thread}").quiet().ignore_stdout().run()?)
}
