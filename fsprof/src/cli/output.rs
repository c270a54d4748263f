//! The options that say what a report holds, in which format, and where it goes.

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::sink::Sink;
use crate::profile::Profile;
use crate::render;
use crate::report::{Doubt, Filter, LEAST_UNJUDGED, Mode, Report, Status};

const EXIT_FALSE_SHARING: u8 = 3;
const EXIT_INCONCLUSIVE: u8 = 4;
const ROOM_AT_ZERO: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Html,
    Pprof,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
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
pub struct Options {
    /// Write the report to FILE, whole or not at all [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// JSON is also the saved profile [default: by the extension of -o, else text]
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<Format>,

    /// Exit 3 if fixing false sharing would save at least this share; exit 4 if time that
    /// could not be judged may hide that much
    #[arg(long, value_name = "PERCENT", value_parser = share, allow_negative_numbers = true)]
    pub fail_on: Option<f64>,

    #[command(flatten)]
    pub filter: FilterOptions,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct FilterOptions {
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
                (true, _) => Some(Mode::User),
                (_, true) => Some(Mode::Kernel),
                _ => None,
            },
        }
    }
}

/// Parses a percentage into a fraction of 1.
pub fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    percent
        .filter(|percent| (0.0..=100.0).contains(percent))
        .map(|percent| percent / 100.0)
        .ok_or("expected a percentage from 0 to 100, such as 5 or 0.5")
}

impl Options {
    /// Checks that the report can be written, before any time is spent on it.
    pub fn prepare(self) -> Result<Destination> {
        let by_extension = || self.output.as_deref().and_then(Format::of);
        let format = self.format.or_else(by_extension).unwrap_or(Format::Text);
        let sink = Sink::open(self.output.as_deref())?;
        ensure!(
            !(format == Format::Pprof && matches!(sink, Sink::Stdout) && stdout().is_terminal()),
            "pprof is a binary format, not for a terminal: add -o FILE.pprof"
        );
        Ok(Destination { format, sink, filter: self.filter.into(), fail_on: self.fail_on })
    }
}

pub struct Destination {
    sink: Sink,
    format: Format,
    filter: Filter,
    fail_on: Option<f64>,
}

impl Destination {
    /// Whether a program will read standard output, so that nothing else may write to it.
    pub fn needs_stdout_alone(&self) -> bool {
        matches!(self.sink, Sink::Stdout) && !matches!(self.format, Format::Text)
    }

    /// Writes the report, and returns the exit status that `--fail-on` asks for.
    pub fn deliver(self, profile: &Profile) -> Result<ExitCode> {
        let report = Report::new(profile, &self.filter);
        let bytes = match self.format {
            Format::Text => render::text::report(&report, self.sink.screen()).into_bytes(),
            Format::Json => render::json::report(&report)?,
            Format::Html => render::html::report(&report)?.into_bytes(),
            Format::Pprof => render::pprof::report(&report)?,
        };
        self.sink.write(&bytes)?;
        Ok(self.fail_on.map_or(ExitCode::SUCCESS, |limit| gate(&report, limit)))
    }
}

fn gate(report: &Report, limit: f64) -> ExitCode {
    // One finding does not show that there is no other.
    let is_blind = |doubt: &Doubt| matches!(doubt, Doubt::TooFewSamples(_));
    // No run could pass a limit of 0, so that one asks only whether anything was found.
    let room = if limit > 0.0 { limit - report.saving.unwrap_or(0.0) } else { ROOM_AT_ZERO };
    if let Some(saving) = report.saving.filter(|&saving| saving >= limit) {
        log::error!(
            "fixing false sharing would save about {:.1}%, and --fail-on is {:.1}%",
            saving * 100.0,
            limit * 100.0
        );
        ExitCode::from(EXIT_FALSE_SHARING)
    } else if report.status == Status::Inconclusive || report.doubts.iter().any(is_blind) {
        let reasons: Vec<_> = report.doubts.iter().map(ToString::to_string).collect();
        log::error!("an inconclusive run does not pass --fail-on. {}", reasons.join(" "));
        ExitCode::from(EXIT_INCONCLUSIVE)
    } else if report.unjudged >= room.max(LEAST_UNJUDGED) {
        log::error!(
            "{:.1}% of the run could not be judged, which may hide a saving above --fail-on. \
             Profile for longer, or leave the kernel out with --user-only",
            report.unjudged * 100.0
        );
        ExitCode::from(EXIT_INCONCLUSIVE)
    } else {
        ExitCode::SUCCESS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentages_become_fractions() {
        assert_eq!(
            ["5", "5%", "0.5", "0", "100"].map(share),
            [0.05, 0.05, 0.005, 0.0, 1.0].map(Ok)
        );
        for bad in ["", "abc", "-1", "101", "nan", "inf", "5%%"] {
            assert!(share(bad).is_err(), "{bad}");
        }
    }
}
