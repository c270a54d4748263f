//! Keeps the running cost of each label set, within a cap, and forgets those that have gone.

use std::collections::BTreeMap;
use std::time::Duration;

use super::labels::{CostShares, MetricLabels};

/// A newcomer takes a place only from a series this many times cheaper, so that noise at the
/// edge of the cap does not mint new series in every window.
const DISPLACEMENT_FACTOR: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct SeriesTotals {
    /// Of the latest window.
    pub(crate) cost: f64,
    pub(crate) cpu_seconds: f64,
    pub(crate) recoverable_cpu_seconds: f64,
    unseen_for: Duration,
}

#[derive(Debug)]
pub(crate) struct Series {
    capacity: usize,
    lifetime: Duration,
    named: BTreeMap<MetricLabels, SeriesTotals>,
    /// What found no room, under one label set for each verdict.
    others: BTreeMap<MetricLabels, SeriesTotals>,
}

impl Series {
    pub(crate) fn new(capacity: usize, lifetime: Duration) -> Self {
        Self { capacity, lifetime, named: BTreeMap::new(), others: BTreeMap::new() }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&MetricLabels, &SeriesTotals)> {
        self.named.iter().chain(&self.others)
    }

    /// Adds a window that lasted `length`, and in which `cpu_seconds` were sampled.
    pub(crate) fn add(
        &mut self,
        charges: BTreeMap<MetricLabels, CostShares>,
        length: Duration,
        cpu_seconds: f64,
    ) {
        for account in self.named.values_mut().chain(self.others.values_mut()) {
            account.cost = 0.0;
            account.unseen_for += length;
        }
        self.admit(&charges);
        for (labels, charge) in charges {
            let account = match self.named.get_mut(&labels) {
                Some(account) => account,
                None => self.others.entry(labels.lumped()).or_default(),
            };
            account.cost += charge.cost;
            account.cpu_seconds += charge.cost * cpu_seconds;
            account.recoverable_cpu_seconds += charge.saving * cpu_seconds;
            account.unseen_for = Duration::ZERO;
        }
        for accounts in [&mut self.named, &mut self.others] {
            accounts.retain(|_, account| account.unseen_for <= self.lifetime);
        }
    }

    /// Leaves in `named` the members and newcomers with the best claims: the costliest now, and
    /// after them the most lately seen.
    fn admit(&mut self, charges: &BTreeMap<MetricLabels, CostShares>) {
        let members = self.named.iter().map(|(labels, account)| {
            let cost = charges.get(labels).map_or(0.0, |charge| charge.cost);
            (cost * DISPLACEMENT_FACTOR, labels, *account)
        });
        let newcomers = (charges.iter().filter(|(labels, _)| !self.named.contains_key(labels)))
            .map(|(labels, charge)| (charge.cost, labels, SeriesTotals::default()));
        let mut claims: Vec<_> = members.chain(newcomers).collect();
        claims.sort_by(|(a_claim, _, a), (b_claim, _, b)| {
            b_claim.total_cmp(a_claim).then(a.unseen_for.cmp(&b.unseen_for))
        });
        claims.truncate(self.capacity);
        self.named =
            claims.into_iter().map(|(_, labels, account)| (labels.clone(), account)).collect();
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn add(series: &mut Series, costs: impl IntoIterator<Item = (impl Into<String>, f64)>) {
        let charges = costs.into_iter().map(|(name, cost)| {
            let labels = MetricLabels { program: name.into(), ..MetricLabels::default() };
            (labels, CostShares { cost, saving: cost / 2.0 })
        });
        series.add(charges.collect(), MINUTE, 8.0);
    }

    fn seconds(series: &Series) -> Vec<(&str, f64)> {
        series.iter().map(|(labels, one)| (labels.program.as_str(), one.cpu_seconds)).collect()
    }

    #[test]
    fn a_series_adds_up_and_then_expires() {
        let mut series = Series::new(10, 2 * MINUTE);
        add(&mut series, [("a", 0.5), ("b", 0.25)]);
        add(&mut series, [("b", 0.25)]);
        add(&mut series, [("b", 0.25)]);
        assert_eq!(seconds(&series), [("a", 4.0), ("b", 6.0)]);
        let (_, absent) = series.iter().next().unwrap();
        assert_eq!((absent.cost, absent.recoverable_cpu_seconds), (0.0, 2.0));
        add(&mut series, [("b", 0.25)]);
        assert_eq!(seconds(&series), [("b", 8.0)]);
    }

    #[test]
    fn only_a_much_costlier_newcomer_takes_a_place() {
        let mut series = Series::new(1, 10 * MINUTE);
        add(&mut series, [("old", 0.125)]);
        add(&mut series, [("old", 0.125), ("new", 0.1875)]);
        assert_eq!(seconds(&series), [("old", 2.0), ("(other)", 1.5)]);
        add(&mut series, [("old", 0.125), ("new", 0.5)]);
        assert_eq!(seconds(&series), [("new", 4.0), ("(other)", 2.5)]);
    }

    proptest! {
        #[test]
        fn the_cap_holds_and_no_cost_is_lost(
            capacity in 1..6_usize,
            windows in vec(btree_map("[a-j]", 0.0..0.1, 0..10), 1..20),
        ) {
            let mut series = Series::new(capacity, 3 * MINUTE);
            for window in windows {
                let charged: f64 = window.values().sum();
                add(&mut series, window);
                let shown: f64 = series.iter().map(|(_, account)| account.cost).sum();
                prop_assert!(series.iter().count() <= capacity + 1);
                prop_assert!((shown - charged).abs() < 1e-9, "{shown} of {charged}");
            }
        }
    }
}
