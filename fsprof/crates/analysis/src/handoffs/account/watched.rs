//! Puts the rounds of a watched line beside what its samples tell.

use fsprof_profile::number::{ratio, real, share};
use rustc_hash::FxHashMap;

use super::{LossAccount, Stall, WeightedMean};
use crate::handoffs::line_samples::LineSamples;
use crate::handoffs::loss;
use crate::handoffs::replay::AccessTrace;
use crate::tally::{Round, Watched};

impl LossAccount<'_> {
    /// Gives their traces, and the part of the line's time that is lost.
    pub(super) fn by_rounds(
        &self,
        line: usize,
        rounds: &[&Round],
        stalls: &[Stall],
        crowding: f64,
    ) -> (Vec<AccessTrace>, WeightedMean) {
        let (pool, watched) = (self.pools.typical(line), self.lines[line].watched);
        let spread = pool.map_or(1.0, |pool| pool.spread.max(1.0));
        let stalls: Vec<_> =
            stalls.iter().map(|&(thread, weight)| (thread, weight / spread)).collect();
        let weight = self.pools.expected_weight(line) + stalls.iter().map(|it| it.1).sum::<f64>();
        let balance = self.balance(line, &stalls, weight);
        let trap_ns = real(self.tally.counts.rounds.trap_ns());
        let in_use = watched
            .map_or(0, |it| it.active | !it.covered & Watched::all_words(self.tally.line_size));
        let judge = |round: &&Round| {
            let setting = LineSamples {
                caches: self.caches(),
                trap_ns,
                crowding,
                waiting: weight / (self.run.duration_s * 1e9),
                balance,
                cpus: pool.map_or(0, |pool| pool.cpus),
                coverage: 1.0
                    + ratio(
                        (in_use & !round.words).count_ones().into(),
                        round.words.count_ones().into(),
                    ),
            };
            let trace = AccessTrace::watched(round, trap_ns, crowding);
            // While more CPUs use the line, more spend time on it, and each spends more.
            let users = trace.play(&[]).lines_used.powi(2);
            let lost = loss::watched(round, &trace, &setting);
            (trace, (lost, users))
        };
        let (traces, losses): (_, Vec<_>) = rounds.iter().map(judge).unzip();
        (traces, WeightedMean::of(&losses))
    }

    /// Of the samples in which a thread was in the same stretch of code as one of the accesses.
    pub(super) fn weight_around(&self, line: usize) -> f64 {
        let mut sightings = FxHashMap::<_, u64>::default();
        for (key, access) in self.lines[line].accesses {
            *sightings.entry((key.thread, key.site)).or_default() +=
                u64::from(access.amounts.sightings);
        }
        let mut most = FxHashMap::<_, u64>::default();
        for ((thread, _), count) in sightings {
            most.entry(thread).and_modify(|most| *most = count.max(*most)).or_insert(count);
        }
        real(most.values().sum()) * self.tally.counts.classes.mean_weight()
    }

    /// The part of a line's `weight` that is not one thread's excess over all the others.
    fn balance(&self, line: usize, stalls: &[Stall], weight: f64) -> f64 {
        let sampled = self.lines[line]
            .accesses
            .iter()
            .map(|(key, it)| (key.thread.0, real(it.amounts.weight)));
        let mut threads = FxHashMap::<u32, f64>::default();
        sampled
            .chain(stalls.iter().copied())
            .for_each(|(id, it)| *threads.entry(id).or_default() += it);
        let all = weight.max(threads.values().sum());
        // One more sample is supposed for the others, or a line with few would seem one-sided.
        let sample = self.tally.counts.classes.mean_weight();
        (2.0 * (1.0 - share(threads.into_values().fold(0.0, f64::max), all + sample))).min(1.0)
    }
}
