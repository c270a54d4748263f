//! The time that each pool spends on lines without evidence of their own.

use fsprof_profile::number::{CONFIDENCE, ratio, real, share};
use fsprof_profile::{Basis, Interval, Unjudged, Verdict};

use super::{LossAccount, WeightedMean};
use crate::handoffs::concurrency::Concurrency;
use crate::handoffs::evidence::LineEvidence;
use crate::handoffs::pools::{LineUse, Pool};
use crate::handoffs::{ContendedLine, ObservedLine, concurrency, loss};
use crate::tally::{MEETING_NS, Overlap};

/// Fewer meetings than this may be the handover of an object from one thread to the next.
const ENOUGH_MEETINGS: u32 = 4;

/// There are too many pools below this share to watch each. Together they are like those that were.
const SMALL_POOL: f64 = 0.01;

impl LossAccount<'_> {
    pub(super) fn settle_pools(&mut self) {
        let pools = std::mem::take(&mut self.pools.all);
        let all = real(self.tally.counts.classes.weight());
        let (mut open, mut tail, mut kernel, mut explained) = (0.0, 0.0, 0.0, 0.0);
        // Of the pools that were watched: all, and those that change hands. One such is supposed.
        let (mut tried, mut contended) = (1.0, 1.0);
        for pool in &pools {
            let those = |is_wanted: &dyn Fn(usize) -> bool| -> Vec<LineUse> {
                pool.uses.iter().filter(|used| is_wanted(used.line)).copied().collect()
            };
            let rest = those(&|line| {
                matches!(self.proofs[line], LineEvidence::Open(_) | LineEvidence::Gone)
            });
            let gone = those(&|line| matches!(self.proofs[line], LineEvidence::Gone)).len();
            let watched = those(&|line| self.speaks_for(pool, line));
            let weight: f64 = rest.iter().map(|used| used.weight).sum();
            let residence = loss::residence(self.crowding(pool.spread));
            if watched.len() + gone > 0 {
                let lasting = ratio(watched.len() as u64, (watched.len() + gone) as u64);
                let unlike =
                    self.extrapolate(pool, &watched, &rest, (weight + pool.loose) * lasting);
                let fleeting = weight * (1.0 - lasting);
                let unmet = if self.count_meetings(pool, &rest, fleeting) { 0.0 } else { fleeting };
                (open, explained) =
                    (open + (unlike + unmet) * residence, explained + pool.unexplained * lasting);
                tried += 1.0;
                contended += f64::from(watched.iter().any(|it| self.lost.contains_key(&it.line)));
            } else if !self.pool_samples(pool, &rest, weight) {
                let sum = match rest.first() {
                    Some(used) if self.lines[used.line].is_kernel() => &mut kernel,
                    _ if weight < SMALL_POOL * all => &mut tail,
                    _ => &mut open,
                };
                *sum += (weight + pool.loose - pool.unexplained) * residence;
            }
        }
        self.pools.all = pools;
        for (line, seen) in self.lines.iter().enumerate() {
            if matches!(self.proofs[line], LineEvidence::Disputed) {
                // On a machine that is not crowded, both sides would lose.
                let lost = self.by_samples(&[line], 0.0);
                open += (2.0 * lost.estimate).min(lost.high) * real(seen.count.classes.weight());
            }
        }
        self.sum_up_unjudged(open + tail * contended / tried + kernel, kernel, explained);
    }

    /// Lets the `watched` lines of a pool stand for `weight` on the `rest`. Gives the part for which
    /// they cannot: the one hot line at the border of two halves says nothing of the others.
    fn extrapolate(
        &mut self,
        pool: &Pool,
        watched: &[LineUse],
        rest: &[LineUse],
        weight: f64,
    ) -> f64 {
        let sightings: f64 = rest.iter().map(|used| used.sightings).sum();
        let typical = share(rest.iter().map(|used| used.sightings.powi(2)).sum(), sightings);
        let by_luck = if rest.is_empty() { f64::INFINITY } else { (typical.sqrt() + 1.0).powi(2) };
        let vote = |used: &LineUse| {
            let lost = self.lost.get(&used.line).map(|it| it.mean).unwrap_or_default();
            (lost, (by_luck / used.sightings).min(1.0).powi(2))
        };
        let votes: Vec<_> = watched.iter().map(vote).collect();
        let all: f64 = votes.iter().map(|it| it.1).sum();
        let deviation = WeightedMean::of(&votes).variance.sqrt();
        let unwatched = (pool.spread - real(watched.len() as u64)).max(0.0);
        for (used, (lost, likeness)) in watched.iter().zip(votes) {
            if let Some(contended_line) = self.contended_lines.get_mut(&used.line) {
                let part = likeness / all.max(1.0);
                contended_line.stand_for(weight * part, lost * (weight * part));
                contended_line.deviation += lost.estimate * weight * part * deviation;
                contended_line.spread = contended_line.spread.max(1.0 + unwatched * part);
            }
        }
        weight * (1.0 - all).max(0.0)
    }

    /// For objects that are gone before they can be watched. Each sample has a known chance to be
    /// met by one of the other CPU, so the meetings tell how many had company. Gives whether
    /// enough were due to tell.
    fn count_meetings(&mut self, pool: &Pool, rest: &[LineUse], weight: f64) -> bool {
        let meetings = |used: &LineUse| self.lines[used.line].count.meetings;
        let met: Vec<_> = rest.iter().filter(|used| meetings(used) > 0).map(|it| it.line).collect();
        let count: u32 = rest.iter().map(meetings).sum();
        let samples: u64 = rest.iter().map(|it| self.lines[it.line].count.classes.samples()).sum();
        let chance = real(MEETING_NS) * f64::from(self.run.frequency_hz.unwrap_or(0)) / 1e9;
        let company = share(count.into(), real(samples) * chance);
        let error = CONFIDENCE / f64::from(count).sqrt();
        let company = Interval {
            estimate: company,
            low: company * (1.0 - error),
            high: company * (1.0 + error),
        };
        let lost = self.by_samples(&met, 0.0).join(company, |lost, it| lost * it.clamp(0.0, 1.0));
        let is_enough = count >= ENOUGH_MEETINGS && weight > 0.0;
        if is_enough {
            self.appoint(&met, pool, weight, lost, 0.0);
        }
        is_enough || real(samples) * chance >= f64::from(2 * ENOUGH_MEETINGS)
    }

    /// Judges the `rest` of a pool by all its samples together, if they suffice.
    fn pool_samples(&mut self, pool: &Pool, rest: &[LineUse], weight: f64) -> bool {
        /// So many repeats without a conflict rule out one in ten, 19 times in 20.
        const ENOUGH_REPEATS: f64 = 30.0;
        let mut overlap = Overlap::default();
        for used in rest {
            overlap.add(self.lines[used.line].count.overlap);
        }
        let lines: Vec<_> = rest.iter().map(|used| used.line).collect();
        let mut shared = lines.clone();
        shared.retain(|&line| self.lines[line].count.overlap != Overlap::default());
        let crowding = self.crowding(pool.spread);
        match concurrency::judge(&overlap) {
            Concurrency::Simultaneous => {
                self.appoint(&shared, pool, weight, self.by_samples(&lines, crowding), crowding);
                true
            }
            Concurrency::InTurns => true,
            Concurrency::Unknown => {
                let repeats: f64 = rest.iter().map(|used| (used.sightings - 1.0).max(0.0)).sum();
                let meetings: u32 = rest.iter().map(|it| self.lines[it.line].count.meetings).sum();
                meetings >= ENOUGH_MEETINGS && self.count_meetings(pool, rest, weight)
                    || repeats >= ENOUGH_REPEATS && self.by_samples(&lines, 0.0).estimate <= 0.0
            }
        }
    }

    /// Takes `lines` as contended. Together they stand for `weight`.
    fn appoint(
        &mut self,
        lines: &[usize],
        pool: &Pool,
        weight: f64,
        lost: Interval,
        crowding: f64,
    ) {
        let part = real(lines.len() as u64).recip();
        for &line in lines {
            let basis = Basis::ConcurrentSamples;
            let new = || ContendedLine { basis, crowding, ..ContendedLine::default() };
            let contended_line = self.contended_lines.entry(line).or_insert_with(new);
            contended_line.stand_for(weight * part, lost * (weight * part));
            contended_line.spread = contended_line.spread.max(pool.spread * part);
        }
    }

    /// Most hardware tells of transfers for loads alone, and gives stores no latency. So on lines
    /// with too few samples to judge, stores that missed count by their share of the samples.
    pub(super) fn settle_stores(&mut self) {
        let is_open = |it: &(&ObservedLine, &LineEvidence)| {
            matches!(it.1, LineEvidence::Open(Verdict::TooFewSamples))
        };
        let open = self.lines.iter().zip(&self.proofs).filter(is_open);
        let misses = open.map(|(seen, _)| seen.count.classes.store_misses());
        self.unjudged.lines = ratio(misses.sum(), self.tally.counts.classes.samples());
    }

    /// All three are weights. `explained` had no address, but was found under watchpoints.
    fn sum_up_unjudged(&mut self, on_lines: f64, kernel: f64, explained: f64) {
        let counts = &self.tally.counts;
        let unexplained = |in_kernel: bool| {
            let sites = counts.sites.iter().filter(|(_, site)| site.is_kernel == in_kernel);
            sites.map(|(_, site)| real(site.unexplained.weight)).sum::<f64>()
        };
        // A thread can lose time only while another runs.
        let threads = self.tally.thread_table.all_sampled().iter().map(|thread| thread.samples);
        let company = 2.0 * (1.0 - ratio(threads.max().unwrap_or(0), counts.classes.samples()));
        let of_run = |weight: f64| {
            (share(weight, real(counts.classes.weight())) * company.min(1.0)).clamp(0.0, 1.0)
        };
        self.unjudged = Unjudged {
            lines: of_run(on_lines),
            without_address: of_run(unexplained(false) + unexplained(true) - explained),
            kernel: of_run(kernel + unexplained(true)),
        };
    }
}
