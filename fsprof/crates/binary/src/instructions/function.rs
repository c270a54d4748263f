//! One function's instructions, and the ways in which control can reach each of them.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Architecture;
use super::instruction::{Flow, Instruction};

/// Equal bytes at the end are decoded only so far. A megabyte of them follows a thunk in Linux.
const LONGEST_FILL: usize = 256;

/// The ways into one instruction, other than from the one before it.
#[derive(Clone, Debug, Default)]
struct Arrivals {
    jumps: SmallVec<[usize; 2]>,
    /// A caller or an indirect jump leads here.
    unknown: bool,
}

/// One way into an instruction, by addresses.
#[derive(Clone, Copy, Debug)]
pub struct Jump {
    /// `None` for a call or an indirect jump.
    pub from: Option<u64>,
    pub to: u64,
}

#[derive(Debug)]
pub struct DecodedFunction {
    pub architecture: Architecture,
    pub instructions: Vec<Instruction>,
    arrivals: FxHashMap<usize, Arrivals>,
}

impl DecodedFunction {
    /// Decodes the function whose code is `bytes`. `read_data` gives up to the asked number of
    /// bytes at an address of the same image, for finding jump tables.
    pub fn decode(
        architecture: Architecture,
        bytes: &[u8],
        address: u64,
        read_data: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Self {
        let fill = bytes.iter().rev().take_while(|&byte| Some(byte) == bytes.last()).count();
        let bytes = &bytes[..bytes.len() - fill.saturating_sub(LONGEST_FILL)];
        let instructions = architecture.decode(bytes, address);
        let mut function = Self { architecture, instructions, arrivals: FxHashMap::default() };
        function.arrivals.entry(0).or_default().unknown = true;
        for from in 0..function.instructions.len() {
            if let Some(target) = function.instructions[from].flow.jump_target()
                && let Some(to) = function.position(target)
            {
                function.arrivals.entry(to).or_default().jumps.push(from);
            }
            // Without symbols, these bytes may hold several functions.
            if let Flow::Call(Some(target)) = function.instructions[from].flow {
                function.add_entry(target);
            }
        }
        if function.instructions.iter().any(|it| it.flow == Flow::IndirectJump) {
            for to in architecture.indirect_targets(&function, bytes, read_data) {
                function.arrivals.entry(to).or_default().unknown = true;
            }
        }
        function
    }

    /// Notes that other code jumps to `address`, if that is one of its instructions.
    pub fn add_entry(&mut self, address: u64) {
        if let Some(to) = self.position(address) {
            self.arrivals.entry(to).or_default().unknown = true;
        }
    }

    /// Every way into one of its instructions, other than from the one before.
    pub fn jumps(&self) -> impl Iterator<Item = Jump> {
        let address = |position: usize| Some(self.instructions.get(position)?.address);
        self.arrivals.iter().flat_map(move |(&to, Arrivals { jumps, unknown })| {
            let sources = jumps.iter().map(move |&from| address(from));
            let sources = sources.chain(unknown.then_some(None));
            sources.filter_map(move |from| Some(Jump { from, to: address(to)? }))
        })
    }

    /// The targets of its jumps that lie outside it.
    pub fn exits(&self) -> impl Iterator<Item = u64> {
        let targets = self.instructions.iter().filter_map(|it| it.flow.jump_target());
        targets.filter(|&target| self.position(target).is_none())
    }

    /// The index of the instruction that starts at `address`.
    pub fn position(&self, address: u64) -> Option<usize> {
        self.instructions.binary_search_by_key(&address, |instruction| instruction.address).ok()
    }

    /// Every instruction that can run just before the one at `position`, or `None` if control
    /// can also come from somewhere unknown.
    pub fn predecessors(&self, position: usize) -> Option<SmallVec<[usize; 2]>> {
        let arrivals = self.arrivals.get(&position).cloned().unwrap_or_default();
        let mut found = arrivals.jumps;
        if self.falls_into(position) {
            found.push(position - 1);
        }
        (!arrivals.unknown && !found.is_empty()).then_some(found)
    }

    fn falls_into(&self, position: usize) -> bool {
        // Alignment padding after a jump or a return never runs.
        for at in (0..position).rev() {
            let instruction = &self.instructions[at];
            match instruction.flow {
                Flow::Jump(_) | Flow::IndirectJump | Flow::Stop => return false,
                Flow::Next
                    if instruction.effects.is_empty()
                        && instruction.operands.is_empty()
                        && !self.arrivals.contains_key(&at) => {}
                _ => return true,
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_padding_is_not_decoded() {
        let code = [vec![0xc3], vec![0xcc; 1 << 20]].concat();
        let function = DecodedFunction::decode(Architecture::X86_64, &code, 0, |_, _| None);
        assert_eq!(function.instructions.len(), 1 + LONGEST_FILL);
    }

    #[test]
    fn what_is_called_does_not_come_only_from_a_tail_jump() {
        let predecessors = |third: u32| {
            // `ret`, the callee's `ret`, the third instruction, and `b` to the callee.
            let code = [0xd65f_03c0, 0xd65f_03c0, third, 0x17ff_fffe].map(u32::to_le_bytes);
            let function =
                DecodedFunction::decode(Architecture::Aarch64, &code.concat(), 0, |_, _| None);
            function.predecessors(1).map(SmallVec::into_vec)
        };
        let (nop, call) = (0xd503_201f, 0x97ff_ffff);
        assert_eq!([nop, call].map(predecessors), [Some(vec![3]), None]);
    }
}
