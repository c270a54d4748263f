//! Decodes x86-64 into [`Instruction`]s.

mod effects;
mod jump_tables;
mod operands;
mod vector_moves;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, InstructionInfoFactory, IntelFormatter,
    Mnemonic,
};
use smallvec::SmallVec;

use self::effects::effects;
pub(crate) use self::jump_tables::indirect_targets;
use self::operands::operand;
pub(crate) use self::vector_moves::extracted_word;
use super::Convention;
use super::instruction::{Flow, Instruction, MemoryOperand, Reg, StallPoint};

pub(crate) const STACK_POINTER: Reg = Reg(7);
pub(crate) const FRAME_POINTER: Reg = Reg(6);

pub(crate) const CONVENTION: Convention = Convention {
    arguments: &[Reg(5), Reg(4), Reg(1), Reg(2), Reg(8), Reg(9)],
    result_address: None,
    results: &[Reg(0), Reg(1)],
    go_results: &[Reg(0), Reg(3), Reg(2), Reg(5), Reg(4), Reg(8), Reg(9), Reg(10), Reg(11)],
    go_closure: Reg(1),
    pushed_by_call: 8,
    tls_offset: |size, alignment| {
        0_i64.checked_sub_unsigned(size.checked_next_multiple_of(alignment)?)
    },
    thread_points_to_itself: true,
    has_absolute_addresses: true,
    tag_bits: 0,
    signature_bits: 0,
    traps_before_access: false,
};

/// Decodes `bytes`, which start at `address`, up to their end or the first invalid instruction.
pub(crate) fn decode(bytes: &[u8], address: u64) -> Vec<Instruction> {
    let mut factory = InstructionInfoFactory::new();
    let mut previous = Mnemonic::Nop;
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
        .into_iter()
        .take_while(|raw| !raw.is_invalid())
        .map(|raw| {
            let mut instruction = translate(&raw, &mut factory);
            // `sti` lets interrupts in one instruction late.
            if std::mem::replace(&mut previous, raw.mnemonic()) == Mnemonic::Sti {
                instruction.timing = StallPoint::Slow;
            }
            instruction
        })
        .collect()
}

pub(crate) fn jumps(bytes: &[u8], address: u64) -> Vec<(u64, u64)> {
    let decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
    decoder.into_iter().filter_map(|raw| Some((raw.ip(), flow(&raw).jump_target()?))).collect()
}

pub(crate) fn disassemble(bytes: &[u8], address: u64) -> Option<String> {
    let raw = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    let (mut formatter, mut text) = (IntelFormatter::new(), String::new());
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_space_after_operand_separator(true);
    formatter.format(&raw, &mut text);
    (!raw.is_invalid()).then_some(text)
}

fn translate(raw: &iced_x86::Instruction, factory: &mut InstructionInfoFactory) -> Instruction {
    let info = factory.info(raw);
    let operands: SmallVec<[MemoryOperand; 1]> =
        info.used_memory().iter().filter_map(|memory| operand(raw, memory)).collect();
    Instruction {
        address: raw.ip(),
        length: u8::try_from(raw.len()).unwrap_or(u8::MAX),
        flow: flow(raw),
        timing: timing(raw),
        effects: effects(raw, info, &operands),
        operands,
    }
}

fn flow(raw: &iced_x86::Instruction) -> Flow {
    let target = raw.near_branch_target();
    match raw.flow_control() {
        _ if is_zero_fill(raw) => Flow::Stop,
        FlowControl::UnconditionalBranch => Flow::Jump(target),
        FlowControl::ConditionalBranch => Flow::Branch(target),
        FlowControl::XbeginXabortXend if raw.mnemonic() == Mnemonic::Xbegin => Flow::Branch(target),
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Call | FlowControl::IndirectCall => {
            Flow::Call(raw.is_call_near().then_some(target))
        }
        FlowControl::Return | FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
    }
}

/// The zeros between sections read as `add [rax], al`, which would run on into the next one.
fn is_zero_fill(raw: &iced_x86::Instruction) -> bool {
    use iced_x86::{Code, Register};
    (raw.code(), raw.len()) == (Code::Add_rm8_r8, 2)
        && (raw.memory_base(), raw.op1_register()) == (Register::RAX, Register::AL)
}

fn timing(raw: &iced_x86::Instruction) -> StallPoint {
    use Mnemonic as M;
    if raw.is_string_instruction() && (raw.has_rep_prefix() || raw.has_repne_prefix()) {
        return StallPoint::Repeated;
    }
    match raw.mnemonic() {
        M::Pause | M::Rdtsc | M::Rdtscp | M::Rdrand | M::Rdseed | M::Cpuid => StallPoint::Slow,
        M::Sti | M::Popfq | M::Hlt | M::Mwait | M::Wrmsr | M::Rdmsr | M::In | M::Out => {
            StallPoint::Slow
        }
        _ => StallPoint::Ordinary,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_do_not_run_on_but_real_additions_do() {
        // `add [rax], al`, `add [rax], cl` and `add [rdi], al`.
        let code = decode(&[0x00, 0x00, 0x00, 0x08, 0x00, 0x07], 0x1000);
        let flows: Vec<_> = code.iter().map(|instruction| instruction.flow).collect();
        assert_eq!(flows, [Flow::Stop, Flow::Next, Flow::Next]);
    }
}
