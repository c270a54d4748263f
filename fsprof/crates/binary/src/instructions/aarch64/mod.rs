//! Decodes A64 into [`Instruction`]s.
//!
//! The encoding is regular, so this goes by class and bit field. An instruction newer than any
//! decoder then still has a class, which tells what it may touch. yaxpeax-arm gives the text, and
//! is the second opinion in tests.

mod arithmetic;
mod builder;
mod control;
mod jump_tables;
mod link_register;
mod memory;
#[cfg(any(test, feature = "oracle"))]
pub(crate) mod oracle;
#[cfg(test)]
mod tests;
mod word;

use fsprof_common::sighting::Usage;
use smallvec::SmallVec;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64;

use self::builder::InstructionBuilder;
pub(crate) use self::jump_tables::indirect_targets;
pub(crate) use self::link_register::link;
use self::word::InstructionWord;
use super::Convention;
use super::instruction::{Flow, Instruction, Reg, StallPoint};

pub(crate) const STACK_POINTER: Reg = Reg(31);
pub(crate) const FRAME_POINTER: Reg = Reg(29);
const LINK_REGISTER: Reg = Reg(30);

/// x0 to x15.
const LOW_REGISTERS: [Reg; 16] = {
    let (mut registers, mut number) = ([Reg(0); 16], 0);
    while number < 16 {
        registers[number as usize] = Reg(number);
        number += 1;
    }
    registers
};

pub(crate) const CONVENTION: Convention = Convention {
    arguments: LOW_REGISTERS.split_at(8).0,
    result_address: Some(Reg(8)),
    results: LOW_REGISTERS.split_at(2).0,
    go_results: &LOW_REGISTERS,
    go_closure: Reg(26),
    pushed_by_call: 0,
    // The block follows a header of two words.
    tls_offset: |_, alignment| 16_u64.checked_next_multiple_of(alignment)?.try_into().ok(),
    thread_points_to_itself: false,
    has_absolute_addresses: false,
    tag_bits: 8,
    signature_bits: 16,
    traps_before_access: true,
};

/// Decodes every whole word of `bytes`, which start at `address`.
pub(crate) fn decode(bytes: &[u8], address: u64) -> Vec<Instruction> {
    words(bytes, address).map(|(word, address)| translate(word, address)).collect()
}

pub(crate) fn jumps(bytes: &[u8], address: u64) -> Vec<(u64, u64)> {
    let control = words(bytes, address).filter(|(word, _)| word.bits(26, 3) == 0b101);
    control.filter_map(|(word, at)| Some((at, translate(word, at).flow.jump_target()?))).collect()
}

/// Each with its address. No instruction starts between two words.
fn words(bytes: &[u8], address: u64) -> impl Iterator<Item = (InstructionWord, u64)> {
    let words = if address.is_multiple_of(4) { bytes.as_chunks().0 } else { &[] };
    let addresses = (0..).map(move |index| address.wrapping_add(4 * index));
    words.iter().map(|&word| InstructionWord(u32::from_le_bytes(word))).zip(addresses)
}

pub(crate) fn disassemble(bytes: &[u8], address: u64) -> Option<String> {
    let word = u32::from_le_bytes(*bytes.first_chunk()?);
    let Some(raw) = parse(word) else {
        return Some(format!(".inst {word:#010x}"));
    };
    let from = if raw.opcode == a64::Opcode::ADRP { address & !0xfff } else { address };
    Some(raw.operands.iter().fold(raw.to_string(), |text, operand| match *operand {
        a64::Operand::PCOffset(offset) => {
            text.replace(&operand.to_string(), &format!("{:#x}", from.wrapping_add_signed(offset)))
        }
        _ => text,
    }))
}

fn parse(word: u32) -> Option<a64::Instruction> {
    a64::InstDecoder::default().decode(&mut U8Reader::new(&word.to_le_bytes())).ok()
}

fn translate(word: InstructionWord, address: u64) -> Instruction {
    let mut it = Instruction {
        address,
        length: 4,
        flow: Flow::Next,
        timing: StallPoint::Ordinary,
        operands: SmallVec::new(),
        effects: SmallVec::new(),
    };
    match word.bits(25, 4) {
        0b0000 if !word.bit(31) => it.flow = Flow::Stop,
        0b0000..=0b0011 => scalable(word, &mut it),
        0b1000 | 0b1001 => arithmetic::with_immediate(word, &mut it),
        0b1010 | 0b1011 => control::translate(word, &mut it),
        0b0101 | 0b1101 => arithmetic::with_registers(word, &mut it),
        0b0111 | 0b1111 => arithmetic::with_vectors(word, &mut it),
        _ => memory::translate(word, &mut it),
    }
    it
}

/// SVE and SME. Predicates and the length of a vector hide which bytes they touch.
fn scalable(word: InstructionWord, it: &mut Instruction) {
    match word.bits(24, 8) {
        // `addvl` and `addpl`, which can move the stack pointer.
        0x04 if word.bit(21) && word.bits(12, 4) == 0b0101 => it.clobber(Some(word.or_stack(0))),
        // Among these are the counts, and the moves of an element to an integer register.
        0x04 | 0x05 | 0x25 => it.clobber(word.or_zero(0)),
        0x84 | 0x85 | 0xa4 | 0xa5 | 0xc4 | 0xc5 => it.read(None, 0),
        0xe4 | 0xe5 => it.write(None, 0, Usage::Write),
        0xa0 | 0xa1 | 0xe0 | 0xe1 => it.touch_anything(),
        _ => {}
    }
}
