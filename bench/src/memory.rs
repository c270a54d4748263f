//! Memory over time, for a target that touches millions of lines.

use std::time::Duration;
use std::{cmp, thread};

use anyhow::Result;
use fsprof_tests::{Report, Sandbox, Verdict};
use rustix::process::Signal;

use crate::figures::{Table, megabytes};
use crate::profiler::{Attached, Profiler};
use crate::{Options, target, usage};

/// The high rate sees in seconds as many lines as the default does in many minutes.
const RATES: [(Profiler, Profiler); 2] = [
    (Profiler::DEFAULT, Profiler::Perf { hz: 1000 }),
    (Profiler::Fsprof(&["-F", "10000"]), Profiler::Perf { hz: 10_000 }),
];
const STEP: Duration = Duration::from_secs(10);

pub(crate) fn run(options: &Options) -> Result<()> {
    RATES.into_iter().try_for_each(|(fsprof, perf)| compare(fsprof, perf, options))
}

fn compare(fsprof: Profiler, perf: Profiler, options: &Options) -> Result<()> {
    println!("{fsprof}, beside {perf}:\n");
    let program = target("many_lines.c").flags(["-O2"]).build()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let target = sandbox.start(program)?;
    let mut fsprof = fsprof.attach(&sandbox, target.pid())?;
    let perf = perf.attach(&sandbox, target.pid())?;

    let mut table = Table::new(&["After", "Peak resident", "Maps", "Both", "perf, with its file"]);
    for step in 1..=options.rounds_or(5) {
        thread::sleep(STEP);
        let maps = usage::map_memory(fsprof.process.pid())?;
        let views = usage::resident_in_maps(fsprof.process.pid())?;
        let resident = usage::peak_resident(fsprof.process.pid())? - views;
        let peer = usage::peak_resident(perf.process.pid())? + perf.bytes_written();
        let sizes = [resident, maps, resident + maps, peer].map(megabytes);
        table.row([format!("{} s", (STEP * step).as_secs())].into_iter().chain(sizes));
    }
    perf.stop()?;
    let (resident, maps) = peak_until_exit(&mut fsprof)?;
    let sizes = [resident, maps, resident + maps].map(megabytes);
    table.row(["the report".into()].into_iter().chain(sizes).chain([String::new()]));

    let report = Report::open(&fsprof.output)?;
    let mut false_sharing = report.findings.iter().filter(|f| f.verdict == Verdict::FalseSharing);
    let found = false_sharing.any(|finding| {
        finding.symbol.as_deref().is_some_and(|symbol| symbol.starts_with("visits"))
    });
    println!("{table}");
    println!(
        "{} samples, {} dropped. The hot line was {}.\n",
        report.totals.samples,
        report.totals.dropped,
        if found { "found" } else { "MISSED" }
    );
    Ok(())
}

/// Resident memory and maps when their sum is highest. The maps go before names are looked up.
fn peak_until_exit(fsprof: &mut Attached) -> Result<(u64, u64)> {
    let pid = fsprof.process.pid();
    let (maps, views) = (usage::map_memory(pid)?, usage::resident_in_maps(pid)?);
    let now = || -> Result<(u64, u64)> {
        let resident = usage::peak_resident(pid)?;
        let has_maps = usage::map_memory(pid)? > 0;
        Ok(if has_maps { (resident - views, maps) } else { (resident, 0) })
    };
    fsprof.process.signal(Signal::INT)?;
    let mut peak = (0, 0);
    while fsprof.process.is_running()? {
        peak = cmp::max_by_key(peak, now().unwrap_or(peak), |(resident, maps)| resident + maps);
        thread::sleep(Duration::from_millis(1));
    }
    Ok(peak)
}
