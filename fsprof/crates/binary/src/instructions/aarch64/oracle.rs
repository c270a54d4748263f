//! What an A64 instruction touches according to yaxpeax-arm, which shares nothing with fsprof's
//! own reading of it.

use yaxpeax_arm::armv8::a64::{Instruction, Opcode, Operand, ShiftStyle, SizeCode};

/// x0 to x30, and then the stack pointer.
pub(crate) type OracleRegisters = [u64; 32];

pub struct Oracle {
    raw: Instruction,
    pub text: String,
}

impl Oracle {
    pub fn new(word: u32) -> Option<Self> {
        super::parse(word).map(|raw| Self { raw, text: raw.to_string() })
    }

    pub fn mnemonic(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    /// With its tag, if it has one.
    pub fn address(&self, registers: &OracleRegisters, ip: u64) -> Option<u64> {
        let base = |number: u16| registers[usize::from(number)];
        let address = |operand: &Operand| match *operand {
            Operand::RegPreIndex(reg, offset, _) => {
                Some(base(reg).wrapping_add_signed(offset.into()))
            }
            Operand::RegPostIndex(reg, _) | Operand::RegPostIndexReg(reg, _) => Some(base(reg)),
            Operand::RegRegOffset(reg, index, size, style, shift) => {
                let index = if index == 31 { 0 } else { base(index) };
                let index = match (size, style) {
                    (SizeCode::W, ShiftStyle::SXTW) => {
                        (index.cast_signed() << 32 >> 32).cast_unsigned()
                    }
                    (SizeCode::W, _) => index << 32 >> 32,
                    (SizeCode::X, _) => index,
                };
                Some(base(reg).wrapping_add(index << shift))
            }
            Operand::PCOffset(offset) if self.text.starts_with("ld") => {
                Some(ip.wrapping_add_signed(offset))
            }
            Operand::Register(_, reg) if self.zeroes_block() => Some(base(reg)),
            _ => None,
        };
        self.raw.operands.iter().find_map(address).filter(|_| !self.text.starts_with("prf"))
    }

    fn zeroes_block(&self) -> bool {
        let [.., crn, crm, _] = self.raw.operands;
        matches!(self.raw.opcode, Opcode::SYS(ops) if ops.op1() == 3 && ops.op2() == 1)
            && (crn, crm) == (Operand::ControlReg(7), Operand::ControlReg(4))
    }

    /// The base register, and what the instruction leaves in it.
    pub fn write_back(&self, registers: &OracleRegisters) -> Option<(usize, u64)> {
        let (reg, by) = self.raw.operands.iter().find_map(|operand| match *operand {
            Operand::RegPreIndex(reg, offset, true) | Operand::RegPostIndex(reg, offset) => {
                Some((reg, i64::from(offset)))
            }
            Operand::RegPostIndexReg(reg, by) => {
                Some((reg, registers[usize::from(by)].cast_signed()))
            }
            _ => None,
        })?;
        Some((reg.into(), registers[usize::from(reg)].wrapping_add_signed(by)))
    }

    /// The integer register that is the first operand.
    pub fn first_register(&self) -> Option<usize> {
        match self.raw.operands[0] {
            Operand::Register(_, reg @ ..31) | Operand::RegisterOrSP(_, reg) => Some(reg.into()),
            _ => None,
        }
    }
}
