//! The registers and the memory that an instruction names.

use fsprof_common::sighting::Usage;
use iced_x86::{CodeSize, Mnemonic, OpAccess, OpKind, Register, UsedMemory};

use crate::instructions::instruction::{Base, MemoryOperand, Reg, ScaledIndex, Sum, Width};

pub(crate) fn reg(register: Register) -> Option<Reg> {
    // Indexed by the number in the encoding.
    const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr().then(|| Reg(DWARF_NUMBERS[register.full_register().number()]))
}

pub(crate) fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

pub(crate) fn operand(raw: &iced_x86::Instruction, memory: &UsedMemory) -> Option<MemoryOperand> {
    let usage = match memory.access() {
        OpAccess::None | OpAccess::NoMemAccess => return None,
        OpAccess::Read | OpAccess::CondRead => Usage::Read,
        OpAccess::Write | OpAccess::CondWrite => Usage::Write,
        _ if raw.has_lock_prefix() || raw.mnemonic() == Mnemonic::Xchg => Usage::Atomic,
        _ => Usage::Update,
    };
    let size = if raw.is_string_instruction() { raw.memory_size() } else { memory.memory_size() };
    // A mask hides which of the bytes are touched.
    let size = if raw.op_mask() == Register::None { size.size() } else { 0 };
    Some(MemoryOperand {
        address: address(raw, memory),
        size: u16::try_from(size).unwrap_or(0),
        usage,
    })
}

fn address(raw: &iced_x86::Instruction, memory: &UsedMemory) -> Option<Sum> {
    let bit_string =
        matches!(raw.mnemonic(), Mnemonic::Bt | Mnemonic::Btc | Mnemonic::Btr | Mnemonic::Bts)
            && raw.op1_kind() == OpKind::Register;
    if bit_string || memory.address_size() != CodeSize::Code64 {
        return None;
    }
    let mut sum = sum(memory.base(), memory.index(), memory.scale(), memory.displacement())?;
    if raw.is_ip_rel_memory_operand() && sum.base == Base::None {
        sum.base = Base::Image;
    }
    match (memory.segment(), sum.base, sum.index) {
        (Register::FS, Base::None, _) => Some(Sum { base: Base::Reg(Reg::THREAD), ..sum }),
        (Register::FS, Base::Reg(reg), None) => Some(Sum {
            base: Base::Reg(Reg::THREAD),
            index: Some(ScaledIndex { reg, width: Width::FULL, shift: 0 }),
            ..sum
        }),
        (Register::FS | Register::GS, ..) => None,
        _ => Some(sum),
    }
}

pub(crate) fn sum(base: Register, index: Register, scale: u32, displacement: u64) -> Option<Sum> {
    let base = match base {
        Register::None => Base::None,
        Register::RIP => Base::Image,
        _ => Base::Reg(reg(base)?),
    };
    let index = match index {
        Register::None => None,
        _ => Some(ScaledIndex {
            reg: reg(index)?,
            width: width(index)?,
            shift: u8::try_from(scale.trailing_zeros()).ok()?,
        }),
    };
    Some(Sum { base, index, displacement: displacement.cast_signed() })
}

pub(crate) fn width(register: Register) -> Option<Width> {
    u8::try_from(register.size()).ok().map(Width::unsigned)
}
