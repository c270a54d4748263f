//! The time that one sample spends in the BPF program, by the kernel's own statistics.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fsprof_tests::{Launch, Sandbox, Workload, wait_until};

use crate::Options;
use crate::figures::{Table, float, median_of};
use crate::profiler::Profiler;
use crate::usage::BpfStatistics;

/// At the high rate, the program's code and maps stay in the caches.
const HOT: Profiler = Profiler::Fsprof(&["--no-watch", "-F", "20000"]);
const COLD: Profiler = Profiler::Fsprof(&["--no-watch"]);

const WORKLOADS: [(&str, &str, Role); 4] = [
    ("connection.c", "-O2", Role::Target),
    ("connection.c", "-O0", Role::Target),
    ("uncontended/one_thread.c", "-O2", Role::Target),
    ("connection.c", "-O2", Role::Other),
];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Target,
    /// It only shares the target's cgroup, so the program ends once it has found the task.
    Other,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut table = Table::new(&["Workload", "At 20 kHz (hot caches)", "At the default rate"]);
    for (source, level, role) in WORKLOADS {
        let name = format!(
            "`{source}` at `{level}`{}",
            if role == Role::Other { ", no target" } else { "" }
        );
        if !options.selects(&name) {
            continue;
        }
        let program = Workload::new(source).flags([level]).build()?;
        let time = |profiler| -> Result<String> {
            let rounds = options.rounds_or(3);
            Ok(format!("{:.0} ns", median_of(rounds, || per_sample_ns(&program, role, profiler))?))
        };
        table.row([name, time(HOT)?, time(COLD)?]);
    }
    println!("{table}");
    Ok(())
}

fn per_sample_ns(program: &Path, role: Role, profiler: Profiler) -> Result<f64> {
    let sandbox = Sandbox::with_two_cpus()?;
    let statistics = BpfStatistics::enable()?;
    let busy = sandbox.start(program)?;
    let idle = sandbox.command("sleep").arg("60").start()?;
    let target = if role == Role::Target { busy.pid() } else { idle.pid() };
    let fsprof = profiler.attach(&sandbox, target)?;
    let runs = || statistics.runs(fsprof.process.pid());
    wait_until("a sample", || Ok((runs()?.count > 0).then_some(())))?;
    // Until the recipes are in their map, samples take another path.
    thread::sleep(Duration::from_secs(1));
    let before = runs()?;
    thread::sleep(Duration::from_secs(1));
    let after = runs()?;
    fsprof.stop()?;
    Ok(float(after.nanoseconds - before.nanoseconds) / float(after.count - before.count))
}
