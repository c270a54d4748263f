//! Loads, stores and atomics.

use fsprof_common::sighting::Usage;

use super::builder::InstructionBuilder;
use super::word::{InstructionWord, RA, RD, RM, RN};
use crate::instructions::instruction::{
    Base, Effect, Expr, Instruction, MemoryOperand, MemorySlice, Sum, Width,
};

pub(crate) fn translate(word: InstructionWord, it: &mut Instruction) {
    let known = match (word.bits(28, 2), is_vector(word), word.bit(24)) {
        (0b00, false, false) => return ordered(word, it),
        (0b00, true, _) => structures(word, it),
        (0b01, _, false) => literal(word, it),
        // `ldapur` and `stlur`
        (0b01, false, true) if !word.bit(21) && word.bits(10, 2) == 0 => {
            single(word, at_base(word, word.signed(12, 9)), it)
        }
        (0b10, ..) => pair(word, it),
        (0b11, _, true) => single(word, at_base(word, word.unsigned(10, 12) << scale(word)), it),
        (0b11, _, false) => match (word.bit(21), word.bits(10, 2)) {
            (false, mode) => indexed(word, mode, word.signed(12, 9), it, single),
            (true, 0b00) => atomic(word, it),
            (true, 0b10) if word.bit(14) => {
                single(word, word.extended_sum(scale(word) * word.bits(12, 1)), it)
            }
            (true, _) => None,
        },
        _ => None,
    };
    if known.is_none() {
        it.touch_anything();
        for field in [RD, RA, RM] {
            it.clobber(word.or_zero(field));
        }
        it.clobber(Some(word.or_stack(RN)));
    }
}

fn is_vector(word: InstructionWord) -> bool {
    word.bit(26)
}

fn is_load(word: InstructionWord) -> bool {
    word.bit(22)
}

/// The logarithm of the size of a single register's access.
fn scale(word: InstructionWord) -> u8 {
    word.bits(30, 2) + 4 * u8::from(is_vector(word) && word.bit(23))
}

fn at_base(word: InstructionWord, offset: i64) -> Sum {
    Sum::offset(word.or_stack(RN), offset)
}

/// Makes the access, and then moves the base register if the two bits of `mode` say so.
fn indexed(
    word: InstructionWord,
    mode: u8,
    offset: i64,
    it: &mut Instruction,
    access: impl FnOnce(InstructionWord, Sum, &mut Instruction) -> Option<()>,
) -> Option<()> {
    const POST_INDEX: u8 = 0b01;
    const PRE_INDEX: u8 = 0b11;
    access(word, at_base(word, if mode == POST_INDEX { 0 } else { offset }), it)?;
    if matches!(mode, POST_INDEX | PRE_INDEX) {
        it.set(Some(word.or_stack(RN)), Expr::Sum(at_base(word, offset)), Width::FULL);
    }
    Some(())
}

fn single(word: InstructionWord, address: Sum, it: &mut Instruction) -> Option<()> {
    let bytes = Some(1 << scale(word)).filter(|&bytes: &u8| bytes <= 16)?;
    match word.bits(22, 2) {
        _ if is_vector(word) => vector(is_load(word), address, bytes.into(), it),
        0b00 => store(word, address, bytes, it),
        0b01 => load(word, address, Width::unsigned(bytes), it),
        // A prefetch does not wait for its memory.
        _ if bytes == 8 => {}
        kind => {
            load(word, address, Width::signed(bytes), it);
            if kind == 0b11 {
                it.set(word.or_zero(RD), Expr::Sum(word.value(RD)), Width::unsigned(4));
            }
        }
    }
    Some(())
}

fn load(word: InstructionWord, address: Sum, width: Width, it: &mut Instruction) {
    it.read(Some(address), width.bytes.into());
    it.set(word.or_zero(RD), Expr::Load(MemorySlice::FIRST), width);
}

fn store(word: InstructionWord, address: Sum, bytes: u8, it: &mut Instruction) {
    it.operands.push(MemoryOperand {
        address: Some(address),
        size: bytes.into(),
        usage: Usage::Write,
    });
    it.effects.push(Effect::Store { to: MemorySlice::FIRST, value: Some(word.value(RD)) });
}

fn vector(loads: bool, address: Sum, size: u16, it: &mut Instruction) {
    if loads {
        it.read(Some(address), size);
    } else {
        it.write(Some(address), size, Usage::Write);
    }
}

fn literal(word: InstructionWord, it: &mut Instruction) -> Option<()> {
    let address = Sum::in_image(it.address.wrapping_add_signed(word.signed(5, 19) * 4));
    match (word.bits(30, 2), is_vector(word)) {
        (0b11, true) => return None,
        (0b11, false) => {}
        (size, true) => it.read(Some(address), 4 << size),
        (0b10, false) => load(word, address, Width::signed(4), it),
        (size, false) => load(word, address, Width::unsigned(4 << size), it),
    }
    Some(())
}

fn pair(word: InstructionWord, it: &mut Instruction) -> Option<()> {
    let each = match (word.bits(30, 2), is_vector(word)) {
        (size @ 0..=2, true) => Width::unsigned(4 << size),
        (0b00, false) => Width::unsigned(4),
        (0b01, false) if is_load(word) => Width::signed(4),
        (0b10, false) => Width::FULL,
        _ => return None,
    };
    let offset = word.signed(15, 7) * i64::from(each.bytes);
    indexed(word, word.bits(23, 2), offset, it, |word, address, it| {
        let size = 2 * u16::from(each.bytes);
        if is_vector(word) {
            vector(is_load(word), address, size, it);
        } else if is_load(word) {
            load_pair(word, address, each, it);
        } else {
            it.operands.push(MemoryOperand { address: Some(address), size, usage: Usage::Write });
            let store = |(to, field)| Effect::Store { to, value: Some(word.value(field)) };
            it.effects.extend([(MemorySlice::LowHalf, RD), (MemorySlice::HighHalf, RA)].map(store));
        }
        Some(())
    })
}

fn load_pair(word: InstructionWord, address: Sum, each: Width, it: &mut Instruction) {
    it.read(Some(address), 2 * u16::from(each.bytes));
    it.set(word.or_zero(RD), Expr::Load(MemorySlice::LowHalf), each);
    it.set(word.or_zero(RA), Expr::Load(MemorySlice::HighHalf), each);
}

/// Exclusives, acquire and release forms, and compare-and-swap.
fn ordered(word: InstructionWord, it: &mut Instruction) {
    let (address, bytes) = (at_base(word, 0), 1 << word.bits(30, 2));
    let half = Width::unsigned(4 << word.bits(30, 1));
    let size = match (word.bit(23), word.bit(21)) {
        (_, false) if is_load(word) => return load(word, address, Width::unsigned(bytes), it),
        (true, false) => return store(word, address, bytes, it),
        // `casp`
        (false, true) if !word.bit(31) => {
            it.clobber(InstructionWord(word.0 | 1 << RM).or_zero(RM));
            2 * half.bytes
        }
        (false, true) if is_load(word) => return load_pair(word, address, half, it),
        (false, true) => 2 * half.bytes,
        _ => bytes,
    };
    it.write(Some(address), size.into(), Usage::Atomic);
    // It gets the status of a store-exclusive, or what a compare-and-swap found.
    it.clobber(word.or_zero(RM));
}

/// The LSE atomics, and `ldapr`.
fn atomic(word: InstructionWord, it: &mut Instruction) -> Option<()> {
    let (address, bytes) = (at_base(word, 0), 1 << word.bits(30, 2));
    match word.bits(12, 4) {
        _ if is_vector(word) => it.write(Some(address), bytes.into(), Usage::Atomic),
        0b0000..=0b1000 => {
            it.write(Some(address), bytes.into(), Usage::Atomic);
            it.clobber(word.or_zero(RD));
        }
        0b1100 => load(word, address, Width::unsigned(bytes), it),
        // `ld64b` fills eight registers.
        0b1101 => {
            it.read(Some(address), 64);
            (0..8).for_each(|next| {
                it.clobber(InstructionWord(word.0.wrapping_add(next)).or_zero(RD));
            });
        }
        _ => return None,
    }
    Some(())
}

/// `ld1` to `ld4` and their stores: of whole vectors, or of one element of each.
fn structures(word: InstructionWord, it: &mut Instruction) -> Option<()> {
    let size = if word.bit(24) {
        let registers = 1 + 2 * word.bits(13, 1) + word.bits(21, 1);
        let element = match word.bits(14, 2) {
            0b10 => 2 + word.bits(10, 1),
            0b11 => word.bits(10, 2),
            element => element,
        };
        registers << element
    } else {
        let registers = match word.bits(12, 4) {
            0b0111 => 1,
            0b1000 | 0b1010 => 2,
            0b0100 | 0b0110 => 3,
            0b0000 | 0b0010 => 4,
            _ => return None,
        };
        registers * (8 << word.bits(30, 1))
    };
    vector(is_load(word), at_base(word, 0), size.into(), it);
    if word.bit(23) {
        let base = word.or_stack(RN);
        let moved = match word.or_zero(RM) {
            Some(_) => Sum { base: Base::Reg(base), ..word.scaled(RM, Width::FULL, 0) },
            None => at_base(word, size.into()),
        };
        it.set(Some(base), Expr::Sum(moved), Width::FULL);
    }
    Some(())
}
