//! Where the indirect jumps of an x86-64 function lead.

use crate::instructions::function::DecodedFunction;
use crate::instructions::instruction::{Base, Effect, Expr, Instruction};

/// No compiler emits a `switch` with more cases than this.
const LONGEST_JUMP_TABLE: usize = 4096;

/// Reads every table that the function mentions as if it were a jump table. Finding too many
/// targets is safe: it only stops a walk back early.
pub(crate) fn indirect_targets(
    function: &DecodedFunction,
    read_data: impl Fn(u64, usize) -> Option<Vec<u8>>,
) -> Vec<usize> {
    let mut tables: Vec<u64> = function.instructions.iter().flat_map(mentioned_addresses).collect();
    tables.sort_unstable();
    tables.dedup();
    let mut targets = Vec::new();
    for table in tables {
        targets.extend(function.position(table));
        let Some(bytes) = read_data(table, LONGEST_JUMP_TABLE * 8) else {
            continue;
        };
        let relative = bytes.as_chunks().0.iter().map(|&entry| i32::from_le_bytes(entry));
        let relative = relative.map(|entry| table.wrapping_add_signed(entry.into()));
        let absolute = bytes.as_chunks().0.iter().map(|&entry| u64::from_le_bytes(entry));
        targets.extend(table_targets(function, relative));
        targets.extend(table_targets(function, absolute));
    }
    targets
}

fn table_targets(function: &DecodedFunction, entries: impl Iterator<Item = u64>) -> Vec<usize> {
    // Some cases lie outside the function, in its cold part, so one stray entry ends nothing.
    const STRAYS_THAT_END_A_TABLE: usize = 64;
    let mut strays = 0;
    entries
        .map(|entry| function.position(entry))
        .take_while(|target| {
            strays = if target.is_some() { 0 } else { strays + 1 };
            strays < STRAYS_THAT_END_A_TABLE
        })
        .flatten()
        .collect()
}

/// The addresses that an instruction takes, or indexes from.
fn mentioned_addresses(instruction: &Instruction) -> impl Iterator<Item = u64> {
    let taken = instruction.effects.iter().filter_map(|effect| match effect {
        Effect::Set { value: Expr::Sum(sum), .. } if sum.base == Base::Image => Some(*sum),
        _ => None,
    });
    let indexed = instruction.operands.iter().filter_map(|operand| operand.address);
    taken
        .chain(indexed.filter(|sum| sum.base == Base::None))
        .map(|sum| sum.displacement.cast_unsigned())
}
