//! Where calls lead, through stubs and the global offset table, and whether they come back.

use std::slice;

use fsprof_binary::image::{Code, GotEntry, Image};
use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::instruction::{Base, Effect, Expr, Flow, Instruction, Sum};

/// Enough for any instruction, and for a stub of the procedure linkage table.
pub(crate) const LOOKAHEAD_BYTES: usize = 24;

/// Functions that only report a failure are short.
const LONGEST_NORETURN: u64 = 2048;

/// Of other libraries, whose code is not at hand.
const NORETURN_FUNCTIONS: [&str; 9] = [
    "abort",
    "exit",
    "_exit",
    "pthread_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
];

/// Where the stub at `address` jumps to.
pub(crate) fn plt_target(image: &dyn Image, address: u64) -> Option<GotEntry> {
    let architecture = image.architecture()?;
    let code = architecture.decode(&image.bytes_at(address, LOOKAHEAD_BYTES)?, address);
    let jump = code.iter().position(|it| it.flow != Flow::Next)?;
    let arguments = architecture.convention().arguments;
    let changes_argument =
        |it: &Instruction| arguments.iter().any(|&reg| it.value_of(reg).is_some());
    let only_jumps =
        code[jump].flow == Flow::IndirectJump && !code[..jump].iter().any(changes_argument);
    got_entry_read_by(image, &code[..=jump]).filter(|_| only_jumps)
}

/// The slot of the global offset table that `code` reads. A64 takes the slot's page first.
pub(crate) fn got_entry_read_by(image: &dyn Image, code: &[Instruction]) -> Option<GotEntry> {
    let slot = |(at, instruction): (usize, &Instruction)| {
        let mut addresses = instruction.operands.iter().filter_map(|operand| operand.address);
        addresses.find_map(|sum| match sum.base {
            Base::Image => Some(sum.displacement),
            Base::Reg(reg) => match code[..at].iter().rev().find_map(|it| it.value_of(reg))? {
                Expr::Sum(Sum { base: Base::Image, displacement: page, .. }) => {
                    Some(page.wrapping_add(sum.displacement))
                }
                _ => None,
            },
            Base::None => None,
        })
    };
    image.got_entry_at(code.iter().enumerate().find_map(slot)?.cast_unsigned()).cloned()
}

/// What the call at `position` calls.
pub(crate) fn callee(
    image: &dyn Image,
    function: &DecodedFunction,
    position: usize,
) -> Option<GotEntry> {
    let call = &function.instructions[position];
    // Unoptimized code fetches the address just before, into a register that is no argument.
    let fetched = || {
        let fetch = &function.instructions[position.checked_sub(1)?];
        let [Effect::Set { to, .. }] = fetch.effects[..] else { return None };
        let is_argument = function.architecture.convention().arguments.contains(&to);
        got_entry_read_by(image, slice::from_ref(fetch)).filter(|_| !is_argument)
    };
    match call.flow {
        Flow::Call(Some(target)) => plt_target(image, target)
            .or(Some(GotEntry { target: Some(target), ..GotEntry::default() })),
        Flow::Call(None) => got_entry_read_by(image, slice::from_ref(call)).or_else(fetched),
        _ => None,
    }
}

/// Whether a function is known never to come back.
pub(crate) fn is_noreturn(image: &dyn Code, callee: &GotEntry) -> bool {
    let has_no_way_out = || {
        let entry = callee.target?;
        let code = image.function_at(entry).filter(|it| it.start == entry)?;
        let length = code.end.checked_sub(entry).filter(|&it| it <= LONGEST_NORETURN)?;
        let bytes = image.bytes_at(entry, length.try_into().ok()?)?;
        let instructions = image.architecture()?.decode(&bytes, entry);
        let stays = |instruction: &Instruction| match instruction.flow {
            Flow::Next | Flow::Call(_) => true,
            Flow::Jump(target) | Flow::Branch(target) => code.contains(&target),
            Flow::IndirectJump | Flow::Stop => false,
        };
        let last = instructions.last().filter(|it| it.end() == code.end)?;
        Some(last.flow != Flow::Next && instructions.iter().all(stays))
    };
    NORETURN_FUNCTIONS.contains(&callee.name.as_str()) || has_no_way_out() == Some(true)
}

/// Whether it is a function of Go's runtime after which its caller does not go on. It either
/// panics, or grows the stack and has the caller start over with the same arguments.
pub(crate) fn leaves_go_function(image: &dyn Image, callee: &GotEntry) -> bool {
    const NAMES: [&str; 4] =
        ["runtime.morestack", "runtime.panic", "runtime.gopanic", "runtime.throw"];
    let symbol = callee.target.and_then(|target| image.symbol_at(target));
    let checks = |name: &str| name.starts_with("runtime.panicCheck");
    symbol.is_some_and(|it| NAMES.iter().any(|name| it.name.starts_with(name)) && !checks(&it.name))
}
