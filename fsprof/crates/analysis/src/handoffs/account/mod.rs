//! Accounts for all the time of a run. A line with evidence of its own stands for the lines of its
//! pools that have none. What no line stands for is unjudged.

mod displaced;
mod other_lines;
mod watched;

use fsprof_common::sighting::Usage;
use fsprof_profile::number::{real, share};
use fsprof_profile::{Basis, Caches, Interval, Run, Unjudged, Verdict};
use rustc_hash::FxHashMap;

use super::concurrency::{self, Concurrency};
use super::evidence::LineEvidence;
use super::pools::{Pool, Pools};
use super::{ContendedLine, ObservedLine, loss};
use crate::tally::{Tally, User};

/// A thread, and the weight of its stalls.
type Stall = (u32, f64);

pub(crate) struct LossAccount<'a> {
    tally: &'a Tally,
    run: &'a Run,
    lines: &'a [ObservedLine<'a>],
    pub(crate) pools: Pools,
    pub(crate) proofs: Vec<LineEvidence<'a>>,
    /// For each line that changes hands.
    pub contended_lines: FxHashMap<usize, ContendedLine>,
    /// For each watched one: the part of its time that is lost.
    lost: FxHashMap<usize, WeightedMean>,
    pub unjudged: Unjudged,
}

/// A weighted mean, and how far off it may be.
#[derive(Clone, Copy, Default)]
struct WeightedMean {
    mean: Interval,
    /// Relative to the square of the mean.
    variance: f64,
}

impl WeightedMean {
    fn of(values: &[(Interval, f64)]) -> Self {
        let weight: f64 = values.iter().map(|it| it.1).sum();
        let mean: Interval = values.iter().map(|&(value, part)| value * share(part, weight)).sum();
        let squared =
            |it: &(Interval, f64)| (share(it.1, weight) * (it.0.estimate - mean.estimate)).powi(2);
        // A few values that agree prove less than many, so one more is supposed, at half the mean.
        let supposed = (0.5 / real(values.len() as u64 + 1)).powi(2);
        Self {
            mean,
            variance: supposed + share(values.iter().map(squared).sum(), mean.estimate.powi(2)),
        }
    }
}

impl<'a> LossAccount<'a> {
    pub(crate) fn new(tally: &'a Tally, run: &'a Run, lines: &'a [ObservedLine<'a>]) -> Self {
        let proofs = lines.iter().map(|line| super::evidence::of(line, tally, run)).collect();
        let (contended_lines, lost, unjudged) = Default::default();
        let pools = Pools::new(tally, lines);
        let mut account =
            Self { tally, run, lines, pools, proofs, contended_lines, lost, unjudged };
        account.defer_to_watched_lines();
        let displaced = account.displaced_stalls();
        for line in 0..lines.len() {
            let contended_line =
                account.assess(line, displaced.get(&line).map_or(&[], Vec::as_slice));
            account
                .contended_lines
                .extend(contended_line.map(|contended_line| (line, contended_line)));
        }
        if run.reports_transfers() {
            account.settle_stores();
        } else {
            account.settle_pools();
        }
        account
    }

    fn caches(&self) -> Caches {
        self.run.caches.unwrap_or(Caches::TYPICAL)
    }

    /// The size of so many lines, as a multiple of a core's own cache.
    fn crowding(&self, lines: f64) -> f64 {
        lines * f64::from(self.tally.line_size) / real(self.caches().private_bytes)
    }

    /// Only a line that was drawn at random is like the others.
    fn speaks_for(&self, pool: &Pool, line: usize) -> bool {
        let was_drawn = self.lines[line].watched.is_some_and(|it| it.was_drawn);
        self.proofs[line].is_watched() && (was_drawn || pool.spread < 1.0)
    }

    /// Watchpoints tell more than samples, so a watched line speaks for those that look like it.
    fn defer_to_watched_lines(&mut self) {
        let coincides = |line: usize| {
            concurrency::judge(&self.lines[line].count.overlap) == Concurrency::Simultaneous
        };
        for (id, pool) in self.pools.all.iter().enumerate() {
            let lines = || pool.uses.iter().map(|used| used.line);
            let watched: Vec<_> = lines().filter(|&it| self.speaks_for(pool, it)).collect();
            let one_coincides = watched.iter().any(|&line| coincides(line));
            for line in
                lines().filter(|&it| !watched.is_empty() && self.pools.of_line[it][0].0 == id)
            {
                self.proofs[line] = match self.proofs[line] {
                    LineEvidence::Harmless(verdict) => LineEvidence::Open(verdict),
                    LineEvidence::Coincidence if one_coincides => {
                        LineEvidence::Open(Verdict::TooFewSamples)
                    }
                    _ => continue,
                };
            }
        }
    }

    /// What a line's own evidence says of its own time.
    fn assess(&mut self, line: usize, stalls: &[Stall]) -> Option<ContendedLine> {
        let displaced: f64 = stalls.iter().map(|it| it.1).sum();
        let seen = &self.lines[line];
        let (weight, crowding) =
            (real(seen.count.classes.weight()), self.crowding(self.pools.reuse_distance(line)));
        let own = |basis, loss| ContendedLine {
            basis,
            weight,
            spread: 1.0,
            loss,
            crowding,
            has_owners: concurrency::has_one_owner_at_a_time(&seen.count.overlap),
            ..ContendedLine::default()
        };
        Some(match &self.proofs[line] {
            LineEvidence::Transfers => {
                own(Basis::Transfers, loss::transferred(&seen.count.classes))
            }
            LineEvidence::Coincidence => {
                // An emulator takes interrupts only between stretches of code, never at an access.
                let around = if self.run.emulated { self.weight_around(line) } else { 0.0 };
                let weight = weight.max(around);
                let loss = self.by_samples(&[line], crowding) * weight;
                ContendedLine { weight, ..own(Basis::ConcurrentSamples, loss) }
            }
            LineEvidence::Rounds(rounds) => {
                let (traces, lost) = self.by_rounds(line, rounds, stalls, crowding);
                // The writes on which stalls land take time of their own. So do the instructions
                // around an access, on which a sample can land late.
                let (estimate, around) = (weight + displaced, self.weight_around(line).max(weight));
                let (low, high) = (weight.midpoint(estimate), weight.midpoint(around) + displaced);
                let at_stake = Interval { estimate, low, high };
                let loss = lost.mean.join(at_stake, |part, weight| part * weight);
                let contended_line = ContendedLine {
                    traces,
                    displaced: displaced * lost.mean.estimate,
                    deviation: loss.estimate * lost.variance.sqrt(),
                    ..own(Basis::Watchpoints, loss)
                };
                self.lost.insert(line, lost);
                contended_line
            }
            _ => return None,
        })
    }

    /// The part of the time on `lines` that is lost, if their users run side by side.
    fn by_samples(&self, lines: &[usize], crowding: f64) -> Interval {
        let (mut conflicting, mut pairs, mut usage) = (0.0, 0.0, Usage::Read);
        for seen in lines.iter().map(|&line| &self.lines[line]) {
            let sightings: Vec<_> = (seen.accesses.iter())
                .map(|(key, it)| {
                    (
                        User::new(key.thread.0, key.cpu),
                        it.amounts.sightings.into(),
                        key.usage.writes(),
                    )
                })
                .collect();
            let count: f64 = sightings.iter().map(|it| real(it.1)).sum();
            conflicting += loss::conflicting(&sightings) * count * (count - 1.0);
            pairs += count * (count - 1.0);
            usage = seen.accesses.iter().map(|(key, _)| key.usage).fold(usage, Usage::max);
        }
        loss::sampled(share(conflicting, pairs), usage, &self.caches(), crowding)
    }
}
