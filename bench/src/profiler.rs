//! Attaches fsprof or its peer, `perf record`, to a running process.

use std::path::PathBuf;
use std::process::Command;
use std::{fmt, fs};

use anyhow::Result;
use fsprof_tests::{Launch, Process, Report, Sandbox, paths};
use rustix::process::Signal;

#[derive(Clone, Copy)]
pub(crate) enum Profiler {
    /// With these options.
    Fsprof(&'static [&'static str]),
    /// Recording what a user-space analysis of timer samples would need, at this rate.
    Perf { hz: u32 },
}

impl Profiler {
    pub(crate) const DEFAULT: Self = Self::Fsprof(&[]);

    pub(crate) fn attach(self, sandbox: &Sandbox, pid: u32) -> Result<Attached> {
        self.attach_with(sandbox, pid, &|program| Ok(sandbox.command(program)))
    }

    pub(crate) fn attach_with(
        self,
        sandbox: &Sandbox,
        pid: u32,
        command: &dyn Fn(PathBuf) -> Result<Command>,
    ) -> Result<Attached> {
        let (mut command, output) = match self {
            Self::Fsprof(options) => {
                let mut fsprof = command(paths::fsprof()?)?;
                fsprof.args(options);
                (fsprof, sandbox.path("profile.json"))
            }
            Self::Perf { hz } => {
                let mut perf = command(paths::tool("perf")?)?;
                perf.args(["record", "--event=cpu-clock", "--user-regs", &format!("--freq={hz}")]);
                perf.args(["--clockid=monotonic", "--no-buildid", "--no-bpf-event"]);
                (perf, sandbox.path("perf.data"))
            }
        };
        command.args(["--pid", &pid.to_string(), "--output"]).arg(&output);
        Ok(Attached { process: command.start()?, output })
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fsprof([]) => write!(f, "`fsprof`"),
            Self::Fsprof(options) => write!(f, "`fsprof {}`", options.join(" ")),
            Self::Perf { hz } => write!(f, "`perf record -F {hz}`"),
        }
    }
}

pub(crate) struct Attached {
    pub process: Process,
    pub output: PathBuf,
}

impl Attached {
    /// Returns the file that it wrote.
    pub(crate) fn stop(self) -> Result<PathBuf> {
        self.process.signal(Signal::INT)?;
        let outcome = self.process.finish()?;
        // perf ends by raising the signal again.
        if outcome.status.code().is_some() {
            outcome.success()?;
        }
        Ok(self.output)
    }

    /// Stops fsprof and reads its report.
    pub(crate) fn report(self) -> Result<Report> {
        Report::open(self.stop()?)
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        fs::metadata(&self.output).map_or(0, |file| file.len())
    }
}
