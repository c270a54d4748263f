//! Estimates what a fix would recover, which is not what was measured.
//!
//! Accesses take time without contention too, so a fix recovers only part of the cost. Stores stall
//! later instructions, so it can also recover more. And a thread loses its line only as often as
//! others take it, however much time it spends there. `cargo xtask bench accuracy` holds the
//! estimates against measured speed-ups.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Finding;
use crate::number::{ratio, real};
use crate::profile::{Line, Profile};

/// The part of the time at contended accesses that is spent waiting for the line.
const WAITING: f64 = 0.9;
/// In its place for a sweep, which would miss the cache without contention too.
const WAITING_IN_A_SWEEP: f64 = 0.5;
/// In its place for a displaced stall, which lands on writes that take time of their own.
const WAITING_ELSEWHERE: f64 = 0.8;
/// How much more a transfer can seem to cost one side than the other.
const IMBALANCE: f64 = 3.0;
/// How far the range reaches below and above the estimate, relative to it.
const REACH: (f64, f64) = (0.6, 1.0);
/// It reaches at least this part of the time that is put down to false sharing, since a few transfers
/// can cost more than [`IMBALANCE`] allows.
const LEAST_HIGH: f64 = 0.3;
/// A wider range would tell nothing. The range is the likely one, not a bound.
const FURTHEST_REACH: f64 = 0.2;

/// In the unit of the cost: a fraction of CPU time, or of load latency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Saving {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

impl Saving {
    fn around(estimate: f64) -> Self {
        let reach = |relative: f64| (estimate * relative).min(FURTHEST_REACH);
        Self {
            estimate,
            low: estimate - reach(REACH.0),
            high: (estimate + reach(REACH.1)).min(1.0),
        }
    }
}

pub fn estimate(profile: &Profile, finding: &Finding) -> Option<Saving> {
    let has_false_sharing = finding.lines.iter().any(|line| line.false_part() > 0.0);
    let held: u64 = finding.lines.iter().map(|line| line.rank().weight).sum();
    if !has_false_sharing || (held == 0 && profile.run.source.is_hardware()) {
        return None;
    }
    let share = |part: &dyn Fn(&Line) -> f64| {
        let falsely_shared = finding.lines.iter().map(|line| part(line) * line.false_part());
        finding.impact * falsely_shared.sum::<f64>() / real(held.max(1))
    };
    let estimate = match finding.sweep {
        // Its lines have a sample or two each, which says nothing of who waits for whom.
        Some(_) => finding.impact * WAITING_IN_A_SWEEP,
        None => share(&|line| waiting(line) * explained(line)),
    };
    let saving = Saving::around(estimate);
    let least_high = share(&|line| real(line.rank().weight)) * LEAST_HIGH;
    // A displaced stall is all the time that may be the line's doing, so no more can come of it.
    let direct = finding.cost.unwrap_or(0.0);
    let ceiling = finding.impact + direct * (WAITING * (1.0 + REACH.1) - 1.0);
    Some(Saving { high: saving.high.max(least_high).min(ceiling), ..saving })
}

/// The weight that would go if the line were not contended.
fn waiting(line: &Line) -> f64 {
    real(line.weight) * WAITING + real(line.displaced_weight) * WAITING_ELSEWHERE
}

/// The part of a line's time that transfers can explain.
///
/// A thread that takes the line with a load or an atomic waits for it. So if all do, the time of
/// the others tells how often the busiest can have lost it. A plain store waits unseen.
fn explained(line: &Line) -> f64 {
    let mut threads = BTreeMap::<usize, (u64, bool)>::new();
    for access in &line.accesses {
        let (weight, waits_unseen) = threads.entry(access.thread).or_default();
        *weight += access.weight;
        *waits_unseen |= access.is_write() && !access.atomic;
    }
    let mut threads: Vec<_> = threads.into_values().collect();
    threads.sort_unstable();
    match threads.split_last() {
        Some((&(busiest, _), others)) if others.iter().all(|&(_, waits_unseen)| !waits_unseen) => {
            let theirs = real(others.iter().map(|&(weight, _)| weight).sum::<u64>());
            // One more sample's worth, since the others may have been missed by chance.
            let limit = IMBALANCE * (theirs + ratio(line.weight, line.samples));
            let hits_own_copy = (real(busiest) - limit).max(0.0);
            1.0 - (hits_own_copy / real(line.rank().weight.max(1))).min(1.0)
        }
        _ => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::Access;

    #[test]
    fn a_hot_atomic_loses_no_more_than_its_neighbour_can_take() {
        let access = |thread, weight, atomic| Access {
            thread,
            weight,
            atomic,
            writes: 1,
            ..Access::default()
        };
        for (weight, atomic, expected) in [(500, true, 1.0), (9, true, 0.039), (9, false, 1.0)] {
            let accesses = vec![access(0, 1000 - weight, true), access(1, weight, atomic)];
            let line = Line { weight: 1000, samples: 1000, accesses, ..Line::default() };
            assert!((explained(&line) - expected).abs() < 1e-9, "{line:?}");
        }
    }

    proptest! {
        #[test]
        fn a_range_holds_its_estimate_within_forty_points(estimate in 0.0..=1.0) {
            let Saving { low, high, .. } = Saving::around(estimate);
            prop_assert!(0.0 <= low && low <= estimate && estimate <= high && high <= 1.0);
            prop_assert!(high - low <= 0.4 + 1e-9);
        }
    }
}
