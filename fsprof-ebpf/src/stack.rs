//! Sends up a copy of the stack, if user space has asked for one of the sampled code.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use fsprof_common::recipe::slot;
use fsprof_common::stack_copy::{PIECE_BYTES, PIECES_OF_A_SAMPLE, RED_ZONE, StackHeader, credit};

use crate::control::SharedWord;
use crate::maps::{SETTINGS, STACKS};
use crate::memory::Half;
use crate::{arch, task};

#[repr(C)]
struct StackCopy<const PIECES: usize> {
    header: StackHeader,
    pieces: [[u8; PIECE_BYTES]; PIECES],
}

/// For the timer that runs beside a hardware source, whose own registers are not the access's.
#[perf_event]
pub fn on_stack_timer(context: PerfEventContext) -> u32 {
    offer(&context);
    0
}

/// CPUs race for the credits, which lets at most one copy too many through for each.
#[inline(never)]
pub fn offer(context: &PerfEventContext) -> Option<()> {
    let own = SharedWord::credit(credit::of_code(arch::ip(context)))?;
    let total = SharedWord::credit(credit::TOTAL)?;
    let left = [own.get().checked_sub(1)?, total.get().checked_sub(1)?];
    send::<PIECES_OF_A_SAMPLE>(context, [0; 2])?;
    own.set(left[0]);
    total.set(left[1]);
    Some(())
}

/// Gives `None` if the task is no target, or the ring has no room.
#[expect(clippy::inline_always, reason = "a call would add to the depth of the BPF stack")]
#[inline(always)]
pub fn send<const PIECES: usize>(context: &PerfEventContext, block: [u64; 2]) -> Option<()> {
    let settings = SETTINGS.load();
    let task = task::target(&settings)?;
    let mut room = STACKS.reserve::<StackCopy<PIECES>>(0)?;
    // SAFETY: any bytes are valid in a copy.
    let StackCopy { header, pieces } = unsafe { &mut *room.as_mut_ptr() };
    // SAFETY: the helpers have no preconditions.
    (header.cpu, header.time_ns) = unsafe { (bpf_get_smp_processor_id(), bpf_ktime_get_ns()) };
    arch::copy_registers(context, &mut header.registers);
    header.registers[usize::from(slot::THREAD)] = task::thread_pointer(&settings);
    let start = arch::stack_pointer(context).wrapping_sub(RED_ZONE) & !(PIECE_BYTES as u64 - 1);
    (header.task, header.block, header.start, header.readable) = (task, block, start, 0);
    let half = Half::of_code(arch::ip(context));
    let mut read = |index: usize| {
        let address = start.wrapping_add((index * PIECE_BYTES) as u64);
        let was_read = half.fill(address, pieces.get_mut(index)?).is_some();
        header.readable |= u64::from(was_read) << index;
        // The stack ends where a piece after the red zone cannot be read.
        (was_read || index == 0).then_some(())
    };
    // LLVM can lay a loop out so that it falls back into its head, which Linux 6.1 refuses.
    macro_rules! unrolled {
        ($($index:literal)*) => { _ = Some(())$(.and_then(|()| read($index)))* };
    }
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    room.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}
