//! `--fail-on` and `--fail-on-cost`: the exit status that a report earns.

use fsprof_report::{Doubt, FindingTotal, LEAST_UNJUDGED, Report, Status};

use super::values::share;

const EXIT_OVER_LIMIT: u8 = 3;
const EXIT_INCONCLUSIVE: u8 = 4;
const ROOM_AT_ZERO: f64 = 0.05;

#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Gate {
    /// Exit 3 if fixing false sharing would save at least this share; exit 4 if time that
    /// could not be judged may hide that much
    #[arg(long, value_name = "PERCENT", value_parser = share, allow_negative_numbers = true)]
    fail_on: Option<f64>,

    /// Exit 3 if contention of any kind costs at least this share; exit 4 likewise
    #[arg(long, value_name = "PERCENT", value_parser = share, allow_negative_numbers = true)]
    fail_on_cost: Option<f64>,
}

impl Gate {
    /// `None` if the report passes. Otherwise says why it does not.
    pub(crate) fn failure(self, report: &Report) -> Option<u8> {
        let limits = [
            (self.fail_on, "--fail-on", "fixing false sharing would save", report.saving),
            (self.fail_on_cost, "--fail-on-cost", "contention costs", report.cost),
        ];
        let failures = limits
            .into_iter()
            .filter_map(|(limit, flag, claim, stake)| check(report, limit?, flag, claim, stake));
        let (status, message) = failures.min_by_key(|&(status, _)| status)?;
        log::error!("{message}");
        Some(status)
    }
}

fn check(
    report: &Report,
    limit: f64,
    flag: &str,
    claim: &str,
    FindingTotal { found, unjudged }: FindingTotal,
) -> Option<(u8, String)> {
    // One finding does not show that there is no other.
    let is_blind = |doubt: &Doubt| matches!(doubt, Doubt::TooFewSamples(_) | Doubt::NeverParallel);
    // No run could pass a limit of 0, so that one asks only whether anything was found.
    let room = if limit > 0.0 { limit - found.unwrap_or(0.0) } else { ROOM_AT_ZERO };
    if let Some(found) = found.filter(|&found| found >= limit) {
        let (found, limit) = (found * 100.0, limit * 100.0);
        Some((EXIT_OVER_LIMIT, format!("{claim} about {found:.1}%, and {flag} is {limit:.1}%")))
    } else if report.status == Status::Inconclusive || report.doubts.iter().any(is_blind) {
        let reasons: Vec<_> = report.doubts.iter().map(ToString::to_string).collect();
        let message = format!("an inconclusive run does not pass {flag}. {}", reasons.join(" "));
        Some((EXIT_INCONCLUSIVE, message))
    } else if unjudged >= room.max(LEAST_UNJUDGED) {
        let message = format!(
            "{:.1}% of the run could not be judged, which may hide more than {flag} allows. \
             Profile for longer, or leave the kernel out with --user-only",
            unjudged * 100.0
        );
        Some((EXIT_INCONCLUSIVE, message))
    } else {
        None
    }
}
