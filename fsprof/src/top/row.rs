//! A finding as a row of the list.

use std::collections::BTreeSet;

use fsprof_profile::{Address, Profile, Verdict};
use fsprof_report::render::terminal::safe;
use fsprof_report::render::words::{percent, processes, subject};
use fsprof_report::{Finding, Report};

pub(crate) const TREND_WIDTH: usize = 16;

pub(crate) struct FindingRow {
    /// Into the report's findings.
    pub(crate) index: usize,
    /// They tell which finding of the next profile is this one.
    pub(crate) lines: Vec<Address>,
    pub(crate) verdict: Verdict,
    pub(crate) cost: String,
    pub(crate) saving: String,
    pub(crate) trend: String,
    pub(crate) data: String,
    pub(crate) processes: String,
    /// All its names, in lower case.
    searchable: String,
}

impl FindingRow {
    pub(crate) fn all(report: &Report) -> Vec<Self> {
        let findings = report.findings.iter().enumerate();
        findings.map(|(index, finding)| Self::new(report.profile, finding, index)).collect()
    }

    fn new(profile: &Profile, finding: &Finding, index: usize) -> Self {
        let share = |share: Option<f64>| share.map_or("·".into(), percent);
        let processes = processes(profile, &finding.lines);
        let names = finding.accesses().flat_map(|access| {
            let (name, thread) = (&access.name, &profile.threads[access.thread]);
            let variable = name.variable.as_ref().map(|variable| &variable.name);
            let container = thread.container.iter().flat_map(|it| [&it.name, &it.pod]);
            let names = [&name.type_name, &name.field, &thread.name].into_iter().chain(container);
            names
                .flatten()
                .chain(variable)
                .map(String::as_str)
                .chain(profile.code(access.site).function)
        });
        let names: BTreeSet<_> = names.chain([finding.verdict.label(), &processes]).collect();
        Self {
            index,
            lines: finding.lines.iter().map(|line| line.address).collect(),
            verdict: finding.verdict,
            cost: share(finding.cost),
            saving: share(finding.saving.map(|saving| saving.estimate)),
            trend: trend(&finding.cost_over_time(profile)),
            data: safe(&subject(&finding.subject)).into(),
            searchable: Vec::from_iter(names).join(" ").to_lowercase(),
            processes: safe(&processes).into(),
        }
    }

    /// Whether each word of `filter` is part of some name.
    pub(crate) fn matches(&self, filter: &str) -> bool {
        filter.to_lowercase().split_whitespace().all(|word| self.searchable.contains(word))
    }
}

/// The latest steps, each as a bar in proportion to the highest of the run.
fn trend(costs: &[f64]) -> String {
    let peak = costs.iter().copied().fold(0.0, f64::max);
    let bar = |&cost: &f64| {
        let reached =
            "▁▂▃▄▅▆▇█".chars().zip(0..).filter(|&(_, it)| cost * 8.0 > peak * f64::from(it));
        reached.last().map_or(' ', |(bar, _)| bar)
    };
    costs[costs.len().saturating_sub(TREND_WIDTH)..].iter().map(bar).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trend_shows_the_latest_steps() {
        assert_eq!(trend(&[0.0, 0.01, 0.2, 0.4]), " ▁▄█");
        assert_eq!(trend(&[[0.5; 16], [0.0; 16]].concat()), " ".repeat(TREND_WIDTH));
    }
}
