//! fsprof's BPF programs. They read the context, call `fsprof-common`, and update maps.
#![no_std]
#![no_main]
#![expect(unreachable_pub, reason = "the macros of aya make programs and maps public")]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "this target has no other atomic operations")]
#![expect(clippy::needless_pass_by_value, reason = "aya fixes the signature of a program")]

mod allocation;
mod arch;
mod control;
mod diagnostic;
mod hardware;
mod kernel_memory;
mod ledger;
mod log;
mod maps;
mod memory;
mod recent_tasks;
mod snapshot;
mod stack;
mod task;
mod timer;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses this loop, so a program that could panic never runs.
    loop {}
}
