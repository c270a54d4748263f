//! The program for timer samples: it follows the recipe for the sampled instruction.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use fsprof_common::recipe::{Recipe, RecipeKey, RegisterFile, slot};
use fsprof_common::sighting::{Role, Task};

use crate::diagnostic::{self, Reason};
use crate::ledger::LedgerWriter;
use crate::maps::{RECIPES, REGISTERS, SETTINGS};
use crate::memory::{Half, RecipeMemory};
use crate::{arch, log, snapshot, stack, task};

#[perf_event]
pub fn on_timer(context: PerfEventContext) -> u32 {
    sample(&context);
    stack::offer(&context);
    log::flush(&context);
    0
}

// Its frame and that of the log do not both fit in the 512 bytes of a BPF stack.
#[inline(never)]
fn sample(context: &PerfEventContext) -> Option<()> {
    let settings = SETTINGS.load();
    let task = task::target(&settings)?;
    let mut writer = LedgerWriter::take(&settings)?;
    // SAFETY: the file belongs to this CPU, and the writer keeps a second program out of it.
    let file = unsafe { &mut *REGISTERS.get_ptr_mut(0)? };
    let registers = file.registers()?;
    arch::copy_registers(context, registers);
    let ip = registers[usize::from(slot::IP)];

    let wanted_whole = writer.control.samples().get() <= writer.control.snapshots_until().get();
    let Some(recipe) = recipe(task, ip).filter(|_| !wanted_whole) else {
        if snapshot::send_sample(context, &settings, task, writer.moment.weight).is_none() {
            writer.control.lost_ring_full().increment();
        }
        return None;
    };
    if !writer.reserve(recipe.operand_count) {
        return None;
    }
    registers[usize::from(slot::THREAD)] = task::thread_pointer(&settings);
    let unreadable = writer.control.unreadable();
    file.run(recipe, &RecipeMemory { half: Half::of_code(ip), unreadable });
    for (index, operand) in recipe.operands.iter().enumerate() {
        if index >= recipe.operand_count.into() {
            break;
        }
        if let Some(sighting) = file.sighting(recipe, operand, task) {
            writer.count(&sighting);
        }
    }
    if diagnostic::is_verbose() {
        if let address @ 1.. = unreadable.get() {
            unreadable.set(0);
            diagnostic::note(Reason::UnreadableMemory, address);
        }
        note_missing_address(file, recipe, task);
    }
    Some(())
}

fn note_missing_address(file: &RegisterFile, recipe: &Recipe, task: Task) {
    let operand = &recipe.operands[0];
    let reason = match (operand.role, file.sighting(recipe, operand, task).map(|it| it.role)) {
        (Role::Blamed, Some(Role::NoAddress)) => Reason::FailedRecipe,
        (Role::NoAddress, _) => Reason::UnknownAddress,
        (Role::NoCode, _) => Reason::UnknownCode,
        _ => return,
    };
    diagnostic::note(reason, 0);
}

fn recipe(task: Task, ip: u64) -> Option<&'static Recipe> {
    // SAFETY: every slot is masked when used, so even a recipe that is being replaced is safe.
    let recipe = unsafe { RECIPES.get(RecipeKey::new(task, ip)) }?;
    let expected = &recipe.fingerprint;
    if expected.checked == 0 {
        return Some(recipe);
    }
    let found: Option<[u64; 2]> =
        Half::of_code(ip).value(ip.wrapping_add_signed(expected.distance.into()));
    if found.is_some_and(|code| code[0] == expected.code[0] && code[1] == expected.code[1]) {
        return Some(recipe);
    }
    diagnostic::note(Reason::StaleRecipe, 0);
    None
}
