//! Call frame information: where functions lie, and where their frames and return addresses are.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, FrameDescriptionEntry, Register, RegisterRule, UnwindContext,
    UnwindSection,
};

use crate::image::bytes::SectionReader;
use crate::image::traits::{FrameRule, ReturnAddress};
use crate::instructions::instruction::{Reg, Sum};

/// An index of `.eh_frame` or `.debug_frame`.
#[derive(Debug)]
pub(crate) struct CfiIndex<Section> {
    section: Section,
    bases: BaseAddresses,
    /// Each function's first address and the offset of its entry, sorted.
    starts: Vec<(u64, usize)>,
}

impl<Section: UnwindSection<SectionReader>> CfiIndex<Section> {
    /// Indexes the section, which is loaded at `address`, up to its first damaged entry.
    pub(crate) fn new(section: Section, address: u64) -> Self {
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut starts = Vec::new();
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(Section::cie_from_offset)
                // Linkers leave the entries of discarded functions at 0.
                && function.initial_address() != 0
            {
                starts.push((function.initial_address(), function.offset()));
            }
        }
        starts.sort_unstable();
        Self { section, bases, starts }
    }

    pub(crate) fn function_at(&self, address: u64) -> Option<Range<u64>> {
        self.entry_at(address).map(|entry| entry.initial_address()..entry.end_address())
    }

    pub(crate) fn rule_at(&self, address: u64, frame_pointer: Reg) -> Option<FrameRule> {
        let entry = self.entry_at(address)?;
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.section, &self.bases, &mut context, address);
        let row = row.ok()?;
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
            return None;
        };
        let link = entry.cie().return_address_register();
        let held_in =
            |register| integer(register).map_or(ReturnAddress::Unknown, ReturnAddress::In);
        let return_address = match row.register(link) {
            Some(RegisterRule::Offset(offset)) => ReturnAddress::AtCfa(offset),
            Some(RegisterRule::Register(other)) => held_in(other),
            None | Some(RegisterRule::SameValue) => held_in(link),
            Some(_) => ReturnAddress::Unknown,
        };
        let saved_frame_pointer = match row.register(Register(frame_pointer.0.into())) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        let cfa = Sum::offset(integer(register)?, offset);
        Some(FrameRule { cfa, return_address, saved_frame_pointer })
    }

    fn entry_at(&self, address: u64) -> Option<FrameDescriptionEntry<SectionReader>> {
        let after = self.starts.partition_point(|&(start, _)| start <= address);
        let &(_, offset) = self.starts[..after].last()?;
        let entry =
            self.section.fde_from_offset(&self.bases, offset.into(), Section::cie_from_offset);
        entry.ok().filter(|entry| entry.contains(address))
    }
}

fn integer(register: Register) -> Option<Reg> {
    u8::try_from(register.0).ok().map(Reg).filter(|&reg| reg < Reg::THREAD)
}
