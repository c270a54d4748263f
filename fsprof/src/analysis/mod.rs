//! Analysis: from the tally's raw counts to a profile with a verdict on each line.

mod builder;
mod concurrency;
mod displaced;
mod sharing;
mod sweeps;
#[cfg(test)]
mod tests;
mod verdict;

use std::cmp::Reverse;
use std::sync::Arc;

use fsprof_common::counter::Counter;

use self::builder::Builder;
use self::verdict::Judgement;
use crate::image::Image;
use crate::number::ratio;
use crate::profile::{Basis, Profile, Run, Totals, Verdict};
use crate::tally::{AccessCount, AccessKey, LineCount, LineKey, Tally};

/// A profile holds this many contended lines, and as many others.
const MOST_LINES: usize = 1000;
const MOST_LINES_OF_A_SWEEP: usize = 8;
/// `perf c2c` lists each line that has this share of the transfers, so a profile holds them too.
const LISTED_BY_PERF: f64 = 0.001;

const SWEEPS_ARE_INFERRED: &str = "A sweep is inferred from strides. Threads that take long turns \
    on each part of an array, as with double buffers, look the same and do not contend.";

/// The image of each of a profile's modules, where it could be opened.
pub type Images = Vec<Option<Arc<Image>>>;

/// In the order of their keys.
type Accesses<'a> = &'a [(&'a AccessKey, &'a AccessCount)];

/// All that is known of one line.
#[derive(Clone, Copy)]
struct Evidence<'a> {
    key: LineKey,
    count: &'a LineCount,
    accesses: Accesses<'a>,
}

struct Judged<'a> {
    evidence: Evidence<'a>,
    judgement: Judgement,
    displaced_weight: u64,
    sweep: Option<usize>,
}

impl Judged<'_> {
    fn is_contended(&self) -> bool {
        self.judgement.verdict.is_contended()
    }

    fn is_inferred_sweep(&self) -> bool {
        self.sweep.is_some() && self.judgement.basis == Some(Basis::ConcurrentSamples)
    }

    /// Stores have no latency in hardware samples, so they rank by their misses.
    fn severity(&self) -> (u64, u64, u64) {
        let count = self.evidence.count;
        let misses = count.classes.samples_with(Counter::StoreL1Miss);
        (count.classes.weight().saturating_add(self.displaced_weight), misses, count.sightings)
    }
}

/// The profile of all that has been counted, without names.
pub fn profile(tally: &mut Tally, mut run: Run) -> (Profile, Images) {
    tally.settle();
    let tally = &*tally;
    run.cpus.sort_by_key(|cpu| cpu.id);
    let mut accesses: Vec<_> =
        tally.counts.lines.accesses.iter().filter(|(_, it)| it.amounts.seen() > 0).collect();
    accesses.sort_unstable_by_key(|&(key, _)| key);
    let mut lines = judge_lines(tally, &run, &accesses);
    let sweeps = mark_sweeps(tally, &mut lines);
    displaced::assign(tally, &mut lines);
    let all_transfers = tally.counts.classes.transfers();
    let perf_lists = |line: &Judged<'_>| {
        ratio(line.evidence.count.classes.transfers(), all_transfers) >= LISTED_BY_PERF
    };
    lines.sort_by_cached_key(|line| {
        Reverse((line.is_contended(), perf_lists(line), line.sweep.is_some(), line.severity()))
    });

    let mut room_in_sweeps = vec![MOST_LINES_OF_A_SWEEP; sweeps.len()];
    let has_room = |line: &&Judged<'_>| {
        line.sweep.filter(|_| !perf_lists(line)).is_none_or(|sweep| {
            room_in_sweeps[sweep].checked_sub(1).map(|left| room_in_sweeps[sweep] = left).is_some()
        })
    };
    let (contended, others) = lines.split_at(lines.partition_point(Judged::is_contended));
    let mut contended: Vec<_> = contended.iter().filter(has_room).collect();
    let mut profile = Profile { run, totals: totals(tally), sweeps, ..Profile::default() };
    if contended.iter().any(|line| line.is_inferred_sweep()) {
        profile.notes.push(SWEEPS_ARE_INFERRED.into());
    }
    if contended.len() > MOST_LINES {
        profile.notes.push(format!(
            "{} lines are contended; only the {MOST_LINES} costliest are kept.",
            contended.len()
        ));
        contended.truncate(MOST_LINES);
    }
    contended.sort_by_cached_key(|line| Reverse(line.severity()));
    let mut builder = Builder::new(tally, profile);
    for line in contended.into_iter().chain(others.iter().take(MOST_LINES)) {
        let judgement = verdict::classify(tally, &line.evidence, line.judgement);
        builder.add_line(&Judged { judgement, ..*line });
    }
    builder.finish()
}

/// In the order of their keys.
fn judge_lines<'a>(tally: &'a Tally, run: &Run, mut accesses: Accesses<'a>) -> Vec<Judged<'a>> {
    let mut lines: Vec<_> =
        tally.counts.lines.totals.iter().filter(|(_, it)| it.sightings > 0).collect();
    lines.sort_unstable_by_key(|&(key, _)| key);
    let judge = |(&key, count)| {
        let own = accesses.iter().take_while(|(access, _)| access.line == key).count();
        let evidence =
            Evidence { key, count, accesses: accesses.split_off(..own).unwrap_or_default() };
        Judged {
            judgement: verdict::judge(tally, run, &evidence),
            evidence,
            displaced_weight: 0,
            sweep: None,
        }
    };
    lines.into_iter().map(judge).collect()
}

fn mark_sweeps(tally: &Tally, lines: &mut [Judged<'_>]) -> Vec<crate::profile::Sweep> {
    let within = |lines: &[Judged<'_>], object, range: &std::ops::RangeInclusive<u64>| {
        let position =
            |start| lines.partition_point(|line| line.evidence.key < LineKey { object, start });
        position(range.start().saturating_sub(tally.line_size.into()))
            ..position(range.end().saturating_add(1))
    };
    let found = sweeps::find(tally, |object, range| {
        let shared = |line: &&Judged<'_>| {
            line.evidence.accesses.array_windows().any(|[a, b]| a.0.thread != b.0.thread)
        };
        lines[within(lines, object, range)].iter().filter(shared).count()
    });
    let mut sweeps = Vec::new();
    for found in found {
        let range = within(lines, found.object, &found.range);
        let mut is_seen = false;
        for line in &mut lines[range] {
            if line.evidence.accesses.iter().any(|(key, _)| found.includes(key)) {
                let basis = line.judgement.basis.or(Some(Basis::ConcurrentSamples));
                line.judgement =
                    Judgement { verdict: Verdict::FalseSharing, basis, false_share: 1.0 };
                line.sweep = Some(sweeps.len());
                is_seen = true;
            }
        }
        sweeps.extend(is_seen.then_some(found.sweep));
    }
    sweeps
}

fn totals(tally: &Tally) -> Totals {
    /// If one thread takes more of the samples than this, the others were not busy.
    const SOLE_THREAD: f64 = 0.9;
    const CHANCE_MEETINGS: u32 = 4;
    let counts = &tally.counts;
    let samples = counts.classes.samples();
    let busiest = tally.roster.all_sampled().iter().map(|thread| thread.samples).max().unwrap_or(0);
    Totals {
        samples,
        resolved: counts.resolved,
        without_operand: counts.without_operand,
        losses: counts.losses.clone(),
        bytes_drained: 0,
        counters: counts.classes.counters(),
        weight: counts.classes.weight(),
        unexplained_weight: counts
            .sites
            .iter()
            .fold(0, |sum, (_, it)| sum.saturating_add(it.unexplained.weight)),
        forgotten: counts.lines.forgotten,
        never_parallel: samples > 0
            && counts.classes.transfers() == 0
            && ratio(busiest, samples) < SOLE_THREAD
            && counts.overlap.spans[0] < CHANCE_MEETINGS,
        timeline: counts.timeline.steps(counts.last_slot),
    }
}
