//! The options that say what to sample and how, for every command that samples.

use std::time::Duration;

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
pub struct Options {
    #[command(flatten)]
    pub target: target::Options,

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
    pub fn resolve(&self) -> Result<pipeline::Options> {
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
        })
    }
}

fn overhead(text: &str) -> Result<f64, &'static str> {
    let share = super::output::share(text).ok().filter(|&share| share > 0.0);
    share.ok_or("expected a percentage above 0 and at most 100, such as 1 or 0.5")
}

/// Seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let time = delay(text).ok().filter(|it| !it.is_zero());
    time.ok_or("expected a time above zero, such as 10, 2.5, 90s or 5m")
}

/// The same, but it may be zero.
pub fn delay(text: &str) -> Result<Duration, &'static str> {
    const A_CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.filter(|it| *it <= A_CENTURY).ok_or("expected a time, such as 10, 2.5, 90s or 5m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_seconds_unless_they_have_a_unit() {
        let milliseconds = |text| duration(text).map(|it| it.as_millis());
        assert_eq!(
            ["10", "2.5", "90s", "5m", "1.5s", "200ms"].map(milliseconds),
            [10_000, 2500, 90_000, 300_000, 1500, 200].map(Ok)
        );
        for bad in ["0", "0s", "-1", "abc", "", "nan", "inf", "1e30"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }
}
