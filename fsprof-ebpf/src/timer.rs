//! The program for timer samples: it follows the recipe for the sampled instruction.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use fsprof_common::ledger::Outcome;
use fsprof_common::recipe::{MOST_STEPS, RecipeStep, RegisterFile, slot};
use fsprof_common::recipe_table::{
    Bucket, Cell, FIRST_STEP, Fingerprint, RecipeHeader, RecipeKey, RecipeOutputs,
    fingerprint_start,
};
use fsprof_common::settings::Settings;
use fsprof_common::sighting::Role;

use crate::control::SharedWord;
use crate::diagnostic::{self, Reason};
use crate::ledger::LedgerWriter;
use crate::maps::{self, RECIPES, Workspace};
use crate::memory::{Half, RecipeMemory};
use crate::task::Target;
use crate::{arch, log, snapshot, stack, task};

#[perf_event]
pub fn on_timer(context: PerfEventContext) -> u32 {
    let settings = maps::settings();
    // SAFETY: this is such a program.
    if let Some(workspace) = unsafe { maps::workspace() }
        && let Some(target) = workspace.tasks.target(settings)
    {
        sample(&context, settings, &target, workspace);
        stack::offer(&context, settings, &target.task);
        log::flush(&context);
    }
    0
}

// Its frame and that of the log do not both fit in the 512 bytes of a BPF stack.
#[inline(never)]
fn sample(
    context: &PerfEventContext,
    settings: &Settings,
    target: &Target,
    Workspace { file, outcome, index, snapshots, .. }: &mut Workspace,
) -> Option<()> {
    let mut writer = LedgerWriter::take(settings)?;
    let ip = arch::ip(context);
    let code: Fingerprint = Half::User.value(fingerprint_start(ip)).unwrap_or_default();
    let wanted_whole = writer.control.samples().get() <= writer.control.snapshots_until().get();
    let recipe = find(RecipeKey::new(target.family, ip, code), settings);
    let Some((position, header)) = recipe.filter(|_| !wanted_whole) else {
        let next = &mut snapshots.next;
        (next.task, next.family, next.code) = (target.task, target.family, code);
        (next.weight, next.watched) = (writer.moment.weight, 0);
        if snapshot::send(context, settings, snapshots).is_none() {
            writer.control.lost_ring_full().increment();
        }
        return None;
    };
    arch::copy_registers(context, file.registers()?);
    follow(position, settings, writer.control.unreadable(), file, outcome)?;
    writer.count(index, target.task, outcome);
    if diagnostic::is_verbose() {
        explain(header, writer.control.unreadable());
    }
    Some(())
}

/// # Safety
///
/// The bytes of the cell must be valid in a `T`, or else never be relied on.
unsafe fn cell<T>(position: u32) -> Option<&'static T> {
    const { assert!(size_of::<T>() == size_of::<Cell>()) };
    // SAFETY: it has the size, and the caller vouches for the rest.
    RECIPES.get_ptr(position).map(|cell| unsafe { &*cell.cast() })
}

fn find(key: RecipeKey, settings: &Settings) -> Option<(u32, &'static RecipeHeader)> {
    // SAFETY: any bytes are valid in a bucket, and in a header.
    unsafe {
        let position = cell::<Bucket>(key.bucket(settings.recipe_buckets))?.position(key)?;
        Some((position, cell::<RecipeHeader>(position).filter(|header| header.key == key)?))
    }
}

/// Runs the recipe at `position` on the registers in `file`.
#[inline(never)]
fn follow(
    position: u32,
    settings: &Settings,
    unreadable: SharedWord,
    file: &mut RegisterFile,
    outcome: &mut Outcome,
) -> Option<()> {
    // SAFETY: any bytes are valid in it.
    let header = unsafe { cell::<RecipeHeader>(position) }?;
    let outputs: RecipeOutputs =
        bytemuck::cast([*RECIPES.get(position + 1)?, *RECIPES.get(position + 2)?]);
    let registers = file.registers()?;
    if outputs.uses_thread != 0 {
        registers[usize::from(slot::THREAD)] = task::thread_pointer(settings);
    }
    let memory = RecipeMemory { half: Half::of_code(registers[usize::from(slot::IP)]), unreadable };
    file.begin();
    for index in (0..).take(MOST_STEPS) {
        if index >= header.step_count {
            break;
        }
        // SAFETY: user space has written a step there, and every slot is masked when used.
        let step = unsafe { cell::<RecipeStep>(position + FIRST_STEP + u32::from(index)) }?;
        file.step(index, step, header.tag_bits, &memory);
    }
    (outcome.source, outcome.length) = (header.id, header.output_count.into());
    for (index, (value, &slot)) in (0..).zip(outcome.values.iter_mut().zip(&outputs.slots)) {
        if index >= header.output_count {
            break;
        }
        *value = file.value(slot);
    }
    Some(())
}

fn explain(header: &RecipeHeader, unreadable: SharedWord) {
    if let address @ 1.. = unreadable.get() {
        unreadable.set(0);
        diagnostic::note(Reason::UnreadableMemory, address);
    }
    if header.role == Role::NoAddress as u8 {
        diagnostic::note(Reason::UnknownAddress, 0);
    } else if header.role == Role::NoCode as u8 {
        diagnostic::note(Reason::UnknownCode, 0);
    }
}
