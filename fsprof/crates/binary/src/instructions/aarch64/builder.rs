//! The pieces that the translation of an instruction is put together from.

use fsprof_common::sighting::Usage;

use crate::instructions::instruction::{
    Effect, Expr, Instruction, MemoryOperand, MemorySlice, Reg, Sum, Width,
};

/// A register of `None` is the zero register, which discards what it is given.
pub(crate) trait InstructionBuilder {
    fn set(&mut self, to: Option<Reg>, value: Expr, width: Width);

    fn read(&mut self, address: Option<Sum>, size: u16);

    /// Writes a value that is not followed.
    fn write(&mut self, address: Option<Sum>, size: u16, usage: Usage);

    fn clobber(&mut self, to: Option<Reg>) {
        self.set(to, Expr::Unknown, Width::FULL);
    }

    /// Keeps `value` for the instruction's next effect.
    fn hold(&mut self, value: Expr) -> Sum {
        self.set(Some(Reg::SCRATCH), value, Width::FULL);
        Sum::offset(Reg::SCRATCH, 0)
    }

    fn touch_anything(&mut self) {
        self.read(None, 0);
        self.write(None, 0, Usage::Write);
    }
}

impl InstructionBuilder for Instruction {
    fn set(&mut self, to: Option<Reg>, value: Expr, width: Width) {
        self.effects.extend(to.map(|to| Effect::Set { to, value, width }));
    }

    fn read(&mut self, address: Option<Sum>, size: u16) {
        self.operands.push(MemoryOperand { address, size, usage: Usage::Read });
    }

    fn write(&mut self, address: Option<Sum>, size: u16, usage: Usage) {
        let to = MemorySlice::Whole(self.operands.len().try_into().unwrap_or(u8::MAX));
        self.operands.push(MemoryOperand { address, size, usage });
        self.effects.push(Effect::Store { to, value: None });
    }
}
