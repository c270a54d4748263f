//! A plain store waits in the store buffer, and its stall lands on a later write. So a thread's
//! time on writes that are not contended is at stake on the contended lines that it stores to.

use fsprof_common::sighting::Usage;
use rustc_hash::FxHashMap;

use super::{Account, Stall};
use crate::analysis::proof::Proof;
use crate::number::real;

impl Account<'_> {
    /// For each line that was watched, and that a plain store trapped on.
    pub(super) fn displaced_stalls(&self) -> FxHashMap<usize, Vec<Stall>> {
        let is_contended =
            |line: usize| matches!(self.proofs[line], Proof::Rounds(_) | Proof::Coincidence);
        let has_contention: Vec<_> = self
            .pools
            .all
            .iter()
            .map(|pool| pool.uses.iter().any(|it| is_contended(it.line)))
            .collect();
        let mut threads = FxHashMap::<u32, (f64, Vec<usize>)>::default();
        for (line, seen) in self.lines.iter().enumerate() {
            let is_spoken_for = matches!(self.proofs[line], Proof::Open(_) | Proof::Gone)
                && self.pools.of_line[line].first().is_some_and(|it| has_contention[it.0]);
            for (key, access) in seen.accesses.iter().filter(|(key, _)| key.usage.writes()) {
                let (stalls, suspects) = threads.entry(key.thread.0).or_default();
                if !is_contended(line) && !is_spoken_for {
                    *stalls += real(access.amounts.weight);
                } else if matches!(self.proofs[line], Proof::Rounds(_))
                    && key.usage != Usage::Atomic
                    && access.amounts.traps > 0
                    && suspects.last() != Some(&line)
                {
                    suspects.push(line);
                }
            }
        }
        let mut displaced = FxHashMap::<_, Vec<_>>::default();
        for (thread, (stalls, suspects)) in threads {
            for &line in &suspects {
                displaced
                    .entry(line)
                    .or_default()
                    .push((thread, stalls / real(suspects.len() as u64)));
            }
        }
        displaced
    }
}
