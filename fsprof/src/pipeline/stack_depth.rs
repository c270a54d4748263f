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
    /// What the copies that now arrive were asked for.
    asked: Option<u64>,
}

/// A copy that notes how far up it is read.
pub(crate) struct GaugedCopy<'a> {
    copy: &'a StackCopy,
    end: Cell<u64>,
}

impl StackDepth {
    /// Twice the need, so that few copies turn out too short.
    pub(crate) fn ask(&mut self) -> u64 {
        *self.asked.insert(self.needed.map_or(LARGEST_COPY, |needed| 2 * needed))
    }

    /// Tells whether the copy had all that was read of it, as far as any copy could.
    pub(crate) fn learn(&mut self, GaugedCopy { copy, end }: GaugedCopy<'_>) -> bool {
        let stack = copy.header.registers[Architecture::HOST.stack_pointer().index()];
        let needed = end.get().saturating_sub(stack);
        self.needed = self.needed.max(Some(needed));
        let is_cut = end.get().saturating_sub(copy.header.start) > copy.pieces.len() as u64;
        !is_cut || self.asked.is_none_or(|asked| needed <= asked)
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
    fn a_deeper_stack_costs_one_copy_and_one_past_any_copy_none() {
        let header =
            StackHeader { registers: [4096; _], start: 4096, readable: 3, ..Zeroable::zeroed() };
        let (copy, mut depth) =
            (StackCopy { header, pieces: vec![0; 1024] }, StackDepth::default());
        let round = |offset: u64| {
            let (asked, gauged) = (depth.ask(), GaugedCopy::new(&copy));
            gauged.read(4096 + offset, 8);
            (asked, depth.learn(gauged))
        };
        let expected = [(LARGEST_COPY, true), (400, true), (400, false), (4000, true)];
        assert_eq!([192, LARGEST_COPY, 1992, 1992].map(round), expected);
    }
}
