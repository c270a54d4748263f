//! A thread's registers and the top of its stack. It may hold secrets, so only its return
//! addresses are kept.

use bytemuck::Zeroable;
use fsprof_common::recipe::TargetMemory;
use fsprof_common::snapshot::{Snapshot, StackWindow};
use fsprof_common::stack_copy::{PIECE_BYTES, StackHeader};

pub struct StackCopy {
    pub header: StackHeader,
    pub pieces: Vec<u8>,
}

impl StackCopy {
    pub(crate) fn parse(record: &[u8]) -> Option<Self> {
        let (header, pieces) = record.split_at_checked(size_of::<StackHeader>())?;
        Some(Self { header: bytemuck::pod_read_unaligned(header), pieces: pieces.to_vec() })
    }

    /// The same moment as a sample, with the first bytes of the copy as its stack.
    pub fn snapshot(&self) -> Snapshot {
        let StackHeader { task, cpu, time_ns, registers, .. } = self.header;
        let mut snapshot = Snapshot { task, cpu, time_ns, registers, ..Snapshot::zeroed() };
        if let Some(&bytes) = self.pieces.first_chunk().filter(|_| self.header.readable & 1 != 0) {
            snapshot.stack = StackWindow { start: self.header.start, bytes };
        }
        snapshot
    }
}

impl TargetMemory for StackCopy {
    fn read(&self, address: u64, bytes: u8) -> Option<u64> {
        let first = usize::try_from(address.checked_sub(self.header.start)?).ok()?;
        let last = first.checked_add(usize::from(bytes).checked_sub(1)?)?;
        let bytes = self.pieces.get(first..=last)?;
        let was_read = |offset: usize| self.header.readable >> (offset / PIECE_BYTES) & 1 != 0;
        (was_read(first) && was_read(last))
            .then(|| bytes.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
}
