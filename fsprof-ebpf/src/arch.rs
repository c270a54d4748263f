//! Where the sampled registers lie in a program's context.

use aya_ebpf::programs::PerfEventContext;
use fsprof_common::recipe::{Registers, slot};

pub use self::layout::{frame_pointer, ip, stack_pointer};

pub const INTEGER_REGISTERS: usize = if cfg!(bpf_target_arch = "x86_64") { 16 } else { 31 };

/// Reads one of the context's registers.
macro_rules! register {
    ($context:ident, $($name:tt)+) => {
        // SAFETY: the context is valid while the program runs. The verifier allows only loads at
        // fixed offsets from it, and a volatile read stays one.
        unsafe { (&raw const (*$context.ctx).regs.$($name)+).read_volatile() }
    };
}

/// Copies the integer registers to the slots of their DWARF numbers, and the instruction pointer.
/// It writes every slot but the thread's, since `to` may hold the bytes of an older record.
pub fn copy_registers(context: &PerfEventContext, to: &mut Registers) {
    layout::copy_integers(context, to);
    to[usize::from(slot::IP)] = ip(context);
}

#[cfg(bpf_target_arch = "x86_64")]
mod layout {
    use super::{PerfEventContext, Registers, slot};

    pub fn copy_integers(context: &PerfEventContext, to: &mut Registers) {
        macro_rules! copy {
            ($($slot:literal => $name:ident),*) => {$(to[$slot] = register!(context, $name);)*};
        }
        copy!(0 => rax, 1 => rdx, 2 => rcx, 3 => rbx, 4 => rsi, 5 => rdi, 6 => rbp, 7 => rsp);
        copy!(8 => r8, 9 => r9, 10 => r10, 11 => r11, 12 => r12, 13 => r13, 14 => r14, 15 => r15);
        to[16..slot::THREAD.into()].fill(0);
    }

    pub fn ip(context: &PerfEventContext) -> u64 {
        register!(context, rip)
    }

    pub fn stack_pointer(context: &PerfEventContext) -> u64 {
        register!(context, rsp)
    }

    pub fn frame_pointer(context: &PerfEventContext) -> u64 {
        register!(context, rbp)
    }
}

#[cfg(bpf_target_arch = "aarch64")]
mod layout {
    use super::{PerfEventContext, Registers};

    pub fn copy_integers(context: &PerfEventContext, to: &mut Registers) {
        macro_rules! copy {
            ($($slot:literal)*) => {$(to[$slot] = register!(context, regs[$slot]);)*};
        }
        copy!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30);
        to[31] = stack_pointer(context);
    }

    pub fn ip(context: &PerfEventContext) -> u64 {
        register!(context, pc)
    }

    pub fn stack_pointer(context: &PerfEventContext) -> u64 {
        register!(context, sp)
    }

    pub fn frame_pointer(context: &PerfEventContext) -> u64 {
        register!(context, regs[29])
    }
}
