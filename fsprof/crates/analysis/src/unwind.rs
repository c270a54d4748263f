//! Finds the return addresses in a copy of a stack, by call frame information or frame pointers.
//!
//! It uses the index that recipes already have of each image, which also covers the kernel's ORC.
//! `framehop` would read every `.eh_frame` a second time, and knows no ORC.

use std::ops::Range;

use fsprof_binary::image::{FrameRule, ReturnAddress, StackFrame};
use fsprof_binary::instructions::Architecture;
use fsprof_binary::instructions::instruction::{Base, Reg, Sum};
use fsprof_common::is_kernel;
use fsprof_common::recipe::{Registers, TargetMemory, slot};
use fsprof_profile::DEEPEST_STACK;
use rustc_hash::FxHashMap;

use crate::address_space::{AddressSpaces, MappedCode};

const MOST_CACHED_RULES: usize = 1 << 13;
const HOST: Architecture = Architecture::HOST;

#[derive(Default)]
pub struct Unwinder {
    /// By module and address in it.
    rules: FxHashMap<(u64, u64), Option<FrameRule>>,
}

/// Of one frame.
struct KnownRegisters<'a> {
    ip: u64,
    stack_pointer: u64,
    frame_pointer: u64,
    /// Only the innermost frame has them all.
    all: Option<&'a Registers>,
}

impl Unwinder {
    /// The return addresses, the innermost first. The list ends where the copy does, at code that
    /// is not mapped, or with the first frame in `foreign` code, which is then given too.
    pub fn unwind(
        &mut self,
        (spaces, pid): (&AddressSpaces, u32),
        registers: &Registers,
        stack: &impl TargetMemory,
        foreign: &Range<u64>,
    ) -> (Vec<u64>, Option<StackFrame>) {
        let mut frame = KnownRegisters {
            ip: registers[usize::from(slot::IP)],
            stack_pointer: registers[HOST.stack_pointer().index()],
            frame_pointer: registers[HOST.frame_pointer().index()],
            all: Some(registers),
        };
        let callers = std::iter::from_fn(|| {
            (!foreign.contains(&frame.ip)).then_some(())?;
            // A call that never returns can be the last instruction of its function.
            let inside = frame.ip.wrapping_sub(frame.all.is_none().into());
            let rule =
                self.rule(spaces.code(pid, inside)?, inside).unwrap_or_else(by_frame_pointer);
            let caller =
                frame.caller(rule, stack).filter(|it| is_kernel(it.ip) == is_kernel(inside));
            frame = caller.filter(|it| spaces.code(pid, it.ip).is_some())?;
            Some(frame.ip)
        });
        let returns = callers.take(DEEPEST_STACK).collect();
        let KnownRegisters { ip, stack_pointer, frame_pointer, .. } = frame;
        (returns, foreign.contains(&ip).then_some(StackFrame { ip, stack_pointer, frame_pointer }))
    }

    fn rule(&mut self, code: &MappedCode, ip: u64) -> Option<FrameRule> {
        if self.rules.len() >= MOST_CACHED_RULES {
            self.rules.clear();
        }
        let address = code.own_address(ip);
        let read = || code.image()?.frame_rule_at(address);
        *self.rules.entry((code.module.serial, address)).or_insert_with(read)
    }
}

/// On both architectures, the frame pointer leads to its own saved value and a return address.
fn by_frame_pointer() -> FrameRule {
    FrameRule {
        cfa: Sum::offset(HOST.frame_pointer(), 16),
        return_address: ReturnAddress::AtCfa(-8),
        saved_frame_pointer: Some(-16),
    }
}

impl KnownRegisters<'_> {
    fn caller(
        &self,
        rule: FrameRule,
        stack: &impl TargetMemory,
    ) -> Option<KnownRegisters<'static>> {
        let Base::Reg(base) = rule.cfa.base else { return None };
        let cfa = self.register(base)?.wrapping_add_signed(rule.cfa.displacement);
        let saved = |offset| stack.read(cfa.wrapping_add_signed(offset), 8);
        let signed = match rule.return_address {
            ReturnAddress::AtCfa(offset) if cfa > self.stack_pointer => saved(offset)?,
            ReturnAddress::In(register) => self.register(register)?,
            _ => return None,
        };
        let kept = u64::MAX >> HOST.convention().signature_bits;
        Some(KnownRegisters {
            ip: if is_kernel(self.ip) { signed | !kept } else { signed & kept },
            stack_pointer: cfa,
            frame_pointer: rule.saved_frame_pointer.map_or(Some(self.frame_pointer), saved)?,
            all: None,
        })
    }

    fn register(&self, register: Reg) -> Option<u64> {
        match register {
            _ if register == HOST.stack_pointer() => Some(self.stack_pointer),
            _ if register == HOST.frame_pointer() => Some(self.frame_pointer),
            _ => self.all?.get(register.index()).copied(),
        }
    }
}
