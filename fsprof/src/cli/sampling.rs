//! The options that say what to sample and how, for every command that samples.

use anyhow::Result;
use clap::ValueEnum;
use fsprof_capture::live;
use fsprof_capture::live::Rate;
use fsprof_profile::Source;

use super::target;
use crate::pipeline;

#[derive(Clone, Copy, ValueEnum)]
enum SourceName {
    /// The best that works here
    Auto,
    /// Intel's memory sampling
    Pebs,
    /// AMD's instruction-based sampling
    Ibs,
    /// Arm's statistical profiling extension
    Spe,
    /// Timer interrupts, which need no PMU
    Timer,
}

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) target: target::Options,

    /// Where samples come from
    #[arg(long, value_name = "S", default_value = "auto", help_heading = "Sampling")]
    source: SourceName,

    /// The share of CPU time that profiling may take, from which the rate is derived
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = overhead, help_heading = "Sampling")]
    overhead: f64,

    /// Take this many samples a second on each CPU, whatever that costs
    #[arg(short = 'F', long, value_name = "HZ", help_heading = "Sampling")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=50_000))]
    frequency: Option<u32>,

    /// Set no watchpoints; verdicts then rest on samples alone, which are weaker
    #[arg(long, help_heading = "Sampling")]
    no_watch: bool,

    /// Judge aligned pairs of cache lines as one, for processors that prefetch the adjacent line
    #[arg(long, help_heading = "Sampling")]
    double_cl: bool,
}

impl Options {
    pub(crate) fn resolve(&self) -> Result<pipeline::Options> {
        live::check_descriptors()?;
        let target = self.target.resolve()?;
        let source = match self.source {
            SourceName::Auto => None,
            SourceName::Pebs => Some(Source::Pebs),
            SourceName::Ibs => Some(Source::Ibs),
            SourceName::Spe => Some(Source::Spe),
            SourceName::Timer => Some(Source::Timer),
        };
        let rate = Rate { overhead: self.overhead, fixed_hz: self.frequency };
        Ok(pipeline::Options {
            target,
            source,
            rate,
            watch: !self.no_watch,
            in_pairs: self.double_cl,
            allocations: false,
        })
    }
}

fn overhead(text: &str) -> Result<f64, &'static str> {
    let share = super::values::share(text).ok().filter(|&share| share > 0.0);
    share.ok_or("expected a percentage above 0 and at most 100, such as 1 or 0.5")
}
