//! A map from ranges of addresses to values, whose copies share all that they have in common.
//!
//! A forked child starts with its parent's mappings and changes a few. So the ranges are kept in
//! chunks, and a change copies only the chunk that it touches.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

const LONGEST_CHUNK: usize = 256;
/// Of those that are filled in order of address.
const MEAN_CHUNK: u64 = 64;

/// What later insertions have left of a range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MappedRange<T> {
    pub start: u64,
    pub end: u64,
    pub value: T,
}

/// In order of address, and never empty.
pub(crate) type Chunk<T> = Arc<Vec<MappedRange<T>>>;

#[derive(Clone, Debug)]
pub(crate) struct IntervalMap<T> {
    /// Each with the start of its first interval.
    chunks: Vec<(u64, Chunk<T>)>,
}

/// Lets maps that were filled apart share their equal chunks. That is how workers come to be known
/// which were forked before the run began: each with a list of all its mappings, in order.
pub(crate) struct ChunkPool<T>(FxHashMap<u64, Weak<Vec<MappedRange<T>>>>);

impl<T> Default for IntervalMap<T> {
    fn default() -> Self {
        Self { chunks: Vec::new() }
    }
}

impl<T> Default for ChunkPool<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Clone + Eq> IntervalMap<T> {
    /// Replaces whatever the map had in the range of `new`.
    pub(crate) fn insert(&mut self, new: MappedRange<T>, pool: &mut ChunkPool<T>) {
        if new.start >= new.end || self.at(new.start) == Some(&new) {
            return;
        }
        // Where a chunk begins depends on the address alone, so that similar lists agree on it.
        let begins_chunk = || FxBuildHasher.hash_one(new.start).is_multiple_of(MEAN_CHUNK);
        if self.end().is_none_or(|end| end <= new.start && begins_chunk()) {
            self.chunks.last_mut().into_iter().for_each(|(_, full)| pool.share(full));
            return self.chunks.push((new.start, Arc::new(vec![new])));
        }
        let (first, last) = (self.chunk_at(new.start), self.chunk_at(new.end - 1));
        let upper = self.chunks.drain(first + 1..=last).next_back();
        let (start, chunk) = &mut self.chunks[first];
        let intervals = Arc::make_mut(chunk);
        intervals.extend(upper.iter().flat_map(|(_, upper)| upper.iter().cloned()));
        overwrite(intervals, new);
        *start = intervals[0].start;
        if intervals.len() > LONGEST_CHUNK {
            let upper = intervals.split_off(intervals.len() / 2);
            intervals.shrink_to_fit();
            self.chunks.insert(first + 1, (upper[0].start, Arc::new(upper)));
        }
    }

    pub(crate) fn at(&self, address: u64) -> Option<&MappedRange<T>> {
        let (_, chunk) = self.chunks.get(self.chunk_at(address))?;
        chunk.get(chunk.partition_point(|it| it.end <= address)).filter(|it| it.start <= address)
    }

    /// Where the highest interval ends.
    pub(crate) fn end(&self) -> Option<u64> {
        Some(self.chunks.last()?.1.last()?.end)
    }

    /// Those that start at or below `address`, and those that start above it, each nearest first.
    pub(crate) fn around(
        &self,
        address: u64,
    ) -> (impl Iterator<Item = &MappedRange<T>>, impl Iterator<Item = &MappedRange<T>>) {
        let (lower, rest) = self.chunks.split_at(self.chunk_at(address));
        let (own, higher) = rest.split_first().map_or((&[][..], rest), |(own, it)| (&own.1, it));
        let (below, above) = own.split_at(own.partition_point(|it| it.start <= address));
        (
            lower.iter().flat_map(|(_, chunk)| chunk.iter()).chain(below).rev(),
            above.iter().chain(higher.iter().flat_map(|(_, chunk)| chunk.iter())),
        )
    }

    pub(crate) fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &MappedRange<T>> {
        let (below, above) = self.around(range.start);
        let first = below.take(1).filter(move |it| it.end > range.start);
        first.chain(above).take_while(move |it| it.start < range.end)
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = &Chunk<T>> {
        self.chunks.iter().map(|(_, chunk)| chunk)
    }

    /// The last that starts at or below `address`, or else the first.
    fn chunk_at(&self, address: u64) -> usize {
        self.chunks.partition_point(|&(start, _)| start <= address).saturating_sub(1)
    }
}

impl<T: Clone + Eq> ChunkPool<T> {
    fn share(&mut self, chunk: &mut Chunk<T>) {
        let start = chunk[0].start;
        if let Some(equal) = self.0.get(&start).and_then(Weak::upgrade).filter(|it| it == chunk) {
            *chunk = equal;
            return;
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, chunk| chunk.strong_count() > 0);
        }
        self.0.insert(start, Arc::downgrade(chunk));
    }
}

fn overwrite<T: Clone>(intervals: &mut Vec<MappedRange<T>>, new: MappedRange<T>) {
    let from = intervals.partition_point(|it| it.end <= new.start);
    let covered = from..intervals.partition_point(|it| it.start < new.end);
    let below = intervals[covered.clone()].first().filter(|it| it.start < new.start);
    let above = intervals[covered.clone()].last().filter(|it| it.end > new.end);
    let below = below.map(|it| MappedRange { end: new.start, ..it.clone() });
    let above = above.map(|it| MappedRange { start: new.end, ..it.clone() });
    intervals.splice(covered, below.into_iter().chain([new]).chain(above));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_and_its_earlier_copies_agree_with_a_plain_array() {
        const ADDRESSES: u64 = 4000;
        let (mut random, mut pool) = (fastrand::Rng::with_seed(1), ChunkPool::default());
        let (mut map, mut plain) = (IntervalMap::default(), vec![None; 4000]);
        let mut copies = Vec::new();
        for value in 0..6000 {
            let start = if value < 1000 { 3 * value + 9 } else { random.u64(..ADDRESSES) };
            let longest = if value % 500 == 499 { 1500 } else { 3 };
            let end = ADDRESSES.min(start + random.u64(..=longest));
            map.insert(MappedRange { start, end, value }, &mut pool);
            (start..end).for_each(|it| plain[usize::try_from(it).unwrap()] = Some(value));
            copies.extend((value % 499 == 0).then(|| (map.clone(), plain.clone())));
        }
        assert!(copies.iter().any(|(map, _)| map.chunks.len() > 10));
        for (map, plain) in copies {
            let found: Vec<_> = (0..ADDRESSES).map(|it| Some(map.at(it)?.value)).collect();
            assert_eq!(found, plain);
            let mut expected: Vec<_> = plain[1000..3000].iter().flatten().copied().collect();
            let mut found: Vec<_> = map.overlapping(1000..3000).map(|it| it.value).collect();
            expected.dedup();
            found.dedup();
            assert_eq!(found, expected);
        }
    }
}
