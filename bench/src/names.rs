//! How many accesses get a name, and what naming costs on a binary with much debug info.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fsprof_tests::{Launch, Report, Sandbox, paths};
use rustix::process::{Pid, Signal, kill_process};

use crate::figures::{Table, float, median, megabytes, percent};
use crate::profiler::Profiler;
use crate::{Options, own_names, runtime_names, target, usage};

const DWARF_BYTES: u64 = 100_000_000;
const SAMPLING: Duration = Duration::from_secs(4);
const HZ: u32 = 1000;
/// perf asks addr2line, which can take many minutes.
const PATIENCE: Duration = Duration::from_mins(1);

/// Compiles, pickles and compares the source of a module of the standard library, for ever.
pub(crate) const PYTHON_WORK: &str = "import argparse, ast, difflib, inspect, json, pickle, sys
text = inspect.getsource(argparse)[:20000].rpartition('\\nclass ')[0]
print('ready', file=sys.stderr, flush=True)
while True:
    tree = pickle.loads(pickle.dumps(ast.parse(text)))
    json.loads(json.dumps(list(difflib.unified_diff(text.split(), ast.unparse(tree).split()))))";

pub(crate) fn run(options: &Options) -> Result<()> {
    let mut table = Table::new(&["Program", "Accesses", "With a type", "With a type and field"]);
    for case in ["python3-dbg", "exchange.rs"].into_iter().filter(|it| options.selects(it)) {
        let coverage = coverage(case, options)?;
        let share = |count| percent(float(count) / float(coverage.all));
        let all = coverage.all.to_string();
        table.row([format!("`{case}`"), all, share(coverage.typed), share(coverage.complete)]);
    }
    println!("{table}");
    runtime_names::run(options)?;
    own_names::run(options)?;
    if options.selects("bulk") {
        println!("{}", cost(options)?);
    }
    Ok(())
}

/// In samples that were blamed on an access by the program's own code, outside the stack.
#[derive(Default)]
struct Coverage {
    all: u64,
    typed: u64,
    /// With a field too, unless the type has none.
    complete: u64,
}

impl Coverage {
    fn add(&mut self, report: &Report, program: &Path) -> Option<()> {
        let profile = &report.json["profile"];
        let item =
            |list: &str, index: Option<u64>| profile[list].get(usize::try_from(index?).ok()?);
        for line in profile["lines"].as_array()? {
            for access in line["accesses"].as_array()? {
                let module =
                    item("modules", item("sites", access["site"].as_u64())?["module"].as_u64());
                let is_own = module
                    .and_then(|it| it["path"].as_str())
                    .is_some_and(|it| program == Path::new(it));
                if !is_own || access["region"]["mapping"]["name"] == "[stack]" {
                    continue;
                }
                let (samples, name) = (access["samples"].as_u64()?, &access["name"]);
                let is_scalar = item("layouts", name["layout"].as_u64())
                    .is_some_and(|it| it["kind"] == "scalar");
                self.all += samples;
                self.typed += samples * u64::from(name["type_name"].is_string());
                self.complete += samples * u64::from(is_scalar || name["field"].is_string());
            }
        }
        Some(())
    }
}

/// A profile keeps only its costliest lines, so each round is short enough to keep them all.
fn coverage(case: &str, options: &Options) -> Result<Coverage> {
    let (program, arguments): (_, &[_]) = match case {
        "exchange.rs" => (target(case).flags(["-Copt-level=3"]).build()?, &[]),
        _ => (paths::tool(case)?, &["-c", PYTHON_WORK]),
    };
    let sandbox = Sandbox::new()?;
    let mut process = sandbox.command(&program).args(arguments).start()?;
    process.wait_for("ready")?;
    let mut coverage = Coverage::default();
    for round in 0..options.rounds_or(5) {
        let output = sandbox.path("profile.json");
        let (pid, hz) = (process.pid().to_string(), HZ.to_string());
        let settings = ["--pid", &pid, "--frequency", &hz, "--duration", "0.8", "--output"];
        sandbox.fsprof()?.args(settings).arg(&output).read()?;
        coverage.add(&Report::open(&output)?, &program.canonicalize()?).context("odd profile")?;
        if let Some(keep) = &options.keep {
            fs::copy(output, keep.join(format!("{case}-{round}.json")))?;
        }
    }
    Ok(coverage)
}

/// Both profilers sample one process at once.
fn cost(options: &Options) -> Result<Table> {
    let program = bulky_program()?;
    let sandbox = Sandbox::with_two_cpus()?;
    let process = sandbox.start(&program)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let mut perf_timed_out = false;
    for _ in 0..options.rounds_or(3) {
        let perf = Profiler::Perf { hz: HZ }.attach(&sandbox, process.pid())?;
        let mut fsprof = sandbox.fsprof()?;
        fsprof.args(["--pid", &process.pid().to_string(), "--frequency", &HZ.to_string()]);
        let fsprof = fsprof.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        sleep(SAMPLING);
        process.signal(Signal::STOP)?;
        let recording = perf.stop()?;

        let start = Instant::now();
        kill_process(Pid::from_child(&fsprof), Signal::INT)?;
        let bytes = usage::peak_resident_at_exit(&fsprof)?;
        ours.push((start.elapsed(), bytes));
        if !perf_timed_out {
            let round = perf_report(&recording)?;
            perf_timed_out = round.is_none();
            theirs.extend(round);
        }
        process.signal(Signal::CONT)?;
    }
    let size = megabytes(dwarf_size(&program)?);
    let mut table = Table::new(&[&format!("On {size} of DWARF"), "Time", "Peak memory"]);
    for (name, rounds) in [("`fsprof`", ours), ("`perf report --sort srcline`", theirs)] {
        let Some(seconds) = median(rounds.iter().map(|(time, _)| time.as_secs_f64())) else {
            table.row([name, &format!("stopped after {} s", PATIENCE.as_secs()), ""]);
            continue;
        };
        let peak = rounds.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
        table.row([name.to_owned(), format!("{seconds:.2} s"), megabytes(peak)]);
    }
    Ok(table)
}

/// `None` if it takes too long.
fn perf_report(recording: &Path) -> Result<Option<(Duration, u64)>> {
    let mut perf = Command::new("timeout");
    perf.arg("--signal=KILL").arg(PATIENCE.as_secs().to_string()).arg(paths::tool("perf")?);
    perf.args(["report", "--stdio", "--sort=srcline", "-i"]).arg(recording);
    perf.env_remove("DEBUGINFOD_URLS").stdout(Stdio::null()).stderr(Stdio::null());
    let start = Instant::now();
    let bytes = usage::peak_resident_at_exit(&perf.spawn()?);
    let time = start.elapsed();
    (time < PATIENCE).then(|| Ok((time, bytes?))).transpose()
}

/// Links as many copies of one unit as it takes. The linker keeps their strings only once.
fn bulky_program() -> Result<PathBuf> {
    let unit = target("bulk.cpp").flags(["-O2", "-c"]).build()?;
    let copies = DWARF_BYTES
        .div_ceil(section_size(&unit, |name| name == ".debug_info" || name == ".debug_loclists")?);
    target("bulk_main.cpp").flags(["-O2"]).flags((0..copies).map(|_| &unit)).build()
}

fn dwarf_size(program: &Path) -> Result<u64> {
    section_size(program, |name| name.starts_with(".debug_"))
}

fn section_size(file: &Path, wanted: impl Fn(&str) -> bool) -> Result<u64> {
    let listing = Command::new(paths::tool("size")?).arg("-A").arg(file).read()?;
    let size = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|name| wanted(name))?;
        words.next()?.parse::<u64>().ok()
    };
    Ok(listing.lines().filter_map(size).sum())
}
