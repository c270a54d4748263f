//! What data processing leaves in the integer registers. Only what addresses are built with is
//! followed.

use super::builder::InstructionBuilder;
use super::word::{InstructionWord, RA, RD, RM, RN};
use crate::instructions::instruction::{Expr, Instruction, Operator, Sum, Width};

pub(crate) fn with_immediate(word: InstructionWord, it: &mut Instruction) {
    // The forms that set flags cannot write the stack pointer.
    let destination =
        |sets_flags| if sets_flags { word.or_zero(RD) } else { Some(word.or_stack(RD)) };
    match word.bits(23, 3) {
        0b000 | 0b001 => {
            let distance = word.signed(5, 19) << 2 | word.unsigned(29, 2);
            // Images move by whole pages, so a page of the image stays the same page of it.
            let address = if word.bit(31) {
                (it.address & !0xfff).wrapping_add_signed(distance << 12)
            } else {
                it.address.wrapping_add_signed(distance)
            };
            it.set(word.or_zero(RD), Expr::Sum(Sum::in_image(address)), Width::FULL);
        }
        0b010 => {
            let amount = word.unsigned(10, 12) << (12 * word.bits(22, 1));
            let sum = Sum::offset(word.or_stack(RN), if word.bit(30) { -amount } else { amount });
            it.set(destination(word.bit(29)), Expr::Sum(sum), word.width());
        }
        // Arithmetic on tags, or a minimum or maximum.
        0b011 => it.clobber(destination(word.bit(22))),
        0b100 => {
            let value = mask(word).map_or(Expr::Unknown, |mask| logic(word, Sum::constant(mask)));
            it.set(destination(word.bits(29, 2) == 0b11), value, word.width());
        }
        0b101 => move_wide(word, it),
        0b110 if !word.bit(29) => bit_field(word, it),
        _ => it.clobber(word.or_zero(RD)),
    }
}

pub(crate) fn with_registers(word: InstructionWord, it: &mut Instruction) {
    let value = match (word.bits(24, 5), word.bits(21, 3)) {
        (0b01010, _) => shifted(word, it).map(|right| {
            let inverted = Expr::Binary(Operator::Xor, right, Sum::constant(-1));
            logic(word, if word.bit(21) { it.hold(inverted) } else { right })
        }),
        (0b01011, _) if word.bit(21) => return add_extended(word, it),
        (0b01011, _) => shifted(word, it).map(|right| add(word.value(RN), right, word.bit(30))),
        // Conditional comparisons and the like have flags where others have a register.
        (0b11010, 0b010) => return,
        (0b11010, 0b000) if word.bits(10, 6) != 0 && word.bits(13, 3) != 1 => return,
        (0b11010, 0b110) if !word.bit(30) => match word.bits(10, 6) {
            // `irg`
            0b00_0100 => return it.clobber(Some(word.or_stack(RD))),
            0b00_1000..=0b00_1010 => Some(shift_by_register(word, it)),
            _ => None,
        },
        // `addpt` and `subpt`
        (0b11010, 0b000) if word.bits(13, 3) == 1 => return it.clobber(Some(word.or_stack(RD))),
        (0b11011, 0b000) => Some(multiply(word, Width::FULL, it)),
        (0b11011, 0b001) => Some(multiply(word, Width::signed(4), it)),
        (0b11011, 0b101) => Some(multiply(word, Width::unsigned(4), it)),
        _ => None,
    };
    it.set(word.or_zero(RD), value.unwrap_or(Expr::Unknown), word.width());
}

/// Of floating point and SIMD, only conversions and moves write an integer register.
pub(crate) fn with_vectors(word: InstructionWord, it: &mut Instruction) {
    let converts = word.0 & 0x5f00_0000 == 0x1e00_0000 && (!word.bit(21) || word.bits(10, 6) == 0);
    let to_integer = converts && !matches!(word.bits(16, 3), 0b010 | 0b011 | 0b111);
    let moves_element = word.0 & 0xbfe0_ec00 == 0x0e00_2c00;
    if to_integer || moves_element {
        it.clobber(word.or_zero(RD));
    }
}

/// The immediate of a logical instruction: a rotated run of ones, repeated.
fn mask(word: InstructionWord) -> Option<i64> {
    let (rotation, run) = (u32::from(word.bits(16, 6)), u32::from(word.bits(10, 6)));
    let period = 1 << (u32::from(word.bit(22)) << 6 | !run & 63).checked_ilog2()?;
    let ones = u64::MAX >> (63 - run % period);
    let repeated = (0..64 / period).fold(0, |all, copy| all | ones << (copy * period));
    Some(
        (repeated.rotate_right(rotation) & u64::MAX >> word.width().discarded_bits()).cast_signed(),
    )
}

fn logic(word: InstructionWord, right: Sum) -> Expr {
    match word.bits(29, 2) {
        0b01 if word.or_zero(RN).is_none() => Expr::Sum(right),
        0b01 => Expr::Binary(Operator::Or, word.value(RN), right),
        0b10 => Expr::Binary(Operator::Xor, word.value(RN), right),
        _ => Expr::Binary(Operator::And, word.value(RN), right),
    }
}

fn move_wide(word: InstructionWord, it: &mut Instruction) {
    let shift = 16 * word.bits(21, 2);
    let part = word.unsigned(5, 16) << shift;
    let value = match word.bits(29, 2) {
        0b00 => Expr::Sum(Sum::constant(!part)),
        0b10 => Expr::Sum(Sum::constant(part)),
        _ => {
            let others = Sum::constant(!(0xffff << shift));
            let kept = it.hold(Expr::Binary(Operator::And, word.value(RD), others));
            Expr::Sum(Sum { displacement: part, ..kept })
        }
    };
    it.set(word.or_zero(RD), value, word.width());
}

/// `sbfm` and `ubfm`, which stand behind shifts by a constant and extensions.
fn bit_field(word: InstructionWord, it: &mut Instruction) {
    let (size, signed) = (word.width().bytes * 8, !word.bit(30));
    let (rotation, top) = (word.bits(16, 6) % size, word.bits(10, 6) % size);
    let (from, to) = if top >= rotation { (rotation, 0) } else { (0, size - rotation) };
    let length = top + 1 - from;
    let right = |count: u8, sum| {
        let operator = if signed { Operator::ShiftRightSigned } else { Operator::ShiftRight };
        Expr::Binary(operator, sum, Sum::constant(count.into()))
    };
    // The first two stay linear, which lets types follow an index.
    let value = if from == 0 && to + length == size {
        Expr::Sum(word.scaled(RN, Width::FULL, to))
    } else if from == 0 && matches!(length, 8 | 16 | 32) {
        Expr::Sum(word.scaled(RN, Width { bytes: length / 8, signed }, to))
    } else if to == 0 {
        right(64 - length, word.scaled(RN, Width::FULL, 63 - top))
    } else {
        let field = it.hold(right(64 - length, word.scaled(RN, Width::FULL, 63 - top)));
        Expr::Binary(Operator::ShiftLeft, field, Sum::constant(to.into()))
    };
    it.set(word.or_zero(RD), value, word.width());
}

/// The second operand of an instruction that can shift it. `None` for a rotation.
fn shifted(word: InstructionWord, it: &mut Instruction) -> Option<Sum> {
    let count = word.bits(10, 6);
    match word.bits(22, 2) {
        _ if count == 0 => Some(word.value(RM)),
        0b00 => Some(word.scaled(RM, Width::FULL, count)),
        0b11 => None,
        kind => Some(it.hold(shift_right(word, RM, kind == 0b10, Sum::constant(count.into())))),
    }
}

fn shift_by_register(word: InstructionWord, it: &mut Instruction) -> Expr {
    let longest = Sum::constant(i64::from(word.width().bytes) * 8 - 1);
    let count = it.hold(Expr::Binary(Operator::And, word.value(RM), longest));
    match word.bits(10, 2) {
        0b00 => Expr::Binary(Operator::ShiftLeft, word.value(RN), count),
        kind => shift_right(word, RN, kind == 0b10, count),
    }
}

/// The bits above the operand's width must not be shifted in.
fn shift_right(word: InstructionWord, source: u8, signed: bool, count: Sum) -> Expr {
    let operator = if signed { Operator::ShiftRightSigned } else { Operator::ShiftRight };
    Expr::Binary(operator, word.scaled(source, Width { signed, ..word.width() }, 0), count)
}

fn add(left: Sum, right: Sum, subtracts: bool) -> Expr {
    Expr::Binary(if subtracts { Operator::Subtract } else { Operator::Add }, left, right)
}

fn add_extended(word: InstructionWord, it: &mut Instruction) {
    let to = if word.bit(29) { word.or_zero(RD) } else { Some(word.or_stack(RD)) };
    let left = Sum::offset(word.or_stack(RN), 0);
    it.set(to, add(left, word.extended(word.bits(10, 3)), word.bit(30)), word.width());
}

fn multiply(word: InstructionWord, factors: Width, it: &mut Instruction) -> Expr {
    let (left, right) = (word.scaled(RN, factors, 0), word.scaled(RM, factors, 0));
    add(word.value(RA), it.hold(Expr::Binary(Operator::Multiply, left, right)), word.bit(15))
}
