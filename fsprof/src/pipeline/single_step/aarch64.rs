//! What an A64 instruction really touches, worked out without fsprof's own model of it.

use anyhow::Result;
use fsprof_binary::instructions::Oracle;
use fsprof_common::recipe::{Registers, slot};
use libc::user_regs_struct;

use super::check::Executed;
use super::tracee::Tracee;

const NT_ARM_TLS: libc::c_int = 0x401;

pub(crate) fn ip(raw: &user_regs_struct) -> u64 {
    raw.pc
}

/// As a sample would hold them.
pub(crate) fn registers(raw: &user_regs_struct, tracee: &Tracee) -> Result<Registers> {
    let mut registers = [0; _];
    registers[..32].copy_from_slice(&integers(raw));
    // SAFETY: it is an integer.
    registers[usize::from(slot::THREAD)] = unsafe { tracee.register_set(NT_ARM_TLS) }?;
    registers[usize::from(slot::IP)] = raw.pc;
    Ok(registers)
}

/// The instruction at the start of `code`, as it runs with these registers.
pub(crate) fn execute(code: &[u8; 16], raw: &user_regs_struct) -> Executed {
    let oracle = Oracle::new(u32::from_le_bytes(code.as_chunks().0[0]));
    let mnemonic = oracle.as_ref().map_or("", Oracle::mnemonic);
    let address = oracle.as_ref().and_then(|oracle| oracle.address(&integers(raw), raw.pc));
    Executed {
        ip: raw.pc,
        // Without its tag.
        addresses: address.map(|address| address & u64::MAX >> 8).into_iter().collect(),
        stack: raw.sp,
        returns_to: mnemonic.starts_with("bl").then_some(raw.pc + 4),
        always_jumps: mnemonic == "b",
        repeats_nothing: false,
        stores_exclusively: mnemonic.starts_with("stx") || mnemonic.starts_with("stlx"),
    }
}

fn integers(raw: &user_regs_struct) -> [u64; 32] {
    std::array::from_fn(|number| *raw.regs.get(number).unwrap_or(&raw.sp))
}
