//! `fsprof report` on `perf.data`: real recordings, and made-up ones with perf as the judge.

mod annotate;
mod bad_input;
mod line_size;
mod names;
mod oracle;
mod periods;
mod public;
mod rules;
mod spe;
mod stand_ins;
mod transfers;

use std::path::{Path, PathBuf};
use std::process::Command;

use fsprof_tests::perf_data::{Format, Mapping, Recording, Sample, Thread};
use fsprof_tests::{Launch, Report, Result, paths};
use tempfile::TempDir;

const CODE: u64 = 0x40_0000;
const HEAP: u64 = 0x1000_0000;
const MAIN: Thread = Thread { pid: 100, tid: 100, cpu: 0 };
const WORKER: Thread = Thread { pid: 100, tid: 101, cpu: 2 };

/// `data_src` words as a Sapphire Rapids reports them.
const LOCAL_HITM: u64 = 0x106_6880_0842;
const STORE_MISS: u64 = 0x508_0184;

/// A recording in a directory that lasts as long as this does.
struct Made {
    path: PathBuf,
    dir: TempDir,
}

/// Records a process with two threads, some code and a heap, then whatever `script` adds.
fn record(format: Format, script: impl FnOnce(&mut Recording) -> Result<()>) -> Result<Made> {
    let dir = TempDir::new()?;
    let path = dir.path().join("perf.data");
    let mut recording = Recording::create(&path, format)?;
    recording.exec(MAIN, "server")?;
    recording
        .map(MAIN, Mapping { mode: "r-xp", path: "/gone/server", inode: 1, ..anonymous(CODE) })?;
    recording.map(MAIN, anonymous(HEAP))?;
    recording.fork(MAIN, WORKER)?;
    script(&mut recording)?;
    recording.finish()?;
    Ok(Made { path, dir })
}

fn anonymous(start: u64) -> Mapping<'static> {
    Mapping { start, size: 1 << 20, offset: start, path: "//anon", inode: 0, mode: "rw-p" }
}

/// `thread` loads the word at `address` out of another cache, and stores to it, 20 times.
fn fight(recording: &mut Recording, thread: Thread, address: u64) -> Result<()> {
    let ip = CODE + u64::from(thread.tid) * 16;
    for weight in 100..120 {
        recording.sample(thread, Sample { ip, address, data_src: LOCAL_HITM, weight })?;
        recording
            .sample(thread, Sample { ip: ip + 4, address, data_src: STORE_MISS, weight: 0 })?;
    }
    Ok(())
}

fn fsprof_report(recording: impl AsRef<Path>) -> Result<Command> {
    let mut command = Command::new(paths::fsprof()?);
    command.args(["report", "--all", "--format", "json"]).arg(recording.as_ref());
    command.env_remove("DEBUGINFOD_URLS");
    Ok(command)
}

fn report(recording: &Path) -> Result<Report> {
    Report::parse(&fsprof_report(recording)?.read()?)
}

fn notes(report: &Report) -> String {
    report.json["notes"].to_string()
}
