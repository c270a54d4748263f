//! The program that copies the kernel's code for user space. It is attached to nothing: user space
//! runs it by a system call, with an address and a length for arguments.

use core::ffi::c_void;

use aya_ebpf::programs::RawTracePointContext;

use crate::maps::KERNEL_BUFFER;
use crate::memory::Half;

/// Gives 1 if the bytes are in the buffer.
// aya's `#[raw_tracepoint]` would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub extern "C" fn read_kernel(context: *mut c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    copy(context.arg(0), context.arg(1)).is_some().into()
}

fn copy(address: u64, length: usize) -> Option<()> {
    // SAFETY: user space runs one copy at a time, and reads the buffer only afterwards.
    let buffer = unsafe { &mut *KERNEL_BUFFER.get_ptr_mut(0)? };
    Half::Kernel.fill(address, buffer.get_mut(..length)?)
}
