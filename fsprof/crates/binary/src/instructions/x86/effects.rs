//! What an instruction leaves in the integer registers and in memory.

use iced_x86::{InstructionInfo, Mnemonic, OpKind, Register};
use smallvec::{SmallVec, smallvec};

use super::operands::{reg, sum, width, writes};
use super::{FRAME_POINTER, STACK_POINTER};
use crate::instructions::instruction::{
    Base, Effect, Expr, MemoryOperand, MemorySlice, Operator, Reg, ScaledIndex, Sum, Width,
};

type Effects = SmallVec<[Effect; 2]>;

/// An instruction that is not followed leaves unknown values in all that it writes.
pub(crate) fn effects(
    raw: &iced_x86::Instruction,
    info: &InstructionInfo,
    operands: &[MemoryOperand],
) -> Effects {
    known_effects(raw).unwrap_or_else(|| {
        let stores = (0..).zip(operands).filter(|(_, operand)| operand.usage.writes());
        let written = info.used_registers().iter().filter(|used| writes(used.access()));
        stores
            .map(|(operand, _)| Effect::Store { to: MemorySlice::Whole(operand), value: None })
            .chain(written.filter_map(|used| reg(used.register())).map(|to| set(to, Expr::Unknown)))
            .collect()
    })
}

fn set(to: Reg, value: Expr) -> Effect {
    Effect::Set { to, value, width: Width::FULL }
}

/// The value of a register or immediate operand.
fn direct(raw: &iced_x86::Instruction, position: u32) -> Option<Sum> {
    if raw.op_kind(position) != OpKind::Register {
        return raw.try_immediate(position).ok().map(|value| Sum::constant(value.cast_signed()));
    }
    match raw.op_register(position) {
        Register::AH | Register::BH | Register::CH | Register::DH => None,
        register => reg(register).map(|reg| Sum::offset(reg, 0)),
    }
}

/// The effects of the instructions that compilers build addresses with.
fn known_effects(raw: &iced_x86::Instruction) -> Option<Effects> {
    let stack = |by| set(STACK_POINTER, Expr::Sum(Sum::offset(STACK_POINTER, by)));
    let one_word = raw.stack_pointer_increment().abs() == 8;
    match raw.mnemonic() {
        Mnemonic::Push if one_word => Some(smallvec![
            Effect::Store { to: MemorySlice::FIRST, value: Some(direct(raw, 0)?) },
            stack(-8)
        ]),
        Mnemonic::Pop if one_word => {
            Some(smallvec![stack(8), set(reg(raw.op0_register())?, Expr::Load(MemorySlice::FIRST))])
        }
        Mnemonic::Leave => Some(smallvec![
            set(STACK_POINTER, Expr::Sum(Sum::offset(FRAME_POINTER, 8))),
            set(FRAME_POINTER, Expr::Load(MemorySlice::FIRST)),
        ]),
        Mnemonic::Cdqe => {
            let value = Expr::Sum(Sum::offset(Reg(0), 0));
            Some(smallvec![Effect::Set { to: Reg(0), value, width: Width::signed(4) }])
        }
        _ if raw.op0_kind() == OpKind::Memory => memory_effects(raw),
        _ => register_effects(raw),
    }
}

fn memory_effects(raw: &iced_x86::Instruction) -> Option<Effects> {
    if raw.mnemonic() == Mnemonic::Mov {
        return Some(smallvec![Effect::Store { to: MemorySlice::FIRST, value: direct(raw, 1) }]);
    }
    let scratch = Sum::offset(Reg::SCRATCH, 0);
    let width = Width::unsigned(u8::try_from(raw.memory_size().size()).ok()?);
    let value = arithmetic(raw, scratch, direct(raw, 1), width)?;
    Some(smallvec![
        set(Reg::SCRATCH, Expr::Load(MemorySlice::FIRST)),
        set(Reg::SCRATCH, value),
        Effect::Store { to: MemorySlice::FIRST, value: Some(scratch) },
    ])
}

fn register_effects(raw: &iced_x86::Instruction) -> Option<Effects> {
    let to = reg(raw.op0_register())?;
    // A narrower write keeps the rest of the register, which no `Width` expresses.
    let width = width(raw.op0_register()).filter(|width| width.bytes >= 4)?;
    let from_memory = raw.op1_kind() == OpKind::Memory;
    let source = || {
        if from_memory {
            Some(Expr::Load(MemorySlice::FIRST))
        } else {
            direct(raw, 1).map(Expr::Sum)
        }
    };
    let source_size =
        if from_memory { raw.memory_size().size() } else { raw.op1_register().size() };
    let source_size = u8::try_from(source_size).ok()?;
    let only = |value, width| Some(smallvec![Effect::Set { to, value, width }]);
    match raw.mnemonic() {
        Mnemonic::Mov => only(source()?, width),
        Mnemonic::Movzx => only(source()?, Width::unsigned(source_size)),
        Mnemonic::Movsx | Mnemonic::Movsxd => {
            let mut effects: Effects = only(source()?, Width::signed(source_size))?;
            if width != Width::FULL {
                effects.push(Effect::Set { to, value: Expr::Sum(Sum::offset(to, 0)), width });
            }
            Some(effects)
        }
        Mnemonic::Lea if raw.memory_base().size() != 4 && raw.memory_index().size() != 4 => {
            let (base, index) = (raw.memory_base(), raw.memory_index());
            let address = sum(base, index, raw.memory_index_scale(), raw.memory_displacement64())?;
            only(Expr::Sum(address), width)
        }
        _ if from_memory => {
            let scratch = Sum::offset(Reg::SCRATCH, 0);
            let value = arithmetic(raw, Sum::offset(to, 0), Some(scratch), width)?;
            Some(smallvec![
                set(Reg::SCRATCH, Expr::Load(MemorySlice::FIRST)),
                Effect::Set { to, value, width }
            ])
        }
        _ => only(arithmetic(raw, Sum::offset(to, 0), direct(raw, 1), width)?, width),
    }
}

/// What an arithmetic instruction makes of its first operand, `left`, and its second, `right`.
fn arithmetic(
    raw: &iced_x86::Instruction,
    left: Sum,
    right: Option<Sum>,
    width: Width,
) -> Option<Expr> {
    let binary = |operator| Some(Expr::Binary(operator, left, right?));
    let plus = |displacement| Some(Expr::Sum(Sum { displacement, ..left }));
    let constant = right.filter(|sum| sum.base == Base::None).map(|sum| sum.displacement);
    let shift = constant.filter(|&count| (0..i64::from(width.bytes) * 8).contains(&count));
    match raw.mnemonic() {
        Mnemonic::Inc => plus(1),
        Mnemonic::Dec => plus(-1),
        Mnemonic::Neg => Some(Expr::Binary(Operator::Subtract, Sum::constant(0), left)),
        Mnemonic::Add => match right?.base {
            Base::Reg(reg) => {
                let index = Some(ScaledIndex { reg, width: Width::FULL, shift: 0 });
                Some(Expr::Sum(Sum { index, ..left }))
            }
            _ => plus(constant?),
        },
        Mnemonic::Sub | Mnemonic::Xor if right == Some(left) => Some(Expr::Sum(Sum::constant(0))),
        Mnemonic::Sub if constant.is_some() => plus(constant?.wrapping_neg()),
        Mnemonic::Sub => binary(Operator::Subtract),
        Mnemonic::And => binary(Operator::And),
        Mnemonic::Or => binary(Operator::Or),
        Mnemonic::Xor => binary(Operator::Xor),
        Mnemonic::Imul if raw.op_count() == 2 => binary(Operator::Multiply),
        Mnemonic::Imul if raw.op_count() == 3 => {
            Some(Expr::Binary(Operator::Multiply, right?, direct(raw, 2)?))
        }
        Mnemonic::Shl | Mnemonic::Sal if shift.is_some() => binary(Operator::ShiftLeft),
        Mnemonic::Shr | Mnemonic::Sar if shift.is_some() => {
            let signed = raw.mnemonic() == Mnemonic::Sar;
            let Base::Reg(reg) = left.base else {
                return None;
            };
            // The bits above the operand's width must not be shifted in.
            let index = Some(ScaledIndex { reg, width: Width { signed, ..width }, shift: 0 });
            let operator = if signed { Operator::ShiftRightSigned } else { Operator::ShiftRight };
            Some(Expr::Binary(operator, Sum { index, ..Sum::constant(0) }, right?))
        }
        _ => None,
    }
}
