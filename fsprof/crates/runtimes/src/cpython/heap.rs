//! Where objects start. A free-threaded build allocates them with mimalloc, in pages of their own.
//!
//! A segment is aligned to its size, and starts with a table of its slices. A page is a run of
//! slices, cut into equal blocks.

use std::ops::Range;

use super::CPython;
use super::offsets::TYPE_OF_OBJECT;
use crate::memory::within;

const SEGMENT_SIZE: u64 = 32 << 20;
const SLICE_SIZE: u64 = 64 << 10;
const SLICE_TABLE: u64 = 264;
const SLICE_ENTRY: u64 = 96;
/// The weak references and the dict that lie before an instance of most classes.
const PRE_HEADER: u64 = 16;

#[derive(Clone, Copy, Hash)]
pub(super) struct Page {
    start: u64,
    block_size: u64,
    pre_header: u64,
}

impl CPython {
    /// From the start of the object that holds `address` to the end of its block.
    pub(super) fn block(&self, address: u64) -> Option<Range<u64>> {
        let slice = address - address % SLICE_SIZE;
        // A slice that is read and holds no objects must replace one that did.
        let stamp =
            || Some(self.read_page(slice)).filter(|_| self.memory.get::<u8>(slice).is_some());
        let page = self.pages.get(&self.memory, slice, stamp, || self.read_page(slice))?;
        let block = address - (address - page.start) % page.block_size;
        Some(block + page.pre_header..block + page.block_size).filter(|it| it.contains(&address))
    }

    fn read_page(&self, slice: u64) -> Option<Page> {
        let segment = slice - slice % SEGMENT_SIZE;
        let entry = |index: u64| -> Option<[u8; 32]> {
            self.memory.get(segment + SLICE_TABLE + index * SLICE_ENTRY)
        };
        let index = (slice - segment) / SLICE_SIZE;
        let back = u64::from(within::<u32>(&entry(index)?, 4)?);
        let first = index.checked_sub(back / SLICE_ENTRY).filter(|_| back % SLICE_ENTRY == 0)?;
        let page = entry(first)?;
        let [slices, block_size] = [0, 28].map(|at| within::<u32>(&page, at).map_or(0, u64::from));
        let blocks = u64::from(within::<u16>(&page, 12)?);
        let is_page = index - first < slices
            && block_size >= 16
            && block_size % 8 == 0
            && (slices * SLICE_SIZE / block_size)
                .checked_sub(blocks)
                .is_some_and(|spare| spare <= 3);
        // Each page is tagged with its heap: plain memory, objects, and two kinds that are collected.
        let pre_header = match page[8] >> 3 & 0xf {
            1 | 2 => 0,
            3 => PRE_HEADER,
            _ => return None,
        };
        is_page.then_some(Page { start: segment + first * SLICE_SIZE, block_size, pre_header })
    }

    /// The type of an object in a binary's own data. Those have no owner, and the highest count.
    pub(super) fn immortal_type(&self, start: u64) -> Option<u64> {
        let read = || {
            let header: [u8; 32] = self.memory.get(start)?;
            (within(&header, 0) == Some(0_u64) && within(&header, 12) == Some(u32::MAX))
                .then_some(())?;
            within(&header, TYPE_OF_OBJECT.into())
        };
        self.immortals.get(&self.memory, start, || Some(()), read)
    }
}
