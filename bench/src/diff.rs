//! `fsprof diff` of two profiles, and of two that are ten times as large.

use std::process::{Command, Stdio};

use anyhow::Result;
use fsprof_tests::{Launch, Report, paths};
use tempfile::TempDir;

use crate::Options;
use crate::figures::{Table, float, megabytes};
use crate::report::{CODE, access, measure, record};

pub(crate) fn run(options: &Options) -> Result<()> {
    let dir = TempDir::new()?;
    let mut table = Table::new(&["Findings in each", "Size of each", "Time", "For each finding"]);
    for lines in [100, 1000] {
        let folder = options.keep.as_deref().unwrap_or(dir.path());
        let [before, after] =
            ["before", "after"].map(|it| folder.join(format!("{it}-{lines}.json")));
        let recording = dir.path().join("perf.data");
        // Each line has code of its own, and half of that is in both runs.
        for (profile, first) in [(&before, 0), (&after, lines / 2)] {
            record(&recording, 200 * lines, |random, cpu| {
                let line = random.u64(first..first + lines);
                access(random, cpu, line * 32, CODE + 1024 * line)
            })?;
            Command::new(paths::fsprof()?)
                .arg("report")
                .arg(&recording)
                .arg("-o")
                .arg(profile)
                .read()?;
        }
        let mut diff = Command::new(paths::fsprof()?);
        diff.arg("diff").args([&before, &after]).stdout(Stdio::null());
        let (seconds, _) = measure(&mut diff, options.rounds_or(5))?;
        let findings = Report::open(&before)?.findings.len() as u64;
        table.row([
            findings.to_string(),
            megabytes(before.metadata()?.len()),
            format!("{seconds:.3} s"),
            format!("{:.2} ms", seconds * 1000.0 / float(findings)),
        ]);
    }
    println!("{table}");
    Ok(())
}
