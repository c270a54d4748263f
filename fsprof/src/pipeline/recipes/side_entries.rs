//! Jumps into the middle of a function from outside it. Its own code does not show them, and a
//! walk back across one would assume instructions that did not run.
//!
//! Reading the whole image would take too long, so this looks where they come from: the cold part
//! that a compiler splits off, and the neighbours of a routine in assembly, as when `mempcpy` joins
//! `memmove`.

use std::ops::Range;

use fsprof_binary::image::Code;
use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::instruction::Instruction;

/// How far neighbours are looked for, and how long they can be.
const NEIGHBOURHOOD: u64 = 512;
const LONGEST_NEIGHBOUR: u64 = 4096;
/// Of a function that this one jumps to.
const LONGEST_PARTNER: u64 = 1 << 16;
/// The padding between functions is searched in steps of this size.
const STEP: u64 = 16;

/// Tells `function`, which lies at `code` in `image`, where else it is entered.
pub(crate) fn mark(function: &mut DecodedFunction, code: &Range<u64>, image: &dyn Code) {
    if image.is_duff_device(code.start) {
        mark_rounds(function);
    }
    let at_most = |longest| move |other: &Range<u64>| other.end - other.start <= longest;
    let partners = function.exits().filter_map(|target| image.function_at(target));
    let mut others: Vec<_> = partners.filter(at_most(LONGEST_PARTNER)).collect();
    let before = code.start.saturating_sub(NEIGHBOURHOOD)..code.start;
    let after = code.end..code.end.saturating_add(NEIGHBOURHOOD);
    let neighbours = [before, after].into_iter().flat_map(|span| functions_in(span, image));
    others.extend(neighbours.filter(at_most(LONGEST_NEIGHBOUR)));
    others.sort_unstable_by_key(|other| other.start);
    others.dedup();
    for other in others.iter().filter(|other| other.end <= code.start || code.end <= other.start) {
        let length = usize::try_from(other.end - other.start).unwrap_or(0);
        let bytes = image.bytes_at(other.start, length).unwrap_or_default();
        for (_, target) in function.architecture.jumps(&bytes, other.start) {
            function.add_entry(target);
        }
    }
}

/// Each round of an unrolled loop starts with the same kind of access as the first.
fn mark_rounds(function: &mut DecodedFunction) {
    let usage = |instruction: &Instruction| instruction.operands.first().map(|it| it.usage);
    let first = function.instructions.first().and_then(usage);
    let rounds = function.instructions.iter().filter(|it| usage(it) == first);
    for address in rounds.map(|it| it.address).collect::<Vec<_>>() {
        function.add_entry(address);
    }
}

fn functions_in(span: Range<u64>, image: &dyn Code) -> Vec<Range<u64>> {
    let (mut found, mut at) = (Vec::new(), span.start);
    while at < span.end {
        let function = image.function_at(at);
        at = function.as_ref().map_or((at | (STEP - 1)).saturating_add(1), |it| it.end);
        found.extend(function);
    }
    found
}
