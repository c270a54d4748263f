//! ORC, the table that an x86-64 kernel keeps in place of call frame information.

use bytemuck::{Pod, Zeroable};

use super::kallsyms::Kallsyms;
use super::memory::KernelMemory;
use crate::image::traits::{FrameRule, ReturnAddress};
use crate::instructions::Architecture;
use crate::instructions::instruction::Sum;

const RETURN_ADDRESS: i16 = 8;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct OrcEntry {
    stack_offset: i16,
    frame_offset: i16,
    /// The low four bits say which register `stack_offset` is added to.
    registers: u8,
    kind: u8,
}

/// The table of the kernel proper. It stays in the kernel, and is searched there.
#[derive(Debug)]
pub(crate) struct Orc {
    /// Sorted code addresses, each as a 32-bit distance from its own place.
    addresses: u64,
    rows: u64,
    count: u64,
    /// The row of a function's first instruction. The numbers of registers and kinds have changed
    /// between releases, and this one shows those of the stack pointer and of an ordinary call.
    on_entry: OrcEntry,
}

impl Orc {
    pub(crate) fn find(kallsyms: &Kallsyms, memory: &KernelMemory) -> Option<Self> {
        let addresses = kallsyms.between("__start_orc_unwind_ip", "__stop_orc_unwind_ip")?;
        let rows = kallsyms.between("__start_orc_unwind", "__stop_orc_unwind")?;
        let count = addresses.end.checked_sub(addresses.start)? / 4;
        if rows.end.checked_sub(rows.start)? != count * size_of::<OrcEntry>() as u64 {
            return None;
        }
        let orc = Self {
            addresses: addresses.start,
            rows: rows.start,
            count,
            on_entry: OrcEntry::zeroed(),
        };
        let on_entry = orc.row_at(kallsyms.address_of("schedule")?, memory)?;
        (on_entry.stack_offset == RETURN_ADDRESS).then_some(Self { on_entry, ..orc })
    }

    pub(crate) fn rule_at(&self, address: u64, memory: &KernelMemory) -> Option<FrameRule> {
        let form = |row: OrcEntry| (row.registers & 0xf, row.kind);
        let row = self.row_at(address, memory).filter(|&row| form(row) == form(self.on_entry))?;
        Some(FrameRule {
            cfa: Sum::offset(Architecture::X86_64.stack_pointer(), row.stack_offset.into()),
            return_address: ReturnAddress::AtCfa((-RETURN_ADDRESS).into()),
            saved_frame_pointer: None,
        })
    }

    fn row_at(&self, address: u64, memory: &KernelMemory) -> Option<OrcEntry> {
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            let place = self.addresses + 4 * middle;
            if place.wrapping_add_signed(memory.value::<i32>(place)?.into()) <= address {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        memory.value(self.rows + low.checked_sub(1)? * size_of::<OrcEntry>() as u64)
    }
}
