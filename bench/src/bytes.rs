//! How many bytes leave the kernel, against a recording of every sample with its registers.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use fsprof_tests::{Postgres, Sandbox, Workload};

use crate::Options;
use crate::figures::{Table, float};
use crate::profiler::{Attached, Profiler};

const PERF: Profiler = Profiler::Perf { hz: 4000 };
const FSPROF: [Profiler; 3] = [
    Profiler::Fsprof(&["-F", "4000"]),
    // perf sets no watchpoints either.
    Profiler::Fsprof(&["-F", "4000", "--no-watch"]),
    Profiler::DEFAULT,
];

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut table = Table::new(&["Workload", "Profiler", "Bytes", "Of perf's"]);
    if options.selects("connection") {
        let program = Workload::new("connection.c").flags(["-O2"]).build()?;
        let sandbox = Sandbox::with_two_cpus()?;
        let target = sandbox.start(program)?;
        compare(&mut table, ("`connection.c`", 10), &sandbox, target.pid(), || Ok(()))?;
    }
    if options.selects("postgresql") {
        let sandbox = Sandbox::with_two_cpus()?;
        let postgres = Postgres::start(&sandbox)?;
        compare(&mut table, ("PostgreSQL", 60), &sandbox, postgres.server.pid(), || {
            Postgres::load(&sandbox)
        })?;
        postgres.stop()?;
    }
    println!("{table}");
    Ok(())
}

/// `load` starts the target's work once the profiler is attached. Dropping its result ends that.
fn compare<Load>(
    table: &mut Table,
    (workload, seconds): (&str, u64),
    sandbox: &Sandbox,
    pid: u32,
    load: impl Fn() -> Result<Load>,
) -> Result<()> {
    let profile = |profiler: Profiler| -> Result<Attached> {
        let mut attached = profiler.attach(sandbox, pid)?;
        attached.process.wait_for_events()?;
        let _load = load()?;
        thread::sleep(Duration::from_secs(seconds));
        Ok(attached)
    };
    let recorded = fs::metadata(profile(PERF)?.stop()?)?.len();
    table.row([workload.into(), PERF.to_string(), recorded.to_string(), String::new()]);
    for fsprof in FSPROF {
        let drained = profile(fsprof)?.report()?.totals.bytes_drained.context("no byte count")?;
        let part = format!("{:.3}", float(drained) / float(recorded));
        table.row([workload.into(), fsprof.to_string(), drained.to_string(), part]);
    }
    Ok(())
}
