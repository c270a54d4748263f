//! Sends a sample up whole: one that has no recipe yet, or a watchpoint's trap.

use aya_ebpf::bindings::{BPF_RB_NO_WAKEUP, bpf_perf_event_data};
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::programs::PerfEventContext;
use fsprof_common::recipe::slot;
use fsprof_common::settings::{ProcessGeneration, Settings};
use fsprof_common::sighting::Task;
use fsprof_common::snapshot::{Snapshot, StackWindow};

use crate::diagnostic::{self, Reason};
use crate::maps::{HEAPS, SETTINGS, SNAPSHOTS};
use crate::memory::Half;
use crate::{arch, log, task};

// aya's `#[perf_event]` would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
pub extern "C" fn on_trap(context: *mut bpf_perf_event_data) -> u32 {
    let context = PerfEventContext::new(context);
    let settings = SETTINGS.load();
    if let Some(task) = task::target(&settings) {
        // SAFETY: the context is valid while the program runs.
        let watched = unsafe { (*context.ctx).addr };
        send(&context, &settings, task, 0, watched);
    }
    log::flush(&context);
    // Only this result spends the watchpoint's budget of traps.
    1
}

/// For a timer sample. Gives `None` if the ring has no room.
pub fn send_sample(
    context: &PerfEventContext,
    settings: &Settings,
    task: Task,
    weight: u64,
) -> Option<()> {
    let process = ProcessGeneration { pid: task.pid, generation: task.generation };
    if HEAPS.get_ptr(process).is_some() && Half::of_code(arch::ip(context)) == Half::User {
        send_prefix::<{ size_of::<Snapshot>() }>(context, settings, task, weight, 0)
    } else {
        send(context, settings, task, weight, 0)
    }
}

fn send(
    context: &PerfEventContext,
    settings: &Settings,
    task: Task,
    weight: u64,
    watched: u64,
) -> Option<()> {
    if Snapshot::has_frame(arch::stack_pointer(context), arch::frame_pointer(context)) {
        send_prefix::<{ Snapshot::SIZE_WITHOUT_CLASSES }>(context, settings, task, weight, watched)
    } else {
        send_prefix::<{ Snapshot::SIZE_WITHOUT_FRAME }>(context, settings, task, weight, watched)
    }
}

/// The verifier wants a record's size to be a constant.
fn send_prefix<const SIZE: usize>(
    context: &PerfEventContext,
    settings: &Settings,
    task: Task,
    weight: u64,
    watched: u64,
) -> Option<()> {
    let (stack, frame) = (arch::stack_pointer(context), arch::frame_pointer(context));
    let Some(mut room) = SNAPSHOTS.reserve_bytes(SIZE, 0) else {
        diagnostic::note(Reason::RingFull, 0);
        return None;
    };
    #[expect(clippy::cast_ptr_alignment, reason = "the ring aligns its records")]
    let snapshot = room.as_mut_ptr().cast::<Snapshot>();
    let half = Half::of_code(arch::ip(context));
    // SAFETY: any bytes are valid in a `Snapshot`, and no member is used without room for it.
    // The helpers have no preconditions.
    unsafe {
        ((*snapshot).task, (*snapshot).weight, (*snapshot).watched) = (task, weight, watched);
        ((*snapshot).cpu, (*snapshot).time_ns) = (bpf_get_smp_processor_id(), bpf_ktime_get_ns());
        arch::copy_registers(context, &mut (*snapshot).registers);
        (*snapshot).registers[usize::from(slot::THREAD)] = task::thread_pointer(settings);
        let copy = |start, window| copy(half, start, watched, window);
        copy(stack.wrapping_sub(Snapshot::BELOW_STACK_POINTER), &mut (*snapshot).stack);
        if SIZE > Snapshot::SIZE_WITHOUT_FRAME {
            (*snapshot).frame.start = 0;
            if Snapshot::has_frame(stack, frame) {
                copy(frame.wrapping_sub(Snapshot::BELOW_FRAME_POINTER), &mut (*snapshot).frame);
            }
        }
        if SIZE > Snapshot::SIZE_WITHOUT_CLASSES {
            read_classes(&mut *snapshot);
        }
    }
    room.submit(BPF_RB_NO_WAKEUP.into());
    Some(())
}

#[inline(never)]
fn read_classes(Snapshot { task, registers, classes, .. }: &mut Snapshot) {
    let process = ProcessGeneration { pid: task.pid, generation: task.generation };
    // SAFETY: any bytes are valid in a shape, even while it is being replaced.
    classes.heap = unsafe { HEAPS.get(process) }.copied().unwrap_or_default();
    macro_rules! unrolled {
        ($($index:literal)*) => {$(
            classes.words[$index] = 0;
            if let Some(address) = classes.heap.class_address(registers[$index])
                && $index < arch::INTEGER_REGISTERS
            {
                // A read that fails leaves zeros.
                Half::User.fill(address, bytemuck::bytes_of_mut(&mut classes.words[$index]));
            }
        )*};
    }
    unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
}

fn copy(half: Half, start: u64, watched: u64, window: &mut StackWindow) {
    const LONGEST_LINE: u64 = 128;
    window.start = start;
    // To read a watched line would trap again and again, and make its thread seem slow.
    let line_end = (watched | (LONGEST_LINE - 1)).wrapping_sub(start);
    if line_end < size_of_val(&window.bytes) as u64 + LONGEST_LINE - 1 {
        window.start = 0;
    } else if half.fill(start, &mut window.bytes).is_none() {
        window.start = 0;
        diagnostic::note(Reason::UnreadableStack, start);
    }
}
