//! The time from starting a profiler to its first sample of a busy process.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use fsprof_tests::{Launch, Sandbox, Workload, paths};
use rustix::time::{ClockId, clock_gettime};

use crate::Options;
use crate::figures::{Table, median_of};
use crate::profiler::Profiler;
use crate::usage::BpfStatistics;

const PERF: Profiler = Profiler::Perf { hz: 1000 };

pub(crate) fn run(options: &Options) -> Result<()> {
    // One thread, so that the profiler has a CPU to start on.
    let program = Workload::new("uncontended/one_thread.c").flags(["-O2"]).build()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let target = sandbox.start(program)?;
    let rounds = options.rounds_or(9);
    let mut table = Table::new(&["Profiler", "Start to first sample"]);
    for (profiler, seconds) in [
        (Profiler::DEFAULT, median_of(rounds, || fsprof_delay(&sandbox, target.pid()))?),
        (PERF, median_of(rounds, || perf_delay(&sandbox, target.pid()))?),
    ] {
        table.row([profiler.to_string(), format!("{:.0} ms", seconds * 1000.0)]);
    }
    println!("{table}");
    Ok(())
}

/// Until the kernel counts a run of the BPF program.
fn fsprof_delay(sandbox: &Sandbox, pid: u32) -> Result<f64> {
    let statistics = BpfStatistics::enable()?;
    let start = Instant::now();
    let mut fsprof = Profiler::DEFAULT.attach(sandbox, pid)?;
    while statistics.runs(fsprof.process.pid())?.count == 0 {
        ensure!(fsprof.process.is_running()?, "{}", fsprof.process.finish()?);
        thread::sleep(Duration::from_millis(2));
    }
    let delay = start.elapsed();
    // A run that ends before it has counted a sample would refuse to replace it.
    fs::remove_file(fsprof.stop()?)?;
    Ok(delay.as_secs_f64())
}

/// Until the time stamp of the recording's first sample.
fn perf_delay(sandbox: &Sandbox, pid: u32) -> Result<f64> {
    let start = Duration::try_from(clock_gettime(ClockId::Monotonic))?;
    let perf = PERF.attach(sandbox, pid)?;
    thread::sleep(Duration::from_millis(500));
    let mut script = sandbox.command(paths::tool("perf")?);
    let times = script.args(["script", "--fields=time", "--input"]).arg(perf.stop()?).read()?;
    let (first, _) = times.split_once(':').context("perf took no sample")?;
    Ok(first.trim().parse::<f64>()? - start.as_secs_f64())
}
