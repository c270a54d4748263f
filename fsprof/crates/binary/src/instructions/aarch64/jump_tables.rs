//! Where the indirect jumps of an A64 function lead.
//!
//! A `switch` loads an entry of one, two or four bytes, scales it and adds it to a label, or loads
//! a whole address. Any bytes would pass for such a table, so this follows the code that reads it.

use super::word::{InstructionWord, RN};
use crate::instructions::function::DecodedFunction;
use crate::instructions::instruction::{
    Base, Effect, Expr, Flow, Instruction, Operator, Reg, ScaledIndex, Sum, Width,
};

/// How many entries are read where no comparison bounds the index.
const LONGEST_UNBOUNDED_TABLE: usize = 1024;
/// How far before a jump the pieces of its dispatch are looked for.
const REACH: usize = 24;

/// Finding too many is safe: it only stops a walk back early.
pub(crate) fn indirect_targets(
    function: &DecodedFunction,
    bytes: &[u8],
    read_data: impl Fn(u64, usize) -> Option<Vec<u8>>,
) -> Vec<usize> {
    let code = JumpContext { instructions: &function.instructions, words: bytes.as_chunks().0 };
    let mut targets = Vec::new();
    // What the instructions so far, in order of address, have last put in each register.
    let mut addresses = [None; Reg::COUNT];
    let mut tables = vec![None; code.instructions.len()];
    for (at, instruction) in code.instructions.iter().enumerate() {
        if let Some(Sum { base: Base::Reg(base), index: Some(_), .. }) =
            instruction.operands.first().and_then(|operand| operand.address)
        {
            tables[at] = addresses[base.index()];
        }
        if instruction.flow == Flow::IndirectJump
            && let Some(dispatch) = code.dispatch(at, &addresses)
            && let Some(table) = tables[dispatch.load]
        {
            targets.extend(dispatch.targets(function, table, &read_data));
        }
        if let Some((to, address)) = address_taken(instruction, &addresses) {
            addresses[to.index()] = Some(address);
            // A label whose address is taken, as for a computed `goto`.
            let is_page = code.word(at).0 & 0x9f00_0000 == 0x9000_0000;
            targets.extend(function.position(address).filter(|_| !is_page));
        }
    }
    targets
}

type KnownAddresses = [Option<u64>; Reg::COUNT];

/// `adr`, `adrp`, or the `add` that completes an `adrp`.
fn address_taken(instruction: &Instruction, addresses: &KnownAddresses) -> Option<(Reg, u64)> {
    let [Effect::Set { to, value: Expr::Sum(sum), width: Width::FULL }] = instruction.effects[..]
    else {
        return None;
    };
    let base = match sum {
        Sum { base: Base::Image, .. } => 0,
        Sum { base: Base::Reg(reg), index: None, displacement } => {
            addresses[reg.index()].filter(|page| displacement == 0 || page.is_multiple_of(4096))?
        }
        _ => return None,
    };
    Some((to, base.wrapping_add_signed(sum.displacement)))
}

/// A jump to `label + (entry << shift)`.
struct Dispatch {
    /// The position of the instruction that loads the entry.
    load: usize,
    entry: Width,
    shift: u8,
    label: u64,
    length: Option<usize>,
}

impl Dispatch {
    fn targets(
        &self,
        function: &DecodedFunction,
        table: u64,
        read_data: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Vec<usize> {
        let size = usize::from(self.entry.bytes);
        let bytes = read_data(table, self.length.unwrap_or(LONGEST_UNBOUNDED_TABLE) * size);
        let target = |entry: &[u8]| {
            let entry = entry.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
            function.position(self.label.wrapping_add(self.entry.widen(entry) << self.shift))
        };
        let bytes = bytes.unwrap_or_default();
        let entries = bytes.chunks_exact(size).map(target);
        entries.take_while(|target| target.is_some() || self.length.is_some()).flatten().collect()
    }
}

struct JumpContext<'a> {
    instructions: &'a [Instruction],
    words: &'a [[u8; 4]],
}

impl JumpContext<'_> {
    fn word(&self, at: usize) -> InstructionWord {
        InstructionWord(u32::from_le_bytes(self.words[at]))
    }

    fn definition(&self, reg: Reg, before: usize) -> Option<(usize, Expr)> {
        let defined = |at: usize| Some((at, self.instructions[at].value_of(reg)?));
        (before.saturating_sub(REACH)..before).rev().find_map(defined)
    }

    fn dispatch(&self, jump: usize, addresses: &KnownAddresses) -> Option<Dispatch> {
        let (at, value) = self.definition(self.word(jump).or_zero(RN)?, jump)?;
        let (label, offset) = match value {
            Expr::Load(_) => return self.entry(at, 0, None),
            Expr::Binary(Operator::Add, left, right) => (left, right),
            _ => return None,
        };
        let index = |sum: Sum| match sum.base {
            Base::Reg(reg) => Some(ScaledIndex { reg, width: Width::FULL, shift: 0 }),
            _ => sum.index,
        };
        let reading = |label: ScaledIndex, offset: ScaledIndex| {
            let (load, Expr::Load(_)) = self.definition(offset.reg, at)? else { return None };
            self.entry(load, addresses[label.reg.index()]?, Some(offset))
        };
        let (label, offset) = (index(label)?, index(offset)?);
        reading(label, offset).or_else(|| reading(offset, label))
    }

    fn entry(&self, load: usize, label: u64, offset: Option<ScaledIndex>) -> Option<Dispatch> {
        let (operand, word) = (self.instructions[load].operands.first()?, self.word(load));
        let bytes = u8::try_from(operand.size).ok().filter(|size| matches!(size, 1 | 2 | 4 | 8))?;
        let signed = word.bit(23) || offset.is_some_and(|it| it.width == Width::signed(bytes));
        Some(Dispatch {
            load,
            entry: Width { bytes, signed },
            shift: offset.map_or(0, |it| it.shift),
            label,
            length: self.length(load, operand.address?.index?.reg),
        })
    }

    /// From `cmp index, #last; b.hi default`, if nothing but that leads to the load.
    fn length(&self, load: usize, index: Reg) -> Option<usize> {
        let ends_block = |&at: &usize| self.instructions[at].flow != Flow::Next;
        let branch = (load.saturating_sub(REACH)..load).rev().find(ends_block)?;
        let compare = self.word(branch.checked_sub(1)?);
        let is_bound = self.word(branch).0 & 0xff00_001f == 0x5400_0008
            && compare.0 & 0x7fc0_001f == 0x7100_001f
            && compare.or_zero(RN) == Some(index)
            && self
                .definition(index, load)
                .is_none_or(|(at, value)| at < branch || value == Expr::Sum(Sum::offset(index, 0)));
        usize::try_from(compare.unsigned(10, 12) + 1).ok().filter(|_| is_bound)
    }
}
