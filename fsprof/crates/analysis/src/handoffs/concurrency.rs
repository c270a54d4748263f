//! Whether threads use something at the same time, or take turns.
//!
//! Steady contenders are sampled independently, so their conflicting pairs grow in proportion to
//! the span of time in which pairs are counted. Threads that take turns have too few in short spans.

use fsprof_profile::number::ratio;

use crate::tally::{Overlap, SCALES};

/// By scale: in how many separate spans pairs must be seen. The longest scale only predicts.
const ENOUGH_SPANS: [u32; 3] = [4, 4, 6];
/// By scale: the least share of the predicted pairs. Turns fill long spans more easily.
const ENOUGH_SHARE: [f64; 3] = [0.5, 0.6, 0.8];
const STANDARD_DEVIATIONS: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Concurrency {
    Simultaneous,
    InTurns,
    Unknown,
}

pub(crate) fn judge(overlap: &Overlap) -> Concurrency {
    let density = |scale: usize| {
        f64::from(overlap.pairs[scale]) / fsprof_profile::number::real(SCALES[scale])
    };
    for scale in 0..ENOUGH_SPANS.len() {
        let densest = (scale + 1..SCALES.len()).map(density).fold(0.0, f64::max);
        let predicted = densest * fsprof_profile::number::real(SCALES[scale]);
        let observed = f64::from(overlap.pairs[scale]);
        if observed >= predicted * ENOUGH_SHARE[scale] {
            if overlap.spans[scale] >= ENOUGH_SPANS[scale] {
                return Concurrency::Simultaneous;
            }
        } else if observed < predicted - STANDARD_DEVIATIONS * predicted.sqrt() {
            return Concurrency::InTurns;
        }
    }
    Concurrency::Unknown
}

/// Whether each byte has one user at a time, whoever else uses it over the run. That is what a task
/// looks like when its runtime moves it between threads.
pub(crate) fn has_one_owner_at_a_time(overlap: &Overlap) -> bool {
    const LEAST_PREDICTED: f64 = 16.0;
    const STRAY_SHARE: f64 = 0.05;
    // Threads that use the same bytes clash with each other as often as each does with itself.
    let own_rate = ratio(overlap.with_itself.clashes.into(), overlap.with_itself.pairs.into());
    let predicted = own_rate * f64::from(overlap.with_another.pairs);
    predicted >= LEAST_PREDICTED
        && f64::from(overlap.with_another.clashes) <= predicted * STRAY_SHARE
}
