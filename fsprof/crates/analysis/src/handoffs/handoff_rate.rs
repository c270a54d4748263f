//! How fast a watched line would change hands, if its users were not slowed by the traps.

use fsprof_common::sighting::Usage;
use fsprof_profile::number::{ratio, real};
use rustc_hash::FxHashMap;

use super::line_samples::{LineSamples, own_ns};
use super::replay::{AccessOutcome, AccessTrace};
use crate::tally::{Round, Step};

/// A trap can take this many times as long as the fastest, as when the core's other thread is busy.
const SLOWEST_TRAP: f64 = 2.0;
/// A CPU with so many traps was using the line steadily, and its longest gaps are interruptions.
const STEADY: usize = 8;

pub(crate) struct HandoffRate {
    /// In a nanosecond, at least and at most. The latter is infinite if both sides trap as fast as
    /// traps allow.
    pub handoffs: [f64; 2],
    /// How many CPUs the visits to the line would keep busy without any handoff, at least.
    pub(crate) busy: f64,
    /// Whether all the writes are atomic.
    pub(crate) is_set_by_atomics: bool,
}

impl HandoffRate {
    pub(crate) fn of(round: &Round, trace: &AccessTrace, setting: &LineSamples) -> Self {
        let mut by_cpu = FxHashMap::<u32, Vec<&Step>>::default();
        for step in round.steps.iter().filter(|step| step.words != 0) {
            by_cpu.entry(step.user.cpu).or_default().push(step);
        }
        let free: FxHashMap<_, _> = by_cpu
            .iter()
            .map(|(&cpu, steps)| (cpu, free_ns(steps, round, setting.trap_ns)))
            .collect();
        let free_of = |cpu: u32| free.get(&cpu).copied().unwrap_or([real(round.length_ns); 2]);
        let mut handoffs = [0.0; 2];
        trace.visit(&[], |step, _, _, outcome| {
            let own = free_of(step.user.cpu);
            if let AccessOutcome::Handoff { from } = outcome {
                // The slower of the two sets the pace.
                for (end, other) in free_of(from.cpu).into_iter().enumerate() {
                    handoffs[end] += own[end].max(other).recip();
                }
            }
        });
        // If all the watched CPUs or words take part, so do those that were not watched.
        let all_cpus = by_cpu.len() >= round.cpus;
        let cpus =
            if all_cpus { ratio(setting.cpus as u64, round.cpus as u64).max(1.0) } else { 1.0 };
        let words = if round.active_words() == round.words { setting.coverage } else { 1.0 };
        let busy = by_cpu.iter().map(|(&cpu, steps)| {
            let visits: Vec<_> = steps.chunk_by(|a, b| trace.is_one_visit(a, b)).collect();
            // Any core overlaps two hits, and none overlaps two atomics.
            let overlap = |usage| if usage == Usage::Atomic { 1.0 } else { 2.0 };
            let usages = visits.iter().map(|visit| visit[0].usage);
            let own_ns: f64 = usages.map(|it| own_ns(&setting.caches, it) / overlap(it)).sum();
            // A visit to several words would have been seen on whichever were watched.
            let unseen = (words - 1.0) * ratio(visits.len() as u64, steps.len() as u64);
            own_ns * (1.0 + unseen) / free_of(cpu)[0].max(real(round.length_ns) / 2.0)
        });
        let mut writes = round.steps.iter().filter(|step| step.usage.writes());
        Self {
            handoffs: [handoffs[0] * cpus * words, handoffs[1] * cpus * setting.coverage],
            busy: busy.sum::<f64>() * cpus,
            is_set_by_atomics: writes.all(|step| step.usage == Usage::Atomic),
        }
    }
}

/// The time of the round that the traps left to one CPU's own work: at most, and at least.
fn free_ns(steps: &[&Step], round: &Round, trap_ns: f64) -> [f64; 2] {
    let in_traps =
        steps.iter().map(|step| f64::from(step.words.count_ones())).sum::<f64>() * trap_ns;
    let mut gaps: Vec<_> = steps.array_windows().map(|[a, b]| real(b.at_ns - a.at_ns)).collect();
    gaps.sort_by(f64::total_cmp);
    let length = real(round.length_ns);
    let [most, least] = if gaps.len() < STEADY {
        [length; 2]
    } else {
        let usual = gaps[gaps.len() - 1 - gaps.len() / STEADY];
        let longest = gaps[gaps.len() - 1];
        [length - (longest - usual), gaps.iter().map(|gap| gap.min(usual)).sum::<f64>() + usual]
    };
    // Traps stretch the time for which a lock is held, so its waiters' sleep is no work of theirs.
    let least = if round.has_sleeper { 0.0 } else { least };
    // What is finer than a tenth of a trap is noise.
    [(most - in_traps).max(in_traps / 10.0).max(1.0), (least - in_traps * SLOWEST_TRAP).max(0.0)]
}
