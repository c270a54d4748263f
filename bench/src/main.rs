//! The benchmarks behind `docs/figures.md`, run as `cargo xtask bench [NAME]`.
//!
//! Each is a module with a `run` function that prints Markdown tables. They measure the binary
//! that `$FSPROF` names, and most need root and an otherwise idle machine.

mod accuracy;
mod allocations;
mod bpf;
mod bytes;
mod caller;
mod diff;
mod figures;
mod memory;
mod names;
mod overhead;
mod own_names;
mod profiler;
mod real;
mod report;
mod runtime_names;
mod scale;
mod soak;
mod start;
mod truth;
mod unit_test;
mod usage;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use fsprof_tests::{Sandbox, Workload, paths};

type Benchmark = fn(&Options) -> Result<()>;

/// It is long, so it runs only when named.
const SOAK: &str = "soak";

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("accuracy", accuracy::run),
    ("fix", accuracy::patches::run),
    ("truth", truth::run),
    ("real", real::run),
    ("overhead", overhead::run),
    ("allocations", allocations::run),
    ("bpf", bpf::run),
    ("bytes", bytes::run),
    ("start", start::run),
    ("memory", memory::run),
    ("report", report::run),
    ("diff", diff::run),
    ("scale", scale::run),
    ("names", names::run),
    (SOAK, soak::run),
];

/// Measures fsprof's accuracy, speed and memory.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The benchmarks to run [default: all but soak]
    #[arg(value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|(name, _)| name)))]
    names: Vec<String>,

    /// Run only the cases whose names contain one of these
    #[arg(long, value_name = "TEXT", value_delimiter = ',')]
    only: Vec<String>,

    /// How often to repeat each measurement [default: each benchmark's own]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: Option<u32>,

    /// Keep the profiles here. `accuracy` and `fix` use those that they find
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,

    /// Score only this set of the corpus [default: both, apart]
    #[arg(long)]
    set: Option<accuracy::Set>,

    /// Let `accuracy` time each twin without also profiling it
    #[arg(long)]
    skip_twin_profiles: bool,

    /// Let `accuracy` and `overhead` run fsprof with no capability
    #[arg(long)]
    unprivileged: bool,
}

impl Options {
    fn selects(&self, case: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|text| case.contains(text))
    }

    fn command(&self, sandbox: &Sandbox, program: impl AsRef<OsStr>) -> Result<Command> {
        if self.unprivileged {
            sandbox.without_capabilities(program)
        } else {
            Ok(sandbox.command(program))
        }
    }

    fn rounds_or(&self, default: u32) -> u32 {
        self.rounds.unwrap_or(default)
    }
}

/// A program in `bench/targets`.
fn target(name: &str) -> Workload {
    Workload::new(paths::workspace().join("bench/targets").join(name))
}

fn main() -> Result<()> {
    let options = Options::parse();
    for &(name, run) in BENCHMARKS {
        let is_default = options.names.is_empty() && name != SOAK;
        if is_default || options.names.iter().any(|wanted| wanted == name) {
            println!("## {name}\n");
            run(&options).with_context(|| format!("in the benchmark `{name}`"))?;
        }
    }
    Ok(())
}
