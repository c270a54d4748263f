//! Reads location expressions as formulas, as far as they are linear.

use std::ops::Range;

use fsprof_binary::image::SectionReader;
use fsprof_binary::instructions::instruction::Reg;
use gimli::{Expression, Operation, Register, UnitRef};

use crate::type_source::{Formula, Quantity, VariableLocation};
use crate::types::WORD;

/// Longer expressions compute values that no register holds.
const LONGEST_EXPRESSION: usize = 64;

/// The place of a variable that never moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StaticLocation {
    Address(u64),
    /// From the start of the image's block of thread-locals.
    ThreadLocal(u64),
}

pub(crate) fn static_location(
    unit: UnitRef<'_, SectionReader>,
    expression: Expression<SectionReader>,
) -> Option<StaticLocation> {
    let mut operations = expression.operations(unit.encoding());
    let first = operations.next().ok()??;
    let value = match first {
        Operation::Address { address: value } | Operation::UnsignedConstant { value } => value,
        Operation::AddressIndex { index } | Operation::ConstantIndex { index } => {
            unit.address(index).ok()?
        }
        _ => return None,
    };
    match operations.next().ok()? {
        None => Some(StaticLocation::Address(value)),
        // LLVM merges small globals into one.
        Some(Operation::PlusConstant { value: offset }) if operations.next().ok()?.is_none() => {
            Some(StaticLocation::Address(value.wrapping_add(offset)))
        }
        Some(Operation::TLS) => Some(StaticLocation::ThreadLocal(value)),
        Some(_) => None,
    }
}

/// The locations of those parts of a variable that have a formula.
pub(crate) fn pieces(
    expression: Expression<SectionReader>,
    encoding: gimli::Encoding,
    frame_base: Option<&Formula>,
) -> Vec<(Range<u64>, VariableLocation)> {
    let mut operations = expression.operations(encoding);
    let operations =
        std::iter::from_fn(|| operations.next().transpose()).take(LONGEST_EXPRESSION + 1);
    let operations: Vec<_> = operations.collect::<Result<_, _>>().unwrap_or_default();
    if operations.len() > LONGEST_EXPRESSION {
        return Vec::new();
    }
    let mut start = 0_u64;
    let piece = |operations: &[Operation<SectionReader>]| {
        let (operations, end) = match operations {
            [rest @ .., Operation::Piece { size_in_bits, .. }] => {
                (rest, start.saturating_add(size_in_bits / 8))
            }
            whole => (whole, u64::MAX),
        };
        let bytes = std::mem::replace(&mut start, end)..end;
        Some((bytes, location(operations, encoding, frame_base)?))
    };
    operations
        .split_inclusive(|it| matches!(it, Operation::Piece { .. }))
        .filter_map(piece)
        .collect()
}

fn location(
    operations: &[Operation<SectionReader>],
    encoding: gimli::Encoding,
    frame_base: Option<&Formula>,
) -> Option<VariableLocation> {
    let evaluate = |operations: &[Operation<SectionReader>]| {
        let mut stack = Vec::new();
        for operation in operations {
            let formula = step(operation, &mut stack, encoding, frame_base)?;
            stack.push(formula);
        }
        stack.pop().filter(|formula| !formula.multiples.is_empty())
    };
    match operations {
        [Operation::Register { register }] => {
            Some(VariableLocation::Value(Quantity::Register(reg(*register)?).into()))
        }
        [rest @ .., Operation::StackValue] => evaluate(rest).map(VariableLocation::Value),
        all => evaluate(all).map(VariableLocation::Memory),
    }
}

/// What one operation leaves on top of the stack, after taking its operands off.
fn step(
    operation: &Operation<SectionReader>,
    stack: &mut Vec<Formula>,
    encoding: gimli::Encoding,
    frame_base: Option<&Formula>,
) -> Option<Formula> {
    let constant = |constant| Formula { constant, multiples: Vec::new() };
    let known = |formula: Formula| formula.multiples.is_empty().then_some(formula.constant);
    Some(match *operation {
        Operation::UnsignedConstant { value } => constant(value.cast_signed()),
        Operation::SignedConstant { value } => constant(value),
        Operation::CallFrameCFA => Quantity::Frame.into(),
        Operation::FrameOffset { offset } => add(frame_base?.clone(), constant(offset)),
        Operation::RegisterOffset { register, offset, .. } => {
            add(Quantity::Register(reg(register)?).into(), constant(offset))
        }
        Operation::EntryValue { ref expression } => {
            match Operation::parse(&mut expression.clone(), encoding).ok()? {
                Operation::Register { register } => Quantity::AtEntry(reg(register)?).into(),
                _ => return None,
            }
        }
        Operation::Deref { size, .. } if u64::from(size) == WORD => {
            Quantity::Word(stack.pop()?).into()
        }
        Operation::PlusConstant { value } => add(stack.pop()?, constant(value.cast_signed())),
        Operation::Plus => add(stack.pop()?, stack.pop()?),
        Operation::Minus => add(multiply(stack.pop()?, -1), stack.pop()?),
        Operation::Mul | Operation::Shl => {
            let right = known(stack.pop()?)?;
            let shifted = || 1_i64.checked_shl(right.try_into().ok()?);
            let factor = if matches!(operation, Operation::Shl) { shifted()? } else { right };
            multiply(stack.pop()?, factor)
        }
        // Widths are ignored here as they are in the code.
        Operation::Convert { .. } => stack.pop()?,
        _ => return None,
    })
}

fn reg(register: Register) -> Option<Reg> {
    u8::try_from(register.0).ok().map(Reg).filter(|&reg| reg < Reg::THREAD)
}

fn add(mut left: Formula, right: Formula) -> Formula {
    left.multiples.extend(right.multiples);
    Formula { constant: left.constant.wrapping_add(right.constant), ..left }
}

fn multiply(mut formula: Formula, factor: i64) -> Formula {
    for (_, multiple) in &mut formula.multiples {
        *multiple = multiple.wrapping_mul(factor);
    }
    Formula { constant: formula.constant.wrapping_mul(factor), ..formula }
}
