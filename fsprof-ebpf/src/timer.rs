//! The program for timer samples: it follows the recipe for the sampled instruction.

use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use aya_log_ebpf::debug;
use fsprof_common::recipe::{Recipe, RecipeKey, slot};
use fsprof_common::sighting::Task;

use crate::ledger::LedgerWriter;
use crate::maps::{RECIPES, REGISTERS, SETTINGS};
use crate::memory::Half;
use crate::{arch, snapshot, task};

#[perf_event]
pub fn on_timer(context: PerfEventContext) -> u32 {
    sample(&context);
    0
}

fn sample(context: &PerfEventContext) -> Option<()> {
    let settings = SETTINGS.load();
    let task = task::target(&settings)?;
    let mut writer = LedgerWriter::take(&settings)?;
    // SAFETY: the file belongs to this CPU, and the pen keeps a second program out of it.
    let file = unsafe { &mut *REGISTERS.get_ptr_mut(0)? };
    let registers = file.registers()?;
    arch::copy_registers(context, registers);
    let ip = registers[usize::from(slot::IP)];

    let wanted_whole = writer.control.samples().get() <= writer.control.snapshots_until().get();
    let Some(recipe) = recipe(task, ip).filter(|_| !wanted_whole) else {
        if snapshot::send(context, &settings, task, writer.moment.weight, 0).is_none() {
            writer.control.lost_ring_full().increment();
            debug!(context, "no room for a snapshot on CPU {}", writer.moment.cpu);
        }
        return None;
    };
    if !writer.reserve(recipe.operand_count) {
        return None;
    }
    registers[usize::from(slot::THREAD)] = task::thread_pointer(&settings);
    file.run(recipe, &Half::of_code(ip));
    for (index, operand) in recipe.operands.iter().enumerate() {
        if index >= recipe.operand_count.into() {
            break;
        }
        if let Some(sighting) = file.sighting(recipe, operand, task) {
            writer.count(&sighting);
        }
    }
    Some(())
}

fn recipe(task: Task, ip: u64) -> Option<&'static Recipe> {
    // SAFETY: every slot is masked when used, so even a recipe that is being replaced is safe.
    let recipe = unsafe { RECIPES.get(RecipeKey::new(task, ip)) }?;
    let expected = &recipe.fingerprint;
    if expected.checked == 0 {
        return Some(recipe);
    }
    let found: [u64; 2] =
        Half::of_code(ip).value(ip.wrapping_add_signed(expected.distance.into()))?;
    (found[0] == expected.code[0] && found[1] == expected.code[1]).then_some(recipe)
}
