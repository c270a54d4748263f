//! A plain store waits in the store buffer, and its stall lands on a later write. So a thread's
//! time on uncontended writes is at stake on the contended lines that it stores to meanwhile.

use fsprof_common::sighting::Usage;
use fsprof_profile::When;
use fsprof_profile::number::{ratio, real};
use rustc_hash::FxHashMap;

use super::{LossAccount, Stall};
use crate::handoffs::evidence::LineEvidence;

impl LossAccount<'_> {
    /// For each line that was watched, and that a plain store trapped on.
    pub(super) fn displaced_stalls(&self) -> FxHashMap<usize, Vec<Stall>> {
        let is_contended = |line: usize| {
            matches!(self.proofs[line], LineEvidence::Rounds(_) | LineEvidence::Coincidence)
        };
        let has_contention: Vec<_> = self
            .pools
            .all
            .iter()
            .map(|pool| pool.uses.iter().any(|it| is_contended(it.line)))
            .collect();
        // For each thread: its stalls by their steps of the run, and the lines that it stores to.
        let mut threads = FxHashMap::<u32, (FxHashMap<u32, f64>, Vec<(usize, When)>)>::default();
        let last_slot = self.tally.counts.lines.last_slot;
        for (line, seen) in self.lines.iter().enumerate().filter(|(_, seen)| !seen.is_kernel()) {
            let is_spoken_for =
                matches!(self.proofs[line], LineEvidence::Open(_) | LineEvidence::Gone)
                    && self.pools.of_line[line].first().is_some_and(|it| has_contention[it.0]);
            for (key, access) in seen.accesses.iter().filter(|(key, _)| key.usage.writes()) {
                let (stalls, suspects) = threads.entry(key.thread.0).or_default();
                if !is_contended(line) && !is_spoken_for {
                    let steps = access.activity.steps(last_slot);
                    *stalls.entry(steps).or_default() += real(access.amounts.weight);
                } else if matches!(self.proofs[line], LineEvidence::Rounds(_))
                    && key.usage != Usage::Atomic
                    && access.amounts.traps > 0
                    && suspects.last().is_none_or(|last| last.0 != line)
                {
                    let mut when = When::default();
                    for (_, it) in seen.accesses {
                        when.add(When::new(
                            it.activity.steps(last_slot),
                            it.amounts.sightings.into(),
                        ));
                    }
                    suspects.push((line, when));
                }
            }
        }
        let mut displaced = FxHashMap::<_, Vec<_>>::default();
        for (thread, (stalls, suspects)) in threads {
            let mut weights = vec![0.0; suspects.len()];
            for (steps, weight) in stalls {
                let stall = When::new(steps, 0);
                let meanwhile =
                    |it: &(usize, When)| stall.shared_with(it.1) * f64::from(stall.meets(it.1));
                let claims: f64 = suspects.iter().map(meanwhile).sum();
                for (sum, suspect) in weights.iter_mut().zip(&suspects) {
                    *sum += weight * meanwhile(suspect) / claims.max(1.0);
                }
            }
            for ((line, _), weight) in suspects.into_iter().zip(weights) {
                displaced
                    .entry(line)
                    .or_default()
                    .push((thread, weight * self.part_of_its_stores(line)));
            }
        }
        displaced
    }

    /// How many of the stores of its code go to this line, or to the lines that it stands for.
    fn part_of_its_stores(&self, line: usize) -> f64 {
        let own = self.pools.reuse_distance(line).max(1.0).recip();
        let Some(pool) = self.pools.typical(line).filter(|it| self.speaks_for(it, line)) else {
            return own;
        };
        let drawn = || pool.uses.iter().filter(|used| self.speaks_for(pool, used.line));
        let contended =
            drawn().filter(|used| matches!(self.proofs[used.line], LineEvidence::Rounds(_)));
        own.max(ratio(contended.count() as u64, drawn().count() as u64))
    }
}
