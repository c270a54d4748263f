//! Analysis: the one place that judges. Every source goes through the same two steps.
//!
//! [`measure`] finds the lines that change hands, and the time that this loses. Once they have
//! names, [`judge`] replays them against each layout that the names allow.

mod account;
mod builder;
mod concurrency;
mod evidence;
mod grouping;
mod handoff_rate;
mod layout_search;
mod layouts;
mod line_samples;
mod loss;
mod pools;
mod problems;
mod replay;
mod sampled;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;

use fsprof_binary::image::Image;
use fsprof_common::counter::Counter;
use fsprof_profile::number::{ratio, whole};
use fsprof_profile::{Basis, Interval, Profile, Run, Totals, Verdict};
use rustc_hash::FxHashMap;

use self::account::LossAccount;
use self::builder::ProfileBuilder;
use self::evidence::LineEvidence;
pub use self::problems::{adopt, judge};
use self::replay::AccessTrace;
use crate::tally::{AccessCount, AccessKey, LineCount, LineKey, Tally, Watched};

/// A profile holds this many contended lines, and as many others.
const MOST_LINES: usize = 1000;
/// `perf c2c` lists each line that has this share of the transfers, so a profile holds them too.
const LISTED_BY_PERF: f64 = 0.001;

/// The image of each of a profile's modules, where it could be opened.
pub type Images = Vec<Option<Arc<dyn Image>>>;

/// In the order of their keys.
type Accesses<'a> = &'a [(&'a AccessKey, &'a AccessCount)];

/// All that was seen of one line.
#[derive(Clone, Copy)]
struct ObservedLine<'a> {
    key: LineKey,
    count: &'a LineCount,
    accesses: Accesses<'a>,
    watched: Option<&'a Watched>,
}

impl ObservedLine<'_> {
    fn is_kernel(&self) -> bool {
        self.accesses.first().is_some_and(|(_, it)| fsprof_common::is_kernel(it.address))
    }
}

/// A line that changes hands. Its sums are in weight, and include the lines that it stands for.
#[derive(Clone, Debug, Default)]
pub struct ContendedLine {
    basis: Basis,
    /// Empty unless it was watched.
    traces: Vec<AccessTrace>,
    weight: f64,
    /// The part of the loss that lands on other writes.
    displaced: f64,
    loss: Interval,
    /// Of the loss, by the luck of which lines were watched, and when.
    deviation: f64,
    /// How many lines it stands for.
    spread: f64,
    /// The size of the data that its code reaches, as a multiple of a core's own cache.
    crowding: f64,
    /// Whether samples show that its bytes have one user at a time.
    has_owners: bool,
}

impl ContendedLine {
    fn stand_for(&mut self, weight: f64, loss: Interval) {
        (self.weight, self.loss) = (self.weight + weight, self.loss + loss);
    }
}

/// The profile of all that has been counted, without names. Its first lines are the contended
/// ones, and are unclear until they are judged.
pub fn measure(tally: &mut Tally, mut run: Run) -> (Profile, Images, Vec<ContendedLine>) {
    tally.settle();
    let tally = &*tally;
    run.cpus.sort_by_key(|cpu| cpu.id);
    let mut accesses: Vec<_> = tally.counts.lines.accesses.iter().collect();
    accesses.sort_unstable_by_key(|&(key, _)| key);
    let lines = gather(tally, &accesses);
    let mut account = LossAccount::new(tally, &run, &lines);

    let all_transfers = tally.counts.classes.transfers();
    let mut order: Vec<_> = (0..lines.len()).filter(|&it| lines[it].count.sightings > 0).collect();
    order.sort_by_cached_key(|line| {
        let count = lines[*line].count;
        let loss = account.contended_lines.get(line).map(|it| whole(it.loss.estimate));
        let perf_lists = ratio(count.classes.transfers(), all_transfers) >= LISTED_BY_PERF;
        // Most hardware gives stores no latency, so they rank by their misses.
        let misses = count.classes.store_misses();
        Reverse((loss.is_some(), perf_lists, loss, count.classes.weight(), misses, count.sightings))
    });
    let (contended, others) = order.split_at(account.contended_lines.len());
    let (kept, surplus) = contended.split_at(contended.len().min(MOST_LINES));
    let unkept = hand_over(&mut account, kept, surplus);

    let stores = tally.counts.classes.weight_of(|class| class.has(Counter::Store));
    let times_stores = run.source.is_hardware() && stores > 0;
    let mut totals = Totals { unjudged: account.unjudged, times_stores, ..totals(tally) };
    totals.unjudged.lines = (totals.unjudged.lines + ratio(whole(unkept), totals.weight)).min(1.0);
    add_unsampled_time(&mut totals, tally);
    let mut builder =
        ProfileBuilder::new(tally, Profile { run: run.clone(), totals, ..Profile::default() });
    let contended_lines: Vec<_> =
        kept.iter().filter_map(|line| account.contended_lines.remove(line)).collect();
    for (&line, contended_line) in kept.iter().zip(&contended_lines) {
        builder.add_line(&lines[line], Verdict::Unclear, Some(contended_line.basis));
    }
    for &line in others.iter().take(MOST_LINES) {
        let verdict = match account.proofs[line] {
            LineEvidence::Cleared(verdict)
            | LineEvidence::Harmless(verdict)
            | LineEvidence::Open(verdict) => verdict,
            _ => Verdict::TooFewSamples,
        };
        builder.add_line(&lines[line], verdict, None);
    }
    let (mut profile, images) = builder.finish();
    profile.notes.extend((!surplus.is_empty()).then(|| {
        format!(
            "{} lines are contended; only the {MOST_LINES} costliest are kept.",
            contended.len()
        )
    }));
    (profile, images, contended_lines)
}

/// So that a cost is a share of all CPU time, even where the kernel's cannot be sampled.
fn add_unsampled_time(totals: &mut Totals, tally: &Tally) {
    let (unsampled, unjudged) = (tally.counts.unsampled_ns, &mut totals.unjudged);
    totals.weight = totals.weight.saturating_add(unsampled);
    let sampled = 1.0 - ratio(unsampled, totals.weight);
    unjudged.lines *= sampled;
    unjudged.without_address = unjudged.without_address * sampled
        + ratio(tally.counts.unsampled_own_ns.min(unsampled), totals.weight);
}

/// In the order of their keys.
fn gather<'a>(tally: &'a Tally, mut accesses: Accesses<'a>) -> Vec<ObservedLine<'a>> {
    let mut lines: Vec<_> = tally.counts.lines.totals.iter().collect();
    lines.sort_unstable_by_key(|&(key, _)| key);
    let seen = |(&key, count)| {
        let own = accesses.iter().take_while(|(access, _)| access.line == key).count();
        let accesses = accesses.split_off(..own).unwrap_or_default();
        ObservedLine { key, count, accesses, watched: tally.counts.rounds.lines.get(&key) }
    };
    lines.into_iter().map(seen).collect()
}

/// Has a kept line of the same code stand for each `surplus` one. Gives the loss of those without.
fn hand_over(account: &mut LossAccount<'_>, kept: &[usize], surplus: &[usize]) -> f64 {
    let pool = |line: usize| account.pools.of_line[line].first().map(|it| it.0);
    // The last is the most like those that follow it.
    let heirs: FxHashMap<_, _> = kept.iter().map(|&line| (pool(line), line)).collect();
    let mut unkept = 0.0;
    for &line in surplus {
        let Some(contended_line) = account.contended_lines.remove(&line) else { continue };
        match heirs.get(&pool(line)).and_then(|heir| account.contended_lines.get_mut(heir)) {
            Some(heir) => {
                heir.stand_for(contended_line.weight, contended_line.loss);
                heir.spread += contended_line.spread;
            }
            None => unkept += contended_line.loss.estimate,
        }
    }
    unkept
}

fn totals(tally: &Tally) -> Totals {
    /// If one thread takes more of the samples than this, the others were not busy.
    const SOLE_THREAD: f64 = 0.9;
    const CHANCE_MEETINGS: u32 = 4;
    let counts = &tally.counts;
    let samples = counts.classes.samples();
    let busiest =
        tally.thread_table.all_sampled().iter().map(|thread| thread.samples).max().unwrap_or(0);
    Totals {
        samples,
        resolved: counts.resolved,
        without_operand: counts.without_operand,
        losses: counts.losses.clone(),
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
        ..Totals::default()
    }
}
