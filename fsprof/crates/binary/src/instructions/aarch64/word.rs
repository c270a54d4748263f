//! The fields of an A64 instruction. Each is named by its lowest bit.

use crate::instructions::instruction::{Base, Reg, ScaledIndex, Sum, Width};

/// The register that is written, or that is loaded or stored.
pub(crate) const RD: u8 = 0;
/// The first source, or the base of an address.
pub(crate) const RN: u8 = 5;
/// The addend, or the second of a pair.
pub(crate) const RA: u8 = 10;
/// The second source, an index, or the status of a store.
pub(crate) const RM: u8 = 16;

#[derive(Clone, Copy)]
pub(crate) struct InstructionWord(pub u32);

impl InstructionWord {
    pub(crate) const fn bit(self, at: u8) -> bool {
        self.0 >> at & 1 != 0
    }

    /// A field of at most eight bits.
    pub(crate) const fn bits(self, at: u8, length: u8) -> u8 {
        (self.0 >> at & ((1 << length) - 1) & 0xff) as u8
    }

    pub(crate) const fn unsigned(self, at: u8, length: u8) -> i64 {
        (self.0 >> at & ((1 << length) - 1)) as i64
    }

    pub(crate) const fn signed(self, at: u8, length: u8) -> i64 {
        self.unsigned(at, length) << (64 - length) >> (64 - length)
    }

    /// A register, where 31 means the stack pointer. DWARF numbers them the same way.
    pub(crate) const fn or_stack(self, at: u8) -> Reg {
        Reg(self.bits(at, 5))
    }

    /// A register, where 31 means zero.
    pub(crate) fn or_zero(self, at: u8) -> Option<Reg> {
        Some(self.or_stack(at)).filter(|&reg| reg != super::STACK_POINTER)
    }

    /// What the register holds, where 31 means zero.
    pub(crate) fn value(self, at: u8) -> Sum {
        self.or_zero(at).map_or(Sum::constant(0), |reg| Sum::offset(reg, 0))
    }

    /// The same, widened and then shifted left. Its base is free for another register.
    pub(crate) fn scaled(self, at: u8, width: Width, shift: u8) -> Sum {
        Sum {
            index: self.or_zero(at).map(|reg| ScaledIndex { reg, width, shift }),
            ..Sum::constant(0)
        }
    }

    /// `Rn + (extended Rm << shift)`, as in an address.
    pub(crate) fn extended_sum(self, shift: u8) -> Sum {
        Sum { base: Base::Reg(self.or_stack(RN)), ..self.extended(shift) }
    }

    pub(crate) fn extended(self, shift: u8) -> Sum {
        let bytes = 1 << self.bits(13, 2);
        self.scaled(RM, Width { bytes, signed: self.bit(15) && bytes < 8 }, shift)
    }

    /// The width of arithmetic. A write to a w register clears the upper half.
    pub(crate) const fn width(self) -> Width {
        if self.bit(31) { Width::FULL } else { Width::unsigned(4) }
    }
}
