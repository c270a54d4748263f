//! The verdict on one line.

use fsprof_common::counter::Counter;
use fsprof_common::sighting::{Entry, Usage};

use super::concurrency::{self, Concurrency};
use super::sharing::{self, Touch, User};
use super::{Accesses, Evidence};
use crate::number::ratio;
use crate::profile::{Basis, Run, Verdict};
use crate::tally::{AccessKey, ByteMask, SiteId, Tally, ThreadId};

/// At or above this share of the cost, false sharing is all that matters; likewise true sharing.
const DOMINANT: f64 = 0.8;
/// Writes seen less often than this, relative to all sightings, cannot explain the line's cost.
const RARE_WRITES: f64 = 0.000_5;
/// With fewer sampled writes, a finding rests on the watchpoints.
const ENOUGH_WRITES: u64 = 16;

#[derive(Clone, Copy, Debug, Default)]
pub struct Judgement {
    pub verdict: Verdict,
    pub basis: Option<Basis>,
    pub false_share: f64,
}

impl Judgement {
    /// Of a kind that [`classify`] can tell.
    fn contended(basis: Basis) -> Self {
        Self { verdict: Verdict::Unclear, basis: Some(basis), false_share: 0.0 }
    }

    fn harmless(verdict: Verdict) -> Self {
        Self { verdict, ..Self::default() }
    }
}

pub fn judge(tally: &Tally, run: &Run, line: &Evidence<'_>) -> Judgement {
    let has = |counter| line.count.classes.samples_with(counter) > 0;
    let harmless = harmless_by_its_users(line.accesses);
    if line.count.classes.transfers() > 0 {
        return match harmless {
            Some(Verdict::Private) if only_migrates(line.accesses) => {
                Judgement::harmless(Verdict::Private)
            }
            _ => Judgement::contended(Basis::Transfers),
        };
    }
    // A source that reports transfers reports them for loads, so only stores can hide one.
    let is_refuted = (run.reports_hitm || run.reports_peer)
        && !has(Counter::StoreL1Miss)
        && !has(Counter::StoreNoLevel);
    let concurrency = concurrency::judge(&line.count.overlap);
    let writes = sampled_writes(line.accesses);
    let is_rare = writes == 0 || ratio(writes, line.count.sightings) < RARE_WRITES;

    let is_watched = line.accesses.iter().any(|(key, access)| tally.is_written_fast(key, access))
        && concurrency::met_repeatedly(&line.count.overlap);
    Judgement::harmless(match (harmless, concurrency) {
        (Some(verdict), _) => verdict,
        (None, Concurrency::InTurns) => Verdict::TakesTurns,
        _ if users_follow_each_other(tally, line.accesses) => Verdict::TakesTurns,
        (None, Concurrency::Simultaneous) if is_refuted => Verdict::NoTransfers,
        (None, Concurrency::Simultaneous)
            if !is_rare && (!is_watched || writes >= ENOUGH_WRITES) =>
        {
            return Judgement::contended(Basis::ConcurrentSamples);
        }
        _ if is_watched => return Judgement::contended(Basis::Watchpoints),
        (None, Concurrency::Simultaneous) => Verdict::RarelyWritten,
        (None, Concurrency::Unknown) => Verdict::TooFewSamples,
    })
}

/// Tells false from true sharing. This takes the longest, so it is done only for lines that are kept.
pub fn classify(tally: &Tally, line: &Evidence<'_>, judgement: Judgement) -> Judgement {
    if judgement.verdict != Verdict::Unclear {
        return judgement;
    }
    let share = if sharing::changes_hands(&line.count.overlap) {
        Some(1.0)
    } else {
        sharing::false_share(&users(tally, line.accesses))
    };
    let verdict = match share {
        None => Verdict::Unclear,
        Some(share) if share >= DOMINANT => Verdict::FalseSharing,
        Some(share) if share <= 1.0 - DOMINANT => Verdict::TrueSharing,
        Some(_) => Verdict::Mixed,
    };
    Judgement { verdict, false_share: share.unwrap_or(0.0), ..judgement }
}

/// The verdict, if who uses the line rules out contention whatever the timing.
fn harmless_by_its_users(accesses: Accesses<'_>) -> Option<Verdict> {
    let mut keys = accesses.iter().map(|(key, _)| key);
    let Some(first) = keys.clone().next() else {
        return Some(Verdict::TooFewSamples);
    };
    if keys.clone().all(|key| key.thread == first.thread) {
        Some(Verdict::Private)
    } else if keys.clone().all(|key| !key.usage.writes()) {
        Some(Verdict::ReadOnly)
    } else {
        keys.all(|key| key.cpu == first.cpu && key.cpu != Entry::UNKNOWN_CPU)
            .then_some(Verdict::SameCpu)
    }
}

/// A new thread may get the stack or the heap of one that ended within the same time slot.
fn users_follow_each_other(tally: &Tally, accesses: Accesses<'_>) -> bool {
    let mut threads: Vec<_> = accesses.iter().map(|(key, _)| key.thread).collect();
    let life = |thread: ThreadId| &tally.roster.get(thread).life;
    threads.sort_unstable_by_key(|&thread| (life(thread).start, thread));
    threads.dedup();
    threads.array_windows().all(|&[earlier, later]| life(earlier).end <= life(later).start)
}

/// Whether the one thread that was seen can have taken the line from its own last CPU.
fn only_migrates(accesses: Accesses<'_>) -> bool {
    accesses.iter().any(|(key, _)| key.usage.writes())
        && accesses.iter().any(|(key, _)| key.cpu != accesses[0].0.cpu)
}

fn sampled_writes(accesses: Accesses<'_>) -> u64 {
    let writes = accesses.iter().filter(|(key, _)| key.usage.writes());
    writes.map(|(_, access)| u64::from(access.amounts.sightings)).sum()
}

fn users(tally: &Tally, accesses: Accesses<'_>) -> Vec<User<SiteId, (u64, u64)>> {
    let mut by_thread = accesses.to_vec();
    by_thread.sort_by_key(|(key, _)| key.thread);
    let function = |site| tally.counts.sites.get(site).function();
    // An out-of-line atomic acts for its caller. It is linked into each module that uses it, so a
    // call from another module is not to one.
    let client = |key: &AccessKey| {
        let (module, _) = function(key.site).filter(|_| key.usage == Usage::Atomic)?;
        function(key.caller?).filter(|caller| caller.0 == module)
    };
    let user = |accesses: Accesses<'_>| User {
        life: tally.roster.get(accesses[0].0.thread).life.clone(),
        touches: accesses
            .iter()
            .map(|(key, access)| Touch {
                bytes: ByteMask::new(key.offset, key.size),
                writes: key.usage.writes(),
                seen: access.amounts.seen(),
                weight: access.amounts.weight,
                cpu: key.cpu,
                site: key.site,
                function: function(key.site),
                client: client(key),
            })
            .collect(),
    };
    by_thread.chunk_by(|(a, _), (b, _)| a.thread == b.thread).map(user).collect()
}
