//! Counts how often two threads on two CPUs were seen at one thing at about the same time.
//!
//! Sightings are kept only until their window of time has passed. Then the conflicting pairs in
//! it are counted at several scales of time, without visiting each pair.

use fsprof_common::sighting::Entry;

use super::ThreadId;
use super::bytes::Footprint;

/// The lengths, in time slots, of the spans within which pairs are counted.
pub(crate) const SCALES: [u64; 4] = [1, 4, 16, 64];
const WINDOW: u64 = SCALES[SCALES.len() - 1];
/// A recording without times has all its samples in one slot.
const MOST_MARKS: usize = 1 << 19;
const RECENT: usize = 8;

/// By scale. A pair conflicts if its threads differ, its CPUs differ, and one of the two writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Overlap {
    pub(crate) pairs: [u32; SCALES.len()],
    /// The spans that held at least one pair.
    pub(crate) spans: [u32; SCALES.len()],
    /// Some of the conflicting pairs within one slot.
    pub(crate) with_another: Clashes,
    /// A thread's successive sightings.
    pub(crate) with_itself: Clashes,
}

/// Pairs with a write, and those of them in which it was to bytes that both used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Clashes {
    pub(crate) pairs: u32,
    pub(crate) clashes: u32,
}

impl Clashes {
    fn among<'a, K: 'a>(pairs: impl Iterator<Item = [&'a SlotMark<K>; 2]>) -> Self {
        let mut sum = Self::default();
        for [a, b] in pairs.filter(|pair| pair.iter().any(|mark| mark.bytes.writes())) {
            sum.add(Self { pairs: 1, clashes: a.bytes.clashes_with(b.bytes).into() });
        }
        sum
    }

    fn add(&mut self, other: Self) {
        self.pairs = self.pairs.saturating_add(other.pairs);
        self.clashes = self.clashes.saturating_add(other.clashes);
    }
}

#[derive(Clone, Copy)]
struct SlotMark<K> {
    window: u32,
    key: K,
    slot: u8,
    thread: ThreadId,
    cpu: u32,
    bytes: Footprint,
}

impl<K: Copy> SlotMark<K> {
    fn place(&self) -> (u32, K, u8, ThreadId, u32) {
        (self.window, self.key, self.slot, self.thread, self.cpu)
    }
}

pub(crate) struct Marks<K> {
    marks: Vec<SlotMark<K>>,
    oldest_window: u32,
}

impl<K> Default for Marks<K> {
    fn default() -> Self {
        Self { marks: Vec::new(), oldest_window: 0 }
    }
}

/// Where an entry lies in time, and whose it is.
#[derive(Clone, Copy)]
pub(crate) struct Presence {
    first_slot: u64,
    slots: u128,
    thread: ThreadId,
    cpu: u32,
}

impl Presence {
    pub(crate) fn new(entry: &Entry, thread: ThreadId, slot_ns: u64) -> Self {
        Self {
            first_slot: entry.first_ns / slot_ns,
            slots: u128::from(entry.slots[1]) << 64 | u128::from(entry.slots[0]),
            thread,
            // Two threads that are sampled at the same time are not on one CPU for long.
            cpu: if entry.cpu == Entry::UNKNOWN_CPU { !thread.0 } else { entry.cpu },
        }
    }

    /// Its slots, if the first that it could have is numbered `first`.
    pub(crate) fn slots_from(&self, first: u64) -> impl Iterator<Item = u64> {
        let rest = std::iter::successors(Some(self.slots), |it| Some(it & it.checked_sub(1)?));
        let bits = rest.take_while(|&it| it != 0).map(u128::trailing_zeros);
        bits.map(move |bit| first.saturating_add(bit.into()))
    }

    /// The slot in the middle of its own, numbered in the same way.
    pub(crate) fn middle_from(&self, first: u64) -> u64 {
        first + u64::from((self.slots | 1).ilog2() / 2)
    }
}

impl<K: Copy + Ord> Marks<K> {
    pub(crate) fn add(&mut self, key: K, presence: &Presence, bytes: Footprint) {
        let Presence { first_slot, thread, cpu, .. } = *presence;
        for slot in presence.slots_from(first_slot) {
            let (window, slot) = (window_of(slot), (slot % WINDOW) as u8);
            let mark = SlotMark { window, key, slot, thread, cpu, bytes };
            // Most repeats are recent, and merging them now spares sorting them later.
            match self.marks.iter_mut().rev().take(RECENT).find(|it| it.place() == mark.place()) {
                Some(recent) => recent.bytes.add(bytes),
                None => self.marks.push(mark),
            }
        }
    }

    /// Counts the windows that ended before `now`, given that entries come in order of time.
    pub(crate) fn settle_before(&mut self, now: &Presence, found: impl FnMut(K, Overlap)) {
        let window = window_of(now.first_slot);
        if self.marks.len() >= MOST_MARKS {
            self.settle_all(found);
        } else if window > self.oldest_window {
            self.settle(window, found);
            self.oldest_window = window;
        }
    }

    pub(crate) fn settle_all(&mut self, found: impl FnMut(K, Overlap)) {
        self.settle(u32::MAX, found);
    }

    fn settle(&mut self, before: u32, mut found: impl FnMut(K, Overlap)) {
        self.marks.sort_unstable_by_key(SlotMark::place);
        self.marks.dedup_by(|next, kept| {
            let is_same = next.place() == kept.place();
            if is_same {
                kept.bytes.add(next.bytes);
            }
            is_same
        });
        let due = self.marks.partition_point(|mark| mark.window < before);
        let mut users = Vec::new();
        for marks in self.marks[..due].chunk_by(|a, b| (a.window, a.key) == (b.window, b.key)) {
            if conflicts(marks, &mut users) > 0 {
                found(marks[0].key, count(marks, &mut users));
            }
        }
        self.marks.drain(..due);
    }
}

impl Overlap {
    pub(crate) fn add(&mut self, other: Self) {
        self.with_another.add(other.with_another);
        self.with_itself.add(other.with_itself);
        for scale in 0..SCALES.len() {
            self.pairs[scale] = self.pairs[scale].saturating_add(other.pairs[scale]);
            self.spans[scale] = self.spans[scale].saturating_add(other.spans[scale]);
        }
    }
}

fn window_of(slot: u64) -> u32 {
    (slot / WINDOW).try_into().unwrap_or(u32::MAX).min(u32::MAX - 1)
}

fn count<K>(marks: &[SlotMark<K>], users: &mut Vec<(ThreadId, u32)>) -> Overlap {
    let neighbours = marks.array_windows().map(|[a, b]| [a, b]);
    let meetings =
        neighbours.filter(|[a, b]| a.slot == b.slot && a.thread != b.thread && a.cpu != b.cpu);
    let mut by_thread: Vec<_> = marks.iter().collect();
    by_thread.sort_by_key(|mark| mark.thread);
    let repeats = by_thread.array_windows().copied().filter(|[a, b]| a.thread == b.thread);
    let mut overlap = Overlap {
        with_another: Clashes::among(meetings),
        with_itself: Clashes::among(repeats),
        ..Overlap::default()
    };
    for (scale, length) in SCALES.into_iter().enumerate() {
        for span in marks.chunk_by(|a, b| u64::from(a.slot) / length == u64::from(b.slot) / length)
        {
            let pairs = conflicts(span, users).try_into().unwrap_or(u32::MAX);
            overlap.pairs[scale] = overlap.pairs[scale].saturating_add(pairs);
            overlap.spans[scale] += u32::from(pairs > 0);
        }
    }
    overlap
}

fn conflicts<K>(marks: &[SlotMark<K>], users: &mut Vec<(ThreadId, u32)>) -> usize {
    if marks.iter().all(|it| !it.bytes.writes())
        || marks.iter().all(|it| it.thread == marks[0].thread)
    {
        return 0;
    }
    let mut among = |with_writers: bool| {
        users.clear();
        let chosen = marks.iter().filter(|mark| with_writers || !mark.bytes.writes());
        users.extend(chosen.map(|mark| (mark.thread, mark.cpu)));
        pairs_apart(users)
    };
    among(true) - among(false)
}

/// The pairs that differ in both thread and CPU, by inclusion and exclusion.
fn pairs_apart(users: &mut [(ThreadId, u32)]) -> usize {
    let pairs = |group: &[(ThreadId, u32)]| group.len() * group.len().saturating_sub(1) / 2;
    users.sort_unstable();
    let same_both: usize = users.chunk_by(|a, b| a == b).map(pairs).sum();
    let same_thread: usize = users.chunk_by(|a, b| a.0 == b.0).map(pairs).sum();
    users.sort_unstable_by_key(|&(_, cpu)| cpu);
    let same_cpu: usize = users.chunk_by(|a, b| a.1 == b.1).map(pairs).sum();
    pairs(users) + same_both - same_thread - same_cpu
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn counts_what_visiting_every_pair_counts(
            seen in prop::collection::vec((0..4u32, 0..3u32, any::<bool>()), 1..30),
        ) {
            let mark = |&(thread, cpu, writes)| {
                SlotMark { window: 0, key: (), slot: 0, thread: ThreadId(thread), cpu, bytes: Footprint::whole(writes) }
            };
            let marks: Vec<_> = seen.iter().map(mark).collect();
            let ordered_pairs = marks.iter().flat_map(|a| marks.iter().map(move |b| (a, b)));
            let expected = ordered_pairs
                .filter(|(a, b)| a.thread < b.thread && a.cpu != b.cpu && (a.bytes.writes() || b.bytes.writes()));
            prop_assert_eq!(conflicts(&marks, &mut Vec::new()), expected.count());
        }
    }
}
