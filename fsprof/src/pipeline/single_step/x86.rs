//! What an x86-64 instruction really touches, worked out without fsprof's own model of it.

use anyhow::Result;
use fsprof_common::recipe::{Registers, slot};
use iced_x86::{Decoder, DecoderOptions, InstructionInfoFactory, OpAccess, Register};
use libc::user_regs_struct;

use super::check::Executed;
use super::tracee::Tracee;

pub(crate) fn ip(raw: &user_regs_struct) -> u64 {
    raw.rip
}

/// As a sample would hold them.
#[expect(clippy::unnecessary_wraps, reason = "other architectures ask the tracee for more")]
pub(crate) fn registers(raw: &user_regs_struct, _: &Tracee) -> Result<Registers> {
    let user_regs_struct { rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, .. } = *raw;
    let user_regs_struct { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *raw;
    let mut registers = [0; _];
    registers[..8].copy_from_slice(&[rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp]);
    registers[8..16].copy_from_slice(&[r8, r9, r10, r11, r12, r13, r14, r15]);
    registers[usize::from(slot::THREAD)] = raw.fs_base;
    registers[usize::from(slot::IP)] = raw.rip;
    Ok(registers)
}

/// The instruction at the start of `code`, as it runs with these registers.
pub(crate) fn execute(code: &[u8], raw: &user_regs_struct) -> Executed {
    let instruction = Decoder::with_ip(64, code, raw.rip, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(&instruction).used_memory().iter();
    let addresses = used
        .filter(|memory| !matches!(memory.access(), OpAccess::None | OpAccess::NoMemAccess))
        .filter_map(|memory| memory.virtual_address(0, |register, _, _| value(register, raw)));
    let calls = instruction.is_call_near() || instruction.is_call_near_indirect();
    Executed {
        ip: raw.rip,
        addresses: addresses.collect(),
        stack: raw.rsp,
        returns_to: calls.then(|| instruction.next_ip()),
        always_jumps: instruction.is_jmp_short_or_near(),
        repeats_nothing: instruction.is_string_instruction() && raw.rcx == 0,
        stores_exclusively: false,
    }
}

fn value(register: Register, raw: &user_regs_struct) -> Option<u64> {
    let user_regs_struct { rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, .. } = *raw;
    let user_regs_struct { r8, r9, r10, r11, r12, r13, r14, r15, .. } = *raw;
    let by_encoding =
        [rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15];
    match register {
        Register::FS => Some(raw.fs_base),
        _ if register.is_segment_register() => Some(0),
        _ => register.is_gpr().then(|| by_encoding[register.full_register().number()]),
    }
}
