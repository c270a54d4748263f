//! The page that Prometheus scrapes. Dashboards rely on every name here.

use anyhow::Result;
use fsprof_profile::number::real;
use procfs::process::Process;
use procfs::{ProcResult, WithCurrentSystemInfo};
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::history::History;
use super::labels::MetricLabels;
use super::readers::Clearance;
use super::series::SeriesTotals;

pub(crate) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn page(history: &History, clearance: Clearance, is_sampling: bool) -> Result<String> {
    let mut page = MetricsPage::default();
    add_contention(&mut page, history, clearance);
    add_samples(&mut page, history);
    add_state(&mut page, history, is_sampling);
    // With no descriptor to spare, the rest is still worth having.
    if let Ok(usage) = OwnUsage::read() {
        usage.add_to(&mut page);
    }
    Ok(TextEncoder::new().encode_to_string(&page.0)?)
}

fn add_contention(page: &mut MetricsPage, history: &History, clearance: Clearance) {
    let series = if clearance >= Clearance::Names { &history.series } else { &history.nameless };
    let rows = |value: fn(&SeriesTotals) -> f64| {
        series.iter().map(move |(labels, account)| (labels.values(), value(account)))
    };
    page.family(
        "fsprof_contention_cost_ratio",
        "Share of the latest window's CPU time (timer) or load latency (hardware).",
        MetricLabels::NAMES,
        rows(|account| account.cost),
    );
    if !history.knows_cpu_time() {
        return;
    }
    page.family(
        "fsprof_contention_cpu_seconds_total",
        "CPU time lost to contended cache lines.",
        MetricLabels::NAMES,
        rows(|account| account.cpu_seconds),
    );
    page.family(
        "fsprof_contention_recoverable_cpu_seconds_total",
        "Estimate of the CPU time that fixing false sharing would have saved.",
        MetricLabels::NAMES,
        rows(|account| account.recoverable_cpu_seconds),
    );
    page.single("fsprof_sampled_cpu_seconds_total", "CPU time profiled.", history.cpu_seconds);
}

fn add_samples(page: &mut MetricsPage, history: &History) {
    page.single("fsprof_samples_total", "Samples taken.", real(history.samples));
    page.single("fsprof_resolved_total", "Samples that got an address.", real(history.resolved));
    page.family(
        "fsprof_dropped_total",
        "Samples and records that could not be counted.",
        ["reason"],
        history.losses.iter().map(|(loss, &count)| ([loss.name()], real(count))),
    );
    page.single(
        "fsprof_recipe_failures_total",
        "Recipes that could not be installed.",
        real(history.recipe_failures),
    );
    page.family(
        "fsprof_windows_total",
        "Windows finished.",
        ["status"],
        history.windows.iter().map(|(&status, &count)| ([status], real(count))),
    );
}

fn add_state(page: &mut MetricsPage, history: &History, is_sampling: bool) {
    let identity = [env!("CARGO_PKG_VERSION"), history.run.source.name()];
    page.family("fsprof_info", "Always 1.", ["version", "source"], [(identity, 1.0)]);
    page.single("fsprof_sampling", "1 while /healthz succeeds, else 0.", is_sampling.into());
    page.single("fsprof_cpus", "CPUs profiled.", real(history.run.cpus.len() as u64));
}

/// What fsprof itself takes, under the names that every Prometheus client gives it.
struct OwnUsage {
    cpu_seconds: f64,
    resident_bytes: u64,
    descriptors: usize,
}

impl OwnUsage {
    fn read() -> ProcResult<Self> {
        let process = Process::myself()?;
        let stat = process.stat()?;
        Ok(Self {
            cpu_seconds: real(stat.utime + stat.stime) / real(procfs::ticks_per_second()),
            resident_bytes: stat.rss_bytes().get(),
            descriptors: process.fd_count()?,
        })
    }

    fn add_to(&self, page: &mut MetricsPage) {
        let Self { cpu_seconds, resident_bytes, descriptors } = *self;
        page.single("process_cpu_seconds_total", "CPU time of fsprof itself.", cpu_seconds);
        page.single("process_resident_memory_bytes", "Resident memory.", real(resident_bytes));
        page.single("process_open_fds", "Open file descriptors.", real(descriptors as u64));
    }
}

// Not the crate's `CounterVec`, which takes ("a", "") and ("", "a") for the same label set.
#[derive(Default)]
struct MetricsPage(Vec<MetricFamily>);

impl MetricsPage {
    fn single(&mut self, name: &str, help: &str, value: f64) {
        self.family(name, help, [], [([], value)]);
    }

    /// A counter if its name ends in `_total`, and else a gauge.
    fn family<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        let metrics = rows.into_iter().map(|(values, value)| metric(&labels, &values, value));
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics.collect());
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }
}

/// The encoder reads the counter or the gauge, as the family says.
fn metric(names: &[&str], values: &[&str], value: f64) -> Metric {
    let known = names.iter().zip(values).filter(|(_, value)| !value.is_empty());
    let labels = known.map(|(&name, &value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    });
    let mut metric = Metric::from_label(labels.collect());
    let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    metric.set_counter(counter);
    metric.set_gauge(gauge);
    metric
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fsprof_profile::{Run, Source};

    use super::*;
    use crate::serve::labels::CostShares;

    fn page_of(source: Source, labels: impl IntoIterator<Item = MetricLabels>) -> String {
        page_for(Clearance::Names, source, labels)
    }

    fn page_for(
        clearance: Clearance,
        source: Source,
        labels: impl IntoIterator<Item = MetricLabels>,
    ) -> String {
        let mut history = History::new(Run { source, ..Run::default() }, 10, Duration::MAX);
        let charges = labels.into_iter().map(|it| (it, CostShares { cost: 0.5, saving: 0.25 }));
        history.charge(charges.collect(), Duration::ZERO, 4.0);
        let page = page(&history, clearance, true).unwrap();
        let is_steady = |line: &&str| !line.contains("process_") && !line.contains("version=");
        page.lines().filter(is_steady).collect::<Vec<_>>().join("\n")
    }

    #[test]
    fn names_are_pinned_and_labels_escaped() {
        let type_name = "Text<\"a\\b\">\n} 1".into();
        let labels = MetricLabels { verdict: "mixed", type_name, ..MetricLabels::default() };
        insta::assert_snapshot!(page_of(Source::Timer, [labels]));
    }

    #[test]
    fn label_sets_that_differ_only_in_place_stay_apart() {
        let by_type = MetricLabels { type_name: "conn".into(), ..MetricLabels::default() };
        let by_symbol = MetricLabels { symbol: "conn".into(), ..MetricLabels::default() };
        let page = page_of(Source::Timer, [by_type, by_symbol]);
        assert_eq!(page.matches("fsprof_contention_cost_ratio{").count(), 2, "{page}");
    }

    #[test]
    fn without_clearance_there_are_only_sums() {
        let secret = |suffix: &str| {
            let name = || format!("secret{suffix}");
            MetricLabels {
                verdict: "mixed",
                type_name: name(),
                field: name(),
                symbol: name(),
                program: name(),
                container: name(),
                pod: name(),
                namespace: name(),
            }
        };
        let page = page_for(Clearance::Totals, Source::Timer, [secret("a"), secret("b")]);
        let sum = r#"contention_cpu_seconds_total{verdict="mixed",program="(hidden)"} 4"#;
        assert!(page.contains(sum) && !page.contains("secret"), "{page}");
    }

    #[test]
    fn hardware_claims_no_cpu_time() {
        let page = page_of(Source::Pebs, [MetricLabels::default()]);
        assert!(page.contains("cost_ratio 0.5") && !page.contains("cpu_seconds"), "{page}");
    }
}
