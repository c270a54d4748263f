//! Runs instructions on symbolic values.
//!
//! Arithmetic is taken as 64 bits wide: an index that wraps selects no element anyway. A call is
//! taken to keep every register but those of its results, as code never reads one that it lost.

use std::ops::Range;

use fsprof_binary::image::{Image, ThreadLocalEntry};
use fsprof_binary::instructions::Architecture;
use fsprof_binary::instructions::instruction::{
    Base, Effect, Expr, Flow, Instruction, MemorySlice, Operator, Reg, Sum, Width,
};

use super::term::{SymbolicValues, Term, ValueOrigin};
use crate::type_source::{Formula, Quantity};
use crate::types::WORD;

pub(crate) type RegisterTerms = [Term; Reg::COUNT];

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct FlowState {
    pub registers: RegisterTerms,
    /// The stack's words that are known, sorted by address.
    pub slots: Vec<(Term, Term)>,
}

impl FlowState {
    pub(crate) fn slot(&self, address: Term) -> Option<Term> {
        let found = self.slots.binary_search_by_key(&address, |&(address, _)| address);
        found.ok().map(|at| self.slots[at].1)
    }

    fn forget_slots(&mut self, base: Term, distances: &Range<i64>) {
        self.slots.retain(|(slot, _)| !slot.from(base).is_some_and(|it| distances.contains(&it)));
    }
}

pub(crate) struct FlowInterpreter<'i> {
    pub values: SymbolicValues,
    image: &'i dyn Image,
    architecture: Architecture,
    /// The image's addresses, if its code may hold them as plain numbers.
    fixed: Range<u64>,
    /// Registers that calls are not taken to keep. The first has the result.
    results: &'static [Reg],
}

impl<'i> FlowInterpreter<'i> {
    pub(crate) fn new(
        image: &'i dyn Image,
        architecture: Architecture,
        results: &'static [Reg],
    ) -> Self {
        let is_fixed = |extent: &Range<u64>| {
            extent.start > 0 && architecture.convention().has_absolute_addresses
        };
        let fixed = Some(image.extent()).filter(is_fixed).unwrap_or_default();
        Self { values: SymbolicValues::new(), image, architecture, fixed, results }
    }

    /// The state on a way in at `address`.
    pub(crate) fn start(&mut self, block: usize, address: u64) -> FlowState {
        let stack = self.architecture.stack_pointer();
        let called = Sum::offset(stack, self.architecture.convention().pushed_by_call);
        let frame = self.image.frame_rule_at(address).map(|rule| rule.cfa);
        // The cold part of a function has a symbol of its own, but is entered with a frame.
        let is_entry = block == 0 && frame.is_none_or(|frame| frame == called);
        let mut registers = [Term::ZERO; Reg::COUNT];
        for (reg, term) in (0..=u8::MAX).map(Reg).zip(&mut registers) {
            let origin = if is_entry {
                ValueOrigin::Argument(reg)
            } else {
                ValueOrigin::Found { block, reg }
            };
            *term = self.values.term(origin);
        }
        registers[Reg::THREAD.index()] = Term::THREAD;
        if let Some(Sum { base: Base::Reg(reg), index: None, displacement }) =
            frame.or(is_entry.then_some(called))
            && let Some(term) = registers.get_mut(reg.index())
        {
            *term = Term::FRAME.plus(displacement.wrapping_neg());
        }
        FlowState { registers, slots: Vec::new() }
    }

    /// The address of each of the instruction's memory operands.
    pub(crate) fn addresses(
        &mut self,
        state: &FlowState,
        instruction: &Instruction,
    ) -> AddressTerms {
        instruction.operands.iter().map(|operand| self.sum(state, operand.address?)).collect()
    }

    pub(crate) fn run(
        &mut self,
        state: &mut FlowState,
        position: usize,
        instruction: &Instruction,
    ) {
        if matches!(instruction.flow, Flow::Call(_)) {
            return self.call(state, position);
        }
        let addresses = self.addresses(state, instruction);
        let locate = |piece| {
            let (index, operand, offset) = instruction.piece(piece)?;
            Some((addresses[index]?.plus(offset), operand.size))
        };
        for effect in &instruction.effects {
            match *effect {
                Effect::Set { to, value, width } => {
                    let computed = ValueOrigin::Computed { position, reg: to };
                    let term = match value {
                        Expr::Sum(sum) => self.sum(state, sum),
                        Expr::Binary(operator, a, b) => {
                            self.binary(state, operator, [a, b], computed)
                        }
                        Expr::Load(piece) => locate(piece)
                            .filter(|&(_, size)| width == Width::FULL && u64::from(size) == WORD)
                            .map(|(address, _)| self.load(address, position, piece)),
                        Expr::Unknown => None,
                    };
                    state.registers[to.index()] =
                        term.unwrap_or_else(|| self.values.term(computed));
                }
                Effect::Store { to, value } => {
                    if let Some((address, size)) = locate(to) {
                        let value = value.and_then(|value| self.sum(state, value));
                        self.store(state, address, size, value);
                    }
                }
            }
        }
    }

    pub(crate) fn evaluate(&mut self, state: &FlowState, formula: &Formula) -> Option<Term> {
        formula.multiples.iter().try_fold(
            Term::ZERO.plus(formula.constant),
            |sum, (quantity, factor)| {
                let term = match quantity {
                    Quantity::Register(reg) => *state.registers.get(reg.index())?,
                    Quantity::AtEntry(reg) => self.values.term(ValueOrigin::Argument(*reg)),
                    Quantity::Frame => Term::FRAME,
                    Quantity::Word(address) => state.slot(self.evaluate(state, address)?)?,
                };
                self.values.add(sum, term.times(*factor)?)
            },
        )
    }

    /// Whether `address` is a fixed distance from the function's frame.
    pub(crate) fn is_on_stack(&self, state: &FlowState, address: Term) -> bool {
        let top = state.registers[self.architecture.stack_pointer().index()];
        address.from(Term::FRAME).or(address.from(top)).is_some()
    }

    fn sum(&mut self, state: &FlowState, sum: Sum) -> Option<Term> {
        let mut term = match sum.base {
            Base::None => Term::ZERO,
            Base::Image => Term::IMAGE,
            Base::Reg(reg) => state.registers[reg.index()],
        };
        if let Some(index) = sum.index {
            let scaled =
                state.registers[index.reg.index()].times(1_i64.checked_shl(index.shift.into())?)?;
            term = self.values.add(term, scaled)?;
        }
        if sum.base != Base::Image && self.fixed.contains(&sum.displacement.cast_unsigned()) {
            term = self.values.add(term, Term::IMAGE)?;
        }
        Some(term.plus(sum.displacement))
    }

    fn binary(
        &mut self,
        state: &FlowState,
        operator: Operator,
        [a, b]: [Sum; 2],
        computed: ValueOrigin,
    ) -> Option<Term> {
        let (a, b) = (self.sum(state, a)?, self.sum(state, b)?);
        // A large constant can take several instructions.
        if let (Some(a), Some(b)) = (a.constant(), b.constant()) {
            let value = operator.apply(a.cast_unsigned(), b.cast_unsigned());
            return Some(Term::ZERO.plus(value.cast_signed()));
        }
        match operator {
            Operator::Add => self.values.add(a, b),
            Operator::Subtract => self.values.add(a, b.times(-1)?),
            Operator::Multiply => match a.constant() {
                Some(factor) => b.times(factor),
                None => a.times(b.constant()?),
            },
            Operator::ShiftLeft => a.times(1_i64.checked_shl(b.constant()?.try_into().ok()?)?),
            // Whatever is left is a multiple of the mask's lowest bit, and of the operand's.
            Operator::And => {
                let cleared = b.constant().map_or(0, i64::trailing_zeros);
                let kept = a.multiple.factor.trailing_zeros().min(a.delta.trailing_zeros());
                self.values.term(computed).times(1_i64.checked_shl(cleared.max(kept))?)
            }
            _ => None,
        }
    }

    fn load(&mut self, address: Term, position: usize, piece: MemorySlice) -> Term {
        let linked = || self.image.got_entry_at(address.from(Term::IMAGE)?.cast_unsigned())?.target;
        if address == Term::THREAD && self.architecture.convention().thread_points_to_itself {
            Term::THREAD
        } else if let Some(target) = linked() {
            Term::IMAGE.plus(target.cast_signed())
        } else if let Some(distance) = self.thread_local(address, ThreadLocalEntry::Distance) {
            Term::ZERO.plus(distance)
        } else {
            self.values.term(ValueOrigin::Load { position, piece })
        }
    }

    /// How far from a thread's base the slot at `address` leads, if it does so in this way.
    fn thread_local(&self, address: Term, way: ThreadLocalEntry) -> Option<i64> {
        let link = self.image.got_entry_at(address.from(Term::IMAGE)?.cast_unsigned())?;
        let (_, offset) = link.thread_local.filter(|&(kind, _)| kind == way)?;
        self.image.tls_offset()?.checked_add_unsigned(offset)
    }

    /// What a call returns, if it looks up a thread-local.
    fn look_up(&mut self, state: &mut FlowState, position: usize) -> Option<Term> {
        let convention = self.architecture.convention();
        let ways = [
            (convention.arguments[0], ThreadLocalEntry::Index, Term::THREAD),
            (convention.results[0], ThreadLocalEntry::Descriptor, Term::ZERO),
        ];
        ways.into_iter().find_map(|(reg, way, base)| {
            let distance = self.thread_local(state.registers[reg.index()], way)?;
            state.registers[reg.index()] =
                self.values.term(ValueOrigin::Computed { position, reg });
            Some(base.plus(distance))
        })
    }

    fn store(&self, state: &mut FlowState, address: Term, size: u16, value: Option<Term>) {
        if self.is_on_stack(state, address) {
            state.forget_slots(address, &(1 - WORD.cast_signed()..i64::from(size.max(1))));
            if let Some(value) = value.filter(|_| u64::from(size) == WORD) {
                let at = state.slots.partition_point(|&(slot, _)| slot < address);
                state.slots.insert(at, (address, value));
            }
        }
    }

    /// A callee may write to any object whose address it is given. Compilers put the registers
    /// that they spill below those objects.
    fn call(&mut self, state: &mut FlowState, position: usize) {
        if let Some(found) = self.look_up(state, position) {
            state.registers[self.results[0].index()] = found;
            return;
        }
        let convention = self.architecture.convention();
        for &reg in convention.arguments.iter().chain(&convention.result_address) {
            let argument = state.registers[reg.index()];
            if self.is_on_stack(state, argument) {
                state.forget_slots(argument, &(0..i64::MAX));
                state.registers[reg.index()] =
                    self.values.term(ValueOrigin::Computed { position, reg });
            }
        }
        for (order, &reg) in self.results.iter().enumerate() {
            let origin = if order == 0 {
                ValueOrigin::Result(position)
            } else {
                ValueOrigin::Computed { position, reg }
            };
            state.registers[reg.index()] = self.values.term(origin);
        }
    }
}

pub(crate) type AddressTerms = smallvec::SmallVec<[Option<Term>; 1]>;
