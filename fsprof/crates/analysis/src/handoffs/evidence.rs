//! What one line's own evidence shows: transfers, watchpoints, or samples that coincide.

use fsprof_common::counter::Counter;
use fsprof_profile::{Run, Verdict};

use super::concurrency::{self, Concurrency};
use super::{Accesses, ObservedLine};
use crate::tally::{Amounts, Round, Tally, ThreadId, User, Watched};

#[derive(Clone, Debug)]
pub(crate) enum LineEvidence<'a> {
    Transfers,
    /// The rounds that speak for the line. In some, two users conflict.
    Rounds(Vec<&'a Round>),
    /// All its words were watched, and it did not change hands.
    Cleared(Verdict),
    /// It was not used at all while it was watched.
    Gone,
    Coincidence,
    /// Samples coincide, and no round agrees. But a user may have been kept from its CPU in each.
    Disputed,
    /// By its samples alone.
    Harmless(Verdict),
    /// Too little was seen to judge it alone. The verdict is by the users that were.
    Open(Verdict),
}

impl LineEvidence<'_> {
    pub(crate) fn is_watched(&self) -> bool {
        matches!(self, Self::Rounds(_) | Self::Cleared(_))
    }
}

pub(crate) fn of<'a>(line: &ObservedLine<'a>, tally: &Tally, run: &Run) -> LineEvidence<'a> {
    let by_samples = by_samples(line, tally, run);
    let Some(watched) = line.watched.filter(|it| !it.rounds.is_empty()) else { return by_samples };
    // An emulator's CPUs may not even run at once.
    if matches!(by_samples, LineEvidence::Coincidence) && run.emulated {
        return by_samples;
    }
    let conflicts = || watched.rounds.iter().filter(|round| round.has_conflict());
    if conflicts().next().is_some() {
        // A round that lacked the words in question is no sign of peace.
        let could_tell = |round: &&Round| {
            round.has_conflict()
                || !round.steps.is_empty()
                    && conflicts().any(|other| other.active_words() & !round.words == 0)
        };
        return LineEvidence::Rounds(watched.rounds.iter().filter(could_tell).collect());
    }
    match by_samples {
        LineEvidence::Open(_) if watched.active == 0 => LineEvidence::Gone,
        _ if watched.active == 0 || watched.covered != Watched::all_words(tally.line_size) => {
            by_samples
        }
        _ if run.emulated || hides_its_stores(line.accesses) => by_samples,
        LineEvidence::Coincidence if run.crowded => LineEvidence::Disputed,
        _ => {
            LineEvidence::Cleared(by_users(line.accesses).unwrap_or_else(|| why_at_peace(watched)))
        }
    }
}

/// Whether a word that is often seen written trapped only for reads. A trap on a load-exclusive
/// makes the store after it fail, so such a loop writes nothing while it is watched.
fn hides_its_stores(accesses: Accesses<'_>) -> bool {
    accesses.chunk_by(|a, b| a.0.offset == b.0.offset).any(|word| {
        let [reads, writes] = [false, true].map(|writes| {
            let mut sum = Amounts::default();
            for (_, it) in word.iter().filter(|(key, _)| key.usage.writes() == writes) {
                sum.add(&it.amounts);
            }
            sum
        });
        writes.sightings > reads.sightings / 4 && reads.traps > 0 && writes.traps == 0
    })
}

fn why_at_peace(watched: &Watched) -> Verdict {
    let mut steps = watched.rounds.iter().flat_map(|round| &round.steps);
    if steps.any(|step| step.usage.writes()) { Verdict::TakesTurns } else { Verdict::RarelyWritten }
}

fn by_samples<'a>(line: &ObservedLine<'_>, tally: &Tally, run: &Run) -> LineEvidence<'a> {
    /// A second user with a third of the accesses would have been seen, 19 times in 20.
    const ENOUGH_SIGHTINGS: u64 = 8;
    let (classes, harmless) = (&line.count.classes, by_users(line.accesses));
    if classes.transfers() > 0 {
        let migrates = harmless == Some(Verdict::Private) && only_migrates(line.accesses);
        return if migrates {
            LineEvidence::Harmless(Verdict::Private)
        } else {
            LineEvidence::Transfers
        };
    }
    // A source that reports transfers reports them for loads, so only stores can hide one.
    let may_hide_one = classes.store_misses() + classes.samples_with(Counter::StoreNoLevel) > 0;
    let is_refuted = run.reports_transfers() && !may_hide_one;
    match (harmless, concurrency::judge(&line.count.overlap)) {
        (Some(verdict), _) if line.count.sightings < ENOUGH_SIGHTINGS => {
            LineEvidence::Open(verdict)
        }
        (Some(verdict), _) => LineEvidence::Harmless(verdict),
        (None, Concurrency::InTurns) => LineEvidence::Harmless(Verdict::TakesTurns),
        _ if users_follow_each_other(tally, line.accesses) => {
            LineEvidence::Harmless(Verdict::TakesTurns)
        }
        (None, Concurrency::Simultaneous) if is_refuted => {
            LineEvidence::Harmless(Verdict::NoTransfers)
        }
        (None, Concurrency::Simultaneous) => LineEvidence::Coincidence,
        (None, Concurrency::Unknown) => LineEvidence::Open(Verdict::TooFewSamples),
    }
}

/// The verdict, if who uses the line rules out contention whatever the timing.
fn by_users(accesses: Accesses<'_>) -> Option<Verdict> {
    let mut users = accesses.iter().map(|(key, _)| User::new(key.thread.0, key.cpu));
    let Some(first) = users.clone().next() else { return Some(Verdict::TooFewSamples) };
    if users.clone().all(|user| user.thread == first.thread) {
        Some(Verdict::Private)
    } else if accesses.iter().all(|(key, _)| !key.usage.writes()) {
        Some(Verdict::ReadOnly)
    } else {
        users.all(|user| user.cpu == first.cpu).then_some(Verdict::SameCpu)
    }
}

/// A new thread may get the stack or the heap of one that ended within the same time slot.
fn users_follow_each_other(tally: &Tally, accesses: Accesses<'_>) -> bool {
    let mut threads: Vec<_> = accesses.iter().map(|(key, _)| key.thread).collect();
    let life = |thread: ThreadId| &tally.thread_table.get(thread).life;
    threads.sort_unstable_by_key(|&thread| (life(thread).start, thread));
    threads.dedup();
    threads.array_windows().all(|&[earlier, later]| life(earlier).end <= life(later).start)
}

/// Whether the one thread that was seen can have taken the line from its own last CPU.
fn only_migrates(accesses: Accesses<'_>) -> bool {
    accesses.iter().any(|(key, _)| key.usage.writes())
        && accesses.iter().any(|(key, _)| key.cpu != accesses[0].0.cpu)
}
