//! The share of a target's time that profiling takes: the gaps that the target sees in its own
//! clock, beyond those that it sees anyway, plus the profiler's CPU time.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fsprof_tests::{Launch, Sandbox};

use crate::figures::{Table, median};
use crate::profiler::{Attached, Profiler};
use crate::{Options, target, usage};

/// The steps of `gaps.c`.
const TARGETS: [(&str, &str); 4] = [
    ("compute", "CPU-bound"),
    ("contend", "Writes a contended word"),
    ("switch", "Switches constantly"),
    ("wake", "Wakes another CPU constantly"),
];
const PROFILERS: [Option<Profiler>; 3] =
    [None, Some(Profiler::DEFAULT), Some(Profiler::Perf { hz: 1000 })];
const WINDOW: Duration = Duration::from_secs(3);
const TARGET_CPUS: f64 = 2.0;

struct Measurement {
    gaps: f64,
    profiler_cpu: f64,
    /// A cost that falls on every step makes no gaps, and shows here instead.
    step_ns: f64,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let program = target("gaps.c").flags(["-O2"]).build()?;
    let mut table =
        Table::new(&["Target", "Profiler", "Gaps", "Profiler's CPU", "Overhead", "Median step"]);
    for (step, description) in TARGETS.into_iter().filter(|(step, _)| options.selects(step)) {
        let mut rounds = PROFILERS.map(|_| Vec::new());
        for _ in 0..options.rounds_or(5) {
            for (measurements, profiler) in rounds.iter_mut().zip(PROFILERS) {
                measurements.push(measure(options, &program, step, profiler)?);
            }
        }
        let unprofiled = Measurement::typical(&rounds[0]);
        for (measurements, profiler) in rounds.iter().zip(PROFILERS) {
            let Measurement { gaps, profiler_cpu, step_ns } = Measurement::typical(measurements);
            let overhead = gaps - unprofiled.gaps + profiler_cpu;
            let shares =
                [gaps, profiler_cpu, overhead].map(|share| format!("{:.2}%", share * 100.0));
            let names = [description.into(), profiler.map_or("none".into(), |p| p.to_string())];
            table.row(names.into_iter().chain(shares).chain([format!("{step_ns:.0} ns")]));
        }
    }
    println!("{table}");
    Ok(())
}

fn measure(
    options: &Options,
    program: &Path,
    step: &str,
    profiler: Option<Profiler>,
) -> Result<Measurement> {
    let sandbox = Sandbox::with_two_cpus()?;
    let command = |program| options.command(&sandbox, program);
    let mut target =
        command(program.to_owned())?.args([step, &WINDOW.as_secs().to_string()]).start()?;
    target.wait_for("ready")?;
    let attached = profiler
        .map(|profiler| profiler.attach_with(&sandbox, target.pid(), &command))
        .transpose()?;
    let pid = attached.as_ref().map(|attached| attached.process.pid());
    let cpu_time = || pid.map_or(Ok(Duration::ZERO), usage::cpu_time);

    target.wait_for("measuring")?;
    let (start, cpu_before) = (Instant::now(), cpu_time()?);
    thread::sleep(WINDOW);
    let busy = cpu_time()?.saturating_sub(cpu_before).div_duration_f64(start.elapsed());
    let result = target.wait_for("result")?;
    attached.map(Attached::stop).transpose()?;

    let ["result", gaps, step_ns] = result.split(' ').collect::<Vec<_>>()[..] else {
        bail!("the target printed {result:?}");
    };
    Ok(Measurement {
        gaps: gaps.parse()?,
        profiler_cpu: busy / TARGET_CPUS,
        step_ns: step_ns.parse()?,
    })
}

impl Measurement {
    fn typical(rounds: &[Self]) -> Self {
        let of = |part: fn(&Self) -> f64| median(rounds.iter().map(part)).unwrap_or(f64::NAN);
        Self {
            gaps: of(|round| round.gaps),
            profiler_cpu: of(|round| round.profiler_cpu),
            step_ns: of(|round| round.step_ns),
        }
    }
}
