//! The calls that led to accesses, and to the heap blocks that those were in.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use fsprof_common::sighting::Sighting;
use fsprof_profile::{DEEPEST_STACK, Frames, MOST_STACKS_OF_AN_ACCESS};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::pieces::pieces;
use super::{LineKey, SiteId, Tally, ThreadId};

const MOST_PLACES: usize = 1 << 15;
const MOST_STACKS: usize = 1 << 16;
const MOST_BLOCKS: usize = 1 << 20;

/// The sites of calls, the innermost first.
pub(crate) type Stack = Arc<[SiteId]>;

/// A line, an offset in it, a thread and an instruction.
pub(crate) type AccessPlace = (LineKey, u16, ThreadId, SiteId);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Block {
    pub address: u64,
    pub size: u64,
    pub stack: Stack,
}

/// Counts a few values for each key. When it is full, the keys that were seen least make room.
pub(crate) struct Counted<Key, Value>(FxHashMap<Key, SmallVec<[(Value, u64); 1]>>);

#[derive(Default)]
pub(crate) struct Stacks {
    pub of_accesses: Counted<AccessPlace, Stack>,
    pub blocks_of_accesses: Counted<AccessPlace, Block>,
    known: FxHashSet<Stack>,
    /// By process and address. A block stays until another is allocated in its place.
    blocks: BTreeMap<(u32, u64), Block>,
}

impl<Key, Value> Default for Counted<Key, Value> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Key: Hash + Eq, Value: PartialEq> Counted<Key, Value> {
    pub(crate) fn get(&self, key: &Key) -> &[(Value, u64)] {
        self.0.get(key).map_or(&[], |values| values)
    }

    fn add(&mut self, key: Key, value: Value) {
        if self.0.len() >= MOST_PLACES {
            let seen = |values: &[(Value, u64)]| values.iter().map(|it| it.1).sum::<u64>();
            let mut counts: Vec<_> = self.0.values().map(|values| seen(values)).collect();
            let (_, &mut median, _) = counts.select_nth_unstable(MOST_PLACES / 2);
            self.0.retain(|_, values| seen(values) > median);
        }
        let values = self.0.entry(key).or_default();
        match values.iter().position(|(known, _)| *known == value) {
            Some(known) => values[known].1 += 1,
            None if values.len() < MOST_STACKS_OF_AN_ACCESS => values.push((value, 1)),
            None => {}
        }
    }
}

impl Stacks {
    /// `None` if there are no blocks.
    pub(super) fn only_blocks(self) -> Option<Self> {
        (!self.blocks.is_empty()).then(|| Self { blocks: self.blocks, ..Self::default() })
    }
}

impl Tally {
    /// Notes the calls that led to a sighting: native ones by their return addresses, and then
    /// those of a language runtime.
    pub fn add_stack(&mut self, sighting: &Sighting, returns: &[u64], outer: &[Frames]) {
        let stack = self.intern_stack(sighting.task.pid, returns, outer);
        if let Some(place) = self.place_of(sighting).filter(|_| !stack.is_empty()) {
            self.counts.stacks.of_accesses.add(place, stack);
        }
    }

    /// Notes a new heap block, and the calls that led to the allocator. Tells whether it is kept.
    pub fn add_block(&mut self, pid: u32, [address, size]: [u64; 2], returns: &[u64]) -> bool {
        let stack = self.intern_stack(pid, returns, &[]);
        self.forget_blocks_in(pid, &(address..address.saturating_add(size.max(1))));
        let blocks = &mut self.counts.stacks.blocks;
        let is_kept = !stack.is_empty() && blocks.len() < MOST_BLOCKS;
        blocks.extend(is_kept.then_some(((pid, address), Block { address, size, stack })));
        is_kept
    }

    /// For when an allocation was missed, which may have taken the place of any block.
    pub fn forget_blocks(&mut self) {
        self.counts.stacks.blocks.clear();
    }

    pub(super) fn forget_blocks_in(&mut self, pid: u32, addresses: &Range<u64>) {
        let blocks = &mut self.counts.stacks.blocks;
        while let Some((&key, old)) = blocks.range((pid, 0)..(pid, addresses.end)).next_back()
            && old.address.saturating_add(old.size.max(1)) > addresses.start
        {
            blocks.remove(&key);
        }
    }

    /// A forked child has copies of its parent's blocks, as far as there is room for them.
    pub(super) fn inherit_blocks(&mut self, pid: u32, parent: u32) {
        self.forget_blocks_in(pid, &(0..u64::MAX));
        let blocks = &mut self.counts.stacks.blocks;
        let parents = blocks
            .range((parent, 0)..=(parent, u64::MAX))
            .take(MOST_BLOCKS.saturating_sub(blocks.len()) / 2);
        let copies: Vec<_> = parents.map(|(_, it)| ((pid, it.address), it.clone())).collect();
        blocks.extend(copies);
    }

    pub(super) fn count_block(&mut self, sighting: &Sighting) {
        let Sighting { task, address, .. } = *sighting;
        let mut below = self.counts.stacks.blocks.range((task.pid, 0)..=(task.pid, address));
        let block = below.next_back().filter(|(_, it)| address - it.address < it.size);
        if let Some(block) = block.map(|(_, block)| block.clone())
            && let Some(place) = self.place_of(sighting)
        {
            self.counts.stacks.blocks_of_accesses.add(place, block);
        }
    }

    fn place_of(&mut self, sighting: &Sighting) -> Option<AccessPlace> {
        let Sighting { task, address, ip, .. } = *sighting;
        let (object, offset) = self.spaces.locate(task.pid, address);
        let piece = pieces(offset, 1, self.line_size).pop()?;
        let site = self.counts.sites.intern(self.spaces.code(task.pid, ip), ip);
        let thread = self.thread_table.sampled(task, 0);
        Some((LineKey { object, start: piece.start }, piece.offset, thread, site))
    }

    /// It ends before the first address that is in no code: a chain of frame pointers can run wild.
    fn intern_stack(&mut self, pid: u32, returns: &[u64], outer: &[Frames]) -> Stack {
        let site = |address: &u64| {
            let call = address.checked_sub(1)?;
            Some(self.counts.sites.intern(Some(self.spaces.code(pid, call)?), call))
        };
        let mut sites: Vec<_> = returns.iter().take(DEEPEST_STACK).map_while(site).collect();
        let outer = outer.iter().take(DEEPEST_STACK - sites.len());
        sites.extend(outer.map(|frames| self.counts.sites.intern_frames(frames)));
        let known = &mut self.counts.stacks.known;
        if let Some(stack) = known.get(&sites[..]) {
            return Arc::clone(stack);
        }
        if known.len() >= MOST_STACKS {
            known.clear();
        }
        let stack = Stack::from(sites);
        known.insert(Arc::clone(&stack));
        stack
    }
}
