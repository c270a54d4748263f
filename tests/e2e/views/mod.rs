//! The views beside the text report, each tried in the tool that people read it with.

mod diff;
mod html;
mod pprof;
mod top;

use std::path::{Path, PathBuf};
use std::process::Command;

use fsprof_tests::{Launch, Report, Result, Sandbox, Workload, paths};
use tempfile::TempDir;

/// A saved profile, in a directory of its own.
struct Saved {
    directory: TempDir,
    report: Report,
}

impl Saved {
    /// Profiles `workload`, which must give at least this many findings and leave no doubt.
    fn of(workload: &Workload, findings: usize) -> Result<Self> {
        let (program, directory) = (workload.build()?, TempDir::new()?);
        let sandbox = Sandbox::with_two_cpus()?;
        let target = sandbox.start(program)?;
        let report = sandbox.profile(&target).densely().run()?;
        assert!(report.findings.len() >= findings, "{report}");
        assert_eq!(report.json["doubts"], serde_json::json!([]), "{report}");
        let saved = Self { directory, report };
        std::fs::copy(sandbox.path("profile.json"), saved.json())?;
        Ok(saved)
    }

    fn json(&self) -> PathBuf {
        self.path("profile.json")
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes the report in the format that `name` asks for.
    fn render(&self, name: &str) -> Result<PathBuf> {
        let mut fsprof = Command::new(paths::fsprof()?);
        fsprof.arg("report").arg(self.json()).arg("-o").arg(self.path(name)).read()?;
        Ok(self.path(name))
    }
}

fn connection() -> Workload {
    Workload::new("connection.c").flags(["-O2"])
}

fn two_problems() -> Workload {
    Workload::new("contended/two_problems.c").flags(["-O2"])
}
