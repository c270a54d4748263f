//! Runs a straight path of instructions on symbolic values, through the moment of the sample.

use fsprof_common::recipe::slot;
use smallvec::SmallVec;

use super::SampleContext;
use super::algebra::{Algebra, Node, OffsetNode, StepFormula};
use crate::instructions::instruction::{
    Base, Effect, Expr, Instruction, MemoryOperand, Reg, Sum, Width,
};

/// What a store of unknown size is taken to cover.
const WIDEST_STORE: u16 = 64;
/// The length of the x86-64 instruction that ends in a constant of 64 bits.
const WITH_WIDE_CONSTANT: u8 = 10;

#[derive(Clone, Copy, Debug)]
struct Span {
    address: OffsetNode,
    size: u16,
}

impl Span {
    fn overlaps(self, other: Self) -> bool {
        let distance = other.address.offset.wrapping_sub(self.address.offset);
        self.address.node == other.address.node
            && (1 - i64::from(other.size)..i64::from(self.size)).contains(&distance)
    }
}

/// Memory whose content the path has read or written.
#[derive(Clone, Copy, Debug)]
struct MemoryCell {
    address: OffsetNode,
    size: u8,
    value: OffsetNode,
    in_frame: bool,
    /// A store through another pointer may have changed it. Reading it again is still worth a try.
    doubtful: bool,
}

pub(crate) struct SymbolicState<'a> {
    pub(crate) algebra: Algebra,
    context: &'a SampleContext<'a>,
    registers: [OffsetNode; Reg::COUNT],
    cells: Vec<MemoryCell>,
    /// `None` until the moment of the sample.
    stored_since_sample: Option<Vec<Span>>,
}

impl<'a> SymbolicState<'a> {
    pub(crate) fn new(context: &'a SampleContext<'a>) -> Self {
        let mut algebra = Algebra::default();
        let mut registers = std::array::from_fn(|_| algebra.unknown());
        registers[Reg::THREAD.index()] = OffsetNode::of(Node::sampled(slot::THREAD));
        Self { algebra, context, registers, cells: Vec::new(), stored_since_sample: None }
    }

    /// Marks the moment of the sample: what registers and memory hold now can be read.
    pub(crate) fn take_sample(&mut self) {
        for (slot, &value) in (0..slot::THREAD).zip(&self.registers) {
            self.algebra.equate(value, StepFormula::copy(OffsetNode::of(Node::sampled(slot))));
        }
        for cell in &self.cells {
            self.algebra.equate(cell.value, StepFormula::load(cell.address, cell.size));
        }
        self.stored_since_sample = Some(Vec::new());
    }

    /// Runs `instruction`, and gives the address of each of its operands.
    pub(crate) fn run(&mut self, instruction: &Instruction) -> SmallVec<[OffsetNode; 2]> {
        let operands = &instruction.operands;
        let addresses: SmallVec<[OffsetNode; 2]> =
            operands.iter().map(|operand| self.sum_or_unknown(operand.address)).collect();
        let locate = |piece| {
            let (index, operand, offset) = instruction.piece(piece)?;
            Some((operand, addresses[index].plus(offset)))
        };
        for effect in &instruction.effects {
            match *effect {
                Effect::Set { to, value, width } => {
                    let value = match value {
                        Expr::Sum(Sum { base: Base::None, index: None, .. })
                            if instruction.length == WITH_WIDE_CONSTANT
                                && self.context.probe.is_some_and(|it| it.patches_constants) =>
                        {
                            self.patched_constant(instruction)
                        }
                        Expr::Sum(sum) => self.sum(sum),
                        Expr::Binary(operator, left, right) => {
                            let (left, right) = (self.sum(left), self.sum(right));
                            self.algebra.apply(operator, left, right)
                        }
                        Expr::Load(piece) => match locate(piece) {
                            Some((operand, address)) => self.load(&operand, address),
                            None => self.algebra.unknown(),
                        },
                        Expr::Unknown => self.algebra.unknown(),
                    };
                    self.registers[to.index()] = self.algebra.widen(value, width);
                }
                Effect::Store { to, value } => {
                    if let Some((operand, address)) = locate(to) {
                        let value = self.sum_or_unknown(value);
                        self.store(&operand, address, value);
                    }
                }
            }
        }
        addresses
    }

    /// Where a string instruction that has just run ended. Its registers point one element further.
    pub(crate) fn last_elements(&mut self, instruction: &Instruction) -> SmallVec<[OffsetNode; 2]> {
        let last = |operand: &MemoryOperand| {
            self.sum_or_unknown(operand.address).plus(-i64::from(operand.size))
        };
        instruction.operands.iter().map(last).collect()
    }

    pub(crate) fn sum(&mut self, sum: Sum) -> OffsetNode {
        let base = match sum.base {
            Base::None => OffsetNode::ZERO,
            Base::Reg(reg) => self.registers[reg.index()],
            Base::Image => OffsetNode::of(Node::sampled(slot::IP))
                .plus(self.context.ip().cast_signed().wrapping_neg()),
        };
        let Some(index) = sum.index else {
            return base.plus(sum.displacement);
        };
        let scaled = self.algebra.widen(self.registers[index.reg.index()], index.width);
        self.algebra.add(base, scaled, index.shift).plus(sum.displacement)
    }

    pub(crate) fn register(&self, reg: Reg) -> Node {
        self.registers[reg.index()].node
    }

    /// It is read from the code anew for each sample.
    fn patched_constant(&mut self, instruction: &Instruction) -> OffsetNode {
        let address = self.sum(Sum::in_image(instruction.end().wrapping_sub(8)));
        let value = self.algebra.unknown();
        self.algebra.equate(value, StepFormula::load(address, 8));
        value
    }

    fn sum_or_unknown(&mut self, sum: Option<Sum>) -> OffsetNode {
        match sum {
            Some(sum) => self.sum(sum),
            None => self.algebra.unknown(),
        }
    }

    fn load(&mut self, operand: &MemoryOperand, address: OffsetNode) -> OffsetNode {
        let Some(size) = integer_size(operand) else {
            return self.algebra.unknown();
        };
        let known =
            |cell: &&MemoryCell| cell.address == address && cell.size == size && !cell.doubtful;
        if let Some(cell) = self.cells.iter().find(known) {
            return cell.value;
        }
        let value = self.algebra.unknown();
        let span = Span { address, size: operand.size };
        let untouched = |stored: &Vec<Span>| !stored.iter().any(|store| store.overlaps(span));
        if self.stored_since_sample.as_ref().is_some_and(untouched) {
            self.algebra.equate(value, StepFormula::load(address, size));
        }
        self.remember(operand, address, size, value);
        value
    }

    fn store(&mut self, operand: &MemoryOperand, address: OffsetNode, value: OffsetNode) {
        let size = if operand.size == 0 { WIDEST_STORE } else { operand.size };
        let span = Span { address, size };
        self.cells
            .retain(|cell| !span.overlaps(Span { address: cell.address, size: cell.size.into() }));
        if !self.context.is_in_frame(operand) {
            for cell in &mut self.cells {
                cell.doubtful |= !cell.in_frame && cell.address.node != address.node;
            }
        }
        if let Some(stored) = &mut self.stored_since_sample {
            stored.push(span);
        }
        if let Some(size) = integer_size(operand) {
            let value = self.algebra.widen(value, Width::unsigned(size));
            self.remember(operand, address, size, value);
        }
    }

    fn remember(
        &mut self,
        operand: &MemoryOperand,
        address: OffsetNode,
        size: u8,
        value: OffsetNode,
    ) {
        let in_frame = self.context.is_in_frame(operand);
        self.cells.push(MemoryCell { address, size, value, in_frame, doubtful: false });
    }
}

fn integer_size(operand: &MemoryOperand) -> Option<u8> {
    u8::try_from(operand.size).ok().filter(|size| matches!(size, 1 | 2 | 4 | 8))
}
