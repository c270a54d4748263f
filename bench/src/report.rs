//! `fsprof report` beside `perf c2c report --stdio`, on the same made-up recording.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use fsprof_tests::paths;
use fsprof_tests::perf_data::{Format, Mapping, Recording, Sample, Thread};
use tempfile::TempDir;

use crate::figures::{Table, median, megabytes};
use crate::{Options, usage};

const LINES: u64 = 65_000;
pub(crate) const CODE: u64 = 0x40_0000;
const HEAP: u64 = 0x1000_0000;
/// About what perf copies out of one CPU's buffer at a time.
const SAMPLES_PER_BUFFER: u64 = 2500;

const LOCAL_HITM: u64 = 0x106_6880_0842;
const L1_HIT: u64 = 0x102_6810_0142;
const STORE_HIT: u64 = 0x508_0144;

pub(crate) fn run(options: &Options) -> Result<()> {
    let dir = TempDir::new()?;
    let mut table = Table::new(&["Samples", "Reader", "Time", "Peak memory"]);
    for (case, samples) in [("1M", 1_000_000), ("10M", 10_000_000)] {
        if !options.selects(case) {
            continue;
        }
        let path = options.keep.as_deref().unwrap_or(dir.path()).join(format!("{case}.data"));
        record(&path, samples, |random, cpu| {
            let line = random.u64(..LINES);
            access(random, cpu, line, CODE)
        })?;
        let mut fsprof = Command::new(paths::fsprof()?);
        fsprof.arg("report");
        let mut perf = Command::new(paths::tool("perf")?);
        perf.args(["c2c", "report", "--stdio", "-i"]).env_remove("DEBUGINFOD_URLS");
        for (name, mut command) in [("fsprof report", fsprof), ("perf c2c report --stdio", perf)] {
            command.arg(&path).stdout(Stdio::null()).stderr(Stdio::null());
            let (seconds, bytes) = measure(&mut command, options.rounds_or(3))?;
            table.row([
                case.into(),
                format!("`{name}`"),
                format!("{seconds:.2} s"),
                megabytes(bytes),
            ]);
        }
    }
    println!("{table}");
    Ok(())
}

/// The median time, and the most memory.
pub(crate) fn measure(command: &mut Command, rounds: u32) -> Result<(f64, u64)> {
    let (mut times, mut peak) = (Vec::new(), 0);
    for _ in 0..rounds {
        let start = Instant::now();
        peak = peak.max(usage::peak_resident_at_exit(&command.spawn()?)?);
        times.push(start.elapsed().as_secs_f64());
    }
    Ok((median(times).context("there were no rounds")?, peak))
}

/// Of a thread on each CPU.
pub(crate) fn record(
    path: &Path,
    samples: u64,
    access: impl Fn(&mut fastrand::Rng, u32) -> Sample,
) -> Result<()> {
    let thread = |cpu| Thread { pid: 100, tid: 100 + cpu, cpu };
    let mut recording = Recording::create(path, Format::default())?;
    let heap = Mapping {
        start: HEAP,
        size: 64 * LINES,
        path: "//anon",
        mode: "rw-p",
        ..Mapping::default()
    };
    recording.exec(thread(0), "server")?;
    recording.map(
        thread(0),
        Mapping { start: CODE, path: "/gone/server", inode: 1, mode: "r-xp", ..heap },
    )?;
    recording.map(thread(0), heap)?;
    (1..Recording::CPUS).try_for_each(|cpu| recording.fork(thread(0), thread(cpu)))?;

    let mut random = fastrand::Rng::with_seed(1);
    for _round in 0..samples / SAMPLES_PER_BUFFER / u64::from(Recording::CPUS) {
        let start_ns = recording.now_ns;
        for cpu in 0..Recording::CPUS {
            recording.now_ns = start_ns + u64::from(cpu);
            for _ in 0..SAMPLES_PER_BUFFER {
                recording.sample(thread(cpu), access(&mut random, cpu))?;
            }
        }
        recording.end_round()?;
    }
    recording.finish()
}

/// Each thread updates a word of its own in the line.
pub(crate) fn access(random: &mut fastrand::Rng, cpu: u32, line: u64, code: u64) -> Sample {
    let (ip, data_src, weight) = match random.u8(..4) {
        0 => (code, LOCAL_HITM, random.u32(100..400)),
        1 => (code, L1_HIT, random.u32(30..60)),
        _ => (code + 4, STORE_HIT, 0),
    };
    Sample { ip, address: HEAP + 64 * line + 8 * u64::from(cpu), data_src, weight }
}
