//! Learns how much of a stack is worth copying: as much as any unwinding has needed.

use std::cell::Cell;

use fsprof_binary::instructions::Architecture;
use fsprof_capture::event::StackCopy;
use fsprof_common::recipe::TargetMemory;
use fsprof_common::stack_copy::{PIECE_BYTES, PIECES_OF_A_SAMPLE};

const LARGEST_COPY: u64 = (PIECES_OF_A_SAMPLE * PIECE_BYTES) as u64;

/// In bytes above the stack pointer.
#[derive(Default)]
pub(crate) struct StackDepth {
    needed: Option<u64>,
}

/// A copy that notes how far up it is read.
pub(crate) struct GaugedCopy<'a> {
    copy: &'a StackCopy,
    end: Cell<u64>,
}

impl StackDepth {
    /// Twice the need, so that few copies turn out too short.
    pub(crate) fn wanted(&self) -> u64 {
        self.needed.map_or(LARGEST_COPY, |needed| 2 * needed)
    }

    /// Tells whether the copy had all that was read of it, as far as any copy could.
    pub(crate) fn learn(&mut self, gauged: &GaugedCopy<'_>) -> bool {
        let (StackCopy { header, pieces }, end) = (gauged.copy, gauged.end.get());
        let needed =
            end.saturating_sub(header.registers[Architecture::HOST.stack_pointer().index()]);
        let is_cut =
            needed > header.depth && end.saturating_sub(header.start) > pieces.len() as u64;
        // Unwinding ends at the cut, so the whole need is unknown.
        self.needed = self.needed.max(Some(if is_cut { LARGEST_COPY } else { needed }));
        !is_cut
    }
}

impl<'a> GaugedCopy<'a> {
    pub(crate) fn new(copy: &'a StackCopy) -> Self {
        Self { copy, end: Cell::new(0) }
    }
}

impl TargetMemory for GaugedCopy<'_> {
    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        if address.wrapping_sub(self.copy.header.start) < LARGEST_COPY {
            self.end.update(|end| end.max(address.saturating_add(bytes.into())));
        }
        self.copy.read(address, bytes)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use fsprof_common::stack_copy::StackHeader;

    use super::*;

    #[test]
    fn one_copy_that_is_too_short_has_all_later_ones_whole() {
        let mut depth = StackDepth::default();
        let round = |offset: u64| {
            let mut header = StackHeader { registers: [4096; _], ..Zeroable::zeroed() };
            (header.start, header.depth) = (4096, depth.wanted());
            let copy = StackCopy { header, pieces: vec![0; 1024] };
            let gauged = GaugedCopy::new(&copy);
            gauged.read(4096 + offset, 8);
            (header.depth.min(LARGEST_COPY), depth.learn(&gauged))
        };
        let expected = [(LARGEST_COPY, true), (400, true), (400, false), (LARGEST_COPY, true)];
        assert_eq!([192, LARGEST_COPY, 1992, 1992].map(round), expected);
    }
}
