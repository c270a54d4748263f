//! Branches, exceptions, hints and system instructions.

use fsprof_common::sighting::Usage;

use super::builder::InstructionBuilder;
use super::word::{InstructionWord, RD};
use crate::instructions::instruction::{Expr, Flow, Instruction, Reg, StallPoint, Sum, Width};

pub(crate) fn translate(word: InstructionWord, it: &mut Instruction) {
    let target = |at, length| it.address.wrapping_add_signed(word.signed(at, length) * 4);
    it.flow = match word.bits(24, 8) {
        0x14..=0x17 => Flow::Jump(target(0, 26)),
        0x94..=0x97 => Flow::Call(Some(target(0, 26))),
        0x34 | 0x35 | 0xb4 | 0xb5 | 0x54 => Flow::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
        // Compare and branch.
        0x74 | 0x75 | 0xf4 | 0xf5 => Flow::Branch(target(5, 9)),
        // `svc`, `hvc` and `smc`.
        0xd4 if word.bits(21, 3) == 0 => Flow::Call(None),
        0xd5 => return system(word, it),
        // Bit 24 only adds authentication.
        0xd6 | 0xd7 if word.bits(21, 3) == 0 => Flow::IndirectJump,
        0xd6 | 0xd7 if word.bits(21, 3) == 1 => Flow::Call(None),
        _ => Flow::Stop,
    };
}

fn system(word: InstructionWord, it: &mut Instruction) {
    let reads = word.bit(21);
    let name =
        [(19, 2), (16, 3), (12, 4), (8, 4), (5, 3)].map(|(at, length)| word.bits(at, length));
    match (reads, name) {
        // `mrs tpidr_el0`
        (true, [3, 3, 13, 0, 2]) => {
            it.set(word.or_zero(RD), Expr::Sum(Sum::offset(Reg::THREAD, 0)), Width::FULL);
        }
        (true, _) => it.clobber(word.or_zero(RD)),
        // `dc zva` and `dc gzva`, whose block has a size that depends on the CPU.
        (false, [1, 3, 7, 4, 1 | 4]) => it.write(Some(word.value(RD)), 0, Usage::Write),
        // The hints that sign or authenticate x17. Those for x30 leave its address as it is.
        (false, [0, 3, 2, 1, _]) => it.clobber(Some(Reg(17))),
        // `chkfeat`
        (false, [0, 3, 2, 5, 0]) => it.clobber(Some(Reg(16))),
        _ => {}
    }
    // `mrrs` and its kin read a pair.
    if reads && word.bit(22) {
        it.clobber(InstructionWord(word.0 | 1).or_zero(RD));
    }
    // `yield`, `wfe` and `wfi`, the last two with a timeout, and `isb` and `sb`.
    let waits = matches!(name, [0, 3, 2, 0, 1..=3] | [0, 3, 1, 0, 0 | 1] | [0, 3, 3, _, 6 | 7]);
    let reads_clock_or_chance = matches!(name, [3, 3, 14, ..] | [3, 3, 2, 4, _]);
    let unmasks_interrupts = matches!(name, [0, 3, 4, _, 7] | [3, 3, 4, 2, 1] | [3, 0, 4, 6, 0]);
    if reads && reads_clock_or_chance || !reads && (waits || unmasks_interrupts) {
        it.timing = StallPoint::Slow;
    }
}
