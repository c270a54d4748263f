//! One live run of fsprof, for a fixed time.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::Result;

use crate::{Launch, Process, Report, Sandbox, paths};

/// A live run of fsprof, yet to start.
#[must_use]
pub struct Profiling<'a> {
    sandbox: &'a Sandbox,
    binary: Option<PathBuf>,
    args: Vec<OsString>,
    seconds: f32,
}

impl Sandbox {
    /// Prepares to profile a running process.
    pub fn profile(&self, target: &Process) -> Profiling<'_> {
        Profiling::new(self).args(["--pid", &target.pid().to_string()])
    }
}

impl<'a> Profiling<'a> {
    /// The target comes from [`Self::args`]: `--pid`, `--cgroup`, or `--` and a command.
    ///
    /// It lasts 2 s. At the default rate of a slow virtual machine, that is 450 samples of each
    /// thread, where a verdict takes 100 in all.
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, binary: None, args: Vec::new(), seconds: 2.0 }
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Runs another fsprof than the one under test.
    pub fn using(self, binary: PathBuf) -> Self {
        Self { binary: Some(binary), ..self }
    }

    pub fn seconds(self, seconds: f32) -> Self {
        Self { seconds, ..self }
    }

    /// Takes more samples in less time, for a test that is not about the default settings.
    pub fn densely(self) -> Self {
        self.args(["--frequency", "2000"]).seconds(1.0)
    }

    pub fn run(self) -> Result<Report> {
        let output = self.sandbox.path("profile.json");
        let mut fsprof = self.sandbox.command(self.binary.map_or_else(paths::fsprof, Ok)?);
        fsprof.arg(format!("--duration={}", self.seconds)).arg("--output").arg(&output);
        fsprof.args(&self.args).read()?;
        Report::open(output)
    }
}
