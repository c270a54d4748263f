//! The memory operands along one path through a sample, with the means to compute each address.

use fsprof_common::is_kernel;
use fsprof_common::sighting::Usage;

use super::algebra::{Node, OffsetNode, StepFormula};
use super::interpreter::SymbolicState;
use super::solver::Solver;
use super::{Probe, ReturnSlot, SampleContext, path};
use crate::instructions::instruction::{MemoryOperand, Operator, StallPoint, Sum};

/// One operand of one instruction on the path.
pub(crate) struct OperandUse {
    pub position: usize,
    pub operand: MemoryOperand,
    pub address: OffsetNode,
    when: Distance,
    /// With a probe, the pointer that the address is an offset from.
    origin: Option<Node>,
}

/// In instructions from the sample, starting at 0 on either side.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Distance {
    Before(usize),
    After(usize),
}

pub(crate) struct PathTrace {
    pub(crate) solver: Solver,
    pub caller: Option<OffsetNode>,
    uses: Vec<OperandUse>,
}

impl PathTrace {
    /// Follows `past`, which has the most recent instruction first, and then the certain future.
    pub(crate) fn new(context: &SampleContext<'_>, past: &[usize]) -> Self {
        let mut state = SymbolicState::new(context);
        let heap_base = context.probe.and_then(|it| Some(state.register(it.heap_base?)));
        let mut uses = Vec::new();
        let mut run = |state: &mut SymbolicState<'_>, position: usize, when| {
            let instruction = &context.function.instructions[position];
            let mut addresses = state.run(instruction);
            if instruction.timing == StallPoint::Repeated && matches!(when, Distance::Before(_)) {
                addresses = state.last_elements(instruction);
            }
            let operands = instruction.operands.iter().zip(addresses);
            uses.extend(operands.map(|(&operand, address)| OperandUse {
                position,
                operand,
                address,
                when,
                origin: context.probe.map(|_| state.algebra.origin(address.node, heap_base)),
            }));
        };
        for (index, &position) in past.iter().enumerate().rev() {
            run(&mut state, position, Distance::Before(index));
        }
        state.take_sample();
        let caller = context.link.map(|link| return_address(&mut state, link));
        let caller = caller.map(|signed| without_signature(&mut state, context, signed));
        for (index, position) in
            path::certain_future(context.function, context.position).into_iter().enumerate()
        {
            run(&mut state, position, Distance::After(index));
        }
        Self { solver: Solver::new(state.algebra), caller, uses }
    }

    /// The main operand of the instruction with this index in the past.
    pub(crate) fn past(&self, index: usize) -> Option<&OperandUse> {
        self.main_operand(|used| used.when == Distance::Before(index))
    }

    /// The main operand of the instruction at `position`, if that is sure to run.
    pub(crate) fn coming(&self, position: usize) -> Option<&OperandUse> {
        self.main_operand(|used| {
            used.position == position && matches!(used.when, Distance::After(_))
        })
    }

    /// Where the object starts that `used` is in, if it is in one. A new object has no class yet.
    pub(crate) fn object_of(&self, used: &OperandUse, probe: &Probe) -> Option<OffsetNode> {
        let origin = used.origin.filter(|origin| origin.slot().is_none())?;
        let sets_class = |later: &OperandUse| {
            let bytes = later.address.offset
                ..later.address.offset.saturating_add(later.operand.size.into());
            matches!(later.when, Distance::After(_))
                && (later.address.node, later.operand.usage) == (origin, Usage::Write)
                && bytes.contains(&probe.heap.class_offset.into())
        };
        (!self.uses.iter().any(sets_class)).then_some(OffsetNode::of(origin))
    }

    pub(crate) fn nearest_first(&self) -> Vec<&OperandUse> {
        let mut uses: Vec<_> = self.uses.iter().collect();
        uses.sort_by_key(|used| match used.when {
            Distance::Before(distance) | Distance::After(distance) => distance,
        });
        uses
    }

    /// Of an instruction with two operands, the one that it writes.
    fn main_operand(&self, selected: impl Fn(&&OperandUse) -> bool) -> Option<&OperandUse> {
        self.uses.iter().filter(selected).max_by_key(|used| used.operand.usage.writes())
    }
}

/// A caller lies in the same half of the address space as its callee.
fn without_signature(
    state: &mut SymbolicState<'_>,
    context: &SampleContext<'_>,
    signed: OffsetNode,
) -> OffsetNode {
    let kept = (u64::MAX >> context.convention().signature_bits).cast_signed();
    match kept {
        -1 => signed,
        _ if is_kernel(context.ip()) => {
            state.algebra.apply(Operator::Or, signed, OffsetNode::ZERO.plus(!kept))
        }
        _ => state.algebra.apply(Operator::And, signed, OffsetNode::ZERO.plus(kept)),
    }
}

fn return_address(state: &mut SymbolicState<'_>, link: ReturnSlot) -> OffsetNode {
    match link {
        ReturnSlot::In(reg) => state.sum(Sum::offset(reg, 0)),
        ReturnSlot::InMemory(address) => {
            let (address, value) = (state.sum(address), state.algebra.unknown());
            state.algebra.equate(value, StepFormula::load(address, 8));
            value
        }
    }
}
