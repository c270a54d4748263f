//! What all the windows so far add up to.

use std::collections::BTreeMap;
use std::time::Duration;

use fsprof_profile::{DropReason, Run};
use fsprof_report::{Report, Status};

use super::labels::{self, CostShares, MetricLabels};
use super::series::Series;

#[derive(Debug)]
pub(crate) struct History {
    pub(crate) series: Series,
    /// The same costs by verdict alone. A sum of `series` would fall whenever one of them goes.
    pub(crate) nameless: Series,
    /// How the latest window was taken.
    pub(crate) run: Run,
    pub(crate) windows: BTreeMap<&'static str, u64>,
    pub(crate) samples: u64,
    pub(crate) resolved: u64,
    pub(crate) recipe_failures: u64,
    pub(crate) cpu_seconds: f64,
    pub(crate) losses: BTreeMap<DropReason, u64>,
}

impl History {
    /// Every counter starts at zero, so that Prometheus sees its first increase.
    pub(crate) fn new(run: Run, max_series: usize, series_lifetime: Duration) -> Self {
        let statuses = [Status::Contended, Status::Clean, Status::Inconclusive];
        Self {
            series: Series::new(max_series, series_lifetime),
            nameless: Series::new(usize::MAX, series_lifetime),
            run,
            windows: statuses.map(|status| (status_name(status), 0)).into(),
            samples: 0,
            resolved: 0,
            recipe_failures: 0,
            cpu_seconds: 0.0,
            losses: DropReason::ALL.map(|loss| (loss, 0)).into(),
        }
    }

    pub(crate) fn add(&mut self, report: &Report) {
        let (run, totals) = (&report.profile.run, &report.profile.totals);
        self.run = run.clone();
        let cpu_seconds = report.profile.cpu_seconds().unwrap_or(0.0);
        let length = Duration::try_from_secs_f64(run.duration_s).unwrap_or_default();
        self.charge(labels::charges(report), length, cpu_seconds);
        *self.windows.entry(status_name(report.status)).or_default() += 1;
        self.samples += totals.samples;
        self.resolved += totals.resolved;
        self.recipe_failures += totals.recipe_failures;
        self.cpu_seconds += cpu_seconds;
        for (&loss, count) in &totals.losses {
            *self.losses.entry(loss).or_default() += count;
        }
    }

    pub(crate) fn charge(
        &mut self,
        charges: BTreeMap<MetricLabels, CostShares>,
        length: Duration,
        cpu_seconds: f64,
    ) {
        self.nameless.add(labels::without_names(&charges), length, cpu_seconds);
        self.series.add(charges, length, cpu_seconds);
    }

    /// A hardware source weighs its samples by load latency instead.
    pub(crate) fn knows_cpu_time(&self) -> bool {
        !self.run.source.is_hardware()
    }
}

fn status_name(status: Status) -> &'static str {
    match status {
        Status::Contended => "contended",
        Status::Clean => "clean",
        Status::Inconclusive => "inconclusive",
    }
}
