//! The probes on an allocator's entry and return, for `--allocations`.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE};
use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use aya_ebpf::macros::{uprobe, uretprobe};
use aya_ebpf::programs::{PerfEventContext, ProbeContext, RetProbeContext};
use fsprof_common::stack_copy::{PIECES_OF_AN_ALLOCATION, SizeArgument, credit};

use crate::control::SharedWord;
use crate::maps::{ALLOCATING, STACKS};
use crate::memory::Half;
use crate::stack;

#[uprobe]
pub fn on_allocate(context: ProbeContext) -> u32 {
    let argument = |nth| context.arg::<u64>(nth).unwrap_or(0);
    let [first, second, third] = [argument(0), argument(1), argument(2)];
    // SAFETY: the helper takes the program's context.
    let request = match unsafe { bpf_get_attach_cookie(context.regs.cast()) } {
        form if form == SizeArgument::First as u64 => [first, 0],
        form if form == SizeArgument::Second as u64 => [second, 0],
        form if form == SizeArgument::Product as u64 => [first.wrapping_mul(second), 0],
        _ => [third, first],
    };
    // A call within another replaces it, so each block is reported once.
    _ = ALLOCATING.insert(bpf_get_current_pid_tgid(), request, 0);
    0
}

#[uretprobe]
pub fn on_allocated(context: RetProbeContext) -> u32 {
    report(&context);
    0
}

fn report(context: &RetProbeContext) -> Option<()> {
    let thread = bpf_get_current_pid_tgid();
    // SAFETY: only this thread changes its entry.
    let [size, place] = *unsafe { ALLOCATING.get(thread) }?;
    _ = ALLOCATING.remove(thread);
    let address = match (place, context.ret::<u64>()) {
        (0, result) => result,
        (_, status) if status.trailing_zeros() >= u32::BITS => Half::User.value(place)?,
        _ => 0,
    };
    let block = (address != 0).then_some([address, size])?;
    // The context of a perf event starts with the same registers.
    let registers = PerfEventContext::new(context.regs.cast());
    // A block without its stack still tells that an older one is gone.
    let sent = if STACKS.query(BPF_RB_AVAIL_DATA.into()) < STACKS.query(BPF_RB_RING_SIZE.into()) / 2
    {
        stack::send::<PIECES_OF_AN_ALLOCATION>(&registers, block)
    } else {
        stack::send::<0>(&registers, block)
    };
    if sent.is_none() {
        SharedWord::credit(credit::LOST_ALLOCATIONS)?.increment();
    }
    sent
}
