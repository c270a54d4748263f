//! Sends up a copy of the stack, if user space has asked for one of the sampled code.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use fsprof_common::recipe::slot;
use fsprof_common::settings::Settings;
use fsprof_common::sighting::Task;
use fsprof_common::stack_copy::{PIECE_BYTES, RED_ZONE, StackHeader, credit};

use crate::control::SharedWord;
use crate::maps::{self, STACK_COPY, STACKS};
use crate::memory::Half;
use crate::{arch, task};

#[repr(C)]
pub struct StackCopy<const PIECES: usize> {
    header: StackHeader,
    pieces: [[u8; PIECE_BYTES]; PIECES],
}

/// For the timer that runs beside a hardware source, whose own registers are not the access's.
#[perf_event]
pub fn on_stack_timer(context: PerfEventContext) -> u32 {
    let settings = maps::settings();
    if let Some(task) = task::target(settings) {
        offer(&context, settings, &task);
    }
    0
}

/// CPUs race for the credits, which lets at most one copy too many through for each.
#[inline(never)]
pub fn offer(context: &PerfEventContext, settings: &Settings, task: &Task) -> Option<()> {
    let own = SharedWord::credit(credit::of_code(arch::ip(context)))?;
    let total = SharedWord::credit(credit::TOTAL)?;
    let left = [own.get().checked_sub(1)?, total.get().checked_sub(1)?];
    // SAFETY: any bytes are valid in a copy, and a CPU runs one program of a perf event at a time.
    let copy = unsafe { &mut *STACK_COPY.get_ptr_mut(0)? };
    let pieces = copy.fill(context, settings, task, SharedWord::credit(credit::DEPTH)?.get());
    let length = size_of::<StackHeader>() + pieces * PIECE_BYTES;
    // SAFETY: so much of it has just been filled, and it has no padding.
    let bytes = unsafe { core::slice::from_raw_parts(core::ptr::from_ref(copy).cast(), length) };
    STACKS.output::<[u8]>(bytes, BPF_RB_NO_WAKEUP.into()).ok()?;
    own.set(left[0]);
    total.set(left[1]);
    Some(())
}

/// For a probe, which can be preempted and so has no buffer of its own. Gives `None` if the task is
/// no target, or the ring has no room.
#[expect(clippy::inline_always, reason = "a call would add to the depth of the BPF stack")]
#[inline(always)]
pub fn send<const PIECES: usize>(context: &PerfEventContext, block: [u64; 2]) -> Option<()> {
    let settings = maps::settings();
    let task = task::target(settings)?;
    let mut room = STACKS.reserve::<StackCopy<PIECES>>(0)?;
    // SAFETY: any bytes are valid in a copy.
    let copy = unsafe { &mut *room.as_mut_ptr() };
    copy.fill(context, settings, &task, u64::MAX);
    copy.header.block = block;
    room.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}

impl<const PIECES: usize> StackCopy<PIECES> {
    /// Gives the number of pieces that the stack has.
    #[expect(clippy::inline_always, reason = "a call would add to the depth of the BPF stack")]
    #[inline(always)]
    fn fill(
        &mut self,
        context: &PerfEventContext,
        settings: &Settings,
        task: &Task,
        depth: u64,
    ) -> usize {
        let Self { header, pieces } = self;
        // SAFETY: the helpers have no preconditions.
        (header.cpu, header.time_ns) = unsafe { (bpf_get_smp_processor_id(), bpf_ktime_get_ns()) };
        arch::copy_registers(context, &mut header.registers);
        let (stack, thread) = (arch::stack_pointer(context), task::thread_pointer(settings));
        header.registers[usize::from(slot::THREAD)] = thread;
        let start = stack.wrapping_sub(RED_ZONE) & !(PIECE_BYTES as u64 - 1);
        (header.task, header.block, header.start, header.readable) = (*task, [0; 2], start, 0);
        header.depth = depth;
        // A C library keeps a thread's own data just above its stack.
        let room = thread.wrapping_sub(stack).min(depth).saturating_add(stack.wrapping_sub(start));
        let (half, mut count) = (Half::of_code(arch::ip(context)), 0);
        let mut read = |index: usize| {
            let offset = Some((index * PIECE_BYTES) as u64).filter(|&offset| offset < room)?;
            let was_read = half.fill(start.wrapping_add(offset), pieces.get_mut(index)?).is_some();
            header.readable |= u64::from(was_read) << index;
            // The stack ends where a piece after the red zone cannot be read.
            (was_read || index == 0).then(|| count = index + 1)
        };
        // LLVM can lay a loop out so that it falls back into its head, which Linux 6.1 refuses.
        macro_rules! unrolled {
            ($($index:literal)*) => { _ = Some(())$(.and_then(|()| read($index)))* };
        }
        unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
        count
    }
}
