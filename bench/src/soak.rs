//! Leaves `fsprof serve` running among processes that come and go, and fails if it grows.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use fsprof_tests::{Agent, Cgroup, Launch, Metrics, Sandbox, Workload};

use crate::Options;
use crate::figures::Table;

const MINUTES: u32 = 20;
const PROCESSES_A_SECOND: u32 = 100;
const VISITORS_A_MINUTE: u32 = 6;
const LAST_VISITORS: u32 = 50;
const WINDOW: Duration = Duration::from_secs(5);
const MEMORY: &str = "process_resident_memory_bytes";
const DESCRIPTORS: &str = "process_open_fds";
/// A window that is being named, or a round of watchpoints, can be caught with these open.
const PASSING_DESCRIPTORS: f64 = 10.0;
const MEMORY_TOLERANCE: f64 = 1.1;

/// Each round is a minute.
pub(crate) fn run(options: &Options) -> Result<()> {
    let minutes = options.rounds_or(MINUTES);
    let churn = Workload::new("churn.c").build()?;
    let brief = Workload::new("phase.c").flags(["-O2", "-DNAME=brief"]).build()?;
    let contended = Workload::new("connection.c").flags(["-O2"]).build()?;
    let sandbox = Sandbox::new()?;
    let load = sandbox.cgroup().child("load")?;

    let mut serve = sandbox.fsprof()?;
    serve.args(["serve", "--expire=1m", "--cgroup"]).arg(load.path());
    serve.arg(format!("--window={}", WINDOW.as_secs()));
    let agent = Agent::start(&mut serve)?;
    let idle = agent.metrics()?.sum(DESCRIPTORS, &[]);
    let pace = [PROCESSES_A_SECOND, u32::MAX].map(|number| number.to_string());
    let mut churning = load.command(churn).args(pace).arg(&brief).arg("0").start()?;

    let (start, mut readings) = (Instant::now(), Vec::new());
    for visit in 1..=minutes * VISITORS_A_MINUTE {
        visit_with(&contended, &sandbox.path(format!("visitor-{visit}")), &load)?;
        let due = start + Duration::from_mins(1) * visit / VISITORS_A_MINUTE;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        ensure!(agent.get("/healthz")?.status == 200, "fsprof stopped sampling");
        ensure!(churning.is_running()?, "the churn stopped");
        readings.push(agent.metrics()?);
    }
    println!("{}", table(&readings));
    check_flat(&readings)?;

    // Churn pushes the dead out of any bounded list, so only a quiet spell shows what is kept.
    drop(churning);
    for _ in 0..LAST_VISITORS {
        in_own_root(&brief, &load).arg("50").read()?;
    }
    thread::sleep(4 * WINDOW);
    let left = agent.metrics()?.sum(DESCRIPTORS, &[]);
    ensure!(
        left <= idle + PASSING_DESCRIPTORS,
        "{left} descriptors are left, from {idle} at first"
    );
    Ok(())
}

/// As in a container, fsprof needs a descriptor to reach its files.
fn in_own_root(program: &Path, cgroup: &Cgroup) -> Command {
    let mut command = cgroup.command("unshare");
    command.arg("--mount").arg(program);
    command
}

/// Runs a copy of the program for a second, so that its file, root and label sets are new.
fn visit_with(program: &Path, copy: &Path, cgroup: &Cgroup) -> Result<()> {
    fs::copy(program, copy)?;
    in_own_root(copy, cgroup).arg("1").read()?;
    Ok(fs::remove_file(copy)?)
}

fn table(readings: &[Metrics]) -> Table {
    let mut table =
        Table::new(&["Minute", "Resident", "Descriptors", "Series", "Samples", "Dropped"]);
    for (minute, readings) in (1..).zip(readings.chunks_exact(VISITORS_A_MINUTE as usize)) {
        let latest = &readings[readings.len() - 1];
        table.row([
            format!("{minute}"),
            format!("{:.1} MB", latest.sum(MEMORY, &[]) / 1e6),
            latest.sum(DESCRIPTORS, &[]).to_string(),
            latest.values("fsprof_contention_cost_ratio", &[]).len().to_string(),
            latest.sum("fsprof_samples_total", &[]).to_string(),
            latest.sum("fsprof_dropped_total", &[]).abs().to_string(),
        ]);
    }
    table
}

/// The first quarter is for caches to fill. The last may hold no more than the second.
fn check_flat(readings: &[Metrics]) -> Result<()> {
    let quarter = readings.len() / 4;
    let peak = |name, nth| {
        let readings = readings.iter().skip(nth * quarter).take(quarter);
        readings.map(|metrics| metrics.sum(name, &[])).fold(0.0, f64::max)
    };
    ensure!(peak(MEMORY, 3) <= peak(MEMORY, 1) * MEMORY_TOLERANCE, "memory grew");
    ensure!(peak(DESCRIPTORS, 3) <= peak(DESCRIPTORS, 1) + PASSING_DESCRIPTORS, "descriptors grew");
    Ok(())
}
