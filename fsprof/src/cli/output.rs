//! The options that say what a report holds, in which format, and where it goes.

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use fsprof_profile::{MemoryMode, Profile, Run};
use fsprof_report::{Filter, Report, render};

use super::gate::Gate;
use super::sink::Sink;
use super::sudo_user;
use super::values::share;
use crate::pipeline::Shown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Html,
    Pprof,
}

impl Format {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_ascii_lowercase().to_str()? {
            "json" => Some(Self::Json),
            "html" | "htm" => Some(Self::Html),
            "pprof" | "pb" | "gz" => Some(Self::Pprof),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "output-options")]
#[command(next_help_heading = "Output")]
pub(crate) struct Options {
    /// Write the report to FILE, whole or not at all [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,

    /// JSON is also the saved profile [default: by the extension of -o, else text]
    #[arg(long, value_name = "FORMAT")]
    pub(crate) format: Option<Format>,

    #[command(flatten)]
    pub(crate) gate: Gate,

    #[command(flatten)]
    pub(crate) user: sudo_user::Options,

    #[command(flatten)]
    pub(crate) filter: FilterOptions,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub(crate) struct FilterOptions {
    /// Also list sampled lines that are not contended
    #[arg(long)]
    all: bool,

    /// Show only the N worst findings
    #[arg(long, value_name = "N")]
    top: Option<std::num::NonZeroUsize>,

    /// Leave out what costs less than this share
    #[arg(long, value_name = "PERCENT", value_parser = share, allow_negative_numbers = true)]
    min_cost: Option<f64>,

    /// Keep only data whose type contains TEXT; repeatable
    #[arg(long = "type", value_name = "TEXT")]
    types: Vec<String>,

    /// Keep only globals whose name contains TEXT; repeatable
    #[arg(long = "symbol", value_name = "TEXT")]
    symbols: Vec<String>,

    /// Keep only user-space memory
    #[arg(long, conflicts_with = "kernel_only")]
    user_only: bool,

    /// Keep only kernel memory
    #[arg(long)]
    kernel_only: bool,
}

impl From<FilterOptions> for Filter {
    fn from(options: FilterOptions) -> Self {
        Self {
            all: options.all,
            top: options.top.map(Into::into),
            min_cost: options.min_cost.unwrap_or(0.0),
            types: options.types,
            symbols: options.symbols,
            mode: match (options.user_only, options.kernel_only) {
                (true, _) => Some(MemoryMode::User),
                (_, true) => Some(MemoryMode::Kernel),
                _ => None,
            },
        }
    }
}

impl Options {
    /// Checks that the report can be written, before any time is spent on it.
    pub(crate) fn prepare(self) -> Result<Destination> {
        let by_extension = || self.output.as_deref().and_then(Format::of);
        let format = self.format.or_else(by_extension).unwrap_or(Format::Text);
        let sink = Sink::open(self.output.as_deref(), self.user.sudo_user())?;
        ensure!(
            !(format == Format::Pprof && matches!(sink, Sink::Stdout) && stdout().is_terminal()),
            "pprof is a binary format, not for a terminal: add -o FILE.pprof"
        );
        Ok(Destination { format, sink, filter: self.filter.into(), gate: self.gate })
    }
}

pub(crate) struct Destination {
    pub(crate) sink: Sink,
    format: Format,
    filter: Filter,
    gate: Gate,
}

impl Destination {
    /// Whether a program will read standard output, so that nothing else may write to it.
    pub(crate) fn needs_stdout_alone(&self) -> bool {
        matches!(self.sink, Sink::Stdout) && !matches!(self.format, Format::Text)
    }

    pub(crate) fn shown(&self) -> Shown {
        if self.format == Format::Text && !self.filter.all {
            Shown::Findings
        } else {
            Shown::Everything
        }
    }

    /// A report on the kernel alone would otherwise be empty, and pass any gate.
    pub(crate) fn check_sees_enough(&self, run: &Run) -> Result<()> {
        ensure!(
            run.without_bpf.is_none() || !matches!(self.filter.mode, Some(MemoryMode::Kernel)),
            "a run without BPF does not see the kernel's data: leave out --kernel-only, or profile \
             with sudo"
        );
        Ok(())
    }

    /// Writes the report, sums it up if it went to a file, and returns the exit status.
    pub(crate) fn deliver(self, profile: &Profile) -> Result<ExitCode> {
        self.check_sees_enough(&profile.run)?;
        let report = Report::new(profile, &self.filter);
        self.sink.write(&self.render(&report)?)?;
        if let Some(path) = self.sink.path() {
            log::info!("wrote {}\n{}", path.display(), render::words::summary(&report).join("\n"));
        }
        Ok(self.gate.failure(&report).map_or(ExitCode::SUCCESS, ExitCode::from))
    }

    /// Writes the report, and says nothing.
    pub(crate) fn save(self, profile: &Profile) -> Result<()> {
        self.sink.write(&self.render(&Report::new(profile, &self.filter))?)
    }

    /// The exit status of a run whose report is not written.
    pub(crate) fn withhold(self, profile: &Profile) -> ExitCode {
        let report = Report::new(profile, &self.filter);
        self.gate.failure(&report).map_or(ExitCode::FAILURE, ExitCode::from)
    }

    fn render(&self, report: &Report) -> Result<Vec<u8>> {
        Ok(match self.format {
            Format::Text => render::text::report(report, self.sink.screen()).into_bytes(),
            Format::Json => render::json::report(report)?,
            Format::Html => render::html::report(report)?.into_bytes(),
            Format::Pprof => render::pprof::report(report)?,
        })
    }
}
