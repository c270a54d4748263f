//! Sends a sample up whole: one that has no recipe yet, or a watchpoint's trap.

use aya_ebpf::bindings::{BPF_RB_NO_WAKEUP, bpf_perf_event_data};
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::programs::PerfEventContext;
use fsprof_common::recipe::slot;
use fsprof_common::settings::{ProcessGeneration, Settings};
use fsprof_common::snapshot::{Snapshot, StackWindow};
use fsprof_common::snapshot_delta::Encoder;

use crate::diagnostic::{self, Reason};
use crate::maps::{self, FAMILIES, SNAPSHOTS};
use crate::memory::Half;
use crate::{arch, log, task};

// aya's `#[perf_event]` would discard the result.
#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
pub extern "C" fn on_trap(context: *mut bpf_perf_event_data) -> u32 {
    let context = PerfEventContext::new(context);
    let settings = maps::settings();
    // SAFETY: this is such a program.
    if let Some(workspace) = unsafe { maps::workspace() }
        && let Some(target) = workspace.tasks.target(settings)
    {
        let next = &mut workspace.snapshots.next;
        // SAFETY: the context is valid while the program runs.
        (next.task, next.weight, next.watched) = (target.task, 0, unsafe { (*context.ctx).addr });
        send(&context, settings, &mut workspace.snapshots);
    }
    log::flush(&context);
    // Only this result spends the watchpoint's budget of traps.
    1
}

/// Completes the next snapshot, whose task and cause are set. Gives `None` if the ring has no room.
#[inline(never)]
pub fn send(context: &PerfEventContext, settings: &Settings, encoder: &mut Encoder) -> Option<()> {
    complete(context, settings, &mut encoder.next);
    let output = |record: &[u64]| SNAPSHOTS.output::<[u64]>(record, BPF_RB_NO_WAKEUP.into()).ok();
    let outcome = encoder.send(output);
    if outcome.is_none() {
        diagnostic::note(Reason::RingFull, 0);
    }
    outcome
}

#[inline(never)]
fn complete(context: &PerfEventContext, settings: &Settings, snapshot: &mut Snapshot) {
    // SAFETY: the helpers have no preconditions.
    (snapshot.cpu, snapshot.time_ns) = unsafe { (bpf_get_smp_processor_id(), bpf_ktime_get_ns()) };
    arch::copy_registers(context, &mut snapshot.registers);
    snapshot.registers[usize::from(slot::THREAD)] = task::thread_pointer(settings);
    let (stack, frame) = (arch::stack_pointer(context), arch::frame_pointer(context));
    let (half, watched) = (Half::of_code(arch::ip(context)), snapshot.watched);
    copy(half, stack.wrapping_sub(Snapshot::BELOW_STACK_POINTER), watched, &mut snapshot.stack);
    // What is not needed keeps its old bytes, which then need not be sent.
    (snapshot.frame.start, snapshot.classes.heap.length) = (0, 0);
    if Snapshot::has_frame(stack, frame) {
        copy(half, frame.wrapping_sub(Snapshot::BELOW_FRAME_POINTER), watched, &mut snapshot.frame);
    }
    if watched == 0 && half == Half::User {
        read_classes(snapshot);
    }
}

#[inline(never)]
fn read_classes(Snapshot { task, registers, classes, .. }: &mut Snapshot) {
    let process = ProcessGeneration { pid: task.pid, generation: task.generation };
    // SAFETY: any bytes are valid in a shape, even while it is being replaced.
    let Some(own) = (unsafe { FAMILIES.get(process) }) else { return };
    classes.heap = own.heap;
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
