//! Shares the cost of each finding among label sets.
//!
//! A label holds nothing that changes from run to run, such as an address, a pid or an index.

use std::collections::BTreeMap;

use fsprof_profile::number::ratio;
use fsprof_profile::{Access, Container, Profile, Verdict, without_indexes};
use fsprof_report::Report;
use fsprof_report::render::terminal::safe;

const MAX_LABEL_BYTES: usize = 200;

/// What is unknown is empty, which to Prometheus is the same as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct MetricLabels {
    pub(crate) verdict: &'static str,
    pub(crate) type_name: String,
    pub(crate) field: String,
    pub(crate) symbol: String,
    pub(crate) program: String,
    pub(crate) container: String,
    pub(crate) pod: String,
    pub(crate) namespace: String,
}

impl MetricLabels {
    pub(crate) const NAMES: [&str; 8] =
        ["verdict", "type", "field", "symbol", "program", "container", "pod", "namespace"];

    fn new(profile: &Profile, verdict: Verdict, access: &Access) -> Self {
        let (thread, name) = (&profile.threads[access.thread], &access.name);
        let container = thread.container.as_ref();
        Self {
            verdict: verdict_name(verdict),
            type_name: value(name.type_name.as_deref()),
            field: value(name.field.as_deref().map(without_indexes).as_deref()),
            symbol: value(name.variable.as_ref().map(|variable| variable.name.as_str())),
            program: value(thread.program.as_deref()),
            container: value(container.map(Container::label)),
            pod: value(container.and_then(|container| container.pod.as_deref())),
            namespace: value(container.and_then(|container| container.namespace.as_deref())),
        }
    }

    /// In the order of [`Self::NAMES`].
    pub(crate) fn values(&self) -> [&str; 8] {
        let Self { verdict, type_name, field, symbol, program, container, pod, namespace } = self;
        [verdict, type_name, field, symbol, program, container, pod, namespace]
    }

    /// The label set that stands in for this one when there is no room for it.
    pub(crate) fn lumped(&self) -> Self {
        Self { verdict: self.verdict, program: "(other)".into(), ..Self::default() }
    }
}

/// Shares of one window's sampled time or latency.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CostShares {
    pub(crate) cost: f64,
    pub(crate) saving: f64,
}

/// Each access takes the part of its finding that its samples weigh.
pub(crate) fn charges(report: &Report) -> BTreeMap<MetricLabels, CostShares> {
    let mut charges = BTreeMap::<MetricLabels, CostShares>::new();
    for finding in &report.findings {
        // A finding that only watchpoints have seen has no weight of its own.
        let is_weighed = finding.accesses().any(|access| access.weight > 0);
        let weight = |access: &Access| if is_weighed { access.weight } else { 1 };
        let whole = finding.accesses().map(weight).sum();
        for access in finding.accesses() {
            let part = ratio(weight(access), whole);
            let labels = MetricLabels::new(report.profile, finding.verdict, access);
            let charge = charges.entry(labels).or_default();
            charge.cost += part * finding.cost.unwrap_or_default();
            charge.saving += part * finding.saving.map_or(0.0, |saving| saving.estimate);
        }
    }
    charges
}

/// Adds the charges up by verdict.
pub(crate) fn without_names(
    charges: &BTreeMap<MetricLabels, CostShares>,
) -> BTreeMap<MetricLabels, CostShares> {
    let mut sums = BTreeMap::<MetricLabels, CostShares>::new();
    for (labels, charge) in charges {
        let sum =
            sums.entry(MetricLabels { program: "(hidden)".into(), ..labels.lumped() }).or_default();
        sum.cost += charge.cost;
        sum.saving += charge.saving;
    }
    sums
}

fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::FalseSharing => "false-sharing",
        Verdict::TrueSharing => "true-sharing",
        Verdict::Mixed => "mixed",
        _ => "unclear",
    }
}

fn value(name: Option<&str>) -> String {
    let name = safe(name.unwrap_or_default());
    let kept = &name[..name.floor_char_boundary(MAX_LABEL_BYTES)];
    if kept.len() < name.len() { format!("{kept}…") } else { name.into_owned() }
}

#[cfg(test)]
mod tests {
    use fsprof_profile::{DataName, Interval, Line, Problem, Site, Thread, Totals};
    use fsprof_report::Filter;

    use super::*;

    #[test]
    fn values_are_short_and_inert() {
        assert_eq!(value(Some("a\x1b\r")), r"a\u{1b}\r");
        assert_eq!(value(Some(&"計".repeat(100))), format!("{}…", "計".repeat(66)));
    }

    #[test]
    fn a_finding_is_shared_by_weight_among_fields_and_containers() {
        let thread = |name: &str| Thread {
            container: Some(Container { name: Some(name.into()), ..Container::default() }),
            ..Thread::default()
        };
        let access = |thread, field: &str, weight| Access {
            thread,
            weight,
            name: DataName { field: Some(field.into()), ..DataName::default() },
            ..Access::default()
        };
        let accesses = vec![access(0, "v[0]", 1), access(0, "v[1]", 2), access(1, "n", 1)];
        let profile = Profile {
            totals: Totals { weight: 8, ..Totals::default() },
            threads: vec![thread("web"), thread("db")],
            sites: vec![Site::default()],
            lines: vec![Line { verdict: Verdict::Mixed, weight: 4, accesses, ..Line::default() }],
            problems: vec![Problem {
                lines: vec![0],
                verdict: Verdict::Mixed,
                cost: Some(Interval::exactly(0.5)),
                ..Problem::default()
            }],
            ..Profile::default()
        };
        let charges = charges(&Report::new(&profile, &Filter::default()));
        let rows: Vec<_> = (charges.iter())
            .map(|(labels, charge)| (labels.values().join(","), charge.cost))
            .collect();
        assert_eq!(rows, [("mixed,,n,,,db,,".into(), 0.125), ("mixed,,v[],,,web,,".into(), 0.375)]);
    }
}
